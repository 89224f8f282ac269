"""Resolves conda packages with wheels on top, as an `environment.yml` with a `pip:` section has them.

The result is a lock, the exact packages. A pin is the version that a combination sets for one package, or ABSENT
to leave it out. A project is a package by its PyPI name. Followers, such as torchvision, must match torch.
"""

from collections.abc import Callable

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.conda_builds import runs_on
from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolution import Resolution, in_lock_order
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.environments.resolving.without_torch import resolve_wheels
from torchbisect.facts.packaging import CONDA_NAMES
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock
from torchbisect.model.versions import fits, minor
from torchbisect.pytorch.packages import FOLLOWERS

_LockConda = Callable[[Combination, UserRequirements], Resolution]


def lock_mixed(
    catalog: Catalog, combination: Combination, wanted: UserRequirements, lock_conda: _LockConda
) -> Resolution:
    """Lock the packages in `combination.from_conda` with `lock_conda`, and the others as wheels.

    A wheel never replaces a package that conda installs: if that package is pinned, conda is asked for the pinned
    version. The one exception is a pinned version that conda has no build of for this Python, whose wheel is taken.
    """

    def without_conda_build(names: set[str]) -> dict[str, str]:
        pins = {name: pin for name, pin in combination.packages if name in names}
        return {name: pin for name, pin in pins.items() if _has_only_wheel(catalog, combination, name, pin)}

    def lock_conda_part(names: set[str]) -> Resolution:
        """Lock only the named packages with conda, less those that are taken as wheels."""
        pins = [(name, ABSENT if name in only_wheels else pin) for name, pin in combination.packages if name in names]
        asked = [text for text in wanted.requirements if canonicalize_name(Requirement(text).name) in names]
        return lock_conda(replace(combination, packages=tuple(pins)), replace(wanted, requirements=tuple(asked)))

    listed = set(combination.from_conda)
    only_wheels = without_conda_build(listed)
    base = lock_conda_part(listed)
    # If conda brought in a pinned package as a dependency, solve again so that conda installs the pinned version.
    pinned_dependencies = (_project_names(base.lock) - listed) & dict(combination.packages).keys()
    if pinned_dependencies:
        only_wheels |= without_conda_build(pinned_dependencies)
        base = lock_conda_part(listed | pinned_dependencies)
    python = base.lock.python
    from_conda = (_project_names(base.lock) | listed) - only_wheels.keys()
    pins = {name: pin for name, pin in combination.packages if name not in from_conda}
    asked = [requirement for requirement in wanted.under(python) if requirement.name not in from_conda]
    try:
        # `users` has the versions that the user's requirements resolved to, which a search then keeps elsewhere.
        wheels, users = resolve_wheels(catalog, pins, asked, wanted, python, from_conda)
    except UnbuildableError as error:
        raise UnbuildableError(f"The wheels do not resolve on Python {python}: {error}", error.rule) from None
    notes = list(base.lock.notes)
    for name, pin in only_wheels.items():
        notes.append(f"conda has no {name} {pin} for Python {python}, so its wheel is taken.")
    lock = replace(base.lock, packages=in_lock_order((*base.lock.packages, *wheels)), notes=tuple(notes))
    return replace(base, lock=lock, users=(*base.users, *users))


def _has_only_wheel(catalog: Catalog, combination: Combination, project: str, pin: str) -> bool:
    """Whether a pin that is meant for conda has a wheel, but no conda build for the combination's Python."""
    if project in FOLLOWERS or pin == ABSENT or not combination.python:
        return False
    name = catalog.channels.name_of(project)
    records = catalog.channels.records(name) if name else ()
    if any(fits(record.version, pin) and runs_on(record, minor(combination.python)) for record in records):
        return False
    return any(wheel.version == pin for wheel in catalog.index.wheels(project))


def _project_names(lock: Lock) -> set[str]:
    """Return the names that an index has for a lock's conda packages."""
    # Skip conda's internal packages, such as `_openmp_mutex`: no name on an index starts with an underscore.
    names = {package.name for package in lock.packages if package.name[0].isalnum()}
    # CONDA_NAMES maps a project to its name in conda, where the two differ: `torch` to `pytorch`.
    renamed = {project for project, name in CONDA_NAMES.items() if name in names}
    # Where conda has another name for a project, its package of the project's own name is something else.
    return {*map(canonicalize_name, names - CONDA_NAMES.keys()), *renamed}
