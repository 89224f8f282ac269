"""Proposes simpler versions of a recorded operator call that gives different results in two environments.

The operator search keeps a proposal if it still differs, and so ends with a small reproducer that has none of the
user's data. A call is a JSON object, as `recordings.py` describes it. A tensor in it has its `data`, or instead a
`fill` value, the `scale` of random floats, or the `range` of random integers.
"""

import copy
import json
import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from torchbisect.investigation.code.discrepancy import Discrepancy
from torchbisect.investigation.code.recordings import LoadedCall
from torchbisect.probe import calls

_MOST_CANDIDATES = 40
_MOST_ELEMENTS = 1 << 26
"""An expanded tensor may have far more elements than bytes, and resizing makes an index for each."""
_LARGEST_INTEGER = 1 << 62
_DIVISORS = (_LARGEST_INTEGER, 8, 2)
"""What a dimension's length is divided by: to 1 (any length over the huge first divisor), an eighth, and a half."""


def simpler_calls(loaded: LoadedCall, discrepancy: Discrepancy) -> list[LoadedCall]:
    """Return simpler calls to try, the best first: with random values in place of the user's, then smaller ones.

    The call that is only tidied, as `_tidied` describes, comes last. `discrepancy` says how the two environments differ
    on this call: in a result, an error, the time or the memory.
    """
    tidied = _tidied(loaded, discrepancy)
    positions = range(len(tidied.inputs))
    candidates = [_with_random_values(tidied, positions)]
    candidates += [_with_random_values(tidied, [position]) for position in positions[:_MOST_CANDIDATES]]
    candidates.append(_filled_with_nan(tidied))
    if not discrepancy.is_a_cost:  # A call that is slow or greedy needs its size.
        candidates += [*_smaller(tidied), _resized(tidied, {}, contiguous=True)]
    distinct = {json.dumps(candidate.call): candidate for candidate in candidates}
    distinct.pop(json.dumps(tidied.call), None)
    chosen = list(distinct.values())[:_MOST_CANDIDATES]
    if tidied.call != loaded.call:
        chosen.append(tidied)
    return chosen


def _copy_of(loaded: LoadedCall) -> LoadedCall:
    return LoadedCall(copy.deepcopy(loaded.call), loaded.data)


def _tidied(loaded: LoadedCall, discrepancy: Discrepancy) -> LoadedCall:
    """Return the call without what it probably does not need.

    The saved state of the random generators is dropped, a tensor whose elements are all equal becomes one `fill` value,
    and the backward pass is dropped unless the difference may lie in it.
    """
    tidied = _copy_of(loaded)
    tidied.call["states"] = {}
    if not discrepancy.is_in_gradient and discrepancy.kind not in {"error", "slow", "memory"}:
        tidied.call.pop("back", None)
    for tensor in tidied.inputs:
        values = tidied.values(tensor) if "data" in tensor else None
        if values is not None and len(np.unique(values)) <= 1:
            del tensor["data"]
            tensor["fill"] = values[0].item() if len(values) else 0
    return tidied


def _with_random_values(loaded: LoadedCall, positions: Collection[int]) -> LoadedCall:
    """Return the call with seeded random numbers for the input tensors at these positions.

    Floats keep their root mean square, and integers their range.
    """
    changed = _copy_of(loaded)
    for position, tensor in enumerate(changed.inputs):
        values = changed.values(tensor) if position in positions and "data" in tensor else None
        if values is None or not len(values):
            continue
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                spread = float(np.sqrt(np.mean(np.square(values.astype(float)))))
            if math.isfinite(spread):
                del tensor["data"]
                tensor["scale"] = float(f"{spread:.1g}")
        elif int(values.min()) > -_LARGEST_INTEGER and int(values.max()) < _LARGEST_INTEGER:
            del tensor["data"]
            tensor["range"] = [int(values.min()), int(values.max()) + 1]
    return changed


def _filled_with_nan(loaded: LoadedCall) -> LoadedCall:
    """Return the call with nothing but NaNs in each input that holds one. Random values, or a slice, would lose it."""
    changed = _copy_of(loaded)
    for tensor in changed.inputs:
        values = changed.values(tensor) if "data" in tensor else None
        if values is not None and np.isnan(values).any():
            del tensor["data"]
            tensor["fill"] = math.nan
    return changed


def _smaller(loaded: LoadedCall) -> Iterator[LoadedCall]:
    """Yield the call with all its dimensions shortened, and with each shortened alone.

    Dimensions of equal length are shortened together, since they probably have to match.
    """
    lengths = sorted({length for tensor in loaded.inputs for length in tensor["size"] if length > 1}, reverse=True)
    for divisor in _DIVISORS:
        for chosen in [lengths, *([length] for length in lengths)]:
            yield _resized(loaded, {length: max(1, length // divisor) for length in chosen})


def _resized(loaded: LoadedCall, lengths: Mapping[int, int], *, contiguous: bool = False) -> LoadedCall:
    """Return the call with each tensor sliced to its new size from index 0, and made contiguous.

    `lengths` maps old lengths of dimensions to new ones. A tensor that keeps its size is left alone, unless
    `contiguous` is set.
    """
    data = dict(loaded.data)
    resized = LoadedCall(copy.deepcopy(loaded.call), data)
    for tensor in resized.inputs:
        size = [lengths.get(length, length) for length in tensor["size"]]
        if (size == tensor["size"] and not contiguous) or math.prod(size) > _MOST_ELEMENTS:
            continue
        span = calls.span(tensor["size"], tensor["stride"])
        if "data" in tensor and span:
            # One row of bytes for each element of the storage. An element's row is the sum of index times stride.
            elements = np.frombuffer(data[tensor["data"]], np.uint8).reshape(span, -1)
            offsets = np.zeros(size, np.int64)
            for indexes, stride in zip(np.indices(size, sparse=True), tensor["stride"], strict=True):
                offsets += indexes * stride
            corner = elements[offsets].tobytes()
            tensor["data"] = calls.name_of(corner)
            data[tensor["data"]] = corner
        tensor["size"] = size
        tensor["stride"] = calls.dense(size)
    return resized
