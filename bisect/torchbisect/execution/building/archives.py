"""Gets a package's source as one archive, and reads what building it takes. None of its code runs."""

import ast
import configparser
import functools
import re
import shutil
import tarfile
import tomllib
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement

from torchbisect.catalog.http.addresses import local_path, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.model.archive_names import archive_ending
from torchbisect.model.digest import sha256_of
from torchbisect.model.errors import FetchError, InputError
from torchbisect.programs.children import scratch
from torchbisect.programs.git import git

_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".pyx")
_MOST_BYTES_READ = 1 << 20
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools<80",)
"""What a source is built with if it has no pyproject.toml that says."""

_BUILD_FILE = re.compile(r"[^/]+/(pyproject\.toml|setup\.py|setup\.cfg)")
"""A file that tells how to build, in an archive's top folder: `pkg-1.0/setup.py`."""
_REQUIRES_TORCH = re.compile(r"torch(?![\w.-])")
"""The start of `torch>=2`, but not of `torchvision` or `torch-scatter`."""
_IMPORTS_TORCH = re.compile(r"^\s*(from|import) torch\b", re.MULTILINE)
_WHOLE_COMMIT = re.compile(r"[0-9a-f]{40}")
_VERSION_IN_TAG = re.compile(r"\d+(?:\.\d+)+")
"""`1.2.3` in `v1.2.3-rc`."""


class Recipe(Struct, frozen=True):
    """What it takes to build a source archive."""

    requirements: tuple[str, ...]
    """The packages that the build needs, without torch."""
    compiles: bool
    """Whether it needs a compiler."""
    uses_torch: bool
    """Whether torch must be installed for the build, so that the wheel is for that torch alone."""

    @property
    def names_its_tools(self) -> bool:
        """Whether the source has a pyproject.toml that says what builds it."""
        return not set(_DEFAULT_BUILD_REQUIREMENTS) <= set(self.requirements)


class _BuildSystem(Struct):
    """The table `build-system` of a pyproject.toml."""

    requires: tuple[str, ...] = _DEFAULT_BUILD_REQUIREMENTS


class Repository(Struct, frozen=True):
    """A package's source in a git repository."""

    url: str
    revision: str
    subdirectory: str

    @classmethod
    def at(cls, address: str) -> "Repository | None":
        """Read pip's `git+URL@REVISION#subdirectory=NAME`. Return None for any other address."""
        if not address.startswith("git+"):
            return None
        parts = urlsplit(address.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        named = re.search(r"subdirectory=([^&]+)", parts.fragment)
        subdirectory = named[1] if named else ""
        return cls(f"{parts.scheme}://{parts.netloc}{path}", revision or "HEAD", subdirectory)

    def commit(self) -> str:
        """Return the hash of the commit that the revision names now.

        A short hash is returned as it is, since a remote repository cannot expand it.
        """
        if _WHOLE_COMMIT.fullmatch(self.revision):
            return self.revision
        with scratch() as folder:
            # Each line is a hash and a name. An annotated tag has a second, `TAG^{}`, with the hash of its commit.
            words = git(folder, "ls-remote", "--", self.url, self.revision, f"{self.revision}^{{}}").split()
        if not words:
            return self.revision
        return words[-2]  # The hash on the last line.

    def pack(self, commit: str, folder: Path) -> tuple[str, str]:
        """Write a commit's files to `source.tar.gz` in a folder. Return its whole hash, and its last tag's version."""
        with scratch() as work:
            git(work, "clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", self.url, "tree")
            tree = work / "tree"
            whole_hash = git(tree, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
            git(tree, "checkout", "--quiet", whole_hash)
            git(tree, "submodule", "update", "--quiet", "--init", "--recursive")
            version = _VERSION_IN_TAG.search(git(tree, "describe", "--tags", "--abbrev=0", "--always"))

            root = (tree / self.subdirectory).resolve()
            if not root.is_relative_to(tree.resolve()) or not root.is_dir():
                raise InputError(f"{redact(self.url)} has no folder {self.subdirectory}.")
            with tarfile.open(folder / "source.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(root, "source", filter=_unless_git_folder)
        return whole_hash, version[0] if version else "0.0.0"


def _unless_git_folder(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Filter for `tarfile`, to which None means that the member is left out."""
    return None if member.name.endswith("/.git") else member


def download(index: WheelIndex, url: str, sha256: str, folder: Path) -> str:
    """Write an archive into a folder, as `source` with its own ending. Check any `sha256`, and return its hash."""
    url = url.partition("#")[0]
    target = folder / f"source{archive_ending(urlsplit(url).path) or '.tar.gz'}"
    if path := local_path(url):
        shutil.copyfile(path, target)
    else:
        with target.open("wb") as file:
            file.writelines(index.http.stream(url))
    actual_sha256 = sha256_of(target)
    if sha256 and actual_sha256 != sha256:
        raise FetchError(f"{url.rpartition('/')[2]} does not have the hash that was listed for it.")
    return actual_sha256


@functools.cache
def recipe_of(archive: Path) -> Recipe:
    """Read from a source archive what building it takes."""
    try:
        names, build_files = _read_zip(archive) if archive.suffix == ".zip" else _read_tar(archive)
        pyproject = tomllib.loads(build_files.get("pyproject.toml", ""))
        requirements = msgspec.convert(pyproject.get("build-system", {}), _BuildSystem).requires
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"A source archive cannot be read: {error}.") from None

    requirements = (*requirements, *_setup_requires(build_files))
    without_torch = [requirement for requirement in requirements if not _REQUIRES_TORCH.match(requirement)]
    requires_torch = len(without_torch) < len(requirements)
    imports_torch = _IMPORTS_TORCH.search(build_files.get("setup.py", "")) is not None
    return Recipe(
        requirements=("pip", "wheel", *without_torch),
        compiles=any(name.endswith(_COMPILED_SUFFIXES) for name in names),
        uses_torch=requires_torch or imports_torch,
    )


def _setup_requires(build_files: Mapping[str, str]) -> list[str]:
    """List the `setup_requires` of setup.py and setup.cfg. setuptools would download them, and a build is offline."""
    texts = []
    with suppress(configparser.Error):
        settings = configparser.ConfigParser(interpolation=None)
        settings.read_string(build_files.get("setup.cfg", ""))
        texts += settings.get("options", "setup_requires", fallback="").splitlines()
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        texts += _setup_requires_in(ast.parse(build_files.get("setup.py", "")))
    requirements = []
    for text in texts:
        with suppress(InvalidRequirement):
            requirement = Requirement(text.strip())
            if not requirement.url:
                requirements.append(str(requirement))
    return requirements


def _setup_requires_in(script: ast.Module) -> list[str]:
    """Return the strings that a setup.py passes as `setup_requires`, directly or in a variable."""
    variables = {}
    for statement in script.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            variables[statement.targets[0].id] = statement.value
    texts = []
    for node in ast.walk(script):
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            value = variables.get(node.value.id) if isinstance(node.value, ast.Name) else node.value
            items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
            texts += [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
    return texts


def _read_zip(archive: Path) -> tuple[list[str], dict[str, str]]:
    """Return the names in a zip archive, and the text of each file that tells how to build, by its own name."""
    build_files = {}
    with zipfile.ZipFile(archive) as zipped:
        for name in zipped.namelist():
            if build_file := _BUILD_FILE.fullmatch(name):
                with zipped.open(name) as file:
                    build_files[build_file[1]] = file.read(_MOST_BYTES_READ).decode(errors="replace")
        return zipped.namelist(), build_files


def _read_tar(archive: Path) -> tuple[list[str], dict[str, str]]:
    """Return the names in a tar archive, and the text of each file that tells how to build, by its own name."""
    build_files = {}
    with tarfile.open(archive) as tarred:
        for member in tarred:
            build_file = _BUILD_FILE.fullmatch(member.name)
            if not build_file or not member.isfile():
                continue
            file = tarred.extractfile(member)
            if file:
                build_files[build_file[1]] = file.read(_MOST_BYTES_READ).decode(errors="replace")
        return tarred.getnames(), build_files
