"""Simulated histories with planted bugs."""

import itertools
import random

import pytest
from msgspec.structs import replace

from simulation import (
    BUG,
    PASS,
    TOO_OLD,
    Machine,
    asked,
    history,
    investigate,
    line_of,
    prepare,
    raised,
    releases,
    search,
)
from standins.marks import slow
from torchbisect.investigation.answer.notes import notes
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.replay import replay
from torchbisect.model.combination import Combination, Source
from torchbisect.model.outcome import Attestation, Check, Ending, Frame, Outcome
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.question import Criterion

OTHER = raised("TypeError", "another planted fault", "other()")
OUTCOMES = {".": PASS, "X": BUG, "?": OTHER, "-": TOO_OLD, "s": Outcome(Ending.SKIPPED, 125)}
CRASH = Outcome(Ending.CRASHED, signal="SIGSEGV")


def minors(count):
    return [f"2.{minor}.0" for minor in range(count)]


def drawn(picture, versions=None, slots=1, **options):
    """Search a history drawn as `..XX?`, and give the findings that its log alone yields."""
    versions = versions or minors(len(picture))
    outcomes = dict(zip(versions, picture, strict=True))
    machine = Machine(lambda trial: OUTCOMES[outcomes[trial.combination.torch]], slots=slots)
    search(line_of(versions, **options), machine)
    return replay([machine.log]), machine


def summary(findings):
    steps = (findings.boundary and findings.boundary.good, findings.boundary and findings.boundary.bad)
    places = (*steps, findings.fix and findings.fix.good)
    return str(findings.status), *(place and int(place.torch.split(".")[1]) for place in places)


@pytest.mark.parametrize(
    ("picture", "hints", "expected"),
    [
        ("....XXXX", {}, ("found", 3, 4, None)),
        ("..XX....", {}, ("found", 1, 2, 4)),
        ("XX...XX.", {"bad": 6}, ("found", 4, 5, 7)),
        (".XX..XX.", {"bad": 2}, ("found", 0, 1, 3)),
        ("..XXXXXX", {"good": 5, "bad": 7}, ("found", 1, 2, None)),
        ("......XX", {"good": 0, "bad": 3}, ("found", 5, 6, None)),
        ("--..XXXX", {"good": 0, "bad": 7}, ("found", 3, 4, None)),
        ("..???XXX", {}, ("found", 1, 5, None)),
        ("---X....", {"bad": 3}, ("found", None, 3, 4)),
        ("XXXX....", {"good": 7, "bad": 1}, ("found", None, None, 4)),
        ("XXXX....", {}, ("found", None, 0, 4)),
        ("---.....", {}, ("never-fails", None, None, None)),
        ("...-----", {}, ("found", 2, 3, None)),
        ("........", {"bad": 7}, ("never-fails", None, None, None)),
        ("XXXXXXXX", {}, ("always-fails", None, None, None)),
        ("--XXXXXX", {}, ("always-fails", None, None, None)),
        ("??XXXXXX", {"bad": 7}, ("always-fails", None, None, None)),
        ("..XXX..s", {"good": 0, "bad": 7}, ("inconclusive", None, None, None)),
        ("X", {}, ("always-fails", None, None, None)),
    ],
)
def test_each_shape_of_history_gets_its_answer(picture, hints, expected):
    assert summary(drawn(picture, fix=True, **hints)[0]) == expected


@pytest.mark.parametrize("picture", ["........", "XXXXXXXX"])
def test_never_and_always_need_every_minor_and_both_ends(picture):
    versions = ["2.0.1", "2.0.2", "2.1.0", "2.1.1", "2.2.0", "2.2.1", "2.3.0", "2.3.1"]
    _, machine = drawn(picture, versions)
    assert {"2.0.1", "2.1.0", "2.2.0", "2.3.0", "2.3.1"} <= {place[0].torch for place in machine.built}


@pytest.mark.parametrize("seed", [*range(100), *map(slow, range(100, 400))])
def test_no_reported_boundary_is_ever_false(seed):
    rng = random.Random(seed)
    versions = releases(rng.randint(1, 40), rng)
    picture = "".join(rng.choice("...XXX?") * rng.choice((1, 1, 2, 5, 9)) for _ in versions)[: len(versions)]
    bad = rng.choice([None, *(at for at, mark in enumerate(picture) if mark != "?")])
    good = rng.choice([None, *(at for at in range(len(versions)) if at != bad)])
    findings, machine = drawn(picture, versions, slots=rng.choice((1, 1, 3)), good=good, bad=bad, fix=True)
    bug = {"RuntimeError": "X", "TypeError": "?"}.get((findings.signature or "").partition(":")[0])
    fresh = {versions.index(seen.trial.combination.torch) for seen in machine.observations if not seen.parent}

    assert findings.status != "inconclusive"
    if bad is not None and picture[bad] == "X":
        assert bug == "X"
    for step, direction in ((findings.boundary, 1), (findings.fix, -1)):
        if step:
            failing = versions.index(step.bad.torch)
            assert picture[failing] == bug
            assert failing in fresh
        if step and step.good:
            passing = versions.index(step.good.torch)
            assert picture[passing] == "."
            assert passing in fresh
            assert (failing - passing) * direction > 0
            assert not {".", bug} & set(picture[min(passing, failing) + 1 : max(passing, failing)])
    ran = {picture[at] for at in fresh}
    if findings.status == "never-fails":
        assert ran == {"."}
    if findings.status == "always-fails":
        assert "." not in ran


@pytest.mark.parametrize(("rate", "command"), [slow(0.5, False), (0.1, False), slow(0.5, True), (0.2, True)])
@pytest.mark.integration
def test_an_intermittent_bug_is_placed_as_often_as_the_confidence_says(rate, command):
    right = 0
    for seed in range(40):
        versions, first_bad, behave = history(seed, rate, count=12)
        step = search(line_of(versions, good=0, bad=11), Machine(behave), command).boundary
        right += bool(step and step.bad.torch == versions[first_bad])
    assert right >= 38


def test_a_bad_hint_that_passes_is_repeated_until_a_rate_of_a_tenth_is_ruled_out():
    findings, machine = drawn("....", bad=2)
    passes = sum(seen.trial.combination.torch == "2.2.0" for seen in machine.observations)
    assert 0.9**passes < 0.05
    assert findings.rate_ruled_out < 0.35


def test_forks_that_fail_where_fresh_processes_pass_are_set_aside():
    def behave(trial):
        return BUG if int(trial.combination.torch[2]) >= (1 if trial.forked else 5) and rng.random() < 0.5 else PASS

    rng = random.Random(1)
    reading = search(line_of(minors(8), good=0, bad=7), Machine(behave))
    assert reading.boundary.bad.torch == "2.5.0"
    assert reading.candidates.evidence.shortcuts.forks_dropped


def test_an_answer_of_never_fails_tells_of_the_forks_that_did():
    machine = Machine(lambda trial: BUG if trial.forked else PASS)
    conclusion = replay([investigate(line_of(minors(2), good=0, bad=1), machine, explain=False)])
    forks = sum(bool(trial.parent) for trial in conclusion.samples.observations.values())
    assert conclusion.status is Status.NEVER_FAILS
    assert f"It did fail in {forks} of {forks} forks." in " ".join(notes(conclusion))


@pytest.mark.integration
def test_forks_that_copy_their_parent_prove_no_more_than_one_run():
    right = 0
    for seed in range(60):
        rng, inherited = random.Random(seed), {}

        def behave(trial, rng=rng, inherited=inherited):
            fails = rng.random() < 0.5
            fails = inherited.setdefault(trial.combination, fails) if trial.forked else fails
            return BUG if fails and int(trial.combination.torch[2]) >= 3 else PASS

        step = search(line_of(minors(8), good=0, bad=7), Machine(behave)).boundary
        right += bool(step and step.bad.torch == "2.3.0")
    assert right >= 57


def test_a_release_with_a_lower_rate_is_not_taken_for_a_fix():
    rates, rng = [0, 0, 0.85, 0.25, 1, 1], random.Random(0)
    machine = Machine(lambda trial: BUG if rng.random() < rates[int(trial.combination.torch[2])] else PASS)
    search(line_of(minors(6), good=0, bad=2, fix=True), machine)
    assert summary(replay([machine.log])) == ("found", 1, 2, None)


def lean_and_full(failure, lean_fails_from, touched=None, **hints):
    machine = Machine(lambda t: failure if int(t.combination.torch[2]) >= (lean_fails_from if t.lean else 5) else PASS)
    machine.touches = lambda _: touched
    step = search(line_of(minors(9), **hints), machine, scout_lean=True).boundary
    return (step.good.torch, step.bad.torch), {where.torch for where, lean in machine.built if not lean}


@pytest.mark.parametrize(("slots", "first"), [(1, ["2.8.0", "2.4.0"]), (2, ["2.8.0", "2.0.0", "2.4.0"])])
def test_the_bad_hint_and_the_middle_are_fetched_before_any_scan(slots, first):
    line = line_of([f"2.{minor}.0" for minor in range(9)], good=0, bad=8)
    machine = Machine(None, slots=slots)
    wanted = prepare(line, machine, asked(scout_lean=True))[0].ask(machine).trials
    assert [trial.combination.torch for trial in wanted] == first


def test_the_bad_ends_forks_run_while_the_release_after_the_middle_is_fetched():
    machine = Machine(lambda trial: BUG if trial.combination.torch >= "2.7" else PASS)
    investigation, _ = prepare(line_of(minors(9), good=0, bad=8), machine, asked(scout_lean=True))
    for expected in ("2.8.0", "2.4.0"):
        first = investigation.ask(machine).trials[0]
        assert (first.combination.torch, first.forked) == (expected, False)
        for result in machine.run(first):
            investigation.tell(result)
    wanted = [(trial.combination.torch, trial.forked) for trial in investigation.ask(machine).trials]
    assert wanted == [*[("2.8.0", True)] * 4, ("2.6.0", False)]


@pytest.mark.parametrize(
    ("picture", "first_bad", "runs_the_hint"),
    [
        ("......XXXX", "2.6.0", False),
        ("...XXXXXXX", "2.3.0", False),
        ("..XXXXXXXX", "2.2.0", True),
        (".XXXXXXXXX", "2.1.0", True),
        ("..???XXXXX", "2.5.0", True),
    ],
)
def test_the_good_hint_is_run_only_if_nothing_between_the_hints_passes(picture, first_bad, runs_the_hint):
    machine = Machine(lambda trial: OUTCOMES[picture[int(trial.combination.torch[2])]])
    assert search(line_of(minors(10), good=1, bad=9), machine).boundary.bad.torch == first_bad
    assert any(where.torch == "2.1.0" for where, _ in machine.built) == runs_the_hint


def test_a_failure_that_touched_nothing_of_the_gpus_code_needs_no_full_environment():
    assert lean_and_full(BUG, 5, touched=(), good=0, bad=8) == (("2.4.0", "2.5.0"), set())


@pytest.mark.parametrize(
    ("failure", "touched"),
    [
        (BUG, ("triton",)),
        (BUG, None),
        (replace(BUG, message="no kernel for the CUDA backend"), ()),
        (replace(BUG, frames=(*BUG.frames, Frame("torch/distributed/late.py", 9, "<module>"))), ()),
    ],
    ids=["touched", "not watched", "speaks of CUDA", "in an import"],
)
def test_any_other_error_needs_one_full_environment(failure, touched):
    assert lean_and_full(failure, 5, touched, good=0, bad=8) == (("2.4.0", "2.5.0"), {"2.5.0"})


def test_an_intermittent_failure_is_confirmed_in_full_environments_though_it_touched_nothing():
    turns = itertools.count()
    machine = Machine(lambda t: BUG if t.combination.torch >= "2.5" and next(turns) % 2 else PASS, touches=lambda _: ())
    assert search(line_of(minors(9), good=0, bad=8), machine, scout_lean=True).boundary.bad.torch == "2.5.0"
    assert {where.torch for where, lean in machine.built if not lean} >= {"2.4.0", "2.5.0"}


@pytest.mark.parametrize(("touched", "full"), [((), set()), (("triton",), {"2.2.0", "2.3.0"})])
def test_another_failure_beside_the_boundary_is_checked_in_full_only_if_it_touched_the_gpus_code(touched, full):
    machine = Machine(lambda t: (PASS, PASS, OTHER, BUG, BUG)[int(t.combination.torch[2])], touches=lambda _: touched)
    step = search(line_of(minors(5), good=0, bad=4), machine, scout_lean=True).boundary
    assert (step.good.torch, step.bad.torch) == ("2.1.0", "2.3.0")
    assert {where.torch for where, lean in machine.built if not lean} == full


@pytest.mark.parametrize("failure", [CRASH, Outcome(Ending.TIMED_OUT)], ids=["crash", "hang"])
def test_a_crash_or_a_hang_needs_two(failure):
    assert lean_and_full(failure, 5, touched=(), good=0, bad=8) == (("2.4.0", "2.5.0"), {"2.4.0", "2.5.0"})


@pytest.mark.parametrize(("failure", "lean_fails_from"), [(BUG, 2), (BUG, 99), (CRASH, 2), (CRASH, 7), (CRASH, 99)])
def test_where_lean_trials_disagree_the_full_ones_decide(failure, lean_fails_from):
    assert lean_and_full(failure, lean_fails_from, good=0, bad=8)[0] == ("2.4.0", "2.5.0")


@pytest.mark.parametrize("hints", [{}, {"good": 0, "bad": 5}, {"good": 5, "bad": 3}])
@pytest.mark.parametrize("picture", ["...XXX", ".XXX..", "XXXX..", "XXXXXX"])
@pytest.mark.parametrize("failure", [BUG, CRASH], ids=["error", "crash"])
def test_a_failure_that_only_the_lean_form_causes_is_never_a_boundary(failure, picture, hints):
    machine = Machine(lambda t: failure if t.lean and picture[int(t.combination.torch[2])] == "X" else PASS)
    # An error can come of the lean form only through a question about the GPU's code. A crash needs none.
    machine.touches = lambda trial: ("triton",) if machine.behave(trial) is BUG else ()
    search(line_of(minors(6), fix=True, **hints), machine, scout_lean=True)
    assert summary(replay([machine.log])) == ("never-fails", None, None, None)


@pytest.mark.parametrize(
    ("picture", "hints", "full"),
    [("........", {}, set()), ("..XX....", {}, {"2.2.0"}), ("..XXXX..", {"bad": 4}, {"2.2.0"})],
)
def test_a_scan_and_the_search_for_a_fix_stay_lean(picture, hints, full):
    machine = Machine(lambda trial: OUTCOMES[picture[int(trial.combination.torch[2])]])
    search(line_of(minors(8), fix=True, **hints), machine, scout_lean=True)
    assert {where.torch for where, lean in machine.built if not lean} == full


@pytest.mark.parametrize("criterion", [Criterion(), Criterion(compare=True), Criterion(metric="wall")])
@pytest.mark.parametrize("picture", ["....", "..XX", ".?XX"])
def test_lean_on_request_builds_no_full_environment(picture, criterion):
    def mark(trial):
        return picture[int(trial.combination.torch[2])]

    machine = Machine(
        lambda t: OUTCOMES[mark(t)] if criterion == Criterion() else replace(PASS, stdout=mark(t)),
        metrics=lambda t: (("wall", 9.0 if mark(t) == "X" else 1.0),),
    )
    search(line_of(minors(4), good=0, bad=3), machine, scout_lean=True, trust_lean=True, criterion=criterion)
    assert {lean for _, lean in machine.built} == {True}


def test_a_slow_command_that_only_passes_is_left_alone_and_the_rate_is_stated():
    machine = Machine(lambda trial: PASS, fresh=10)
    search(line_of(minors(1), bad=0), machine, command=True)
    findings = replay([machine.log])
    assert (findings.status, len(machine.observations)) == ("never-fails", 12)
    assert findings.rate_ruled_out == pytest.approx(1 - 0.05 ** (1 / 12))


def test_an_untestable_release_at_the_boundary_is_tried_with_its_fallback():
    def behave(trial):
        minor, older = int(trial.combination.torch[2]), trial.combination.python
        return OTHER if minor == 2 and not older else BUG if minor > 2 else PASS

    fallback = Combination("2.2.0", python="3.10")
    step = search(line_of(minors(5), fallbacks=((2, fallback),)), Machine(behave)).boundary
    assert (step.good, step.bad.torch, step.gap) == (fallback, "2.3.0", ())


@pytest.mark.parametrize("match", [None, "^RuntimeError"])
def test_a_fallback_that_fails_counts_toward_the_rate(match):
    def behave(trial):
        minor, older = int(trial.combination.torch[2]), trial.combination.python
        return OTHER if minor == 2 and not older else BUG if minor >= 2 else PASS

    fallback, machine = Combination("2.2.0", python="3.10"), Machine(behave)
    line = line_of(minors(4), good=1, bad=3, fallbacks=((2, fallback),))
    assert search(line, machine, command=True, criterion=Criterion(match)).boundary.bad == fallback
    assert len(machine.observations) < 30


def test_a_named_prerelease_does_not_stand_in_for_its_release():
    findings, _ = drawn("..X.", ["2.0.0", "2.1.0rc1", "2.1.0", "2.1.1"], good=1)
    assert findings.boundary.bad.torch == "2.1.0"


def test_a_hang_in_the_import_is_not_the_scenarios_hang():
    class SlowToImport(Machine):
        def run(self, trial):
            *locks, seen = super().run(trial)
            return [*locks, replace(seen, attestation=Attestation(import_failed=trial.combination.torch == "2.1.0"))]

    machine = SlowToImport(lambda trial: PASS if trial.combination.torch == "2.0.0" else Outcome(Ending.TIMED_OUT))
    step = search(line_of(minors(3), good=0, bad=2), machine).boundary
    assert (step.bad.torch, step.gap) == ("2.2.0", (Combination("2.1.0"),))


def test_what_is_already_built_is_preferred():
    machine = Machine(lambda trial: BUG if trial.combination.torch >= "2.5" else PASS)
    machine.seconds_to_start = lambda trial: 0 if trial.combination.torch == "2.6.0" else 40
    search(line_of(minors(9), good=0, bad=8), machine)
    assert list(dict.fromkeys(seen.trial.combination.torch for seen in machine.observations))[2] == "2.6.0"


def timed(seconds, seed=0, noise=0.2):
    rng = random.Random(seed)

    def metrics(trial):
        return (("wall", seconds[int(trial.combination.torch[2])] * rng.lognormvariate(0, noise)),)

    machine = Machine(lambda trial: PASS, metrics=metrics)
    search(line_of(minors(len(seconds)), good=0, bad=len(seconds) - 1), machine, criterion=Criterion(metric="wall"))
    return replay([machine.log])


def test_a_slowdown_is_placed_and_sized():
    findings = timed([1, 1, 1, 5, 5, 5])
    assert summary(findings) == ("found", 2, 3, None)
    assert findings.shift.low < 5 < findings.shift.high


@pytest.mark.integration
def test_noise_is_no_regression():
    assert "found" not in {str(timed([1] * 6, seed, noise=0.5).status) for seed in range(30)}
    assert {str(timed([1] * 6, seed, noise=0.05).status) for seed in range(10)} == {"never-fails"}


@pytest.mark.integration
def test_a_slowdown_that_noise_hides_is_not_denied():
    statuses = [str(timed([1, 1, 1.3, 1.3], seed, noise=0.45).status) for seed in range(60)]
    assert statuses.count("never-fails") <= 3


def test_no_regression_states_the_slowdown_that_it_rules_out():
    findings = timed([1, 1], noise=0.05)
    assert f"This rules out a rise by a factor of more than {findings.shift.high:.3g}." in notes(findings)


@pytest.mark.parametrize(
    ("seconds", "other"), [([1, 2, 2, 9, 9], "2.0.0 and torch 2.2.0"), ([1, 5, 5, 5, 9], "2.1.0 and torch 2.4.0")]
)
def test_a_metric_that_rises_in_two_steps_has_both_named(seconds, other):
    assert any(f"between torch {other}" in note for note in notes(timed(seconds, noise=0.02)))


def test_a_slow_drift_is_not_pinned_on_one_release():
    assert timed([1.05**n for n in range(9)], noise=0.02).status == "inconclusive"


def test_a_bad_end_that_gives_no_metric_is_inconclusive():
    machine = Machine(lambda t: BUG if t.combination.torch == "2.3.0" else PASS, metrics=lambda t: (("wall", 1.0),))
    reading = search(line_of(minors(4), good=0, bad=3), machine, criterion=Criterion(metric="wall"))
    assert reading.status == "inconclusive"
    assert "planted fault" in reading.claim.objection


SOURCES = tuple(Combination("2.5.1", source) for source in Source)


@pytest.mark.parametrize("hints", [{}, {"good": 1, "bad": 0}])
def test_on_an_axis_without_an_order_the_passing_value_is_the_good_one(hints):
    machine = Machine(lambda trial: BUG if trial.combination == SOURCES[0] else PASS)
    search(Line(Purpose.BOUNDARY, "source", SOURCES, **hints), machine)
    findings = replay([machine.log])
    assert (findings.boundary.bad, findings.boundary.good, findings.blame.culprits) == (*SOURCES, ("source",))


def test_the_slower_source_is_the_bad_one_wherever_it_stands():
    machine = Machine(lambda t: PASS, metrics=lambda t: (("wall", 10.0 if t.combination == SOURCES[0] else 1.0),))
    step = search(Line(Purpose.BOUNDARY, "source", SOURCES), machine, criterion=Criterion(metric="wall")).boundary
    assert (step.bad, step.good) == SOURCES


@pytest.mark.parametrize("criterion", [Criterion(compare=True), Criterion(metric="wall")])
def test_a_bad_hint_that_stands_first_is_not_measured_against_itself(criterion):
    machine = Machine(
        lambda t: replace(PASS, stdout=t.combination.source),
        metrics=lambda t: (("wall", 10.0 if t.combination == SOURCES[0] else 1.0),),
    )
    step = search(Line(Purpose.BOUNDARY, "source", SOURCES, bad=0), machine, criterion=criterion).boundary
    assert (step.bad, step.good) == SOURCES


@pytest.mark.parametrize("match", [None, "planted"])
def test_a_release_that_skips_the_failing_test_has_not_passed_it(match):
    def suite(trial):
        ending = Ending.RAISED if trial.combination.torch >= "2.2" else Ending.SKIPPED
        checks = (Check("t.py::other", Ending.PASSED), Check("t.py::planted", ending))
        return replace(BUG if ending is Ending.RAISED else PASS, checks=checks)

    reading = search(line_of(minors(4)), Machine(suite), command=True, criterion=Criterion(match))
    assert (reading.status, reading.candidates.tally(1).reason) == ("always-fails", "t.py::planted did not run")


def test_the_test_that_must_have_run_is_the_one_that_match_fits():
    def suite(trial):
        broken = trial.combination.torch >= "2.2"
        other = Check("t.py::other", Ending.RAISED if broken else Ending.SKIPPED, "another fault")
        planted = Check("t.py::planted", Ending.RAISED, "wanted") if broken else Check("t.py::planted", Ending.PASSED)
        return replace(OTHER if broken else PASS, checks=(other, planted))

    step = search(line_of(minors(4)), Machine(suite), command=True, criterion=Criterion("wanted")).boundary
    assert (step.good.torch, step.bad.torch) == ("2.1.0", "2.2.0")


def test_match_does_not_look_at_source_that_a_traceback_quotes():
    quoted = 'Traceback:\n  File "a.py", line 3, in <module>\n    assert torch.novel(), "planted"\nAttributeError'
    old = replace(TOO_OLD, traceback=quoted, stderr=quoted)
    machine = Machine(lambda trial: [old, PASS, BUG][int(trial.combination.torch[2])])
    reading = search(line_of(minors(3), good=0), machine, criterion=Criterion(match="planted"))
    assert reading.candidates.tally(0).verdict == "untestable"
    assert reading.boundary.bad.torch == "2.2.0"


def test_ten_thousand_candidates_take_few_environments():
    versions = [f"2.{minor}.0" for minor in range(10_000)]
    machine = Machine(lambda trial: BUG if int(trial.combination.torch.split(".")[1]) >= 7_777 else PASS)
    assert search(line_of(versions, good=0, bad=9_999), machine).boundary.bad.torch == "2.7777.0"
    assert len(machine.built) < 20
