"""The interface of a launcher: bubblewrap or Apptainer, the program that makes a sandbox out of Linux namespaces."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from torchbisect.runtimes.limits import Limits
from torchbisect.runtimes.namespaces.view import View

CAPABILITIES_TO_SWITCH_USER = ("CAP_SETUID", "CAP_SETGID", "CAP_SYS_CHROOT")
"""The capabilities that a sandbox started by root keeps, until `chroot --userspec` has switched to user `nobody`."""


@dataclass(frozen=True)
class Launch:
    """How to start one sandbox."""

    arguments: list[str]
    """They come between the launcher's program and the command to run inside."""
    variables: dict[str, str]
    """The whole environment of the launcher."""
    descriptors: tuple[int, ...] = ()
    """The file descriptors that `arguments` name, which the launcher must inherit."""
    in_memory: tuple[Path, ...] = ()
    """The scratch folders that are file systems of their own."""
    on_disk: tuple[Path, ...] = ()
    """The scratch folders that are folders of the host. Nothing bounds their size but the limit on memory."""


class Launcher(ABC):
    """A program that makes namespaces and mounts, and starts a command in them as process 1."""

    name: str
    """The backend's name, and that of its package on conda-forge."""
    title: str
    program: str
    """The name of its executable."""

    @abstractmethod
    def launch(self, program: Path, view: View, limits: Limits, resources: ExitStack, *, as_root: bool) -> Launch:
        """Say how `program` shows `view`. What must last as long as the sandbox is added to `resources`.

        `as_root` means that root makes the namespaces, and that the first process will switch to another user.
        """
