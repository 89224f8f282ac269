"""A change to anything that a trial could read is noticed, whoever would have read it."""

import os
import subprocess
import sys
import time

import pytest

from torchbisect.execution.log import Log
from torchbisect.execution.own_files import OwnFiles
from torchbisect.execution.reuse import survey
from torchbisect.execution.reuse.survey import Surveyor

CHANGES = {
    "edit": lambda folder: (folder / "data" / "one").write_text("2"),
    "new file": lambda folder: (folder / "data" / ".flag").touch(),
    "new folder": lambda folder: (folder / "data" / "new").mkdir(),
    "removal": lambda folder: (folder / "data" / "one").unlink(),
    "rename": lambda folder: (folder / "data" / "one").rename(folder / "data" / "two"),
    "deep edit": lambda folder: (folder / "data" / "inner" / "deep").write_text("2"),
    "edit behind a link": lambda folder: (folder / "link" / "far").write_text("2"),
    "edit in a mount": lambda folder: (folder.parent / "mount" / "file").write_text("2"),
}


@pytest.fixture(params=["near", "large folder", "large tree"])
def folder(request, tmp_path, monkeypatch):
    for name in ("scenario/data/one", "scenario/data/inner/deep", "elsewhere/far", "mount/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    (tmp_path / "scenario" / "link").symlink_to("../elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(".")
    if request.param == "large folder":
        monkeypatch.setattr(survey, "FOLDER_ENTRIES", 6)
        for number in range(7):
            (tmp_path / "scenario" / "data" / str(number)).touch()
    if request.param == "large tree":
        monkeypatch.setattr(survey, "PROJECT_ENTRIES", 2)
    time.sleep(0.03)  # What changed within a tick of the clock counts as changed afterwards.
    return tmp_path / "scenario"


def change_after(action, folder):
    surveyor = Surveyor([str(folder.parent / "mount")], ignored=[folder / "store"])
    before = surveyor.survey(folder).state
    action(folder)
    return surveyor.survey(folder, [before]).change_since(before, 60)


@pytest.mark.parametrize("change", CHANGES)
def test_every_kind_of_change_is_noticed(folder, change):
    assert change_after(CHANGES[change], folder)


def test_a_change_is_named_even_if_the_files_size_and_time_were_kept(folder):
    def edit(folder):
        before = (folder / "data" / "one").stat()
        (folder / "data" / "one").write_text("2")
        os.utime(folder / "data" / "one", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert change_after(edit, folder) == "data/one has changed"


def test_what_bisect_writes_is_no_change(folder):
    def write_results(folder):
        for results in (folder / "results" / "runs" / "repro", folder):
            with Log(results):
                OwnFiles(results, "answer").write_together({"report.md": "", "images/good/Dockerfile": ""})
        with Log(folder / "older"):
            (folder / "older" / "report.md").write_text("From a release that kept no manifest.")
        OwnFiles(folder / "site", "site").write("index.html", "")
        (folder / "store" / "environments").mkdir(parents=True)

    assert change_after(write_results, folder) == ""


def test_the_users_file_beside_a_log_counts(folder):
    with Log(folder / "data"):
        assert change_after(CHANGES["edit"], folder)


def test_a_large_folder_is_not_visited_until_there_is_something_to_reuse(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    for number in range(survey.FOLDER_ENTRIES + 1):
        (tmp_path / "data" / str(number)).touch()
    visited = []
    monkeypatch.setattr(survey, "_status", lambda path: visited.append(str(path)) or os.stat(path))
    monkeypatch.setattr(survey, "_files_taking_our_output", list)
    Surveyor().survey(tmp_path)
    assert visited == [str(tmp_path), str(tmp_path / "data")]


@pytest.mark.parametrize("redirection", ["> answer.json", "2>&1 | (exec > answer.json; touch ../ready; cat)"])
def test_a_file_that_takes_bisects_output_is_left_out(tmp_path, redirection):
    (folder := tmp_path / "scenario").mkdir()
    code = f"import pathlib, {survey.__name__} as s; print(s.Surveyor().survey(pathlib.Path.cwd()).state.digest)"
    wait = "until [ -e ../ready ]; do sleep 0.01; done;" if "ready" in redirection else ""
    empty = Surveyor().survey(folder).state.digest
    subprocess.run(["sh", "-c", f'({wait} "$0" -c "$1") {redirection}', sys.executable, code], cwd=folder, check=True)
    assert (folder / "answer.json").read_text().strip() == empty
