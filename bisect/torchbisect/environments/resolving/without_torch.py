"""A lock of Python, a combination's pins and the user's packages. Nothing is dated, since no release gives a date."""

from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import Problem
from torchbisect.catalog.wheels import uv
from torchbisect.environments.resolving.conda_names import CondaNames
from torchbisect.environments.resolving.pip_lock import interpreter
from torchbisect.environments.resolving.resolution import Resolution, moved, ordered
from torchbisect.environments.resolving.swaps import exact_pin
from torchbisect.environments.resolving.user_wheels import extras_of
from torchbisect.environments.resolving.wanted import Wanted
from torchbisect.model.combination import ABSENT, Combination, Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock, Package
from torchbisect.pytorch.packages import labelled

_Solution = tuple[tuple[Package, ...], tuple[tuple[str, str], ...]]
"""The packages, and the versions to hold in other combinations."""


def lock_without_torch(catalog: Catalog, combination: Combination, wanted: Wanted, nvidia: bool) -> Resolution:
    """On the combination's Python, else on the first in order of preference where the packages resolve."""
    if combination.cuda or combination.cudnn:
        raise UnbuildableError("cuda and cudnn are torch's axes: without torch, pin NVIDIA's packages", "conflict")
    failures = []
    for python in wanted.pythons(combination, catalog.channels.pythons):
        try:
            if combination.source is Source.CONDA:
                packages, users = _records(catalog, combination, wanted, python, nvidia)
            else:
                wheels, users = wheels_for(catalog, dict(combination.packages), wanted.under(python), wanted, python)
                packages = (*interpreter(catalog, python), *wheels)
        except UnbuildableError as error:
            failures.append(UnbuildableError(f"The packages do not resolve on Python {python}: {error}", error.rule))
        else:
            notes = (*wanted.notes(), *moved(dict(wanted.held), users))
            return Resolution(Lock("", combination.source, python, ordered(packages), notes=notes), users)
    raise failures[0]


def wheels_for(
    catalog: Catalog,
    pins: Mapping[str, str],
    asked: Sequence[Requirement],
    wanted: Wanted,
    python: str,
    installed: Collection[str] = (),
) -> _Solution:
    present = {name: exact_pin(catalog, name, pin, python) for name, pin in pins.items() if pin != ABSENT}
    pinned = tuple(f"{name}{extras_of(name, asked)}=={pin}" for name, pin in present.items())
    request = uv.Request(
        python,
        (*map(str, asked), *pinned),
        constraints=tuple(map(str, wanted.constraints_under(python, pins))),
        overrides=pinned,
        excluded=(*(name for name in pins if name not in present), *sorted(installed)),
        preferred=tuple((name, version) for name, version in wanted.held if name not in pins),
    )
    wheels = [catalog.index.package(wheel) for wheel in uv.resolve(catalog.index, request)]
    users = tuple((one.name, one.version) for one in wheels if one.name not in pins)
    return tuple(wheels), users


def _records(catalog: Catalog, combination: Combination, wanted: Wanted, python: str, nvidia: bool) -> _Solution:
    names, asked = CondaNames(catalog.channels), wanted.under(python)
    pins = names.pins(combination)
    present = {name: pin for name, pin in pins.items() if pin != ABSENT}
    direct = {one.name: name for one in asked if (name := names.of(one.name)) not in pins}
    held = {direct[key]: pin for key, pin in wanted.held if key in direct and names.has(direct[key], pin)}
    specs = (f"python {python}.*", *names.specs(asked, pins), *(f"{name} =={pin}" for name, pin in present.items()))
    absent = tuple(name for name in pins if name not in present)
    bounds = names.constraints(wanted.constraints_under(python, ()), pins)
    problems = [
        Problem(specs, (*constraints, *bounds), overruled=overruled, detached=absent, nvidia=nvidia)
        for constraints in dict.fromkeys((tuple(f"{name} =={pin}" for name, pin in held.items()), ()))
        for overruled in dict.fromkeys(((), tuple(present)))
    ]
    packages = tuple(labelled(record.package()) for record in catalog.channels.solve_first(problems)[1])
    versions = {one.name: one.version for one in packages}
    return packages, tuple((key, versions[name]) for key, name in sorted(direct.items()))
