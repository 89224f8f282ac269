"""Gets a package's source as one archive, and reads what building it takes. None of its code runs."""

import re
import shutil
import tarfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from torchbisect.catalog.http.addresses import local_path, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.model.digest import sha256_of
from torchbisect.model.errors import FetchError, InputError
from torchbisect.programs.children import scratch
from torchbisect.programs.git import git

_NATIVE = (".c", ".cc", ".cpp", ".cu", ".pyx")
_LIMIT = 1 << 20


class Recipe(Struct, frozen=True):
    requirements: tuple[str, ...]
    """Without torch."""
    compiles: bool
    uses_torch: bool


class Repository(Struct, frozen=True):
    url: str
    revision: str
    subdirectory: str

    @classmethod
    def at(cls, address: str) -> "Repository | None":
        """From pip's `git+URL@REVISION#subdirectory=NAME`."""
        parts = urlsplit(address.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        inside = re.search(r"subdirectory=([^&]+)", parts.fragment)
        url = f"{parts.scheme}://{parts.netloc}{path}"
        return cls(url, revision or "HEAD", inside[1] if inside else "") if address.startswith("git+") else None

    def commit(self) -> str:
        """Only a name that can move is asked of the remote. A short hash stays short."""
        if re.fullmatch(r"[0-9a-f]{40}", self.revision):
            return self.revision
        with scratch() as folder:
            listed = git(folder, "ls-remote", "--", self.url, self.revision, f"{self.revision}^{{}}").split()
        return listed[-2] if listed else self.revision

    def pack(self, commit: str, folder: Path) -> tuple[str, str]:
        """Write `source.tar.gz`. Gives the whole commit, and the version of the last tag."""
        with scratch() as work:
            git(work, "clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", self.url, "tree")
            tree = work / "tree"
            whole = git(tree, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
            git(tree, "checkout", "--quiet", whole)
            git(tree, "submodule", "update", "--quiet", "--init", "--recursive")
            tag = re.search(r"\d+(?:\.\d+)+", git(tree, "describe", "--tags", "--abbrev=0", "--always"))
            if not (root := (tree / self.subdirectory).resolve()).is_relative_to(tree.resolve()) or not root.is_dir():
                raise InputError(f"{redact(self.url)} has no folder {self.subdirectory}.")
            with tarfile.open(folder / "source.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(root, "source", filter=lambda one: None if one.name.endswith("/.git") else one)
        return whole, tag[0] if tag else "0.0.0"


def download(index: WheelIndex, url: str, sha256: str, folder: Path) -> str:
    """Write `source.tar.gz` or `source.zip`, and give its hash."""
    url = url.partition("#")[0]
    target = folder / ("source.zip" if url.endswith(".zip") else "source.tar.gz")
    if path := local_path(url):
        shutil.copyfile(path, target)
    else:
        with target.open("wb") as file:
            file.writelines(index.http.stream(url))
    if sha256 not in ("", found := sha256_of(target)):
        raise FetchError(f"{url.rpartition('/')[2]} does not have the hash that was listed for it.")
    return found


def recipe_of(archive: Path) -> Recipe:
    try:
        files = dict(_members(archive))
        top = {name.partition("/")[2]: text for name, text in files.items()}
        system = tomllib.loads(top.get("pyproject.toml", "")).get("build-system", {})
        requirements = [str(text) for text in system.get("requires", ["setuptools<80"])]
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"A source archive cannot be read: {error}.") from None
    others = tuple(text for text in requirements if not re.match(r"torch(?![\w.-])", text))
    uses_torch = len(others) < len(requirements) or re.search(r"(?m)^\s*(from|import) torch\b", top.get("setup.py", ""))
    return Recipe(("pip", "wheel", *others), any(name.endswith(_NATIVE) for name in files), bool(uses_torch))


def _members(archive: Path) -> Iterator[tuple[str, str]]:
    """Every name, with the text of those that tell how to build."""
    telling = re.compile(r"[^/]+/(pyproject\.toml|setup\.py)")
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                yield name, zipped.open(name).read(_LIMIT).decode(errors="replace") if telling.fullmatch(name) else ""
    else:
        with tarfile.open(archive) as tarred:
            for one in tarred:
                file = tarred.extractfile(one) if one.isfile() and telling.fullmatch(one.name) else None
                yield one.name, file.read(_LIMIT).decode(errors="replace") if file else ""
