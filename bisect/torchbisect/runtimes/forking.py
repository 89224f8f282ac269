"""What the parent of a scenario's forks may import besides torch."""

from pathlib import Path

from torchbisect.model.scenario import Scenario
from torchbisect.probe import commands
from torchbisect.readers.script.leading import Import, leading_imports

_PYTEST: tuple[Import, ...] = (("pytest", ()),)
"""Its plugins and the tests are left to the fork, where pytest rewrites their assertions as it imports them."""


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
