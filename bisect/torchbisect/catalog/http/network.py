"""HTTP with the user's proxy, certificate authority and credentials."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import should_bypass_proxies
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from torchbisect.catalog.http.addresses import TOKEN, as_address, login_of, redact
from torchbisect.catalog.http.settings import Settings
from torchbisect.model.errors import FetchError, MachineryError, NoRangesError
from torchbisect.model.logins import without_login

_CHUNK = 1 << 20
_RETRY = Retry(total=4, backoff_factor=0.25, status_forcelist=(408, 429, 500, 502, 503, 504), retry_after_max=60)
_BROKEN_OFF = "its answer stalls or is cut short"
_UNTRUSTED = "its certificate is not trusted; SSL_CERT_FILE names a file of all the authorities to trust"
_Value = TypeVar("_Value")


def _origin(url: str) -> str:
    parts = urlsplit(without_login(url))
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}"


class _Adapter(HTTPAdapter):
    """Adds credentials at the last moment, and only for the host that they belong to."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(pool_maxsize=32)
        self._settings = settings
        indexes = (*settings.indexes, *settings.find_links, settings.pytorch_root)
        channels = (*settings.channels, settings.channel_alias, *settings.mirrors.values())
        self._addresses = [as_address(one) for one in (*indexes, *channels) if one and "://" in one]

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        url = request.url or ""
        if self._settings.offline:
            raise MachineryError(f"{redact(url)} is not cached, and --offline forbids fetching it.")
        signed = request.copy()
        same_host = [address for address in self._addresses if _origin(address) == _origin(url)]
        # One host may serve several indexes with different logins: the one that holds the file comes last.
        for address in sorted(same_host, key=lambda address: url.startswith(redact(address))):
            if login := login_of(address):
                HTTPBasicAuth(*(part.encode() for part in login))(signed)
            if TOKEN.search(address) and url.startswith(redact(address)):
                signed.url = url.replace(redact(address), without_login(address), 1)
        options["timeout"] = options.get("timeout") or self._settings.timeout
        options["verify"] = self._settings.authority or options.get("verify", True)
        if not should_bypass_proxies(url, None):
            options["proxies"] = {**(options.get("proxies") or {}), **self._settings.proxies}
        response = super().send(signed, **options)
        response.url, response.request = url, request
        return response


class Http:
    """Offline, every request raises."""

    def __init__(self, settings: Settings) -> None:
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, _Adapter(settings))

    def fetch(self, url: str, headers: Mapping[str, str], also_absent: Iterable[int] = ()) -> requests.Response | None:
        """The whole response, or None if its status says that there is no such page."""

        def read(response: requests.Response) -> Iterator[requests.Response]:
            if response.status_code not in (404, 410, *also_absent):
                _require_ok(response, url)
                if "Range" in headers and response.status_code != 206:
                    raise NoRangesError(f"{_origin(url)} does not serve parts of files.")
                _ = response.content
                yield response

        # Without a connection it gives up soon, since an older answer may be cached.
        return next(self._ask(url, lambda: headers, read, connections=2), None)

    def stream(self, url: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """A file's bytes up to `end`, or all the rest. It goes on where it breaks off."""
        position, whole = start, (start, end) == (0, None)

        def headers() -> dict[str, str]:
            span = {"Range": f"bytes={position}-{'' if end is None else end - 1}"} if position or not whole else {}
            return {"Accept-Encoding": "identity"} | span

        def read(response: requests.Response) -> Iterator[bytes]:
            nonlocal position
            partial = response.status_code == 206
            continues = partial and response.headers.get("Content-Range", "").startswith(f"bytes {position}-")
            if not continues and (partial or not whole):
                raise NoRangesError(f"{_origin(url)} does not serve parts of files.")
            _require_ok(response, url)
            repeated = 0 if continues else position
            for chunk in response.iter_content(_CHUNK):
                new, repeated = chunk[repeated:], max(0, repeated - len(chunk))
                position += len(new)
                if end is not None and position > end:
                    raise NoRangesError(f"{_origin(url)} sends more of a file than it is asked for.")
                yield new
            if end not in (position, None):
                raise requests.exceptions.ChunkedEncodingError

        return iter(()) if start == end else self._ask(url, headers, read)

    def size(self, url: str) -> int:
        """A file's size without its bytes; 0 if the server does not tell."""

        def read(response: requests.Response) -> Iterator[int]:
            _require_ok(response, url)
            told = response.headers.get("Content-Range" if response.status_code == 206 else "Content-Length", "")
            yield int(size) if (size := told.rpartition("/")[2]).isdecimal() else 0

        [size] = self._ask(url, lambda: {"Range": "bytes=0-0", "Accept-Encoding": "identity"}, read, connections=2)
        return size

    def measure(self, url: str) -> tuple[str, int]:
        """A file's sha256 and size."""
        sha256, size = hashlib.sha256(), 0
        for chunk in self.stream(url):
            sha256.update(chunk)
            size += len(chunk)
        return sha256.hexdigest(), size

    def _ask(
        self,
        url: str,
        headers: Callable[[], Mapping[str, str]],
        read: Callable[[requests.Response], Iterator[_Value]],
        connections: int | None = None,
    ) -> Iterator[_Value]:
        """The one place that tries again. Left to the adapter, a Retry would count only until the headers have come."""
        retry = _RETRY
        while True:
            refusal = None
            try:
                with self._session.get(without_login(url), headers=headers(), stream=True) as response:
                    if not retry.is_retry("GET", response.status_code):
                        yield from read(response)
                        return
                    refusal, failure = response.raw, _refused(url, response.status_code)
            except requests.RequestException as error:
                cause = _cause(error)
                failure = _unreachable(url, cause)
                if cause == _UNTRUSTED or (cause != _BROKEN_OFF and len(retry.history) + 1 == connections):
                    raise failure from None
            try:
                retry = retry.increment("GET")
                retry.sleep(refusal)
            except (MaxRetryError, InvalidHeader):
                raise failure from None


def _require_ok(response: requests.Response, url: str) -> None:
    if not response.ok:
        raise _refused(url, response.status_code)


def _unreachable(url: str, cause: str) -> FetchError:
    return FetchError(f"Cannot reach {_origin(url)} ({cause}): check the network, proxy and index settings.")


def _refused(url: str, status: int) -> FetchError:
    advice = "check its credentials" if status in (401, 403) else "try again later"
    return FetchError(f"{redact(url)} answered with status {status}: {advice}.")


def _cause(error: requests.RequestException) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return _UNTRUSTED if error.request else _BROKEN_OFF
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy fails"
    # urllib3 wraps what happens while it connects, and not what happens later.
    return "no connection" if error.args and isinstance(error.args[0], MaxRetryError) else _BROKEN_OFF
