"""Applies the suspects to the good end, then searches each culprit's own releases."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.boundary import Boundary, rows_along
from torchbisect.investigation.culprit.attribution import Attribution, attribute, hybrid, without_followers
from torchbisect.investigation.culprit.blame import Blame, blame_of
from torchbisect.investigation.culprit.leads import with_leads, with_metadata
from torchbisect.investigation.culprit.suspects import culprit_line, pair_of
from torchbisect.investigation.lines.choice import along_line
from torchbisect.investigation.lines.finding import LineFinding, read_line
from torchbisect.investigation.lines.omissions import notes_on_omissions
from torchbisect.investigation.stage import Findings, Part, Row, Stage, Tools
from torchbisect.investigation.words import listed
from torchbisect.model.combination import UNORDERED, Combination
from torchbisect.model.counting import counted
from torchbisect.model.plans import Line, Pair, Purpose, Suspect
from torchbisect.model.records import Locked
from torchbisect.model.trial import Observation, Variant

_MOST_SUSPECTS = 30


class Culprit(Stage):
    keys = ("culprits", "suspects", "inseparable")

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.main = findings[Boundary].main
        step = self.main.boundary
        explained = step and step.good and step.axis not in UNORDERED and findings.question.explains
        self._sides = (step.good, step.bad) if step and step.good and explained else None
        pair = next((pair for pair in findings.plans(Pair) if (pair.good, pair.bad) == self._sides), None)
        self.attribution = attribute(pair, findings.evidence) if pair else None
        self.narrowed: list[LineFinding] = []
        self.first_failing = self.main.first_failing
        """As far as it has been narrowed."""
        if self.attribution and self.attribution.to_narrow:
            self._narrow(self.attribution)

    def _narrow(self, attribution: Attribution) -> None:
        failing = hybrid(attribution.pair, attribution.guilty)
        lines = [line for line in self.findings.plans(Line) if line.purpose is Purpose.CULPRIT]
        for axis in attribution.to_narrow:
            line = next((line for line in reversed(lines) if (line.axis, line.candidates[-1]) == (axis, failing)), None)
            if line is None:
                break
            self.narrowed.append(read_line(line, self.findings.evidence))
            failing = self.narrowed[-1].first_failing or failing
        self.first_failing = failing

    def lacking(self, costs: Costs) -> Work:
        if self.attribution and (wanted := self.attribution.claim.wanted(costs.slots)):
            among = counted(len(self.attribution.pair.suspects), "suspect")
            return Work(wanted, f"finding the culprit among {among}")
        return next(filter(None, (along_line(found, costs) for found in self.narrowed)), NO_WORK)

    def plan(self, tools: Tools) -> Pair | Line | None:
        attribution, locks = self.attribution, self.findings.samples.locks
        if self._sides and not attribution:
            good, bad = (Locked(side, locks[side]) for side in self._sides)
            pair = pair_of(good, bad, tools.planner.scope, on_gpu=tools.locker.gpu(bad.combination) is not None)
            if self.main.line.two_ends and (example := self.example(bad.combination)):
                pair = with_leads(pair, example[0])
            elif self.main.line.axis != "torch":
                pair = replace(pair, named=tuple(one.axis for one in pair.suspects if one.axis == self.main.line.axis))
            return with_metadata(pair, tools.planner.catalog, bad.lock.python)
        for finding in self.narrowed:
            if wider := finding.wider_line:
                return wider
        if attribution and self.first_failing and (left := attribution.to_narrow[len(self.narrowed) :]):
            return culprit_line(tools.planner.catalog, attribution, left[0], self.first_failing)
        return None

    @cached_property
    def blame(self) -> Blame:
        return blame_of(self.main, self.attribution, self.narrowed)

    @cached_property
    def suspect(self) -> Suspect | None:
        """The package or axis in whose releases the boundary lies."""
        step, suspects = self.blame.boundary, self.attribution.pair.suspects if self.attribution else ()
        guilty = [one for one in suspects if one.axis in (self.blame.culprits or ())]
        return min(guilty, key=lambda one: not step or one.axis != step.axis, default=None)

    def example(self, failing: Combination | None) -> tuple[Observation, Summary] | None:
        """The trial that shows the bug best."""
        seen = self.findings.samples.seen(failing)
        bad = [one for one in seen if self.findings.evidence.bug.verdict(one[1]) is Verdict.BAD]
        return min(bad or seen, key=lambda one: (one[1].lean, bool(one[1].parent)), default=None)

    def part(self) -> Part:
        blame = self.blame
        json = {
            "culprits": None if blame.culprits is None else list(blame.culprits),
            "suspects": None if blame.suspects is None else list(blame.suspects),
            "inseparable": list(blame.inseparable) if blame.finished or blame.culprits else None,
        }
        notes = list(self._notes())
        for finding in (self.main, *self.narrowed):
            notes += notes_on_omissions(finding.line, finding.boundary)
        return Part(json, list(self._rows()), self._in_a_follower() or blame.cause, notes=notes)

    def _rows(self) -> Iterator[Row]:
        for found in self.narrowed:
            yield from rows_along(found, "culprit")
        if attribution := self.attribution:
            pair, evidence = attribution.pair, self.findings.evidence
            for applied, _ in attribution.tried:
                yield Row("attribution", Variant(hybrid(pair, applied)), evidence, ", ".join(sorted(applied)))
            if pair.followers and (guilty := attribution.guilty):
                change = f"{', '.join(sorted(guilty))}, and no {' or '.join(pair.followers)}"
                yield Row("attribution", Variant(without_followers(pair, guilty)), evidence, change)

    def _in_a_follower(self) -> str | None:
        """A follower cannot be tried apart from its torch, so only the place of the error tells between the two."""
        blame, bug = self.blame, self.findings.evidence.bug.signature
        if not (blame.followers and blame.boundary and (example := self.example(blame.boundary.bad))) or blame.culprits:
            return None
        places = [bug.missing.partition(".")[0], *re.findall(r"'(\w+)[.']", bug.message)] if bug and bug.missing else []
        places += [frame.file.partition("/")[0] for frame in errors_of(example[0].outcome)[-1].frames if not frame.own]
        if follower := next((place for place in places if place in blame.followers), None):
            return (
                f"probably {self.findings.named(blame.boundary.bad, follower)}, since the error arises in it. It is "
                "built for one release of torch, so the two could not be tried apart."
            )
        either = " or ".join(("torch", *blame.followers))
        return f"{either}. They are built for each other, so they could not be tried apart." if blame.finished else None

    def _notes(self) -> Iterator[str]:
        blame, attribution = self.blame, self.attribution
        suspects = blame.suspects and listed(blame.suspects, _MOST_SUSPECTS)
        if suspects and not blame.finished:
            objection = f" {attribution.claim.objection}".rstrip() if attribution else ""
            yield f"The search for the culprit did not finish.{objection} Still suspect: {suspects}."
        elif suspects and not blame.followers:
            yield f"No single culprit could be separated. The cause is among {suspects}."
        elif blame.culprits and not blame.finished:
            yield "The search among the culprit's own releases did not finish."
        elif blame.inseparable and not self.findings.question.explains:
            yield f"The cause was not looked for. These change at the boundary too: {listed(blame.inseparable)}."
        for name, reason in attribution.inseparable if attribution else ():
            yield f"{name} could not be separated: without its change, the combination is untestable ({reason})."
