"""Addresses of indexes and channels, and how to keep their credentials out of sight."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from torchbisect.model.errors import InputError
from torchbisect.model.logins import without_login

TOKEN = re.compile(r"/t/[^/\s]+(?=/)")
"""How a conda channel carries its token."""


def as_address(text: str) -> str:
    """A URL that ends in a slash, unless it names a page. A path becomes a `file:` URL."""
    if "://" not in text:
        return Path(text).expanduser().absolute().as_uri().rstrip("/") + "/"
    try:
        parts = urlsplit(text)
        valid = parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:
        valid = False
    if not valid:
        # The address is malformed, so its password may hold a slash or a space. All up to the last @ may be login.
        scheme, _, rest = text.partition("://")
        shown = f"{scheme}://{rest.rpartition('@')[2]}"
        raise InputError(f"{redact(shown)} is not an http, https or file address.")
    if login := parts.netloc.rpartition("@")[0]:
        # A space in a password would split a list of addresses, and escape `redact`.
        text = text.replace(login, quote(login, safe="%:"), 1)
    return text if parts.query or parts.path.endswith(".html") else text.rstrip("/") + "/"


def login_of(address: str) -> tuple[str, str] | None:
    """The user and the password. A token may stand alone, as the user."""
    parts = urlsplit(address)
    return None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))


def local_path(address: str) -> Path | None:
    parts = urlsplit(address)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def file_stamps(address: str, *patterns: str) -> list[tuple[str, int, int]]:
    """What changes with these files of an address that is a folder."""
    folder = local_path(address)
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()) if folder else []
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def redact(text: str) -> str:
    """The text with no login, token or query in any address."""
    return re.sub(r"https?://\S+", lambda url: TOKEN.sub("", url[0].partition("?")[0]), without_login(text))
