"""The places that a file names for its packages: an index, a folder of wheels, a single file or a conda channel.

bisect never downloads from a place just because a file names it. Nor may it take that place's packages from another,
where anyone could own the same name. So the readers only list the places, and `catalog/providers.py` checks them
against those that the user has allowed.
"""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from torchbisect.facts.packaging import MIRROR_KEEPERS, PUBLIC_CHANNELS
from torchbisect.model.errors import InputError

_PYTORCH_INDEX = re.compile(
    r"(?=\S*pytorch)\S+(/whl|/pytorch-wheels)(/nightly|/test|/lts/[\d.]+)?(/cpu|/xpu|/cu\d+|/rocm[\d.]+)?"
    r"(/torch_\w+\.html|/torch(vision|audio)?)?/?"
)
"""One of PyTorch's own indexes or a mirror of one, such as `…/pytorch/whl/nightly/cu126`."""
_PYTORCH_FILE = re.compile(r"https?://\S*pytorch\S*/whl/")
"""The start of the address of a wheel on such an index."""
_USUAL_CHANNEL = re.compile(
    r"(\S+/)?conda-forge(/\S*)?|nodefaults|defaults|(\S+\.anaconda\.\w+/)?(anaconda|main)|"
    r"(\S+/)?pkgs/(main|r|free|msys2|pro|mro)/?"
    r"|(\S+/)?(pytorch(-nightly|-test|-lts)?|nvidia)(/label/\S+)?|pypi|<\w+>"
)
"""A public channel for which conda-forge stands in, or what `conda list` prints for a package of no channel."""
_MIRROR = rf"https?://(?:mirrors?|pypi)\.(?:\w+\.)?(?:{'|'.join(map(re.escape, MIRROR_KEEPERS))})"
"""The start of an address on a public mirror. It has no login."""
_MIRROR_OF_PYPI = re.compile(rf"{_MIRROR}(?:/repository)?(?:/pypi)?(?:/web)?/simple/?")
_NAMED_CHANNEL = re.compile(
    rf"(?:{_MIRROR}/anaconda/cloud/|https?://conda\.anaconda\.\w+/)?(?P<name>[\w-]+)(?:/label/[\w.-]+)?(?:/linux-64)?/?"
)
"""A channel by its name or by a public address, with or without a label: `dglteam/label/cu118`."""


class ProviderKind(Enum):
    """What sort of place it is."""

    INDEX = "index"
    LINKS = "folder of wheels"
    FILE = "file"
    """A file that a lock has from an index which it does not name."""
    ADDRESS = "address"
    """A wheel or an archive that was installed by its address."""
    CHANNEL = "channel"
    SPARE_CHANNEL = "spare channel"
    """A channel that is needed only for a package that the allowed ones lack."""


INDEX_OPTIONS = {
    "-i": ProviderKind.INDEX,
    "--index-url": ProviderKind.INDEX,
    "--extra-index-url": ProviderKind.INDEX,
    "-f": ProviderKind.LINKS,
    "--find-links": ProviderKind.LINKS,
}
"""The options by which a requirements file names a place."""


@dataclass(frozen=True)
class Provider:
    """One place from which a file takes packages."""

    kind: ProviderKind
    where: str
    """The file that names it, and the line if that is known."""
    address: str = field(repr=False)
    """It may hold credentials: never logged."""
    package: str = ""
    """The package that must come from there. Empty if the file offers the place for any."""
    hashes: frozenset[str] = frozenset()
    """The sha256 sums of the package's files, which prove a copy elsewhere to be the same."""


def provider_of_option(option: str, value: str, folder: Path, where: str) -> Provider:
    """Return the place that one of `INDEX_OPTIONS` names, in a requirements file that lies in `folder`."""
    if not value:
        raise InputError(f"{where}: {option} needs an address.")
    return Provider(INDEX_OPTIONS[option], where, located(value, folder))


def located(address: str, folder: Path) -> str:
    """Return a URL as it is, and a path as seen from `folder` if it exists there."""
    if "://" not in address and os.path.exists(folder / address):
        return str(folder / address)
    return address


def is_pypi(address: str) -> bool:
    """Whether this is the address of PyPI itself."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import.

    return address.rstrip("/") == PYPI_SIMPLE_ENDPOINT.rstrip("/")


def is_public_mirror(address: str) -> bool:
    """Whether this is a well-known copy of PyPI, which has no packages of its own."""
    return bool(_MIRROR_OF_PYPI.fullmatch(address))


def is_pytorch_index(address: str) -> bool:
    """Whether this is one of PyTorch's indexes, whose packages are on PyPI under the same owner."""
    return bool(_PYTORCH_INDEX.fullmatch(address))


def is_pytorch_file(address: str) -> bool:
    """Whether this is the address of a wheel on one of PyTorch's indexes."""
    return bool(_PYTORCH_FILE.match(address))


def is_usual_channel(channel: str) -> bool:
    """Whether conda-forge may stand in for this channel."""
    return bool(_USUAL_CHANNEL.fullmatch(re.sub(r"/(linux-64|win-64|noarch)/?$", "", channel)))


def channel_provider(where: str, channel: str, package: str) -> Provider:
    """Say that a package comes from a channel. A public one is spare: conda-forge's build is of the same project."""
    named = _NAMED_CHANNEL.fullmatch(channel)
    is_public = named is not None and named["name"].lower() in PUBLIC_CHANNELS
    return Provider(ProviderKind.SPARE_CHANNEL if is_public else ProviderKind.CHANNEL, where, channel, package)


def project_indexes(tools: Mapping[str, Any]) -> list[str]:
    """Return the indexes that the `tool` table of a pyproject.toml or a script names for uv, Poetry or PDM."""
    uv = _table(tools, "uv")
    addresses = []
    for settings in (uv, _table(uv, "pip")):  # The second is for `uv pip` alone.
        addresses += [*_members(settings, "index-url"), *_members(settings, "extra-index-url")]
    tables = [
        *_members(uv, "index"),
        *_members(_table(tools, "poetry"), "source"),
        *_members(_table(tools, "pdm"), "source"),
    ]
    addresses += [table["url"] for table in tables if isinstance(table, dict) and "url" in table]
    return [str(address) for address in addresses]


def packages_from_addresses(tools: Mapping[str, Any]) -> list[str]:
    """Return the packages that `tool.uv.sources` takes from a repository, a URL or a path, rather than an index."""
    sources = _table(_table(tools, "uv"), "sources")
    packages = []
    for package in sources:
        if any(isinstance(source, dict) and "index" not in source for source in _members(sources, package)):
            packages.append(package)
    return packages


def project_subfolders(tools: Mapping[str, Any]) -> list[str]:
    """Return glob patterns for the folders of uv's workspace members, and of its dependencies by path."""
    uv = _table(tools, "uv")
    patterns = [str(pattern) for pattern in _members(_table(uv, "workspace"), "members")]
    sources = _table(uv, "sources")
    for package in sources:
        for source in _members(sources, package):
            if isinstance(source, dict) and "path" in source:
                patterns.append(glob.escape(str(source["path"])))
    return patterns


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the TOML table under `key`. It is empty if the key is missing or holds something else."""
    table = parent.get(key)
    return table if isinstance(table, dict) else {}


def _members(table: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under `key`. A single value is a list of one."""
    value = table.get(key, [])
    return value if isinstance(value, list) else [value]
