"""A timeout is a hang only if a much longer limit does not end it. All simulated, with a limit of 300 s."""

import itertools
import math

import pytest

from simulation import BUG, PASS, Machine, investigate, line_of, stated
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.question import Criterion

LINE = line_of([f"2.{minor}.0" for minor in range(4)], good=0, bad=3)


def timed(seconds, line=LINE, explain=False, **options):
    """Search releases that take these times. Return the answer, and the trials that had a longer limit."""
    duration = seconds if callable(seconds) else lambda trial: seconds[int(trial.combination.torch[2])]
    machine = Machine(lambda trial: PASS, duration=duration)
    statement = stated(investigate(line, machine, explain=explain, **options))
    longer = [seen.trial for seen in machine.observations if seen.trial.payload]
    return statement, [(trial.combination.torch, trial.payload.timeout) for trial in longer]


@pytest.mark.parametrize("seconds", [[260, 286, 315, 346], [40, 40, 400, 400]], ids=["a-tenth", "tenfold"])
def test_a_slower_release_is_no_hang(seconds):
    statement, _ = timed(seconds)
    assert (statement.json["status"], statement.json["first_bad"]) == ("inconclusive", None)
    assert f"does not hang: torch 2.2.0 passed after {seconds[2]} s, over the limit of 300 s" in statement.headline
    assert statement.json["signature"] == "slower than the limit of 300 s"
    assert "--timeout" in statement.headline
    assert "--metric wall" in statement.headline
    assert not any("A hang here" in note for note in statement.json["notes"])


def test_a_scenario_that_is_slow_everywhere_does_not_always_fail():
    statement, _ = timed([400] * 4)
    assert statement.json["status"] == "inconclusive"
    assert "does not hang" in statement.headline


def test_between_two_ends_no_package_is_blamed_for_a_slow_run():
    ends = (Combination("2.0.0", packages=(("lib", "1.0"),)), Combination("2.1.0", packages=(("lib", "1.1"),)))
    statement, _ = timed([286, 315], Line(Purpose.BOUNDARY, "", ends, good=0, bad=1), explain=True)
    assert (statement.json["status"], statement.json["culprits"]) == ("inconclusive", None)
    assert "does not hang" in statement.headline


@pytest.mark.parametrize(("good_seconds", "limit"), [(4, None), (40, 900), (286, 1500)])
def test_a_real_hang_gets_at_most_one_longer_trial_judged_from_the_good_side(good_seconds, limit):
    statement, longer = timed([good_seconds, good_seconds, math.inf, math.inf])
    assert statement.json["first_bad"]["torch"] == "2.2.0"
    assert longer == ([("2.2.0", limit)] if limit else [])
    assert any(f"A hang here means no end within {limit or 300} s." in note for note in statement.json["notes"])


def test_a_hang_that_comes_and_goes_is_tried_until_it_shows():
    longer_trials = itertools.chain([100, 100], itertools.repeat(math.inf))

    def duration(trial):
        if trial.payload:
            return next(longer_trials)
        return math.inf if trial.combination.torch >= "2.2.0" else 100

    statement, longer = timed(duration)
    assert (statement.json["first_bad"]["torch"], len(longer)) == ("2.2.0", 3)


def test_a_timeout_that_never_comes_again_is_no_hang():
    statement, _ = timed(lambda trial: 100 if trial.payload or trial.combination.torch < "2.2.0" else 400)
    assert statement.json["status"] == "inconclusive"
    assert "may have been busy" in statement.headline


def test_a_pattern_that_would_fit_a_hang_does_not_make_an_error_one():
    machine = Machine(lambda trial: BUG if trial.combination.torch >= "2.2.0" else PASS, fresh=100.0)
    statement = stated(investigate(LINE, machine, explain=False, criterion=Criterion(match="hang|planted")))
    assert statement.json["first_bad"]["torch"] == "2.2.0"
    assert not any(seen.trial.payload for seen in machine.observations)


def test_a_log_from_before_the_longer_limit_keeps_its_answer():
    statement, longer = timed([286, 286, math.inf, math.inf], hang_factor=0)
    assert (statement.json["first_bad"]["torch"], longer) == ("2.2.0", [])
