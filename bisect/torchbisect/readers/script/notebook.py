"""A notebook's code, and the packages that its install lines ask for."""

import argparse
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NoReturn

import msgspec
from msgspec import Struct, field

from torchbisect.model.declarations import Harm
from torchbisect.model.errors import InputError
from torchbisect.probe.notebook import INSTALL, cells
from torchbisect.readers import limits
from torchbisect.readers.script import source
from torchbisect.readers.script.inline import Inline, read_inline

# The options of `pip install`, `uv pip install` and `conda install`, by what becomes of them.
_INDEX_OPTIONS = "-i --index-url --extra-index-url -f --find-links --index --default-index -c --channel"
_PATH_OPTIONS = """
    -r --requirement --requirements -e --editable --constraint --constraints -t --target --override --overrides --file
    --group --requirements-from-script
"""
_IGNORED_WITH_VALUE = """
    --abi --build-constraint --cache-dir --cert --client-cert -C --config-settings --exists-action --global-option
    --implementation --install-option --keyring-provider --log --no-binary --only-binary --platform --prefix
    --progress-bar --proxy --python --python-version --report --resume-retries --retries --root --root-user-action
    --src --timeout --default-timeout --trusted-host --upgrade-strategy --use-deprecated --use-feature
    --color --exclude-newer --index-strategy --link-mode --prerelease --reinstall-package --resolution
    --torch-backend -P --upgrade-package -n --name -p --repodata-fn --solver
"""
_IGNORED_FLAGS = """
    -q --quiet -v --verbose -U --upgrade -I --ignore-installed --force-reinstall --no-deps --no-dependencies --pre
    --user --no-cache --no-cache-dir --no-build-isolation --no-warn-script-location --no-warn-conflicts --no-input
    --no-color --no-compile --compile --no-clean --prefer-binary --require-hashes --use-pep517 --no-use-pep517
    --isolated --ignore-requires-python --break-system-packages --disable-pip-version-check --no-index
    --system --reinstall --refresh --no-progress --compile-bytecode --offline
    -y --yes --override-channels --strict-channel-priority --no-channel-priority --freeze-installed --update-deps
    --no-update-deps --update-all --satisfied-skip-solve
"""
_PUBLIC = re.compile(r"conda-forge|\S*pytorch\S*/whl\S*")
"""The channel and the indexes that a notebook may name, since their packages are taken from the usual places."""
_REDIRECTION = re.compile(r"[12]?>")
_CONDA_PIN = re.compile(r"^([\w.-]+)=(\d[\d.]*)$")
"""`six=1.16`, which means `six==1.16.*`."""


class _Cell(Struct):
    cell_type: str
    source: str | list[str] = ""


class _Kernel(Struct):
    language: str | None = None


class _NotebookMetadata(Struct):
    kernelspec: _Kernel = field(default_factory=_Kernel)


class _Notebook(Struct):
    cells: list[_Cell]
    metadata: _NotebookMetadata = field(default_factory=_NotebookMetadata)


def read_notebook(data: bytes, name: str) -> tuple[str, Inline]:
    """Return a notebook's code cells as one text, and the packages and options that they ask for."""
    code_cells = _code_cells(data, name)
    text = "\n\n".join(code for _, code in code_cells)
    source.refuse_long(text, f"The code of {name}")
    installs = [(number, line[2]) for number, code in code_cells for line in INSTALL.finditer(code)]
    limits.refuse_above(len(installs), limits.MOST_INSTALL_LINES, name, "install lines")
    limits.refuse_above(
        sum(len(arguments) for _, arguments in installs), limits.INSTALL_CHARACTERS, name, "characters of install lines"
    )
    packages = ["ipython"]
    for number, arguments in installs:
        packages += _packages_of_line(arguments, f"{name}, cell {number}")
    return text, read_inline(text, name, packages)


def _code_cells(data: bytes, name: str) -> list[tuple[int, str]]:
    """Check that this is a notebook of Python, and return each code cell's number and text."""
    limits.refuse_above(data.count(b","), limits.MOST_NOTEBOOK_VALUES, name, "values")
    try:
        notebook = msgspec.convert(json.loads(data.decode("utf-8-sig")), _Notebook)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise InputError(f"{name} is not a notebook of format 4 in UTF-8. Save it again from Jupyter.") from None
    for cell in notebook.cells:
        if cell.cell_type not in ("code", "markdown", "raw"):
            raise InputError(f"{name} has a cell of the unknown type {cell.cell_type!r}. Save it again from Jupyter.")
    code_cells = list(cells(msgspec.to_builtins(notebook)))
    language = notebook.metadata.kernelspec.language or "python"
    if language.lower() != "python" or not code_cells:
        raise InputError(f"{name} has no cell of Python.")
    return code_cells


def _packages_of_line(arguments: str, where: str) -> list[str]:
    """Return the packages in what follows `pip install`, and in any further install on that line, as after `&&`."""
    first, *others = _split_commands(arguments, where)
    packages = _packages_of_install(first, where)
    for command in others:
        if install := INSTALL.match(f"!{shlex.join(command)}".replace("'{sys.executable}'", "python")):
            packages += _packages_of_install(shlex.split(install[2]), where)
    return packages


def _split_commands(line: str, where: str) -> Iterator[list[str]]:
    """Split a shell's line at `;`, `&&` and `|`. Yields each command's words, up to any redirection."""
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError as error:
        raise InputError(f"{where}: an install line cannot be read: {error}.") from None
    command: list[str] = []
    redirected = False
    for word in words:
        if re.fullmatch("[;&|]+", word):
            yield command
            command = []
            redirected = False
        elif _REDIRECTION.match(word):
            redirected = True
        elif not redirected:
            command.append(word)
    yield command


def _packages_of_install(words: Sequence[str], where: str) -> list[str]:
    """Return the packages among an installer's arguments. An option's value is never one."""
    arguments, unknown = _InstallParser(where).parse_known_args(words)
    for option, value in arguments.places:
        if option in _PATH_OPTIONS.split():
            raise InputError(f"{where}: a notebook cannot {Harm.NAMES_PATH}. Move its {option} to the command line.")
        if not _PUBLIC.fullmatch(value):
            raise InputError(f"{where}: a notebook cannot {Harm.CHOOSES_INDEX}. Move its {option} to the command line.")
    # Only the installer knows whether the word after an unknown option is its value or a package.
    for word, following in pairwise(words):
        if word in unknown and word.startswith("-") and "=" not in word and not following.startswith("-"):
            raise InputError(f"{where}: {word} is not an option that bisect knows. Remove it from the install line.")
    return [_CONDA_PIN.sub(r"\1==\2.*", word) for word in unknown if not word.startswith("-")]


class _RecordPlace(argparse.Action):
    """Keeps an option that names an index or a path, together with its value."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: object, option: str | None = None
    ) -> None:
        namespace.places.append((option, value))


class _InstallParser(argparse.ArgumentParser):
    """Takes the installers' options out of a line, in each spelling: `-qU`, `-iURL`, `--index-url=URL`, `--upgr`."""

    def __init__(self, where: str) -> None:
        super().__init__(add_help=False)
        self._where = where
        self.add_argument(*_INDEX_OPTIONS.split(), *_PATH_OPTIONS.split(), dest="places", action=_RecordPlace)
        self.add_argument(*_IGNORED_WITH_VALUE.split(), dest="ignored")
        self.add_argument(*_IGNORED_FLAGS.split(), dest="flag", action="store_true")
        self.set_defaults(places=[])

    def error(self, message: str) -> NoReturn:
        """Refuse the line, where argparse would print its usage and exit."""
        reason = re.sub(r"^argument \S+: ", "", message)  # It lists every option that shares the action.
        raise InputError(f"{self._where}: an install line cannot be read: {reason}.")
