"""A metric or an output in one environment, whose other side is a switch. The slowdowns are simulated."""

import random

import pytest

from simulation import PASS, Machine, investigate, line_of, stated
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.question import Criterion

ONE_ENVIRONMENT = line_of(["2.5.1"], bad=0)


def measured(metric, usual, with_switch):
    rng = random.Random(0)

    def metrics(trial):
        value = with_switch if "onednn-off" in trial.switches else usual
        return ((metric, value * rng.uniform(0.97, 1.03)),)

    machine = Machine(lambda trial: PASS, metrics=metrics)
    return stated(investigate(ONE_ENVIRONMENT, machine, criterion=Criterion(metric=metric)))


@pytest.mark.parametrize(("metric", "usual", "with_switch"), [("seconds", 14, 1), ("tokens_per_s", 100, 300)])
def test_the_switch_that_improves_a_metric_is_the_cause_and_the_workaround(metric, usual, with_switch):
    answer = measured(metric, usual, with_switch)
    assert (answer.json["status"], answer.json["workarounds"]) == ("found", ["onednn-off"])
    assert answer.json["last_good"]["switch"] == "onednn-off"
    assert answer.json["metric"]["change"] == pytest.approx(usual / with_switch, rel=0.1)
    assert answer.json["fault"]["kind"] == "library"
    assert "oneDNN" in answer.headline
    assert answer.advice == ["torch.backends.mkldnn.enabled = False"]


def test_a_switch_that_makes_the_metric_worse_is_no_finding():
    answer = measured("seconds", 1, 3)
    assert (answer.json["status"], answer.json["fault"]) == ("inconclusive", None)
    assert "None of these switches made seconds better by a quarter: onednn-off." in answer.json["notes"]


def test_a_slow_first_run_does_not_convict_a_switch():
    values = iter([9.0])
    rng = random.Random(0)
    machine = Machine(lambda trial: PASS, metrics=lambda trial: (("seconds", next(values, rng.uniform(1, 1.02))),))
    answer = stated(investigate(ONE_ENVIRONMENT, machine, criterion=Criterion(metric="seconds")))
    assert (answer.json["status"], answer.json["fault"]) == ("inconclusive", None)


def test_the_switch_that_changes_the_output_is_found():
    def behave(trial):
        return Outcome(Ending.PASSED, 0, stdout="0.25\n" if "onednn-off" in trial.switches else "0.75\n")

    answer = stated(investigate(ONE_ENVIRONMENT, Machine(behave), criterion=Criterion(compare=True)))
    assert (answer.json["status"], answer.json["workarounds"]) == ("found", ["onednn-off"])
    assert answer.headline == "The output depends on oneDNN."
