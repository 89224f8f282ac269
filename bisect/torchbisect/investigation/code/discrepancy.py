"""Describes how one call of a torch operator comes out differently in two environments.

The good side is the environment where the scenario passes, and the bad side the one where it fails. The probe is
bisect's code inside a trial, which replays the recorded call on each. `minimal.py` is the script that reproduces it.
"""

import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from torchbisect.model.outcome import Ending
from torchbisect.probe import answering, replaying
from torchbisect.probe.calls import Json

_LARGEST_SLOWDOWN = 100
"""A reproducer's time limit is worked out as if the call had become at most this many times slower."""
_MEBIBYTE = 1 << 20
_NumberText = Annotated[
    str, Meta(pattern=r"\A(True|False|nan|-?inf|-?[0-9]{1,20}(\.[0-9]{1,25})?(e[+-][0-9]{1,3})?)\Z")
]


class Discrepancy(Struct, frozen=True):
    """The difference that `probe.replaying` found in one call.

    The fields are validated, since they come from a trial and are written into the code of `minimal.py`.
    """

    operator: Annotated[str, Meta(pattern=r"\A[\w.:]{1,200}\Z")]
    kind: Literal["error", "unchecked", "slow", "memory", "value", "number", "isnan", "isinf", "shape", "dtype"]
    """`unchecked` is a call that returns on the bad side, and that the good side refuses with an exception."""
    of: Annotated[str, Meta(pattern=r"\A(out(\[\d+])?|x\d+\.grad)\Z")] = "out"
    """The expression that differs, such as `out[1]` or `x0.grad`."""
    expected: float = 0.0
    got: float = 0.0
    """The good side's number and the bad side's: seconds, bytes, a count of NaNs or infinities, or one element."""
    at: int = 0
    """The place of that element, once the result is flattened."""
    size: float = 0.0
    """The difference in it, relative to the largest element."""
    complex: bool = False
    shape: tuple[int, ...] = ()
    dtype: Annotated[str, Meta(pattern=r"\A\w{0,40}\Z")] = ""
    """The good side's shape or dtype, where that is what differs."""
    numbers: tuple[_NumberText, _NumberText] = ("0", "0")
    """For the kind `number`, the bool or number that the call returns on the good side, and that on the bad."""
    error: str = ""
    """What the call raised on the bad side, as `Class: message`; or `crash`."""
    refusal: Annotated[str, Meta(pattern=r"\A([A-Z][A-Za-z]{1,40})?\Z")] = ""
    """The built-in class of what it raised on the good side."""

    def __post_init__(self) -> None:
        """Raise ValueError for fields that contradict each other, so that `read` takes the record as malformed."""
        if not (math.isfinite(self.expected) and math.isfinite(self.got)):
            raise ValueError("not a number")
        if self.is_a_cost and not 0 <= self.expected < self.got:
            raise ValueError("no higher cost")
        if self.kind == "unchecked" and not self.refusal:
            raise ValueError("no exception")

    @classmethod
    def read(cls, compared: Json, measured: Json, *, timed: bool) -> "Discrepancy | None":
        """Make a discrepancy from the good side's record of a call (`compared`) and the bad side's (`measured`).

        Return None if they agree, or are malformed. With `timed`, a call that is only slower counts too.
        """
        facts = compared.get("difference")
        if not facts and timed and compared.get("slower"):
            facts = {"kind": "slow", "expected": compared.get("seconds"), "got": measured.get("seconds")}
        if not isinstance(facts, dict):
            return None
        try:
            return msgspec.convert(
                facts | {"operator": compared.get("operator"), "error": measured.get("error", "")}, cls
            )
        except msgspec.ValidationError:
            return None

    @property
    def exception(self) -> str:
        """The class of what the call raised on the bad side, `crash`, or nothing."""
        return self.error.partition(":")[0]

    @property
    def crashes(self) -> bool:
        """Whether the call ends its process on the bad side, or never returns."""
        return self.error == replaying.CRASH

    @property
    def is_a_cost(self) -> bool:
        """Whether the results agree, and only the time or the memory differs."""
        return self.kind in {"slow", "memory"}

    @property
    def is_in_gradient(self) -> bool:
        """Whether it lies in the call's backward pass."""
        return self.of.endswith(".grad")

    @property
    def way_to_answer(self) -> str:
        """The way in which `probe.answering` substitutes the good side's result for this call's."""
        if self.is_in_gradient:
            return answering.GRADIENTS
        return answering.VALUES if self.kind in {"value", "isnan", "isinf"} else answering.SKIP

    def is_like(self, other: "Discrepancy") -> bool:
        """Whether another call differs in the same way."""
        return (self.kind, self.exception, self.refusal) == (other.kind, other.exception, other.refusal)

    def effect(self, ending: Ending) -> str:
        """Say what the operator does on the bad side, as the rest of a sentence. `ending` is the scenario's."""
        result = "gradient" if self.is_in_gradient else "result"
        match self.kind:
            case "error" if ending is Ending.TIMED_OUT:
                return "hangs"
            case "error" if ending is Ending.OUT_OF_MEMORY:
                return "runs out of memory"
            case "error" if self.refusal:
                return f"crashes on an input that it should refuse with {self.refusal}"
            case "error":
                return "crashes" if self.crashes else "raises"
            case "unchecked":
                return f"takes an input that it should refuse with {self.refusal}"
            case "memory":
                return f"needs {self.got / _MEBIBYTE:.0f} MiB, not {self.expected / _MEBIBYTE:.0f} MiB"
            case "slow":
                return f"takes {self.got:.2g} s, not {self.expected:.2g} s"
            case "value":
                return f"gives a {result} that is off by {self.size:.2g} of its largest value"
            case "number":
                return f"returns {self.numbers[1]}, not {self.numbers[0]}"
            case "isnan" | "isinf":
                values = "NaNs" if self.kind == "isnan" else "infinities"
                return f"gives a {result} with {self.got:.0f} {values}, not {self.expected:.0f}"
        return f"gives a {result} of another {self.kind}"

    def assertion(self) -> list[str]:
        """Return the lines of `minimal.py` that pass on the good side and fail on the bad. An error needs none."""
        match self.kind:
            case "value":
                halfway = abs(self.got - self.expected) / 2
                real = f"torch.view_as_real({self.of})" if self.complex else self.of
                return [
                    f"value = {real}.flatten()[{self.at}].item()",
                    f"assert abs(value - {self.expected!r}) < {halfway:.3g}, value",
                ]
            case "number":
                return [f"assert {self._is_the_good_number()}, {self.of}"]
            case "isnan" | "isinf":
                return [f"assert torch.{self.kind}({self.of}).sum() == {self.expected:.0f}, {self.of}"]
            case "slow":
                # The geometric mean of the two times, but not so near the quick one that noise would pass it.
                limit = math.sqrt(self.got * max(self.expected, self.got / _LARGEST_SLOWDOWN))
                return ["seconds = time.perf_counter() - start", f"assert seconds < {limit:.2g}, seconds"]
            case "memory":
                limit = (self.got + self.expected) / 2 / _MEBIBYTE
                return [
                    "mebibytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024",
                    f"assert mebibytes < {limit:.0f}, mebibytes",
                ]
            case "shape":
                return [f"assert list({self.of}.shape) == {list(self.shape)}, {self.of}.shape"]
            case "dtype":
                return [f"assert str({self.of}.dtype) == 'torch.{self.dtype}', {self.of}.dtype"]
        return []

    def _is_the_good_number(self) -> str:
        """Return an expression that is true of the bool or number that the good side returns, and not of the other."""
        expected, got = self.numbers
        if expected in {"True", "False"}:
            return f"{self.of} is {expected}"
        if expected.removeprefix("-").isdigit():
            return f"{self.of} == {expected}"
        if not math.isfinite(float(expected)):
            return f"str({self.of}) == {expected!r}"
        if got in {"True", "False", "nan", "inf", "-inf"}:
            return f"abs({self.of} - {expected}) <= {abs(float(expected)) / 1000:.3g}"
        return f"abs({self.of} - {expected}) < {abs(float(got) - float(expected)) / 2:.3g}"
