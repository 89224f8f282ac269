"""Refuses a requirements or lock file whose packages would come from another place than the file names.

A file may be a stranger's, so it cannot add an index, a folder or a channel. Those that the command line or the user's
settings name are called open.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from torchbisect.catalog.http.addresses import as_address, local_path, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.model.errors import InputError
from torchbisect.readers.providers import (
    Provider,
    ProviderKind,
    is_pypi,
    is_pytorch_file,
    is_pytorch_index,
    is_usual_channel,
)


def check_providers(providers: Iterable[Provider], index: WheelIndex) -> None:
    """Raise an InputError for the first place that neither the command line nor the user's settings have opened."""
    for provider in providers:
        if is_pytorch_index(provider.address):
            continue
        match provider.kind:
            case ProviderKind.INDEX:
                _check_index(provider, index)
            case ProviderKind.LINKS:
                if not _is_open_link(provider.address, index):
                    raise _not_open_error(provider, "--find-links")
            case ProviderKind.FILE:
                _check_file(provider, index)
            case ProviderKind.CHANNEL:
                open_channels = [_channel_name(channel) for channel in index.settings.channels]
                if not is_usual_channel(provider.address) and _channel_name(provider.address) not in open_channels:
                    raise _not_open_error(provider, "--channel")


def _check_index(provider: Provider, index: WheelIndex) -> None:
    """Raise unless the provider's index is open, and is the first of the open ones that has the package."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    address = _comparable(provider.address)
    if is_pypi(address):
        return
    open_indexes = [_comparable(root or PYPI_SIMPLE_ENDPOINT) for root in index.settings.indexes]
    if address not in open_indexes:
        # uv records a folder of wheels as a registry too.
        if _is_open_link(provider.address, index):
            return
        raise _not_open_error(provider, "--index")
    if not provider.package or len(open_indexes) == 1:
        return
    position = open_indexes.index(address)
    earlier_indexes = index.settings.indexes[:position]
    origin = f"{provider.where} takes {provider.package} from {redact(provider.address)}"
    if any(index.has_project(root, provider.package) for root in earlier_indexes):
        raise InputError(f"{origin}, but an index that is asked earlier has that name too. Give this --index first.")
    # Some registries answer a missing login with "not found", and the next index would then be asked.
    if not index.has_project(index.settings.indexes[position], provider.package):
        raise InputError(f"{origin}, which does not list it. Check the login for that index.")


def _check_file(provider: Provider, index: WheelIndex) -> None:
    """Raise unless the open indexes have the provider's own project: on its host, with its hash, or in a folder."""
    if is_pytorch_file(provider.address):
        return
    host = urlsplit(provider.address).hostname
    for file in index.files(provider.package):
        if local_path(file.url) or file.sha256 in provider.hashes or urlsplit(file.url).hostname == host:
            return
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
