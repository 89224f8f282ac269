"""Removes the tests' store, and the images made from it: `python cleanup.py FOLDER`."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import docker


def remove_store(folder):
    """Remove a temporary folder that holds a store, as `store`."""
    if (folder / "store").exists():
        with contextlib.suppress(docker.errors.DockerException, OSError):
            _remove_images(folder)
    # The store takes the write permission off its environments.
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o700)
    shutil.rmtree(folder)


def _remove_images(folder):
    """Remove the images of this store's locks that are younger than it, and then its base if nothing else needs it."""
    locks = {path.name for path in folder.glob("store/environments/*")}
    began = int(folder.stat().st_mtime)
    needed = set()
    with contextlib.closing(docker.from_env()) as client:
        for image in sorted(client.api.images(), key=lambda image: _lock(image) is None):
            base = (image["Labels"] or {}).get("torchbisect.base")
            if image["Created"] < began or (_lock(image) or base) not in locks - needed:
                needed.add(base)
                continue
            for name in image["RepoTags"] or [image["Id"]]:
                with contextlib.suppress(docker.errors.APIError):
                    client.api.remove_image(name)


def _lock(image):
    labels = image["Labels"] or {}
    return labels.get("torchbisect.lock") or labels.get("torchbisect.baked")


if __name__ == "__main__":
    remove_store(Path(sys.argv[1]))
