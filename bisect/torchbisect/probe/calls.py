"""A recorded call of an operator as JSON, its data as bytes, and both as Python source. Nothing is pickled.

A call is a dict with the `function`'s name, its `args` and `kwargs`, a `key` that identifies it, and some of these:

    flags     the values of those `FLAGS` that the scenario had changed
    threads   torch's number of threads if the scenario had set it, else 0
    autocast  the device and the dtype of the autocast that was on
    states    the state of torch's random generator before the call, as a tensor for each device
    random    whether the call drew random numbers
    ended     whether the call returned or raised, and so did not crash or hang
    seconds   how long it took to end
    alone     whether the call may crash or hang, so that a replay must make it in a process of its own
    back      the gradient that later reached the call's result, as a tensor
    place     the index of that result, if the call returned a tuple

A tensor is a dict of its `size`, `stride`, `dtype` and `device`, of `grad` if it requires one, and of one of these:

    data    the name of its bytes in a `Pack`
    fill    the value of every element
    scale   the spread of normal random numbers that stand in for its values
    range   the bounds of random integers that stand in for its values

A tensor that a call is given more than once is recorded once. Each repeat is `{"same": N}`, for the call's tensor N.

The source of a call is what a replay runs and what `minimal.py` shows. A recording is untrusted, so every word that
goes into source is checked.
"""

import contextlib
import hashlib
import json
import math
import os
import re
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Tuple

Json = Dict[str, Any]
Stored = Callable[[Json], str]
"""Returns the expression for a flat tensor that holds a recorded tensor's data."""

FLAGS = (
    "torch.backends.cudnn.enabled",
    "torch.backends.cudnn.benchmark",
    "torch.backends.cudnn.deterministic",
    "torch.backends.cudnn.allow_tf32",
    "torch.backends.cuda.matmul.allow_tf32",
    "torch.backends.mkldnn.enabled",
)
# Such as `torch.mul`, `torch.nn.functional.linear` or `torch.Tensor.add_`.
_FUNCTION = re.compile(r"torch(\.(nn\.functional|_C\._nn|_VF|linalg|fft|special|Tensor))?\.\w+", re.ASCII)
# Such as `add_` or `__iadd__`.
_IN_PLACE = re.compile(r"[a-z0-9]_$|\.__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)__$")
_NOT_OPERATORS = ("load", "save", "from_file")
"""Functions that read or write files, which a recording must not be able to call."""
_DIGITS = 16
"""The hex digits in the name of a pack's entry, and in its length."""
_HEADER = re.compile(rb"([0-9a-f]{16})([0-9a-f]{16})")
"""What stands before each entry of a pack: its name, and then its length."""


def name_of(data: bytes) -> str:
    """Return the name that some bytes have in a pack: the start of their hash."""
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def pack_entry(data: bytes) -> bytes:
    """Return some bytes as a pack holds them: behind their name and their length, each in 16 hex digits."""
    return f"{name_of(data)}{len(data):016x}".encode() + data


class Pack:
    """One file that holds many byte strings, each of them once."""

    def __init__(self, path: str) -> None:
        """Index the file's entries, up to any that was cut short. A file that does not exist is an empty pack."""
        self._path = path
        self._places: Dict[str, Tuple[int, int]] = {}
        """Where each entry's bytes start in the file, and how many they are, by the entry's name."""
        self.size = 0
        if not os.path.isfile(path):
            return
        end = os.path.getsize(path)
        with open(path, "rb") as file:
            while True:
                header = _HEADER.fullmatch(file.read(2 * _DIGITS))
                if header is None:
                    break
                name = header.group(1).decode()
                length = int(header.group(2), 16)
                if file.tell() + length > end:
                    break
                self._places[name] = (file.tell(), length)
                self.size = file.seek(length, os.SEEK_CUR)

    def drop_torn_end(self) -> None:
        """Cut off the part of an entry that a killed writer left, which would hide every entry added after it.

        Call it only while no other process writes to the file.
        """
        if os.path.isfile(self._path):
            os.truncate(self._path, self.size)

    def add(self, data: bytes) -> str:
        """Append some bytes, unless they are there, and return their name."""
        name = name_of(data)
        if name not in self._places:
            with open(self._path, "ab") as file:
                file.write(pack_entry(data))
            self._places[name] = (self.size + 2 * _DIGITS, len(data))
            self.size += 2 * _DIGITS + len(data)
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> bytes:
        start, length = self._places[name]
        with open(self._path, "rb") as file:
            file.seek(start)
            return file.read(length)


def write(path: str, line: Json) -> None:
    """Append facts about one call to a file of JSON lines. `line["key"]` names the call."""
    with open(path, "a") as file:
        file.write(json.dumps(line) + "\n")


def read(path: str) -> Dict[str, Json]:
    """Return the facts in a file that `write` made, by the call's key, in order.

    A later line adds to an earlier one with the same key. A line that was cut short is skipped.
    """
    by_key: Dict[str, Json] = {}
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        for line in file:
            try:
                facts = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(facts, dict) and isinstance(facts.get("key"), str):
                by_key.setdefault(facts["key"], {}).update(facts)
    return by_key


def span(size: List[int], stride: List[int]) -> int:
    """Return how many elements of its storage a tensor reaches."""
    if 0 in size:
        return 0
    return 1 + sum((length - 1) * stride[dimension] for dimension, length in enumerate(size))


def dense(size: List[int]) -> List[int]:
    """Return the strides of a contiguous tensor."""
    strides: List[int] = []
    stride = 1
    for length in reversed(size):
        strides.insert(0, stride)
        stride *= max(length, 1)
    return strides


def tensors(value: Any) -> Iterator[Json]:
    """Yield each recorded tensor in a call, or in any part of one."""
    if isinstance(value, dict) and "size" in value and "dtype" in value and "stride" in value:
        yield value
    elif isinstance(value, dict):
        yield from tensors(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from tensors(inner)


def uses_gpu(call: Json) -> bool:
    """Whether any tensor of a call is on a GPU."""
    return any(recorded["device"] == "cuda" for recorded in tensors(call))


def changes_its_input(function: str) -> bool:
    """Whether a function works in place, going by its name."""
    return bool(_IN_PLACE.search(function))


class CallSource(NamedTuple):
    """A call as lines of Python, in the order in which they run."""

    inputs: List[str]
    """The lines that restore the settings, and make the tensors `x0`, `x1` and so on."""
    call: List[str]
    """The lines that make the call, and assign its result to `out`."""
    backward: List[str]
    """The line that runs the backward pass, if one was recorded."""
    gradients: List[str]
    """The expressions, such as `x0.grad`, for the gradients that the backward pass computes."""


def source(call: Json, stored: Stored) -> CallSource:
    """Write a call as Python. Raise ValueError if a word in it is not what a recording can hold."""
    function = call["function"]
    if not _FUNCTION.fullmatch(function) or function.rpartition(".")[2] in _NOT_OPERATORS:
        raise ValueError("no operator")
    arguments = _Arguments(stored)
    words = [arguments.expression(value) for value in call["args"]]
    words += [f"{_checked_name(name)}={arguments.expression(value)}" for name, value in call["kwargs"].items()]
    lines = [f"out = {function}({', '.join(words)})"]
    if call.get("autocast"):
        device, dtype = map(_checked_name, call["autocast"])
        lines = [f"with torch.autocast({device!r}, dtype=torch.{dtype}):", f"    {lines[0]}"]
    inputs = _settings(call) + arguments.assignments + _generator_settings(call, stored)
    if not call.get("back"):
        return CallSource(inputs, lines, [], [])
    out = "out"
    if call.get("place") is not None:
        out = f"out[{int(call['place'])}]"
    backward = f"{out}.backward({tensor(call['back'], stored)}.to({out}.dtype))"
    return CallSource(inputs, lines, [backward], arguments.gradients)


class _Arguments:
    """Turns recorded arguments into expressions, and gives each tensor among them a variable."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self.assignments: List[str] = []
        self.gradients: List[str] = []

    def expression(self, value: Any) -> str:
        """Return the source for one recorded argument. A tensor is assigned to a variable, whose name is returned."""
        if isinstance(value, list):
            return f"[{', '.join(map(self.expression, value))}]"
        if not isinstance(value, dict):
            return repr(value)
        # What JSON cannot hold is a dict: {"float": "nan"}, {"torch": "float16"}, {"device": "cuda"}, or a tensor.
        if "float" in value:
            return number(value["float"])
        if "torch" in value:
            return f"torch.{_checked_name(value['torch'])}"
        if "same" in value:
            if not 0 <= value["same"] < len(self.assignments):
                raise ValueError("no such tensor")
            return f"x{int(value['same'])}"
        if "size" not in value:
            return repr(str(value["device"]))
        name = f"x{len(self.assignments)}"
        assignment = f"{name} = {tensor(value, self._stored)}"
        if value.get("grad"):
            assignment += ".requires_grad_()"
            self.gradients.append(f"{name}.grad")
        self.assignments.append(assignment)
        return name


def _settings(call: Json) -> List[str]:
    """Return the lines that go before a call's inputs: torch's flags, its threads, and a seed for random inputs."""
    lines = [f"{flag} = {bool(call['flags'][flag])}" for flag in FLAGS if flag in call.get("flags", {})]
    if call.get("threads"):
        lines.append(f"torch.set_num_threads({int(call['threads'])})")
    if any("scale" in recorded or "range" in recorded for recorded in tensors(call)):
        lines.append("torch.manual_seed(0)")
    return lines


def _generator_settings(call: Json, stored: Stored) -> List[str]:
    """Return the lines that make a call which draws random numbers draw the same each time."""
    if not call.get("random"):
        return []
    lines = []
    for device, state in call.get("states", {}).items():
        owner = "torch.cuda" if device == "cuda" else "torch"
        lines.append(f"{owner}.set_rng_state({stored(state)})")
    if not lines:  # No state was recorded.
        lines.append("torch.manual_seed(0)")
    return lines


def tensor(recorded: Json, stored: Stored) -> str:
    """Return the expression that makes a recorded tensor, with its strides and on its device.

    `stored` writes the expression that loads its data, if that was kept.
    """
    size = [int(length) for length in recorded["size"]]
    stride = [int(step) for step in recorded["stride"]]
    dtype = f"torch.{_checked_name(recorded['dtype'])}"
    is_contiguous = stride == dense(size)
    # A tensor with other strides is made flat, and viewed with `as_strided` at the end.
    shape = size if is_contiguous else [span(size, stride)]
    if "fill" in recorded:
        expression = f"torch.full({shape}, {number(recorded['fill'])}, dtype={dtype})"
    elif "scale" in recorded:
        expression = f"torch.randn({shape})"
        if recorded["scale"] != 1:
            expression += f".mul({number(recorded['scale'])})"
        if dtype != "torch.float32":
            expression += f".to({dtype})"
    elif "range" in recorded:
        low, high = map(int, recorded["range"])
        expression = f"torch.randint({low}, {high}, {shape})"
        if dtype != "torch.int64":
            expression += f".to({dtype})"
    else:
        expression = stored(recorded)
        if is_contiguous and len(size) != 1:
            expression += f".view({size})"
    if recorded["device"] != "cpu":
        expression += f".to({str(recorded['device'])!r})"
    if not is_contiguous:
        expression += f".as_strided({size}, {stride})"
    return expression


def number(value: Any) -> str:
    """Return the expression for a number, which may be NaN or infinite, or be given as its text."""
    if isinstance(value, int):
        return repr(value)
    if math.isfinite(float(value)):
        return repr(float(value))
    return f"float('{float(value)}')"


def _checked_name(text: str) -> str:
    """Return a text if it is a plain name, and so safe to put into source."""
    if not re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII):
        raise ValueError("not a name")
    return text
