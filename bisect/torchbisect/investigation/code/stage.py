"""Chooses the two sides, and says what the log bears out of the search between them."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.loop import OutOfTimeError
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.code.search import Search
from torchbisect.investigation.code.sides import Side, Sides, verdict_of
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.stage import AnswerFile, Findings, Part, Stage, Tools
from torchbisect.investigation.workarounds.stage import Workarounds
from torchbisect.model import plans
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.counting import listed
from torchbisect.model.digest import digest
from torchbisect.model.trial import Variant

_NOT_FINITE = re.compile(r"(?i)\b(nans?|infs?|isnan|isinf|(is|non-?)?finite|infinity|overflow)\b")


class _Sought(msgspec.Struct):
    combination: Combination
    switches: tuple[str, ...]
    patch: str = ""


class _Pair(NamedTuple):
    good: Side
    bad: Side
    packages: tuple[str, ...]
    in_torch: bool
    at_fix: bool = False


class Code(Stage):
    keys = ("code",)

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._main = findings[Boundary].main
        self._pairs = list(self._sides()) if findings.question.explains else []
        question, sides = findings.question, [(pair.good, pair.bad) for pair in self._pairs]
        self._sought = digest(
            question.scenarios[0].id,
            question.criterion,
            [[_Sought(one.variant.combination, one.variant.switches) for one in two] for two in sides],
        )
        self._plan = next((one for one in findings.plans(plans.Code) if one.sought.startswith(self._sought)), None)

    def _sides(self) -> Iterator[_Pair]:
        """The break, then the fix; or where nothing passes, the failing combination with and without a switch."""
        blame, fix = self.findings[Culprit].blame, self.findings[Fix].step
        step, suspect = blame.boundary, self.findings[Culprit].suspect
        if step and step.good and blame.finished and (blame.culprits or blame.followers):
            yield from self._across(step, step.axis or (suspect.axis if suspect else "torch"), at_fix=False)
        if fix and fix.good and (blame.finished or not step):
            yield from self._across(fix, fix.axis, at_fix=True)
        if self._main.status is Status.ALWAYS_FAILS and (failing := self._main.bad_end) and failing.torch:
            name = (
                self.findings.named(failing, "torch")
                if not failing.existing
                else f"torch {self.findings.samples.locks[failing].torch}"
            )
            helping = (one for one in self.findings[Workarounds].helping or () if one.switches and one.name != "no-gpu")
            good = next((self._side(one.variant, f"{name} with {one.name}") for one in helping), None)
            bad = self._side(Variant(failing), name)
            if good or self._has_no_finite_value:
                yield _Pair(good or bad, bad, (), bool(good))

    def _across(self, step: Step, axis: str, *, at_fix: bool) -> Iterator[_Pair]:
        if step.good and not step.gap and axis != "gpu":
            good, bad = (self._side(Variant(side), self.findings.named(side, axis)) for side in (step.good, step.bad))
            packages = (axis, *self.findings[Culprit].blame.followers) if axis == "torch" or axis not in AXES else ()
            if all(side.lock.canonical_version(axis) or axis in AXES for side in (good, bad)):
                yield _Pair(good, bad, packages, axis in AXES and bool(bad.lock.torch), at_fix)

    def _side(self, variant: Variant, name: str) -> Side:
        samples = self.findings.samples
        forms = samples.forms(variant.combination, variant.switches) or [samples.locks[variant.combination]]
        return Side(variant, min(forms, key=lambda lock: lock.lean != self.findings.evidence.lean_counts), name)

    @property
    def _has_no_finite_value(self) -> bool:
        bug = self.findings.evidence.bug.signature
        return self._main.status is Status.ALWAYS_FAILS and bool(
            bug and _NOT_FINITE.search(f"{bug.message} {bug.line}")
        )

    def plan(self, tools: Tools) -> plans.Code | None:
        if self._plan or not self._pairs or tools.experiments is None:
            return None
        experiments, sought = tools.experiments(), self._sought + digest(tools.repository)
        earlier = (one for one in reversed(experiments.journal.records) if isinstance(one, plans.Code))
        if known := next((one for one in earlier if one.sought == sought and one.finished), None):
            return known
        if experiments.over_budget:
            raise OutOfTimeError
        first, search, code = self._pairs[0], Search(tools.store, tools.repository, []), None
        if first.good != first.bad:
            experiments.progress.say(f"Found: {first.good.name} passes, and {first.bad.name} fails. Now for the code.")
        for good, bad, packages, in_torch, at_fix in self._pairs:
            sides = Sides(good, bad, self.findings.evidence, experiments, at_fix=at_fix)
            if not code and (packages or in_torch):
                before = search.tried
                search.tried = []
                code = search.between(sides, packages, in_torch=in_torch)
                own = [f"At the fix: {one}" if at_fix and before and not code else one for one in search.tried]
                search.tried = [*(() if code else before), *own]
        not_finite = search.not_finite(sides) if self._has_no_finite_value else None
        found = code or plans.Code("")
        return replace(found, sought=sought, tried=tuple(search.tried), finished=search.finished, not_finite=not_finite)

    def _shows(self, ids: tuple[str, ...], verdict: Verdict) -> bool:
        observations = self.findings.samples.observations
        pair = next((one for one in self._pairs if self._plan and one.at_fix == self._plan.at_fix), None)
        if not (pair and ids and observations.keys() >= {*ids}):
            return False
        return verdict_of([observations[one] for one in ids], pair.good, pair.bad, self.findings.evidence) is verdict

    @cached_property
    def proved(self) -> plans.Code | None:
        return self._plan if self._plan and self._shows(self._plan.proof, Verdict.GOOD) else None

    def part(self) -> Part:
        if self._plan is None:
            return Part()
        code = self.proved or plans.Code("")
        commits = [msgspec.to_builtins(commit) for commit in code.commits]
        confirmed = next((commit for commit in commits if commit["confirmed"]), None)
        json: dict[str, Any] = {
            "kind": "python" if code.definitions else "native" if code.operator else "undecided",
            "definitions": list(code.definitions) or None,
            "operator": code.operator or None,
            "commit": confirmed,
            "candidates": None if confirmed else commits or None,
            "patch": None,
            "reproducer": None,
            "not_finite": msgspec.to_builtins(self._plan.not_finite),
        }
        files = []
        if code.patch:
            caption = f"makes the scenario pass on {code.bad}, if it is imported first. It is no fix."
            files.append(AnswerFile("patch.py", code.patch, ("code", "patch"), "Patch", caption))
        if code.reproducer:
            caption = "was run on both sides."
            if code.carries_data:
                caption += " It holds values from your script's data: read it before you post it."
            key = ("code", "reproducer")
            files.append(AnswerFile("minimal.py", code.reproducer, key, "Reproducer", caption, not code.carries_data))
        return Part({"code": json}, code=list(self._sentences(self._plan)), files=files)

    def _sentences(self, plan: plans.Code) -> Iterator[str]:
        if first := plan.not_finite:
            maker = f"{'the gradient of ' * first.backward}{first.function}"
            yield f"The first value that is not finite is {first.value}, made by {maker} at {first.line}."
        if not self.proved:
            yield from [" ".join(["Undecided.", *plan.tried])] * (not first)
            return
        if plan.operator:
            yield f"{plan.operator} {plan.effect}. With that one operator computed by {plan.good}, the scenario passes."
        else:
            breaks = self._shows(plan.reverse, Verdict.BAD)
            reverse = "and the reverse fails" if breaks else "but the reverse was not seen to fail"
            yield f"{'Mended by ' * plan.at_fix}{listed(plan.definitions)}"
            yield f"{plan.bad} passes with these lines as {plan.good} has them, {reverse}."
        for commit in plan.commits:
            number = f" (#{commit.pull_request})" * bool(
                commit.pull_request and f"#{commit.pull_request}" not in commit.subject
            )
            label = "Commit" if commit.confirmed else "Unconfirmed candidate:"
            yield f"{label} {commit.sha[:7]} {commit.subject}{number}"
        yield from plan.tried
