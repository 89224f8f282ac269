"""Compares the requirements that a library declares with the releases that passed, in words and as JSON.

A `corrected` requirement allows only what passed, and is None if the declared one does too, or that is not known.
Blockers are other packages whose own requirements rule out a release of torch.

A `LowestRelease` is the search for the oldest release of one dependency that passes, with all else as in the passing
combination `base`. It `passes` with that release, and `fails` with the newest one below it that was seen to fail. Its
`next_to_try` is None once the search is finished.
"""

import itertools
from collections.abc import Callable
from typing import Any

from torchbisect.matrices.declared.lower_bounds import LowestRelease
from torchbisect.matrices.declared.torch_range import DeclaredTorch, ReleaseResult
from torchbisect.matrices.rules.summary import MatrixSummary
from torchbisect.reports.scrub import Scrub

Quote = Callable[[str], str]
"""Marks up a name or a requirement, as for Markdown."""

_NO_TORCH = "no torch"
_VERBS = {
    ReleaseResult.PASSES: "passes",
    ReleaseResult.FAILS: "fails",
    ReleaseResult.BLOCKED: "does not install on",
    ReleaseResult.MIXED: "fails in some environments of",
    ReleaseResult.UNKNOWN: "has no result for",
}


def declared_sentences(summary: MatrixSummary, quote: Quote = str) -> list[str]:
    """Say how each library's requirement on torch has fared, and then each other one that was tested."""
    sentences = [_torch_words(declared, quote) for declared in summary.libraries]
    sentences += [_lower_bound_words(lowest, quote) for lowest in summary.lower_bounds]
    return sentences


def declared_by_scenario(summary: MatrixSummary) -> dict[str, tuple[str, str]]:
    """Return the release and the requirement to show in each scenario's row. One library needs only its sentence."""
    if len(summary.libraries) < 2:
        return {}
    return {
        scenario: (declared.library.version, declared.declared or _NO_TORCH)
        for declared in summary.libraries
        for scenario in declared.scenarios
    }


def declared_json(summary: MatrixSummary, scrub: Scrub) -> dict[str, Any]:
    """Return the keys `libraries`, `declared` and `lower_bounds` of a table's JSON."""
    libraries = [
        {
            "library": scrub(declared.library.name),
            "version": declared.library.version or None,
            "requirement": declared.declared or None,
            "releases": [{"torch": release, "result": result.value} for release, result in declared.releases],
            "blocked_by": list(declared.blockers),
            "corrected": declared.corrected,
        }
        for declared in summary.libraries
    ]
    lower_bounds = [
        {
            "package": lowest.dependency.name,
            "requirement": lowest.dependency.requirement,
            "torch": lowest.base.torch,
            "passes": lowest.passes,
            "fails": lowest.fails,
            "signature": scrub(lowest.failure.reason) if lowest.failure else None,
            "finished": not lowest.next_to_try,
            "corrected": lowest.corrected,
        }
        for lowest in summary.lower_bounds
    ]
    only_library = libraries[0] if len(libraries) == 1 else None
    return {"declared": only_library, "libraries": libraries, "lower_bounds": lower_bounds}


def _torch_words(declared: DeclaredTorch, quote: Quote) -> str:
    """For example: `mylib declares torch>=2.0, installs from 2.5.1 because of helper, passes 2.5.1 to 2.7.1.`"""
    runs = []
    for result, alike in itertools.groupby(declared.releases, key=lambda pair: pair[1]):
        runs.append((result, [release for release, _ in alike]))
    because = f"because of {' and '.join(map(quote, declared.blockers))}"

    requirement = quote(declared.declared) if declared.declared else _NO_TORCH
    clauses = [f"{quote(declared.library.label)} declares {requirement}"]
    for position, (result, releases) in enumerate(runs):
        span = releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"
        if result is not ReleaseResult.BLOCKED:
            clauses.append(f"{_VERBS[result]} {span}")
        elif position == 0 and len(runs) > 1:
            _, next_releases = runs[1]
            clauses.append(f"installs from {next_releases[0]} {because}")
        else:
            clauses.append(f"{_VERBS[result]} {span} {because}")

    words = ", ".join(clauses) + "."
    # The oldest release that was run passes, and the requirement allows still older ones.
    if declared.has_unmeasured_floor:
        oldest, _ = declared.releases[0]
        words += f" Nothing older than {oldest} was measured."
    if declared.corrected:
        words += f" Corrected: {quote(declared.corrected)}."
    return words


def _lower_bound_words(lowest: LowestRelease, quote: Quote) -> str:
    """For example: `einops>=0.4 on torch 2.5.1: 0.6.0 fails, 0.6.1 passes. Corrected: einops>=0.6.1.`"""
    subject = f"{quote(lowest.dependency.requirement)} on torch {lowest.base.torch}:"
    if lowest.next_to_try:
        return f"{subject} {lowest.passes} passes, and the search below it is unfinished."
    if lowest.corrected:
        return f"{subject} {lowest.fails} fails, {lowest.passes} passes. Corrected: {quote(lowest.corrected)}."
    # `releases` are those that the requirement allows, oldest first.
    if lowest.passes == lowest.dependency.releases[0]:
        return f"{subject} {lowest.passes} passes, the lowest that it allows for Python {lowest.base.python}."
    return f"{subject} {lowest.passes} passes. Those tried below it cannot be installed or tested with the rest."
