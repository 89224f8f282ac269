"""Follows a running process: its output, its ending and its deadline."""

import contextlib
import os
import select
import signal
import time
from typing import Any, Container, Dict, List, Optional

from . import hook, processes
from .output import Output

_STDOUT, _STDERR = 1 << 16, 1 << 14
_TO_DUMP = 0.3


class DriverGoneError(Exception):
    """Standard input closed: the driver has ended the session, or has died."""


def wake_on_child() -> int:
    """A descriptor that becomes readable whenever a child ends."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


class Watch:
    def __init__(self, wakeup: int) -> None:
        self.stdout, self.stderr = Output(_STDOUT), Output(_STDERR, warnings=True)
        pipes = [os.pipe(), os.pipe()]
        self.streams = [writer for _, writer in pipes]
        self._outputs = {pipes[0][0]: self.stdout, pipes[1][0]: self.stderr}
        self._wakeup = wakeup
        self._status: Optional[int] = None
        self._peak = 0
        self._kills = processes.MemoryKills()
        self._began = time.monotonic()

    def wait(self, pid: int, seconds: float, ready: Optional[int] = None) -> bool:
        """Until the process ends or `ready` can be read. False if the time runs out first."""
        deadline = time.monotonic() + seconds
        while True:
            for ended, status, peak in processes.reap():
                self._peak = max(self._peak, peak)
                if ended == pid:
                    self._status = status
            left = deadline - time.monotonic()
            if self._status is not None or left <= 0:
                return self._status is not None
            watched = [0, self._wakeup, *self._outputs] + ([] if ready is None else [ready])
            readable = select.select(watched, [], [], min(left, 3600))[0]
            if 0 in readable:
                raise DriverGoneError
            if self._wakeup in readable:
                os.read(self._wakeup, 1 << 16)
            self._read(readable)
            if ready in readable:
                return True

    def follow(self, pid: int, seconds: float, spared: Container[int]) -> Dict[str, Any]:
        """Wait for a trial, kill whatever it leaves, and say how it ended."""
        timed_out = not self.wait(pid, seconds)
        wall = time.monotonic() - self._began
        if timed_out:
            for stuck in processes.descendants(spared):
                processes.send(stuck, hook.DUMP_SIGNAL)
            self.wait(pid, _TO_DUMP)
            processes.send(pid, signal.SIGKILL)
            self.wait(pid, 10)
        processes.kill_all(spared)
        self.close()
        status = self._status or 0
        killed = os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0
        return {
            "pid": pid,
            "exit_code": None if killed or timed_out else os.WEXITSTATUS(status),
            "signal": 0 if timed_out else killed,
            "timed_out": timed_out,
            "out_of_memory": self._kills.happened(trial_was_killed=killed == signal.SIGKILL and not timed_out),
            "wall": wall,
            "memory": self._peak,
            "stdout": self.stdout.report(),
            "stderr": self.stderr.report(),
        }

    def close(self) -> None:
        """Take what is left in the pipes, without waiting for whoever still holds them."""
        for _ in range(64):
            self._read(select.select(list(self._outputs), [], [], 0)[0])
        for descriptor in [*self._outputs, *self.streams]:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _read(self, readable: List[int]) -> None:
        # This process holds the writing ends too, so a readable pipe always has data.
        for descriptor in readable:
            if descriptor in self._outputs:
                self._outputs[descriptor].add(os.read(descriptor, 1 << 16))
