"""Which workarounds avoid the bug, and what they uncover."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from torchbisect.evidence.evidence import Proof
from torchbisect.evidence.failures.signature import Signature
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import Costs, Work
from torchbisect.facts.failures import Nature
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.stage import Findings, Part, Row, Stage, Tools
from torchbisect.investigation.workarounds.candidates import workarounds_at
from torchbisect.investigation.workarounds.cures import climb, missing_module, raises_at
from torchbisect.model import plans
from torchbisect.model.plans import Workaround
from torchbisect.model.records import Locked
from torchbisect.runtimes.backends import is_sandbox

_KERNEL_ASSERTION = re.compile(r"Assertion [`'].{1,300}?[`'] failed")
_MACHINE_CAUSES = {
    Nature.OLD_DRIVER: "the NVIDIA driver is too old for this build",
    Nature.NO_KERNELS: "this build has no kernels for this GPU",
}


class HiddenFault(NamedTuple):
    """An earlier fault that a cuDNN or CUDA status only reported late."""

    signature: Signature
    shown_by: str
    assertion: str
    """What the kernel printed, for a device-side assert."""


class Workarounds(Stage):
    keys = ("workarounds",)

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._main, self._failing = findings[Boundary].main, findings[Culprit].first_failing
        planned = findings.plans(plans.Workarounds) if self._main.status is not Status.INCONCLUSIVE else []
        self._plan = next((one for one in planned if one.failing == self._failing), None)
        self._raised = climb(
            self._plan.raises if self._plan else (), lambda one: findings.evidence.tally(one.variant).verdict
        )
        tried = (*self._plan.workarounds, *self._raised) if self._plan else ()
        self._claims = {one: findings.evidence.weigh(one.variant, Proof.REPEAT) for one in tried}
        self._untried = [trial for claim in self._claims.values() for trial in claim.lacking]

    def lacking(self, costs: Costs) -> Work:
        wanted = [trial for claim in self._claims.values() for trial in claim.wanted(costs.slots)]
        return Work(wanted, "trying workarounds")

    def plan(self, tools: Tools) -> plans.Workarounds | None:
        question, failing, status = self.findings.question, self._failing, self._main.status
        if self._plan or failing is None or status is Status.INCONCLUSIVE or not question.explains:
            return None
        attribution = self.findings[Culprit].attribution
        locks, catalog = self.findings.samples.locks, tools.planner.catalog
        locked, culprits = Locked(failing, locks[failing]), attribution.culprits if attribution else ()
        plan = workarounds_at(
            locked,
            culprits,
            catalog,
            tools.planner.scope,
            (*question.switches, *["compile-eager"] * (not question.scenarios[0].compiles)),
            on_gpu=tools.locker.gpu(failing) is not None,
            always=status is Status.ALWAYS_FAILS,
        )
        if not (example := self.findings[Culprit].example(failing)) or not example[0].outcome.exception:
            return plan
        outcome, step = example[0].outcome, self.findings[Culprit].blame.boundary
        good = locks[step.good] if step and step.good else None
        cures = missing_module(locked, outcome, good, catalog if is_sandbox(example[0].backend) else None)
        return plans.Workarounds(failing, (*plan.workarounds, *cures), raises_at(locked, outcome, culprits, catalog))

    def part(self) -> Part:
        helping, hidden, evidence = self.helping, self._hidden_fault(), self.findings.evidence
        notes = ["Not every workaround was tried."] * bool(self._untried)
        if hidden and self._main.status is not Status.ALWAYS_FAILS:
            # Where some environment passes, the script alone is not the cause.
            shows = f"{hidden.shown_by} shows {hidden.signature}. {hidden.assertion}"
            notes, hidden = [*notes, f"The status may hide an earlier fault: {shows}"], None
        late = None if hidden else self._late_line()
        if late and self._main.status is not Status.ALWAYS_FAILS:
            notes, late = [*notes, f"This is {late}"], None
        return Part(
            {"workarounds": None if helping is None else [one.name for one in helping]},
            [Row("remedy", one.variant, evidence, one.name) for one in self._claims],
            _cause(hidden, evidence.bug.signature if self._failing else None)
            or self._interaction(helping or ())
            or late,
            [one.advice for one in helping or ()],
            notes,
        )

    def _interaction(self, helping: Sequence[Workaround]) -> str | None:
        blame = self.findings[Culprit].blame
        if not (self._plan and self._raised and self._raised[-1] in helping and blame.culprits and self._failing):
            return None
        name, _, version = self._raised[-1].name.partition("=")
        guilty, held = (self.findings.named(self._failing, *axes) for axes in (blame.culprits, [name]))
        partner = f"{name} below {version}" if self._raised[-1] == self._plan.raises[0] else held
        cause = f"{guilty} with {partner}. With {name} {version} it passes."
        return f"{cause} These could not be tried apart: {blame.some_inseparable}." if blame.inseparable else cause

    @property
    def helping(self) -> list[Workaround] | None:
        if self._main.nearest is not None:
            nearest, axis = self._main.candidates.at(self._main.nearest), self._main.line.axis
            name = f"{axis}={nearest.value(axis)}" if axis else nearest.spec()
            return [Workaround(name, nearest, advice=f"use {nearest.spec()}")]
        found = [one for one, claim in self._claims.items() if claim.verdict is Verdict.GOOD and claim.holds]
        return found if found or (self._plan and not self._untried) else None

    def _late_line(self) -> str | None:
        """Where a blocking launch puts a fault that CUDA reports at some later call."""
        bug = self.findings.evidence.bug.signature
        blocking = (
            one for one in self._claims if one.name == "launch-blocking" and bug and bug.nature is Nature.ASYNCHRONOUS
        )
        for _, summary in (
            seen for one in blocking for seen in self.findings.samples.seen(one.combination, one.switches)
        ):
            if (found := summary.signature) and found.chain:
                file, number, text = found.chain[-1]
                return (
                    "an asynchronous fault, which CUDA reports at a later call and in varying words. "
                    f"launch-blocking puts it at `{text}` ({file}, line {number})."
                )
        return None

    def _hidden_fault(self) -> HiddenFault | None:
        bug = self.findings.evidence.bug.signature
        late = bug and (bug.nature in {Nature.ASYNCHRONOUS, Nature.DEVICE_ASSERT} or "_STATUS_" in bug.message)
        # A call that cuDNN refuses outright hides nothing, and the way round it may well need more memory.
        if not (bug and late) or re.search("NOT_SUPPORTED|BAD_PARAM", bug.message):
            return None
        # Only a blocking launch blames the right line, so it is asked first.
        for one in sorted((one for one in self._claims if one.switches), key=lambda one: one.name != "launch-blocking"):
            for seen, summary in self.findings.samples.seen(one.combination, one.switches):
                if summary.signature and summary.signature.nature in {Nature.DEVICE_ASSERT, Nature.MEMORY_EXHAUSTED}:
                    printed = _KERNEL_ASSERTION.search(seen.outcome.stderr + seen.outcome.stdout)
                    return HiddenFault(summary.signature, one.name, printed[0] if printed else "")
        return None


def _cause(hidden: HiddenFault | None, bug: Signature | None) -> str | None:
    if hidden and hidden.signature.nature is Nature.DEVICE_ASSERT:
        where = f" at `{hidden.signature.line}`" if hidden.signature.line else ""
        return (
            f"the script's own bug: a kernel's assertion fails{where}, as {hidden.shown_by} shows, and the status "
            f"only reports it late. {hidden.assertion}"
        ).strip()
    if hidden:
        return f"the GPU's memory ran out, and the status hides it. {hidden.shown_by} shows {hidden.signature}"
    return _MACHINE_CAUSES.get(bug.nature) if bug and bug.nature else None
