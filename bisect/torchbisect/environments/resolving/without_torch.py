"""Resolves an environment that has no torch: Python, the user's packages, and the versions that a combination pins.

The result is a lock, the exact packages. They are today's, but a `dated` combination takes its wheels as of its newest
pin's release. A held version is one that a search keeps the same in all of its environments.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.builds.release import cutoffs
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import CondaProblem
from torchbisect.catalog.wheels import uv
from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.environments.resolving.conda_names import CondaNames
from torchbisect.environments.resolving.misfits import refuse_without_wheel
from torchbisect.environments.resolving.pip_lock import interpreter
from torchbisect.environments.resolving.resolution import (
    Resolution,
    Versions,
    absent_names,
    in_lock_order,
    notes_on_moved,
    present_pins,
)
from torchbisect.environments.resolving.swaps import exact_pin
from torchbisect.environments.resolving.user_wheels import exactly_asked, extras_of
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.model.combination import Combination, Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock, Package
from torchbisect.pytorch.packages import labelled

_Solution = tuple[tuple[Package, ...], Versions]
"""The packages, and the versions to hold in other combinations."""


def lock_without_torch(
    catalog: Catalog, combination: Combination, wanted: UserRequirements, *, nvidia: bool
) -> Resolution:
    """Lock on the combination's Python, else on the first in order of preference where the packages resolve.

    Raise UnbuildableError if they resolve on none, or if the combination names CUDA or cuDNN, which need torch.
    `nvidia` makes conda solve as for a machine with NVIDIA's driver, so that it may choose builds for CUDA.
    """
    if combination.cuda or combination.cudnn:
        raise UnbuildableError("cuda and cudnn are torch's axes: without torch, pin NVIDIA's packages", "conflict")
    failures = []
    for python in wanted.pythons(combination, catalog.channels.pythons):
        try:
            if combination.source is Source.CONDA:
                packages, versions_to_hold = _solve_conda(catalog, combination, wanted, python, nvidia=nvidia)
            else:
                pins = dict(combination.packages)
                wheels, versions_to_hold = resolve_wheels(
                    catalog, pins, wanted.under(python), wanted, python, dated=combination.dated
                )
                packages = (*interpreter(catalog, wanted.python_patch or python), *wheels)
        except UnbuildableError as error:
            failures.append(UnbuildableError(f"The packages do not resolve on Python {python}: {error}", error.rule))
        else:
            notes = (*wanted.notes(), *notes_on_moved(wanted.held, versions_to_hold))
            no_torch = ""
            lock = Lock(no_torch, combination.source, python, in_lock_order(packages), notes=notes)
            return Resolution(lock, versions_to_hold)
    raise failures[0]


def resolve_wheels(
    catalog: Catalog,
    pins: Mapping[str, str],
    asked: Sequence[Requirement],
    wanted: UserRequirements,
    python: str,
    installed: Collection[str] = (),
    *,
    dated: bool = False,
) -> _Solution:
    """Resolve pins and requirements as wheels. A pin overrules any dependency, and what is `installed` is left out."""
    present = {name: exact_pin(catalog, name, pin, python) for name, pin in present_pins(pins).items()}
    refuse_without_wheel(catalog, present, python)
    pinned = tuple(f"{name}{extras_of(name, asked)}=={pin}" for name, pin in present.items())
    request = uv.WheelRequest(
        python,
        (*map(str, asked), *pinned),
        constraints=tuple(map(str, wanted.constraints_under(python, pins))),
        overrides=pinned,
        excluded=(*absent_names(pins), *sorted(installed)),
        preferred=tuple((name, version) for name, version in wanted.held if name not in pins),
    )
    if dated:
        # A pin's wheel for a later Python may have been added after its release.
        undated = dict.fromkeys((*present, *exactly_asked(asked)))
        resolved = _resolve_as_of(present, catalog, request, tuple(undated))
    else:
        resolved = uv.resolve(catalog.index, request)
    wheels = tuple(catalog.index.package(wheel) for wheel in resolved)
    return wheels, tuple((wheel.name, wheel.version) for wheel in wheels if wheel.name not in pins)


def _resolve_as_of(
    pins: Mapping[str, str], catalog: Catalog, request: uv.WheelRequest, undated: Sequence[str]
) -> tuple[Wheel, ...]:
    """Resolve as soon after the newest pin's release as there is a solution, and at the latest as of today."""
    # The last cutoff is None, for today.
    for cutoff in cutoffs(catalog.newest_release_day(pins.items()))[:-1]:
        with contextlib.suppress(UnbuildableError):
            as_of_then = replace(request, cutoff=cutoff, own_cutoffs=tuple((name, None) for name in undated))
            return uv.resolve(catalog.index, as_of_then)
    return uv.resolve(catalog.index, request)


def _solve_conda(
    catalog: Catalog, combination: Combination, wanted: UserRequirements, python: str, *, nvidia: bool
) -> _Solution:
    """Solve with conda packages, as strictly as possible. The first of these attempts that succeeds is taken:

    1. The held versions are kept, and every package's requirements are met.
    2. The held versions are kept, and the combination's pins overrule what other packages require.
    3. The held versions are dropped, and every package's requirements are met.
    4. The held versions are dropped, and the pins overrule.
    """
    names = CondaNames(catalog.channels)
    asked = wanted.under(python)
    pins = names.pins(combination)
    present = present_pins(pins)
    name_of = {requirement.name: names.of(requirement.name) for requirement in asked}
    direct = {project: name for project, name in name_of.items() if name not in pins}
    held = tuple(f"{name} =={version}" for name, version in names.held_versions(wanted.held, direct).items())
    pinned = [f"{name} =={pin}" for name, pin in present.items()]
    specs = (wanted.python_spec(python), *names.specs(asked, pins), *pinned)
    constraints = names.constraints(wanted.constraints_under(python), pins)
    # A `detached` package is not installed for being another's dependency, so what is pinned as absent stays out.
    # `dict.fromkeys` drops the attempts that are the same because nothing is held, or nothing is pinned.
    problems = [
        CondaProblem(specs, (*holding, *constraints), overruled=overruled, detached=absent_names(pins), nvidia=nvidia)
        for holding in dict.fromkeys((held, ()))
        for overruled in dict.fromkeys(((), tuple(present)))
    ]
    _, records = catalog.channels.solve_first(problems)
    # `labelled` notes on each package which axis it belongs to, and whether it is one of NVIDIA's.
    packages = tuple(labelled(record.package()) for record in records)
    versions = {package.name: package.version for package in packages}
    return packages, tuple((project, versions[name]) for project, name in sorted(direct.items()))
