"""Bakes an installed environment into a Docker image: the image holds a copy of it, and needs no mounts."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from docker import DockerClient

from torchbisect.model.environment import Environment
from torchbisect.model.progress import Progress
from torchbisect.runtimes.docker.baking.layers import BYTECODE, PREFIX, layers_of
from torchbisect.runtimes.docker.baking.loading import load
from torchbisect.runtimes.docker.engine import asking
from torchbisect.runtimes.docker.images import tag_of
from torchbisect.runtimes.docker.inspecting import inspecting

# Two bakes at once would each send the layers that they share.
_baking = threading.Lock()


def as_baked(environment: Environment) -> Environment:
    """Describe the environment as a baked image holds it. It needs no mounts."""

    def moved(text: str) -> str:
        return text.replace(str(environment.bytecode), str(BYTECODE)).replace(str(environment.prefix), str(PREFIX))

    return replace(
        environment,
        prefix=Path(PREFIX),
        python=Path(moved(str(environment.python))),
        bytecode=Path(BYTECODE),
        mounts=(),
        variables=tuple((name, moved(value)) for name, value in environment.variables),
    )


def bake(client: DockerClient, environment: Environment, base_image: str, progress: Progress) -> str:
    """Return the tag of an image that holds the environment on top of `base_image`. It is made only once."""
    lock = environment.lock
    with asking("find the base image"):
        base = client.images.get(base_image).attrs
    tag = f"torchbisect-baked:{tag_of(lock, base['Id'])}"
    with _baking, asking(f"load the image {tag}"):
        if not client.api.images(tag, quiet=True):
            with progress.doing(f"baking an image of {lock.label}"):
                with _following_links(client, base_image) as in_base:
                    layers = layers_of(environment, in_base)
                load(client, tag, base, layers, _config(base["Config"], as_baked(environment)))
    return tag


@contextmanager
def _following_links(client: DockerClient, image: str) -> Iterator[Callable[[Path], PurePosixPath]]:
    """Give a function that resolves a folder's path through the image's links, as /lib to /usr/lib."""
    with inspecting(client, image) as status_of:

        @cache
        def follow(folder: Path) -> PurePosixPath:
            if not folder.name:
                return PurePosixPath(folder)
            path = follow(folder.parent) / folder.name
            return PurePosixPath(status_of(str(path)).get("linkTarget") or path)

        yield follow


def _config(base: Mapping[str, Any], environment: Environment) -> dict[str, Any]:
    """Make the settings of a baked image from those of its base: variables, labels and what it runs."""
    variables = {}
    for entry in base.get("Env") or ():
        name, _, value = entry.partition("=")
        variables[name] = value
    variables |= dict(environment.variables)
    variables["PATH"] = f"{environment.python.parent}:{variables.get('PATH', os.defpath)}"
    variables["PYTHONPYCACHEPREFIX"] = str(environment.bytecode)
    lock = environment.lock
    facts = {"baked": lock.id, "torch": lock.torch, "source": lock.source, "cuda": lock.cuda, "cudnn": lock.cudnn}
    labels = {f"torchbisect.{name}": value for name, value in facts.items() if value}

    config = {key: base[key] for key in ("User", "Entrypoint", "WorkingDir") if base.get(key)}
    config["Env"] = [f"{name}={value}" for name, value in variables.items()]
    config["Cmd"] = ["python"]
    config["Labels"] = (base.get("Labels") or {}) | labels
    return config
