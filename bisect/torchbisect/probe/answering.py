"""Makes calls of one operator come out on the bad side as they did on the good side, which does not have the bug.

An answer is what `replaying.answer` wrote about one call on the good side: the `call` itself with the `magnitude` of
its inputs, and either the exception that it `raises` or its `results`, `gradients`, generator `states`, `seconds` and
`memory`. Results that are bools or numbers are its `numbers`. The tensors of all answers lie in one pack, a file of
many tensors' bytes.

A call is JSON too. Its `key` identifies it, `states` are those of the random generators before it, and `random` says
that it drew from them. `back` is the gradient that later reached its result, and `place` that result's index in a
tuple. A `magnitude` is the sum of the absolute values, by which nearly equal inputs are found quickly.
"""

import builtins
import contextlib
import json
import time
from typing import Any, Callable, Dict, List, Optional

from . import calls, differences, operators

SKIP = "skip"
"""The operator is not called: the good side's results are returned in its place."""
VALUES = "values"
"""The operator is called, and its results are overwritten with the good side's."""
GRADIENTS = "gradients"
"""The operator is called, and the gradients of its inputs are replaced with the good side's."""

_NEAREST = 2
"""With how many answered calls the inputs of a call that has no answer of its own are compared."""

OtherGradient = Callable[[Optional[int], Any], None]
"""Is told the place of a result, and the gradient that reached it, if the answer was computed for another gradient."""


class Answers:
    """The good side's answers, and the ways to put one into the scenario."""

    def __init__(self, torch: Any, how: str, answers: Dict[str, calls.Json], pack: calls.Pack) -> None:
        """`how` is SKIP, VALUES or GRADIENTS, and `answers` are by the keys of their calls."""
        self._torch = torch
        self._how = how
        self._by_key = answers
        self._pack = pack
        self._by_outline: Dict[str, List[calls.Json]] = {}
        for answer in answers.values():
            # Rounding may decide a bool, as that of `torch.equal`, so such an answer fits no other inputs.
            if not answer.get("numbers"):
                self._by_outline.setdefault(_outline(answer["call"]), []).append(answer)

    def find(self, call: calls.Json, inputs: List[Any]) -> Optional[calls.Json]:
        """Return the answer to this call, or to one whose input tensors differ from `inputs` only by rounding.

        Other operators round differently in two releases, so in a loop the inputs do not stay the same to the bit.
        """
        if call["key"] in self._by_key:
            return self._by_key[call["key"]]
        alike = self._by_outline.get(_outline(call))
        if not alike:
            return None
        with contextlib.suppress(Exception):  # What cannot be compared has no answer.
            magnitude = sum(differences.magnitude(self._torch, tensor) for tensor in inputs)
            for answer in sorted(alike, key=lambda answer: abs(answer["magnitude"] - magnitude))[:_NEAREST]:
                answered = answer["call"]
                # A call that draws random numbers is the same call only from the same state of the generator.
                if answered.get("random") and answered["states"] != call["states"]:
                    continue
                recorded = calls.tensors([answered["args"], answered["kwargs"]])
                if all(self._is_near(tensor, record) for tensor, record in zip(inputs, recorded)):
                    return answer
        return None

    def give(self, answer: calls.Json, function: Any, args: Any, kwargs: Any, on_other: OtherGradient) -> Any:
        """Make a call come out as its answer says, and leave the random generators as the good side's call did.

        `on_other` serves only GRADIENTS. It is called if the answer does not fit the gradient that reaches the result.
        """
        torch = self._torch
        if answer.get("raises"):
            raise getattr(builtins, answer["raises"])(answer["message"])
        if self._how == GRADIENTS:
            return self._call_with_gradients(answer, function, args, kwargs, on_other)
        if self._how == VALUES:
            out = function(*args, **kwargs)
            for own, theirs in zip(operators.tensors_in(torch, out), self._outs(answer)):
                # Through `data`, autograd does not see the write, and the result keeps its place in the graph.
                own.data.copy_(theirs)
        else:
            out = self._in_place_of_call(answer, args, kwargs)
        for device, state in answer["states"].items():
            owner = torch.cuda if device == "cuda" else torch
            owner.set_rng_state(self._restore(state))
        return out

    def _in_place_of_call(self, answer: calls.Json, args: Any, kwargs: Any) -> Any:
        """Return the good side's results, at the good side's cost in time and memory, which a scenario may measure."""
        began = time.perf_counter()
        ballast = b"x" * answer["memory"]  # Held for a moment, it raises the peak of memory as the call did.
        del ballast
        outs = self._outs(answer)
        if calls.changes_its_input(answer["call"]["function"]):
            return args[0].copy_(outs[0])
        inputs = self._inputs_with_grad(args, kwargs)
        if self._torch.is_grad_enabled() and inputs:
            outs = _joined_to_graph(outs, inputs)
        time.sleep(max(0, answer["seconds"] - (time.perf_counter() - began)))
        by_name = dict(zip((name for name in answer["results"] if name.startswith("out")), outs))
        by_name.update(answer["numbers"])
        if "out" in by_name:
            return by_name["out"]
        # A tuple's results are named `out[0]`, `out[1]` and so on.
        return tuple(by_name[name] for name in sorted(by_name, key=lambda name: int(name[len("out[") : -1])))

    def _call_with_gradients(
        self, answer: calls.Json, function: Any, args: Any, kwargs: Any, on_other: OtherGradient
    ) -> Any:
        """Call a function on views of its inputs, whose hooks replace the gradients of this one call.

        They do so only if the gradient that reaches the result is the one that the good side began with. Otherwise the
        answer would also mend what another operator did wrong before.
        """
        answered = answer["call"]
        fits = False

        def check(place: Optional[int], gradient: Any) -> None:
            """Note whether the gradient that has reached a result is the one for which the answer was computed."""
            nonlocal fits
            if answered.get("back") and place != answered.get("place"):
                return
            fits = bool(answered.get("back")) and self._is_near(gradient, answered["back"])
            if not fits:
                on_other(place, gradient)

        def replace(own: Any, theirs: calls.Json) -> Any:
            return self._restore(theirs).to(own) if fits else own

        inputs = self._inputs_with_grad(args, kwargs)
        views = {id(tensor): tensor.view_as(tensor) for tensor in inputs}
        # `gradients` has a name for each of these inputs, such as `x0.grad`, under which `results` holds its value.
        for tensor, name in zip(inputs, answer["gradients"]):
            if name in answer["results"]:
                views[id(tensor)].register_hook(
                    lambda own, name=name: operators.unwatched(replace, own, answer["results"][name])
                )
        args = [views.get(id(value), value) for value in args]
        kwargs = {name: views.get(id(value), value) for name, value in kwargs.items()}
        out = function(*args, **kwargs)
        operators.watch_gradients(self._torch, out, args, check)
        return out

    def _inputs_with_grad(self, args: Any, kwargs: Any) -> List[Any]:
        return [tensor for tensor in operators.inputs_of(self._torch, args, kwargs) if tensor.requires_grad]

    def _outs(self, answer: calls.Json) -> List[Any]:
        """Return the tensors that the call returned, without the gradients, which are named like `x0.grad`."""
        return [self._restore(record) for name, record in answer["results"].items() if name.startswith("out")]

    def _is_near(self, tensor: Any, record: calls.Json) -> bool:
        """Whether a tensor equals a recorded one but for rounding."""
        return differences.same_but_for_rounding(self._torch, self._restore(record), tensor)

    def _restore(self, record: calls.Json) -> Any:
        return operators.restore(self._torch, record, self._pack)


def _outline(call: calls.Json) -> str:
    """Return a text that is equal for two calls which differ only in the values of their tensors."""
    # A deep copy, from which each tensor's data is then dropped.
    outline = json.loads(json.dumps([call[part] for part in ("function", "args", "kwargs", "autocast", "flags")]))
    for record in calls.tensors(outline):
        del record["data"]
    return json.dumps(outline)


def _joined_to_graph(outs: List[Any], inputs: List[Any]) -> List[Any]:
    """Add to each result a sum over none of the inputs' elements. That is zero, and lets a backward pass go through."""
    zero: Any = sum(tensor.flatten()[:0].sum() for tensor in inputs)
    return [out + zero.to(out.dtype) if out.is_floating_point() else out for out in outs]
