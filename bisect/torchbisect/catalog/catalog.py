"""The catalog: what can be installed from the package indexes and conda channels.

An axis is one thing that a search can vary: torch, Python, CUDA, cuDNN or a package. Its values are its versions.
"""

import datetime
from collections.abc import Iterable

from torchbisect.catalog.builds.builds import TorchBuilds
from torchbisect.catalog.values import AxisValues, PublishedRelease
from torchbisect.catalog.wheels.metadata import WheelMetadata, metadata_of
from torchbisect.catalog.wheels.python_files import PythonFiles
from torchbisect.model.combination import Combination, Source
from torchbisect.model.versions import parsed


class Catalog(TorchBuilds):
    """The one object that the rest of bisect asks what can be installed.

    It has the indexes, the channels and torch's releases from its base classes, and adds the values of each axis.
    A `base` is the combination that those values must go with. `nvidia` chooses conda's CUDA builds.
    """

    def select(self, axis: str, text: str, base: Combination | None, source: Source, nvidia: bool) -> tuple[str, ...]:
        """Return the values that a range means on an axis, oldest first.

        CUDA has one value for each minor, unless the range names a patch release.
        """
        return AxisValues(self, base, source, nvidia).select(axis, text)

    def between(self, axis: str, first: str, second: str, base: Combination) -> tuple[str, ...]:
        """Return every release from the lower of two values to the higher, both included."""
        # A base that names CUDA, cuDNN or a GPU needs conda's CUDA builds.
        nvidia = bool(base.cuda or base.cudnn or base.gpu)
        return AxisValues(self, base, base.source, nvidia).between(axis, first, second)

    def published(self, axis: str, base: Combination, nvidia: bool) -> list[PublishedRelease]:
        """Return every release on an axis, even the yanked ones and those with no build for the Python of `base`."""
        return AxisValues(self, base, base.source, nvidia).published(axis)

    def requires_python(self, name: str, version: str) -> str:
        """Return the Pythons that the index lists a release for, such as `>=3.9`, or "" if it does not say."""
        for wheel in self.index.wheels(name):
            if wheel.version == version and wheel.requires_python:
                return wheel.requires_python
        return ""

    def release_day(self, name: str, version: str) -> datetime.date | None:
        """Return the day on which a project's release came out, or None if the index does not say."""
        files = [file for file in self.index.files(name) if parsed(file.version) == parsed(version)]
        return min((file.uploaded.date() for file in files if file.uploaded), default=None)

    def newest_release_day(self, pins: Iterable[tuple[str, str]]) -> datetime.date | None:
        """Return the day on which the last of these (name, version) pairs came out, or None if none has a day."""
        days = [self.release_day(name, version) for name, version in pins]
        return max(filter(None, days), default=None)

    def metadata(self, name: str, version: str) -> WheelMetadata | None:
        """Return the dependencies and links that a release's wheel declares, or None if they cannot be read."""
        return metadata_of(self.index, name, version)

    def python_files(self, name: str, python: str | None) -> PythonFiles:
        """Return a reader of the Python files in a project's wheels, preferring those for this Python."""
        return PythonFiles(self.index, name, python)
