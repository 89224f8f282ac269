"""How a line of progress names a mix of two ends, and says how a trial ended."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from simulation import BUG, PASS, Machine, investigate, line_of
from torchbisect.investigation.narration import narration
from torchbisect.investigation.replay import replay
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Attestation, Check, Ending
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.question import Criterion
from torchbisect.model.records import Unbuildable
from torchbisect.model.trial import Payload

OLD = Combination("2.6.0", cuda="12.4", cudnn="9.1", packages=tuple((name, "1") for name in "abcdef"))
NEW = Combination("2.11.0", cuda="13.0", cudnn="9.19", packages=tuple((name, "2") for name in "abcdef"))


@pytest.mark.parametrize(
    ("mix", "name"),
    [
        (replace(NEW, packages=OLD.packages), "old packages + new torch"),
        (replace(OLD, packages=NEW.packages), "new packages + old torch"),
        (OLD.at("cudnn", "9.19"), "old packages + new cudnn"),
        (replace(OLD, packages=OLD.packages[1:]), "old packages with a unpinned"),
    ],
)
def test_a_mix_is_named_by_what_was_changed_and_not_by_what_follows_torch(mix, name):
    findings = SimpleNamespace(
        lines=[Line(Purpose.BOUNDARY, "", (OLD, NEW), 0, 1)],
        samples=SimpleNamespace(locks={}, seen=lambda _: []),
        plans=lambda _: [],
    )
    assert narration(Unbuildable(mix, "no wheel"), findings) == f"{name}: cannot be built: no wheel"


@pytest.mark.parametrize(
    ("criterion", "at_the_bad_end", "endings"),
    [
        (Criterion(match="resized"), replace(PASS, stderr="UserWarning: resized"), ("passed", "output matches")),
        (Criterion(match="^resized$"), replace(PASS, stdout="1\nresized\n2\n"), ("passed", "output matches")),
        (Criterion(match="planted"), BUG, ("passed", "RuntimeError: planted fault")),
        (Criterion(compare=True), replace(PASS, stdout="2\n"), ("same output", "differs")),
        (Criterion(metric="loss"), PASS, ("ran, loss=1", "ran, loss=9")),
    ],
)
def test_a_trial_that_shows_the_bug_is_not_said_to_have_passed(criterion, at_the_bad_end, endings):
    good, bad = "2.0.0", "2.1.0"
    outcomes = {good: replace(PASS, stdout="1\n"), bad: at_the_bad_end}
    machine = Machine(
        lambda trial: outcomes[trial.combination.torch],
        metrics=lambda trial: (("loss", 9.0 if trial.combination.torch == bad else 1.0),),
    )
    log = investigate(line_of([good, bad], good=0, bad=1), machine, explain=False, criterion=criterion)
    findings = replay([log]).findings
    said = {
        (seen.trial.combination.torch, narration(seen, findings).partition(": ")[2]) for seen in machine.observations
    }
    assert said == set(zip((good, bad), endings, strict=True))


def ending_of(at_the_bad_end=BUG, at_the_good_end=PASS, criterion=None, *, asked=None, **changes):
    """Return how progress would end the line of the good end's first trial, had it differed in these fields."""
    outcomes = {"2.0.0": at_the_good_end, "2.1.0": at_the_bad_end}
    machine = Machine(lambda trial: outcomes[trial.combination.torch])
    log = investigate(
        line_of(list(outcomes), good=0, bad=1), machine, explain=False, criterion=criterion or Criterion()
    )
    seen = next(seen for seen in machine.observations if seen.trial.combination.torch == "2.0.0")
    changed = replace(seen, trial=replace(seen.trial, **(asked or {})), **changes)
    return narration(changed, replay([log]).findings).partition(": ")[2]


@pytest.mark.parametrize("criterion", [Criterion(), Criterion(match="planted"), Criterion(compare=True)])
def test_a_pass_that_loaded_another_release_is_called_untestable(criterion):
    changes = {"attestation": Attestation(torch="1.13.0"), "outcome": replace(PASS, stderr="planted")}
    assert ending_of(criterion=criterion, **changes) == "untestable: loaded torch 1.13.0, not 2.0.0"


def test_a_lean_pass_that_called_a_placeholder_is_called_untestable():
    ending = ending_of(asked={"lean": True}, attestation=Attestation(placeholder="cudaMalloc"))
    assert ending == "untestable: called cudaMalloc, which a lean environment lacks"


def test_another_script_that_cannot_be_trusted_is_only_said_to_have_run():
    asked = {"payload": Payload("a replay", script="replay.py")}
    assert ending_of(asked=asked) == "passed"
    assert ending_of(asked=asked, attestation=Attestation(torch="1.13.0")) == "ran"


@pytest.mark.parametrize(
    ("only_tests", "ending"), [((), "untestable: t.py::bug did not run"), (("t.py::other",), "passed")]
)
def test_a_suite_that_passes_without_the_bugs_test_is_untestable_unless_that_was_asked_for(only_tests, ending):
    failing = replace(BUG, checks=(Check("t.py::bug", Ending.RAISED),))
    passing = replace(PASS, checks=(Check("t.py::bug", Ending.PASSED),))
    without = replace(PASS, checks=(Check("t.py::other", Ending.PASSED),))
    assert ending_of(failing, passing, asked={"only_tests": only_tests}, outcome=without) == ending
