"""Starts, reaps and kills the processes of trials, for the supervisor: the process that runs a sandbox's trials."""

import contextlib
import ctypes
import os
import re
import resource
import signal
import time
from typing import Container, Dict, Iterator, List, Sequence, Tuple

from . import folders, limits
from .hook import COPY_ON_WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, NoReturn  # Python 3.6.2 added it.

# From linux/prctl.h.
_SET_DUMPABLE = 4
_SET_CHILD_SUBREAPER = 36
# A shell's exit statuses.
_NOT_RUNNABLE = 126
_NOT_FOUND = 127
_SECONDS_TO_KILL = 20.0
"""After this long, killing a trial's processes is given up."""
_SECONDS_ONE_BY_ONE = 0.5
"""After this long, process 1 of a container kills all the others at once."""
_prctl = ctypes.CDLL(None).prctl


def take_charge() -> None:
    """Adopt every orphan, daemons included, and keep trials out of this process's memory and descriptors."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _prctl(_SET_DUMPABLE, 0, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The kernel sends process 1 only the signals that it has a handler for. Without Python's handler, a trial cannot
    # interrupt it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Enforce the limits on memory and processes, in a sandbox that has no cgroup to do so.
    limits.start()


def start(command: Sequence[str], folder: str, variables: Dict[str, str], streams: Sequence[int]) -> int:
    """Start a command with empty input, in a session of its own."""
    return fork(lambda: _begin(command, folder, variables, streams), variables)


def fork(child: "Callable[[], NoReturn]", variables: Dict[str, str]) -> int:
    """Run `child` in a new process, with copy on write if `variables` ask for it. Return its pid.

    Copy on write turns a link to one of the user's files into a copy when the trial writes to it. The variable's value
    is the folder that holds such links.
    """
    if COPY_ON_WRITE in variables:
        from . import copying

        return copying.fork(variables[COPY_ON_WRITE], child)
    pid = os.fork()
    if pid == 0:
        child()
    return pid


def _begin(command: Sequence[str], folder: str, variables: Dict[str, str], streams: Sequence[int]) -> "NoReturn":
    """In a new child: take the streams and the folder, and become the command."""
    try:
        os.setsid()
        for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(descriptor, number)
        _prctl(_SET_DUMPABLE, 1, 0, 0, 0)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # the kernel then kills a trial, never the supervisor
        os.chdir(folder)
        become(command, variables)
    finally:
        os._exit(_NOT_RUNNABLE)


def become(command: Sequence[str], variables: Dict[str, str]) -> "NoReturn":
    """Replace this process with a command, or end as a shell would without it."""
    status = _NOT_RUNNABLE
    try:
        # Python ignores these two, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), variables)
    except OSError as error:
        reason = error.strerror
        if isinstance(error, FileNotFoundError):
            status = _NOT_FOUND
            reason = "command not found"
        os.write(2, os.fsencode(f"{command[0]}: {reason}\n"))
    finally:
        os._exit(status)


def reap() -> Iterator[Tuple[int, int, resource.struct_rusage]]:
    """Yield the pid, wait status and use of resources of each child that has ended."""
    while True:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:
            return
        yield pid, status, usage


def kill_all(spared: Container[int] = ()) -> None:
    """Kill every descendant. Killing a child makes its children ours, so this goes on until none is left.

    Raise RuntimeError if some are still there after `_SECONDS_TO_KILL`.
    """
    began = time.monotonic()
    while True:
        list(reap())
        children = [pid for pid, parent in family().items() if parent == os.getpid() and pid not in spared]
        if not children:
            return
        waited = time.monotonic() - began
        if waited > _SECONDS_TO_KILL:
            raise RuntimeError("a trial's processes cannot be killed")
        if waited > _SECONDS_ONE_BY_ONE and os.getpid() == 1:
            send(-1, signal.SIGKILL)  # the whole container at once: nothing less outruns a fork bomb
        for pid in children:
            with contextlib.suppress(OSError):
                # Kill its whole group at once, unless this process is in that group too.
                if os.getpgid(pid) != os.getpgrp():
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
            send(pid, signal.SIGKILL)
        time.sleep(0.005)


def send(pid: int, number: int) -> None:
    """Send a signal to a process that may have ended."""
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def family() -> Dict[int, int]:
    """Map the pid of each process to its parent's."""
    parents = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as status:
                # `pid (name) state parent ...`, where the name may hold anything.
                parents[int(name)] = int(status.read(512).rpartition(b")")[2].split()[1])
    return parents


def descendants(spared: Container[int]) -> List[int]:
    """List this process's descendants, less the `spared` ones and theirs."""
    parents = family()
    tree = [os.getpid()]
    for ancestor in tree:  # The list grows as children are found.
        tree.extend(pid for pid, parent in parents.items() if parent == ancestor and pid not in spared)
    return tree[1:]


class MemoryKills:
    """Tells whether a process was killed for lack of memory since this object was made."""

    def __init__(self) -> None:
        self._in_sandbox = _kills_in_sandbox()
        self._on_machine = _count_kills("/proc/vmstat")

    def happened(self, trial_was_killed: bool) -> bool:
        """Tell whether one of the trial's processes was killed for lack of memory.

        The machine's count of such kills includes other programs, so it is used only if the trial itself was killed.
        """
        if _kills_in_sandbox() > self._in_sandbox:
            return True
        return trial_was_killed and _count_kills("/proc/vmstat") > self._on_machine


def _kills_in_sandbox() -> int:
    """Count the kills for memory by our own limiter, or by the container's cgroup. Outside a sandbox there are none."""
    by_limiter = limits.memory_kills()
    if by_limiter is not None:
        return by_limiter
    if os.getpid() != 1:
        return 0
    # The first file is that of cgroup v2, and the second that of v1.
    return _count_kills("/sys/fs/cgroup/memory.events") or _count_kills("/sys/fs/cgroup/memory/memory.oom_control")


def _count_kills(path: str) -> int:
    """Return the number on the line `oom_kill` of one of the kernel's files, or 0 if there is none."""
    line = re.search(rb"^oom_kill (\d+)", folders.read(path, 1 << 16), re.MULTILINE)
    return int(line.group(1)) if line else 0
