"""The library that a matrix file's `library` names: its newest release on an index, and what that declares.

A combination is one value on each axis. It is `Unbuildable` if it cannot be resolved to a set of packages.
"""

from collections.abc import Collection

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.catalog.catalog import Catalog
from torchbisect.matrices.declared.requirements import USUAL_PYTHON, extras_in, requirements_under, spelled
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.library import Library
from torchbisect.model.records import Locked, Unbuildable
from torchbisect.model.versions import order, parsed


def read_published_library(text: str, catalog: Catalog) -> Library:
    """Find the newest release that a requirement such as `diffusers[torch]` allows, and read what it declares."""
    asked = Requirement(text)
    name = canonicalize_name(asked.name)
    version = _newest_release(asked, catalog)
    if version is None and catalog.memo.renew():  # The cached page may be older than the release.
        version = _newest_release(asked, catalog)
    if version is None:
        raise InputError(f"library: no index has a wheel of {text} for Linux.")
    metadata = catalog.metadata(name, version)
    if metadata is None:
        raise MachineryError(f"What {name} {version} declares cannot be read from its wheel. Check the index.")

    declared = [requirement for requirement in metadata.requirements() if not requirement.url]
    extras = {str(canonicalize_name(extra)) for extra in asked.extras}
    # One extra may stand for others of the same package, as `all` often does.
    while further := _own_extras(name, declared, extras) - extras:
        extras |= further
    needed = [requirement for requirement in declared if requirement.name != name and _is_asked(requirement, extras)]
    return Library(name, tuple(map(str, needed)), version, tuple(sorted(asked.extras)))


def excluded_by_library(resolved: Locked | Unbuildable, library: Library) -> Locked | Unbuildable:
    """Where the library's own requirement on torch kept a combination from resolving, give that as the reason.

    Its cells are then excluded, as are those that a project's own metadata rules out.
    """
    if isinstance(resolved, Locked) or resolved.rule != "conflict":
        return resolved
    combination = resolved.combination
    requirement = requirements_under(library, combination.python or USUAL_PYTHON).get("torch")
    torch = parsed(combination.torch)
    if requirement is None or torch is None or requirement.specifier.contains(torch, prereleases=True):
        return resolved
    return replace(resolved, reason=f"{library.label} needs {spelled(requirement)}", rule="metadata")


def _newest_release(asked: Requirement, catalog: Catalog) -> str | None:
    """Return the newest release that a requirement allows, whichever Python and torch it needs."""
    releases = {wheel.version for wheel in catalog.index.wheels(canonicalize_name(asked.name)) if not wheel.yanked}
    return max(asked.specifier.filter(filter(parsed, releases)), key=order, default=None)


def _own_extras(name: str, declared: Collection[Requirement], extras: Collection[str]) -> set[str]:
    """Return the extras that a package asks of itself, when it is installed with these."""
    own = [requirement for requirement in declared if requirement.name == name and _is_asked(requirement, extras)]
    return {canonicalize_name(extra) for requirement in own for extra in requirement.extras}


def _is_asked(requirement: Requirement, extras: Collection[str]) -> bool:
    """Tell whether a requirement belongs to no extra, or to one of these."""
    belongs_to = extras_in(requirement)
    return not belongs_to or not belongs_to.isdisjoint(extras)
