import os
import subprocess
import time
from contextlib import suppress

import pytest
from msgspec.structs import replace

from standins.packages import conda_package, wheel
from torchbisect.api.cache import cache
from torchbisect.environments.store.bytecode_size import adding_bytecode
from torchbisect.environments.store.space import StoreSpace
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.readers.sizes import read_size


def build_in_turn(bench, *locks):
    for lock in locks:
        bench.build(lock)
        time.sleep(0.02)


def test_the_least_recently_used_goes_with_its_download(bench, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE_LIMIT", "4.5MB")
    locks = first, second, third, fourth = [bench.lock(bench.heavy(name)) for name in ("a", "b", "c", "d")]
    build_in_turn(bench, first, second, third, first, fourth)
    assert [bench.store.has(lock) for lock in locks] == [True, False, True, True]
    assert bench.store.missing_bytes(second) > 0
    assert cache().bytes <= 4_500_000


def test_room_is_made_before_the_download_and_spares_what_the_build_needs(bench, monkeypatch):
    shared = bench.heavy("shared")
    old, new = bench.lock(shared, bench.heavy("old")), bench.lock(shared, bench.heavy("new"))
    bench.build(old)
    monkeypatch.setenv("BISECT_CACHE_LIMIT", "3.5MB")
    bench.index.fail(404, "new.*whl")
    with pytest.raises(MachineryError):
        bench.build(new)
    assert not bench.store.has(old)
    assert {name.partition("-")[0] for name in bench.left("wheels")} == {"shared"}


def test_an_environment_larger_than_the_limit_is_built_and_goes_after_use(bench, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE_LIMIT", "100kB")
    with bench.store.use(bench.lock(bench.heavy("one"))) as environment:
        assert (bench.site(environment) / "one/data").exists()
    assert "BISECT_CACHE_LIMIT" in bench.said[0]
    assert cache().bytes == 0


def test_sizes_agree_with_du_even_after_a_download_is_replaced(bench):
    shared = bench.heavy("shared", 3_000_000)
    build_in_turn(bench, bench.lock(shared), bench.lock(shared, bench.heavy("one")))
    next(bench.root.glob("wheels/shared-*/shared/__init__.py")).unlink()
    bench.build(bench.lock(shared, bench.heavy("two")))
    listing = subprocess.check_output(["du", "-scB1", "environments", "wheels"], cwd=bench.root)
    assert cache().bytes == pytest.approx(int(listing.split()[-2]), rel=0.02)


def keep_bytecode(folder, name):
    compiled = folder / "__pycache__" / "python" / name
    compiled.parent.mkdir(parents=True, exist_ok=True)
    compiled.write_bytes(os.urandom(1_000_000))
    return compiled


def test_a_wheels_bytecode_counts_once_and_not_as_unused_even_if_adding_it_was_interrupted(bench):
    lock = bench.lock(bench.heavy("one"))
    environment = bench.build(lock, lambda _: None)
    [folder] = bench.root.glob("wheels/one-*/")
    before = cache().bytes
    with adding_bytecode([folder]):
        compiled = keep_bytecode(folder, "first.pyc")
    with bench.store.adding_to(lock):
        os.link(compiled, environment.bytecode / "first.pyc")
    assert cache().bytes - before == pytest.approx(1_000_000, rel=0.05)

    with suppress(KeyboardInterrupt), adding_bytecode([folder]):
        keep_bytecode(folder, "second.pyc")
        raise KeyboardInterrupt
    assert cache().bytes - before == pytest.approx(2_000_000, rel=0.05)
    assert cache().unused_download_bytes == 0


def test_bytecode_that_fills_the_store_is_evicted_with_its_wheel(bench, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE_LIMIT", "3.5MB")
    old, new = bench.lock(bench.heavy("old")), bench.lock(bench.heavy("new"))
    bench.build(old)
    [folder] = bench.root.glob("wheels/old-*/")
    with adding_bytecode([folder]):
        keep_bytecode(folder, "first.pyc")
    bench.build(new)
    assert (bench.store.has(old), folder.exists(), bench.store.has(new)) == (False, False, True)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_the_default_limit_stays_put_as_the_store_fills(bench, small_disk, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(small_disk))
    bench.store, before = bench.open(small_disk), cache().limit_bytes
    build_in_turn(bench, *(bench.lock(bench.heavy(f"wheel{number}")) for number in range(12)))
    assert before == 4 << 20
    assert cache().limit_bytes == pytest.approx(before, rel=0.02)
    assert 2_000_000 < cache().bytes <= before


def test_a_disk_that_fills_during_a_build_is_explained_and_left_clean(bench, small_disk):
    bench.store = bench.open(small_disk)
    with pytest.raises(MachineryError, match="is full"):
        bench.build(bench.lock(wheel("one", "1.0", {"zeros": bytes(20_000_000)})))
    assert os.listdir(small_disk / "environments") + os.listdir(small_disk / "wheels") == []


def test_a_disk_that_fills_during_a_conda_build_is_explained_and_left_clean(bench, conda_lock, own_channel, small_disk):
    lock = conda_lock(conda_package("one", "1.0", {"zeros": bytes(20_000_000)}))
    with pytest.raises(MachineryError, match="is full"), bench.open(small_disk, channels=(own_channel.url,)).use(lock):
        pass
    assert os.listdir(small_disk / "environments") + list(small_disk.glob("conda/*one*")) == []


def test_what_the_first_import_wrote_to_a_full_disk_is_not_kept(bench, small_disk):
    def finish(environment):
        # A file system keeps some blocks for root, so the seal may fit where a container's files did not.
        (environment.bytecode / "one.pyc").write_bytes(bytes(StoreSpace(small_disk).free() - 50_000))

    bench.store = bench.open(small_disk)
    with pytest.raises(MachineryError, match="is full"):
        bench.build(bench.lock(wheel("one", "1.0")), finish)
    assert os.listdir(small_disk / "environments") == []


def test_what_cannot_fit_on_the_disk_is_refused_before_the_download(bench):
    lock = bench.lock(bench.heavy("one"))
    with pytest.raises(MachineryError, match="needs about"):
        bench.build(replace(lock, packages=(replace(lock.packages[0], size=10**18),)))
    assert bench.index.downloads() == []


def test_folders_that_are_not_the_stores_own_are_never_removed(bench):
    theirs = [bench.root / name for name in ("conda/envs", "conda/.git", "wheels/mine", "environments/mine")]
    for folder in theirs:
        folder.mkdir(parents=True)
    bench.build(bench.lock(bench.heavy("one")))
    StoreSpace(bench.root).prune(0)
    assert all(folder.is_dir() for folder in theirs)


@pytest.mark.parametrize(("text", "size"), [("45GB", 45e9), (" 1.5 g ", 1.5e9), ("2MiB", 2 << 20), ("0", 0), ("7b", 7)])
def test_a_size_is_read(text, size):
    assert read_size(text, "--keep") == size


@pytest.mark.parametrize("text", ["45", "-1GB", "GB", "1e9", "50%", "4,5GB", "nan", "9" * 400 + "GB"])
def test_what_is_not_plainly_a_size_is_refused_before_any_work(bench, monkeypatch, text):
    monkeypatch.setenv("BISECT_CACHE_LIMIT", text)
    with pytest.raises(InputError, match="BISECT_CACHE_LIMIT"):
        bench.open()


def test_the_command_lists_and_prunes_all_but_what_is_in_use(bench, bisect):
    locks = old, recent, busy = [bench.lock(bench.heavy(name)) for name in ("old", "recent", "busy")]
    variables = {"BISECT_CACHE": bench.root}
    build_in_turn(bench, busy, old, recent)
    with bench.store.use(busy):
        listed = bisect("cache", "--json", env=variables).json["environments"]
        assert [(row["id"], row["in_use"]) for row in listed] == [(busy.id, True), (recent.id, False), (old.id, False)]
        assert "Freed 1 MB" in bisect("cache", "prune", "--keep", "2.5MB", env=variables).stdout
        assert [bench.store.has(lock) for lock in locks] == [False, True, True]
        assert len(bisect("cache", "prune", "--json", env=variables).json["environments"]) == 1
    cache("prune")
    assert bench.left("environments") + bench.left("wheels") == []


def test_the_command_leaves_a_missing_store_missing_and_refuses_keep_without_prune(bench):
    assert cache("prune").bytes == 0
    with pytest.raises(InputError, match="goes with prune"):
        cache(keep="1GB")
    assert not (bench.root / "locks").exists()
