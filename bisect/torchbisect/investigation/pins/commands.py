"""Pins as the command of the user's own tool."""

import shlex
from collections.abc import Mapping

from torchbisect.facts.packaging import CONDA_NAMES
from torchbisect.model.records import Locked

_COMMANDS = {
    "pip": "pip install",
    "poetry": "poetry add",
    "pdm": "pdm add",
    "pipenv": "pipenv install",
    "pixi": "pixi add --pypi",
    "uv": "uv add",
}
"""How each tool is told to take a wheel at an exact version."""


def pin_commands(pins: Mapping[str, str], bad_end: Locked, tool: str) -> list[str]:
    """Return the commands that give the bad end these versions. `tool` is the one whose file that end is, if any."""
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
    if from_conda:
        commands.append(f"{'pixi add' if tool == 'pixi' else 'conda install'} {shlex.join(from_conda)}")
    if upgrades:
        commands.append(f"uv lock {shlex.join(upgrades)}")
    if wheels:
        commands.append(f"{_COMMANDS.get(tool, _COMMANDS['pip'])} {shlex.join(wheels)}")
    return commands
