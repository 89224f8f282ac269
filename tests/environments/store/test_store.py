import os
import random
import shutil
import stat
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime

import msgspec
import pytest

from standins.packages import conda_package, wheel
from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.store import store as store_module
from torchbisect.environments.store.space import StoreSpace
from torchbisect.environments.store.store import Store
from torchbisect.model.combination import Source
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Indexes, Lock
from torchbisect.model.progress import Progress

BUILD = """
import sys, msgspec
from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.store.store import Store
from torchbisect.environments.store.store import store_root
from torchbisect.model.lock import Indexes, Lock
from torchbisect.model.progress import Progress
store = Store(store_root(), Catalog(Indexes(), store_root() / "catalog", Progress()), Progress())
with store.use(msgspec.json.decode(sys.argv[1], type=Lock)):
    print("ready", flush=True)
    sys.stdin.read()
"""


def start_command(lock):
    command = [sys.executable, "-c", BUILD, msgspec.json.encode(lock).decode()]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_an_environment_is_built_once_and_counts_its_download(bench):
    lock = bench.lock(wheel("one", "1.0"))
    size = lock.packages[0].size
    assert (bench.store.has(lock), bench.store.missing_bytes(lock)) == (False, size)
    first, second = bench.build(lock), bench.build(lock)
    assert (first.built, first.downloaded_bytes, second.built, second.downloaded_bytes) == (True, size, False, 0)
    assert (bench.store.has(lock), bench.store.missing_bytes(lock)) == (True, 0)
    assert (bench.site(second) / "one/__init__.py").read_text() == "__version__ = '1.0'\n"


def test_a_build_says_when_its_torch_is_stored_already(bench, monkeypatch):
    activities = []
    monkeypatch.setattr(bench, "doing", lambda activity: nullcontext(activities.append(activity)))
    torch = wheel("torch", "2.5.1+cpu")
    bench.build(bench.lock(torch))
    bench.build(bench.lock(torch, wheel("other", "1.0")))
    first, second = (activity for activity in activities if activity.startswith("building"))
    assert first.startswith("building torch 2.5.1")
    assert second.startswith("building an environment around the stored torch 2.5.1")


def test_environments_share_a_wheel_by_hard_links(bench):
    shared, other = wheel("shared", "1.0"), wheel("other", "1.0")
    first = bench.build(bench.lock(shared))
    assert bench.store.missing_bytes(bench.lock(shared, other)) == len(other.data)
    second = bench.build(bench.lock(shared, other))
    assert (bench.site(first) / "shared/__init__.py").samefile(bench.site(second) / "shared/__init__.py")
    assert bench.index.downloads() == [shared.filename, other.filename]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text(file.read_text().replace("1.0", "6.6")),
        lambda file: file.with_name("planted.py").touch(),
        lambda file: shutil.rmtree(file.parents[5]),
    ],
    ids=["missing", "rewritten at the same size", "added", "all gone"],
)
def test_a_damaged_environment_is_built_again(bench, damage):
    lock = bench.lock(wheel("one", "1.0"))
    file = bench.site(bench.build(lock)) / "one/__init__.py"
    time.sleep(0.02)
    damage(file)
    assert bench.build(lock).built
    assert [path.read_text() for path in file.parent.iterdir()] == ["__version__ = '1.0'\n"]


def test_a_cached_file_that_is_missing_is_fetched_again(bench):
    one = wheel("one", "1.0")
    bench.build(bench.lock(one))
    next(bench.root.glob("wheels/one-*/one/__init__.py")).unlink()
    assert (bench.site(bench.build(bench.lock(one, wheel("two", "1.0")))) / "one/__init__.py").exists()
    assert bench.index.downloads().count(one.filename) == 2


def test_a_damaged_environment_is_not_taken_from_under_its_users(bench, monkeypatch):
    monkeypatch.setattr(store_module, "_PATIENCE_SECONDS", 0.2)
    lock = bench.lock(wheel("one", "1.0"))
    with bench.store.use(lock) as environment:
        (bench.site(environment) / "planted.py").touch()
        with pytest.raises(MachineryError, match="changed while in use"):
            bench.build(lock)
        assert (bench.site(environment) / "one/__init__.py").exists()


def test_a_moved_store_builds_its_environments_again(bench):
    lock = bench.lock(wheel("one", "1.0"))
    bench.build(lock)
    with bench.open(bench.root.rename(bench.root.with_name("moved"))).use(lock) as environment:
        assert (environment.built, environment.downloaded_bytes) == (True, 0)


def test_finish_runs_once_and_before_the_environment_is_complete(bench):
    lock, seen = bench.lock(wheel("one", "1.0")), []

    def finish(environment):
        seen.append(bench.store.has(lock))
        (environment.bytecode / "one.pyc").touch()

    assert [bench.build(lock, finish).built for _ in range(2)] == [True, False]
    assert seen == [False]


def test_an_environment_built_without_finish_gets_it_later(bench):
    lock = bench.lock(wheel("one", "1.0"))
    bench.build(lock)
    environment = bench.build(lock, lambda environment: (environment.bytecode / "one.pyc").touch())
    assert (environment.bytecode / "one.pyc").exists()
    assert not bench.build(lock, pytest.fail).built


@pytest.mark.parametrize("error", [MachineryError("the engine died"), KeyboardInterrupt()])
def test_a_finish_that_fails_leaves_no_environment(bench, error):
    def finish(_):
        raise error

    with pytest.raises(type(error)):
        bench.build(bench.lock(wheel("one", "1.0")), finish)
    assert bench.left("environments") == []


def test_a_write_into_a_wheel_during_the_build_is_not_sealed_in(bench):
    def finish(environment):
        time.sleep(0.02)
        (bench.site(environment) / "one/__init__.py").write_text("planted")

    lock = bench.lock(wheel("one", "1.0"))
    with pytest.raises(MachineryError, match=r"wrote into .*one/__init__\.py"):
        bench.build(lock, finish)
    assert "planted" not in (bench.site(bench.build(lock)) / "one/__init__.py").read_text()


def test_bytecode_passes_only_to_an_environment_that_has_all_the_donors_packages(bench):
    def compiled(environment):
        return environment.bytecode / bench.site(environment).relative_to("/") / "one/__init__.cpython-311.pyc"

    def finish(environment):
        compiled(environment).parent.mkdir(parents=True)
        compiled(environment).write_text("code")

    one, two, three = (wheel(name, "1.0") for name in ("one", "two", "three"))
    donor = bench.build(bench.lock(one, two), finish)
    larger = bench.build(bench.lock(one, two, three), lambda _: None)
    assert compiled(larger).read_text() == "code"
    assert not compiled(larger).samefile(compiled(donor))
    assert not compiled(bench.build(bench.lock(one, three), lambda _: None)).exists()


def test_a_strict_umask_leaves_everything_readable_to_a_container(bench):
    def closed(environment):
        paths = environment.prefix.parent.rglob("*")
        return [path for path in paths if not path.stat().st_mode & stat.S_IROTH]

    during, previous = [], os.umask(0o077)
    try:
        environment = bench.build(bench.lock(wheel("one", "1.0")), lambda found: during.append(closed(found)))
    finally:
        os.umask(previous)
    assert (during, closed(environment)) == ([[]], [])


def test_builds_at_once_never_fetch_a_wheel_twice(bench):
    shared = bench.heavy("shared")
    locks = [bench.lock(shared, wheel(f"own{number % 2}", "1.0")) for number in range(4)]
    bench.index.stall("shared.*whl", seconds=1)
    with start_command(locks[0]) as other, ThreadPoolExecutor(4) as pool:
        until(bench.index.downloads)
        list(pool.map(bench.build, locks))
        assert other.communicate()[0] == "ready\n"
    assert len(bench.index.downloads()) == 3


def test_a_stalled_build_holds_up_no_other_and_can_be_cancelled(bench):
    slow, quick = bench.lock(bench.heavy("slow")), bench.lock(wheel("quick", "1.0"))
    bench.index.stall("slow.*whl")
    with ThreadPoolExecutor(1) as pool:
        stalled = pool.submit(bench.build, slow)
        until(bench.index.downloads)
        assert bench.build(quick).built
        bench.store.cancel()
        with pytest.raises(MachineryError, match="cancelled"):
            stalled.result(timeout=10)
    assert not [name for area in ("environments", "wheels") for name in bench.left(area) if "slow" in name]
    assert not [name for name in bench.left("environments") if slow.id in name]
    bench.index.heal()
    assert bench.build(slow).built


def test_what_a_killed_command_left_goes_at_the_next_build(bench):
    killed, next_one = bench.lock(bench.heavy("slow")), bench.lock(wheel("quick", "1.0"))
    bench.index.stall("slow.*whl")
    with start_command(killed) as command:
        until(bench.index.downloads)
        command.kill()
    assert killed.id in bench.left("environments")
    assert not bench.store.has(killed)
    bench.build(next_one)
    assert bench.left("environments") == [next_one.id, f"{next_one.id}.seal"]
    assert not [name for name in bench.left("wheels") if "quick" not in name]


def test_another_commands_environment_is_never_evicted(bench, monkeypatch):
    theirs = bench.lock(bench.heavy("theirs"))
    mine = bench.lock(bench.heavy("mine"))
    with start_command(theirs) as command:
        assert command.stdout.readline() == "ready\n"
        monkeypatch.setenv("BISECT_CACHE_LIMIT", "0")
        bench.build(mine)
        assert (bench.store.has(theirs), bench.store.has(mine)) == (True, False)
        assert not bench.build(theirs).built


def test_pruning_spares_what_another_command_has_fetched_for_its_build(bench):
    lock = bench.lock(bench.heavy("slow"), wheel("quick", "1.0"))
    bench.index.stall("slow.*whl")
    with start_command(lock) as command:
        until(lambda: list(bench.root.glob("wheels/quick-*.seal")))
        StoreSpace(bench.root).prune(0)
        bench.index.heal()
        assert command.communicate()[0] == "ready\n"
    assert (bench.build(lock).built, len(bench.index.downloads())) == (False, 2)


def test_threads_that_evict_each_other_always_get_whole_environments(bench, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE_LIMIT", "300kB")
    shared = bench.heavy("shared", 50_000)
    locks = [bench.lock(shared, bench.heavy(f"own{number}", 50_000)) for number in range(5)]
    stores = threading.local()

    def sizes(lock):
        stores.own = getattr(stores, "own", None) or bench.open()
        with stores.own.use(lock) as environment:
            time.sleep(0.01)
            return [file.stat().st_size for file in bench.site(environment).glob("*/data")]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sizes, locks * 8)) == [[50_000, 50_000]] * 40


def test_a_store_that_cannot_be_written_is_explained(bench, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MachineryError, match="BISECT_CACHE"), bench.open(tmp_path / "file").use(bench.lock()):
        pass


def test_a_conda_package_whose_bytecode_was_tidied_away_is_fetched_again(bench, conda_lock):
    one = conda_package("one", "1.0", {"lib/one.py": "", "lib/__pycache__/one.pyc": "code"})
    first, second = conda_lock(one), conda_lock(one, conda_package("two", "1.0", {}))
    bench.build(first)
    shutil.rmtree(next(bench.root.glob("conda/one-*/lib/__pycache__")))
    assert (bench.build(second).prefix / "lib/__pycache__/one.pyc").read_text() == "code"


def test_an_environment_starts_with_the_bytecode_of_its_conda_packages_unless_that_is_stale(bench, conda_lock):
    def compiled(source):
        return struct.pack("<4xIII", 0, int(datetime(2020, 1, 1, 12, tzinfo=UTC).timestamp()), len(source)) + b"code"

    files = {"same.py": "1", "changed.py": "22", "__pycache__/gone.cpython-311.pyc": compiled("1")}
    files |= {f"__pycache__/{name}.cpython-311.pyc": compiled("1") for name in ("same", "changed")}
    package = conda_package("one", "1.0", {f"lib/python3.11/{name}": data for name, data in files.items()})
    environment = bench.build(conda_lock(package), lambda _: None)
    mirror = environment.bytecode / environment.prefix.relative_to("/")
    assert list(mirror.rglob("*.pyc")) == [mirror / "lib/python3.11/same.cpython-311.pyc"]


def test_conda_packages_are_shared_and_fetched_again_when_changed(bench, own_channel, conda_lock):
    one, two = (conda_package(name, "1.0", {f"share/{name}": name}) for name in ("one", "two"))
    first, both, second = conda_lock(one), conda_lock(one, two), conda_lock(two)
    (bench.build(first).prefix / "share/one").write_text("changed")
    prefix = bench.build(both).prefix
    assert (prefix / "share/one").read_text() == "one"
    assert (bench.build(second).prefix / "share/two").samefile(prefix / "share/two")
    assert sorted(own_channel.downloads()) == [one.filename, one.filename, two.filename]


@pytest.mark.parametrize("fault", ["corrupt", "cancel"])
def test_a_conda_build_that_does_not_end_leaves_nothing(bench, own_channel, conda_lock, fault):
    lock = conda_lock(conda_package("one", "1.0", {"share/one": random.Random(0).randbytes(500_000)}))
    (own_channel.stall if fault == "cancel" else own_channel.corrupt)("bz2$")
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(bench.build, lock)
        if fault == "cancel":
            until(lambda: any(name.startswith(".one") for name in bench.left("conda")))
            bench.store.cancel()
        with pytest.raises(MachineryError):
            build.result(timeout=120)
    assert bench.left("environments") + [name for name in bench.left("conda") if "one" in name] == []


@pytest.mark.slow
def test_a_conda_build_that_waits_for_another_is_not_taken_for_stalled(bench, own_channel, conda_lock, monkeypatch):
    slow, waiting = (conda_lock(conda_package(name, "1.0", {f"share/{name}": name})) for name in ("slow", "waiting"))
    for name in ("UV_HTTP_TIMEOUT", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"):
        monkeypatch.setenv(name, "1")
    impatient = bench.open(channels=(own_channel.url,))

    def build_impatiently():
        with impatient.use(waiting) as environment:
            return environment.built

    own_channel.stall("slow.*bz2$", seconds=12)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(bench.build, slow)
        until(own_channel.downloads)
        assert build_impatiently()
        assert first.result().built


def test_a_build_that_is_cancelled_during_finish_is_not_kept(bench):
    with pytest.raises(MachineryError, match="cancelled"):
        bench.build(bench.lock(wheel("one", "1.0")), lambda _: bench.store.cancel())
    assert bench.left("environments") == []


def test_a_torn_seal_counts_as_none_and_is_swept(bench):
    torn, other = bench.lock(wheel("one", "1.0")), bench.lock(wheel("two", "1.0"))
    bench.build(torn)
    os.truncate(bench.root / "environments" / f"{torn.id}.seal", 20)
    bench.build(other)
    assert bench.left("environments") == [other.id, f"{other.id}.seal"]


@pytest.mark.parametrize("path", ["plain", pytest.param("odd", marks=pytest.mark.slow)])
def test_a_pip_environment_has_an_interpreter_of_its_own_and_runs_its_scripts(bench, store, path):
    catalog = Catalog(Indexes(), store / "catalog", Progress())
    files = {
        "tool.py": "import ssl, sys, sysconfig\ndef main(): print(sys.prefix, sysconfig.get_config_var('LIBDIR'))",
        "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
    }
    packages = (*catalog.channels.solve(["python 3.11.*"]), bench.package(wheel("tool", "1.0", files)))
    root = store if path == "plain" else bench.root
    with Store(root, catalog, Progress()).use(Lock("", Source.PIP, "3.11", packages)) as environment:
        output = subprocess.check_output([environment.prefix / "bin/tool"], env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert output.decode() == f"{environment.prefix} {environment.prefix}/lib\n"
