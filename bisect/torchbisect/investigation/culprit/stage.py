"""The stage of a search that finds the culprit: the package, or other difference, that brings the bug.

The suspects are all that differs between the last passing and the first failing environment. They are applied to the
passing one in sets, and then each culprit is narrowed: its own releases are searched, as a line (candidates in order).
A follower is a package that is built for one release of torch, such as torchvision. A claim lists the trials that are
still lacking to prove something, and holds once that is proved.

The attribution is the search among the suspects, the separation tells a culprit from the packages that had to move with
it, and the blame is what all of these have proved. A step is a passing and a failing combination.
"""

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
from torchbisect.investigation.culprit.bounds import Bounds, Preference, wheel_versions
from torchbisect.investigation.culprit.differences import differences
from torchbisect.investigation.culprit.hopeless_moves import unusable_releases, without_hopeless_moves
from torchbisect.investigation.culprit.leads import errors_of_bug, named_by_bug, with_leads, with_metadata
from torchbisect.investigation.culprit.releases import culprit_line
from torchbisect.investigation.culprit.separation import Separation, changed_packages, plan_between, read_separation
from torchbisect.investigation.culprit.suspects import pair_of
from torchbisect.investigation.lines.choice import along_line
from torchbisect.investigation.lines.finding import LineFinding, read_line
from torchbisect.investigation.lines.omissions import notes_on_omissions
from torchbisect.investigation.stage import Findings, Part, Row, Stage, Tools
from torchbisect.investigation.words import listed
from torchbisect.model.combination import AXES, UNORDERED, Combination
from torchbisect.model.counting import counted
from torchbisect.model.plans import Between, Line, Pair, Purpose, Suspect
from torchbisect.model.records import Locked
from torchbisect.model.trial import Observation, Variant

_MOST_SUSPECTS = 30
_QUOTED_MODULE = re.compile(r"'(\w+)[.']")  # `torchvision` in "module 'torchvision.ops' has no attribute"


class Culprit(Stage):
    """Finds which of the differences at the boundary are guilty, and in which of their releases.

    It plans a `Pair` that lists the differences, then a `Line` for each culprit that has releases to search, and last
    a `Between` for each step in telling a culprit from what a declared bound moved with it.
    """

    keys = ("culprits", "suspects", "inseparable")
    searches_releases = True
    """Whether a guilty package's own releases are searched."""

    def __init__(self, findings: Findings, main: LineFinding | None = None) -> None:
        """`main` is the line whose boundary is explained. By default it is that of the first stage."""
        super().__init__(findings)
        self.main = main or findings[Boundary].main
        self.evidence = self.main.candidates.evidence
        self._sides = self._sides_to_explain()
        self.attribution: Attribution | None = None
        """None until the pair is planned."""
        self.narrowed: list[LineFinding] = []
        """The findings in the culprits' own releases, as far as their lines are planned."""
        self.first_failing = self.main.first_failing
        """The oldest failing combination, as far as it has been narrowed."""
        self._separation: Separation | None = None
        for pair in findings.plans(Pair):
            if (pair.good, pair.bad) == self._sides:
                self._read_pair(pair, may_put_off=True)
                if self._is_put_off_in_vain():
                    self._read_pair(pair, may_put_off=False)
                break
        if self.narrowed:
            self._read_separation()

    def _read_pair(self, pair: Pair, *, may_put_off: bool) -> None:
        """Read the search among a pair's suspects, and then those among its culprits' releases."""
        self.attribution = attribute(
            pair, self.evidence, searches_releases=self.searches_releases, may_put_off=may_put_off
        )
        self.narrowed = []
        self.first_failing = self.main.first_failing
        if self.attribution.to_narrow:
            self._read_culprit_lines(self.attribution)

    def _is_put_off_in_vain(self) -> bool:
        """Whether the culprit's releases have failed to clear what came along with it, which must then be tried alone.

        They clear it by a boundary at which none of that changes.
        """
        if self.attribution is None or not self.attribution.put_off or not self.narrowed:
            return False
        (finding,) = self.narrowed
        edge = finding.lower
        if edge is None or edge.good is None:
            return finding.finished
        good, bad = (self._locked(finding.candidates.at(position)).lock for position in (edge.good, edge.bad))
        return not self.attribution.put_off.isdisjoint(differences(good, bad))

    def _sides_to_explain(self) -> tuple[Combination, Combination] | None:
        """Return the good and the bad side of the main line's boundary, if a culprit is to be found between them.

        There is none on an UNORDERED axis such as the GPU, which is its own culprit, or if the user did not ask for the
        cause (`explains`).
        """
        step = self.main.boundary
        if step is None or step.good is None or step.axis in UNORDERED or not self.findings.question.explains:
            return None
        return step.good, step.bad

    def _read_culprit_lines(self, attribution: Attribution) -> None:
        """Read each culprit's latest line. Each ends at the first failing combination of the one before it.

        `attribution.to_narrow` are the culprits that have releases to search, in the order of their searches.
        """
        failing = hybrid(attribution.pair, attribution.guilty)
        lines = [line for line in self.findings.plans(Line) if line.purpose is Purpose.CULPRIT]
        for axis in attribution.to_narrow:
            fitting = [line for line in lines if line.axis == axis and line.candidates[-1] == failing]
            if not fitting:
                break
            finding = read_line(fitting[-1], self.evidence)
            self.narrowed.append(finding)
            failing = finding.first_failing or failing
        self.first_failing = failing

    def _read_separation(self) -> None:
        """Once every culprit is narrowed, read the trials that test the last one apart from what moved with it."""
        if self.attribution is None or len(self.narrowed) < len(self.attribution.to_narrow):
            return
        step = self.narrowed[-1].boundary
        if step is None or step.good is None:
            return
        if step.axis in AXES:
            return  # The line of a built-in axis, such as torch, makes no moves for declared bounds.
        self._separation = read_separation(step.good, step.bad, self.findings.plans(Between), self.evidence)
        if self._separation.other_culprit:
            self.first_failing = self._separation.other_culprit.first_failing or self.first_failing

    @property
    def _searched_lines(self) -> list[LineFinding]:
        if self._separation and self._separation.other_culprit:
            return [*self.narrowed, self._separation.other_culprit]
        return self.narrowed

    @cached_property
    def _shorter_line(self) -> Line | None:
        """The culprit's line that is being searched, less releases that are bound to be untestable, if it has any."""
        if not self.narrowed or self.narrowed[-1].finished:
            return None
        return without_hopeless_moves(self.narrowed[-1].candidates)

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that are still needed. Between two environments, mere repeats wait for the pins."""
        return self.work(costs, with_repeats=not self.main.line.two_ends)

    def work(self, costs: Costs, *, with_repeats: bool) -> Work:
        """Return the trials of the first of the three steps that is not finished.

        `with_repeats` includes the runs that only make a proven step surer.
        """
        if self.attribution:
            claim = self.attribution.claim
            if wanted := claim.wanted(costs.slots) if with_repeats else claim.lacking:
                among = counted(len(self.attribution.pair.suspects), "suspect")
                return Work(wanted, f"finding the culprit among {among}")
        if self._shorter_line:
            return NO_WORK  # `plan` logs that line, and the search goes on along it.
        for finding in self._searched_lines:
            is_superseded = finding is self.narrowed[-1] and bool(self._separation and self._separation.stands_alone)
            if work := along_line(finding, costs, with_repeats=with_repeats and not is_superseded):
                return work
        if self._separation and self._separation.claim.lacking:
            return Work(self._separation.claim.lacking, "telling the culprit from what moved with it")
        return NO_WORK

    def plan(self, tools: Tools) -> Pair | Line | Between | None:
        """Return the next plan, in the order that the class describes. None if there is nothing to plan."""
        if self._sides is None:
            return None
        if self.attribution is None:
            return self._plan_pair(*self._sides, tools)
        if self._shorter_line:
            return self._shorter_line
        for finding in self.narrowed:
            if wider := finding.wider_line:  # The line with the yanked releases inside its boundary.
                return wider
        left_to_narrow = self.attribution.to_narrow[len(self.narrowed) :]
        if left_to_narrow and self.first_failing:
            good, bad = map(self._locked, self._sides)
            bounds = Bounds(tools.planner.catalog, good, bad, Preference.EXPERIMENT)
            failing = self._locked(self.first_failing)
            return culprit_line(tools.planner.catalog, bounds, self.attribution, left_to_narrow[0], failing)
        if self._separation and not self._separation.is_finished and self._separation.claim.holds:
            return self._plan_between(self._separation, tools)
        return None

    def _locked(self, combination: Combination) -> Locked:
        return Locked(combination, self.findings.samples.locks[combination])

    def _plan_between(self, separation: Separation, tools: Tools) -> Between:
        """Plan the next step of the separation. None is needed where the failure points at the culprit alone."""
        culprit = self.narrowed[-1].line.axis
        passing = self._locked(separation.passing)
        failing = self._locked(separation.failing)
        named: tuple[str, ...] = ()
        if example := self.example(separation.failing):
            errors = errors_of_bug(example[0].outcome, self.evidence.bug)
            named = named_by_bug(errors, self.findings.samples.scenario, changed_packages(passing, failing))
        error_names_only_culprit = named == (culprit,)
        has_known_bounds = culprit in wheel_versions(failing.lock)
        if error_names_only_culprit or not has_known_bounds:
            # A `Between` with nothing to try ends the separation.
            return Between(separation.passing, separation.failing)
        assert self._sides is not None
        good, bad = map(self._locked, self._sides)
        unusable = unusable_releases((*self.narrowed[-1].line.candidates, *separation.tried), self.evidence)
        likeliest = (culprit, *named)
        return plan_between(tools.planner.catalog, passing, failing, likeliest, separation.tried, (good, bad), unusable)

    def _plan_pair(self, good: Combination, bad: Combination, tools: Tools) -> Pair:
        """List the suspects between the two sides, with what is known of which to try first."""
        locks = self.findings.samples.locks
        line = self.main.line
        on_gpu = tools.locker.gpu(bad) is not None
        pair = pair_of(self._locked(good), self._locked(bad), tools.planner.scope, on_gpu=on_gpu)
        # A line of `two_ends` is just `--good` and `--bad`, so only the failure can hint at a suspect.
        if line.two_ends and (example := self.example(bad)):
            observation, _ = example
            pair = with_leads(pair, observation, self.evidence.bug, self.findings.samples.scenario)
        elif line.axis != "torch":
            # The package that the user chose to search is the likeliest culprit, so it is tried first.
            pair = replace(pair, named=tuple(suspect.axis for suspect in pair.suspects if suspect.axis == line.axis))
        return with_metadata(pair, tools.planner.catalog, locks[bad].python)

    @cached_property
    def blame(self) -> Blame:
        """What this stage has proved so far."""
        return blame_of(self.main, self.attribution, self.narrowed, self._separation)

    def news(self) -> list[str]:
        """Return a line that names the culprit between two environments, as soon as it is proved."""
        blame = self.blame
        step = blame.boundary
        if not (self.main.line.two_ends and blame.finished and blame.culprits and step and step.good):
            return []
        is_separating = self._separation is not None and not self._separation.is_finished
        if is_separating or any(finding.wider_line for finding in self.narrowed):
            return []  # The next plan may yet move the blame.
        good = self.findings.named(step.good, *blame.culprits)
        bad = self.findings.named(step.bad, *blame.culprits)
        others = f" What changes with it may be guilty too: {blame.some_inseparable}." if blame.inseparable else ""
        return [f"Culprit: it passes with {good}, and fails with {bad}.{others}"]

    @cached_property
    def suspect(self) -> Suspect | None:
        """The culprit in whose releases the boundary lies, or else the first culprit. None while none is proved."""
        if self.attribution is None or not self.blame.culprits:
            return None
        guilty = [suspect for suspect in self.attribution.pair.suspects if suspect.axis in self.blame.culprits]
        for suspect in guilty:
            if self.blame.boundary and suspect.axis == self.blame.boundary.axis:
                return suspect
        return guilty[0] if guilty else None

    def to_go_back_to(self, last_good: Combination) -> Combination:
        """Return the combination to advise in place of a boundary's last good one: itself, unless it was yanked.

        It is then the nearest earlier release that passed, or still itself if there is none.
        """
        for finding in (self.main, *self._searched_lines):
            candidates = finding.candidates
            newest_first = [candidates.at(position) for position in candidates.having(Verdict.GOOD)]
            if last_good in newest_first:
                for combination in newest_first[newest_first.index(last_good) :]:
                    if combination.value(finding.line.axis) not in finding.line.yanked:
                        return combination
        return last_good

    def example(self, failing: Combination | None) -> tuple[Observation, Summary] | None:
        """Return the trial of a combination that shows the bug best, or None if it has no trial.

        That is a bad one, and if possible one without shortcuts: neither lean (without torch's GPU code) nor forked.
        """

        def shortcuts_taken(trial: tuple[Observation, Summary]) -> tuple[bool, bool]:
            _, summary = trial
            return summary.lean, bool(summary.parent)

        bug = self.evidence.bug
        trials = self.findings.samples.seen(failing)
        bad = [(observation, summary) for observation, summary in trials if bug.verdict(summary) is Verdict.BAD]
        return min(bad or trials, key=shortcuts_taken, default=None)

    def part(self) -> Part:
        """Return this stage's share of the answer: the culprits or suspects, their table rows, and the cause."""
        blame = self.blame
        json = {
            "culprits": None if blame.culprits is None else list(blame.culprits),
            "suspects": None if blame.suspects is None else list(blame.suspects),
            "inseparable": list(blame.inseparable) if blame.finished or blame.culprits else None,
        }
        notes = list(self._notes())
        for finding in (self.main, *self._searched_lines):
            notes += notes_on_omissions(finding.line, finding.boundary)
        return Part(json, list(self._rows()), self._cause_among_followers() or blame.cause, notes=notes)

    def _rows(self) -> Iterator[Row]:
        """Yield a table row for each release of a culprit, and for each set of suspects, that was tried."""
        for finding in self._searched_lines:
            yield from rows_along(finding, "culprit")
        if self.attribution is None:
            return
        pair = self.attribution.pair
        guilty = self.attribution.guilty
        evidence = self.evidence
        for applied, _ in self.attribution.tried:
            yield Row("attribution", Variant(hybrid(pair, applied)), evidence, ", ".join(sorted(applied)))
        # The guilty set was also run without torch's followers, to see whether it needs them to fail.
        if pair.followers and guilty:
            change = f"{', '.join(sorted(guilty))}, and no {' or '.join(pair.followers)}"
            yield Row("attribution", Variant(without_followers(pair, guilty)), evidence, change)

    def _cause_among_followers(self) -> str | None:
        """Return the answer's cause where torch and a follower could not be tried apart, or else None.

        The only hint of which is guilty is then the package in which the error arises.
        """
        blame = self.blame
        if blame.culprits or not blame.followers or blame.boundary is None:
            return None
        example = self.example(blame.boundary.bad)
        if example is None:
            return None
        observation, _ = example
        for package in self._packages_in_the_error(observation):
            if package in blame.followers:
                return (
                    f"probably {self.findings.named(blame.boundary.bad, package)}, since the error arises in it. It "
                    "is built for one release of torch, so the two could not be tried apart."
                )
        if not blame.finished:
            return None
        either = " or ".join(("torch", *blame.followers))
        return f"{either}. They are built for each other, so they could not be tried apart."

    def _packages_in_the_error(self, observation: Observation) -> list[str]:
        """Return the top-level packages that a missing API belongs to, then those in the innermost traceback.

        `signature.missing` is the dotted name of that API. The user's own frames are left out.
        """
        packages = []
        signature = self.evidence.bug.signature
        if signature and signature.missing:
            packages += [signature.missing.partition(".")[0], *_QUOTED_MODULE.findall(signature.message)]
        innermost = errors_of(observation.outcome)[-1]
        return packages + [frame.file.partition("/")[0] for frame in innermost.frames if not frame.own]

    def _notes(self) -> Iterator[str]:
        """Say what the search left open."""
        blame = self.blame
        if blame.suspects and not blame.finished:
            sentences = ["The search for the culprit did not finish."]
            if self.attribution and self.attribution.claim.objection:
                sentences.append(self.attribution.claim.objection)
            yield " ".join([*sentences, f"Still suspect: {listed(blame.suspects, _MOST_SUSPECTS)}."])
        elif blame.suspects and not blame.followers:
            yield f"No single culprit could be separated. The cause is among {listed(blame.suspects, _MOST_SUSPECTS)}."
        elif blame.culprits and not blame.finished:
            yield "The search among the culprit's own releases did not finish."
        elif blame.inseparable and not self.findings.question.explains:
            yield f"The cause was not looked for. These change at the boundary too: {listed(blame.inseparable)}."
        if self.attribution:
            for name, reason in self.attribution.inseparable:
                yield f"{name} could not be separated: without its change, the combination is untestable ({reason})."
