"""The table of backends, which are the ways to run a trial: in Docker, bubblewrap or Apptainer, or with no sandbox.

No other module tests for a backend by name. To add a backend, subclass `Runtime` and add a row to `RUNTIMES`. Each row
imports its runtime only when it is started, so that importing the table is quick.
"""

import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchbisect.model.errors import InputError

if TYPE_CHECKING:
    from torchbisect.runtimes.runtime import Equipment, Runtime

_EVERYTHING = ("files", "network", "variables", "processes")


@dataclass(frozen=True)
class Backend:
    """One way to run trials."""

    name: str
    start: Callable[["Equipment"], "Runtime"]
    """Makes the backend's runtime, or raises UnavailableError, which says how to make the backend work here."""
    isolates: tuple[str, ...] = ()
    """The parts of the host that a trial cannot reach. It is empty for a backend that is no sandbox."""
    has_images: bool = False
    """Whether it runs container images, which `--bake` and `--base-image` need."""
    large_download: str = ""
    """The name of a program that the backend downloads when it is not installed, and that is too large for
    `bisect doctor` to download for a mere check. It is empty if there is none."""


def _docker(equipment: "Equipment") -> "Runtime":
    from torchbisect.runtimes.docker.backend import DockerRuntime
    from torchbisect.runtimes.docker.engine import connect

    return DockerRuntime(connect(), equipment)


def _bubblewrap(equipment: "Equipment") -> "Runtime":
    from torchbisect.runtimes.namespaces.backend import NamespaceRuntime
    from torchbisect.runtimes.namespaces.bubblewrap import Bubblewrap

    return NamespaceRuntime(Bubblewrap(), equipment)


def _apptainer(equipment: "Equipment") -> "Runtime":
    from torchbisect.runtimes.namespaces.apptainer import Apptainer
    from torchbisect.runtimes.namespaces.backend import NamespaceRuntime

    return NamespaceRuntime(Apptainer(), equipment)


def _local(equipment: "Equipment") -> "Runtime":
    from torchbisect.runtimes.local import LocalRuntime

    return LocalRuntime(equipment)


RUNTIMES = {
    backend.name: backend
    for backend in (
        Backend("docker", _docker, _EVERYTHING, has_images=True),
        Backend("bubblewrap", _bubblewrap, _EVERYTHING),
        Backend("apptainer", _apptainer, _EVERYTHING, large_download="apptainer"),
        Backend("local", _local),
    )
}
"""In the order in which `--backend auto` tries the sandboxes."""


def check_platform() -> None:
    """Raise InputError on any system but Linux, since every backend needs Linux."""
    if sys.platform != "linux":
        system = "macOS" if platform.system() == "Darwin" else platform.system()
        raise InputError(f"bisect runs on Linux, and this is {system}. Use WSL2, or a Linux (virtual) machine.")


def is_sandbox(name: str) -> bool:
    """Tell whether the backend of this name keeps trials from the host's files and network."""
    return name in RUNTIMES and bool(RUNTIMES[name].isolates)


def sees_every_file(name: str) -> bool:
    """Tell whether the trials of this backend can read and write the host's files at large."""
    return name in RUNTIMES and "files" not in RUNTIMES[name].isolates
