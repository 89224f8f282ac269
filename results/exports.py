"""Measure which releases of torch export which C++ symbols, for triage. `make results-exports` runs this.

Four libraries are read out of each of PyPI's Linux wheels, by range requests: about 5 GB in all.
"""

import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.memo import FOREVER
from torchbisect.catalog.wheels.archive import open_wheel
from torchbisect.environments.lean.symbols import SharedLibrary
from torchbisect.environments.store.store import store_root
from torchbisect.model.combination import Source
from torchbisect.model.options import IndexOptions
from torchbisect.model.progress import Progress
from torchbisect.model.versions import within
from torchbisect.pytorch.exports import TABLE, write_table

RELEASES = "1.5.."
"""Before these, the code for the CPU and the GPU was one library."""
LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_python.so")
OWN = re.compile(r"_Z(?:T[VIS])?NK?(?:3c10|2at|5torch|6caffe2)")
"""The mangled name of a function, vtable or type information in one of torch's namespaces, such as `_ZN3c105Error…`."""
KERNELS = re.compile(r"_Z(?:T[VIS])?NK?2at(?:6native|3cpu|4meta|\d+composite|10redispatch|4_ops.*10redispatchE)")
"""Operators' kernels, such as `at::native::…`. They are half of all symbols, and extensions seldom call them."""
COPY_BUFFER_BYTES = 16 * 2**20


def exports_of(wheel: zipfile.ZipFile) -> list[str]:
    """List the symbols of torch's own namespaces that a wheel's libraries export."""
    names: set[str] = set()
    for library in LIBRARIES:
        with wheel.open(f"torch/lib/{library}") as packed, tempfile.NamedTemporaryFile() as file:
            shutil.copyfileobj(packed, file, COPY_BUFFER_BYTES)
            file.flush()
            names.update(filter(OWN.match, SharedLibrary(Path(file.name)).exports()))
    return sorted(names)


def measure(catalog: Catalog, version: str) -> set[str]:
    """Return a release's symbols, less the kernels. The catalog keeps them, so a wheel is read only once."""
    url = catalog.wheel_url(version)
    names = catalog.memo.get(
        "exports", url, list[str], FOREVER, lambda: exports_of(open_wheel(catalog.index.http, url))
    )
    print(f"torch {version}: {len(names)} symbols", flush=True)
    return {sys.intern(name) for name in names if not KERNELS.match(name)}


def main() -> None:
    """Measure every release, and write the table."""
    catalog = Catalog(IndexOptions().indexes, store_root() / "catalog", Progress())
    releases = catalog.all_releases(Source.PIP, nvidia=False)
    versions = [release.version for release in releases if within(release.version, RELEASES)]
    write_table({version: measure(catalog, version) for version in versions})
    print(f"Wrote {TABLE}.")


if __name__ == "__main__":
    main()
