"""The files that go into trials and come back from them, stored by the hash of their content."""

import hashlib
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchbisect.model.digest import sha256_of
from torchbisect.model.errors import MachineryError
from torchbisect.runtimes.temporary import temporary_folder

FILES_FOLDER = "trial-files"
LARGEST_KEPT_FILE = 1 << 20

_HASH_DIGITS = 24
_HASH = re.compile(f"[0-9a-f]{{{_HASH_DIGITS}}}")


class FileStore:
    """Holds files under the hashes by which a log names them. Safe to share between threads.

    Small files are kept beside the log. Large and private ones, such as recorded tensors, go to a scratch folder that
    is removed when the command ends. So whoever reads a file must expect it to be gone.
    """

    def __init__(self, kept: Path | None = None, scratch: Path | None = None) -> None:
        """`kept` is the folder beside the log, and `scratch` the temporary one.

        With neither folder the store is empty, as it is for a log that was copied without its files.
        """
        self._kept = kept
        self._scratch = scratch

    @classmethod
    def beside(cls, results: Path) -> "FileStore":
        """Open for reading the files of a results folder, which may also be given by its log."""
        folder = results if results.is_dir() else results.parent
        return cls(folder / FILES_FOLDER)

    def add(self, content: str | bytes, *, private: bool = False) -> str:
        """Store a text or bytes, and return their hash."""
        data = content.encode() if isinstance(content, str) else content
        content_hash = hashlib.sha256(data).hexdigest()[:_HASH_DIGITS]
        self._store(content_hash, len(data), lambda path: path.write_bytes(data), private=private)
        return content_hash

    def move_in(self, file: Path, *, private: bool = False) -> str:
        """Store a file that the caller no longer needs, and return its hash."""
        content_hash = sha256_of(file)[:_HASH_DIGITS]
        self._store(content_hash, file.stat().st_size, lambda path: shutil.move(file, path), private=private)
        return content_hash

    def path(self, content_hash: str) -> Path | None:
        """Return where a file lies, or None if it is gone."""
        # A log may come from anyone, so a hash is checked before it becomes part of a path.
        if not _HASH.fullmatch(content_hash):
            return None
        for folder in (self._scratch, self._kept):
            if folder is not None and (folder / content_hash).is_file():
                return folder / content_hash
        return None

    def require(self, content_hash: str) -> Path:
        """Return where a file lies that a trial cannot start without."""
        path = self.path(content_hash)
        if path is None:
            raise MachineryError(f"A trial's file is gone from {FILES_FOLDER}. The same command makes it again.")
        return path

    def read(self, content_hash: str) -> bytes | None:
        """Return a file's content, or None if it is gone."""
        path = self.path(content_hash)
        if path is not None:
            with suppress(OSError):
                return path.read_bytes()
        return None

    def _store(self, content_hash: str, size: int, write: Callable[[Path], object], *, private: bool) -> None:
        """Have `write` create the file in the kept or the scratch folder, unless the file is there already."""
        if self._scratch is None:
            return  # This store is for reading. A stage adds a file to it only to learn the hash.
        folder = self._kept
        if private or size > LARGEST_KEPT_FILE or folder is None:
            folder = self._scratch
        if (folder / content_hash).is_file():
            return
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write(partial)
            partial.replace(folder / content_hash)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise MachineryError(
                f"Cannot write to {folder}: {error.strerror}. Mend that; the same command resumes."
            ) from error


@contextmanager
def open_files(results: Path | None, store_root: Path) -> Iterator[FileStore]:
    """Open the file store of one command. Without a results folder, as on a cluster's node, every file is temporary."""
    with temporary_folder(store_root / FILES_FOLDER) as scratch:
        yield FileStore(results / FILES_FOLDER if results else None, scratch)
