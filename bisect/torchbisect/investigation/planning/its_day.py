"""Moves an environment back to the day of one package's release.

An old release seldom limits its dependencies, so it gets today's, and may not even import with them.
"""

from collections.abc import Callable, Sequence
from datetime import date

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.planning import pythons
from torchbisect.investigation.planning.scope import Scope
from torchbisect.model.combination import AXES, Combination, Source
from torchbisect.model.versions import numbers

_YEAR_BEFORE_PYTHON_MINORS = 2012
"""A year less this is the newest minor of Python 3 that had wheels all that year: 3.11 in 2023."""


def moved_back(
    origin: Combination,
    package: str,
    scope: Scope,
    catalog: Catalog,
    pythons_of: Callable[[Combination], Sequence[str]],
) -> Combination | None:
    """Return `origin` with the dependencies, torch and Python of the day on which its release of `package` came out.

    What the user named stays. `pythons_of` lists the Pythons that a combination may have. Return None if the day is not
    known, or if files or the user's own environment say what was installed.
    """
    is_given = origin.existing or any(hint.from_file for hint in scope.hints)
    if not package or package in AXES or is_given or origin.dated or origin.source is not Source.PIP:
        return None
    day = catalog.release_day(package, origin.value(package) or "")
    if day is None:
        return None

    dated = replace(origin, dated=True)
    if origin.torch and not any(scope.typed(axis) for axis in ("torch", "cuda", "cudnn")):
        dated = dated.at("torch", _torch_on(day, catalog) or origin.torch)
    if origin.python and not scope.typed("python"):
        dated = dated.at("python", pythons.nearest(_no_newer_than(day, origin.python), pythons_of(dated)))
    return dated


def python_of_its_time(combination: Combination, python: str, catalog: Catalog) -> str:
    """Return `python`, or the older one of its newest pin's day for a dated combination without torch.

    An old release may install on a later Python, where the dependencies of its time have no wheels.
    """
    if combination.torch or not combination.dated:
        return python
    day = catalog.newest_release_day(combination.packages)
    return _no_newer_than(day, python) if day else python


def _no_newer_than(day: date, python: str) -> str:
    return min(python, f"3.{day.year - _YEAR_BEFORE_PYTHON_MINORS}", key=numbers)


def _torch_on(day: date, catalog: Catalog) -> str | None:
    """Return the newest release of torch that was out on a day, or None if there was none."""
    released = [release for release in catalog.releases(Source.PIP, False) if release.date and release.date <= day]
    return released[-1].version if released else None
