"""Writes pins (exact versions of packages) as commands of the user's own tool, such as pip, uv or conda.

The bad end is the user's failing environment.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import CONDA_NAMES
from torchbisect.investigation.culprit.bounds import refuses
from torchbisect.model.plans import Declared
from torchbisect.model.records import Locked
from torchbisect.readers.limits import END_BYTES
from torchbisect.readers.locks.lockfile import ProjectFiles
from torchbisect.readers.text import read_text

_COMMANDS = {
    "pip": "pip install",
    "poetry": "poetry add",
    "pdm": "pdm add",
    "pipenv": "pipenv install",
    "pixi": "pixi add --pypi",
    "uv": "uv add",
}
"""How each tool is told to take a wheel at an exact version."""


def declared_requirements() -> tuple[Declared, ...]:
    """Read what the project in the working folder asks for, with the extra or group in which it does."""
    if not os.path.isfile("pyproject.toml"):
        return ()
    project = ProjectFiles(Path("uv.lock"), lambda path: read_text(path, END_BYTES))
    sections: list[tuple[tuple[str, ...], object]] = [((), project.table("project").get("dependencies"))]
    sections.append((("--dev",), project.table("tool", "uv").get("dev-dependencies")))
    for extra, lines in project.table("project", "optional-dependencies").items():
        sections.append((("--optional", extra), lines))
    for group, lines in project.table("dependency-groups").items():
        sections.append((("--group", group), lines))

    declared = []
    for section, lines in sections:
        if not isinstance(lines, list):
            continue
        for line in lines:
            # A group may also include another group, which is a table and no requirement.
            with suppress(InvalidRequirement):
                requirement = Requirement(str(line))
                if requirement.specifier and not requirement.marker:
                    declared.append(Declared(canonicalize_name(requirement.name), str(requirement.specifier), section))
    return tuple(declared)


def pin_commands(pins: Mapping[str, str], bad_end: Locked, tool: str, declared: Sequence[Declared] = ()) -> list[str]:
    """Return the commands that give the bad end these versions. `tool` is the one whose file that end is, if any.

    uv would refuse a pin outside the bounds that the project has `declared`, so those are rewritten first.
    """
    from_conda = []
    wheels = []
    upgrades = []
    for name, version in pins.items():
        if not bad_end.combination.takes_wheel(name):
            from_conda.append(f"{CONDA_NAMES.get(name, name)}=={version}")
        elif tool == "uv" and bad_end.lock.canonical_version(name):
            # This moves what is in the lock already, and leaves pyproject.toml as it is.
            upgrades += ["-P", f"{name}=={version}"]
        else:
            wheels.append(f"{name}=={version}")

    commands = []
    for bound in declared:
        pinned = pins.get(bound.name)
        if pinned and refuses(Requirement(bound.name + bound.specifier), pinned):
            commands.append(shlex.join(["uv", "add", "--frozen", *bound.section, f"{bound.name}=={pinned}"]))
    if from_conda:
        install = "pixi add" if tool == "pixi" else "conda install"
        commands.append(f"{install} {shlex.join(from_conda)}")
    if upgrades:
        commands.append(f"uv lock {shlex.join(upgrades)}")
    if wheels:
        commands.append(f"{_COMMANDS.get(tool, _COMMANDS['pip'])} {shlex.join(wheels)}")
    return commands
