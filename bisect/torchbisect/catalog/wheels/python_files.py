"""Reads single Python files out of a project's wheels, without fetching the rest of them."""

import zipfile
import zlib

from torchbisect.catalog.wheels.archive import open_wheel
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.catalog.wheels.wheel import Wheel, best_wheel
from torchbisect.model.errors import MachineryError

_LARGEST_FILE = 4 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
"""What zipfile raises for an archive that is damaged, encrypted or packed in a way that it does not know."""


class PythonFiles:
    """The Python files of one project's releases. A file that several releases share is fetched once.

    Reading raises MachineryError if a wheel cannot be fetched in parts, or is damaged.
    """

    def __init__(self, index: WheelIndex, project: str, python: str | None) -> None:
        """`python`, such as `3.11`, chooses among a release's wheels."""
        self._index = index
        self._project = project
        self._python = python
        self._archives: dict[str, zipfile.ZipFile] = {}
        self._texts: dict[tuple[str, int, int], str] = {}
        """By a file's path, size and checksum."""

    def has(self, version: str) -> bool:
        """Tell whether the index lists a wheel of a release."""
        return self._wheel(version) is not None

    def paths(self, version: str) -> list[str]:
        """List the Python files of a release."""
        return [path for path in self._archive(version).namelist() if path.endswith(".py")]

    def text(self, version: str, path: str) -> str | None:
        """Return the text of a file. None if the release lacks it, or if it is too large to be written by hand."""
        archive = self._archive(version)
        try:
            member = archive.getinfo(path)
        except KeyError:
            return None
        if member.file_size > _LARGEST_FILE:
            return None
        key = (path, member.file_size, member.CRC)
        if key not in self._texts:
            try:
                with archive.open(member) as file:
                    self._texts[key] = file.read(_LARGEST_FILE).decode(errors="replace").replace("\r\n", "\n")
            except _DAMAGE as error:
                raise self._damaged(version) from error
        return self._texts[key]

    def close(self) -> None:
        """Close the wheels that were opened."""
        while self._archives:
            self._archives.popitem()[1].close()

    def _wheel(self, version: str) -> Wheel | None:
        """Return a release's wheel for the Python, or else for any other, since they hold the same Python files."""
        wheels = [wheel for wheel in self._index.wheels(self._project) if wheel.version == version]
        if not wheels:
            return None
        fitting = best_wheel(wheels, self._python) if self._python else None
        return fitting or wheels[-1]

    def _archive(self, version: str) -> zipfile.ZipFile:
        if version not in self._archives:
            wheel = self._wheel(version)
            if wheel is None:
                raise MachineryError(f"No index has a wheel of {self._project} {version}.")
            try:
                self._archives[version] = open_wheel(self._index.http, wheel.url)
            except _DAMAGE as error:
                raise self._damaged(version) from error
        return self._archives[version]

    def _damaged(self, version: str) -> MachineryError:
        return MachineryError(f"The wheel of {self._project} {version} cannot be read.")
