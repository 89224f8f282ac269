"""Hands an image to an engine as `docker load` would.

A build or a commit writes each file through the storage driver and reads it back to find the layer. A load takes the
layers as they are, and needs none of those that the engine already has.
"""

import json
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from docker import DockerClient
from docker.errors import NotFound

from torchbisect.model.errors import MachineryError
from torchbisect.runtimes.base.archive import Archive, Member, bytes_member
from torchbisect.runtimes.docker.baking.layers import Layer
from torchbisect.runtimes.docker.engine import is_podman, upload


def load(
    client: DockerClient, tag: str, base: Mapping[str, Any], layers: Sequence[Layer], config: Mapping[str, Any]
) -> None:
    """Make the image `tag` of the inspected image `base` and these layers."""
    inherited = base["RootFS"].get("Layers", [])
    digests = [*inherited, *(layer.archive.digest for layer in layers)]
    created = datetime.now(UTC).isoformat()
    titles = ["the base image"] * len(inherited) + [layer.title for layer in layers]
    description = {
        "architecture": base["Architecture"],
        "os": base["Os"],
        "created": created,
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": digests},
        "history": [{"created": created, "created_by": title} for title in titles],
    }
    manifest = {"Config": "config.json", "RepoTags": [tag], "Layers": [str(_name(n)) for n in range(len(digests))]}
    index = [
        bytes_member(PurePosixPath("config.json"), json.dumps(description).encode()),
        bytes_member(PurePosixPath("manifest.json"), json.dumps([manifest]).encode()),
    ]
    own = [
        Member(_name(position), size=layer.archive.size, content=layer.archive.chunks)
        for position, layer in enumerate(layers, len(inherited))
    ]
    if _skips_known_layers(client):
        known = _known_layers(client, digests, base["Id"]) - len(inherited)
        if not _refusal(client, [*index, *own[max(known, 0) :]]):
            return
    # The known layers may also have been removed in the meantime.
    with _saved_layers(client, base["Id"]) as saved:
        if refusal := _refusal(client, [*index, *saved, *own]):
            raise MachineryError(f"Docker could not load the image {tag}: {refusal}")


def _name(position: int) -> PurePosixPath:
    return PurePosixPath(f"{position}.tar")


def _skips_known_layers(client: DockerClient) -> bool:
    """Docker's classic store does. Its containerd store and Podman want every layer in the archive."""
    return "containerd" not in str(client.info().get("DriverStatus")) and not is_podman(client)


def _known_layers(client: DockerClient, digests: Sequence[str], base_id: str) -> int:
    """How many of the first layers some image on the engine begins with."""
    longest = 0
    for image in {base_id, *client.api.images(quiet=True, filters={"label": "torchbisect.baked"})}:
        try:
            theirs = client.images.get(image).attrs["RootFS"].get("Layers", [])
        except NotFound:
            continue
        pairs = list(zip(digests, theirs, strict=False))
        longest = max(longest, next((n for n, (one, other) in enumerate(pairs) if one != other), len(pairs)))
    return longest


@contextmanager
def _saved_layers(client: DockerClient, image: str) -> Iterator[list[Member]]:
    with tempfile.TemporaryFile() as file:
        file.writelines(client.api.get_image(image))
        file.seek(0)
        with tarfile.open(fileobj=file) as saved:

            def content(name: str) -> Iterator[bytes]:
                if member := saved.extractfile(name):
                    yield from iter(partial(member.read, 1 << 20), b"")

            names = json.loads(b"".join(content("manifest.json")))[0]["Layers"]
            # A layer that occurs twice is saved as a link, whose own size is 0.
            yield [
                Member(_name(position), size=sum(map(len, content(name))), content=partial(content, name))
                for position, name in enumerate(names)
            ]


def _refusal(client: DockerClient, members: Sequence[Member]) -> str:
    """Send an archive. Returns the engine's complaint, if it has one."""
    return upload(client, "images/load", Archive(tuple(members)).chunks())
