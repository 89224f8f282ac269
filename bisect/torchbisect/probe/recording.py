"""Records the inputs of each of torch's operators before it runs, and can substitute the results of one operator.

The substituted results, called answers, were computed on the good side: with the versions that do not have the bug. If
the scenario passes with them, that operator is at fault.

The files lie in the exchange folder, which is carried to and from bisect's main process. CALLS and INPUTS are written
here and go back, and ANSWERS and RESULTS come in.
"""

import contextlib
import hashlib
import json
import os
import random
import sys
import time
from typing import Any, Dict, List, Optional, Set

from . import calls, hook, operators

CALLS = "calls"
INPUTS = "inputs"
ANSWERS = "answers"
RESULTS = "results"
CUT_SHORT = "cut-short"
"""An empty file that says that the recording was full before the scenario ended."""

SKIP = "skip"
"""The operator is not called: the good side's results are returned in its place."""
VALUES = "values"
"""The operator is called, and its results are overwritten with the good side's."""
GRADIENTS = "gradients"
"""The operator is called, and the gradients of its inputs are replaced with the good side's."""

_MOST_CALLS = 20000
_MOST_BYTES = 192 << 20
_LARGEST_TENSOR = 64 << 20
_LONGEST_LIST = 1000


def start(only: str = "", how: str = "") -> None:
    """Begin to record every call of an operator.

    If `only` names a function, its calls get their answers instead, and only those without an answer are recorded.
    `how` is then SKIP, VALUES or GRADIENTS.
    """
    torch = sys.modules["torch"]
    # An answer is looked up by the call's inputs, so each run must draw the same random numbers.
    torch.manual_seed(0)
    random.seed(0)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    operators.wrap(torch, _CallRecorder(torch, how), only)


def path(name: str) -> str:
    """Return where one of the exchanged files lies."""
    return os.path.join(hook.exchange(), name)


class _CallRecorder:
    """The handler of the calls. A call's key is a digest of its inputs, so equal calls are recorded once."""

    def __init__(self, torch: Any, how: str) -> None:
        self._torch = torch
        self._how = how
        self._inputs = calls.Pack(path(INPUTS))
        self._results = calls.Pack(path(RESULTS))
        self._answers = calls.read(path(ANSWERS))
        self._recorded: Set[str] = set()
        self._first_flags = self._read_flags()
        self._first_threads = torch.get_num_threads()

    def __call__(self, title: str, function: Any, args: Any, kwargs: Any) -> Any:
        call = self._describe(title, args, kwargs)
        if call and call["key"] in self._answers:
            return self._answer(self._answers[call["key"]], title, function, args, kwargs)
        if not call or call["key"] in self._recorded:
            return function(*args, **kwargs)
        key = call["key"]
        self._recorded.add(key)
        calls.write(path(CALLS), call)  # Before the call, which may crash.
        try:
            out = function(*args, **kwargs)
        finally:
            calls.write(path(CALLS), {"key": key, "ended": True, "random": self._states() != call["states"]})
        self._watch_gradients(key, out, args)
        return out

    def _watch_gradients(self, key: str, out: Any, args: Any) -> None:
        """Have the gradient that later reaches a call's result recorded, so that its backward pass can be replayed."""
        results = enumerate(out) if isinstance(out, tuple) else [(None, out)]
        for place, result in results:
            is_input = any(result is argument for argument in args)
            if isinstance(result, self._torch.Tensor) and result.grad_fn is not None and not is_input:
                result.register_hook(
                    lambda gradient, place=place: operators.unwatched(self._note_gradient, key, place, gradient)
                )

    def _note_gradient(self, key: str, place: Optional[int], gradient: Any) -> None:
        with contextlib.suppress(Exception):  # It must not become the scenario's failure.
            if self._inputs.size < _MOST_BYTES:
                calls.write(path(CALLS), {"key": key, "place": place, "back": self._tensor(gradient)})

    def _describe(self, title: str, args: Any, kwargs: Any) -> Optional[calls.Json]:
        """Return the record of a call that is about to be made, or None if it cannot be recorded."""
        torch = self._torch
        if len(self._recorded) >= _MOST_CALLS or self._inputs.size > _MOST_BYTES:
            open(path(CUT_SHORT), "w").close()
            return None
        with contextlib.suppress(Exception):  # Whatever cannot be written down runs unrecorded.
            with_gradients = torch.is_grad_enabled() and not calls.changes_its_input(title)
            threads = torch.get_num_threads()
            flags = self._read_flags()
            call = {
                "function": title,
                "args": self._value(args, with_gradients),
                "kwargs": {name: self._value(value, with_gradients) for name, value in kwargs.items()},
                "states": self._states(),
                "threads": 0 if threads == self._first_threads else threads,
                "autocast": self._autocast(),
                "flags": {flag: value for flag, value in flags.items() if value != self._first_flags.get(flag)},
            }
            return dict(call, key=hashlib.sha256(json.dumps(call).encode()).hexdigest()[:16])
        return None

    def _value(self, value: Any, with_gradients: bool) -> Any:
        """Return an argument as JSON. Raise for one of a kind that cannot be recorded."""
        torch = self._torch
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return {"float": repr(float(value))}
        if isinstance(value, (tuple, list)) and len(value) <= _LONGEST_LIST:
            return [self._value(inner, with_gradients) for inner in value]
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return {"torch": operators.short_name(value)}
        if isinstance(value, torch.device):
            return {"device": value.type}
        return dict(self._tensor(value), grad=with_gradients and value.requires_grad)

    def _tensor(self, tensor: Any) -> calls.Json:
        return operators.describe(self._torch, tensor, self._inputs, _LARGEST_TENSOR)

    def _states(self) -> calls.Json:
        return {device: self._tensor(state) for device, state in operators.generator_states(self._torch).items()}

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
        flags = {}
        for flag in calls.FLAGS:
            with contextlib.suppress(Exception):  # A release may lack a flag, or refuse to read it.
                value = self._torch
                for name in flag.split(".")[1:]:
                    value = getattr(value, name)
                flags[flag] = bool(value)
        return flags

    def _answer(self, answer: calls.Json, title: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Make a call come out as it did on the good side."""
        torch = self._torch
        began = time.perf_counter()
        results = {name: operators.restore(torch, value, self._results) for name, value in answer["results"].items()}
        outs = [value for name, value in results.items() if name.startswith("out")]
        inputs_with_grad = [tensor for tensor in operators.tensors_in(torch, [args, kwargs]) if tensor.requires_grad]
        if self._how == GRADIENTS:
            gradients = [results.get(name) for name in answer["gradients"]]
            return _call_with_gradients(function, args, kwargs, inputs_with_grad, gradients)
        if self._how == VALUES:
            out = function(*args, **kwargs)
            for own, theirs in zip(operators.tensors_in(torch, out), outs):
                own.data.copy_(theirs)
        elif calls.changes_its_input(title):
            out = args[0].copy_(outs[0])
        else:
            if torch.is_grad_enabled() and inputs_with_grad:
                outs = _joined_to_graph(outs, inputs_with_grad)
            out = outs[0] if "out" in results else tuple(outs)
            # Take as long as the call did on the good side, in case the scenario measures time.
            time.sleep(max(0, answer["seconds"] - (time.perf_counter() - began)))
        for device, state in answer["states"].items():
            owner = torch.cuda if device == "cuda" else torch
            owner.set_rng_state(operators.restore(torch, state, self._results))
        return out


def _call_with_gradients(function: Any, args: Any, kwargs: Any, inputs: List[Any], gradients: List[Any]) -> Any:
    """Call a function on views of its inputs, whose hooks replace the gradients of this one call."""
    views = {id(tensor): tensor.view_as(tensor) for tensor in inputs}
    for tensor, gradient in zip(inputs, gradients):
        if gradient is not None:
            views[id(tensor)].register_hook(lambda own, theirs=gradient: theirs.to(own))
    args = [views.get(id(value), value) for value in args]
    kwargs = {name: views.get(id(value), value) for name, value in kwargs.items()}
    return function(*args, **kwargs)


def _joined_to_graph(outs: List[Any], inputs: List[Any]) -> List[Any]:
    """Add to each result a sum over none of the inputs' elements. That is zero, and lets a backward pass go through."""
    zero: Any = sum(tensor.flatten()[:0].sum() for tensor in inputs)
    return [out + zero.to(out.dtype) if out.is_floating_point() else out for out in outs]
