"""Versions as people and packages write them, which need not follow PEP 440."""

import functools
import re

from packaging.version import InvalidVersion, Version

_LONGEST = 64
"""A longer text is not parsed as a version."""
_LEADING_NUMBERS = re.compile(r"\d{1,9}(?:\.\d{1,9})*")  # `2.6.0` in `2.6.0a0+git1`
_ONLY_NUMBERS = re.compile(r"[\d.]+")


@functools.lru_cache(1 << 14)
def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a version, for ordering: (2, 6, 0) for `2.6.0a0+git1`, none for `env:/venv`."""
    match = _LEADING_NUMBERS.match(version)
    if match is None:
        return ()
    return tuple(map(int, match[0].split(".")))


def minor(version: str) -> str:
    """Return the minor release that a version belongs to: `12.4` for `12.4.127`."""
    return ".".join(map(str, numbers(version)[:2]))


def major(version: str) -> int:
    """Return the first number of a version, or 0 if it has none."""
    leading = numbers(version)
    if not leading:
        return 0
    return leading[0]


def within(version: str, span: str) -> bool:
    """Whether a version lies in `1.8.1`, `2.1..2.3`, `..9` or `12.8..`. An end covers all that it is a prefix of."""
    value = numbers(version)
    if not value:
        return False
    low, dots, high = span.partition("..")
    first = numbers(low)
    last = numbers(high) if dots else first
    padded = (*value, 0, 0)  # So that 2.1 is not before 2.1.0.
    return padded[: len(first)] >= first and value[: len(last)] <= last


def fits(version: str, value: str) -> bool:
    """Whether `value` is `version`, or is short for it as `9.1` is for `9.1.0.70`."""
    if version == value:
        return True
    prefix = numbers(value)
    return bool(_ONLY_NUMBERS.fullmatch(value)) and numbers(version)[: len(prefix)] == prefix


@functools.lru_cache(1 << 14)
def parsed(version: str) -> Version | None:
    """Parse a version that follows PEP 440. Return None for any other text."""
    if len(version) > _LONGEST:
        return None
    try:
        return Version(version)
    except InvalidVersion:
        return None


def is_prerelease(version: str) -> bool:
    """Whether a version is a release candidate, an alpha, a beta or a development build."""
    release = parsed(version)
    return release is not None and release.is_prerelease


def order(version: str) -> tuple[Version, str]:
    """Return a key that sorts any versions, oldest first. One that breaks PEP 440 sorts by its leading numbers."""
    key = parsed(version)
    if key is None:
        key = Version(".".join(map(str, numbers(version))) or "0")
    return key, version
