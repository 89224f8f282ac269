"""Records the inputs of each of torch's operators before it runs, and can substitute the results of one operator.

The substituted results, called answers, were computed on the good side: with the versions that do not have the bug. If
the scenario passes with them, that operator is at fault.

The files lie in the exchange folder, which is carried to and from bisect's main process. CALLS and INPUTS are written
here and go back, and ANSWERS and RESULTS come in.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
import time
from typing import Any, Dict, List, Optional, Set

from . import answering, calls, hook, operators

CALLS = "calls"
"""The file with a line of JSON for each call."""
INPUTS = "inputs"
"""The file with the bytes of the tensors that the calls were given."""
ANSWERS = "answers"
"""The file with a line of JSON for each call that the good side has made."""
RESULTS = "results"
"""The file with the bytes of the tensors in those answers."""
CUT_SHORT = "cut-short"
"""An empty file that says that the recording was full before the scenario ended."""

_MOST_CALLS = 20000
_MOST_BYTES = 192 << 20
_LARGEST_TENSOR = 64 << 20
_LONGEST_LIST = 1000


def start(only: str = "", how: str = "", in_python: bool = False) -> None:
    """Begin to record every call of a compiled operator, or with `in_python` of one that is written in Python.

    If `only` names a function, its calls get their answers instead, and only those without an answer are recorded.
    `how` then says what an answer replaces: the whole call (`skip`), its results (`values`) or its inputs' `gradients`.
    """
    torch = sys.modules["torch"]
    operators.seed_generators()  # An answer is looked up by the call's inputs.
    operators.wrap(torch, _CallRecorder(torch, how), only, in_python)


def path(name: str) -> str:
    """Return where one of the exchanged files lies."""
    return os.path.join(hook.exchange(), name)


class _CallRecorder:
    """The handler of the calls. A call's key is a digest of its inputs, so equal calls are recorded once."""

    def __init__(self, torch: Any, how: str) -> None:
        self._torch = torch
        self._inputs = calls.Pack(path(INPUTS))
        self._answers = answering.Answers(torch, how, calls.read(path(ANSWERS)), calls.Pack(path(RESULTS)))
        self._recorded: Set[str] = set()
        self._first_flags = self._read_flags()
        self._first_threads: Optional[int] = torch.get_num_threads()
        self._watch_threads()

    def _watch_threads(self) -> None:
        """Note when the scenario sets the number of threads. Even setting the usual number changes how MKL works."""
        set_threads = self._torch.set_num_threads

        def set_num_threads(count: int) -> None:
            self._first_threads = None
            set_threads(count)

        self._torch.set_num_threads = set_num_threads

    def __call__(self, full_name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Make one call for the scenario. Give it its answer if there is one, and else record it if it is new."""
        call = self._describe(full_name, args, kwargs)
        if not call:
            return function(*args, **kwargs)
        answer = self._answers.find(call, operators.inputs_of(self._torch, args, kwargs))
        if answer:
            return self._answers.give(answer, function, args, kwargs, functools.partial(self._ask_again, call))
        key = call["key"]
        if key in self._recorded:
            return function(*args, **kwargs)
        self._recorded.add(key)
        calls.write(path(CALLS), call)  # Before the call, which may crash.
        began = time.perf_counter()
        try:
            out = function(*args, **kwargs)
        finally:
            ending = {
                "ended": True,
                "seconds": time.perf_counter() - began,
                # Whether the call drew random numbers.
                "random": self._generator_states() != call["states"],
            }
            calls.write(path(CALLS), dict(ending, key=key))
        # With the gradient that reaches its result, the call's backward pass can be replayed too.
        operators.watch_gradients(self._torch, out, args, functools.partial(self._note_gradient, key))
        return out

    def _ask_again(self, call: calls.Json, place: Optional[int], gradient: Any) -> None:
        """Record a call that had an answer, since its backward pass began with another gradient than the answer's."""
        calls.write(path(CALLS), dict(call, ended=True))
        self._note_gradient(call["key"], place, gradient)

    def _note_gradient(self, key: str, place: Optional[int], gradient: Any) -> None:
        """Record the gradient that reached a call's result. `place` is the result's index in a tuple, or else None."""
        with contextlib.suppress(Exception):  # It must not become the scenario's failure.
            if self._inputs.size < _MOST_BYTES:
                calls.write(path(CALLS), {"key": key, "place": place, "back": self._record_tensor(gradient)})

    def _describe(self, full_name: str, args: Any, kwargs: Any) -> Optional[calls.Json]:
        """Return the record of a call that is about to be made, or None if it cannot be recorded."""
        torch = self._torch
        if len(self._recorded) >= _MOST_CALLS or self._inputs.size > _MOST_BYTES:
            open(path(CUT_SHORT), "w").close()
            return None
        with contextlib.suppress(Exception):  # Whatever cannot be written down runs unrecorded.
            # A replay's inputs are leaves, which may not be changed in place while they require a gradient.
            with_gradients = torch.is_grad_enabled() and not calls.changes_its_input(full_name)
            threads = torch.get_num_threads()
            flags = self._read_flags()
            seen: Dict[int, int] = {}
            call = {
                "function": full_name,
                "args": self._value(args, with_gradients, seen),
                "kwargs": {name: self._value(value, with_gradients, seen) for name, value in kwargs.items()},
                "states": self._generator_states(),
                # 0 unless the scenario has set the number. Of the flags too, only those that it changed are kept.
                "threads": 0 if threads == self._first_threads else threads,
                "autocast": self._autocast(),
                "flags": {flag: value for flag, value in flags.items() if value != self._first_flags.get(flag)},
            }
            return dict(call, key=hashlib.sha256(json.dumps(call).encode()).hexdigest()[:16])
        return None

    def _value(self, value: Any, with_gradients: bool, seen: Dict[int, int]) -> Any:
        """Return an argument as JSON. Raise for one of a kind that cannot be recorded.

        `seen` numbers the call's tensors so far, by their `id`. An operator may take a shortcut if two are one.
        """
        torch = self._torch
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return {"float": repr(float(value))}
        if isinstance(value, (tuple, list)) and len(value) <= _LONGEST_LIST:
            return [self._value(inner, with_gradients, seen) for inner in value]
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return {"torch": operators.short_name(value)}
        if isinstance(value, torch.device):
            return {"device": value.type}
        if id(value) in seen:
            return {"same": seen[id(value)]}
        seen[id(value)] = len(seen)
        return dict(self._record_tensor(value), grad=with_gradients and value.requires_grad)

    def _record_tensor(self, tensor: Any) -> calls.Json:
        """Add a tensor's bytes to INPUTS, and return the JSON that describes it. Raise if it cannot be recorded."""
        return operators.describe(self._torch, tensor, self._inputs, _LARGEST_TENSOR)

    def _generator_states(self) -> calls.Json:
        return {device: self._record_tensor(state) for device, state in operators.generator_states(self._torch).items()}

    def _autocast(self) -> Optional[List[str]]:
        """Return the device and the dtype of the autocast that is on, if any is."""
        torch = self._torch
        if hasattr(torch, "get_autocast_dtype"):
            for device in ("cuda", "cpu"):
                if torch.is_autocast_enabled(device):
                    return [device, operators.short_name(torch.get_autocast_dtype(device))]
            return None
        with contextlib.suppress(AttributeError):  # Older releases have a function for each device, or none.
            if torch.is_autocast_enabled():
                return ["cuda", operators.short_name(torch.get_autocast_gpu_dtype())]
            if torch.is_autocast_cpu_enabled():
                return ["cpu", operators.short_name(torch.get_autocast_cpu_dtype())]
        return None

    def _read_flags(self) -> Dict[str, bool]:
        """Return the present value of each of torch's flags that a call depends on, such as `cudnn.enabled`."""
        flags = {}
        for flag in calls.FLAGS:
            with contextlib.suppress(Exception):  # A release may lack a flag, or refuse to read it.
                value = self._torch
                for name in flag.split(".")[1:]:
                    value = getattr(value, name)
                flags[flag] = bool(value)
        return flags
