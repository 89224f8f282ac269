"""Finds the imports that can be run once for many trials of a scenario (the user's script or command).

To save time, a parent process imports torch once, and each trial is a fork of that parent. The parent may also run the
imports that the scenario begins with.
"""

from pathlib import Path

from torchbisect.model.scenario import Scenario
from torchbisect.probe import commands
from torchbisect.readers.script.leading import Import, leading_imports

_PYTEST: tuple[Import, ...] = (("pytest", ()),)
"""Only pytest itself. Each fork imports the plugins and tests, so that pytest can rewrite their assertions."""


def parents_imports(scenario: Scenario) -> tuple[Import, ...]:
    """Return the imports that the scenario runs before anything else, as far as they can be read from here."""
    if scenario.is_notebook:
        return ()
    if scenario.script:
        return leading_imports(Path(scenario.folder, scenario.script).read_bytes())
    if scenario.arguments[0] == "pytest":
        return _PYTEST
    command = commands.parse_python_command(scenario.arguments)
    if command is None:
        return ()
    if command.kind == commands.MODULE:
        return _PYTEST if command.target == "pytest" else ()
    if command.kind == commands.CODE:
        return leading_imports(command.target.encode())
    if command.target in scenario.files:
        return leading_imports(Path(scenario.folder, command.target).read_bytes())
    return ()
