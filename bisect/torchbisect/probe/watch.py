"""Follows a trial's process until it ends or times out, and collects its output and its exit status."""

import contextlib
import os
import select
import signal
import time
from typing import Any, Container, Dict, List, Optional

from . import hook, processes
from .output import Output

_STDOUT_BYTES = 1 << 16
"""How much is kept at each end of standard output: 64 KiB. Of standard error it is 16 KiB."""
_STDERR_BYTES = 1 << 14
_PIPE_BYTES = 1 << 16
_MOST_LAST_READS = 64
"""How often the pipes are read after a trial has ended. A process that survived could fill them for ever."""
_SECONDS_TO_DUMP = 0.3
"""How long the processes of a trial that timed out get to write down their stacks."""
_SECONDS_TO_DIE = 10
_LONGEST_SELECT = 3600
"""The most seconds of one wait, since `select` refuses a huge timeout."""
_STDIN = 0


class SessionClosedError(Exception):
    """Standard input closed: bisect's main process has no more trials for this sandbox, or has died."""


def wake_on_child() -> int:
    """Return a descriptor that becomes readable whenever a child ends."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


class Watch:
    """Reads one process's output while it waits for it. The process is to be started on `streams`."""

    def __init__(self, wakeup: int) -> None:
        """`wakeup` is from `wake_on_child`."""
        self.stdout = Output(_STDOUT_BYTES)
        self.stderr = Output(_STDERR_BYTES, warnings=True)
        stdout_reader, stdout_writer = os.pipe()
        stderr_reader, stderr_writer = os.pipe()
        self.streams = [stdout_writer, stderr_writer]
        self._outputs = {stdout_reader: self.stdout, stderr_reader: self.stderr}
        self._wakeup = wakeup
        self._status: Optional[int] = None
        self._peak = 0
        self._processor_seconds = 0.0
        self._kills = processes.MemoryKills()
        self._began = time.monotonic()

    def wait(self, pid: int, seconds: float, ready: Optional[int] = None) -> bool:
        """Wait until the process ends or `ready` can be read. Return False if the time runs out first.

        Raise SessionClosedError if standard input becomes readable meanwhile.
        """
        deadline = time.monotonic() + seconds
        while True:
            for ended, status, usage in processes.reap():
                self._peak = max(self._peak, usage.ru_maxrss * 1024)
                self._processor_seconds += usage.ru_utime + usage.ru_stime
                if ended == pid:
                    self._status = status
            left = deadline - time.monotonic()
            if self._status is not None or left <= 0:
                return self._status is not None
            watched = [_STDIN, self._wakeup, *self._outputs]
            if ready is not None:
                watched.append(ready)
            readable = select.select(watched, [], [], min(left, _LONGEST_SELECT))[0]
            if _STDIN in readable:  # No request comes during a trial, so this is the end of the input.
                raise SessionClosedError
            if self._wakeup in readable:
                os.read(self._wakeup, _PIPE_BYTES)
            self._read(readable)
            if ready in readable:
                return True

    def follow(self, pid: int, seconds: float, spared: Container[int]) -> Dict[str, Any]:
        """Wait up to `seconds` for a trial, kill all processes but the `spared`, and report how it ended.

        On a timeout its processes are first asked to write down their stacks. In the report, `wall` is in seconds and
        `memory` is the peak of the largest process in bytes.
        """
        timed_out = not self.wait(pid, seconds)
        wall = time.monotonic() - self._began
        if timed_out:
            for stuck in processes.descendants(spared):
                processes.send(stuck, hook.DUMP_SIGNAL)
            self.wait(pid, _SECONDS_TO_DUMP)
            processes.send(pid, signal.SIGKILL)
            self.wait(pid, _SECONDS_TO_DIE)
        processes.kill_all(spared)
        self.close()
        status = self._status or 0
        fatal_signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0
        return {
            "pid": pid,
            "exit_code": None if fatal_signal or timed_out else os.WEXITSTATUS(status),
            "signal": 0 if timed_out else fatal_signal,
            "timed_out": timed_out,
            "out_of_memory": self._kills.happened(trial_was_killed=fatal_signal == signal.SIGKILL and not timed_out),
            "wall": wall,
            "memory": self._peak,
            "processor_seconds": self._processor_seconds,
            "stdout": self.stdout.report(),
            "stderr": self.stderr.report(),
        }

    def close(self) -> None:
        """Take what is left in the pipes, without waiting for whoever still holds them."""
        for _ in range(_MOST_LAST_READS):
            self._read(select.select(list(self._outputs), [], [], 0)[0])
        for descriptor in [*self._outputs, *self.streams]:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _read(self, readable: List[int]) -> None:
        # This process holds the writing ends too, so a readable pipe always has data.
        for descriptor in readable:
            if descriptor in self._outputs:
                self._outputs[descriptor].add(os.read(descriptor, _PIPE_BYTES))
