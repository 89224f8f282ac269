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


def owner() -> str:
    """Names this process, in a way that no later process with its pid shares."""
    return f"{_machine()}:{os.getpid()}:{_birth(os.getpid())}"


def sweep(client: DockerClient) -> None:
    """Another machine's containers are left alone: there is no telling whether their driver lives."""
    for container in client.api.containers(all=True, filters={"label": OWNER}):
        machine, _, process = container["Labels"][OWNER].partition(":")
        pid, _, birth = process.partition(":")
        if machine == _machine() and pid.isdigit() and _birth(int(pid)) != birth:
            with contextlib.suppress(APIError):  # Its own removal, or another sweep, came first.
                client.api.remove_container(container["Id"], v=True, force=True)


def _machine() -> str:
    """With the user, because /proc may hide other users' processes."""
    return digest(os.uname().nodename, os.readlink("/proc/self/ns/pid"), os.getuid())


def _birth(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
