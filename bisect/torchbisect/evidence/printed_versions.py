"""Keeps a printed version number from counting as changed output: it differs in every release."""

import re

from torchbisect.model.lock import Lock

Versions = tuple[tuple[str, str], ...]
"""Pairs of a package's name and its version."""


def versions_in(text: str, lock: Lock) -> Versions:
    """Return the lock's packages whose version stands in a text. A build's label, such as `+cu124`, is left off."""
    installed = {package.name: package.version for package in lock.packages} | {"torch": lock.torch}
    releases = {name: version.partition("+")[0] for name, version in installed.items()}
    return tuple((name, release) for name, release in releases.items() if "." in release and release in text)


def with_expected_versions(line: str, versions: Versions, expected: str, expected_versions: Versions) -> str:
    """Return a printed line with each package's version as the `expected` line has it, if that names the package's."""
    expected_of = dict(expected_versions)
    for name, version in versions:
        if name not in expected_of:
            continue
        named = _pattern(expected_of[name]).search(expected)
        if named:
            line = _pattern(version).sub(named[0], line)
    return line


def _pattern(version: str) -> re.Pattern[str]:
    """Return a pattern for a version that is no part of a longer number, with any build's label."""
    return re.compile(rf"(?<![\d.]){re.escape(version)}(?:\+[\w.]*\w)?(?!\.?\d)")
