"""Shrinks a script in this process, against two releases of an invented library. No sandbox and no torch is needed."""

import ast
import contextlib
import io
import sys
import traceback
import types
from dataclasses import dataclass, field

from torchbisect.investigation.shrinking.reduction import Reduction, WatchingNeededError
from torchbisect.investigation.shrinking.script import Script
from torchbisect.investigation.shrinking.watching import WatchedCopy
from torchbisect.probe.expressions import NOTE, Notes

LIBRARY = """
import pickle

class Module:
    def __init__(self):
        self.training = True

    def __call__(self, *inputs):
        return self.forward(*inputs)

    def eval(self):
        self.training = False
        return self

class Scale(Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, row):
        return [value * self.factor for value in row]

def pad(row, width, mode="zeros", fill=0):
    if IS_BAD and mode == "edge":
        raise RuntimeError("edge padding is not implemented")
    return row + [fill] * (width - len(row))

def mean(row):
    return sum(row) / (len(row) + (IS_BAD and len(row) > 2))

def frame(top, bottom, radius):
    if IS_BAD and (bottom < top or bottom - top == 2 * radius + 1):
        raise ValueError("the box is upside down")

FILES = {}

def save(value, name):
    FILES[name] = value

def load(name):
    if IS_BAD and isinstance(FILES[name], Module):
        raise pickle.UnpicklingError("Weights only load failed")
    return FILES[name]
"""
"""The library `nets`. Its planted faults are the lines with IS_BAD."""

_LIBRARY = compile(LIBRARY, "nets.py", "exec")
_MOST_CALLS = 200_000


def run(text, *, is_bad, names=None):
    """Run a script with one release of the library. Return what it raised, or None."""
    library = types.ModuleType("nets")
    exec(_LIBRARY, vars(library))
    library.IS_BAD = is_bad
    script = types.ModuleType("__main__")
    vars(script).update(names or {})
    steps = iter(range(_MOST_CALLS))

    def limit(*_):
        if next(steps, None) is None:
            raise TimeoutError
        return limit

    real_main, tracer = sys.modules["__main__"], sys.gettrace()
    sys.modules.update(nets=library, __main__=script)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            sys.settrace(limit)
            exec(compile(text, "script.py", "exec"), vars(script))
    except (Exception, SystemExit) as error:
        return error
    finally:
        sys.settrace(tracer)
        sys.modules["__main__"] = real_main
        del sys.modules["nets"]
    return None


def watch(script):
    copy = WatchedCopy(script)
    lines = []
    notes = Notes(script.text, lines.append)
    run(copy.text, is_bad=True, names={NOTE: notes.note})
    notes.write_latest()
    return copy.read("".join(lines))


@dataclass
class Shrunk:
    text: str = ""
    trials: int = 0
    steps: list = field(default_factory=list)

    @property
    def lines(self):
        return [line for line in self.text.splitlines() if line]


def shrink(text, *, has_good_side=True):
    start = Script(ast.unparse(ast.parse(text)))
    bug = run(start.text, is_bad=True)
    assert bug is not None
    shrunk = Shrunk()

    def is_the_bug(script):
        shrunk.trials += 1
        error = run(script.text, is_bad=True)
        if repr(error) != repr(bug):
            return False
        frames = traceback.extract_tb(error.__traceback__)
        script.fails_at([frame.lineno for frame in frames if frame.filename == "script.py"])
        shrunk.trials += has_good_side
        return not has_good_side or run(script.text, is_bad=False) is None

    assert is_the_bug(start)
    reduction = Reduction(start, has_good_side=has_good_side)
    while True:
        try:
            candidates = reduction.upcoming(1)
        except WatchingNeededError:
            shrunk.trials += 1
            reduction.best.watched = watch(reduction.best)
            continue
        if not candidates:
            shrunk.text = reduction.best.text
            return shrunk
        if is_the_bug(candidates[0].script):
            reduction.accept(candidates[0])
            shrunk.steps.append((shrunk.trials, candidates[0]))
        else:
            reduction.reject(candidates[0])
