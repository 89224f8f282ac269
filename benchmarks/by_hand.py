"""The binary search that a person would do without bisect.

Each step makes a new environment and runs the script once, with no sandbox. The two ends are taken on trust, and the
tool's cache is kept between steps.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from torchbisect.api.workbench import Workbench
from torchbisect.model.combination import Source
from torchbisect.model.options import Options

TOOLS = ("uv", "pip", "micromamba")
"""The first two install PyPI's wheels, and the last conda-forge's CPU builds."""


@dataclass(frozen=True)
class SearchByHand:
    """A search with its tool at hand and its releases listed, neither of which is timed."""

    tool: str
    program: str
    versions: Sequence[str]
    script: Path

    @classmethod
    def prepare(cls, tool: str, script: Path, good: str, bad: str) -> "SearchByHand":
        """List the releases from `good` to `bad` that the tool can install, and find the tool."""
        source = Source.CONDA if tool == "micromamba" else Source.PIP
        with Workbench(Options()) as bench:
            versions = bench.catalog.select("torch", f"{good}..{bad}", None, source, False)
            return cls(tool, _program(tool, bench), versions, script)

    def __call__(self, folder: Path) -> str:
        """Search with an empty cache in the folder, and return the first failing release."""
        caches = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "XDG_CACHE_HOME", "MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS")
        variables = os.environ | {name: str(folder / name.lower()) for name in caches}
        if self.tool == "micromamba":
            variables["HOME"] = str(folder)  # It would list each prefix in the user's ~/.conda.
        prefix = folder / "environment"
        good, bad = 0, len(self.versions) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            shutil.rmtree(prefix, ignore_errors=True)
            for command in self._install_commands(self.versions[middle], prefix):
                done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
                if done.returncode:
                    return f"nothing ({self.versions[middle]} does not install: {done.stderr.strip()[-300:]})"
            if subprocess.run([prefix / "bin/python", self.script], capture_output=True, check=False).returncode:
                bad = middle
            else:
                good = middle
        return self.versions[bad]

    def _install_commands(self, version: str, prefix: Path) -> list[list[str | Path]]:
        python = prefix / "bin/python"
        wheels = [f"torch=={version}", "numpy<2"]
        if self.tool == "uv":
            return [
                [self.program, "venv", "-p", sys.executable, prefix],
                [self.program, "pip", "install", "-p", python, *wheels],
            ]
        if self.tool == "pip":
            return [[self.program, "-m", "venv", prefix], [python, "-m", "pip", "install", *wheels]]
        # Like uv, it is spared compiling every module.
        create = [self.program, "create", "--yes", "--no-pyc", "--prefix", prefix]
        channel = ["--override-channels", "--channel", "conda-forge"]
        return [[*create, *channel, "python=3.11", f"pytorch={version}=cpu*", "numpy<2"]]


def _program(tool: str, bench: Workbench) -> str:
    """Return the path of the tool. micromamba comes from conda-forge, unless it is on the PATH."""
    if tool == "uv":
        return find_uv_bin()
    if tool == "pip":
        return sys.executable
    if installed := shutil.which(tool):
        return installed
    with bench.store.use(bench.resolver.tools((tool,))) as environment:
        return str(environment.prefix / "bin" / tool)
