"""The repeats that rule out a rare start of the bug, and what an answer claims without them. All simulated."""

import itertools
import statistics

import pytest
from msgspec.structs import replace

from simulation import BUG, PASS, Machine, asked, investigate, line_of, prepare, raised, search, stated, stepped_history
from torchbisect.investigation.planning.asking import question_of
from torchbisect.model.options import RunOptions
from torchbisect.model.trial import Observation

LINE = line_of([f"2.{minor}.0" for minor in range(4)], good=0, bad=3)
SLOW = {"fresh": 60.0, "fork": 56.0}
FULL_CLAIM = "Broke in torch 2.2.0."


def certain(trial):
    return BUG if trial.combination.torch >= "2.2.0" else PASS


def answered(machine, **options):
    return stated(investigate(LINE, machine, explain=False, **options))


def at_the_last_good(machine):
    return [seen for seen in machine.observations if seen.trial.combination.torch == "2.1.0"]


@pytest.mark.parametrize("settings", [{}, {"can_fork": False}, SLOW], ids=["forks", "fresh", "slow"])
@pytest.mark.integration
def test_a_rare_start_is_placed_as_often_as_the_answers_say(settings):
    right, said = [], []
    for seed in range(30):
        versions, first_bad, behave = stepped_history(seed, 0.2, count=8)
        step = search(line_of(versions, good=0, bad=7), Machine(behave, **settings)).boundary
        right.append(step.bad.torch == versions[first_bad])
        said.append(step.confidence)
    assert statistics.fmean(right) >= statistics.fmean(said)


def test_fresh_repeats_that_run_beside_the_forks_do_not_take_their_place():
    alone = Machine(certain)
    answered(alone)
    beside = Machine(certain)
    # The last of the listed trials goes first, so the fresh repeats end before the forks do.
    beside.submit = lambda trials, side_by_side: setattr(
        beside, "submitted", trials[-1:] if len(beside.built) > 2 else trials[:1]
    )
    answered(beside)
    assert not at_the_last_good(beside)[1].parent
    forks_alone, forks_beside = (sum(bool(seen.parent) for seen in at_the_last_good(run)) for run in (alone, beside))
    assert forks_alone == forks_beside == 38


def test_a_command_is_forked_where_the_runtime_can():
    machine = Machine(certain)
    investigation, _ = prepare(LINE, machine, asked(command=True))
    while work := investigation.ask(machine):
        for result in machine.run(work.trials[0]):
            machine.log.append(result)
            investigation.tell(result)
    assert sum(bool(seen.parent) for seen in at_the_last_good(machine)) > 29
    assert stated(machine.log).headline == FULL_CLAIM


def test_a_quick_command_that_cannot_be_forked_is_repeated_fresh():
    statement = answered(Machine(certain, fresh=1.0), command=True)
    assert statement.headline == FULL_CLAIM
    assert statement.json["confidence"] >= 0.95
    assert statement.json["rate_ruled_out"] < 0.1
    assert statement.is_regression


def test_a_slow_script_gets_few_repeats_and_claims_less():
    machine = Machine(certain, **SLOW)
    statement = answered(machine)
    assert len(at_the_last_good(machine)) == 8
    assert statement.headline == "Fails in torch 2.2.0, and perhaps rarely before it (torch 2.1.0 passed 8 runs)."
    assert statement.json["status"] == "found"
    assert statement.json["confidence"] < 0.5
    assert not statement.is_regression
    assert any("--confidence 0.95 runs them anyway" in note for note in statement.json["notes"])


@pytest.mark.parametrize("options", [{"confidence": 0.95}, {"budget": "4h"}])
def test_a_confidence_or_a_long_budget_pays_for_the_repeats_of_a_slow_script(options):
    seconds = question_of(RunOptions(scenario=None, **options)).repeat_seconds
    assert answered(Machine(certain, **SLOW), repeat_seconds=seconds).headline == FULL_CLAIM


def test_more_slots_afford_more_repeats_side_by_side():
    assert answered(Machine(certain, slots=1), command=True).headline != FULL_CLAIM
    assert answered(Machine(certain, slots=3), command=True).headline == FULL_CLAIM


def test_a_machine_that_is_ten_times_slower_gets_its_forks():
    assert answered(Machine(certain, fresh=40.0, fork=3.0)).headline == FULL_CLAIM


def test_a_first_fork_that_waits_for_its_parents_import_does_not_end_the_forks():
    class SlowToStart(Machine):
        def run(self, trial):
            is_first = trial.forked and (trial.combination, trial.lean) not in self.parents
            *locks, seen = super().run(trial)
            return [*locks, replace(seen, seconds=100.0) if is_first else seen]

    assert answered(SlowToStart(certain)).headline == FULL_CLAIM


def test_a_search_that_stops_among_the_repeats_keeps_its_boundary_and_claims_less():
    log = investigate(LINE, Machine(certain, fresh=1.0), command=True, explain=False)
    last = [record for record in log if isinstance(record, Observation)][-20:]
    answer = stated([record for record in log if record not in last]).json
    assert answer["first_bad"]["torch"] == "2.2.0"
    assert answer["confidence"] < 0.95


def test_a_log_from_before_the_repeats_keeps_its_answer():
    machine = Machine(certain)
    statement = answered(machine, command=True, repeat_seconds=0.0, forks_commands=False)
    assert statement.headline == FULL_CLAIM
    assert not any(seen.trial.forked for seen in machine.observations)


@pytest.mark.parametrize(
    ("exception", "message", "is_tried"),
    [
        ("ImportError", "cannot import name 'AdamW' from 'transformers'", False),
        ("ImportError", "libfoo.so: undefined symbol: bar", False),
        ("AttributeError", "module 'torch' has no attribute 'solve'", False),
        ("AttributeError", "'NoneType' object has no attribute 'sum'", True),
        ("RuntimeError", "could not create a primitive", True),
    ],
)
def test_other_kernels_are_not_tried_for_a_missing_name_or_a_failed_import(exception, message, is_tried):
    machine = Machine(lambda trial: PASS if certain(trial) == PASS else raised(exception, message))
    log = investigate(LINE, machine, {"torch": [where.torch for where in LINE.candidates]})
    assert any(seen.trial.switches for seen in machine.observations) == is_tried
    assert stated(log).json["workarounds"] == []


@pytest.mark.parametrize(("failing_run", "workarounds"), [(12, []), (None, ["onednn-off"])])
def test_a_switch_that_only_makes_the_bug_rarer_is_no_workaround(failing_run, workarounds):
    runs = itertools.count(1)

    def behave(trial):
        if "onednn-off" in trial.switches:
            return BUG if next(runs) == failing_run else PASS
        return certain(trial)

    log = investigate(LINE, Machine(behave, fork=0.1), {"torch": [where.torch for where in LINE.candidates]})
    assert stated(log).json["workarounds"] == workarounds
