"""What a failure and the packages' metadata say about the suspects, before any is tried."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.facts.packaging import project_of
from torchbisect.model.combination import ABSENT, AXES
from torchbisect.model.outcome import Outcome
from torchbisect.model.plans import Pair, Suspect
from torchbisect.model.trial import Observation
from torchbisect.model.versions import parsed
from torchbisect.pytorch.packages import is_nvidia

_LOOKUPS_AT_ONCE = 8
_WORD = re.compile(r"[A-Za-z][\w-]*")


def named_by(outcome: Outcome, packages: Collection[str]) -> tuple[str, ...]:
    """Return the packages that a failure names, likeliest first.

    From the innermost error outward, those in its message come before those that its traceback passes through.
    """
    words: list[str] = []
    for error in reversed(errors_of(outcome)):
        words += _WORD.findall(error.message)
        for frame in reversed(error.frames):
            if not frame.own:
                top_module = re.split(r"[/.]", frame.file)[0]
                words.append(top_module)
    return tuple(name for name in dict.fromkeys(map(project_of, words)) if name in packages)


def with_leads(pair: Pair, example: Observation) -> Pair:
    """Return the pair with the suspects that a failing trial names, and those that it imported."""
    axes = [suspect.axis for suspect in pair.suspects]
    imported = dict(example.attestation.packages)
    loaded = tuple(axis for axis in axes if axis in imported or axis in AXES)
    return replace(pair, named=named_by(example.outcome, axes), loaded=loaded if imported else None)


def with_metadata(pair: Pair, catalog: Catalog, python: str) -> Pair:
    """Return the pair with each suspect's links, and the other suspects that its bad release needs."""
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        suspects = pool.map(lambda suspect: _with_own_metadata(suspect, pair, catalog, python), pair.suspects)
        return replace(pair, suspects=tuple(suspects))


def _with_own_metadata(suspect: Suspect, pair: Pair, catalog: Catalog, python: str) -> Suspect:
    name = suspect.axis
    if name in AXES or is_nvidia(name) or suspect.bad == ABSENT or not pair.bad.takes_wheel(name):
        return suspect
    metadata = catalog.metadata(name, suspect.bad)
    if metadata is None:
        return suspect
    good_versions = {other.axis: other.good for other in pair.suspects if other.axis != name}
    needs = [
        requirement.name
        for requirement in metadata.requirements(python)
        if requirement.name in good_versions and _refuses(requirement, good_versions[requirement.name])
    ]
    return replace(
        suspect, needs=tuple(dict.fromkeys(needs)), changes=metadata.changes or "", repository=metadata.repository or ""
    )


def _refuses(requirement: Requirement, version: str) -> bool:
    """Whether a requirement rules out this version of its package, or the package's absence."""
    if version == ABSENT:
        return True
    return parsed(version) is not None and not requirement.specifier.contains(version, prereleases=True)
