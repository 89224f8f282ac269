"""Lock files and `environment.yml`, as the lines of a list of packages."""

import json
import re
import subprocess
import tempfile
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct, field
from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion
from uv import find_uv_bin

from torchbisect.model.errors import InputError
from torchbisect.model.scenario import allows_python
from torchbisect.model.target import PYTHONS, markers
from torchbisect.readers import limits
from torchbisect.readers.documents import load_toml, load_yaml
from torchbisect.readers.providers import Provider, ProviderKind, is_usual_channel, located

LOCK_FILES = ("uv.lock", "poetry.lock", "pylock.toml")

_A_FOLDER = "file:///"
"""Stands for the address of a package that comes from a folder, which is not installed."""
_LONGEST_REASON = 250
"""A parser's error may quote a line of any length."""
_UNREADABLE = (
    yaml.YAMLError,
    tomllib.TOMLDecodeError,
    PylockValidationError,
    InvalidMarker,
    InvalidSpecifier,
    InvalidVersion,
    UndefinedComparison,
    UndefinedEnvironmentName,
)
_TELLING_CHARACTERS = 4096
_OTHER_LOCKS = {
    "pixi": re.compile(r"\Aversion: \d+\n(?:.*\n)*?environments:$", re.MULTILINE),
    "conda-lock": re.compile(r"^version: \d+\nmetadata:$", re.MULTILINE),
    "PDM": re.compile(r"^lock_version = ", re.MULTILINE),
    "Pipenv": re.compile(r'\A{\s*"_meta":'),
}
"""By tool, what the start of its lock looks like."""
_NOT_OF_AN_ENVIRONMENT = re.compile(
    r"^(?![\s#-]|$|(?:name|channels|dependencies|variables|platforms|prefix) *:)", re.MULTILINE
)
"""The start of a line that is neither empty, indented, a comment or a list's item, nor one of conda's keys."""
_CONDA_PIN = re.compile(r"(?P<name>[\w.-]+) *(?:==?| ) *(?P<version>\d[\w.+!]*)(?:[ =](?P<build>[^ ]+))?")
"""`numpy=1.26`, `numpy 1.26.4 py311_0` or `numpy==1.26.4=py311_0`."""


class LockContents(Struct, frozen=True):
    """What a lock file or an `environment.yml` installs on Linux."""

    wheels: Sequence[str]
    """Requirements, with their markers."""
    conda: Sequence[str] = ()
    python: str | None = None
    remarks: Sequence[str] = ()
    """What the user should know of the parts that are not used."""
    providers: Sequence[Provider] = ()


def read_lock(path: Path, text: str, python: str | None) -> LockContents | None:
    """Read a uv, Poetry or pylock lock, or an `environment.yml`. Returns None if the text is none of these.

    They are told by their content, since people rename copies.
    """
    _refuse_other_lock(path, text)
    try:
        if _is_environment(path, text):
            return _read_environment(path, text)
        if not re.search(r"^\[\[packages?]]|^lock-version *=", text, re.MULTILINE):
            return None
        limits.refuse_above(len(re.findall(r"\[\[packages?]]", text)), limits.MOST_PACKAGES, path.name, "packages")
        document = load_toml(text, path.name)
        if "lock-version" in document:
            return _read_pylock(path, Pylock.from_dict(document), python)
        if isinstance(document.get("metadata"), dict) and "content-hash" in document["metadata"]:
            return _read_poetry(path, msgspec.convert(document, _PoetryLock), python)
        return _read_uv(path, text, msgspec.convert(document, _UvLock), python)
    except _UNREADABLE as error:
        reason = textwrap.shorten(str(error), _LONGEST_REASON)
        raise InputError(f"{path.name} cannot be read: {reason}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path.name} is not laid out as the tool that writes such files does it: {error}.") from None
    except RecursionError:  # Older releases of `packaging` set no limit of their own.
        raise InputError(f"{path.name} has a marker that is nested too deeply.") from None


def _refuse_other_lock(path: Path, text: str) -> None:
    """Refuse the lock of a tool that is not supported. Read as a bug report, it would give a few of its versions."""
    start = text[:_TELLING_CHARACTERS]
    for tool, mark in _OTHER_LOCKS.items():
        if mark.search(start):
            raise InputError(
                f"{path.name} is a lock of {tool}, which bisect cannot read. "
                "Give the output of `pip freeze` or `conda list` in that environment."
            )


def _is_environment(path: Path, text: str) -> bool:
    """Whether this is an `environment.yml`. Under another name, it must hold nothing else: a report may quote one."""
    if not re.search(r"^dependencies *:", text, re.MULTILINE):
        return False
    return path.suffix.lower() in (".yml", ".yaml") or not _NOT_OF_AN_ENVIRONMENT.search(text)


def _choose_python(required: str, typed: str | None) -> str | None:
    """Return the Python that the user typed, else the most preferred one that the lock allows."""
    if typed:
        return typed
    # Poetry writes `^3.9`, `*` and `>=3.9 || …`, of which the first lower bound will do.
    specifier = re.sub(r"[~^](?=\d)", ">=", required.partition("||")[0]).strip().lstrip("*")
    return next((python for python in PYTHONS if allows_python(specifier, python)), None)


def _left_out_remarks(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [f"left out, being for another system, another Python or an extra: {', '.join(names)}"]


def _index_provider(path: Path, address: str, package: str) -> Provider:
    return Provider(ProviderKind.INDEX, path.name, located(address, path.parent), canonicalize_name(package))


class _UvPackage(Struct, rename="kebab"):
    name: str
    source: dict[str, str]
    optional_dependencies: dict[str, Any] = {}


class _UvLock(Struct, rename="kebab"):
    package: list[_UvPackage]
    requires_python: str = ""


def _read_uv(path: Path, text: str, lock: _UvLock, python: str | None) -> LockContents:
    remarks = []
    providers = []
    extras: set[str] = set()
    for package in lock.package:
        if "editable" in package.source:
            remarks.append(f"{package.name} is the project itself, which only `--with .` installs")
        if "registry" in package.source:
            providers.append(_index_provider(path, package.source["registry"], package.name))
        else:
            extras.update(package.optional_dependencies)
    if extras:
        remarks.append(f"the packages of the extras ({', '.join(sorted(extras))}) are left out, as by `uv sync`")
    python = _choose_python(lock.requires_python, python)
    return LockContents(_uv_export(path, text, lock), python=python, remarks=remarks, providers=providers)


def _uv_export(path: Path, text: str, lock: _UvLock) -> list[str]:
    """Have uv itself turn its lock into requirements."""
    command = [find_uv_bin(), "export", "--frozen", "--no-hashes", "--no-emit-workspace", "--no-header"]
    command += ["--no-annotate", "--offline", "--no-config", "--no-cache", "--color=never"]
    with tempfile.TemporaryDirectory(prefix="bisect-") as folder:
        Path(folder, "uv.lock").write_text(text, encoding="utf-8")
        Path(folder, "pyproject.toml").write_text(_least_pyproject(lock), encoding="utf-8")
        export = subprocess.run(command, cwd=folder, env={}, capture_output=True, encoding="utf-8", errors="replace")
    if export.returncode:
        reason = " ".join(export.stderr.rpartition("error:")[2].split())
        raise InputError(f"{path.name} cannot be read: {reason}")
    return export.stdout.splitlines()


def _least_pyproject(lock: _UvLock) -> str:
    """Return all that uv needs of a pyproject.toml. Without one, it reads only the newest revision of its lock."""
    for package in lock.package:
        if "." in package.source.values():
            return f'[project]\nname = {json.dumps(package.name)}\nversion = "0"\n'
    return "[tool.uv.workspace]\n"


def _read_pylock(path: Path, lock: Pylock, python: str | None) -> LockContents:
    python = _choose_python(str(lock.requires_python or ""), python)
    target: dict[str, Any] = {
        **markers(python or PYTHONS[0]),
        "extras": frozenset(),
        "dependency_groups": frozenset(lock.default_groups or ()),
    }
    lines = []
    left_out = []
    providers = []
    for package in lock.packages:
        if package.marker and not package.marker.evaluate(target, context="lock_file"):
            left_out.append(package.name)
            continue
        lines.append(_pylock_line(package))
        if provider := _pylock_provider(path, package):
            providers.append(provider)
    return LockContents(lines, python=python, remarks=_left_out_remarks(left_out), providers=providers)


def _pylock_line(package: Package) -> str:
    if package.vcs and package.vcs.url:
        address = f"{package.vcs.type}+{package.vcs.url}@{package.vcs.commit_id}"
        return _repository_line(package.name, address, package.vcs.subdirectory)
    if package.archive and package.archive.url:
        return f"{package.name} @ {package.archive.url}"
    if package.version and not package.directory:
        return f"{package.name}=={package.version}"
    return f"{package.name} @ {_A_FOLDER}"


def _pylock_provider(path: Path, package: Package) -> Provider | None:
    """Return the package's index. `pip lock` names none, and then only the files say where it came from."""
    if package.index:
        return _index_provider(path, package.index, package.name)
    files = [file for file in (*(package.wheels or ()), package.sdist, package.archive) if file]
    if not files:
        return None
    hashes = frozenset(file.hashes["sha256"] for file in files if "sha256" in file.hashes)
    return Provider(ProviderKind.FILE, path.name, files[0].url or "", package.name, hashes)


def _repository_line(name: str, address: str, subdirectory: str | None) -> str:
    if subdirectory:
        return f"{name} @ {address}#subdirectory={subdirectory}"
    return f"{name} @ {address}"


class _PoetrySource(Struct):
    type: str = ""
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str | None = None


class _PoetryDependency(Struct):
    markers: str = ""


class _PoetryPackage(Struct):
    name: str
    version: str
    optional: bool = False
    groups: list[str] | None = None
    """None before Poetry 2."""
    markers: str | dict[str, str] = ""
    """One marker, or one for each group."""
    dependencies: dict[str, str | _PoetryDependency | list[_PoetryDependency]] = {}
    source: _PoetrySource = field(default_factory=_PoetrySource)


class _PoetryMetadata(Struct, rename="kebab"):
    python_versions: str = ""


class _PoetryLock(Struct):
    package: list[_PoetryPackage]
    metadata: _PoetryMetadata


def _read_poetry(path: Path, lock: _PoetryLock, python: str | None) -> LockContents:
    python = _choose_python(lock.metadata.python_versions, python)
    target = markers(python or PYTHONS[0]) | {"extra": ""}
    unneeded = _needed_only_elsewhere([package for package in lock.package if _applies(package, target)], target)
    lines = []
    left_out = []
    providers = []
    for package in lock.package:
        # Before Poetry 2, only the dependency on a package says that it is for Windows.
        for_elsewhere = package.groups is None and canonicalize_name(package.name) in unneeded
        if for_elsewhere or not _applies(package, target):
            left_out.append(package.name)
            continue
        lines.append(_poetry_line(package))
        if package.source.type == "legacy":  # Poetry's word for any index but PyPI.
            providers.append(_index_provider(path, package.source.url, package.name))
    return LockContents(lines, python=python, remarks=_left_out_remarks(left_out), providers=providers)


def _applies(package: _PoetryPackage, target: dict[str, str]) -> bool:
    """Whether the package belongs to no extra, and one of its markers holds on the target."""
    if package.optional:
        return False
    own_markers = package.markers.values() if isinstance(package.markers, dict) else [package.markers]
    return any(not marker or Marker(marker).evaluate(target) for marker in own_markers)


def _needed_only_elsewhere(packages: Sequence[_PoetryPackage], target: dict[str, str]) -> set[str]:
    """Return the names that these packages depend on, but only on another system or Python than the target."""
    named: set[str] = set()
    needed: set[str] = set()
    for package in packages:
        for name, listed in package.dependencies.items():
            named.add(canonicalize_name(name))
            alternatives = listed if isinstance(listed, list) else [listed]
            if any(_is_needed(dependency, target) for dependency in alternatives):
                needed.add(canonicalize_name(name))
    return named - needed


def _is_needed(dependency: str | _PoetryDependency, target: dict[str, str]) -> bool:
    if isinstance(dependency, str) or not dependency.markers:
        return True
    # An extra's package is in the lock only if something asks for that extra.
    return "extra" in dependency.markers or Marker(dependency.markers).evaluate(target)


def _poetry_line(package: _PoetryPackage) -> str:
    source = package.source
    if source.type == "git":
        return _repository_line(package.name, f"git+{source.url}@{source.resolved_reference}", source.subdirectory)
    if source.type == "url":
        return f"{package.name} @ {source.url}"
    if source.type in ("directory", "file"):
        return f"{package.name} @ {_A_FOLDER}"
    return f"{package.name}=={package.version}"


_Nothing = Literal["", "~", "null"]
"""YAML's spellings of a key that has no value."""


class _PipSection(Struct):
    pip: list[str] | _Nothing


class _CondaEnvironment(Struct):
    dependencies: list[str | _PipSection] | _Nothing
    channels: list[str] | _Nothing = ""
    variables: dict[str, Any] | _Nothing = ""


def _read_environment(path: Path, text: str) -> LockContents:
    environment = msgspec.convert(load_yaml(text, path.name), _CondaEnvironment)
    providers = [Provider(ProviderKind.CHANNEL, path.name, channel) for channel in _listed(environment.channels)]
    wheels = []
    conda = []
    for dependency in _listed(environment.dependencies):
        if isinstance(dependency, _PipSection):
            wheels += _listed(dependency.pip)
            continue
        limits.refuse_above(len(dependency), limits.LONGEST_REQUIREMENT, f"A dependency in {path.name}", "characters")
        channel, _, spec = dependency.rpartition("::")
        conda.append(_conda_line(spec.strip()))
        if channel:
            providers.append(Provider(ProviderKind.CHANNEL, path.name, channel))
    remarks = []
    stood_in_for = {provider.address for provider in providers if is_usual_channel(provider.address)}
    if stood_in_for - {"conda-forge", "nodefaults"}:
        remarks.append("only --channel chooses a channel, so the file's are not used")
    if isinstance(environment.variables, dict) and environment.variables:
        remarks.append(f"only -e sets a variable, so these are not set: {', '.join(environment.variables)}")
    return LockContents(wheels, conda, remarks=remarks, providers=providers)


def _listed(value: list[Any] | _Nothing) -> list[Any]:
    return value if isinstance(value, list) else []


def _conda_line(spec: str) -> str:
    """Rewrite a conda spec as a line of a list. conda's `=1.2` and `1.2.*` are what a pin of `1.2` means here."""
    spec = re.sub(r"(?<=\d)\.?\*(?=$|[ =])", "", spec)
    pin = _CONDA_PIN.fullmatch(spec)
    if not pin:
        return re.sub(r"=\*=.*", "", spec)  # `blas=*=mkl` names no version.
    if pin["build"] and "*" not in pin["build"]:
        return f"{pin['name']}={pin['version']}={pin['build']}"
    return f"{pin['name']}=={pin['version']}"
