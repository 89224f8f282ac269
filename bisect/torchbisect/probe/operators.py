"""Intercepts a scenario's calls of torch's compiled (C++) functions, and turns tensors into bytes and back.

The functions are wrapped in place. torch's own way, a `TorchFunctionMode`, would turn off attention's fast path, and
would not see the calls made inside torch's Python functions. A pack is a file of many tensors' bytes.

A record is the JSON that describes one tensor: its size, strides, dtype and device, and the name of its bytes.
"""

import ctypes
import functools
import os
import random
import re
import sys
import threading
import types
from typing import Any, Callable, Iterator, List, Optional, Tuple

from . import calls

_MODULES = ("torch", "torch.nn.functional", "torch._C._nn", "torch.linalg", "torch.fft", "torch.special")
# The names of what computes nothing, or cannot be replayed.
_SKIPPED = re.compile(
    r"""
    _?(is|has|get|set|register)_ | _infer | _add_doc | _make | _assert | _use_   # queries, settings and plumbing
    | .*(empty|storage|_ptr|numpy|dlpack|_hook)                                  # memory, whose content is arbitrary
    | (size|dim|ndimension|numel|nelement|stride|item|tolist|element_size|__(bool|int|float|index|len)__)$
    | (requires_grad_|retain_grad|detach_?|new|type|as_subclass|record_stream|pin_memory)$
    | (from_file|frombuffer|resize_|as_strided_?)$
    """,
    re.VERBOSE,
)
_HOMES_OF_PYTHON_OPERATORS = ("torch.functional", "torch.nn.functional", "torch._linalg_utils")
_ARITHMETIC = re.compile(r"__[ri]?(add|sub|mul|matmul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)__$")
_state = threading.local()
"""`_state.inside` is true while this thread is in the handler, whose own calls of torch are not intercepted."""

Handler = Callable[[str, Any, Any, Any], Any]


def wrap(torch: Any, handler: Handler, only: str = "", in_python: bool = False) -> None:
    """Have `handler(name, function, args, kwargs)` make each call of a compiled function, or of the one named `only`.

    With `in_python` it gets the operators that are written in Python instead. The handler gets no calls from forked
    processes, and none of the calls that it makes itself.
    """
    pid = os.getpid()

    def wrapped(full_name: str, function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if getattr(_state, "inside", False) or os.getpid() != pid:
                return function(*args, **kwargs)
            return unwatched(handler, full_name, function, args, kwargs)

        return call

    functions = _python_operators(torch) if in_python else _compiled_functions(torch)
    for full_name, owner, name in list(functions):
        if only in ("", full_name) and not _SKIPPED.match(name):
            setattr(owner, name, wrapped(full_name, getattr(owner, name)))


def unwatched(function: Any, *args: Any) -> Any:
    """Call a function, without passing the calls of torch that it makes to the handler."""
    was_inside = getattr(_state, "inside", False)
    _state.inside = True
    try:
        return function(*args)
    finally:
        _state.inside = was_inside


def _compiled_functions(torch: Any) -> Iterator[Tuple[str, Any, str]]:
    """Yield the full name of each of torch's compiled functions and methods, what holds it, and its name there."""
    operators = [name for name in dir(torch._C._VariableFunctions) if not name.startswith("__")]
    for module in _MODULES:
        owner = sys.modules.get(module)
        if owner is None:
            continue
        for name, value in vars(owner).items():
            if type(value).__name__ != "builtin_function_or_method":
                continue
            # `torch` also holds compiled functions that are no operators, and the others import some from `math`.
            if module == "torch":
                is_operator = name in operators
            else:
                is_operator = getattr(value, "__module__", "") != "math"
            if is_operator:
                yield f"{module}.{name}", owner, name
    if hasattr(torch, "_VF"):
        for name in operators:
            yield f"torch._VF.{name}", torch._VF, name
    for name in vars(torch.Tensor.__base__):  # The C++ class that `torch.Tensor` is built on.
        if type(getattr(torch.Tensor, name)).__name__ == "method_descriptor":
            yield f"torch.Tensor.{name}", torch.Tensor, name


def _python_operators(torch: Any) -> Iterator[Tuple[str, Any, str]]:
    """Do as `_compiled_functions` for the operators in Python, such as `torch.norm` and `Tensor.__floordiv__`."""
    for module in ("torch", "torch.nn.functional"):
        owner = sys.modules[module]
        for name, value in vars(owner).items():
            is_public = isinstance(value, types.FunctionType) and not name.startswith("_")
            # `has_torch_function` and its like only dispatch, and compute nothing.
            if is_public and value.__module__ in _HOMES_OF_PYTHON_OPERATORS and "torch_function" not in name:
                yield f"{module}.{name}", owner, name
    for name, value in vars(torch.Tensor).items():
        # Methods such as `backward` compute no tensor, and have no function of their name.
        is_operator = _ARITHMETIC.match(name) or (not name.startswith("_") and name in vars(torch))
        if is_operator and isinstance(value, types.FunctionType):
            yield f"torch.Tensor.{name}", torch.Tensor, name


def watch_gradients(torch: Any, out: Any, args: Any, note: Callable[[Optional[int], Any], None]) -> None:
    """Have `note` called with the gradient that later reaches each result of a call, and its place in a tuple."""
    results = enumerate(out) if isinstance(out, tuple) else [(None, out)]
    for place, result in results:
        # A call may return its own input, whose gradient is not this call's alone.
        is_input = any(result is argument for argument in args)
        if isinstance(result, torch.Tensor) and result.grad_fn is not None and not is_input:
            result.register_hook(lambda gradient, place=place: unwatched(note, place, gradient))


def seed_generators() -> None:
    """Make Python, and torch and numpy if they are loaded, draw the same random numbers in each run."""
    random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)  # numpy 2 imports `random` only when it is asked for.


def tensors_in(torch: Any, value: Any) -> Iterator[Any]:
    """Yield each tensor in a value, which may be tuples, lists and dicts within each other."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(torch, list(value.values()))
    elif isinstance(value, (tuple, list)):
        for inner in value:
            yield from tensors_in(torch, inner)


def inputs_of(torch: Any, args: Any, kwargs: Any) -> List[Any]:
    """Return the tensors among a call's arguments, each once, in the order in which they are recorded."""
    return list({id(tensor): tensor for tensor in tensors_in(torch, [args, kwargs])}.values())


def describe(torch: Any, tensor: Any, pack: calls.Pack, limit: int) -> calls.Json:
    """Put a tensor's bytes into a pack, and return its record. That has the strides too, which some bugs need.

    Raise for a tensor that has no plain memory, or more than `limit` bytes.
    """
    size = list(tensor.size())
    stride = list(tensor.stride())
    count = calls.span(size, stride)
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.device.type in ("cpu", "cuda")
    if not ordinary or tensor.is_quantized or count * tensor.element_size() > limit:
        raise ValueError("cannot be recorded")
    # The stretch of its storage that the tensor reaches, gaps included.
    flat = tensor.detach().as_strided([count], [1]).to("cpu", copy=True)
    data = pack.add(ctypes.string_at(flat.data_ptr(), count * flat.element_size()) if count else b"")
    return {
        "size": size,
        "stride": stride,
        "dtype": short_name(tensor.dtype),
        "device": tensor.device.type,
        "data": data,
    }


def short_name(constant: Any) -> str:
    """Return the name of a dtype, a layout or a memory format, such as `float32` for `torch.float32`."""
    return str(constant)[len("torch.") :]


def scope(torch: Any, pack: calls.Pack) -> calls.Json:
    """Return the global names in which a call's source can run, if it was written with `stored`."""

    def load(name: str, dtype: Any) -> Any:
        data = pack[name]
        flat = torch.empty(len(data) // torch.empty(0, dtype=dtype).element_size(), dtype=dtype)
        ctypes.memmove(flat.data_ptr(), data, flat.numel() * flat.element_size())
        return flat

    return {"torch": torch, "load": load}


def stored(recorded: calls.Json) -> str:
    """Return the expression that loads a recorded tensor's data from the pack of `scope`."""
    return f"load({recorded['data']!r}, getattr(torch, {recorded['dtype']!r}))"


def restore(torch: Any, recorded: calls.Json, pack: calls.Pack) -> Any:
    """Make the tensor that `describe` recorded."""
    return eval(calls.tensor(recorded, stored), scope(torch, pack))


def generator_states(torch: Any) -> calls.Json:
    """Return the state of torch's random generator on each kind of device that is in use."""
    states = {}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    states["cpu"] = torch.get_rng_state()
    return states
