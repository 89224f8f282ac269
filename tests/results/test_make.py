"""results/make.py, on simulated logs."""

import runpy
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from simulated_logs import PASSED, Simulated, raised
from torchbisect.api.table import table
from torchbisect.execution.log import Log, read_log
from torchbisect.matrices.cells.cell import CellStatus
from torchbisect.matrices.cells.merge import cells_of
from torchbisect.model.combination import Combination, Source
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.records import Locked
from torchbisect.model.trial import Observation, Trial


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "results/make.py"))


def test_builds_takes_over_the_shared_scenarios_trials_once(script, tmp_path):
    Simulated("loads", "other").run("2.0.0", PASSED).run("2.0.0", raised(), name="other").save(tmp_path / "one")
    for _ in range(2):
        script["take_over"](tmp_path / "one", tmp_path / "two")
    taken = [record.trial.scenario for record in read_log(tmp_path / "two") if isinstance(record, Observation)]
    assert taken == ["loads-id"]


def test_what_is_committed_has_the_same_cells_and_nothing_of_the_machine(script, tmp_path):
    failure = raised("no /home/ada/x.pt", stdout="ada", stderr="ada")
    Simulated().run("2.0.0", failure).run("2.1.0", PASSED).save(tmp_path / "runs/cudnn")
    exported = script["export"](tmp_path / "runs/cudnn", tmp_path / "cudnn/log.jsonl")
    assert "ada" not in exported.read_text()
    assert table(exported).grid.equals(table(tmp_path / "runs/cudnn").grid)


def test_the_shipped_facts_hold_only_what_a_trusted_trial_attested(script, tmp_path):
    loaded = Attestation("3.11.9", "2.5.1+cu124", built_for_cuda="12.4", architectures=("sm_50", "sm_90"))
    log = Simulated("loads").run("2.5.1", PASSED, attestation=loaded).run("2.6.0", PASSED, attestation=loaded)
    log.save(tmp_path / "runs/builds")
    script["make"]("builds", [], run=False, root=tmp_path, measured=tmp_path / "measured.toml")
    (build,) = tomllib.loads((tmp_path / "measured.toml").read_text())["builds"]
    assert (build["torch"], build["built_for_cuda"], build["architectures"]) == ("2.5.1", "12.4", ["sm_50", "sm_90"])
    written = (tmp_path / "builds/README.md").read_text()
    assert "525.60.13" in written
    assert "2.6.0 from pip: untestable" in written


def test_a_published_log_names_an_existing_environment_by_its_release(script, tmp_path):
    combination = Combination("env:/home/me/venv")
    lock = Lock("2.11.0", Source.PIP, "3.12", (), existing="/home/me/venv")
    with Log(tmp_path / "run") as log:
        log.append(Locked(combination, lock))
        log.append(Observation("1", Trial("s", combination), lock.id, Outcome(Ending.PASSED), Attestation()))
    published = script["export"](tmp_path / "run", tmp_path / "log.jsonl")
    *_, locked, observation = read_log(published)
    assert "/home" not in published.read_text()
    assert observation.trial.combination == locked.combination == Combination("env:torch-2.11.0")
    assert observation.lock == locked.lock.id


def test_the_lean_check_lists_a_cell_that_differs_and_one_that_was_not_lean():
    differences = runpy.run_path(str(Path(__file__).parents[2] / "results/lean.py"))["differences"]
    published = cells_of(Simulated().run("2.0.0", PASSED).run("2.1.0", PASSED).run("2.2.0", PASSED).records).cells
    same, other, full = published
    lean = [replace(same, lock=replace(same.lock, lean=True)), replace(other, status=CellStatus.FAIL), full]
    assert [line.partition(" (")[0] for line in differences(lean, published)] == [
        "repro on 2.1.0: fail",
        "repro on 2.2.0: it needed the full environment",
    ]
