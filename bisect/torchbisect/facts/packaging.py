"""Facts about packages' names, and where systems keep their certificates, from packaging.toml."""

from typing import Any

from packaging.utils import canonicalize_name

from torchbisect.facts.data import load

_FACTS = load(__file__, dict[str, Any])
SYSTEM_AUTHORITIES: list[str] = _FACTS["system_authorities"]
"""The paths at which Linux distributions keep their file of trusted certificates."""
CONDA_NAMES: dict[str, str] = _FACTS["conda_names"]
"""A package's name in conda, by its name on PyPI, where the two differ."""
PYPI_NAMES: dict[str, str] = _FACTS["pypi_names"]
"""The project on PyPI that holds the same modules as a conda package of another name."""
WELL_KNOWN: frozenset[str] = frozenset(_FACTS["well_known"])
"""Public projects so well known that a package of that name is taken to be the public one."""
OF_OTHER_CHANNELS: frozenset[str] = frozenset(_FACTS["of_other_channels"])
"""Packages that come with the builds of channels such as `defaults` and `pytorch`, and not with conda-forge's."""
NAMESAKES: frozenset[str] = frozenset(_FACTS["namesakes"])
"""Names that mean a Python package on PyPI and something else in conda, as `tzdata` does."""
NATIVE_WHEELS: frozenset[str] = frozenset(_FACTS["native_wheels"])
"""Libraries and programs that are the same thing in conda and on PyPI."""
PYTHON_PACKAGES_WITH_PLAIN_BUILDS: frozenset[str] = frozenset(_FACTS["python_packages_with_plain_builds"])
"""Python packages whose build strings in conda do not show that they are."""
PUBLIC_CHANNELS: frozenset[str] = frozenset(_FACTS["public_channels"])
"""Public conda channels that people add to the usual ones."""
MIRROR_KEEPERS: list[str] = _FACTS["mirror_keepers"]
"""The domains under which there is a public copy of PyPI or of the public channels."""
_MODULE_PROJECTS: dict[str, list[str]] = _FACTS["module_projects"]


def projects_of(module: str) -> list[str]:
    """Name the projects that may hold a top-level module, the likeliest first."""
    return _MODULE_PROJECTS.get(module) or [canonicalize_name(module)]


def rivals_of(project: str) -> set[str]:
    """Name the other projects that install the same module, as OpenCV's four do."""
    return {rival for projects in _MODULE_PROJECTS.values() if project in projects for rival in projects} - {project}


def project_of(module: str) -> str:
    """Name the project that most likely holds a top-level module."""
    return projects_of(module)[0]
