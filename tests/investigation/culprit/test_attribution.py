"""Simulated ends with planted culprits."""

import pytest
from msgspec.structs import replace

from simulation import BUG, PASS, SCENARIO, TOO_OLD, Machine, investigate, line_of, stated
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.replay import replay
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Hold, Line, Purpose
from torchbisect.model.trial import Trial

NAMES = [f"p{number:02}" for number in range(15)]
GOOD, BAD = (Combination(version, packages=tuple((name, version) for name in NAMES)) for version in "12")


def attributed(behave, imported=()):
    machine = Machine(
        lambda trial: behave({axis for axis, value in trial.combination.values().items() if value == "2"}),
        imported=imported,
    )
    versions = {axis: ["1", "2"] for axis in ("torch", *NAMES)}
    log = investigate(Line(Purpose.BOUNDARY, "", (GOOD, BAD), 0, 1), machine, versions)
    held = {record.held for record in log if isinstance(record, Hold)}
    mixes = {combination for combination, _ in machine.built} - held - {GOOD, BAD}
    return replay([log]).findings[Culprit].attribution, len(mixes)


@pytest.mark.parametrize(
    ("guilty", "most_environments"),
    [({"torch"}, 1), ({"p00"}, 8), ({"p14"}, 10), ({"p03", "p11"}, 14), ({"torch", "p07", "p08"}, 18)],
)
def test_the_minimal_set_is_found_in_few_environments(guilty, most_environments):
    found, environments = attributed(lambda applied: BUG if guilty <= applied else PASS)
    assert found.culprits == tuple(sorted(guilty))
    assert not found.inseparable
    assert environments <= most_environments


def test_the_halving_begins_among_the_imported_suspects_and_without_a_torch_that_passed_alone():
    found, _ = attributed(lambda applied: BUG if "p09" in applied else PASS, imported=("p02", "p09", "p13"))
    assert found.culprits == ("p09",)
    assert [set(applied) for applied, _ in found.tried] == [
        {"torch"},
        {"torch", "p02", "p09", "p13"},
        {"p02", "p09"},
        {"p02"},
        {"p09"},
    ]


def test_a_culprit_that_was_never_imported_is_still_found():
    found, _ = attributed(lambda applied: BUG if {"p02", "p14"} <= applied else PASS, imported=("p02", "p09"))
    assert found.culprits == ("p02", "p14")


def test_what_torch_cannot_run_without_is_inseparable_and_no_culprit():
    found, _ = attributed(lambda applied: PASS if "torch" not in applied else BUG if "p05" in applied else TOO_OLD)
    assert found.culprits == ("torch",)
    assert found.inseparable == (("p05", "AttributeError: module 'torch' has no attribute 'novel'"),)


def test_nothing_is_convicted_when_no_mixture_runs():
    found, _ = attributed(lambda applied: PASS if not applied else BUG if len(applied) == 16 else TOO_OLD)
    assert found.culprits == ()
    assert len(found.inseparable) == 16


def test_a_boundary_that_has_moved_does_not_keep_its_old_explanation():
    line = line_of(["2.0.0", "2.1.0", "2.2.0"], good=0, bad=2)
    _, good, bad = line.candidates
    here = Machine(lambda trial: BUG if trial.combination == bad else PASS)
    investigate(line, here, command=True)
    assert stated(here.log).json["culprits"] == ["torch"]

    *locks, failure = Machine(lambda trial: BUG).run(Trial(SCENARIO.id, good))
    merged = stated(here.log, [*locks, replace(failure, id="elsewhere")]).json
    assert (merged["culprits"], merged["workarounds"]) == (None, None)
