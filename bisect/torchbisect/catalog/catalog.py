"""What exists: the indexes and channels, torch's releases in them, and the values of each axis."""

from torchbisect.catalog.builds.builds import Builds
from torchbisect.catalog.values import Published, Values
from torchbisect.catalog.wheels.metadata import Metadata, metadata_of
from torchbisect.model.combination import Combination, Source


class Catalog(Builds):
    def select(self, axis: str, text: str, base: Combination | None, source: Source, nvidia: bool) -> tuple[str, ...]:
        """The values that a range means on an axis, oldest first. CUDA has one a minor, unless a patch is named."""
        return Values(self, base, source, nvidia).select(axis, text)

    def metadata(self, name: str, version: str) -> Metadata | None:
        return metadata_of(self.index, name, version)

    def between(self, axis: str, one: str, other: str, base: Combination) -> tuple[str, ...]:
        """Every release from the lower to the higher, both included."""
        return Values(self, base, base.source, bool(base.cuda or base.cudnn or base.gpu)).between(axis, one, other)

    def published(self, axis: str, base: Combination, nvidia: bool) -> list[Published]:
        """Every release on an axis, with the yanked ones and those that have no build for the Python of `base`."""
        return Values(self, base, base.source, nvidia).published(axis)
