"""Helps with the trials of a script that is being shrunk: it seeds them, and notes the values of their expressions.

A value is noted as source text that can stand in for it. A large tensor becomes a random one of the same shape.
"""

import atexit
import builtins
import json
import math
import os
import random
import signal
import sys
from typing import Any, Callable, Dict, List, Set

from . import hook

NOTE = "_bisect_note"
"""The built-in name by which a watched script calls the function that takes notes."""
NOTES = "notes"
"""The file of the notes, in the folder that goes back to bisect's main process."""
SEED = 0

_MOST_ITEMS = 8
"""The largest list or tensor whose values are written out."""
_ITEMS_OF_A_LONG_LIST = 3
_NOTHING = object()
"""Stands for the value of a statement, which has none. None would not do, since an expression may have that value."""


def prepare(seconds: int) -> None:
    """Seed the random generators, so that both sides draw the same numbers, and end the process after `seconds`."""
    random.seed(SEED)
    if "numpy" in sys.modules:
        __import__("numpy.random").random.seed(SEED)
    if hasattr(sys.modules.get("torch"), "manual_seed"):
        sys.modules["torch"].manual_seed(SEED)
    signal.alarm(seconds)


def watch() -> None:
    """Begin to take notes for the script that calls this."""
    descriptor = os.open(os.path.join(hook.exchange(), NOTES), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with open(sys._getframe(1).f_code.co_filename, encoding="utf-8") as script:
        notes = Notes(script.read(), lambda line: os.write(descriptor, line.encode()))
    setattr(builtins, NOTE, notes.note)
    atexit.register(notes.write_latest)


class Notes:
    """Writes a line of JSON for each statement or expression that runs: its number, and the texts for its value."""

    def __init__(self, source: str, write: Callable[[str], Any]) -> None:
        self._values = ValueWriter(source)
        self._write = write
        self._noted: Set[int] = set()
        self._latest: Dict[int, Any] = {}

    def note(self, number: int, value: Any = _NOTHING, keep_latest: bool = False) -> Any:
        """Note that the statement or expression with this number ran, and return its value.

        The first value is written at once, so that a crash does not lose it. With `keep_latest`, the last one is
        written too, as the process ends.
        """
        if number not in self._noted:
            self._noted.add(number)
            self._write_line(number, value)
        elif keep_latest:
            self._latest[number] = value
        return value

    def write_latest(self) -> None:
        """Write the values that were kept. In a loop that failed in its fortieth step, they are those of that step."""
        for number, value in self._latest.items():
            self._write_line(number, value)

    def _write_line(self, number: int, value: Any) -> None:
        self._write(json.dumps([number, self._values.texts(value)]) + "\n")


class ValueWriter:
    """Writes values as source text."""

    def __init__(self, source: str) -> None:
        """A string is written only if the script's `source` has it. Any other may be a secret, or private data."""
        self._source = source

    def texts(self, value: Any) -> List[str]:
        """Return the texts that can stand for a value, the likeliest first. There are none for most objects."""
        try:
            return self._texts(value)
        except Exception:  # Looking at a stranger's object can raise anything, and must not end the script.
            return []

    def _texts(self, value: Any) -> List[str]:
        """Write a value according to its type. It may raise, which `texts` takes for no text."""
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if value is None or kind in (bool, int):
            return [repr(value)]
        if kind is float:
            if math.isfinite(value):
                return [repr(value)]
            return [f"float('{value}')"]
        if kind is str:
            return [repr(value)] if value in self._source else []
        if kind in (list, tuple, dict) or (package, kind.__name__) == ("torch", "Size"):
            return self._container(value)
        if package == "numpy":
            return self._array(value)
        if package == "pandas" and kind.__name__ == "DataFrame":
            return [f"pandas.DataFrame({text})" for text in self._container(value.head(2).to_dict("list"))]
        if package == "pandas" and kind.__name__ == "Series":
            return [f"pandas.Series({text})" for text in self._container(value.head(2).tolist())]
        if "torch" in sys.modules:
            return self._of_torch(value, sys.modules["torch"])
        return []

    def _container(self, value: Any) -> List[str]:
        """Write a list, tuple or dict: of a long list only the start. An item without a text raises IndexError."""
        if len(value) > _MOST_ITEMS:
            if isinstance(value, list):
                return self._container(value[:_ITEMS_OF_A_LONG_LIST])
            return []
        if isinstance(value, dict):
            pairs = [f"{self._texts(key)[0]}: {self._texts(item)[0]}" for key, item in value.items()]
            return ["{" + ", ".join(pairs) + "}"]
        items = "".join(self._texts(item)[0] + ", " for item in value)
        return [f"[{items}]" if isinstance(value, list) else f"({items})"]

    def _array(self, array: Any) -> List[str]:
        """Write a NumPy array as a made-up one of the same shape and type; and a small one as it is, too."""
        if array.shape == ():
            return self._texts(array.item())
        fractions = f"numpy.random.rand({', '.join(map(str, array.shape))})"
        if array.dtype == "float64":
            texts = [fractions]
        elif array.dtype == "float32":
            texts = [f"numpy.float32({fractions})"]
        elif array.dtype == "int64" and array.size:  # Labels, often, of which there must be several.
            texts = [f"numpy.random.randint({array.min()}, {int(array.max()) + 1}, {array.shape})"]
        else:
            texts = [f"numpy.ones({array.shape}, '{array.dtype}')"]
        if array.size <= _MOST_ITEMS:
            texts.append(f"numpy.array({self._texts(array.tolist())[0]}, '{array.dtype}')")
        return texts

    def _of_torch(self, value: Any, torch: Any) -> List[str]:
        """Write a dtype, a device, a layer or a tensor. Any other value has no text."""
        if isinstance(value, torch.dtype):
            return [str(value)]
        if isinstance(value, torch.device):
            return [repr(str(value)), f"torch.device('{value}')"]
        if isinstance(value, torch.nn.Module):
            # torch's own layers print as the call that makes them. For any other, a small layer may do.
            is_layer = type(value).__module__.startswith("torch.nn.") and not list(value.children())
            return [f"torch.nn.{value!r}" if is_layer else "torch.nn.Linear(1, 1)"]
        if type(value) is torch.nn.Parameter:
            return [f"torch.nn.Parameter({text})" for text in self._tensor(value.detach(), torch)]
        if type(value) is torch.Tensor:
            return self._tensor(value, torch)
        return []

    def _tensor(self, tensor: Any, torch: Any) -> List[str]:
        """Write a random tensor of the same shape, type and range; and a small one as it is, too."""
        options = ""
        if tensor.dtype not in (torch.float32, torch.int64):
            options += f", dtype={tensor.dtype}"
        if tensor.device.type != "cpu":
            options += f", device='{tensor.device.type}'"
        if tensor.requires_grad:
            options += ", requires_grad=True"
        shape = tuple(tensor.shape)
        data = tensor.detach()
        if data.is_floating_point() or data.is_complex():
            is_a_fraction = not data.is_complex() and bool(((data >= 0) & (data <= 1)).all())
            sizes = ", ".join(map(str, shape)) or "()"
            texts = [f"torch.{'rand' if is_a_fraction else 'randn'}({sizes}{options})"]
        else:
            texts = [f"torch.randint({int(data.min())}, {int(data.max()) + 1}, {shape}{options})"]
        if data.numel() <= _MOST_ITEMS and not data.is_complex():
            texts.append(f"torch.tensor({self._texts(data.tolist())[0]}{options})")
        return texts
