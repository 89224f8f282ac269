"""Reads a library's requirements, and writes one again with narrower bounds."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.environments.resolving.checkout import read_checkout
from torchbisect.model.library import Library
from torchbisect.model.target import markers
from torchbisect.readers.requirements import split_checkout

USUAL_PYTHON = "3.11"
"""Decides a requirement's markers where no environment could be built."""
_EXTRA = re.compile(r'\bextra == "([^"]*)"')
"""An extra in a marker, as `packaging` writes it."""


def read_library(checkout: str) -> Library:
    """Read the project of `--with .[test]`, without its extras. An address may be private, and is left out."""
    folder, _ = split_checkout(checkout)
    project = read_checkout(str(folder))
    return Library(project.name, tuple(text for text in project.requirements if not Requirement(text).url))


def requirements_under(library: Library, python: str) -> dict[str, Requirement]:
    """Return a library's requirements for this Python on Linux, by name. Several lines for one package are joined."""
    by_name: dict[str, Requirement] = {}
    for requirement in map(Requirement, library.requirements):
        # A library holds only the requirements of the extras that were asked for.
        extras = extras_in(requirement)
        environment = markers(python) | {"extra": min(extras, default="")}
        if requirement.marker and not requirement.marker.evaluate(environment):
            continue
        if extras:
            requirement.marker = None
        name = canonicalize_name(requirement.name)
        if name in by_name:
            requirement.specifier &= by_name[name].specifier
        by_name[name] = requirement
    return by_name


def extras_in(requirement: Requirement) -> set[str]:
    """Return the extras that a requirement's marker names, as in `torch>=2.2; extra == "torch"`."""
    return {canonicalize_name(extra) for extra in _EXTRA.findall(str(requirement.marker or ""))}


def spelled(requirement: Requirement, lowest: str = "", below: str = "", without: Sequence[str] = ()) -> str:
    """Write a requirement as people do, with the lower bound first: `torch>=2.5.1,<2.6`.

    `lowest` and `below` replace its lower and its upper bound, and `without` are releases to exclude.
    """
    declared = sorted(map(str, requirement.specifier))
    lower = [bound for bound in declared if bound.startswith(">")]
    upper = [bound for bound in declared if bound.startswith("<")]
    others = [bound for bound in declared if bound not in (*lower, *upper)]
    if lowest:
        lower = [f">={lowest}"]
    if below:
        upper = [f"<{below}"]

    text = requirement.name
    if requirement.extras:
        text += f"[{','.join(sorted(requirement.extras))}]"
    text += ",".join([*lower, *others, *(f"!={release}" for release in without), *upper])
    if requirement.marker:
        text += f"; {requirement.marker}"
    return text
