"""Reads the files that one page of an index, or one folder, lists."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

import msgspec

from torchbisect.catalog.http.addresses import redact
from torchbisect.catalog.wheels.wheel import Wheel, identify_wheel
from torchbisect.model.archive_names import identify_archive
from torchbisect.model.errors import MachineryError
from torchbisect.model.logins import without_login

if TYPE_CHECKING:
    import requests

_ONLY_OTHER_PLATFORMS = Wheel(name="", version="", filename="", url="")
"""A dummy entry for a page whose files are all for other platforms.

It keeps the list from being empty, because that index does have the project, and so later indexes must not be asked.
"""


class _Entry(msgspec.Struct, rename="kebab"):
    """One file on a page, with the names that PEP 691 gives its fields."""

    filename: str
    url: str
    hashes: dict[str, str]
    requires_python: str | None = None
    yanked: bool | str = False
    """True or the reason, which may be empty, if it is yanked."""
    size: int | None = None
    upload_time: str | None = None


class _Meta(msgspec.Struct, rename="kebab"):
    """What a JSON page says about its own format."""

    api_version: str


class _JsonPage(msgspec.Struct):
    """A project's page in JSON. pypi-simple would take most of a second over the thousands of files of numpy's."""

    meta: _Meta
    files: list[_Entry]


def in_response(response: "requests.Response") -> tuple[Wheel, ...]:
    """Return the wheels and source archives on a fetched page, which is HTML or JSON.

    Raise MachineryError if it is no page of an index.
    """
    from pypi_simple import UnsupportedRepoVersionError

    with suppress(ValueError, UnsupportedRepoVersionError):
        if "html" in response.headers.get("Content-Type", "text/html").lower():
            return _in_html(response.content, response.url)
        page = msgspec.json.decode(response.content, type=_JsonPage, strict=False)
        if page.meta.api_version.partition(".")[0] == "1":
            return _usable_files(page.files, response.url)
    raise MachineryError(f"{redact(response.url)} is not a page of a package index.")


def in_folder(folder: Path) -> tuple[Wheel, ...]:
    """Return the wheels and source archives that lie directly in a folder."""
    files = []
    for path in sorted(folder.glob("*")):
        name_and_version = _identify(path.name)
        if name_and_version and path.is_file():
            name, version = name_and_version
            size = path.stat().st_size
            files.append(Wheel(name, version, path.name, path.as_uri(), size=size, is_archive=path.suffix != ".whl"))
    return tuple(files)


def in_local_page(folder: Path) -> tuple[Wheel, ...]:
    """Return the wheels and source archives that a folder's `index.html` links to."""
    page = folder / "index.html"
    if not page.is_file():
        return ()
    return _in_html_file(page, page.stat().st_mtime_ns)


@functools.cache
def _in_html_file(page: Path, _modified_ns: int) -> tuple[Wheel, ...]:
    """Parse a local page. Its time is an argument so that an edited page is parsed again."""
    return _in_html(page.read_bytes(), page.as_uri())


def _in_html(html: bytes, url: str) -> tuple[Wheel, ...]:
    """Return the files that an HTML page links to, with their times of upload where it gives them."""
    from pypi_simple import DistributionPackage, RepositoryPage

    entries = []
    for link in RepositoryPage.from_html(html, url).links:
        file = DistributionPackage.from_link(link)
        # pypi-simple reads the time only from JSON.
        uploaded = str(link.attrs.get("data-upload-time", ""))
        entries.append(_Entry(file.filename, file.url, file.digests, file.requires_python, file.is_yanked, 0, uploaded))
    return _usable_files(entries, url)


def _usable_files(entries: Sequence[_Entry], page_url: str) -> tuple[Wheel, ...]:
    """Keep a page's source archives, and its wheels for this platform. Only an empty page gives nothing."""
    files = []
    for entry in entries:
        file = _as_file(entry, page_url)
        if file:
            files.append(file)
    if entries and not files:
        return (_ONLY_OTHER_PLATFORMS,)
    return tuple(files)


def _as_file(entry: _Entry, page_url: str) -> Wheel | None:
    """Convert a page's entry. Return None unless it is a source archive, or a wheel for this platform."""
    filename = entry.filename
    name_and_version = _identify(filename)
    if not name_and_version:
        # A web server's listing shortens the text of a link, and a page for --find-links may put a folder into it.
        filename = unquote(urlsplit(entry.url).path.rpartition("/")[2])
        name_and_version = _identify(filename)
    if not name_and_version:
        return None
    name, version = name_and_version
    return Wheel(
        name=name,
        version=version,
        filename=filename,
        url=without_login(urljoin(page_url, entry.url)),
        sha256=entry.hashes.get("sha256", "").lower(),
        size=entry.size or 0,
        uploaded=_moment(entry.upload_time),
        requires_python=entry.requires_python,
        yanked=entry.yanked is not False,
        is_archive=not filename.endswith(".whl"),
    )


def _identify(filename: str) -> tuple[str, str] | None:
    """Return the project and version of a source archive, or of a wheel for this platform."""
    if filename.endswith(".whl"):
        return identify_wheel(filename)
    return identify_archive(filename)


def _moment(text: str | None) -> datetime | None:
    """Read a time of upload, which is in UTC unless it names a zone. None if it cannot be read."""
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
