"""The wheels that the simple indexes and the folders of wheels offer."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from torchbisect.catalog.http.addresses import file_stamps, local_path, login_of, redact
from torchbisect.catalog.http.memo import DAY, FOREVER, HOUR, Memo
from torchbisect.catalog.http.settings import Settings
from torchbisect.catalog.wheels import pages
from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.model.digest import digest
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Package
from torchbisect.model.target import MACHINE
from torchbisect.model.versions import parsed
from torchbisect.pytorch.sources import SOURCES

if TYPE_CHECKING:
    import requests

    from torchbisect.catalog.http.network import Http

_Wheels = tuple[Wheel, ...]
_RULES = 2
"""Raised when the same indexes would resolve to other locks, so that the cached ones are not used."""


class WheelIndex:
    """Sees what uv sees: the first index that has a project, and every --find-links."""

    def __init__(self, settings: Settings, memo: Memo) -> None:
        self.settings, self.memo = settings, memo
        self.resolutions = itertools.count()
        """Counts how often this command has run uv."""

    @functools.cached_property
    def http(self) -> "Http":
        from torchbisect.catalog.http.network import Http

        return Http(self.settings)

    def key(self) -> str:
        """Changes with the indexes in use, and with the files in those that are folders."""
        settings = self.settings
        places = (*(index or "" for index in settings.indexes), *settings.find_links, settings.pytorch_root)
        files = [file_stamps(place, "*.whl", "*/index.html") for place in places if place.startswith("file:")]
        return digest(_RULES, MACHINE, _redacted(places), files, settings.no_index)

    def wheels(self, project: str) -> _Wheels:
        def listed() -> _Wheels:
            return tuple(file for file in self.files(project) if not file.is_archive)

        return self.memo.once(("wheels", self.key(), project), listed)

    def files(self, project: str) -> _Wheels:
        """Its wheels and its source archives."""
        linked = [wheel for link in self.settings.find_links for wheel in self._linked(link) if wheel.name == project]
        indexes = () if self.settings.no_index else self.settings.indexes
        uncached = None
        for index in indexes:
            try:
                if page := self._page(index, f"{project}/"):
                    return (*linked, *(file for file in page if file.name == project))
            except MachineryError as error:
                if not self.settings.offline:
                    raise
                uncached = error
        if uncached and not linked:
            raise uncached
        return tuple(linked)

    def has_project(self, index: str | None, project: str) -> bool:
        """Whether one index lists any file of a project. None is PyPI."""
        return bool(self._page(index, f"{project}/"))

    def project(self, index: str | None, project: str) -> _Wheels:
        """One index's wheels of a project. None is PyPI."""
        return tuple(
            wheel for wheel in self._page(index, f"{project}/") if wheel.name == project and not wheel.is_archive
        )

    def release(self, project: str, version: str, own_index: str | None = None) -> _Wheels:
        """The wheels of a release that uv has just seen: those on one of PyTorch's indexes, if that has any."""

        def listed() -> _Wheels:
            own = self.project(own_index, project) if own_index and project in SOURCES.pytorch_projects else ()
            return _of_version(own, version) or _of_version(self.wheels(project), version)

        def look() -> _Wheels:
            if found := listed():
                return found
            for root in (*self.settings.indexes, own_index):
                self.memo.forget("pages", self._page_key(root, f"{project}/"))
            for link in self.settings.find_links:
                self.memo.forget("pages", self._page_key(link, ""))
            return listed()

        return self.memo.once(("release", self.key(), project, version, own_index), look)

    def locate(self, package: Package) -> str | None:
        """Where a locked wheel is, which may be one of PyTorch's own indexes."""

        def is_locked(wheel: Wheel) -> bool:
            # PyTorch's triton has the file name of PyPI's, so without a hash only the place tells them apart.
            if not package.sha256:
                return wheel.pytorch_folder == package.pytorch_folder
            return wheel.sha256 in ("", package.sha256)

        same = (one for wheels in self._offers(package) for one in wheels if one.filename == package.filename)
        return next((wheel.url for wheel in same if is_locked(wheel)), None)

    def _offers(self, package: Package) -> Iterator[_Wheels]:
        yield self.wheels(package.name)
        version = Version(package.version)
        if package.pytorch_folder is not None:
            yield self.project(self.settings.pytorch_index(package.pytorch_folder), package.name)
        elif package.name in SOURCES.pytorch_projects and (version.local or package.name == "pytorch-triton"):
            # Older locks name no folder. Triton's suffix is a commit, and the root lists every variant's files.
            variant = f"{version.local}/" if "triton" not in package.name else ""
            for kind in ("nightly/", "") if version.is_devrelease else ("", "nightly/"):
                yield self.project(self.settings.pytorch_root + kind + variant, package.name)

    def folders(self, root: str) -> tuple[str, ...]:
        """The names that a page of indexes links to."""
        if folder := local_path(root):
            return tuple(sorted(path.name for path in folder.glob("*/")))

        def read() -> tuple[str, ...]:
            from pypi_simple import RepositoryPage

            response = self._fetch(root, "text/html")
            links = RepositoryPage.from_html(response.content, response.url).links if response else ()
            return tuple(link.url.rstrip("/").rpartition("/")[2] for link in links)

        return self.memo.get("folders", redact(root), tuple[str, ...], HOUR, read)

    def package(self, wheel: Wheel) -> Package:
        """The wheel as a lock holds it. One without a hash is read to make one, except PyTorch's: they are large."""
        package = wheel.package()
        if not package.sha256 and wheel.pytorch_folder is None:
            return self.hashed(package, wheel.url)
        if not package.size:
            # The size only serves estimates, so a lock does not fail for it.
            with suppress(MachineryError):
                key, life = (wheel.url, wheel.sha256), FOREVER if wheel.sha256 else DAY
                return replace(package, size=self.memo.get("sizes", key, int, life, lambda: self.http.size(wheel.url)))
        return package

    def hashed(self, package: Package, url: str) -> Package:
        """With the sha256 and the size of the file at that address, which is read whole and not kept."""
        sha256, size = self.memo.get("hashes", url, tuple[str, int], DAY, lambda: self.http.measure(url))
        return replace(package, sha256=sha256, size=size)

    def _linked(self, link: str) -> _Wheels:
        folder = local_path(link)
        return pages.in_folder(folder) if folder else self._page(link, "")

    def _page_key(self, root: str | None, page: str) -> tuple[str, ...]:
        folder = self.settings.pytorch_folder(root)
        return (redact(root or ""), page, *(() if folder is None else (folder,)))

    def _page(self, root: str | None, page: str) -> _Wheels:
        def placed(wheels: _Wheels) -> _Wheels:
            folder = self.settings.pytorch_folder(root)
            return wheels if folder is None else tuple(replace(wheel, pytorch_folder=folder) for wheel in wheels)

        def read() -> _Wheels:
            from pypi_simple import ACCEPT_JSON_PREFERRED, PYPI_SIMPLE_ENDPOINT

            response = self._fetch((root or PYPI_SIMPLE_ENDPOINT) + page, ACCEPT_JSON_PREFERRED)
            return placed(pages.in_response(response)) if response else ()

        if root and (local := local_path(root + page)):
            return placed(pages.in_local_page(local))
        return self.memo.get("pages", self._page_key(root, page), _Wheels, HOUR, read)

    def _fetch(self, url: str, accept: str) -> "requests.Response | None":
        # PyTorch's indexes are a bucket, which forbids what it does not have. With a login, 403 may mean a wrong one.
        buckets = (self.settings.pytorch_root, SOURCES.pytorch_index, *self.settings.last_indexes)
        bucket = url.startswith(buckets) and not login_of(url)
        return self.http.fetch(url, {"Accept": accept}, also_absent=(403,) if bucket else ())


@functools.lru_cache(8)
def _redacted(places: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(redact, places))


def _of_version(wheels: _Wheels, version: str) -> _Wheels:
    spellings = {text for text in {wheel.version for wheel in wheels} if parsed(text) == parsed(version)}
    return tuple(wheel for wheel in wheels if wheel.version in spellings)
