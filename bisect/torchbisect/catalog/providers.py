"""Checks that the packages of a user's lock or requirements file will come from where that file says.

A provider is one place that such a file names: an index, a channel, a folder of wheels, or a file's address. bisect
uses only the open places, which are those that the command line or the user's settings allow. Without this check, a
private package could be replaced by a public one of the same name.
"""

from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import NamedTuple
from urllib.parse import urlsplit

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.addresses import as_address, local_path, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.facts.packaging import PYPI_NAMES, WELL_KNOWN
from torchbisect.model.errors import InputError
from torchbisect.pytorch.packages import FOLLOWERS
from torchbisect.readers.providers import (
    Provider,
    ProviderKind,
    is_public_mirror,
    is_pypi,
    is_pytorch_file,
    is_pytorch_index,
    is_usual_channel,
)

_LOOKUPS_AT_ONCE = 8
_TAKEN_BY_RELEASE = ("torch", *FOLLOWERS)
"""torch and the packages built for it, such as torchvision, which are matched by version alone.

Each index has its own builds of them, so no hash would match.
"""


class ProviderCheck(NamedTuple):
    """The result of a check that refused nothing: notes for the user, and the packages to leave out."""

    notes: tuple[str, ...]
    left_out: tuple[str, ...]
    """The packages that the file takes from an address, and that no open place has.

    They are left out, so that another project of the same name is not installed in their place.
    """


class _Standing(Enum):
    """How a package that a file names can be had."""

    SAME = "from the same place, or as a file with the same hash"
    WELL_KNOWN = "as the public project of that name, which is too well known to be an impostor's"
    NOT_AT_HAND = "not at all"


def check_providers(providers: Iterable[Provider], index: WheelIndex) -> ProviderCheck:
    """Raise an InputError for the first place that is not open, unless the open ones have the same packages."""
    # A place that is offered for any package is checked before any name is looked up.
    of_packages = []
    for provider in providers:
        if provider.package:
            of_packages.append(provider)
        else:
            _standing_of(provider, index)  # Called only for the error that it may raise.
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        standings = list(pool.map(lambda provider: _standing_of(provider, index), of_packages))

    notes = []
    left_out = []
    for provider, standing in zip(of_packages, standings, strict=True):
        if standing is _Standing.NOT_AT_HAND:
            left_out.append(provider.package)
            notes.append(
                f"{provider.where}: {provider.package} is left out, since no open index has its file. "
                "Put that in a folder, and add --find-links FOLDER."
            )
        elif standing is _Standing.WELL_KNOWN and provider.kind is ProviderKind.INDEX:
            address = redact(provider.address)
            notes.append(
                f"{provider.where} has no hashes for {address}, so the public projects of the same well-known names "
                f"are taken. --index {address} takes them from there."
            )
        elif standing is _Standing.WELL_KNOWN:
            notes.append(f"{provider.where} has no hash for {provider.package}, so the public project is taken.")
    return ProviderCheck(tuple(dict.fromkeys(notes)), tuple(left_out))


def check_spare_channels(providers: Iterable[Provider], catalog: Catalog, dispensable: Container[str]) -> ProviderCheck:
    """Raise an InputError for a package that no open channel has, if its file lists a spare channel that is not open.

    A spare channel is a public one, or any that the file lists after conda-forge. It matters only for what the open
    ones lack. Such a package is left out instead, if it is `dispensable`.
    """
    spare: dict[str, list[Provider]] = {}
    for provider in providers:
        if provider.kind is ProviderKind.SPARE_CHANNEL and provider.address not in catalog.settings.channels:
            spare.setdefault(provider.package, []).append(provider)
    lacking = [name for name in spare if not any(map(catalog.channels.name_of, (name, PYPI_NAMES.get(name, name))))]
    if not lacking:
        return ProviderCheck((), ())
    needed = [name for name in lacking if name not in dispensable]
    names = needed or lacking
    options = " ".join(dict.fromkeys(f"--channel {redact(place.address)}" for name in names for place in spare[name]))
    problem = f"{spare[names[0]][0].where} has {', '.join(names)}, which no open channel has"
    advice = f"It lists more channels, which only the command line can open. If you trust them, add {options}"
    if needed:
        raise InputError(f"{problem}. {advice}")
    return ProviderCheck((f"{problem}, so each is left out. {advice}",), tuple(lacking))


def names_own_channel(providers: Iterable[Provider], catalog: Catalog) -> bool:
    """Whether a file takes packages from an open channel for which conda-forge does not stand in."""
    open_channels = {_channel_name(channel) for channel in catalog.settings.channels}
    named = {_channel_name(provider.address) for provider in providers}
    return not all(map(is_usual_channel, named & open_channels))


def is_in_own_channel(project: str, catalog: Catalog) -> bool:
    """Whether a project is in an open channel for which conda-forge does not stand in."""
    name = catalog.channels.name_of(project)
    if name is None:
        return False
    positions = {record.channel for record in catalog.channels.records(name)}
    for position, channel in enumerate(catalog.settings.channels):
        if position in positions and not is_usual_channel(_channel_name(channel)):
            return True
    return False


def _standing_of(provider: Provider, index: WheelIndex) -> _Standing:
    """Tell how a provider's package can be had, or refuse its place."""
    # PyTorch's own indexes are trusted without an option.
    if is_pytorch_index(provider.address):
        return _Standing.SAME
    match provider.kind:
        case ProviderKind.INDEX:
            return _standing_on_index(provider, index)
        case ProviderKind.FILE | ProviderKind.ADDRESS:
            return _standing_of_file(provider, index)
        case ProviderKind.LINKS:
            if not _is_open_link(provider.address, index):
                raise _not_open_error(provider, "--find-links")
        case ProviderKind.CHANNEL:
            channel = _channel_name(provider.address)
            open_channels = [_channel_name(channel) for channel in index.settings.channels]
            # A usual channel is one that conda-forge may stand in for.
            if not is_usual_channel(channel) and channel not in open_channels:
                raise _not_open_error(provider, "--channel")
    return _Standing.SAME


def _standing_on_index(provider: Provider, index: WheelIndex) -> _Standing:
    """Tell how a package from an index can be had, or raise InputError.

    If the index is not open, as a company's mirror may not be, the package must be shown to be the public one.
    """
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    address = _comparable(provider.address)
    open_indexes = [_comparable(root or PYPI_SIMPLE_ENDPOINT) for root in index.settings.indexes]
    # uv records a folder of wheels as a registry too.
    if is_pypi(address) or _is_open_link(provider.address, index):
        return _Standing.SAME
    if address in open_indexes:
        _check_order(provider, index, open_indexes.index(address))
        return _Standing.SAME
    if provider.package in _TAKEN_BY_RELEASE or is_public_mirror(address):
        return _Standing.SAME
    if provider.hashes and any(file.sha256 in provider.hashes for file in index.files(provider.package)):
        return _Standing.SAME
    if not provider.hashes and provider.package in WELL_KNOWN:
        return _Standing.WELL_KNOWN
    is_page_of_wheels = address.endswith(".html")  # As PyG has, one for each build of torch.
    raise _not_open_error(provider, "--find-links" if is_page_of_wheels else "--index")


def _check_order(provider: Provider, index: WheelIndex, position: int) -> None:
    """Refuse a package unless its index, at this `position` among the open ones, is the first that has it."""
    if not provider.package or len(index.settings.indexes) == 1:
        return
    earlier_indexes = index.settings.indexes[:position]
    origin = f"{provider.where} takes {provider.package} from {redact(provider.address)}"
    if any(index.has_project(root, provider.package) for root in earlier_indexes):
        raise InputError(f"{origin}, but an index that is asked earlier has that name too. Give this --index first.")
    # Some registries answer a missing login with "not found", and the next index would then be asked.
    if not index.has_project(index.settings.indexes[position], provider.package):
        raise InputError(f"{origin}, which does not list it. Check the login for that index.")


def _standing_of_file(provider: Provider, index: WheelIndex) -> _Standing:
    """Accept a file if an open place lists its project on the same host, with the same hash, or in a local folder.

    Otherwise, unless it is well known, a package that was installed by its address is left out. A file that a lock has
    from an index which it does not name raises InputError.
    """
    if is_pytorch_file(provider.address) or provider.package in _TAKEN_BY_RELEASE:
        return _Standing.SAME
    host = urlsplit(provider.address).hostname
    for file in index.files(provider.package):
        if local_path(file.url) or file.sha256 in provider.hashes or urlsplit(file.url).hostname == host:
            return _Standing.SAME
    if not provider.hashes and provider.package in WELL_KNOWN:
        return _Standing.WELL_KNOWN
    if provider.kind is ProviderKind.ADDRESS:
        return _Standing.NOT_AT_HAND
    raise InputError(
        f"{provider.where} takes {provider.package} from a file of its own, and no open index has that file. "
        "Put it in a folder and add --find-links FOLDER, or add the --index that lists it."
    )


def _is_open_link(address: str, index: WheelIndex) -> bool:
    """Tell whether a folder or page of wheels is among the --find-links."""
    return _comparable(address) in [_comparable(link) for link in index.settings.find_links]


def _not_open_error(provider: Provider, option: str) -> InputError:
    address = redact(provider.address)
    return InputError(
        f"{provider.where} takes {provider.package or 'packages'} from the {provider.kind.value} {address}, which only "
        f"the command line can open. If you trust it, add {option} {address}"
    )


def _comparable(address: str) -> str:
    """Return an address without its login, and with a path as a `file:` URL."""
    return redact(as_address(address))


def _channel_name(channel: str) -> str:
    return redact(channel).rstrip("/")
