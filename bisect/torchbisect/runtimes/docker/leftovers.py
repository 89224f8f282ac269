"""Removes the containers that a killed bisect command left behind.

A running container ends when bisect's main process does. A container that was created and never started stays, so each
container has a label that names the process which created it.
"""

import contextlib
import os
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError

from torchbisect.model.digest import digest

OWNER = "torchbisect.owner"
"""The label that names the bisect process which created a container."""
_ZOMBIE = "Z"
_START_TIME = 18  # its place among the fields of /proc/PID/stat that follow the state


def owner() -> str:
    """Name this process for a label, in a way that no later process with its pid shares."""
    return f"{_machine()}:{os.getpid()}:{_start_time(os.getpid())}"


def sweep(client: DockerClient) -> None:
    """Remove the containers whose bisect process ran on this machine and has ended.

    Containers created from another machine are left alone, since that machine's processes cannot be seen from here.
    """
    for container in client.api.containers(all=True, filters={"label": OWNER}):
        machine, _, process = container["Labels"][OWNER].partition(":")
        pid, _, start_time = process.partition(":")
        if machine == _machine() and pid.isdigit() and _start_time(int(pid)) != start_time:
            with contextlib.suppress(APIError):  # Its own removal, or another sweep, came first.
                client.api.remove_container(container["Id"], v=True, force=True)


def _machine() -> str:
    """Name the set of processes that this one can see. That depends on the user, since /proc may hide others'."""
    return digest(os.uname().nodename, os.readlink("/proc/self/ns/pid"), os.getuid())


def _start_time(pid: int) -> str | None:
    """Return when a process started, in ticks since the boot, or None if it has ended."""
    try:
        line = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    state, *fields = line.rpartition(b")")[2].decode().split()  # The name before them may hold anything.
    if state == _ZOMBIE:
        return None
    return fields[_START_TIME]
