"""Reads the files that one page of an index, or one folder, lists."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from torchbisect.catalog.http.addresses import redact
from torchbisect.catalog.wheels.wheel import Wheel, identify, identify_archive
from torchbisect.model.errors import MachineryError
from torchbisect.model.logins import without_login

if TYPE_CHECKING:
    import requests
    from pypi_simple import DistributionPackage

_OTHER_FILES = Wheel("", "", "", "")
"""Stands for a page with no wheel that fits. Its index has the project all the same, and hides the later ones."""


def in_response(response: "requests.Response") -> tuple[Wheel, ...]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        if "html" in response.headers.get("Content-Type", "text/html").lower():
            return _in_html(response.content, response.url)
        return _wheels(ProjectPage.from_response(response, "").packages)
    except (ValueError, UnsupportedRepoVersionError):
        raise MachineryError(f"{redact(response.url)} is not a page of a package index.") from None


def in_folder(folder: Path) -> tuple[Wheel, ...]:
    return tuple(
        Wheel(*found, path.name, path.as_uri(), size=path.stat().st_size, is_archive=path.suffix != ".whl")
        for path in sorted(folder.glob("*"))
        if (found := identify(path.name) or identify_archive(path.name)) and path.is_file()
    )


def in_local_page(folder: Path) -> tuple[Wheel, ...]:
    page = folder / "index.html"
    return _in_file(page, page.stat().st_mtime_ns) if page.is_file() else ()


@functools.cache
def _in_file(page: Path, _changed: int) -> tuple[Wheel, ...]:
    return _in_html(page.read_bytes(), page.as_uri())


def _in_html(text: bytes, url: str) -> tuple[Wheel, ...]:
    from pypi_simple import DistributionPackage, RepositoryPage

    files = []
    for link in RepositoryPage.from_html(text, url).links:
        files.append(file := DistributionPackage.from_link(link))
        # pypi-simple reads the time only from JSON.
        with suppress(KeyError, ValueError):
            time = datetime.fromisoformat(str(link.attrs["data-upload-time"]))
            file.upload_time = time if time.tzinfo else time.replace(tzinfo=UTC)
    return _wheels(files)


def _wheels(files: "Sequence[DistributionPackage]") -> tuple[Wheel, ...]:
    return tuple(filter(None, map(_wheel, files))) or ((_OTHER_FILES,) if files else ())


def _wheel(file: "DistributionPackage") -> Wheel | None:
    # A web server's listing shortens the text of a link, and a page for --find-links may put a folder into it.
    for filename in (file.filename, unquote(urlsplit(file.url).path.rpartition("/")[2])):
        if found := identify(filename) or identify_archive(filename):
            return Wheel(
                *found,
                filename,
                without_login(file.url),
                file.digests.get("sha256", "").lower(),
                file.size or 0,
                file.upload_time,
                file.requires_python,
                file.is_yanked,
                not filename.endswith(".whl"),
            )
    return None
