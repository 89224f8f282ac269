"""Installs conda-forge's build of one Python into bisect's store, and prints the path of its interpreter."""

import sys

from torchbisect.api.workbench import Workbench
from torchbisect.model.options import IndexOptions


def main(version: str) -> None:
    """Fetch a Python, such as `3.15`, as bisect fetches its other tools."""
    usual_build = "*_cp" + version.replace(".", "")  # not the free-threaded one, whose name ends in `t`
    with Workbench(IndexOptions()) as bench:
        lock = bench.resolver.tools((f"python {version}.* {usual_build}",))
        with bench.store.use(lock, None) as environment:
            print(environment.prefix / "bin" / "python")


if __name__ == "__main__":
    main(sys.argv[1])
