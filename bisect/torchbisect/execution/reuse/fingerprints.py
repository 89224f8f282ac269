"""The state of the files that trials opened, under names that a log can hold."""

import os
import stat
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from torchbisect.execution.log import log_path
from torchbisect.model.digest import digest, sha256_of
from torchbisect.probe.opened import TOO_MANY
from torchbisect.readers.script.footprint import SMALL_FILE

ABSENT = "absent"

_UNLISTED = ("__pycache__", "results")


class Fingerprints:
    def __init__(self, folder: str, mounts: Sequence[str] = ()) -> None:
        """`folder` is the scenario's."""
        self._folder = folder
        self._roots = {f"$MOUNT{index}": mount for index, mount in enumerate(mounts)} | {"~": str(Path.home())}
        self._hashes: dict[tuple[str, int, int], str] = {}
        self.name = cache(self._name)
        self._holds_results = cache(_holds_results)
        self._never_again = uuid.uuid4().hex[:16]

    def _name(self, opened: str) -> str | None:
        """None for bisect's own results, which change with every trial."""
        path = Path(self._folder, opened)
        folders = (folder for folder in (path, *path.parents) if not Path(self._folder).is_relative_to(folder))
        if opened in ("results/", "results/runs/") or any(map(self._holds_results, folders)):
            return None
        if not os.path.isabs(opened):
            return f"./{opened}" if opened.startswith(("$", "~")) else opened
        for short, root in self._roots.items():
            if f"{opened}/".startswith(f"{root}/"):
                return short + opened.removeprefix(root)
        return opened

    def path(self, name: str) -> str:
        short = name.partition("/")[0]
        return (
            self._roots[short] + name.removeprefix(short) if short in self._roots else os.path.join(self._folder, name)
        )

    def of(self, name: str) -> str:
        path = self.path(name)
        if name == TOO_MANY:
            return self._never_again
        if name.endswith("/"):
            with suppress(OSError, ValueError):
                return digest(sorted(os.fsencode(e) for e in os.listdir(path) if e[0] != "." and e not in _UNLISTED))
            return ABSENT
        if name.endswith(".*"):
            stem = path.removesuffix(".*")
            found = (self._file(f"{stem}.py"), self._file(f"{stem}/__init__.py"), os.path.isdir(stem))
            return ABSENT if found == (ABSENT, ABSENT, False) else digest(found)
        return self._file(path)

    def _file(self, path: str) -> str:
        """What is large, hidden or behind a link counts by its size and time, and is never read."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return "no file"
            hidden = "/." in path.removeprefix(self._folder)
            if status.st_size > SMALL_FILE or hidden or os.path.realpath(path) != os.path.normpath(path):
                return digest(status.st_size, status.st_mtime_ns)
            key = (path, status.st_size, status.st_ctime_ns)
            if key not in self._hashes:
                self._hashes[key] = sha256_of(path)[:16]
        except PermissionError:
            return "unreadable"
        except (OSError, ValueError):
            return ABSENT
        return self._hashes[key]


def _holds_results(folder: Path) -> bool:
    return os.path.lexists(log_path(folder))
