"""Chooses the definitions that may have brought a bug, from a traced run of the failing release alone.

The stage `Code` also has a trace of the passing release, which shows the functions that the failing one has lost, or
that refused their arguments and so never ran. Here those are guessed from the words of the error and of the older text.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from torchbisect.investigation.code.changes import Change, Trace, changes_between
from torchbisect.investigation.code.definitions import Module, SourceTree
from torchbisect.model.outcome import Raised
from torchbisect.probe.patching import mangled

_MOST_FILES = 12
"""Each file is fetched and parsed for several releases, so only those nearest to the failure are compared."""
_MOST_WORDS = 20
_ERRORS_THAT_NAME_A_DEFINITION = {"TypeError", "AttributeError", "ImportError"}
_CALLED_OR_QUOTED = re.compile(r"([A-Za-z_][\w.]*)\(\)|'([A-Za-z_][\w.]*)'", re.ASCII)
_CLASS_CALLED = re.compile(r"\b([A-Z]\w*)\(", re.ASCII)


def words_of(errors: Sequence[Raised]) -> list[str]:
    """Return the names in an error that is about a missing definition, or about the arguments of one."""
    error = errors[-1]
    if error.exception not in _ERRORS_THAT_NAME_A_DEFINITION:
        return []
    words: list[str] = []
    for called, quoted in _CALLED_OR_QUOTED.findall(error.message):
        words += called.split(".") if called else [quoted]
    if "__init__" in words and error.frames:  # Before Python 3.10, the message leaves out the class.
        words += _CLASS_CALLED.findall(error.frames[-1].source)
    return list(dict.fromkeys(words))[:_MOST_WORDS]


def in_traceback(errors: Sequence[Raised], modules: Collection[str]) -> Trace:
    """Return the lines of a package that a failure went through. The innermost file comes first."""
    trace: dict[str, list[int]] = {}
    for error in reversed(errors):
        for frame in reversed(error.frames):
            if not frame.own and frame.file.removesuffix(".py").partition("/")[0] in modules:
                trace[frame.file] = [frame.line, *trace.get(frame.file, ())]
    return trace


class Suspects:
    """Some functions of the failing release, to be compared with those of older ones."""

    def __init__(
        self, bad: SourceTree, traces: Sequence[Trace], named_files: Sequence[str], words: Collection[str]
    ) -> None:
        """Take the functions in `traces`, and those in `named_files` that have one of the `words` as their name."""
        self._bad = bad
        self._named_files = named_files
        self._words = words
        self._lines: dict[str, list[int]] = {file: [] for file in named_files}
        for trace in traces:
            for file, lines in trace.items():
                self._lines.setdefault(file, []).extend(lines)
        self._files = list(self._lines)[:_MOST_FILES]
        self._left_out: set[str] = set()

    def leave_out(self, change: Change) -> None:
        """Stop suspecting a definition, since putting it back breaks something else."""
        self._left_out.add(change.title)

    def keep_files_of(self, changes: Sequence[Change]) -> None:
        """Stop reading the files in which none of these changes lies."""
        self._files = list(dict.fromkeys(change.file for change in changes))

    def changes_since(self, older: SourceTree) -> Iterator[Change]:
        """Yield the suspects that an older release has in another form."""
        for file in self._files:
            old = older.module(file)
            new = self._bad.module(file) if old else None
            if old is None or new is None:
                continue
            lines = self._lines[file]
            names = [name for name, definition in new.definitions.items() if any(map(definition.holds, lines))]
            if file in self._named_files:
                names += [name for name in (*old.definitions, *new.definitions) if self._is_named(name)]
            names = _with_lost_methods(names, old, new)
            for change in changes_between(older, self._bad, _trace(file, old, names), _trace(file, new, names)):
                if change.title not in self._left_out:
                    yield change

    def _is_named(self, name: str) -> bool:
        """Whether the error spells each part of a name. One about a missing private method spells it mangled."""
        *classes, last = name.split(".")
        return all(part in self._words for part in classes) and (last in self._words or mangled(name) in self._words)


def _with_lost_methods(names: Sequence[str], old: Module, new: Module) -> list[str]:
    """Add to some functions the methods that their older texts call, and that the newer module lacks."""
    lost = [name for name in old.definitions if "." in name and name not in new.definitions]
    found = list(dict.fromkeys(names))
    for name in found:  # The list grows meanwhile, so that a lost method's own calls are followed too.
        if name in old.definitions:
            called = old.definitions[name].attributes
            found += [method for method in lost if method.rpartition(".")[2] in called and method not in found]
    return found


def _trace(file: str, module: Module, names: Sequence[str]) -> Mapping[str, list[int]]:
    """Return the trace that a run of these functions would leave, as far as the module has them."""
    return {file: [module.definitions[name].nodes[0].lineno for name in names if name in module.definitions]}
