import os
import threading
from pathlib import Path

import pytest

from locking import age, whole_channel
from standins.channel import Channel
from standins.packages import conda_package
from torchbisect.model.errors import InputError, MachineryError, UnbuildableError
from torchbisect.model.lock import Kind, Package
from torchbisect.pytorch.packages import cuda_of_build


@pytest.fixture
def served():
    with whole_channel() as channel:
        script = {"bin/.tool-post-link.sh": 'touch "$PREFIX/ran"\n', "share/tool": "hello"}
        channel.add(conda_package("tool", "1.0", script))
        yield channel


def test_an_install_links_files_runs_no_script_and_works_again_offline(open_catalog, served, tmp_path):
    url = served.demand("me", "s3cret")
    catalog = open_catalog(cache=tmp_path / "cache", channels=(url,))
    packages = catalog.channels.solve(["tool"])
    catalog.channels.install(packages, tmp_path / "one", tmp_path / "packages")
    assert (tmp_path / "one/share/tool").read_text() == "hello"
    assert not (tmp_path / "one/ran").exists()
    assert catalog.index.http.fetch(catalog.locate(packages[0]), {}).ok
    served.requests.clear()
    offline = open_catalog(cache=tmp_path / "cache", channels=(url,), offline=True)
    offline.channels.install(packages, tmp_path / "two", tmp_path / "packages")
    assert (tmp_path / "two/share/tool").samefile(tmp_path / "one/share/tool")
    with pytest.raises(MachineryError, match="--offline"):
        offline.channels.install(packages, tmp_path / "three", tmp_path / "empty")
    assert served.requests == []
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_file_with_another_hash_is_refused(open_catalog, served, tmp_path):
    catalog = open_catalog(channels=(served.url,))
    packages = catalog.channels.solve(["tool"])
    impostor = conda_package("tool", "1.0", {"share/tool": "other"})
    served.packages[-1] = type(impostor)(impostor.filename, impostor.data, served.packages[-1].record)
    with pytest.raises(MachineryError):
        catalog.channels.install(packages, tmp_path / "prefix", tmp_path / "packages")
    assert not (tmp_path / "prefix/share/tool").exists()


def test_a_stalled_download_is_tried_again_and_can_be_stopped(open_catalog, served, tmp_path, monkeypatch):
    catalog = open_catalog(channels=(served.url,))
    packages, stop = catalog.channels.solve(["tool"]), threading.Event()
    served.stall("bz2$")
    threading.Timer(1, stop.set).start()
    with pytest.raises(MachineryError, match="Stopped"):
        catalog.channels.install(packages, tmp_path / "prefix", tmp_path / "packages", stop)
    served.heal()
    served.stall("bz2$", times=1)
    monkeypatch.setenv("PIP_TIMEOUT", "2")
    open_catalog(channels=(served.url,)).channels.install(packages, tmp_path / "prefix", tmp_path / "packages")
    assert (tmp_path / "prefix/share/tool").exists()


def test_old_repodata_serves_when_the_channel_fails(open_catalog, served, tmp_path):
    open_catalog(cache=tmp_path, channels=(served.url,)).channels.solve(["tool"])
    age(tmp_path, 0.5)
    served.fail(400)
    catalog = open_catalog(cache=tmp_path, channels=(served.url,))
    assert catalog.channels.solve(["six <1.17"])[-1].version == "1.16.0"
    assert sum("as it was cached" in sentence for sentence in catalog.progress.sentences) == 1
    for offline in (False, True):
        with pytest.raises(MachineryError, match="conda channel"):
            open_catalog(cache=tmp_path / "empty", channels=(served.url,), offline=offline).channels.solve(["tool"])


def test_a_channels_name_follows_the_alias(open_catalog):
    catalog = open_catalog(channels=("standins",))
    assert catalog.channels.solve(["python 3.10.*"])[0].version == "3.10.4"
    with pytest.raises(UnbuildableError, match="nothing-such"):
        catalog.channels.solve(["nothing-such"])


def test_a_folder_that_is_no_channel_is_refused(open_catalog, tmp_path):
    with pytest.raises(InputError, match="is not a conda channel"):
        open_catalog(channels=(str(tmp_path),)).channels.solve(["python"])


@pytest.mark.parametrize(
    ("label", "cuda"),
    [
        ("cuda92py37h1_1", "9.2"),
        ("cuda112py39h4de5995_1", "11.2"),
        ("cuda129_mkl_py313_h623d66f_303", "12.9"),
        ("py3.7_cuda10.1.243_cudnn7.6.3_0", "10.1"),
        ("2.1.0+cu118", "11.8"),
        ("cpu_mkl_py311_he84fd7d_117", None),
    ],
)
def test_a_builds_name_tells_its_cuda(label, cuda):
    assert cuda_of_build(label) == cuda


def test_a_channels_token_is_sent_and_never_stored(open_catalog, served, tmp_path, monkeypatch):
    content = served.content
    monkeypatch.setattr(
        served, "content", lambda path, accept: content(path[9:], accept) if path.startswith("/t/s3cret/") else None
    )
    catalog = open_catalog(cache=tmp_path / "cache", channels=(f"{served.root}/t/s3cret/standins",))
    packages = catalog.channels.solve(["tool"])
    catalog.channels.install(packages, tmp_path / "prefix", tmp_path / "packages")
    address = catalog.locate(packages[0])
    assert ("s3cret" in address, catalog.index.http.fetch(address, {}).ok) == (False, True)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_refusal_and_a_cut_that_pass_are_retried(open_catalog, served, tmp_path):
    catalog = open_catalog(channels=(served.url,))
    packages = catalog.channels.solve(["tool"])
    served.fail(429, "bz2$", times=1)
    served.cut("bz2$", times=1)
    catalog.channels.install(packages, tmp_path / "prefix", tmp_path / "packages")
    assert (tmp_path / "prefix/share/tool").read_text() == "hello"


@pytest.mark.parametrize("sharded", [False, True])
def test_cached_repodata_that_is_damaged_is_fetched_again(open_catalog, served, tmp_path, sharded):
    served.sharded = sharded
    catalog = open_catalog(cache=tmp_path, channels=(served.url,))
    packages = catalog.channels.solve(["tool"])
    assert bool(list(tmp_path.rglob("*.msgpack"))) == sharded
    for file in filter(Path.is_file, (tmp_path / "repodata").rglob("*")):
        os.truncate(file, file.stat().st_size // 2)
    assert catalog.channels.solve(["tool"]) == packages


def test_an_earlier_channel_wins_however_the_later_is_spelt(open_catalog, served):
    with Channel([conda_package("tool", "2.0", {})]) as later:
        catalog = open_catalog(channels=(served.url, later.url.replace("/standins", "/./standins")))
        assert [record.version for record in catalog.channels.records("tool")] == ["1.0"]


def test_a_file_that_was_withdrawn_is_not_blamed_on_the_network(open_catalog, served, tmp_path):
    withdrawn = Package("tool", "0.9", Kind.CONDA, "tool-0.9-0.tar.bz2")
    with pytest.raises(MachineryError, match=r"^No channel has the locked file tool-0\.9.* --fresh"):
        open_catalog(channels=(served.url,)).channels.install([withdrawn], tmp_path / "prefix", tmp_path / "packages")
