"""Finds the containers whose driver is dead.

A running container ends with its driver. One that was created and never started does not, so each is labelled.
"""

import contextlib
import os
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError

from torchbisect.model.digest import digest

OWNER = "torchbisect.owner"
"""The label that names a container's driver."""
_ZOMBIE = "Z"
_START_TIME = 18  # its place among the fields of /proc/PID/stat that follow the state


def owner() -> str:
    """Name this process for a label, in a way that no later process with its pid shares."""
    return f"{_machine()}:{os.getpid()}:{_start_time(os.getpid())}"


def sweep(client: DockerClient) -> None:
    """Remove the containers whose driver ran on this machine and has ended.

    Another machine's are left alone: there is no telling whether their driver lives.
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
