"""Fetching a torch wheel in pieces."""

import io
import random
import threading
import time
import zipfile
from dataclasses import replace as changed

import pytest
from msgspec.structs import replace

from standins.packages import wheel
from torchbisect.environments.store.contents import read_contents
from torchbisect.environments.store.space import StoreSpace
from torchbisect.model.errors import MachineryError, UnbuildableError
from torchbisect.pytorch.lean.form import lean
from torchbisect.pytorch.lean.proof import FAILED_PROOF

CPU, GPU, HEADER = "torch/lib/libtorch_cpu.so", "torch/lib/libtorch_cuda.so", "torch/include/a.h"
SIZES = {"torch/a.py": 100, HEADER: 300_000, CPU: 5_000_000, GPU: 8_000_000, "torch/z.py": 100}
FILES = {name: random.Random(name).randbytes(size) for name, size in SIZES.items()}


def torch(version="2.9.9", files=FILES):
    return wheel("torch", version, files, tag="cp311-cp311-linux_x86_64")


def locks(bench, built=None):
    full = replace(bench.lock(built or torch()), cuda="12.8")
    return lean(full, compiles=False), full


def installed(bench, environment):
    site = bench.site(environment)
    return {name for name, content in FILES.items() if (site / name).exists() and (site / name).read_bytes() == content}


def ranges(bench):
    return [span for _, path, span in bench.index.requests if span and path.endswith(".whl")]


def with_a_wrong_record(built):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(built.data)) as old, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"cpu.so,sha256=", b"cpu.so,sha256=A"))
    return changed(built, data=buffer.getvalue())


def test_a_lean_environment_fetches_only_the_cpus_files_in_few_ranges(bench):
    light, _ = locks(bench)
    bench.index.ranges_from_end = False
    assert 0 < bench.store.missing_bytes(light) <= len(torch().data) / 2
    environment = bench.build(light)
    assert installed(bench, environment) == set(FILES) - {GPU, HEADER}
    assert sorted(path.name for path in bench.site(environment).iterdir()) == ["torch", "torch-2.9.9.dist-info"]
    assert SIZES[CPU] < environment.downloaded_bytes < SIZES[CPU] + 10_000
    assert (bench.index.downloads(), len(ranges(bench)), bench.store.missing_bytes(light)) == ([], 5, 0)


def test_a_scenario_that_compiles_adds_only_the_headers(bench):
    light, full = locks(bench)
    bench.build(light)
    environment = bench.build(lean(full, compiles=True))
    assert installed(bench, environment) == set(FILES) - {GPU}
    assert SIZES[HEADER] < environment.downloaded_bytes < SIZES[HEADER] + 10_000


def test_the_full_environment_then_fetches_the_rest_and_shares_the_files(bench):
    light, full = locks(bench)
    first = bench.build(light)
    before = read_contents(bench.root).bytes
    assert bench.store.missing_bytes(full) < len(torch().data)
    second = bench.build(full)
    assert installed(bench, second) == set(FILES)
    assert (first.downloaded_bytes + second.downloaded_bytes, bench.index.downloads()) == (len(torch().data), [])
    assert (bench.site(first) / CPU).samefile(bench.site(second) / CPU)
    assert 0 < read_contents(bench.root).bytes - before - SIZES[GPU] - SIZES[HEADER] < 200_000
    StoreSpace(bench.root).prune(0)
    assert bench.left("wheels") == []


def test_a_full_environment_keeps_nothing_that_is_not_the_locked_wheels(bench):
    light, full = locks(bench)
    other = torch(files=FILES | {"torch/a.py": random.Random(1).randbytes(100)})
    serve = bench.index.content
    bench.index.content = lambda path, accept: ("", other.data) if path.endswith(".whl") else serve(path, accept)
    assert "torch/a.py" not in installed(bench, bench.build(light))
    bench.index.content = serve
    assert installed(bench, bench.build(full)) == set(FILES)


def test_a_lean_environment_after_the_full_one_fetches_nothing(bench):
    light, full = locks(bench)
    bench.build(full)
    environment = bench.build(light)
    assert (installed(bench, environment), environment.downloaded_bytes) == (set(FILES) - {GPU, HEADER}, 0)
    assert ranges(bench) == []


def test_an_index_without_ranges_gives_the_same_files_out_of_the_whole_wheel(bench):
    light, _ = locks(bench)
    bench.index.ranges = False
    assert installed(bench, bench.build(light)) == set(FILES) - {GPU, HEADER}
    assert (bench.index.downloads(), len(bench.left("wheels"))) == ([torch().filename], 2)


def test_a_wheel_in_a_folder_is_unpacked_whole(bench, tmp_path):
    light, _ = locks(bench)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / torch().filename).write_bytes(torch().data)
    bench.store = bench.open(find_links=(str(tmp_path / "links"),), offline=True)
    assert installed(bench, bench.build(light)) == set(FILES) - {GPU, HEADER}


def test_a_range_that_breaks_off_is_continued(bench):
    light, _ = locks(bench)
    serve = bench.index.content

    def cut_after_the_directory(path, accept):
        if len(ranges(bench)) == 2:
            bench.index.cut(r"\.whl$", times=3)
        return serve(path, accept)

    bench.index.content = cut_after_the_directory
    assert installed(bench, bench.build(light)) == set(FILES) - {GPU, HEADER}
    assert (bench.index.downloads(), len(ranges(bench))) == ([], 8)


def test_a_stalled_range_can_be_cancelled_and_leaves_nothing(bench):
    light, _ = locks(bench)
    serve = bench.index.content

    def stall_after_the_directory(path, accept):
        if len(ranges(bench)) == 2:
            bench.index.stall(r"\.whl$")
        return serve(path, accept)

    def cancel():
        while len(ranges(bench)) < 5:
            time.sleep(0.01)
        bench.store.cancel()

    bench.index.content = stall_after_the_directory
    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(MachineryError, match="cancelled"):
        bench.build(light)
    assert bench.left("wheels") == []


def test_a_file_with_a_bad_crc_is_never_installed(bench):
    light, _ = locks(bench)
    data, serve = torch().data, bench.index.content
    damaged = data[:2_000_000] + bytes([data[2_000_000] ^ 1]) + data[2_000_001:]
    bench.index.content = lambda path, accept: ("", damaged) if path.endswith(".whl") else serve(path, accept)
    with pytest.raises(MachineryError, match="sha256"):
        bench.build(light)
    assert (bench.left("wheels"), len(bench.said)) == ([], 1)


@pytest.mark.parametrize(("version", "whole"), [("2.9.9", 1), ("1.9.9", 0)])
def test_a_wrong_hash_in_record_is_settled_by_the_whole_wheel_unless_torch_1_had_it(bench, version, whole):
    light, _ = locks(bench, with_a_wrong_record(torch(version)))
    assert installed(bench, bench.build(light)) == set(FILES) - {GPU, HEADER}
    assert (len(bench.index.downloads()), sum("RECORD" in sentence for sentence in bench.said)) == (whole, whole)


def test_a_failed_proof_is_remembered_until_the_store_is_emptied(bench):
    light, _ = locks(bench)
    tried = []

    def finish(environment):
        tried.append(environment)
        raise UnbuildableError("It does not train.", FAILED_PROOF)

    for _ in range(2):
        with pytest.raises(UnbuildableError, match="does not train"):
            bench.build(light, finish)
        bench.store = bench.open()
        StoreSpace(bench.root).prune()
    assert (len(tried), bench.store.refuses(light)) == (1, True)
    StoreSpace(bench.root).prune(0)
    assert not bench.store.refuses(light)
