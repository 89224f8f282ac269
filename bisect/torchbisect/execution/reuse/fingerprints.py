"""The state of the files that trials opened, under names that a log can hold.

A name that ends in `/` is a folder that was listed, and one that ends in `.*` is where a module was sought.

A fingerprint is a short text that changes when the file, the listing or the module does. A name is relative to the
scenario's folder, or begins with `~`, with `$MOUNT0` for the first `--mount`, or with `/`.
"""

import os
import stat
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from torchbisect.execution.log import log_path
from torchbisect.execution.own_files import OwnFiles
from torchbisect.facts.credentials import is_among_credentials
from torchbisect.model.digest import digest, sha256_of
from torchbisect.probe.opened import TOO_MANY
from torchbisect.readers.script.footprint import SMALL_FILE

ABSENT = "absent"
CHANGING = "changing"
"""The fingerprint of what changed while trials ran. No file has it, so those trials are never reused."""

_UNLISTED = ("__pycache__", "results")
"""Names that running a search adds to a folder, and so do not count in its listing."""
_HASH_LENGTH = 16
_DEEPEST_RESULTS = 3
"""How many levels down bisect's results are looked for, as `ci/baseline` lies one below `ci`."""


class Fingerprints:
    """Names the files that one scenario's trials opened, and describes each as it is now."""

    def __init__(self, folder: str, mounts: Sequence[str] = ()) -> None:
        """`folder` is the scenario's."""
        self._folder = folder
        self._roots = {f"$MOUNT{index}": mount for index, mount in enumerate(mounts)}
        """The folders outside the scenario's that names may begin with, by their short form."""
        self._roots["~"] = str(Path.home())
        self._hashes: dict[tuple[str, int, int], str] = {}
        """The hash of each file that was read, by its path, size and time of change."""
        self.name = cache(self._name)
        self._holds_results = cache(_holds_results)
        self._never_again = uuid.uuid4().hex[:_HASH_LENGTH]
        """A random fingerprint for trials that opened too many files to list. No later command can match it."""

    def _name(self, opened: str) -> str | None:
        """Return a file's name for the log, or None for bisect's own results, which change with every trial."""
        path = Path(self._folder, opened)
        # The path and the folders above it, less the scenario's own folder and those above that.
        folders = (folder for folder in (path, *path.parents) if not Path(self._folder).is_relative_to(folder))
        # The default results folder is `results/runs/NAME`, so each search adds to the listings of the two above it.
        if opened in ("results/", "results/runs/") or any(map(self._holds_results, folders)):
            return None
        if not os.path.isabs(opened):
            if opened.startswith(("$", "~")):
                return f"./{opened}"  # Otherwise it would be read as a short form.
            return opened
        for short, root in self._roots.items():
            if f"{opened}/".startswith(f"{root}/"):
                return short + opened.removeprefix(root)
        return opened

    def path(self, name: str) -> str:
        """Return the path on this machine that a name in the log stands for."""
        short = name.partition("/")[0]
        if short in self._roots:
            return self._roots[short] + name.removeprefix(short)
        return os.path.join(self._folder, name)

    def of(self, name: str) -> str:
        """Return the fingerprint of a file, a folder's listing or a module."""
        if name == TOO_MANY:
            return self._never_again
        path = self.path(name)
        if name.endswith("/"):
            return _of_listing(path)
        if name.endswith(".*"):
            stem = path.removesuffix(".*")
            forms = (self._of_file(f"{stem}.py"), self._of_file(f"{stem}/__init__.py"), os.path.isdir(stem))
            if forms == (ABSENT, ABSENT, False):  # It is no module, no package and no namespace package.
                return ABSENT
            return digest(forms)
        return self._of_file(path)

    def _of_file(self, path: str) -> str:
        """Describe a file by its content; by its size and time if it is large, hidden, secret or behind a link."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return "no file"
            is_behind_link = os.path.realpath(path) != os.path.normpath(path)
            if status.st_size > SMALL_FILE or is_private(path, self._folder) or is_behind_link:
                return digest(status.st_size, status.st_mtime_ns)
            key = (path, status.st_size, status.st_ctime_ns)
            if key not in self._hashes:
                self._hashes[key] = sha256_of(path)[:_HASH_LENGTH]
        except PermissionError:
            return "unreadable"
        except (OSError, ValueError):
            return ABSENT
        return self._hashes[key]


def is_private(path: str, folder: str) -> bool:
    """Tell whether no hash of a file's content may reach a log: it is hidden below `folder`, or holds credentials."""
    return "/." in path.removeprefix(folder) or is_among_credentials(Path(path))


def _of_listing(folder: str) -> str:
    """Return the fingerprint of the names in a folder, without hidden files, caches and results."""
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return ABSENT
    visible = [name for name in names if not name.startswith(".") and name not in _UNLISTED]
    return digest(sorted(os.fsencode(name) for name in visible if not _holds_results(Path(folder, name))))


def _holds_results(folder: Path, depth: int = _DEEPEST_RESULTS) -> bool:
    """Tell whether a folder is bisect's: it has a log, or nothing but a published site's files and such folders.

    pytest lists every folder of a project, so publishing a site or saving a baseline would otherwise be a change.
    """
    if not os.path.isdir(folder):
        return False
    if os.path.lexists(log_path(folder)):
        return True
    site_files = OwnFiles(folder, "site").names()
    is_empty = True
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                is_empty = False
                if entry.name not in site_files and not (depth and _holds_results(Path(entry.path), depth - 1)):
                    return False
    except OSError:
        return False
    return not is_empty


def shown(name: str) -> str:
    """Word the name of a file, a folder or a module for a message."""
    name = "".join(character if character.isprintable() else "?" for character in name)
    if name.endswith(".*"):
        return f"the module {name.removesuffix('.*')}"
    if name.endswith("/"):
        return f"the folder {name}"
    return name
