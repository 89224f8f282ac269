"""Runs recorded calls by themselves, in place of the scenario. Each public function is one trial, and ends it.

`recording` saved the calls of torch's operators that the user's scenario made. They are made again on the bad side (the
versions with the bug) and on the good side (the versions without it), to find the call whose result differs. A pack is
a file that holds the bytes of many tensors.
"""

import contextlib
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, Optional, Tuple

from . import calls, hook, operators, recording
from .recording import path

MEASURED = "measured"
OUTPUTS = "outputs"
COMPARED = "compared"
CRASH = "crash"
"""The error of a call that ended its process, or never returned."""

# The largest differences that count as rounding, in multiples of the dtype's epsilon and relative to the tensor's
# largest value. Two healthy releases differ by a few epsilons.
_HALF_PRECISION_LIMIT = 16
_LIMIT = 300
_NOISE_MARGIN = 8
_SECONDS_TOO_SLOW_TO_REPEAT = 0.3
_SECONDS_OF_TIMING_NOISE = 0.01
_SECONDS_FOR_A_CALL_ALONE = 30
_LARGEST_TENSOR = 64 << 20
_MOST_BYTES = 256 << 20
_MOST_RESULTS = 16


def measure() -> None:
    """On the bad side, write each call's results and how much they vary."""
    replayer = _Replayer(OUTPUTS)
    replayer.run_all(replayer.measure, MEASURED)


def compare() -> None:
    """On the good side, write how each call's results differ from those that were measured."""
    replayer = _Replayer(OUTPUTS)
    measured = calls.read(path(MEASURED))
    replayer.run_all(lambda call: replayer.compare(call, measured.get(call["key"], {})), COMPARED)


def answer() -> None:
    """On the good side, write the results to put into the scenario. A call that fails here gets none."""
    replayer = _Replayer(recording.RESULTS)
    replayer.run_all(replayer.answer, recording.ANSWERS, with_errors=False)


class _Replayer:
    """Makes the recorded calls, and stores the tensors that they return in the pack file named `results`."""

    def __init__(self, results: str) -> None:
        self._torch: Any = sys.modules["torch"]
        self._inputs = calls.Pack(path(recording.INPUTS))
        self._results_file = path(results)
        self._results = calls.Pack(self._results_file)

    def run_all(self, job: Callable[[calls.Json], calls.Json], file: str, with_errors: bool = True) -> None:
        """Write what `job` finds about each call to `file`. A call marked `alone` may crash, so it is forked."""

        def run(call: calls.Json) -> None:
            try:
                calls.write(path(file), dict(job(call), key=call["key"]))
            except Exception as error:  # Whatever a call raises is its result.
                if with_errors:
                    calls.write(path(file), {"key": call["key"], "error": f"{type(error).__name__}: {error}"[:200]})

        for call in calls.read(path(recording.CALLS)).values():
            if not call.get("alone"):
                run(call)
                continue
            child = os.fork()
            if child == 0:
                signal.alarm(_SECONDS_FOR_A_CALL_ALONE)
                run(call)
                hook.exit_now(0)
            if os.waitpid(child, 0)[1] != 0:
                calls.write(path(file), {"key": call["key"], "error": CRASH})
            # The child has added to the pack, and may have been killed in the middle of an entry.
            self._results = calls.Pack(self._results_file)
            self._results.drop_torn_end()
        hook.exit_now(0)

    def measure(self, call: calls.Json) -> calls.Json:
        """Make a call twice, and return its `results`, the `noise` by which each one varied, and its `seconds`.

        A result whose shape, dtype, NaNs or infinities differ between the two calls is left out.
        """
        if not call.get("ended") and not call.get("alone"):
            return {"error": CRASH}
        results, seconds = self._call(call)
        again = self._call(call)[0] if seconds < _SECONDS_TOO_SLOW_TO_REPEAT else results
        differences = {}
        # A result that cannot be read, such as a meta tensor, is no error of the call.
        with contextlib.suppress(Exception):
            differences = {name: _difference(self._torch, result, again[name]) for name, result in results.items()}
        steady = {}
        noise = {}
        for name, difference in differences.items():
            if difference is None or difference["kind"] == "value":
                steady[name] = results[name]
            if difference is not None:
                noise[name] = difference["size"]
        return {"results": self._stored(steady), "noise": noise, "seconds": seconds}

    def compare(self, call: calls.Json, measured: calls.Json) -> calls.Json:
        """Make a call, and return how the bad side's result differs, and whether it took over twice as long there."""
        results, seconds = self._call(call)
        difference = {"kind": "error"} if "error" in measured else self._first_difference(results, measured)
        slower = measured.get("seconds", 0) > 2 * seconds + _SECONDS_OF_TIMING_NOISE
        operator = _operator_name(self._torch, call["function"]) if difference or slower else ""
        return {"difference": difference, "seconds": seconds, "slower": slower, "operator": operator}

    def answer(self, call: calls.Json) -> calls.Json:
        """Make a call, and return what `recording` needs to make it come out the same on the bad side."""
        results, seconds = self._call(call)
        states = operators.generator_states(self._torch) if call.get("random") else {}
        return {
            "results": self._stored(results),
            "gradients": calls.source(call, operators.stored).gradients,
            "states": self._stored(states),
            "seconds": seconds,
        }

    def _first_difference(self, results: Dict[str, Any], measured: calls.Json) -> Optional[calls.Json]:
        """Return the first difference from the measured results that is more than rounding and noise."""
        torch = self._torch
        for name, recorded in measured.get("results", {}).items():
            if name not in results:
                continue
            difference = _difference(torch, results[name], operators.restore(torch, recorded, self._results))
            if difference is None:
                continue
            limit = max(_rounding_limit(torch, results[name].dtype), _NOISE_MARGIN * measured["noise"].get(name, 0))
            if difference["kind"] != "value" or difference["size"] > limit:
                return dict(difference, of=name)
        return None

    def _call(self, call: calls.Json) -> Tuple[Dict[str, Any], float]:
        """Make a call. Return its tensors by their expressions, such as `out` or `x0.grad`, and the seconds it took."""
        torch = self._torch
        source = calls.source(call, operators.stored)
        names = operators.scope(torch, self._inputs)
        threads = torch.get_num_threads()
        flags = {flag: eval(flag, names) for flag in calls.FLAGS if flag in call["flags"]}
        try:
            exec("\n".join(source.inputs), names)
            code = compile("\n".join(source.call + source.backward), "<call>", "exec")
            seconds = self._timed(lambda: exec(code, names), on_gpu=calls.uses_gpu(call))
        finally:
            exec("\n".join(f"{flag} = {value}" for flag, value in flags.items()), names)
            if call["threads"]:
                torch.set_num_threads(threads)
        expressions = ["out"]
        if isinstance(names["out"], (tuple, list)):
            expressions = [f"out[{index}]" for index in range(min(len(names["out"]), _MOST_RESULTS))]
        values = {expression: eval(expression, names) for expression in expressions + source.gradients}
        return {name: value.detach() for name, value in values.items() if isinstance(value, torch.Tensor)}, seconds

    def _timed(self, work: Callable[[], None], on_gpu: bool) -> float:
        if on_gpu:
            self._torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        if on_gpu:
            self._torch.cuda.synchronize()
        return time.perf_counter() - began

    def _stored(self, tensors: Dict[str, Any]) -> calls.Json:
        """Put tensors into the pack of results, and return their records by name. Return {} if any cannot be stored."""
        limit = _LARGEST_TENSOR if self._results.size < _MOST_BYTES else 0
        with contextlib.suppress(Exception):
            return {
                name: operators.describe(self._torch, tensor.contiguous(), self._results, limit)
                for name, tensor in tensors.items()
            }
        return {}


def _rounding_limit(torch: Any, dtype: Any) -> float:
    """Return the relative difference up to which two results of this dtype count as the same."""
    if not dtype.is_floating_point:
        return 0.0
    epsilons = _HALF_PRECISION_LIMIT if str(dtype) in ("torch.float16", "torch.bfloat16") else _LIMIT
    return float(epsilons * torch.finfo(dtype).eps)


def _difference(torch: Any, good: Any, bad: Any) -> Optional[calls.Json]:
    """Return the gravest way in which two tensors differ: in shape, in NaNs, in infinities, in dtype or in value.

    For values, `size` is the largest difference relative to the largest value, and `at` its place once flattened.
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


def _flat_doubles(torch: Any, tensor: Any) -> Any:
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return real.cpu().flatten().double()


def _operator_name(torch: Any, function: str) -> str:
    """Return what the dispatcher calls a function, such as `aten::linalg_inv` for `torch.linalg.inv`."""
    *_, module, name = function.split(".")
    plain_name = name.strip("_") if name.endswith("__") else name
    for candidate in (f"{module}_{name}", plain_name):
        with contextlib.suppress(RuntimeError):  # Older releases raise this for an operator that does not exist.
            if hasattr(torch.ops.aten, candidate):
                return f"aten::{candidate}"
    return function
