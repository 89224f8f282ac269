"""Facts about packages' names, and where systems keep their certificates, from packaging.toml."""

from typing import Any

from packaging.utils import canonicalize_name

from torchbisect.facts.data import load

_FACTS = load(__file__, dict[str, Any])
SYSTEM_AUTHORITIES: list[str] = _FACTS["system_authorities"]
CONDA_NAMES: dict[str, str] = _FACTS["conda_names"]
_MODULE_PROJECTS: dict[str, str] = _FACTS["module_projects"]


def project_of(module: str) -> str:
    """Name the project that most likely holds a top-level module."""
    return _MODULE_PROJECTS.get(module) or canonicalize_name(module)
