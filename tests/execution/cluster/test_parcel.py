import os
from pathlib import Path

import pytest

from torchbisect.execution.cluster.parcel import pack, unpacked
from torchbisect.execution.executor import Assignment
from torchbisect.model.errors import InputError
from torchbisect.model.scenario import Scenario


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def listing(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def assignment(folder, *files, given=None):
    return Assignment((Scenario("id", "name", str(folder), files=files),), given)


def test_the_files_that_count_travel_and_no_others(tmp_path, monkeypatch):
    write(tmp_path / "é: x", "run.sh", "data/a.txt", "private.key")
    (tmp_path / "é: x" / "run.sh").chmod(0o700)
    write(tmp_path / "given", "model.pt")
    monkeypatch.chdir(tmp_path)
    parcel = pack(assignment(tmp_path / "é: x", "run.sh", "data/a.txt", given=Path("given")), None)
    with unpacked(parcel, tmp_path / "store") as (arrived, _):
        folder = Path(arrived.scenarios[0].folder)
        assert folder.is_relative_to(tmp_path / "store")
        assert listing(folder) == {"run.sh", "data/a.txt"}
        assert os.access(folder / "run.sh", os.X_OK)
        assert (arrived.given / "model.pt").read_text() == "model.pt"
    assert not list((tmp_path / "store" / "parcels").iterdir())


def test_a_scenario_inside_a_checkout_arrives_inside_it(tmp_path):
    write(tmp_path / "lib", "pyproject.toml", "tests/test_it.py", ".git/config")
    parcel = pack(assignment(tmp_path / "lib" / "tests", "test_it.py"), f"{tmp_path / 'lib'}[test]")
    with unpacked(parcel, tmp_path / "store") as (arrived, checkout):
        project = Path(arrived.scenarios[0].folder).parent
        assert checkout == f"{project}[test]"
        assert listing(project) == {"pyproject.toml", "tests/test_it.py"}


def test_a_killed_workers_files_are_swept_and_a_living_ones_stay(tmp_path):
    write(tmp_path / "mine", "a.py")
    parcel = pack(assignment(tmp_path / "mine", "a.py"), None)
    with unpacked(parcel, tmp_path) as (living, _):
        write(tmp_path / "parcels", "dead.lock", "dead/files/a.py")
        with unpacked(parcel, tmp_path):
            assert not list((tmp_path / "parcels").glob("dead*"))
            assert listing(living.scenarios[0].folder) == {"a.py"}


def test_a_file_that_went_missing_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.py cannot be read"):
        pack(assignment(tmp_path, "gone.py"), None)


def test_a_credential_file_travels_only_if_a_mount_names_it(tmp_path):
    for name in ("a.py", ".env"):
        (tmp_path / name).touch()
    job = assignment(tmp_path, "a.py", ".env")
    assert {Path(file.name).name for file in pack(job, str(tmp_path)).files} == {"a.py"}
    assert {Path(file.name).name for file in pack(job, None, [str(tmp_path / ".env")]).files} == {"a.py", ".env"}
