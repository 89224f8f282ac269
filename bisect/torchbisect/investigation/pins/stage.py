"""The stage of a search that goes on from the first culprit to the pins (exact versions) that make the bad end pass.

The good end and the bad end are the user's passing and failing environments. To hold a package back is to pin it to its
last release without the bug, and the held end is the bad end with such pins. A line is a list of candidate environments
in order, and its boundary is the step from the last that passes to the first that fails. A claim lists the trials that
are still lacking to prove something, and holds once that is proved. The FOLLOWERS, such as torchvision, are built for
one release of torch.

A `Hold` is the logged record of one such pin: its `failing` is the end that its round started from, and its `held` is
that end with all pins so far. A round's `blame` is what it has proved. A whole run leaves out no test of a suite.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from torchbisect.evidence.evidence import Claim, Proof
from torchbisect.evidence.flaky_tests import flaky_anywhere, flaky_in, has_flaky_case, unreliable_at
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.choice import along_line
from torchbisect.investigation.lines.finding import LineFinding, read_line
from torchbisect.investigation.pins.commands import pin_commands
from torchbisect.investigation.pins.flaky_round import (
    RUNS_TO_SEE_FLAKINESS,
    WHOLE_RUNS_OF_A_HELD_END,
    FlakyRound,
    PackageRound,
)
from torchbisect.investigation.pins.holding import can_be_pinned, hold_back, pin_in
from torchbisect.investigation.pins.project import declared_requirements, python_floors
from torchbisect.investigation.stage import Detail, Findings, Part, Stage, Tools
from torchbisect.investigation.words import describe, listed
from torchbisect.model.combination import ABSENT, AXES, Combination
from torchbisect.model.counting import counted
from torchbisect.model.plans import Hold, Line, Plan, Purpose
from torchbisect.model.question import Criterion
from torchbisect.model.records import Locked
from torchbisect.model.trial import Observation, Trial, Variant
from torchbisect.pytorch.packages import FOLLOWERS

_MOST_BUGS = 8
"""How many rounds there may be, each with a bug of its own."""
_MOST_TESTS_NAMED = 1
_SECONDS_OF_WHOLE_RUNS = 60.0
"""A held end that passes is run whole again only while its whole runs have taken less than this together."""
_SECONDS_OF_A_SLOW_SUITE = 15.0
"""The pins of a suite that takes this long are printed before it is run again with them."""

_Runs = Sequence[tuple[Observation, Summary]]


class Pins(Stage):
    """Holds the culprit back on the bad end, and runs that. While something still fails, it bisects that too.

    Each round is a `Culprit` search between the good end and the bad end as it is held so far, with a bug of its own.
    Every hold moves a package toward the good end, so the rounds come to an end. Tests that are flaky on the held end,
    and not on the good one, are such a bug too. They are set aside if their `FlakyRound` finds nothing to hold.
    """

    keys = ("others", "pins")

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        first = findings[Culprit]
        self._rounds = [first]
        self._holds: list[Hold] = []
        self._claim = Claim()
        """The evidence so far on whether the latest held end passes or fails. It holds once either is proved."""
        self._passing: Combination | None = None
        """The held end, once it has passed."""
        self._passing_so_far: Combination | None = None
        """The held end of a slow suite, while it has passed and is still being repeated."""
        self._ends = _ends_of(first)
        if self._ends:
            good_end, _ = self._ends
            self._replay_rounds(good_end)

    def _replay_rounds(self, good_end: Combination) -> None:
        """Rebuild from the log all the rounds so far. This runs no trial."""
        has_next_round = True
        while has_next_round:
            has_next_round = self._read_next_round(good_end)

    @property
    def has_held(self) -> bool:
        """Whether the culprit was held back on the bad end. No other advice to go back is then called for."""
        return bool(self._holds)

    @property
    def passing(self) -> Combination | None:
        """The bad end with the pins, once it has passed."""
        return self._passing

    @property
    def _failing(self) -> Combination | None:
        """The failing end that the latest round started from. None until that is known."""
        return self._rounds[-1].main.bad_end

    def _read_next_round(self, good_end: Combination) -> bool:
        """Read how the latest round's culprit was held back. If that still fails, begin a round and return True."""
        hold = self._hold_of(self._rounds[-1])
        if hold is None:
            return False
        if self._refutes_its_release(hold, good_end):
            self._rounds[-1] = PackageRound(self.findings, self._rounds[-1].main)
            return True
        self._holds.append(hold)
        held = hold.held
        if held is None:
            return False  # No set of releases holds the culprit back within the declared version ranges.

        self._claim = self._weigh_first_run(held)
        if not self._claim.holds:
            return False
        if self._claim.verdict is Verdict.GOOD and not self._broken_tests(good_end, held):
            return self._read_cured_end(good_end, held)
        if lacking := self._runs_to_show_a_further_bug(held):
            self._claim = Claim(lacking)
            return False
        if not self._may_begin_round(held):
            return False
        main = self._line_between(good_end, held)
        self._rounds.append((PackageRound if self._is_random(main) else Culprit)(self.findings, main))
        return True

    def _refutes_its_release(self, hold: Hold, good_end: Combination) -> bool:
        """Whether the latest round is a further bug that still shows with its culprit at the "last good" release."""
        search = self._rounds[-1]
        if len(self._rounds) == 1 or not search.narrowed or hold.held is None:
            return False
        can_go_further_back = hold.release != pin_in(self._locked(good_end), hold.package)
        return can_go_further_back and search.evidence.tally(Variant(hold.held)).verdict is Verdict.BAD

    def _is_random(self, main: LineFinding) -> bool:
        """Whether each test of a round's bug has also passed on its held end, and not merely because it ran alone."""
        held = main.line.candidates[-1]
        tests = [name for name, _ in main.candidates.evidence.bug.tests]
        if not tests or not self.findings.question.allows_for_flakiness:
            return False
        sample = self.findings.samples.of(Variant(held))
        runs = {summary for _, summary in self.findings.samples.seen(held)}
        passed = {name for name in tests if any(summary.passed(name) for summary in runs)}
        flaky = self._flaky_tests(held) | {name for name in passed if has_flaky_case([name], sample)}
        return flaky.issuperset(tests)

    def _hold_of(self, search: Culprit) -> Hold | None:
        """Return the logged hold of a round's culprit. None if the round is unfinished, or none is planned."""
        step = search.blame.boundary
        if step is None or not search.blame.finished:
            return None
        for hold in reversed(self.findings.plans(Hold)):
            if (hold.failing, hold.last_good) == (search.main.bad_end, step.good):
                return hold
        return None

    def _may_begin_round(self, held: Combination) -> bool:
        hold_changed_nothing = held == self._failing
        return len(self._rounds) < _MOST_BUGS and not hold_changed_nothing

    def _line_between(self, good_end: Combination, held: Combination) -> LineFinding:
        line = Line(Purpose.BOUNDARY, axis="", candidates=(good_end, held), good=0, bad=1)
        return read_line(line, self.findings.evidence_on(line))

    def _read_cured_end(self, good_end: Combination, held: Combination) -> bool:
        """Read a held end on which no test stays broken. If some are newly flaky, begin a round and return True."""
        self._claim = self._weigh_repeats(held)
        if self._claim.holds and (lacking := self._runs_to_see_flakiness(good_end, held)):
            self._claim = Claim(lacking)
        if not self._claim.holds:
            if self._is_told_before_its_repeats(held):
                self._passing_so_far = held
            return False
        if self._has_newly_flaky_tests(good_end, held) and self._may_begin_round(held):
            search = FlakyRound(self.findings, self._line_between(good_end, held))
            if self._may_lead_to_pins(search):
                self._rounds.append(search)
                return True
        self._passing = held
        return False

    def _is_told_before_its_repeats(self, held: Combination) -> bool:
        """Whether a held end's one pass is news: the scenario is slow, and nothing has been seen to come and go."""
        samples = self.findings.samples
        is_slow = _seconds_of(samples.whole_runs(held)[:1]) >= _SECONDS_OF_A_SLOW_SUITE
        comes_and_goes = any(search.evidence.intermittent or search.evidence.background for search in self._rounds)
        return is_slow and not comes_and_goes and not flaky_anywhere(samples)

    def _may_lead_to_pins(self, search: FlakyRound) -> bool:
        """Whether a round is still going on, or has found a culprit that can be held back."""
        if not search.blame.finished:
            return not search.is_cut_short
        hold = self._hold_of(search)
        return self._what_to_hold(search) is not None and (hold is None or hold.held is not None)

    def _runs_to_see_flakiness(self, good_end: Combination, held: Combination) -> list[Trial]:
        """Return another run of a suite that has passed on a held end, since one pass says little of a flaky test.

        The whole suite runs a few times if it is quick. Tests that were flaky elsewhere in the search run more often.
        """
        evidence = self.findings.evidence
        samples = self.findings.samples
        whole_runs = samples.whole_runs(held)
        is_suite = any(summary.passed_tests for _, summary in whole_runs)
        if not is_suite or not self.findings.question.allows_for_flakiness:
            return []
        whole_run = replace(evidence.fresh(Variant(held)), only_tests=())
        if len(whole_runs) < WHOLE_RUNS_OF_A_HELD_END and _seconds_of(whole_runs) < _SECONDS_OF_WHOLE_RUNS:
            return [whole_run]
        if self._has_newly_flaky_tests(good_end, held):
            return []
        in_doubt = flaky_anywhere(samples) & self._sound_tests(good_end)
        only_tests = tuple(sorted(in_doubt)) if evidence.shortcuts.focus.is_in_use else ()
        runs = [(trial, summary) for trial, summary in samples.seen(held) if summary.only_tests == only_tests]
        is_repeated_already = all(name in self._tests_of_rounds for name in in_doubt)
        if is_repeated_already or len(runs) >= RUNS_TO_SEE_FLAKINESS:
            return []
        if _seconds_of(runs) >= self.findings.question.patience:
            return []
        return [replace(whole_run, only_tests=only_tests)]

    @property
    def _tests_of_rounds(self) -> set[str]:
        return {name for search in self._rounds for name, _ in search.evidence.bug.tests}

    def _weigh_first_run(self, held: Combination) -> Claim:
        """Ask for one run of the whole scenario on a held end, and then for a first verdict.

        A failure is repeated here if it could be a flaky test's own. A pass is repeated afterwards.
        """
        evidence = self.findings.evidence
        if lacking := evidence.whole_run(Variant(held)):
            return Claim(lacking)
        claim = evidence.weigh(Variant(held), Proof.STEER)
        recurrence = evidence.weigh_recurrence(Variant(held))
        if claim.holds and not recurrence.holds:
            return recurrence
        return claim

    def _runs_to_show_a_further_bug(self, held: Combination) -> list[Trial]:
        """Return another whole run of a held end that has failed in a new way, until it has done so often enough."""
        evidence = self.findings.evidence
        # A bad verdict is a failure that the bad end has too, which `_weigh_first_run` has repeated.
        if not self.findings.question.allows_for_flakiness or self._claim.verdict is Verdict.BAD:
            return []
        # There is no run at all if the held end cannot be built.
        if 0 < len(self._whole_runs(held)) < WHOLE_RUNS_OF_A_HELD_END:
            return [replace(evidence.fresh(Variant(held)), only_tests=())]
        return []

    def _weigh_repeats(self, held: Combination) -> Claim:
        """Weigh the claim that a held end which has passed once does so every time.

        In a suite, the repeats may run only the first bug's tests. A later bug is repeated too if it has other tests,
        or comes and goes.
        """
        evidence = self.findings.evidence
        claim = evidence.weigh(Variant(held), Proof.REPEAT)
        # The focus is the choice of tests to which the trials are limited.
        focus = evidence.shortcuts.focus
        for later in self._rounds[1:]:
            has_other_tests = focus.is_in_use and not dict(later.evidence.bug.tests).keys() <= set(focus.tests)
            if claim.holds and (has_other_tests or later.evidence.intermittent):
                claim = later.evidence.weigh(Variant(held), Proof.REPEAT)
        return claim

    def _broken_tests(self, good_end: Combination, held: Combination) -> set[str]:
        """Return the tests that passed in every run of the good end, and fail in the held one without being flaky."""
        at_good_end = set(self._whole_runs(good_end))
        failed = {name for summary in self._whole_runs(held) for name, _ in summary.failed_tests}
        failed -= self._flaky_tests(held)
        return {name for name in failed if all(summary.passed(name) for summary in at_good_end)}

    def _flaky_tests(self, held: Combination) -> set[str]:
        """Return the tests that have failed on a held end, and have also passed in a whole run of it."""
        if not self.findings.question.allows_for_flakiness:
            return set()
        whole_runs = set(self._whole_runs(held))
        failed = {name for summary in set(self._runs(held)) for name, _ in summary.failed_tests}
        return {name for name in failed if any(summary.passed(name) for summary in whole_runs)}

    def _has_newly_flaky_tests(self, good_end: Combination, held: Combination) -> bool:
        """Whether a test is flaky on a held end and sound at the good one. It may be a test of the first bug."""
        evidence = self.findings.evidence
        flaky = self._flaky_tests(held)
        if evidence.tally(Variant(held)).only_background:
            flaky |= {name for name, _ in evidence.bug.tests} & flaky_in(self.findings.samples.of(Variant(held)))
        return bool(flaky & self._sound_tests(good_end))

    def _sound_tests(self, good_end: Combination) -> set[str]:
        """Return the tests that have passed at the good end, and have not been seen to be flaky there."""
        passed = {name for summary in set(self._whole_runs(good_end)) for name in summary.passed_tests}
        return passed - unreliable_at(self.findings.samples, good_end)

    def _runs(self, combination: Combination) -> list[Summary]:
        """Return a combination's runs, less those that a flaky test failed as it does without the bug."""
        return self._without_background(combination, self.findings.samples.seen(combination))

    def _whole_runs(self, combination: Combination) -> list[Summary]:
        """Return those of `_runs` that left out no test."""
        return self._without_background(combination, self.findings.samples.whole_runs(combination))

    def _without_background(self, combination: Combination, runs: _Runs) -> list[Summary]:
        evidence = self.findings.evidence
        summaries = [summary for _, summary in runs]
        if evidence.tally(Variant(combination)).only_background:
            return [summary for summary in summaries if evidence.bug.verdict(summary) is not Verdict.BAD] or summaries
        return summaries

    @property
    def _open_round(self) -> Culprit | None:
        """The latest round, if it is a later one whose culprit has not been held back."""
        is_later = len(self._rounds) > 1
        is_held = len(self._holds) >= len(self._rounds)
        return self._rounds[-1] if is_later and not is_held else None

    @property
    def _rounds_to_run(self) -> list[Culprit]:
        """The later rounds, less those that were cut short."""
        return [later for later in self._rounds[1:] if not _is_cut_short(later)]

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that are still needed: those of the later rounds, then those of the held end."""
        for later in self._rounds_to_run:
            if work := along_line(later.main, costs, with_repeats=later.searches_releases) or later.lacking(costs):
                return work
        if self._claim.lacking:
            return Work(self._claim.lacking, "trying the bad end with the culprit held back")
        return NO_WORK

    def repeats(self, costs: Costs) -> Work:
        """Return the runs that would only make the pins, or the culprits, surer."""
        if wanted := self._claim.wanted(costs.slots):
            return Work(wanted, "repeating it with the pins, in case the failure is rare")
        for search in (self._rounds[0], *self._rounds_to_run):
            if work := search.work(costs, with_repeats=True):
                return work
        return NO_WORK

    def plan(self, tools: Tools) -> Plan | None:
        """Return the next plan of a later round, or else the next hold. None if there is nothing to plan."""
        for later in self._rounds_to_run:
            if plan := later.plan(tools):
                return plan
        bad_hint = tools.planner.scope.bad
        # Only a whole environment has other updates to keep. For one package's releases, the last good one is the pin.
        bad_end_is_a_file = bad_hint is not None and bad_hint.from_file
        user_gave_environments = self._rounds[0].main.line.two_ends or bad_end_is_a_file
        every_culprit_is_held = len(self._holds) == len(self._rounds)
        if self._ends is None or not user_gave_environments or every_culprit_is_held:
            return None
        return self._plan_hold(*self._ends, tools)

    def _plan_hold(self, good_end: Combination, bad_end: Combination, tools: Tools) -> Hold | None:
        """Hold the latest round's culprit just before its bug. None if the round is unfinished, or no pin will do."""
        step = self._rounds[-1].blame.boundary
        pin = self._what_to_hold(self._rounds[-1])
        if pin is None or step is None or step.good is None or self._failing is None:
            return None
        axis, release = pin
        releases = {hold.package: hold.release for hold in self._holds} | {axis: release}
        held = hold_back(tools.planner.catalog, self._locked(good_end), self._locked(bad_end), releases, axis)
        return _with_users_project(Hold(self._failing, step.good, axis, release, held), bad_end, tools)

    def _what_to_hold(self, search: Culprit) -> tuple[str, str] | None:
        """Return a round's culprit with its release just before the bug. None if there is none that can be pinned."""
        blame = search.blame
        step = blame.boundary
        if step is None or step.good is None or not blame.finished or self._ends is None:
            return None
        _, bad_end = self._ends
        before = self._locked(self._just_before(search, step.good, step.gap))
        bad = self._locked(bad_end)
        # A boundary between two whole environments has no axis, so any culprit may be the one to hold.
        axes_to_try = (step.axis,) if step.axis else blame.culprits
        # Where no single culprit was proved, holding a suspect back may still cure the bug.
        blamed = blame.culprits or blame.suspects or ()
        for axis in axes_to_try or ():
            release = pin_in(before, axis)
            is_guilty = axis in blamed
            has_changed = release != pin_in(self._locked(step.bad), axis)
            if is_guilty and has_changed and can_be_pinned(axis, before, bad):
                return axis, release
        return None

    def _just_before(self, search: Culprit, last_good: Combination, gap: Sequence[Combination]) -> Combination:
        """Return the newest combination that does not have a round's bug.

        `gap` has the candidates between `last_good` and the first bad one, which could be judged neither good nor bad.
        If the newest of them fails with another error, it is returned, and the next round looks into that error.
        """
        # Under an option such as --match or --compare, another error does not show that this bug is absent.
        judged_by_error_alone = self.findings.question.criterion == Criterion()
        if not gap or not judged_by_error_alone:
            return last_good
        trials = self.findings.samples.seen(gap[-1])
        # `admits` leaves out the trials that ran only another bug's tests.
        summaries = [summary for _, summary in trials if search.evidence.shortcuts.focus.admits(summary)]
        has_another_bug = bool(summaries) and all(summary.signature and not summary.untestable for summary in summaries)
        return gap[-1] if has_another_bug else last_good

    def _locked(self, combination: Combination) -> Locked:
        return Locked(combination, self.findings.samples.locks[combination])

    @cached_property
    def _other_bugs(self) -> list[Culprit]:
        """The later rounds that have confirmed a passing and a failing side of their bug."""
        return [later for later in self._rounds[1:] if later.blame.boundary and later.blame.boundary.good]

    def part(self) -> Part:
        """Return this stage's share of the answer: the further bugs, and the pins with which the bad end passes."""
        if not self._holds:
            return Part({"pins": self._pins_along_one_axis()})
        pins = self._pins_of(self._passing) if self._passing else {}
        return Part(self._json(pins), details=self._details(pins), notes=list(self._notes()))

    def _json(self, pins: dict[str, str]) -> dict[str, Any]:
        """Return the answer's keys. `others` is [] only if a pass has shown that there is no further bug."""
        json: dict[str, Any] = {"others": None, "pins": _as_requirements(pins) or None}
        if self._passing is not None or self._other_bugs:
            json["others"] = [self._describe(later) for later in self._other_bugs]
        if self._other_bugs:
            json["culprits"] = self._all_culprits()
        return json

    def _details(self, pins: dict[str, str]) -> list[Detail]:
        """Return the answer's paragraphs on the further bugs, and on the commands that apply the pins."""
        details = []
        if self._other_bugs:
            details.append(Detail("Also", [self._sentence_on(later) for later in self._other_bugs]))
        if self._passing and pins and self._ends:
            good_end, bad_end = self._ends
            commands = pin_commands(pins, self._locked(bad_end), self._holds[-1])
            proof = self._proof(good_end, self._passing)
            heading = f"with all other updates kept ({proof}){self._on_yanked(pins)}:"
            details.append(Detail("Works", [heading], commands))
        return details

    def _on_yanked(self, pins: dict[str, str]) -> str:
        """Return a clause that names the pins of yanked releases, or "" if there is none."""
        yanked = [f"{name} {version}" for name, version in pins.items() if self.findings.was_yanked(name, version)]
        if not yanked:
            return ""
        return f", though {listed(yanked, len(yanked))} {'was' if len(yanked) == 1 else 'were'} yanked"

    def further_failures(self) -> list[str]:
        """Return a line for each later round, which says what still fails and so why the search begins again."""
        if self._ends is None:
            return []
        good_end, _ = self._ends
        lines = []
        for hold, later in zip(self._holds, self._rounds[1:], strict=False):
            if hold.held is None or not (runs := self._whole_runs(hold.held)):
                continue
            if isinstance(later, FlakyRound) or self._is_random(later.main):
                failure = "has tests that fail now and then"
            elif broken := sorted(self._broken_tests(good_end, hold.held)):
                failure = f"still fails, in {listed(broken, _MOST_TESTS_NAMED)}"
            elif runs[0].signature:
                failure = f"still fails, with {runs[0].signature}"
            else:
                failure = "still fails"
            lines.append(f"Looking for a further cause. With {hold.package} held back, the bad end {failure}")
        return lines

    def news(self) -> list[str]:
        """Return the lines that give the pins as soon as they are proved, since the later stages may take minutes."""
        passing = self._passing or self._passing_so_far
        if not (passing and self._ends):
            return []
        _, bad_end = self._ends
        pins = self._pins_of(passing)
        commands = pin_commands(pins, self._locked(bad_end), self._holds[-1])
        return [f"Works{self._on_yanked(pins)}: {command}" for command in commands]

    def _all_culprits(self) -> list[str] | None:
        """Return the culprits that are proved, of all bugs. It is None as long as the first bug has none."""
        if not self._rounds[0].blame.culprits:
            return None
        return sorted({name for search in self._rounds for name in search.blame.culprits or ()})

    def _pins_of(self, passing: Combination) -> dict[str, str]:
        """Return the versions that a passing combination asks for, and that the bad end does not have."""
        bad_end = self._rounds[0].main.bad_end
        assert bad_end is not None
        repinned = [name for name, pin in passing.packages if pin != bad_end.value(name)]
        if any(hold.package == "python" for hold in self._holds):
            repinned.append("python")
        pins = {}
        # torch and its followers may have moved without being among the combination's pins.
        for name in sorted({"torch", *FOLLOWERS, *repinned}):
            version = pin_in(self._locked(passing), name)
            # A package that only the bad end's versions needed goes by itself.
            is_asked_for = version != ABSENT or name in repinned
            if is_asked_for and version != pin_in(self._locked(bad_end), name):
                pins[name] = version
        return pins

    def _pins_along_one_axis(self) -> list[str] | None:
        """Return the pins for a search over one package's releases: its last good release. None if no pin is proved."""
        first = self._rounds[0]
        step = first.blame.boundary
        axis = first.main.line.axis
        if step is None or step.good is None or not first.blame.finished or first.blame.culprits != (axis,):
            return None
        is_pip_package = axis == "torch" or axis not in AXES  # Unlike Python or CUDA, for example.
        is_users_own_installation = bool(step.good.existing)
        if not is_pip_package or is_users_own_installation:
            return None
        # "Good" only means without this bug. A release that fails in another way is not one to advise.
        # `to_go_back_to` passes over a yanked release.
        advised = first.to_go_back_to(step.good)
        fails_otherwise = any(summary.signature for _, summary in self.findings.samples.seen(advised))
        if fails_otherwise:
            return None
        return _as_requirements(self._pins_of(advised)) or None

    def _describe(self, later: Culprit) -> dict[str, Any]:
        """Return the JSON of one further bug. It has two sides only if its releases were searched to the end."""
        blame = later.blame
        last_good = first_bad = None
        if later.searches_releases and blame.finished:
            step = blame.boundary
            assert step is not None
            assert step.good is not None
            packages = [name for name in blame.culprits or blame.followers if name not in AXES]
            last_good = describe(step.good, self.findings.samples, packages)
            first_bad = describe(step.bad, self.findings.samples, packages)
        return {
            "signature": _signature_of(later),
            "culprits": list(blame.culprits) if blame.culprits else None,
            "last_good": last_good,
            "first_bad": first_bad,
        }

    def _sentence_on(self, later: Culprit) -> str:
        """Say what a further bug breaks: `packaging 22.0 breaks test_version: InvalidVersion: …`."""
        blame = later.blame
        assert blame.boundary is not None
        if blame.culprits and not later.searches_releases:
            subject = f"the update of {listed(blame.culprits)}"
        elif blame.culprits:
            subject = self.findings.named(blame.boundary.bad, *blame.culprits)
        else:
            subject = f"one of {listed(blame.suspects or ())}"
        # Releases that were untestable (`gap`) or not run (`omitted`) lie just before the first bad one.
        if later.searches_releases and (blame.boundary.gap or blame.boundary.omitted or not blame.finished):
            subject += ", or an earlier release,"
        example = later.example(blame.boundary.bad)
        failed = dict(example[1].failed_tests) if example else {}
        tests = [name for name, _ in later.evidence.bug.tests if name in failed]
        broken = listed(tests, _MOST_TESTS_NAMED) if tests else "it"
        if isinstance(later, FlakyRound) or self._is_random(later.main):
            return f"{subject} makes {broken} fail now and then: {_signature_of(later)}"
        if later.evidence.intermittent:
            broken += " in some runs"
        return f"{subject} breaks {broken}: {_signature_of(later)}"

    def _proof(self, good_end: Combination, passing: Combination) -> str:
        """Say what passed with the pins."""
        summary = min(self._whole_runs(passing), key=lambda run: len(run.failed_tests))
        if not summary.passed_tests:
            counts = self.findings.evidence.tally(Variant(passing)).every
            return f"{counts.good} of {counted(counts.total, 'run')} passed"
        passed = len(summary.passed_tests)
        proof = f"{passed} of {counted(passed + len(summary.failed_tests), 'test')} passed"
        flaky = self._flaky_tests(passing)
        if flaky:
            runs = _runs_of(flaky, self._runs(passing))
            red_runs = [run for run in runs if flaky & dict(run.failed_tests).keys()]
            proof += f" at best, but flaky tests still failed {len(red_runs)} of {len(runs)} runs"
        if dict(summary.failed_tests).keys() - flaky:
            proof += "; the rest do not pass at the good end either"
        at_good_end = self._whole_runs(good_end)[0]
        if not_run := at_good_end.passed_tests - summary.passed_tests:
            proof += f"; {len(not_run)} of the good end's were skipped or have other names"
        return proof

    def _notes(self) -> Iterator[str]:
        """Say which tests the pins were not judged by, or why there are no pins."""
        if self._passing and self._ends:
            good_end, _ = self._ends
            sound_before = self._sound_tests(good_end)
            for name in sorted(self._flaky_tests(self._passing)):
                runs = _runs_of({name}, self._runs(self._passing))
                failures = sum(name in dict(summary.failed_tests) for summary in runs)
                note = f"{name} is flaky, and was set aside: with the pins it failed in {failures} of {len(runs)} runs."
                if name in sound_before:
                    yield f"{note} It did not fail at the good end, but no pin was found that mends it."
                else:
                    yield note
            return
        latest = self._rounds[-1]
        held_end_is_untestable = latest is self._open_round and bool(latest.main.objection)
        if self._holds[-1].held is None:
            yield "No pins are given: no set of releases was found that holds the culprit back within all bounds."
        elif held_end_is_untestable:
            reason = latest.evidence.tally(Variant(latest.main.line.candidates[-1])).reason
            yield f"No pins are given. With the culprit held back, the bad end is untestable: {reason}"
        elif isinstance(self._open_round, FlakyRound):
            yield "The search for pins did not finish: with the culprits so far held back, some tests are flaky."
        elif self._open_round or self._claim.holds:
            yield "No pins are given: with the culprits so far held back, the bad end still fails."
        else:
            yield "The search for pins that work did not finish."


def _is_cut_short(search: Culprit) -> bool:
    return isinstance(search, FlakyRound) and search.is_cut_short


def _seconds_of(runs: _Runs) -> float:
    return sum(observation.seconds for observation, _ in runs)


def _runs_of(tests: set[str], runs: list[Summary]) -> list[Summary]:
    """Return the runs in which any of these tests passed or failed."""
    return [run for run in runs if tests & dict(run.failed_tests).keys() or any(map(run.passed, tests))]


def _with_users_project(hold: Hold, bad_end: Combination, tools: Tools) -> Hold:
    """Add to a hold what its commands depend on: the user's tool, and what their pyproject.toml asks for.

    For uv it also adds each pin that needs a newer Python than the project does, with that Python.
    """
    tool = tools.planner.scope.bad.tool if tools.planner.scope.bad else ""
    hold = replace(hold, tool=tool, declared=declared_requirements(tool))
    if tool != "uv" or hold.held is None:
        return hold
    repinned = {name: pin for name, pin in hold.held.values().items() if pin != bad_end.value(name)}
    packages = {name: pin for name, pin in repinned.items() if name == "torch" or name not in AXES}
    return replace(hold, python_floors=python_floors(tools.planner.catalog, packages))


def _ends_of(first: Culprit) -> tuple[Combination, Combination] | None:
    """Return the user's good and bad end. None if one is missing or unproved, or if the search is by a metric.

    `main.line.good` is the position of `--good`, and `main.bad_end` the failing combination that the search began at.
    """
    main = first.main
    if main.line.good is None or main.bad_end is None or first.findings.question.criterion.metric:
        return None
    verdict = main.candidates.tally(main.line.good).verdict
    if verdict is None and main.boundary and main.boundary.good:
        return main.boundary.good, main.bad_end  # A newer release passed, so the good end was never run.
    if verdict is not Verdict.GOOD:
        return None
    return main.candidates.at(main.line.good), main.bad_end


def _signature_of(search: Culprit) -> str | None:
    """Return a round's bug in one line, or None if its first failing combination has no trial."""
    example = search.example(search.first_failing)
    if example is None:
        return None
    _, summary = example
    bug = search.evidence.bug
    if failure := bug.failure(summary):
        return failure.with_output
    if bug.reference:
        return str(bug.reference.difference(summary.stdout))
    return f"the output matches {search.findings.question.criterion.match}"


def _as_requirements(pins: dict[str, str]) -> list[str]:
    """Write pins as the lines of a constraints file, in which `name<0` keeps a package out."""
    return [f"{name}<0" if version == ABSENT else f"{name}=={version}" for name, version in pins.items()]
