"""Looks up the releases of torch in either source of packages, pip or conda.

A variant is a build with a local version, such as `2.1.0+cu118`, which only PyTorch's own indexes have.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from torchbisect.catalog.builds import conda_builds, pip_builds
from torchbisect.catalog.builds.release import ShippedLibraries, TorchRelease, by_preference
from torchbisect.catalog.sources import PackageSources, expiry_hint
from torchbisect.model.combination import Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.versions import major, parsed

_cached_pip_releases = functools.lru_cache(8)(pip_builds.releases)


class TorchBuilds(PackageSources):
    """The package sources, with lookups of torch's releases that work alike for pip and for conda.

    conda has separate builds for the CPU and for CUDA, and the argument `nvidia` chooses the latter. pip ignores it.
    """

    def releases(self, source: Source, nvidia: bool) -> tuple[TorchRelease, ...]:
        """Return the final releases from 1.0 on that are not yanked, oldest first."""
        releases = []
        for release in self.all_releases(source, nvidia):
            if not Version(release.version).is_prerelease and not release.yanked and major(release.version) > 0:
                releases.append(release)
        return tuple(releases)

    def all_releases(self, source: Source, nvidia: bool) -> tuple[TorchRelease, ...]:
        """Return every release in the usual indexes or channels, yanked ones and pre-releases included."""
        if source is Source.CONDA:
            return conda_builds.releases(self.channels, nvidia)
        self.memo.once("what torch's wheels are listed from", self._read_page_and_pythons)
        return _cached_pip_releases(self, self.index.wheels("torch"))

    def _read_page_and_pythons(self) -> None:
        """Cache torch's page and the channels' Pythons at the same time. From an empty store each takes a second."""
        with ThreadPoolExecutor(1) as meanwhile:
            reading_page = meanwhile.submit(self.index.wheels, "torch")
            _ = self.channels.pythons
            reading_page.result()

    def release(self, version: str, source: Source, nvidia: bool) -> TorchRelease:
        """Return one release, which may be a variant (`2.1.0+cu118`), a nightly or yanked. Raise if there is none."""
        release = self._find_release(version, source, nvidia)
        # The cached listing may be older than the release. `renew` drops such listings, and tells whether it did.
        if release is None and self.memo.renew():
            release = self._find_release(version, source, nvidia)
        if release is not None:
            return release
        if source is Source.PIP:
            message = f"No index has torch {version} for Linux and a Python from 3.7 on"
            raise UnbuildableError(message + expiry_hint(version), "missing")
        raise UnbuildableError(f"conda has no {'CUDA' if nvidia else 'CPU'} build of torch {version}", "missing")

    def _find_release(self, version: str, source: Source, nvidia: bool) -> TorchRelease | None:
        """Return the release with exactly this version, or None if its index or channel does not list it."""
        pytorch_index = None
        if source is Source.PIP:
            if not parsed(version):
                return None
            pytorch_index = pip_builds.variant_index(self, version)
        if pytorch_index:
            releases = _cached_pip_releases(self, self.index.project(pytorch_index, "torch"))
        else:
            releases = self.all_releases(source, nvidia)
        for release in releases:
            if release.version == version:
                return release
        return None

    def shipped(self, release: TorchRelease) -> ShippedLibraries:
        """Return what a release comes with. This resolves it, which takes about a second the first time."""
        pythons = by_preference(release.pythons)
        if release.source is Source.PIP:
            wheels = pip_builds.resolve_torch(self, release, pythons[0])
            return ShippedLibraries(wheels.cuda, wheels.cudnn, sum(package.size for package in wheels.packages))
        candidates = conda_builds.candidates(self.channels, release, pythons)
        records = conda_builds.resolve_torch(self.channels, candidates)
        cuda, cudnn = conda_builds.libraries_of(records.build, records.packages)
        return ShippedLibraries(cuda, cudnn, sum(package.size for package in records.packages))

    def wheel_url(self, version: str) -> str:
        """Return the URL of a Linux wheel of that release of torch, for whichever Python.

        Raise UnbuildableError if no index has one.
        """
        pytorch_index = pip_builds.variant_index(self, version)
        all_wheels = self.index.project(pytorch_index, "torch") if pytorch_index else self.index.wheels("torch")
        wheels = [wheel for wheel in all_wheels if wheel.version == version]
        if not wheels:
            raise UnbuildableError(f"No index has torch {version} for Linux", "missing")
        return wheels[-1].url
