import io
import os
import tarfile
from pathlib import PurePosixPath

import pytest

from torchbisect.model.errors import MachineryError
from torchbisect.runtimes.base.archive import file_member, layer_of, link_member


def layer(folder, *names, under="/opt"):
    return layer_of(file_member(PurePosixPath(under, name), folder / name, (folder / name).stat()) for name in names)


def opened(archive):
    return tarfile.open(fileobj=io.BytesIO(b"".join(archive.chunks())))


@pytest.mark.parametrize("size", [0, 1, 512, (1 << 20) - 512, 1 << 20, (3 << 20) + 7])
def test_an_archive_has_the_size_and_the_files_that_it_promised(tmp_path, size):
    name, data = "é " + "n" * 200, os.urandom(size)
    (tmp_path / name).write_bytes(data)
    archive = layer(tmp_path, name)
    assert all(archive.chunks())
    assert sum(map(len, archive.chunks())) == archive.size
    with opened(archive) as read:
        assert read.extractfile(f"opt/{name}").read() == data


def test_a_digest_depends_on_content_and_not_on_age_umask_or_order(tmp_path):
    for name in ("a.so", "b.so"):
        (tmp_path / name).write_text(name)
    before = layer(tmp_path, "a.so", "b.so").digest
    os.utime(tmp_path / "a.so", (1, 1))
    (tmp_path / "a.so").chmod(0o600)
    assert layer(tmp_path, "b.so", "a.so").digest == before
    (tmp_path / "a.so").write_text("A.so")
    assert layer(tmp_path, "a.so", "b.so").digest != before


def test_a_source_keeps_the_age_that_its_bytecode_expects(tmp_path):
    (tmp_path / "a.py").touch()
    os.utime(tmp_path / "a.py", (1234.9, 1234.9))
    with opened(layer(tmp_path, "a.py")) as read:
        assert read.getmember("opt/a.py").mtime == 1234


def test_a_store_under_tmp_leaves_that_folder_open_to_all():
    with opened(layer_of([link_member(PurePosixPath("/tmp/store/prefix"), "/opt")])) as read:
        assert [(entry.name, entry.mode) for entry in read][:2] == [("tmp", 0o1777), ("tmp/store", 0o755)]


@pytest.mark.parametrize("damage", [lambda file: file.write_text("longer"), lambda file: file.unlink()])
def test_a_file_that_changes_or_goes_stops_the_bake(tmp_path, damage):
    (tmp_path / "a").write_text("a")
    archive = layer(tmp_path, "a")
    damage(tmp_path / "a")
    with pytest.raises(MachineryError, match=str(tmp_path / "a")):
        list(archive.chunks())
