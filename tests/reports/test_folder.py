import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from simulation import PASS, Machine, line_of, raised, search, stated
from torchbisect.investigation.stage import AnswerFile
from torchbisect.reports.answer.folder import clear_report, with_files, write_report

PATCH = AnswerFile("patch.py", "# Makes it pass\n", heading="Patch")


@pytest.fixture(scope="module")
def statement():
    outcomes = {"2.0.0": PASS, "2.1.0": raised("TypeError", "no", "go()")}
    machine = Machine(lambda trial: outcomes[trial.combination.torch])
    search(line_of(outcomes), machine)
    return replace(stated(machine.log), files=[PATCH])


def answer_into(folder, statement, source=""):
    clear_report(folder)
    return write_report(with_files(statement, folder, write=True), folder, source)


@pytest.mark.parametrize("answered_before", [False, True], ids=["the user's", "edited"])
def test_the_users_files_stay_and_the_report_links_to_ours(tmp_path, statement, answered_before):
    if answered_before:
        answer_into(tmp_path, statement)
    theirs = [tmp_path / name for name in ("report.md", "patch.py", "images/bad/Dockerfile")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("mine")
    report = answer_into(tmp_path, statement)
    assert all(path.read_text().endswith("mine") for path in theirs)
    assert report.name == "report_2.md"
    assert "(patch_2.py)" in report.read_text()
    assert "(images/bad_2/Dockerfile)" in report.read_text()
    assert with_files(statement, tmp_path, write=False).paths["patch.py"].endswith("patch_2.py")


def test_a_folder_without_a_manifest_gets_its_answer_under_the_usual_names_and_loses_nothing(tmp_path, statement):
    edited = answer_into(tmp_path, statement).read_text() + "my notes"
    (tmp_path / "report.md").write_text(edited)
    (tmp_path / ".bisect-answer.json").unlink()
    assert answer_into(tmp_path, statement).name == "report.md"
    assert not list(tmp_path.rglob("*_2*"))
    assert (tmp_path / ".bisect-kept" / "report.md").read_text() == edited


def test_a_full_disk_is_a_warning_and_does_not_block_the_next_answer(tmp_path, statement, monkeypatch, caplog):
    def refuse(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", refuse)
        assert answer_into(tmp_path, statement) is None
    assert "No space left" in caplog.text
    assert "(images/bad/Dockerfile)" in answer_into(tmp_path, statement).read_text()


def test_the_script_the_diff_and_a_posted_file_pass_the_same_filter_as_the_rest(tmp_path, statement, monkeypatch):
    monkeypatch.setenv("ANY_TOKEN", "swordfish")
    text = 'go("swordfish", "/home/ada/acme/patients.csv", "https://hooks.corp.example/x")\n'
    posted = replace(statement, files=[AnswerFile("minimal.py", text, posted=True)], code=["go"], diff=text)
    report = answer_into(tmp_path, posted, text).read_text()
    assert report.count('go("<hidden>", "…/patients.csv", "<address>")') == 3
    assert (tmp_path / "minimal.py").read_text() == text
