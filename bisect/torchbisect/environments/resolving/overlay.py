"""Wheels laid over the user's own environment. It needs no conda, and no network beyond the wheels themselves."""

import re

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.builds import pip_builds
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.memo import DAY
from torchbisect.catalog.wheels import uv
from torchbisect.environments.resolving.resolution import Resolution, ordered
from torchbisect.environments.resolving.swaps import pin_wheel, swap_library
from torchbisect.environments.resolving.wanted import Wanted
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock, Package
from torchbisect.model.versions import parsed
from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.packages import follower_ceilings, has_runtime_wheel, is_nvidia
from torchbisect.pytorch.swaps import built_in, check_swappable, is_shipped
from torchbisect.readers.existing import Existing


def lock_overlay(catalog: Catalog, base: Existing, combination: Combination, wanted: Wanted) -> Resolution:
    lock = base.lock
    if combination.python not in (None, lock.python):
        reason = f"{lock.existing} has Python {lock.python}, which cannot become {combination.python}"
        raise UnbuildableError(reason, "conflict")
    wanted.check(lock.torch, lock.python)
    pins, asked = dict(combination.packages), wanted.beside_torch(lock.python)
    new = {name: pin for name, pin in pins.items() if pin != ABSENT and not lock.version(name) and not is_nvidia(name)}
    lacking = [str(one) for one in asked if one.name not in pins and not _has(lock, one)]
    added = _resolve(catalog, lock, lacking, new, pins, wanted) if lacking or new else ()
    names = {package.name for package in added}
    packages = ordered((*(package for package in lock.packages if package.name not in names), *added))
    lock = replace(lock, packages=packages, notes=(*lock.notes, *wanted.notes()))
    for name, pin in pins.items():
        lock = pin_wheel(catalog, lock, name, pin)
    for axis, value in combination.libraries():
        lock = _swap(catalog, lock, base.built_for, axis, value)
    return Resolution(lock, tuple((one.name, one.version) for one in added if one.name not in pins), base.built_for)


def _has(lock: Lock, requirement: Requirement) -> bool:
    version = lock.version(requirement.name)
    return version is not None and (not parsed(version) or requirement.specifier.contains(version, prereleases=True))


def _resolve(
    catalog: Catalog, lock: Lock, lacking: list[str], new: dict[str, str], pins: dict[str, str], wanted: Wanted
) -> tuple[Package, ...]:
    """What the environment has stays as it is, unless the user asks for another release of it."""
    requirements = (
        *lacking,
        *(f"{name}=={pin}.*" if pin.count(".") < 2 else f"{name}=={pin}" for name, pin in new.items()),
    )
    named = {Requirement(requirement).name for requirement in requirements}
    kept = {"torch", *pins, *(package.name for package in lock.packages)} - named
    limits = (*follower_ceilings(lock.torch, new), *map(str, wanted.constraints_under(lock.python, pins)))
    request = uv.Request(lock.python, requirements, limits, excluded=tuple(sorted(kept)), preferred=wanted.held)
    key = (catalog.index.key(), request)
    return catalog.memo.get("overlays", key, tuple[Package, ...], DAY, lambda: pip_builds.packages_of(catalog, request))


def _swap(catalog: Catalog, lock: Lock, built_for: str | None, axis: str, value: str) -> Lock:
    shipped = lock.library(axis)
    if is_shipped(axis, shipped, value):
        return lock
    check_swappable(lock.torch, built_for, axis, value, shipped or (built_for if axis == "cuda" else None))
    official = pypi_build(lock.torch) if re.fullmatch(r"[\d.]+", lock.torch) else None
    if official and (official.cudnn_shipping == "static" or (axis == "cuda" and not has_runtime_wheel(lock.torch))):
        raise built_in(lock, axis, value)
    return swap_library(catalog, lock, built_for or "", axis, value)
