"""What of an observation a verdict depends on."""

import math
import re
from dataclasses import dataclass

from torchbisect.evidence.failures.signature import Signature, signature_of, signature_of_check
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.matching import was_examined, without_pytest_account, without_quoted_source
from torchbisect.evidence.outputs import Stdout
from torchbisect.evidence.trust import NO_GPU_SWITCH, distrust
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.question import Question
from torchbisect.model.trial import Observation


@dataclass(frozen=True, slots=True)
class Summary:
    """An observation, less all that no verdict depends on."""

    untestable: str
    """Why it can be neither good nor bad, whatever the bug is."""
    signature: Signature | None
    import_failed: bool
    matched: bool
    stdout: Stdout
    parent: str
    lean: bool
    failed_tests: tuple[tuple[str, Signature], ...]
    """With `--match`, only those that it fits, if it fits any."""
    passed_tests: frozenset[str]
    used_gpu: bool | None
    """None if it was not meant to, or could not say."""
    value: float | None
    """Of the metric, if there is one."""

    def passed(self, test: str) -> bool:
        """A file or a class that could not be loaded has passed once any of its tests has."""
        return test in self.passed_tests or any(name.startswith(f"{test}::") for name in self.passed_tests)


def summarize(observation: Observation, lock: Lock, question: Question) -> Summary:
    outcome, criterion = observation.outcome, question.criterion
    untestable = distrust(observation, lock, question.scenarios[0]) or ""
    if outcome.ending is Ending.SKIPPED:
        untestable = untestable or outcome.message or "the scenario cannot test here (exit 125)"
    signature = signature_of(outcome)
    pattern = re.compile(criterion.match, re.MULTILINE) if criterion.match else None
    matched = pattern is not None and matches(outcome, signature, pattern)
    if not untestable and not matched and not was_examined(outcome, question.scenarios[0]):
        untestable = "its output was too long to keep, and was examined for another question"
    has_gpu = observation.hardware.gpu is not None and NO_GPU_SWITCH not in observation.trial.switches
    value = dict(observation.metrics).get(criterion.metric or "", math.nan)
    return Summary(
        untestable,
        signature,
        observation.attestation.import_failed,
        matched,
        Stdout.of(outcome) if criterion.compare else Stdout(),
        observation.parent,
        observation.trial.lean,
        _failed_tests(outcome, signature, pattern) if signature else (),
        frozenset(check.name for check in outcome.checks if check.ending is Ending.PASSED),
        observation.attestation.used_gpu if has_gpu else None,
        value if math.isfinite(value) and not untestable and not signature else None,
    )


def _failed_tests(
    outcome: Outcome, whole: Signature, pattern: re.Pattern[str] | None
) -> tuple[tuple[str, Signature], ...]:
    failed = [check for check in outcome.checks if check.ending not in {Ending.PASSED, Ending.SKIPPED}]
    fitting = [check for check in failed if pattern and pattern.search(check.message)]
    # A test that crashed or hung took the whole trial with it.
    return tuple(
        (check.name, (signature_of_check(check) if check.ending is Ending.RAISED else None) or whole)
        for check in fitting or failed
    )


def matches(outcome: Outcome, signature: Signature | None, pattern: re.Pattern[str]) -> bool:
    """Tell whether `--match` fits what was kept of a trial, or fitted the rest as it streamed."""
    if outcome.searched_for == pattern.pattern:
        if outcome.matched_unmasked is not None:
            return outcome.matched_unmasked
        if outcome.matching_line is not None:
            return True
    return any(pattern.search(text) for text in _searched(outcome, signature))


def _searched(outcome: Outcome, signature: Signature | None) -> tuple[str, ...]:
    """What `--match` looks at. Source that a traceback quotes is left out: it is there whatever the failure is."""
    if signature is None:
        return outcome.stdout, outcome.stderr
    errors = (f"{error.exception}: {error.message}" for error in errors_of(outcome))
    said = (*errors, outcome.signal, signature.kind)
    if outcome.checks:
        messages = (check.message for check in outcome.checks if check.ending is not Ending.SKIPPED)
        return (*said, *messages, without_pytest_account(outcome.stdout))
    return (*said, *(without_quoted_source(text) for text in (outcome.traceback, outcome.stderr, outcome.stdout)))
