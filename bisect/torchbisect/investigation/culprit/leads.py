"""What a failure and the packages' metadata say about the suspects, before any is tried.

The suspects are the packages and other things that differ between a passing and a failing environment, and a pair lists
them. A lead is a hint at which to try first. A bound is a version range that one package requires of another.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.evidence.bug import Bug
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.facts.packaging import project_of
from torchbisect.investigation.culprit.bounds import LOOKUPS_AT_ONCE, refuses
from torchbisect.investigation.culprit.own_code import failing_line
from torchbisect.model.combination import ABSENT, AXES
from torchbisect.model.outcome import Ending, Outcome, Raised
from torchbisect.model.plans import Pair, Suspect
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation
from torchbisect.pytorch.packages import is_nvidia

_WORD = re.compile(r"[A-Za-z][\w-]*")


def errors_of_bug(outcome: Outcome, bug: Bug) -> list[Raised]:
    """Return the bug's error and those that it wraps. In a suite, the first test to fail need not be the bug's.

    An outcome's `checks` are the results of a suite's tests, and `bug.tests` are the tests whose failure is the bug.
    """
    bug_tests = {name for name, _ in bug.tests}
    failed = [check for check in outcome.checks if check.ending is Ending.RAISED]
    for position, check in enumerate(failed):
        if check.name in bug_tests and check.errors:
            # Only the first failure of a trial is recorded with all its frames.
            return errors_of(outcome) if position == 0 else list(check.errors)
    return errors_of(outcome)


def named_by(outcome: Outcome, packages: Collection[str]) -> tuple[str, ...]:
    """Return the packages that a trial's failure names, likeliest first."""
    return _among(_words_of(errors_of(outcome)), packages)


def named_by_bug(errors: Sequence[Raised], scenario: Scenario, packages: Collection[str]) -> tuple[str, ...]:
    """Return the packages that some errors name, and then those that the user's failing line takes its names from."""
    line = failing_line(errors, scenario)
    modules = [name.partition(".")[0] for name in line.imported_names] if line else []
    return _among([*_words_of(errors), *modules], packages)


def _words_of(errors: Sequence[Raised]) -> list[str]:
    """List, from the innermost error outward, the words of its message and then the modules in its traceback.

    A frame is `own` if it is in the user's files. Any other frame's file begins with its top-level module.
    """
    words: list[str] = []
    for error in reversed(errors):
        words += _WORD.findall(error.message)
        # What called the user's code, such as a test runner, is no lead.
        first_own = next((position for position, frame in enumerate(error.frames) if frame.own), 0)
        for frame in reversed(error.frames[first_own:]):
            if not frame.own:
                top_module = re.split(r"[/.]", frame.file)[0]
                words.append(top_module)
    return words


def _among(words: Iterable[str], packages: Collection[str]) -> tuple[str, ...]:
    """Return those of `packages` that the words name, as a project or as its module, in the order of the words."""
    return tuple(name for name in dict.fromkeys(map(project_of, words)) if name in packages)


def with_leads(pair: Pair, example: Observation, bug: Bug, scenario: Scenario) -> Pair:
    """Return the pair with the suspects that a failing trial names, and those that it imported."""
    axes = [suspect.axis for suspect in pair.suspects]
    imported = dict(example.attestation.packages)  # Empty if the trial did not get to report them.
    # A built-in axis, such as Python or CUDA, need not be imported to take part.
    loaded = tuple(axis for axis in axes if axis in imported or axis in AXES)
    named = named_by_bug(errors_of_bug(example.outcome, bug), scenario, axes)
    shortlist = tuple(dict.fromkeys([*named, *loaded]))
    # Trying these by themselves costs an environment, which pays only if they are at most half of all.
    if not imported or len(shortlist) > len(axes) / 2:
        shortlist = ()
    return replace(pair, named=named, loaded=loaded if imported else None, shortlist=shortlist)


def with_metadata(pair: Pair, catalog: Catalog, python: str) -> Pair:
    """Return the pair with each suspect's links, and the other suspects that a declared bound ties to it.

    A suspect brings along those whose good release its bad one refuses, and those whose good release refuses it.
    """

    def requirements_of_good(suspect: Suspect) -> list[Requirement]:
        if not _is_a_wheel(suspect.axis, suspect.good, pair):
            return []
        metadata = catalog.metadata(suspect.axis, suspect.good)
        return metadata.requirements(python) if metadata else []

    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        suspects = list(pool.map(lambda suspect: _with_own_metadata(suspect, pair, catalog, python), pair.suspects))
        good_requirements = list(pool.map(requirements_of_good, pair.suspects))

    return replace(pair, suspects=_with_dependents(suspects, good_requirements))


def _with_dependents(
    suspects: Sequence[Suspect], good_requirements: Sequence[list[Requirement]]
) -> tuple[Suspect, ...]:
    """Tie to each suspect the others whose good release refuses its update.

    `good_requirements` has, for each suspect in turn, the bounds that its good release declares. A suspect's `needs`
    are the suspects that are tied to it, and so are updated whenever it is.
    """
    by_name = {suspect.axis: suspect for suspect in suspects}
    for dependent, requirements in zip(suspects, good_requirements, strict=True):
        for requirement in requirements:
            needed = by_name.get(requirement.name)
            if needed is None or needed.axis == dependent.axis:
                continue
            is_tied_already = dependent.axis in needed.needs
            update_breaks_bound = refuses(requirement, needed.bad) and not refuses(requirement, needed.good)
            if update_breaks_bound and not is_tied_already:
                by_name[needed.axis] = replace(needed, needs=(*needed.needs, dependent.axis))
    return tuple(by_name.values())


def _is_a_wheel(name: str, version: str, pair: Pair) -> bool:
    """Whether a suspect's release is a wheel whose bounds count. Those of torch do not: its libraries are axes."""
    return name not in AXES and not is_nvidia(name) and version != ABSENT and pair.bad.takes_wheel(name)


def _with_own_metadata(suspect: Suspect, pair: Pair, catalog: Catalog, python: str) -> Suspect:
    """Return a suspect with the links of its bad release, and the suspects whose good release that refuses.

    Those suspects become its `needs`. The links are the addresses of its changelog and its repository.
    """
    name = suspect.axis
    metadata = catalog.metadata(name, suspect.bad) if _is_a_wheel(name, suspect.bad, pair) else None
    if metadata is None:
        return suspect
    good_versions = {other.axis: other.good for other in pair.suspects if other.axis != name}
    needs = [
        requirement.name
        for requirement in metadata.requirements(python)
        if requirement.name in good_versions and refuses(requirement, good_versions[requirement.name])
    ]
    return replace(
        suspect, needs=tuple(dict.fromkeys(needs)), changes=metadata.changes or "", repository=metadata.repository or ""
    )
