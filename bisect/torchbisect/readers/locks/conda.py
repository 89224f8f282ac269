"""Reads conda's files: `environment.yml`, an explicit list, `conda-lock.yml` and `pixi.lock`.

Each is turned into the lines of a plain list of packages. A part is an optional extra or group, and a provider is the
channel or the file that a package comes from.
"""

import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.model.errors import InputError
from torchbisect.model.target import MACHINE
from torchbisect.pytorch.packages import FOLLOWERS
from torchbisect.readers import limits
from torchbisect.readers.documents import load_generated_yaml, load_yaml
from torchbisect.readers.locks.lockfile import (
    LockContents,
    Lockfile,
    LockPart,
    file_provider,
    folder_line,
    names_of,
)
from torchbisect.readers.providers import Provider, ProviderKind, channel_provider, is_usual_channel
from torchbisect.readers.requirements import is_buildable

_PLATFORM = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
"""conda's name for this machine's platform, which it also calls a subdir."""
_CONDA_PIN = re.compile(r"(?P<name>[\w.-]+) *(?:==?| ) *(?P<version>\d[\w.+!]*)(?:[ =](?P<build>[^ ]+))?")
"""`numpy=1.26`, `numpy 1.26.4 py311_0` or `numpy==1.26.4=py311_0`."""
_TRAILING_WILDCARD = re.compile(r"(?<=\d)\.?\*(?=$|[ =])")
"""The `.*` of `numpy=1.26.*`, which means the same without it."""
_EXTRAS = re.compile(r"\[[^\]=]*\]")
"""pip's `[extra]`. conda reads only `key=value` between brackets, and passes over anything else there."""
_EXACT_SHORT_PIN = re.compile(r"^(?:pytorch|torchvision|torchaudio|numpy|scipy|pandas) *== *\d+\.\d+$")
"""With two signs, `pytorch==2.0` is 2.0.0 alone. These packages always write the third number."""
_CUDA_IN_TORCH_BUILD = re.compile(r"pytorch(?:-gpu)?(?![\w.-]).*cuda(1\d)\.?(\d)?")
"""The CUDA major, and maybe minor, that a spec asks of torch's build: `pytorch=2.1=*cuda11.8*`, `pytorch=*=cuda12*`."""
_CONDA_FILE = re.compile(
    r"(?P<channel>\S+)/(?P<platform>[\w-]+)/"
    r"(?P<name>[\w.-]+)-(?P<version>[^-/]+)-(?P<build>[^-/]+)\.(?:conda|tar\.bz2)(?:#\S*)?"
)
"""`…/conda-forge/linux-64/numpy-1.26.4-py311h64a7726_0.conda`, which may end in `#` and a hash."""

_MOST_CHANNELS = 100

_Nothing = Literal["", "~", "null"]
"""YAML's spellings of a key that has no value."""


class _PipSection(Struct):
    """The `- pip:` entry among the dependencies of an `environment.yml`."""

    pip: list[str] | _Nothing


class _EnvironmentDocument(Struct):
    """The keys of an `environment.yml` that are read."""

    dependencies: list[str | _PipSection] | _Nothing
    channels: list[str] | _Nothing = ""
    variables: dict[str, Any] | _Nothing = ""


class EnvironmentFile(Lockfile):
    """What `conda env create` installs from an `environment.yml`."""

    tool = "conda"

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._document = msgspec.convert(load_yaml(text, path.name), _EnvironmentDocument)

    def contents(self, python: str, parts: Sequence[LockPart]) -> LockContents:
        """Return the file's conda and pip packages, whatever the Python. It has no optional parts."""
        file = self._path.name
        limits.refuse_above(len(_listed(self._document.channels)), _MOST_CHANNELS, file, "channels")
        providers = []
        from_any_channel = []
        wheels = []
        conda = []
        for dependency in _listed(self._document.dependencies):
            if isinstance(dependency, _PipSection):
                wheels += _listed(dependency.pip)
                continue
            limits.refuse_above(len(dependency), limits.LONGEST_REQUIREMENT, f"A dependency in {file}", "characters")
            channel, _, spec = dependency.rpartition("::")
            conda.append(_line_of_spec(spec.strip()))
            if "*" in spec and (cuda := _CUDA_IN_TORCH_BUILD.match(spec.strip())):
                conda.append("cuda==" + ".".join(filter(None, cuda.groups())))  # The build itself is dropped.
            name = canonicalize_name(re.split(r"[^\w.-]", spec.strip())[0])
            if not channel:
                from_any_channel.append(name)
            elif (provider := channel_provider(file, channel, name)).kind is ProviderKind.SPARE_CHANNEL:
                providers.append(provider)
            else:  # It must be open even for a package that is left to the resolver.
                providers.append(Provider(ProviderKind.CHANNEL, file, channel))
        providers += _listed_channels(file, _listed(self._document.channels), from_any_channel)
        remarks = []
        # bisect's own channel takes the place of a well-known one. That is news unless the file names the same.
        replaced_channels = {
            provider.address
            for provider in providers
            if provider.kind is ProviderKind.SPARE_CHANNEL or is_usual_channel(provider.address)
        }
        if replaced_channels - {"conda-forge", "nodefaults"}:
            remarks.append("only --channel chooses a channel, so the file's list of them is not followed")
        variables = self._document.variables
        if isinstance(variables, dict) and variables:
            remarks.append(f"only -e sets a variable, so these are not set: {', '.join(variables)}")
        return LockContents(wheels, conda, remarks, providers, records_origins=False)


def _listed_channels(file: str, channels: Sequence[str], packages: Sequence[str]) -> list[Provider]:
    """Say what the `channels` of an `environment.yml`, in conda's order of priority, may give of these packages.

    A channel that is not known may have a package of any name, so it must be open, unless conda-forge comes before it.
    It then gives only what conda-forge lacks, and is a SPARE_CHANNEL, as a public one always is.
    """
    providers = []
    for position, channel in enumerate(channels):
        provider = channel_provider(file, channel, "")
        is_spare = provider.kind is ProviderKind.SPARE_CHANNEL or "conda-forge" in channels[:position]
        if is_spare and not is_usual_channel(channel.rstrip("/")):
            providers += [Provider(ProviderKind.SPARE_CHANNEL, file, channel, package) for package in packages]
        else:
            providers.append(provider)
    return providers


def _listed(value: list[Any] | _Nothing) -> list[Any]:
    """Return the list under a YAML key, which is empty if the key has no value."""
    return value if isinstance(value, list) else []


def _line_of_spec(spec: str) -> str:
    """Rewrite a conda spec as a line of a list. conda's `=1.2` and `1.2.*` are what a pin of `1.2` means here."""
    spec = _EXTRAS.sub("", spec)
    spec = re.sub(r"^pytorch-[cg]pu(?![\w.-])", "pytorch", spec)  # Empty packages that install that release of torch.
    spec = re.sub(_EXACT_SHORT_PIN, r"\g<0>.0", spec)
    pin = _CONDA_PIN.fullmatch(_TRAILING_WILDCARD.sub("", spec))
    if not pin:
        return _line_of_other_spec(spec)
    if pin["build"] and "*" not in pin["build"]:
        return f"{pin['name']}={pin['version']}={pin['build']}"
    if pin["name"] in FOLLOWERS and pin["version"].isdigit():  # `torchvision=0.*` is whichever goes with torch.
        return pin["name"]
    if pin["name"] in ("pytorch", "python") and pin["version"].isdigit():  # `pytorch=2` leaves the release open.
        return f"{pin['name']}=={pin['version']}.*"
    return f"{pin['name']}=={pin['version']}"


def _line_of_other_spec(spec: str) -> str:
    """Rewrite a conda spec that is no plain pin, such as `pytorch>=1.8=*cuda*` or `pytorch[version='>=1.8']`.

    Its build is dropped, and so are bounds that pip's syntax cannot say, such as `1.19|1.20`. The package stays.
    """
    if re.fullmatch(r"[\w.-]+", spec):
        return spec
    from rattler import MatchSpec  # Slow to import.
    from rattler.exceptions import InvalidMatchSpecError

    try:
        parsed_spec = MatchSpec(spec)
    except InvalidMatchSpecError:
        return spec  # It is noted as a line that is no package.
    name = parsed_spec.name.normalized
    bounds = str(parsed_spec.version or "")
    if re.fullmatch(r"\d+(\.\d+)+\.\*", bounds):  # How rattler writes conda's `=2.0.1`.
        return f"{name}=={bounds.removesuffix('.*')}"
    bounds = re.sub(r"(^|,)(?=\d)", r"\1==", bounds)  # pip needs an operator before `1.12.*`.
    try:
        SpecifierSet(bounds)
    except InvalidSpecifier:
        return name
    return f"{name}{bounds}"


class ExplicitList(Lockfile):
    """What the output of `conda list --explicit` installs. It has the address of each package's file."""

    tool = "conda"

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        lines = (line.strip() for line in text.split("\n"))
        self._addresses = [line for line in lines if line and not line.startswith(("#", "@"))]
        limits.refuse_above(len(self._addresses), limits.MOST_PACKAGES, path.name, "packages")
        # conda-lock lists pip's packages in such comments.
        self._wheels = re.findall(r"^# pip (\S.*)", text, re.MULTILINE)

    def contents(self, python: str, parts: Sequence[LockPart]) -> LockContents:
        """Return the listed packages, whatever the Python. The list has no optional parts."""
        return msgspec.structs.replace(_contents_of(self._path, self._addresses, ()), wheels=self._wheels)


class _LockedWheel(NamedTuple):
    """One of pip's packages in a lock of conda's."""

    name: str
    version: str
    address: str
    sha256: str


class _CondaLockPackage(Struct):
    """One entry of `package` in a `conda-lock.yml`. Its `manager` is `conda` or `pip`."""

    name: str
    version: str
    manager: str
    platform: str
    url: str
    category: str = "main"
    hash: dict[str, str] = {}


class _CondaLockDocument(Struct):
    """The keys of a `conda-lock.yml` that are read."""

    package: list[_CondaLockPackage]


class CondaLock(Lockfile):
    """What `conda-lock install` installs: the categories `main` and `dev`. Any other is an extra."""

    tool = "conda"
    _DEFAULT_CATEGORIES = ("main", "dev")

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        packages = msgspec.convert(load_generated_yaml(text, path.name), _CondaLockDocument).package
        self._packages = [package for package in packages if package.platform == _PLATFORM]
        if not self._packages:
            raise _other_platforms_error(path, (package.platform for package in packages))
        categories = sorted({canonicalize_name(package.category) for package in self._packages} - {"main"})
        self.parts = [LockPart("group" if name == "dev" else "extra", name) for name in categories]

    def contents(self, python: str, parts: Sequence[LockPart]) -> LockContents:
        """Return this platform's packages of the default categories, and of the extras in `parts`."""
        categories = (*self._DEFAULT_CATEGORIES, *names_of(parts, "extra"))
        addresses = []
        wheels = []
        for package in self._packages:
            if canonicalize_name(package.category) not in categories:
                continue
            if package.manager == "pip":
                wheels.append(_LockedWheel(package.name, package.version, package.url, package.hash.get("sha256", "")))
            else:
                addresses.append(package.url)
        return _contents_of(self._path, addresses, wheels)


class PixiLock(Lockfile):
    """What `pixi install` installs, as rattler reads it. Each environment but the default one counts as a group.

    pixi may lock an environment for several kinds of Linux machine, such as with and without CUDA, and calls each a
    platform. The first that needs no CUDA goes by the environment's name, and any other by `ENVIRONMENT-PLATFORM`.
    """

    tool = "pixi"

    def __init__(self, path: Path, text: str) -> None:
        from rattler import LockFile  # Slow to import.
        from rattler.exceptions import ParseCondaLockError

        self._path = path
        load_generated_yaml(text, path.name)  # For its limits, which rattler lacks.
        with tempfile.TemporaryDirectory(prefix="bisect-") as folder:
            copy = Path(folder, "pixi.lock")
            copy.write_text(text, encoding="utf-8")
            try:
                lock = LockFile.from_path(copy)
            except ParseCondaLockError as error:
                raise InputError(f"{path.name} cannot be read: {error}") from None
        self._environments: dict[str, list[Any]] = {}
        """The packages of each environment that is locked for this machine."""
        self._variants: dict[str, list[str]] = {}
        """For an environment that is locked for several kinds of this machine, the groups of the further kinds."""
        for name, environment in lock.environments():
            platforms = [platform for platform in environment.platforms() if str(platform.subdir) == _PLATFORM]
            # rattler lists them in an order that changes from run to run.
            platforms.sort(key=lambda platform: (_needs_cuda(platform), platform.name))
            groups = [canonicalize_name(f"{name}-{platform.name}") for platform in platforms[1:]]
            self._variants[canonicalize_name(name)] = list(groups)
            for group, platform in zip([canonicalize_name(name), *groups], platforms, strict=False):
                self._environments[group] = environment.packages(platform) or []
        if not self._environments:
            raise _other_platforms_error(path, (str(platform.subdir) for platform in lock.platforms()))
        self.parts = [LockPart("group", name) for name in sorted(self._environments)]
        for packages in self._environments.values():
            for package in packages:
                if package.location in (".", "./"):
                    self.project = package.name

    def go_together(self, parts: Sequence[LockPart]) -> bool:
        """Whether at most one part is asked for: pixi installs one environment at a time."""
        return len(parts) <= 1

    def contents(self, python: str, parts: Sequence[LockPart]) -> LockContents:
        """Return the packages of the environment that `parts` names, or else of the default one."""
        from rattler import PypiLockedPackage

        addresses = []
        wheels = []
        environment = parts[0].name if parts else "default"
        for package in self._environments.get(environment, []):
            if package.name == self.project:
                continue
            if isinstance(package, PypiLockedPackage):
                wheels.append(_LockedWheel(package.name, str(package.version), package.location, _sha256_of(package)))
            else:
                addresses.append(package.location)
        contents = _contents_of(self._path, addresses, wheels)
        if variants := self._variants.get(environment):
            remark = f"it is locked for other kinds of machine too, and --group takes one: {', '.join(variants)}"
            return msgspec.structs.replace(contents, remarks=[*contents.remarks, remark])
        return contents


def _needs_cuda(platform: Any) -> bool:
    """Whether one of pixi's platforms stands for a machine with NVIDIA's driver."""
    return any(package.startswith("__cuda") for package in platform.virtual_packages)


def _sha256_of(package: Any) -> str:
    """Return the hash of one of pixi's PyPI packages, or nothing if the lock has none."""
    try:
        return (package.hashes.sha256 or b"").hex()
    except AttributeError:  # rattler wraps the None of a package without hashes, such as one from git.
        return ""


def _contents_of(path: Path, addresses: Iterable[str], wheels: Iterable[_LockedWheel]) -> LockContents:
    """Turn the addresses of conda's files, and pip's packages, into lines."""
    conda = []
    providers = []
    unread = 0
    unnumbered = []
    platforms = set()
    for address in addresses:
        file = None
        if len(address) <= limits.LONGEST_REQUIREMENT:  # The pattern is slow on a very long line.
            file = _CONDA_FILE.fullmatch(unquote(address))
        if file is None:
            unread += 1
            continue
        if not file["version"][0].isdigit():  # As in `anaconda-custom-py37_1.conda`.
            unnumbered.append(file["name"])
            continue
        platforms.add(file["platform"])
        conda.append(f"{file['name']}={file['version']}={file['build']}")
        providers.append(channel_provider(path.name, file["channel"], canonicalize_name(file["name"])))
    lines = []
    for wheel in wheels:
        address = wheel.address.removeprefix("direct+")  # pixi's mark for what was installed by its address.
        if address.startswith("git+") and is_buildable(address):
            lines.append(f"{wheel.name} @ {_git_address(address)}")
        elif wheel.address.startswith("direct+http"):
            checksum = f"#sha256={wheel.sha256}" if wheel.sha256 and "#" not in address else ""
            lines.append(f"{wheel.name} @ {address}{checksum}")
        elif wheel.address.startswith(("http://", "https://")):
            lines.append(f"{wheel.name}=={wheel.version}")
            providers.append(file_provider(path, wheel.address, wheel.name, [wheel.sha256]))
        else:
            lines.append(folder_line(wheel.name))
    remarks = []
    if unread:
        remarks.append(f"{unread} of its entries are not a conda package's address, so skipped")
    if unnumbered:
        remarks.append(f"these have no version number, and are left out: {', '.join(unnumbered)}")
    if foreign := sorted(platforms - {_PLATFORM, "noarch"}):
        remarks.append(f"it was made on {foreign[0]}, and the same versions are taken for {_PLATFORM}")
    return LockContents(lines, conda, remarks, providers)


def _git_address(address: str) -> str:
    """Rewrite pixi's `git+URL?branch=main&subdirectory=a#COMMIT` as pip's `git+URL@COMMIT#subdirectory=a`."""
    commit = re.search(r"#([0-9a-f]{40})$", address)
    if not commit:
        return address
    without_query = re.split(r"[?#]", address)[0]
    repository = re.sub(r"@[^/]*$", "", without_query)  # Drops a branch, as in `repo.git@main`.
    subdirectory = re.search(r"subdirectory=[^&#]+", address)
    if subdirectory:
        return f"{repository}@{commit[1]}#{unquote(subdirectory[0])}"
    return f"{repository}@{commit[1]}"


def _other_platforms_error(path: Path, platforms: Iterable[str]) -> InputError:
    listed = ", ".join(sorted(set(platforms))) or "nothing"
    return InputError(f"{path.name} is locked for {listed}, and trials run on {_PLATFORM}. Add that platform to it.")
