"""Runs recorded calls by themselves, in place of the scenario. Each public function is one trial, and ends it.

`recording` saved the calls of torch's operators that the user's scenario made. They are made again on the bad side (the
versions with the bug) and on the good side (the versions without it), to find the call whose result differs. A pack is
a file that holds the bytes of many tensors.

A call is a dict. `key` identifies it, and `seconds` is its time in the scenario, where it `ended` unless it crashed or
hung. `random` says that it drew random numbers, and `back` is the gradient that reached its result. `alone` marks a
call that may crash, and so gets a process of its own.
"""

import contextlib
import math
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, NamedTuple, Optional

from . import calls, differences, hook, operators, recording
from .recording import path

MEASURED = "measured"
"""The file with a line of JSON for each call as it went on the bad side."""
OUTPUTS = "outputs"
"""The pack with the tensors that those calls returned."""
COMPARED = "compared"
"""The file with a line of JSON for each call, on how the good side differs."""
CRASH = "crash"
"""The error of a call that ended its process, or never returned."""

_NOISE_MARGIN = 8
"""A difference between the sides counts only if it is this many times that between two calls on one side."""
_SECONDS_TOO_SLOW_TO_REPEAT = 0.3
_SECONDS_OF_TIMING_NOISE = 0.01
"""A call counts as slower only if it takes twice as long, and this much more."""
_SECONDS_FOR_A_CALL_ALONE = 30
# A call hangs if it takes this many times as long as in the scenario, and some seconds more for loading its kernels.
_TIMES_AS_LONG_TO_HANG = 20
_SECONDS_MORE_TO_HANG = 10
# A call is greedy if it raises the peak of memory by this many times as much as on the good side, and by more than
# loading its kernels can.
_TIMES_THE_MEMORY = 1.5
_BYTES_OF_MEMORY_NOISE = 64 << 20
_NO_SUCH_CALL = (AttributeError, TypeError, KeyError)
"""What a call raises if a release lacks the function or these arguments, or a recording lacks its data."""
_LARGEST_TENSOR = 64 << 20
_MOST_BYTES = 256 << 20
_MOST_RESULTS = 16


class _Made(NamedTuple):
    """What making a call gave."""

    results: Dict[str, Any]
    """Its tensors by their expressions, such as `out` or `x0.grad`."""
    numbers: Dict[str, float]
    """Likewise its bools and numbers, such as what `torch.equal` returns."""
    seconds: float
    memory: int
    """The most bytes that it can have needed: the process's peak after it, less what the process held before."""
    raised_peak: bool
    """Whether that peak is the call's own, so that it did need as many."""


def measure() -> None:
    """On the bad side, write each call's results and how much they vary."""
    replayer = _Replayer(OUTPUTS)
    replayer.run_all(replayer.measure, MEASURED)


def compare() -> None:
    """On the good side, write how each call's results differ from those that were measured."""
    replayer = _Replayer(OUTPUTS)
    measured = calls.read(path(MEASURED))
    replayer.run_all(lambda call: replayer.compare(call, measured.get(call["key"], {})), COMPARED)


def answer(with_refusals: bool = False) -> None:
    """On the good side, write the results to put into the scenario.

    A call that raises here gets none, unless `with_refusals` makes the exception its answer.
    """
    replayer = _Replayer(recording.RESULTS)
    replayer.run_all(lambda call: replayer.answer(call, with_refusals), recording.ANSWERS, with_errors=False)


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
                # Cancel the alarm that `measure` sets against a hang.
                signal.alarm(0)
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
        """Make a call twice, and return its `results`, the `noise` by which each one varied, `numbers` and `seconds`.

        A result whose shape, dtype, NaNs or infinities differ between the two calls is left out, as is a number that
        differs.
        """
        # Record a crash beforehand. If the call returns, a later line with the same key replaces this one.
        calls.write(path(MEASURED), {"key": call["key"], "error": CRASH})
        if not call.get("ended") and not call.get("alone"):
            # It crashed or hung in the scenario, and here it would end the replay of all the others.
            return {}
        if not call.get("alone"):
            signal.alarm(math.ceil(_TIMES_AS_LONG_TO_HANG * call.get("seconds", 0)) + _SECONDS_MORE_TO_HANG)
        made = self._call(call)
        again = self._call(call) if made.seconds < _SECONDS_TOO_SLOW_TO_REPEAT else made
        varying = {}
        # A result that cannot be read, such as a meta tensor, is no error of the call.
        with contextlib.suppress(Exception):
            varying = {
                name: differences.difference(self._torch, result, again.results[name])
                for name, result in made.results.items()
            }
        steady = {}
        noise = {}
        for name, difference in varying.items():
            # The kind `value` means that only finite numbers differ, and `size` says by how much.
            if difference is None or difference["kind"] == "value":
                steady[name] = made.results[name]
            if difference is not None:
                noise[name] = difference["size"]
        numbers = {
            name: number
            for name, number in made.numbers.items()
            if name in again.numbers and differences.same_number(number, again.numbers[name])
        }
        return {
            "error": "",
            "results": self._stored(steady),
            "noise": noise,
            "numbers": numbers,
            "seconds": made.seconds,
            "memory": made.memory if made.raised_peak else 0,
        }

    def compare(self, call: calls.Json, measured: calls.Json) -> calls.Json:
        """Make a call, and return how the bad side's result differs, and whether it took over twice as long there."""
        operator = _operator_name(self._torch, call["function"])
        try:
            made = self._call(call)
        except _NO_SUCH_CALL:
            return {}
        except Exception as error:
            return {"difference": _refusal(error, measured), "operator": operator}
        if measured.get("error"):
            return {"difference": {"kind": "error"}, "operator": operator}
        difference = self._first_difference(made.results, measured) or _other_number(made.numbers, measured)
        if difference is None and measured.get("memory", 0) > _TIMES_THE_MEMORY * made.memory + _BYTES_OF_MEMORY_NOISE:
            difference = {"kind": "memory", "expected": made.memory, "got": measured["memory"]}
        slower = measured.get("seconds", 0) > 2 * made.seconds + _SECONDS_OF_TIMING_NOISE
        return {"difference": difference, "seconds": made.seconds, "slower": slower, "operator": operator}

    def answer(self, call: calls.Json, with_refusals: bool) -> calls.Json:
        """Make a call, and return what `answering` needs to make it come out the same on the bad side."""
        magnitude = 0.0
        for recorded in calls.tensors([call["args"], call["kwargs"]]):
            magnitude += differences.magnitude(self._torch, operators.restore(self._torch, recorded, self._inputs))
        # The inputs go along with the results, so that the bad side can recognise a call that is nearly the same.
        for recorded in calls.tensors([call["args"], call["kwargs"], call.get("back")]):
            self._results.add(self._inputs[recorded["data"]])
        # `magnitude` sums up the inputs, so that the bad side can pick the answers worth comparing with a call.
        question = {"call": call, "magnitude": magnitude}
        try:
            made = self._call(call)
        except Exception as error:
            if not with_refusals or isinstance(error, _NO_SUCH_CALL):
                raise
            return dict(question, raises=_builtin_class(error), message=str(error))
        states = {}
        if call.get("random"):
            states = operators.generator_states(self._torch)
        return dict(
            question,
            results=self._stored(made.results),
            numbers=made.numbers,
            gradients=calls.source(call, operators.stored).gradients,
            states=self._stored(states),
            seconds=made.seconds,
            memory=made.memory if made.raised_peak and made.memory > _BYTES_OF_MEMORY_NOISE else 0,
        )

    def _first_difference(self, results: Dict[str, Any], measured: calls.Json) -> Optional[calls.Json]:
        """Return the first difference from the measured results that is more than rounding and noise."""
        torch = self._torch
        for name, recorded in measured.get("results", {}).items():
            if name not in results:
                continue
            difference = differences.difference(torch, results[name], operators.restore(torch, recorded, self._results))
            if difference is None:
                continue
            rounding = differences.rounding_limit(torch, results[name].dtype)
            limit = max(rounding, _NOISE_MARGIN * measured["noise"].get(name, 0))
            if difference["kind"] != "value" or difference["size"] > limit:
                return dict(difference, of=name)
        return None

    def _call(self, call: calls.Json) -> _Made:
        """Make a call, and its backward pass if one was recorded."""
        torch = self._torch
        source = calls.source(call, operators.stored)
        names = operators.scope(torch, self._inputs)
        # The call's source may set the threads and some flags. Keep their values, to put them back afterwards.
        threads = torch.get_num_threads()
        flags = {flag: eval(flag, names) for flag in calls.FLAGS if flag in call["flags"]}
        try:
            exec("\n".join(source.inputs), names)
            code = compile("\n".join(source.call + source.backward), "<call>", "exec")
            before = _memory_in_use()
            seconds = self._timed(lambda: exec(code, names), on_gpu=calls.uses_gpu(call))
            peak = _memory_in_use()["VmHWM"]
        finally:
            exec("\n".join(f"{flag} = {value}" for flag, value in flags.items()), names)
            if call["threads"]:
                torch.set_num_threads(threads)
        expressions = ["out"]
        if isinstance(names["out"], (tuple, list)):
            expressions = [f"out[{index}]" for index in range(min(len(names["out"]), _MOST_RESULTS))]
        values = {expression: eval(expression, names) for expression in expressions + source.gradients}
        results = {name: value.detach() for name, value in values.items() if isinstance(value, torch.Tensor)}
        numbers = {name: value for name, value in values.items() if type(value) in (bool, int, float)}
        return _Made(results, numbers, seconds, memory=peak - before["VmRSS"], raised_peak=peak > before["VmHWM"])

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


def _other_number(numbers: Dict[str, float], measured: calls.Json) -> Optional[calls.Json]:
    """Return the difference in the first bool or number that is not as it was measured."""
    for name, got in measured.get("numbers", {}).items():
        if name in numbers and not differences.same_number(numbers[name], got):
            return {"kind": "number", "of": name, "numbers": [repr(numbers[name]), repr(got)]}
    return None


def _refusal(error: Exception, measured: calls.Json) -> Optional[calls.Json]:
    """Return the difference in a call that raised on the good side. There is none if it raised on the bad side too.

    The kind is `error` if the bad side crashed, and `unchecked` if it accepted the input that the good side refuses.
    """
    if measured.get("error") == CRASH:
        return {"kind": "error", "refusal": _builtin_class(error)}
    if "results" in measured:
        return {"kind": "unchecked", "refusal": _builtin_class(error)}
    return None


def _builtin_class(error: Exception) -> str:
    """Return the name of the nearest class of an error that every release has, such as `RuntimeError`."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def _memory_in_use() -> Dict[str, int]:
    """Return the bytes that this process holds (`VmRSS`), and the most that it has held (`VmHWM`)."""
    sizes = {"VmRSS": 0, "VmHWM": 0}
    with open("/proc/self/status") as status:
        for line in status:
            name, _, size = line.partition(":")
            if name in sizes:
                sizes[name] = int(size.split()[0]) * 1024
    return sizes


def _operator_name(torch: Any, function: str) -> str:
    """Return what the dispatcher calls a function, such as `aten::linalg_inv` for `torch.linalg.inv`."""
    *_, module, name = function.split(".")
    plain_name = name.strip("_") if name.endswith("__") else name
    for candidate in (f"{module}_{name}", plain_name):
        with contextlib.suppress(RuntimeError):  # Older releases raise this for an operator that does not exist.
            if hasattr(torch.ops.aten, candidate):
                return f"aten::{candidate}"
    return function
