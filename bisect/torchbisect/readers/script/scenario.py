"""From what the user typed to a scenario."""

import difflib
import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from torchbisect.model.digest import digest
from torchbisect.model.errors import InputError
from torchbisect.model.options import nearby
from torchbisect.model.scenario import NOTEBOOK, Scenario
from torchbisect.model.shipped import shipped
from torchbisect.readers import limits
from torchbisect.readers.script import notebook, source, traits
from torchbisect.readers.script.footprint import NOT_TEXT, Footprint
from torchbisect.readers.script.inline import Inline, read_inline
from torchbisect.readers.text import read_bytes


def read_scenario(target: str | None, arguments: Sequence[str], mounts: Sequence[str] = ()) -> tuple[Scenario, Inline]:
    """`target` is a script's path or a shipped scenario's name. With None, `arguments` is a command to run here."""
    for argument in arguments:
        if NOT_TEXT.search(argument):
            raise InputError(f"The argument {argument!r} is not UTF-8 text.")
    if target is None:
        return _command(tuple(arguments)), Inline()
    path = _locate(target)
    footprint = Footprint(path.parent)
    if path.suffix == NOTEBOOK:
        text, inline = notebook.read_notebook(read_bytes(path, limits.NOTEBOOK_BYTES), target)
        cells = [footprint.add_code(text)]
    else:
        text, cells = source.decode(read_bytes(path, limits.SCRIPT_BYTES), target), []
        source.refuse_long(text, target)
        inline = read_inline(text, target)
        source.check(text, target, inline.python)
        footprint.add_source(path)
    arguments = tuple(_seen_from(path.parent, argument, mounts) for argument in arguments)
    footprint.add_arguments(arguments)
    footprint.add_sought(arguments)
    trees = [*cells, *footprint.trees()]
    imports = traits.imports(trees, footprint.files())
    scenario = Scenario(
        id=digest(path.name, arguments, footprint.fingerprints(), *[text] * len(cells)),
        name=path.stem,
        folder=str(path.parent),
        script=path.name,
        arguments=arguments,
        files=footprint.files(),
        compiles=traits.compiles(trees),
        uses_cuda=traits.uses_cuda(trees, arguments),
        requires_python=inline.python,
        imports_torch=traits.imports_torch(imports),
        imports=imports,
        place="" if path.parent == Path.cwd().resolve() else nearby(path.parent),
    )
    return scenario, inline


def _locate(target: str) -> Path:
    if os.path.isfile(target):
        suffix = Path(target).suffix
        if suffix in (".sh", ".bash"):
            raise InputError(f"{target} is not Python. Run it as a command: bisect run -- bash {target}")
        # Python looks for a script's siblings beside the real file, not beside a link to it.
        return _text_path(Path(target).resolve())
    folder = shipped("scenarios")
    ready = {path.stem: path for path in sorted(folder.glob("*/*.py"))}
    for name, path in ready.items():
        if target.removesuffix(".py") in (name, f"{path.parent.name}/{name}"):
            return path
    if os.path.exists(target):
        raise InputError(f"{target} is not a file. Name a script, or a command as in: bisect run -- pytest tests")
    beside = [str(path) for path in Path(target).parent.glob("*.py")] if os.path.isdir(Path(target).parent) else []
    nearest = difflib.get_close_matches(target, [*beside, *ready], n=1, cutoff=0.75)
    raise InputError(f"{target} does not exist." + "".join(f" Did you mean {name}?" for name in nearest))


def _text_path(path: Path) -> Path:
    if NOT_TEXT.search(str(path)):
        raise InputError(f"The path {str(path)!r} is not UTF-8 text. Rename it.")
    return path


def _seen_from(folder: Path, argument: str, mounts: Sequence[str]) -> str:
    """A trial starts in the script's folder, so a file named from the working folder needs another name there."""
    option, equals, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    named = os.path.isfile(value) or ("/" in value and os.path.isdir(value))
    if not named or os.path.isabs(value) or os.path.lexists(folder / value):
        return argument
    path = Path(value).resolve()
    if path.is_relative_to(folder):
        return f"{option}{equals}{path.relative_to(folder)}"
    if any(Path(os.path.abspath(value)).is_relative_to(os.path.abspath(mount)) for mount in mounts):
        return f"{option}{equals}{os.path.relpath(value, folder)}"
    raise InputError(f"{value} is outside the script's folder, where trials start. Add --mount {value}.")


def _holds_code(folder: Path) -> bool:
    """If not, a command is some package's own, and has a use for torch only if that package has."""
    return any(any(folder.glob(pattern)) for pattern in ("*.py", "*.sh", "Makefile", "*/*.py", "*/*.sh"))


def _command(arguments: tuple[str, ...]) -> Scenario:
    if not arguments:
        raise InputError("There is nothing to run. Name a script, or a command after --.")
    folder = _text_path(Path.cwd().resolve())
    words = _words(arguments)
    footprint = Footprint(folder)
    footprint.add_arguments(words)
    own = list(footprint.trees(named_only=True))
    for option, value in pairwise(words):
        if option == "-c":
            own.append(footprint.add_code(value))
        elif option == "-m":
            own += footprint.add_module(value)
    reached = [*own, *footprint.trees()]
    footprint.add_sought(words)
    footprint.add_project()
    named = next((Path(word.partition("::")[0]).stem for word in words if re.search(r"\.(py|sh)(::|$)", word)), "")
    trees = reached or list(footprint.project_trees())
    imports = traits.imports(trees, footprint.files())
    return Scenario(
        id=digest(arguments, footprint.fingerprints()),
        name=named or Path(arguments[0]).name or "command",
        folder=str(folder),
        arguments=arguments,
        files=footprint.files(),
        compiles=traits.compiles(trees),
        imports_torch=traits.imports_torch(imports) or words[0] == "torchrun" or (not trees and _holds_code(folder)),
        imports=imports,
        # Most libraries mention CUDA somewhere, so only what the command itself names counts.
        uses_cuda=traits.uses_cuda(own, words),
    )


def _words(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The command's words, or those of the line that it gives to a shell."""
    if Path(arguments[0]).name in ("sh", "bash") and len(arguments) > 2 and re.fullmatch(r"-\w*c", arguments[1]):
        try:
            return tuple(shlex.split(arguments[2]))
        except ValueError:
            return tuple(arguments[2].split())
    return arguments
