"""Proposes other packages that may cure a failure: a newer partner of the culprit, or a module that is missing.

The culprit is the package whose change causes the bug. Its partner is another package that the traceback names, which
may just be too old for it. A raise is the workaround of upgrading that partner to one newer release.

`failing` is the failing environment with its lock (exact packages), and `outcome` is how a run there ended.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.facts.packaging import project_of
from torchbisect.investigation.culprit.leads import named_by
from torchbisect.investigation.pins.commands import pin_commands
from torchbisect.investigation.pins.project import python_floors
from torchbisect.investigation.planning.scope import without_pins
from torchbisect.investigation.words import installing
from torchbisect.model.combination import ABSENT, AXES, Combination
from torchbisect.model.errors import BisectError
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Outcome
from torchbisect.model.plans import Hold, Workaround
from torchbisect.model.records import Locked
from torchbisect.model.versions import minor, order

_MISSING_MODULE = re.compile(r"No module named '(\w+)'")


def raises_at(failing: Locked, outcome: Outcome, culprits: Collection[str], catalog: Catalog) -> tuple[Workaround, ...]:
    """Return ever newer releases of the package that the failure names beside a guilty one.

    They are the first release of each newer minor, or the newest patch if there is no newer minor.
    """
    if all(culprit in AXES for culprit in culprits):
        return ()  # Only a guilty package has a partner. torch, CUDA and Python do not.
    # A package with an `axis` is part of torch, CUDA, cuDNN or Python, and so is no partner.
    installed = {project_of(package.name) for package in failing.lock.packages if not package.axis}
    partners = named_by(outcome, installed - set(culprits))
    if not partners:
        return ()
    name = partners[0]
    installed_version = failing.lock.canonical_version(name) or ""
    newer = [
        release
        for release in _releases(catalog, name, failing.combination)
        if order(release) > order(installed_version)
    ]
    first_of_each_minor: dict[str, str] = {}
    for release in newer:
        if minor(release) != minor(installed_version):
            first_of_each_minor.setdefault(minor(release), release)
    releases = list(first_of_each_minor.values()) or newer[-1:]
    return tuple(_with_package(failing.combination, name, release) for release in releases)


def climb(raises: Sequence[Workaround], verdict: Callable[[Workaround], Verdict | None]) -> list[Workaround]:
    """Return the raises to run: the nearest, and once that has run without passing, the one halfway to the newest.

    `raises` are oldest first, and `verdict` gives None for one that has not run.
    """
    if len(raises) < 2 or verdict(raises[0]) in {None, Verdict.GOOD}:
        return list(raises[:1])
    return [raises[0], raises[len(raises) // 2]]


def missing_module(
    failing: Locked, outcome: Outcome, good: Lock | None, catalog: Catalog, tool: str, *, may_guess: bool
) -> list[Workaround]:
    """Return the workaround of installing the module that the failure misses, or [] if there is none.

    The advice is a command of the user's `tool`. Packages that were kept out may come in, since it may need them.
    Its version is that in `good`, the passing environment. If that lacks it too, and it `may_guess`, it is the
    newest release of the package that the module's name suggests, which is only a guess.
    """
    missing = _MISSING_MODULE.search(errors_of(outcome)[-1].message)
    if not missing:
        return []
    name = project_of(missing[1])
    if name in AXES or failing.lock.canonical_version(name):
        return []
    version = None
    if good:
        version = good.canonical_version(name)
    if not version and may_guess:
        releases = _releases(catalog, name, failing.combination)
        if releases:
            version = releases[-1]
    if not version:
        return []
    kept_out = {package for package, pin in failing.combination.packages if pin == ABSENT}
    workaround = _with_package(without_pins(failing.combination, kept_out), name, version)
    if tool:
        pins = {name: version}
        floors = python_floors(catalog, pins) if tool == "uv" else ()
        hold = Hold(failing.combination, failing.combination, name, version, tool=tool, python_floors=floors)
        workaround = replace(workaround, advice=f"add {name}: {' && '.join(pin_commands(pins, failing, hold))}")
    return [workaround]


def _releases(catalog: Catalog, name: str, base: Combination) -> tuple[str, ...]:
    """Return all releases of a package that suit `base`, oldest first."""
    # This workaround is optional, so an index that is out of reach must not fail the search.
    with suppress(BisectError):
        return catalog.select(name, "all", base, base.source, nvidia=False)
    return ()


def _with_package(failing: Combination, name: str, version: str) -> Workaround:
    """Return the workaround of installing one version of a package in the failing environment."""
    advice = f"use {name} {version}{installing(failing, {name: version})}"
    return Workaround(f"{name}={version}", failing.at(name, version), advice=advice)
