"""Runs the command of `bisect shell`, and kills all its processes once it or bisect's main process has ended."""

import os
import select
import signal
from typing import Sequence

from . import processes
from .watch import wake_on_child

_FOR_THE_COMMAND = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_KILLED_BY = 128
"""A shell adds this to the number of the signal that ended a command."""


def main(lifeline: int, command: Sequence[str]) -> None:
    """Run `command`, kill whatever it leaves, and exit with its status.

    `lifeline` is a socket that closes when bisect's main process stops waiting, or dies. It is -1 in a container,
    which needs none.
    """
    if lifeline < 0:
        lifeline, _ = os.pipe()  # never closed, so never readable
    os.set_inheritable(lifeline, False)
    # Adopt every orphan, so that daemons can be killed too.
    processes.take_charge()
    # Outlive these signals. The command shares this process's group, so it receives them directly.
    for number in _FOR_THE_COMMAND:
        # `exec` resets a handler but keeps SIG_IGN, so this way the command starts with what it would have inherited.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    wakeup = wake_on_child()
    pid = processes.fork(lambda: processes.become(command, dict(os.environ)), dict(os.environ))
    try:
        status = _wait(pid, lifeline, wakeup)
    finally:
        processes.kill_all()
    os._exit(status)


def _wait(pid: int, lifeline: int, wakeup: int) -> int:
    """Wait for the command or for the lifeline to close, and return the status as a shell gives it."""
    while True:
        readable, _, _ = select.select([lifeline, wakeup], [], [])
        if lifeline in readable:
            return _KILLED_BY + signal.SIGKILL
        os.read(wakeup, 1 << 16)  # Some child has ended. Empty the pipe that says so.
        for ended, status, _usage in processes.reap():
            if ended != pid:
                continue
            if os.WIFSIGNALED(status):
                return _KILLED_BY + os.WTERMSIG(status)
            return os.WEXITSTATUS(status)
