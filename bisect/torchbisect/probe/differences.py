"""Tells how two tensors or two numbers differ, and whether that is more than rounding."""

import math
from typing import Any, Optional

from . import calls, operators

# The largest differences that count as rounding, in multiples of the dtype's epsilon and relative to the tensor's
# largest value. Two healthy releases differ by a few epsilons.
_HALF_PRECISION_LIMIT = 16
_LIMIT = 300
_FLOAT32_EPSILON = 2.0**-23


def rounding_limit(torch: Any, dtype: Any) -> float:
    """Return the relative difference up to which two results of this dtype count as the same."""
    if not dtype.is_floating_point:
        return 0.0
    epsilons = _HALF_PRECISION_LIMIT if str(dtype) in ("torch.float16", "torch.bfloat16") else _LIMIT
    return float(epsilons * torch.finfo(dtype).eps)


def same_but_for_rounding(torch: Any, first: Any, second: Any) -> bool:
    """Whether two tensors are equal, or differ only as the results of two healthy releases do."""
    found = difference(torch, first, second)
    return found is None or (found["kind"] == "value" and found["size"] <= rounding_limit(torch, first.dtype))


def same_number(first: float, second: float) -> bool:
    """Whether two of Python's bools or numbers are equal. Floats may differ by the rounding of single precision."""
    if not (isinstance(first, float) and isinstance(second, float)):
        return first == second
    if math.isnan(first) and math.isnan(second):
        return True
    return math.isclose(first, second, rel_tol=_LIMIT * _FLOAT32_EPSILON)


def difference(torch: Any, good: Any, bad: Any) -> Optional[calls.Json]:
    """Return the gravest way in which two tensors differ: in shape, in NaNs, in infinities, in dtype or in value.

    For values, `size` is the largest difference relative to the largest value, and `at` its place once flattened.

    Return None if they are equal. Any difference but one of values has the `size` 1.
    """
    if good.shape != bad.shape:
        return {"kind": "shape", "shape": list(good.shape), "size": 1.0}
    expected = _flat_doubles(torch, good)
    got = _flat_doubles(torch, bad)
    for kind in ("isnan", "isinf"):
        expected_count = int(getattr(torch, kind)(expected).sum())
        count = int(getattr(torch, kind)(got).sum())
        if count != expected_count:
            return {"kind": kind, "expected": expected_count, "got": count, "size": 1.0}
    if good.dtype != bad.dtype:
        return {"kind": "dtype", "dtype": operators.short_name(good.dtype), "size": 1.0}
    finite = torch.isfinite(expected) & torch.isfinite(got)
    distances = (expected - got).abs().masked_fill(~finite, 0)
    if not distances.numel() or not distances.max():
        return None
    at = int(distances.argmax())
    largest = float(torch.max(expected[finite].abs().max(), got[finite].abs().max()))
    values = {"expected": float(expected[at]), "got": float(got[at]), "complex": good.is_complex()}
    return dict(values, kind="value", at=at, size=float(distances[at]) / largest)


def magnitude(torch: Any, tensor: Any) -> float:
    """Return the sum of a tensor's finite absolute values. Tensors that are nearly equal have nearly the same."""
    values = _flat_doubles(torch, tensor)
    return float(values[torch.isfinite(values)].abs().sum())


def _flat_doubles(torch: Any, tensor: Any) -> Any:
    """Return a tensor as flat float64 on the CPU. A complex number becomes two values."""
    real = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    return real.cpu().flatten().double()
