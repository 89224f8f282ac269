"""What is sought before the release that fixed the bug, and what waits for it. Every fault is planted."""

import pytest

from simulated_code import BAD, FIXED, GOOD, Library, LibraryMachine
from torchbisect.execution.files import open_files
from torchbisect.execution.loop import OutOfTimeError


@pytest.fixture
def files(tmp_path):
    with open_files(tmp_path / "out", tmp_path) as files:
        yield files


def stop_before(machine, is_too_far):
    def submit(trials, **options):
        if is_too_far(trials[0]):
            raise OutOfTimeError
        LibraryMachine.submit(machine, trials, **options)

    machine.submit = submit
    with pytest.raises(OutOfTimeError):
        machine.investigate((GOOD, BAD, FIXED))
    return machine.statement().json


def test_the_function_is_named_before_the_newest_release_runs(files):
    machine = LibraryMachine(Library(6, frozenset({"f3"})), files)
    answer = stop_before(machine, lambda trial: trial.combination.torch == FIXED)
    assert answer["code"]["definitions"] == ["torch.parts.f3"]


def test_the_function_stays_named_while_it_is_held_against_the_fix(files):
    machine = LibraryMachine(Library(6, frozenset({"f3"}), reverted="f3"), files)
    answer = stop_before(machine, lambda trial: trial.combination.torch == FIXED and trial.payload)
    assert (answer["fixed_in"]["torch"], answer["code"]["definitions"]) == (FIXED, ["torch.parts.f3"])


def test_the_fix_is_found_before_operators_are_recorded(files):
    machine = LibraryMachine(Library(2, frozenset({"torch.sort"}), differing=("torch.sort",)), files)
    answer = stop_before(machine, lambda trial: trial.payload and "record" in trial.payload.label)
    assert (answer["fixed_in"]["torch"], answer["code"]["operator"]) == (FIXED, None)
