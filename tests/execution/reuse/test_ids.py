"""Reuse, over made-up trials and real files."""

import os
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from torchbisect.execution.log import Log
from torchbisect.execution.reuse.fingerprinting import Fingerprinting
from torchbisect.execution.reuse.ids import Reuse
from torchbisect.execution.reuse.survey import Surveyor
from torchbisect.model.combination import Combination
from torchbisect.model.errors import MachineryError
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Trial
from torchbisect.readers.script.scenario import read_scenario


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "one").write_text("1")
    return Scenario("id", "repro", str(tmp_path))


@pytest.fixture
def surveyed(scenario):
    """The scenario as a command logs it, with the state of its folder."""
    return Reuse([], "docker", Surveyor()).resume([scenario], Progress())[0]


def opening(scenario, *names):
    """Gives the records of one more trial that opens these files."""
    trial, opened = Trial(scenario.id, Combination("2.5.1")), tuple((name, "") for name in names)
    done = Observation("1", trial, "lock", Outcome(Ending.PASSED), Attestation(), backend="docker", opened=opened)
    fingerprinting = Fingerprinting([scenario], Surveyor(), Progress())
    return lambda: [fingerprinting.filled(done)]


def is_reused(scenario, records):
    reuse = Reuse([Question((scenario,)), *records], "docker", Surveyor())
    return reuse.resume([scenario], Progress())[0].id == scenario.id


@pytest.mark.parametrize(
    ("opened", "written", "reused"),
    [
        ("data/one", "data/one", False),
        ("data/one", "data/two", True),
        ("data/two", "data/two", False),
        ("data/", "data/two", False),
        ("data/", "data/.swap", True),
        ("plugin.*", "plugin.py", False),
        ("plugin.*", "other.py", True),
    ],
)
def test_a_file_outside_the_folder_counts_if_a_trial_opened_it(surveyed, tmp_path_factory, opened, written, reused):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "data").mkdir()
    (outside / "data" / "one").write_text("1")
    records = opening(surveyed, f"{outside}/{opened}")()
    (outside / written).write_text("2")
    assert is_reused(surveyed, records) == reused


def test_a_file_in_the_folder_counts_though_no_trial_was_seen_to_open_it(surveyed, tmp_path):
    records = opening(surveyed)()
    for text, reused in (("1", True), ("2", False), ("1", True)):
        (tmp_path / "data" / "one").write_text(text)
        assert is_reused(surveyed, records) == reused


def test_trials_that_ran_across_an_edit_do_not_count_once_it_is_undone(surveyed, tmp_path):
    (tmp_path / "data" / "one").write_text("2")
    records = opening(surveyed)()
    (tmp_path / "data" / "one").write_text("1")
    assert not is_reused(surveyed, records)


def test_trials_that_opened_too_many_files_to_name_never_count(surveyed):
    assert not is_reused(surveyed, opening(surveyed, "*")())


def test_a_large_file_counts_by_its_size_and_time(scenario, tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 40)
    (surveyed,) = Reuse([], "docker", Surveyor()).resume([scenario], Progress())
    records = opening(surveyed, "huge")()
    assert is_reused(surveyed, records)
    os.utime(tmp_path / "huge", (1, 1))
    assert not is_reused(surveyed, records)


def test_our_own_results_are_no_input(scenario, tmp_path):
    with Log(tmp_path / "out"):
        records = opening(scenario, "out/", "out/log.jsonl")()
    assert records[0].opened == ()


def test_trials_that_were_logged_without_their_folders_state_count_until_a_file_is_newer(scenario, tmp_path):
    (trial,) = opening(scenario)()
    records = [replace(trial, finished=datetime.now(UTC).isoformat())]
    assert is_reused(scenario, records)
    time.sleep(0.03)  # A file's time may lag by a tick of the clock.
    (tmp_path / "data" / "one").write_text("2")
    assert not is_reused(scenario, records)


def test_a_log_that_pooled_two_backends_starts_again(surveyed):
    (one,) = opening(surveyed)()
    assert not is_reused(surveyed, [one, replace(one, id="2", backend="local")])


def test_a_file_is_logged_once_and_its_edit_in_mid_search_stops_the_search(scenario, tmp_path):
    running = opening(scenario, "data/one")
    assert [len(running()[0].opened) for _ in range(2)] == [1, 0]
    (tmp_path / "data" / "one").write_text("22")
    with pytest.raises(MachineryError, match="data/one changed while trials ran"):
        running()


def test_a_file_whose_existence_is_asked_under_a_computed_name_is_part_of_the_scenario(tmp_path):
    (script := tmp_path / "repro.py").write_text("import os\nos.path.exists(f'{os.sep}.ckpt'[1:])")
    before = read_scenario(str(script), ())[0].id
    (tmp_path / "notes.txt").touch()
    assert read_scenario(str(script), ())[0].id == before
    (tmp_path / "last.ckpt").touch()
    assert read_scenario(str(script), ())[0].id != before
