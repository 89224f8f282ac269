"""Where packages come from: the command line, then the user's uv, pip and conda settings."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec import Struct, ValidationError, convert

from torchbisect.catalog.http.addresses import as_address, local_path, redact
from torchbisect.facts.packaging import SYSTEM_AUTHORITIES
from torchbisect.model.errors import InputError
from torchbisect.model.lock import Indexes
from torchbisect.model.logins import without_login
from torchbisect.model.variables import PYTORCH_INDEX
from torchbisect.pytorch.sources import SOURCES
from torchbisect.readers.text import decode

PYTORCH = "pytorch"
_TIMEOUT = 30.0
_PYTORCH_FOLDER = re.compile(r"((?:(?:nightly|test)/)?(?:(?:cpu|xpu|cu\d+|rocm[\d.]+)/)?)")
_PYTORCH_MIRROR = re.compile(rf"(?=\S*pytorch)\S+/whl/{_PYTORCH_FOLDER.pattern}")


@dataclass(frozen=True, repr=False)
class Settings:
    """Addresses keep their credentials, so this has no repr."""

    extra_indexes: tuple[str, ...] = ()
    """A package comes from the first index that has it, so a public one cannot shadow a private one."""
    default_index: str | None = None
    """None is PyPI."""
    last_indexes: tuple[str, ...] = ()
    """Those of PyTorch's that the user's settings name. Before the default index, they would hide its torch."""
    no_index: bool = False
    find_links: tuple[str, ...] = ()
    pytorch_root: str = ""
    pytorch_open: bool = False
    """Whether a CUDA value may choose a build from PyTorch's own indexes."""
    channels: tuple[str, ...] = ()
    """Names or addresses, as given."""
    channel_alias: str | None = None
    mirrors: Mapping[str, str] = field(default_factory=dict)
    """The address of a channel, by its name."""
    offline: bool = False
    authority: str | None = None
    """A file of trusted certificates."""
    proxies: Mapping[str, str] = field(default_factory=dict)
    """By scheme: those that only a settings file names."""
    timeout: float = _TIMEOUT

    @property
    def indexes(self) -> tuple[str | None, ...]:
        """In the order in which they are asked."""
        return (*self.extra_indexes, self.default_index, *self.last_indexes)

    def pytorch_folder(self, index: str | None) -> str | None:
        """`cu126` or `nightly/cpu`, if this is one of PyTorch's indexes or a mirror of one."""
        return _pytorch_folder(index, self.pytorch_root) if index else None

    def pytorch_index(self, folder: str) -> str:
        """The address of such a folder: the one that the user's settings give, if they do."""
        named = (one for one in self.last_indexes if self.pytorch_folder(one) in (folder, f"test/{folder}"))
        return next(named, f"{self.pytorch_root}{folder}/" if folder else self.pytorch_root)

    def variables(self) -> dict[str, str]:
        """The environment of a child that uses the network. These settings replace uv's own."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        variables |= {f"{scheme.upper()}_PROXY": proxy for scheme, proxy in self.proxies.items()}
        return variables | ({"SSL_CERT_FILE": self.authority} if self.authority else {})


class _UvIndex(Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _Uv(Struct, rename="kebab"):
    index: tuple[_UvIndex, ...] = ()
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    native_tls: bool = False
    system_certs: bool = False


class _Conda(Struct):
    channel_alias: str | None = None
    custom_channels: dict[str, str] = {}
    mirrored_channels: dict[str, list[str]] = {}
    proxy_servers: dict[str, str | None] = {}
    ssl_verify: str | bool = True


def read_settings(given: Indexes) -> Settings:
    pip, uv, conda = _pip_files(), _uv_files(), _conda_files()
    pip |= {name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name.startswith("PIP_")}
    listed = [index for index in uv.index if not index.explicit and index.format != "flat"]
    defaults = [
        *map(_named_index, _words("UV_DEFAULT_INDEX", "UV_INDEX_URL")),
        *_words("PIP_INDEX_URL"),
        *(_with_login(index.name, index.url) for index in listed if index.default),
        uv.index_url,
        pip.get("index-url"),
    ]
    extras = [
        *map(_named_index, _words("UV_INDEX", "UV_EXTRA_INDEX_URL")),
        *(_with_login(index.name, index.url) for index in listed if not index.default),
        *uv.extra_index_url,
        *pip.get("extra-index-url", "").split(),
    ]
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.find_links]
    links += [_with_login(one.name, one.url) for one in uv.index if not one.explicit and one.format == "flat"]
    links += pip.get("find-links", "").split()
    default = next(filter(None, defaults), None)
    root = PYTORCH_INDEX.read()
    typed = _addresses(_index(index) for index in given.indexes if index != PYTORCH)
    folders = {one: _pytorch_folder(one, as_address(root or SOURCES.pytorch_index)) for one in _addresses(extras)}
    last = {one: folder for one, folder in folders.items() if folder is not None and one not in typed}
    roots = (one.removesuffix(f"{folder}/") if folder else one for one, folder in last.items())
    return Settings(
        extra_indexes=_addresses(one for one in (*typed, *folders) if one not in last),
        last_indexes=tuple(last),
        default_index=as_address(default) if default else None,
        no_index=_is_on(pip.get("no-index")) or uv.no_index,
        find_links=_addresses([*map(_folder, given.find_links), *filter(_is_there, links)]),
        pytorch_root=as_address(root or next(roots, SOURCES.pytorch_index)),
        pytorch_open=PYTORCH in given.indexes,
        channels=given.channels,
        channel_alias=os.environ.get("CONDA_CHANNEL_ALIAS") or conda.channel_alias,
        mirrors=_mirrors(conda),
        offline=given.offline or _is_on(os.environ.get("UV_OFFLINE")) or uv.offline,
        authority=_authority(pip, uv, conda),
        proxies=_proxies(pip, conda),
        timeout=_timeout(pip),
    )


def _pytorch_folder(index: str, root: str) -> str | None:
    index, root = without_login(index), without_login(root)
    found = _PYTORCH_FOLDER.fullmatch(index.removeprefix(root)) or _PYTORCH_MIRROR.fullmatch(index)
    return found[1].rstrip("/") if found else None


def _words(*variables: str) -> list[str]:
    return [word for variable in variables for word in os.environ.get(variable, "").split()]


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def _addresses(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(as_address, texts)))


def _is_there(link: str) -> bool:
    """pip passes over a missing folder in its settings, so we do too."""
    return bool(link) and ((path := local_path(as_address(link))) is None or path.is_dir())


def _folder(text: str) -> str:
    if not _is_there(text):
        raise InputError(f"--find-links {redact(text)} is not a folder.")
    return text


def _index(text: str) -> str:
    if not _is_there(text):
        raise InputError(f"--index {redact(text)} is not an http or https address, a folder, or the word {PYTORCH}.")
    return text


def _named_index(text: str) -> str:
    """uv also takes NAME=URL."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _with_login(named[1], named[2]) if named else text


def _with_login(name: str, url: str) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def _mirrors(conda: _Conda) -> dict[str, str]:
    custom = {name: f"{root.rstrip('/')}/{name}" for name, root in conda.custom_channels.items()}
    return custom | {name: urls[0] for name, urls in conda.mirrored_channels.items() if urls}


def _authority(pip: Mapping[str, str], uv: _Uv, conda: _Conda) -> str | None:
    variables = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY")
    named = [*map(os.environ.get, variables), pip.get("cert"), conda.ssl_verify]
    wishes = (*map(os.environ.get, ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS")), uv.system_certs, uv.native_tls)
    if any(map(_is_on, wishes)) or "truststore" in named:
        named += SYSTEM_AUTHORITIES
    paths = (os.path.expanduser(path) for path in named if isinstance(path, str))
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def _proxies(pip: Mapping[str, str], conda: _Conda) -> dict[str, str]:
    unset = [scheme for scheme in ("http", "https") if not _words(f"{scheme}_proxy", f"{scheme.upper()}_PROXY")]
    return {scheme: proxy for scheme in unset if (proxy := pip.get("proxy") or conda.proxy_servers.get(scheme))}


def _timeout(pip: Mapping[str, str]) -> float:
    text = os.environ.get("UV_HTTP_TIMEOUT") or pip.get("timeout") or pip.get("default-timeout") or ""
    return (float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else 0) or _TIMEOUT


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


def _texts(*paths: str | Path | None) -> Iterator[tuple[str, str]]:
    """The files that can be read, each of which overrules those before it."""
    for path in (os.path.expanduser(path) for path in paths if path):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            yield path, decode(Path(path).read_bytes(), path)


def _unreadable(path: str) -> InputError:
    # A parser's message quotes the line, which may hold a password.
    return InputError(f"The settings in {path} cannot be read. Mend or remove that file.")


def _pip_files() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return {}
    usual = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", _user_folder() / "pip/pip.conf")
    venv = os.environ.get("VIRTUAL_ENV")
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _texts(*usual, venv and Path(venv, "pip.conf"), named):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise _unreadable(path) from None
    sections = filter(parser.has_section, ("global", "install"))
    return {key.replace("_", "-"): value for section in sections for key, value in parser.items(section)}


def _uv_files() -> _Uv:
    """A project's own uv.toml is left alone: the folder may be a stranger's."""
    named = os.environ.get("UV_CONFIG_FILE")
    usual = () if _is_on(os.environ.get("UV_NO_CONFIG")) else ("/etc/uv/uv.toml", _user_folder() / "uv/uv.toml")
    found: dict[str, Any] = {}
    for path, text in _texts(*([named] if named else usual)):
        try:
            table = tomllib.loads(text)
            found |= table | table.get("pip", {})
            convert(found, _Uv)
        except (tomllib.TOMLDecodeError, ValidationError, TypeError):
            raise _unreadable(path) from None
    return convert(found, _Uv)


def _conda_files() -> _Conda:
    usual = ("/etc/conda/.condarc", _user_folder() / "conda/.condarc", "~/.conda/.condarc", "~/.condarc", "~/.mambarc")
    found: dict[str, Any] = {}
    for path, text in _texts(*usual, os.environ.get("CONDARC")):
        import yaml

        try:
            table = yaml.safe_load(os.path.expandvars(text)) or {}
            found |= {key: value for key, value in table.items() if isinstance(key, str) and value is not None}
            convert(found, _Conda)
        except (yaml.YAMLError, ValueError, ValidationError, AttributeError):
            raise _unreadable(path) from None
    return convert(found, _Conda)
