"""Reduces an observation, the record of a finished trial, to the facts that its verdict can depend on."""

import math
import re
from dataclasses import dataclass

from torchbisect.evidence.failures.signature import Signature, signature_of, signature_of_check
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.matching import was_examined, without_pytest_account, without_quoted_source
from torchbisect.evidence.outputs import Stdout
from torchbisect.evidence.trust import distrust, was_given_a_gpu
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.question import Question
from torchbisect.model.trial import Observation
from torchbisect.pytorch.lean.lacking import same_in_full


@dataclass(frozen=True, slots=True)
class Summary:
    """What a verdict can depend on in one observation. Repeats of a trial usually give equal summaries."""

    untestable: str
    """Why the trial can be neither good nor bad, whatever the bug is. Otherwise ""."""
    signature: Signature | None
    """Its failure without the details that change from run to run, or None if it did not fail."""
    import_failed: bool
    matched: bool
    """Whether `--match` fits it."""
    stdout: Stdout
    parent: str
    """Names the process that it was forked from; empty for a fresh process."""
    lean: bool
    """Whether it ran in a lean environment, which lacks the GPU's code."""
    same_in_full: bool
    """Whether it was lean, and had so little to do with the GPU's code that a full environment would change nothing."""
    failed_tests: tuple[tuple[str, Signature], ...]
    """The name and the failure of each failed test. If `--match` fits some of them, only those are here."""
    passed_tests: frozenset[str]
    only_tests: tuple[str, ...]
    """The tests that it was limited to. Empty if it ran the whole scenario."""
    used_gpu: bool | None
    """Whether it started CUDA. None if it had no GPU, or could not say."""
    value: float | None
    """The metric's value, if there is a metric and the trial passed."""

    def passed(self, test: str) -> bool:
        """Whether a test passed. A file or a class that could not be loaded has passed once any of its tests has."""
        return test in self.passed_tests or any(name.startswith(f"{test}::") for name in self.passed_tests)


def summarize(observation: Observation, lock: Lock, question: Question) -> Summary:
    """Reduce an observation, made in this lock, to what the question's verdicts depend on."""
    outcome = observation.outcome
    criterion = question.criterion
    scenario = question.scenarios[0]  # A question that judges trials has only one.
    untestable = distrust(observation, lock, scenario) or ""
    if not untestable and outcome.ending is Ending.SKIPPED:
        untestable = outcome.message or "the scenario cannot test here (exit 125)"
    signature = signature_of(outcome)
    pattern = re.compile(criterion.match, re.MULTILINE) if criterion.match else None
    matched = pattern is not None and matches(outcome, signature, pattern)
    # Long output is examined while it is printed, and then cut. If an earlier command ran this trial with another
    # `--match`, or without `--compare`, the bug may have shown in the part that is gone.
    if not untestable and not matched and not was_examined(outcome, scenario):
        untestable = "its output was too long to keep, and was examined for another question"
    value = None
    if not untestable and not signature:
        value = _finite_metric(observation, criterion.metric)
    return Summary(
        untestable=untestable,
        signature=signature,
        import_failed=observation.attestation.import_failed,
        matched=matched,
        stdout=Stdout.of(outcome, lock) if criterion.compare else Stdout(),
        parent=observation.parent,
        lean=observation.trial.lean,
        same_in_full=observation.trial.lean and same_in_full(outcome, observation.attestation),
        failed_tests=_failed_tests(outcome, signature, pattern) if signature else (),
        passed_tests=frozenset(check.name for check in outcome.checks if check.ending is Ending.PASSED),
        only_tests=observation.trial.only_tests,
        used_gpu=observation.attestation.used_gpu if was_given_a_gpu(observation) else None,
        value=value,
    )


def _finite_metric(observation: Observation, metric: str | None) -> float | None:
    """Return a trial's value of the metric, or None if there is no metric, no value, or one that is not finite."""
    value = dict(observation.metrics).get(metric or "")
    if value is None or not math.isfinite(value):
        return None
    return value


def _failed_tests(
    outcome: Outcome, whole: Signature, pattern: re.Pattern[str] | None
) -> tuple[tuple[str, Signature], ...]:
    """Return each failed test with its failure. `whole` is the failure of the trial as a whole."""
    failed = [check for check in outcome.checks if check.ending not in {Ending.PASSED, Ending.SKIPPED}]
    fitting = [check for check in failed if pattern and pattern.search(check.message)]
    tests = []
    for check in fitting or failed:
        # A test that crashed or hung took the whole trial with it.
        own = signature_of_check(check) if check.ending is Ending.RAISED else None
        tests.append((check.name, own or whole))
    return tuple(tests)


def matches(outcome: Outcome, signature: Signature | None, pattern: re.Pattern[str]) -> bool:
    """Tell whether `--match` fits what was kept of a trial, or fitted the rest as it streamed.

    If output was cut or masked, `searched_for` is the pattern that all of it was searched for before that.
    """
    if outcome.searched_for == pattern.pattern:
        if outcome.matched_unmasked is not None:  # Secrets were masked since, so the kept text cannot tell.
            return outcome.matched_unmasked
        if outcome.matching_line is not None:
            return True
    return any(pattern.search(text) for text in _searched(outcome, signature))


def _searched(outcome: Outcome, signature: Signature | None) -> tuple[str, ...]:
    """Return the texts that `--match` looks at: a trial's output, and if it failed, its errors.

    The source lines that a traceback quotes are removed. `assert ok, "diverged"` would otherwise match `diverged`
    whichever error that line raised.
    """
    if signature is None:
        return outcome.stdout, outcome.stderr
    errors = (f"{error.exception}: {error.message}" for error in errors_of(outcome))
    said = (*errors, outcome.signal, signature.kind)
    if outcome.checks:  # It is a test suite, and each check is one test.
        # pytest captures both of a test's streams, and prints them on standard output. Its own account of the failure
        # is left out there, since that quotes the test's source.
        messages = (check.message for check in outcome.checks if check.ending is not Ending.SKIPPED)
        # unittest, and `pytest -s`, leave standard error as it is.
        return (*said, *messages, without_pytest_account(outcome.stdout), without_quoted_source(outcome.stderr))
    return (*said, *(without_quoted_source(text) for text in (outcome.traceback, outcome.stderr, outcome.stdout)))
