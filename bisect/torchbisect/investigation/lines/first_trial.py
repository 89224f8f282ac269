"""Stops a search whose first trial shows that the question was put wrongly."""

import re

from torchbisect.evidence.failures.signature import Signature
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.samples import Samples
from torchbisect.facts.failures import Nature
from torchbisect.facts.packaging import project_of
from torchbisect.investigation.lines.sandbox_causes import missing_library, sandbox_cause
from torchbisect.model.errors import InputError
from torchbisect.model.plans import Line
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Variant

_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
_END_OF_STDERR = 300
_COMMAND_NOT_FOUND = 127


def check_first_trial(line: Line, samples: Samples) -> None:
    """Raise InputError, with the option that mends it, if the bad end fails for a reason that no release can cure."""
    sample = samples.of(Variant(line.candidates[line.bad_end]))
    if not sample or not sample.observations or len({summary.signature for summary in sample.summaries}) > 1:
        return
    observation, summary = sample.observations[0]
    scenario = samples.scenario
    signature = summary.signature
    if signature is None:
        metric = samples.question.criterion.metric
        if metric and not line.two_ends and not summary.untestable:
            _check_metric(metric, observation, scenario)
        return
    if summary.matched:
        return

    # What is missing at the bad end alone may be what the upgrade changed.
    at_both_ends = line.good is None or _fails_with(signature, samples, Variant(line.candidates[line.good]))
    cause = sandbox_cause(observation, samples.question)
    if cause is None and at_both_ends:
        cause = missing_library(observation)
    if cause:
        raise InputError(f"{scenario.name} fails with {signature}\n{cause} If that failure is the bug, give --match.")
    if line.two_ends or summary.import_failed:
        return

    if signature.nature is Nature.NO_GPU and observation.hardware.gpu is None:
        raise InputError(f"{scenario.name} needs a GPU, and this run has none. `bisect doctor` tells why.")
    _check_command(observation, scenario)
    if at_both_ends and line.axis != "python":
        _check_imports(observation, scenario)


def _fails_with(signature: Signature, samples: Samples, variant: Variant) -> bool:
    sample = samples.of(variant)
    return sample is not None and any(summary.signature == signature for summary in sample.summaries)


def _check_metric(metric: str, observation: Observation, scenario: Scenario) -> None:
    """Refuse a metric that a passing trial gave no value for."""
    measured = dict(observation.metrics)
    if metric not in measured:
        known = ", ".join(measured)
        raise InputError(f"{scenario.name} gave no value for {metric}. Print a line `{metric}=1.23`, or use {known}.")


def _check_command(observation: Observation, scenario: Scenario) -> None:
    """Refuse a command that the environment does not have."""
    not_found = observation.outcome.exit_code == _COMMAND_NOT_FOUND and not observation.attestation.torch
    if scenario.script is None and not_found:
        name = scenario.arguments[0]
        raise InputError(f"The environment has no command {name}. If a package brings it, add --with {name}.")


def _check_imports(observation: Observation, scenario: Scenario) -> None:
    """Refuse a scenario that itself imports a module which nothing installs."""
    outcome = observation.outcome
    error = errors_of(outcome)[-1]
    missing = _MISSING_MODULE.search(error.message if outcome.exception else outcome.stderr[-_END_OF_STDERR:])
    imported_by_scenario = not error.frames or error.frames[-1].own
    if missing and missing[1] != "torch" and imported_by_scenario:
        raise InputError(
            f"{scenario.name} imports {missing[1]}, which nobody asked for. Add --with "
            f"{project_of(missing[1])}, or --match {missing[1]} if its absence is the bug."
        )
