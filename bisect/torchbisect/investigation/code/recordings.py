"""Reads and validates the operator calls that a trial recorded, in bisect's main process.

The scenario's own process wrote them, so they are not trusted. A call is a JSON object, whose schema is `_Call`. The
bytes of its tensors lie in a pack: one file of entries, each named by a hash of its content.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from torchbisect.probe import calls
from torchbisect.probe.calls import Json

_NUMPY_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_DEEPEST_LIST = 8
"""How deeply the lists in a recorded argument may nest."""

_Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Dimensions = Annotated[list[_Count], Meta(max_length=32)]
_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\Z")]


class _Tensor(Struct, forbid_unknown_fields=True):
    """A tensor as `probe.operators.describe` records it."""

    size: _Dimensions
    stride: _Dimensions
    dtype: _Word
    device: Literal["cpu", "cuda"]
    data: str
    """The name of its bytes in the pack."""
    grad: bool = False

    def __post_init__(self) -> None:
        if len(self.size) != len(self.stride):
            raise ValueError("a stride for each dimension")


class _Call(Struct, forbid_unknown_fields=True):
    """A call as `probe.recording` writes it."""

    key: str
    function: str
    args: list[Any]
    kwargs: dict[_Word, Any]
    states: dict[str, _Tensor]
    threads: _Count
    autocast: tuple[_Word, _Word] | None
    flags: dict[str, bool]
    ended: bool = False
    seconds: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    random: bool = False
    place: _Count | None = None
    back: _Tensor | None = None


def read_calls(path: Path | None) -> list[Json]:
    """Return the calls in a trial's recording, in order. One that is not as the recorder writes them is left out."""
    if path is None:
        return []
    return [call for call in calls.read(str(path)).values() if _is_well_formed(call)]


def _is_well_formed(call: Json) -> bool:
    """Whether a call fits the recorder's schema, and can be written as source code."""
    try:
        msgspec.convert(call, _Call)
        for value in (*call["args"], *call["kwargs"].values()):
            _check_argument(value, depth=0)
        calls.source(call, lambda tensor: "")
    except (msgspec.ValidationError, ValueError):
        return False
    return True


def _check_argument(value: Any, depth: int) -> None:
    """Raise ValueError or ValidationError unless this is an argument as the recorder writes one."""
    match value:
        case None | int() | str():
            pass
        case list() if depth < _DEEPEST_LIST:
            for inner in value:
                _check_argument(inner, depth + 1)
        case {"float": str()} | {"torch": str()} | {"device": str()} | {"same": int()} if len(value) == 1:
            pass
        case _:
            msgspec.convert(value, _Tensor)


def calls_file(chosen: Iterable[Json]) -> str:
    """Return the text of a file of calls, for a trial to replay."""
    return "".join(json.dumps(call) + "\n" for call in chosen)


@dataclass(frozen=True, eq=False)
class LoadedCall:
    """One call, together with the bytes of its tensors."""

    call: Json
    data: Mapping[str, bytes]
    """By the names that its tensors give."""

    @classmethod
    def from_pack(cls, call: Json, pack: Path | None) -> "LoadedCall | None":
        """Load a recorded call's data. Return None if some is missing, or has the wrong length for its tensor."""
        stored = calls.Pack(str(pack or ""))
        data = {}
        for tensor in calls.tensors(call):
            name = tensor["data"]
            if name not in stored or calls.name_of(stored[name]) != name or not _fits(stored[name], tensor):
                return None
            data[name] = stored[name]
        return cls(call, data)

    @property
    def inputs(self) -> list[Json]:
        """The tensors among its arguments, and the gradient that its backward pass starts from."""
        return list(calls.tensors([self.call["args"], self.call["kwargs"], self.call.get("back")]))

    def values(self, tensor: Json) -> NDArray[Any] | None:
        """Return the elements of a tensor's storage, or None if NumPy has no such dtype."""
        data = self.data[tensor["data"]]
        if tensor["dtype"] == "bfloat16":
            # It is the upper half of a float32.
            return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        if _NUMPY_DTYPE.fullmatch(tensor["dtype"]):
            return np.frombuffer(data, tensor["dtype"])
        return None


def _fits(data: bytes, tensor: Json) -> bool:
    """Whether some bytes are as many as a tensor's storage takes."""
    elements = calls.span(tensor["size"], tensor["stride"])  # How many elements of storage the strides reach over.
    if tensor["dtype"] == "bfloat16":
        return len(data) == 2 * elements
    if _NUMPY_DTYPE.fullmatch(tensor["dtype"]):
        return len(data) == np.dtype(tensor["dtype"]).itemsize * elements
    # NumPy does not know this dtype's width, so any whole number of bytes for each element will do.
    if elements == 0:
        return not data
    return len(data) >= elements and len(data) % elements == 0


def pack_of(loaded_calls: Iterable[LoadedCall]) -> bytes:
    """Return the content of a pack that holds the data of these calls."""
    used = {}
    for loaded in loaded_calls:
        for tensor in calls.tensors(loaded.call):
            if "data" in tensor:
                used[tensor["data"]] = loaded.data[tensor["data"]]
    return b"".join(map(calls.pack_entry, used.values()))
