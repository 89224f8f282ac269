"""The base image for aarch64, from real Arm packages. Nothing of it is run: its ELF headers are read."""

import os
import re
import struct
import subprocess
import sys
import tarfile
from pathlib import PurePosixPath

import pytest

from torchbisect.runtimes.base.archive import layer_of
from torchbisect.runtimes.base.files import BASE_GLIBC, base_files, base_packages

AARCH64 = 183


@pytest.fixture
def on_arm(tmp_path):
    """Runs code in a Python that takes this machine for an Arm one, as its children do."""
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.machine = lambda: 'aarch64'\n")
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "BISECT_CACHE": str(tmp_path / "store")}
    return lambda code: subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).strip()


def test_the_compiler_and_the_measured_builds_are_not_those_of_x86(on_arm):
    code = """if True:
        from torchbisect.pytorch.measured import measured_architectures
        from torchbisect.runtimes.runtime import _COMPILER
        print(len(measured_architectures()), *(spec for spec in _COMPILER if "linux" in spec))
    """
    assert on_arm(code) == "0 sysroot_linux-aarch64=2.28"


@pytest.mark.slow
def test_each_program_of_the_base_is_for_arm_and_finds_its_loader_and_libraries(on_arm, tmp_path):
    # The sysroot, three libraries and two programs: mirrors of the channel often hold little more for Arm.
    wanted = ("sysroot", "libgcc", "libstdcxx", "libzlib", "sed", "gawk")
    specs = [spec for spec in base_packages("aarch64") if spec.startswith(wanted)]
    prefix = on_arm(f"""if True:
        from torchbisect.api.workbench import Workbench
        from torchbisect.model.options import IndexOptions
        bench = Workbench(IndexOptions())
        with bench.store.use(bench.resolver.tools({specs}, {BASE_GLIBC}), None) as tools:
            print(tools.prefix)
    """)
    archive, root = tmp_path / "base.tar", tmp_path / "root"
    with archive.open("wb") as file:
        file.writelines(layer_of(base_files(tmp_path / prefix, "aarch64", PurePosixPath("root"))).chunks())
    with tarfile.open(archive) as base:
        base.extractall(tmp_path, filter="tar")

    cache = subprocess.check_output(["/sbin/ldconfig", "-p", "-C", root / "etc/ld.so.cache"], text=True)
    cached = dict(re.findall(r"(\S+) \(libc6,AArch64\) => /(\S+)", cache))
    assert all((root / path).exists() for path in cached.values())
    files = {path.resolve() for path in root.glob("usr/*/*") if path.is_file()}
    binaries = {path: head for path in files if (head := path.read_bytes()[:20]).startswith(b"\x7fELF")}
    assert {struct.unpack_from("<H", head, 18)[0] for head in binaries.values()} == {AARCH64}
    headers = subprocess.check_output(["readelf", "--program-headers", "--dynamic", *binaries], text=True)
    [loader] = set(re.findall(r"program interpreter: /(\S+)]", headers))
    assert (root / loader).resolve() in binaries
    assert {"libc.so.6", "libgcc_s.so.1"} <= set(re.findall(r"Shared library: \[(\S+)]", headers)) <= cached.keys()
