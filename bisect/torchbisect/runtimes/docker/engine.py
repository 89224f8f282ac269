"""Reaching a Docker engine, and telling what kind it is."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import docker
import requests
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from torchbisect.model.errors import MachineryError

_TO_ANSWER = 180
_TO_UNPACK = 1800  # The engine says nothing while it unpacks a layer of several gigabytes.
_NOBODY = 65534


@dataclass(frozen=True)
class Engine:
    client: docker.DockerClient
    name: str
    """`Docker` or `Podman`."""
    version: str
    memory: int
    cpus: int
    remote: bool
    """Whether it runs on another machine, and so cannot mount this one's files."""
    rootless: bool
    limits_memory: bool
    limits_processes: bool
    cgroups_v2: bool
    remaps_users: bool
    selinux: bool
    snap: bool
    """Whether it is the snap of Docker, which AppArmor confines."""

    @property
    def as_stranger(self) -> bool:
        """Whether the user's files belong to root in a container, so that a trial has to be somebody else."""
        return self.remote or self.rootless or os.getuid() == 0

    @property
    def user(self) -> tuple[int, int]:
        return (_NOBODY, _NOBODY) if self.as_stranger else (os.getuid(), os.getgid())


class NoEngineError(MachineryError):
    """There is no engine to use, as opposed to one that is too busy to answer."""


def connect() -> Engine:
    """Raises MachineryError, with what to do about it."""
    try:
        client = docker.from_env(timeout=_TO_ANSWER, max_pool_size=32)
        info, podman = client.info(), is_podman(client)
    except (DockerException, OSError, ValueError) as error:
        if "Read timed out" in str(error):
            raise MachineryError("Docker is there, and does not answer. Restart it, or use --backend local.") from error
        if "paramiko" in str(error):
            advice = "Run bisect on that machine, or reach its engine over TLS."
            raise MachineryError(f"Docker is set to an ssh:// address, which bisect cannot use. {advice}") from error
        if "Permission denied" in str(error):
            raise NoEngineError("Docker refuses this user. Join the `docker` group, and log in again.") from error
        if os.environ.get("DOCKER_HOST"):
            raise NoEngineError("No Docker engine answers at DOCKER_HOST. Start it, or unset that.") from error
        if shutil.which("podman"):
            advice = "To use Podman, start its socket (`systemctl --user start podman.socket`) and set DOCKER_HOST."
            raise NoEngineError(f"No Docker engine answers. {advice}") from error
        raise NoEngineError("No Docker engine answers. Install or start one, or set DOCKER_HOST.") from error
    security = info.get("SecurityOptions") or ()
    return Engine(
        client,
        "Podman" if podman else "Docker",
        info.get("ServerVersion", ""),
        info["MemTotal"],
        info["NCPU"],
        remote=client.api.base_url != "http+docker://localhost",
        rootless=any("rootless" in option for option in security),
        limits_memory=bool(info.get("MemoryLimit")),
        limits_processes=bool(info.get("PidsLimit")),
        cgroups_v2=info.get("CgroupVersion") == "2",
        remaps_users="name=userns" in security,
        selinux="name=selinux" in security,
        snap=info.get("DockerRootDir", "").startswith("/var/snap/") or "Ubuntu Core" in info.get("OperatingSystem", ""),
    )


def is_podman(client: docker.DockerClient) -> bool:
    return any("Podman" in part.get("Name", "") for part in client.version().get("Components") or ())


@contextmanager
def asking(to: str) -> Iterator[None]:
    """Turns the engine's failures into a sentence. `to` is what it was asked: `start a container`."""
    try:
        yield
    except APIError as error:
        raise _refusal(to, str(error.explanation)) from error
    except KeyError as error:
        # Podman refuses a push with an event in place of a `message`, and docker-py trips over that.
        if not isinstance(refused := error.__context__, requests.HTTPError) or refused.response is None:
            raise
        raise _refusal(to, complaint([refused.response.json()]) or refused.response.text) from refused
    except (DockerException, HTTPError, OSError) as error:  # docker-py lets urllib3's errors out of a stream.
        if isinstance(error.__cause__, StoreError):
            advice = "Mend `credsStore` or `credHelpers` in Docker's config.json."
            raise MachineryError(f"Docker could not {to}: its credential helper failed. {advice}") from error
        advice = "Once Docker runs, the same command resumes."
        raise MachineryError(f"Docker stopped answering when asked to {to}. {advice}") from error


def _refusal(to: str, explanation: str) -> MachineryError:
    reason = re.sub(r"://[^/\s]*@", "://", " ".join(explanation.split())).rstrip(".")
    return MachineryError(f"Docker could not {to}: {reason}.")


def upload(client: docker.DockerClient, call: str, archive: Iterable[bytes], **parameters: str) -> str:
    """Send a tar archive to one of the engine's calls. Returns its complaint, if it has one.

    docker-py's `load` has a timeout meant for small requests. Its `build` sends the user's logins to every registry
    along, and fails if a credential helper does.
    """
    response = client.api.post(
        f"{client.api.base_url}/v{client.api.api_version}/{call}",
        params=parameters,
        data=archive,
        headers={"Content-Type": "application/x-tar"},
        timeout=_TO_UNPACK,
    )
    if not response.ok:
        return response.text.strip() or response.reason
    return complaint(json.loads(line) for line in response.content.splitlines() if line)


def complaint(events: Iterable[Mapping[str, Any]]) -> str:
    """A build, a load or a push fails in an event of a request that succeeds. API 1.48 deprecates `error`."""
    for event in events:
        if "errorDetail" in event or "error" in event:
            return str(event.get("errorDetail", {}).get("message") or event.get("error") or "it gave no reason")
    return ""
