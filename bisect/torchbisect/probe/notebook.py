"""Runs a notebook's code cells in IPython, and stops at the first that fails."""

import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, Tuple

# `%pip install x`, `!python -m pip install x` or `!conda install x`. The groups are the indentation and the arguments.
INSTALL = re.compile(
    r"^([ \t]*)[%!][ \t]*(?:(?:python3?|\{sys\.executable\}) +-m +|uv +)?(?:pip3?|conda|mamba) +(?:-\S+ +)*install\b"
    r"((?:.*\\\n)*.*)",
    re.MULTILINE,
)
# A cell of one line, which IPython runs as a magic even without the `%`.
_AUTOMAGIC = re.compile(r"\s*(?:pip|conda|mamba) +install\b.*\s*\Z")
# The end of the file name that a cell runs under, as in `demo.ipynb, cell 3`.
CELL = re.compile(r"\.ipynb, (cell \d+)$")


def cells(notebook: "Dict[str, Any]") -> "Iterator[Tuple[int, str]]":
    """Yield the source of each code cell, with its place among all the cells."""
    for number, cell in enumerate(notebook["cells"], 1):
        if cell["cell_type"] == "code":
            source = "".join(cell["source"]).replace("\r\n", "\n")
            if _AUTOMAGIC.match(source):
                source = "%" + source.strip()
            yield number, source


def main() -> None:
    """Run the notebook that the first argument names."""
    import importlib
    import json

    del sys.argv[0]
    with open(sys.argv[0], encoding="utf-8-sig") as file:
        notebook = json.load(file)
    shell = importlib.import_module("IPython.core.interactiveshell").InteractiveShell.instance()
    # Python itself reports the error, and there is no screen.
    shell.showtraceback = shell.showsyntaxerror = shell.enable_gui = lambda *_, **__: None
    for number, source in cells(notebook):
        # Skip `%pip install` lines: bisect has already installed those packages.
        source = INSTALL.sub(r"\1pass", source)
        # A file for each cell lets a traceback quote its lines.
        name = f"{sys.argv[0]}, cell {number}"
        with open(name, "w", encoding="utf-8") as copy:
            copy.write(shell.transform_cell(source))
        shell.compile.get_code_name = lambda *_, name=name: name
        shell.run_cell(source).raise_error()
