import errno
import json
import os
from pathlib import Path

import pytest

from torchbisect.execution.own_files import OwnFiles
from torchbisect.execution.setup import forget_setups
from torchbisect.model.digest import sha256_of


def own(folder):
    return OwnFiles(folder, "test")


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".json")
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_what_bisect_wrote_is_replaced_and_removed(tmp_path):
    own(tmp_path).write("a/report.md", "old")
    assert own(tmp_path).write("a/report.md", "new") == "a/report.md"
    assert texts(tmp_path) == {"a/report.md": "new"}
    own(tmp_path).remove(".")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("written_first", [False, True], ids=["the user's", "edited"])
def test_any_other_file_stays_and_the_warning_says_where_ours_went(tmp_path, caplog, written_first):
    if written_first:
        own(tmp_path).write("patch.py", "old")
    (tmp_path / "patch.py").write_text("mine")
    for text in ("new", "newer"):
        own(tmp_path).remove(".")
        assert own(tmp_path).write("patch.py", text) == "patch_2.py"
    assert texts(tmp_path) == {"patch.py": "mine", "patch_2.py": "newer"}
    assert "patch_2.py" in caplog.text


def test_a_link_is_neither_followed_nor_replaced(tmp_path):
    (tmp_path / "report.md").symlink_to("elsewhere")
    assert own(tmp_path).write("report.md", "new") == "report_2.md"
    assert not (tmp_path / "elsewhere").exists()


def test_files_that_belong_together_move_together(tmp_path):
    (tmp_path / "minimal.py").write_text("mine")
    names = own(tmp_path).write_together({"minimal.py": "a", "minimal.data": "b"})
    assert list(names.values()) == ["minimal_2.py", "minimal_2.data"]
    own(tmp_path).write_folder("bad", {"Dockerfile": "a", "lock/x.txt": "b"})
    (tmp_path / "bad/Dockerfile").write_text("mine")
    assert own(tmp_path).write_folder("bad", {"Dockerfile": "c", "lock/x.txt": "d"}) == "bad_2"
    assert (tmp_path / "bad/lock/x.txt").read_text() == "b"


def test_a_strangers_manifest_deletes_nothing_outside_its_folder(tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "up").symlink_to("..")
    (tmp_path / "thesis").write_text("mine")
    names = ("../thesis", "up/thesis", str(tmp_path / "thesis"))
    (folder / ".bisect-test.json").write_text(json.dumps({name: [sha256_of(tmp_path / "thesis")] for name in names}))
    own(folder).remove(".")
    assert (tmp_path / "thesis").exists()


@pytest.mark.parametrize("good_writes", [0, 1])
def test_a_disk_that_fills_leaves_the_old_file_whole_and_still_ours(tmp_path, monkeypatch, good_writes):
    own(tmp_path).write("report.md", "old")
    write_bytes = Path.write_bytes
    writes = []

    def fill_up(path, data):
        writes.append(path)
        if len(writes) > good_writes:
            write_bytes(path, data[:1])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(OSError, match="No space"):
            own(tmp_path).write("report.md", "new")
    assert texts(tmp_path) == {"report.md": "old"}
    assert own(tmp_path).write("report.md", "new") == "report.md"


def test_starting_fresh_keeps_what_the_user_changed_among_a_setups_files(tmp_path):
    setup = tmp_path / f"setup-{'0' * 16}"
    setup.mkdir()
    for name in ("model.pt", "config"):
        (setup / name).write_text("made")
    OwnFiles(tmp_path, "setup").record(setup.name, {path.name: sha256_of(path) for path in setup.iterdir()})
    (setup / "config").write_text("mine")
    forget_setups(tmp_path)
    assert texts(tmp_path) == {f".bisect-kept/{setup.name}/config": "mine"}
