"""The file names of source archives."""

import re
from contextlib import suppress

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

ARCHIVE_ENDINGS = (
    *(".tar.gz", ".zip", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz"),
    *(".tar", ".tar.lzma", ".tlz", ".tar.lz"),
)
"""The endings that pip, which runs each build, can unpack. The standard's own come first."""

_NAMES_AND_VERSIONS = (
    # An old archive may have hyphens in its version, as `pymdptoolbox-4.0-b3.zip` has.
    re.compile(r"(?P<name>.+?)-(?P<version>v?\d+\.\d.*)"),
    re.compile(r"(?P<name>.+)-(?P<version>[^-]+)"),
)


def archive_ending(filename: str) -> str:
    """Return the ending of a source archive's name, such as `.tar.bz2`, or "" if it has none."""
    return next((ending for ending in ARCHIVE_ENDINGS if filename.endswith(ending)), "")


def identify_archive(filename: str) -> tuple[str, str] | None:
    """Return the project and version in a source archive's file name, or None if it is not one."""
    ending = archive_ending(filename)
    if not ending:
        return None
    for pattern in _NAMES_AND_VERSIONS:
        if match := pattern.fullmatch(filename.removesuffix(ending)):
            with suppress(InvalidVersion):
                return canonicalize_name(match["name"]), str(Version(match["version"]))
    return None
