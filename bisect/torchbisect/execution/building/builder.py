"""Builds wheels from source: one for pure Python, and for compiled code one for each Python and torch.

A wheel is "offered" when the resolver is told of it, so that it can be chosen like one from an index. A lock lists the
exact packages of an environment, and a lean one leaves out the GPU's code.

Each source has a folder in the store, with these in it:

    source/     the archive, and `facts.json`
    for-ID/     the wheel that was built for one Python and torch
    offered/    the wheel that the resolver sees. For compiled code it holds only metadata, and fits any Python.
"""

import shutil
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.addresses import local_path
from torchbisect.catalog.sources import BUILT
from torchbisect.catalog.wheels.wheel import ORIGIN_FILE, Wheel, identify_wheel
from torchbisect.environments.files.slots import held
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store
from torchbisect.execution.building.archives import Recipe, Repository, download, recipe_of
from torchbisect.execution.building.older_tools import is_lack_of_the_system, older_tools
from torchbisect.execution.building.repacking import repack
from torchbisect.model.combination import Combination
from torchbisect.model.digest import digest, sha256_of
from torchbisect.model.environment import Environment
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds, Lock, Package
from torchbisect.model.logins import without_login
from torchbisect.model.versions import parsed
from torchbisect.pytorch.lean.form import lean
from torchbisect.runtimes.runtime import Runtime

_PURE_WHEEL_SUFFIX = "-none-any.whl"


class _SourceFacts(Struct, frozen=True):
    """What is known of an archive in the store."""

    origin: str
    """`commit HASH` or `sha256 HASH`."""
    local: str = ""
    """What follows the `+` in the version of a wheel that is built from a commit."""
    tagged: str = ""
    """The version of the last tag before that commit."""


class Builder:
    """Builds wheels from source archives and repositories, in the sandbox, and keeps them in the store."""

    def __init__(
        self, catalog: Catalog, resolver: Resolver, store: Store, runtime: Callable[[], Runtime], *, nvidia: bool
    ) -> None:
        """`runtime` returns the sandbox, and is called only for a build. `nvidia` says whether a GPU is used."""
        self._catalog = catalog
        self._resolver = resolver
        self._store = store
        self._runtime = runtime
        self._nvidia = nvidia
        self._compiled: dict[str, Path] = {}
        """The folder of each offered package that has compiled code, by its origin."""
        self._listed: dict[Path, Wheel] = {}
        """What an index says of each archive that came from one, by its folder."""
        self._failures: dict[Path, UnbuildableError] = {}
        """The error of each build that has failed in this command, by the folder that it would have made."""

    @property
    def compiles(self) -> bool:
        """Whether an offered package has compiled code, and so needs a build for each Python and torch."""
        return bool(self._compiled)

    def offer(self, address: str, title: str, first: Callable[[], Combination], listed: Wheel | None = None) -> Package:
        """Build the package at an address, let the resolver see it, and return it.

        A package's metadata is known only after a build, and `first` returns the versions of Python and torch for
        that build. `title` names the package in messages. `listed` is the archive as an index lists it, if one does.
        """
        folder = self._fetch_source(address, listed.sha256 if listed else "")
        if listed:
            self._listed[folder] = listed
        facts = _read_facts(folder)
        with _making(folder / "offered", listed) as target:
            if target:  # It has not been offered before.
                wheel = self._wheel_for(first(), folder, title)
                # A compiled wheel fits only the Python and torch of this build, so the resolver gets its metadata
                # alone.
                repack(wheel, target, facts.local, metadata_only=not wheel.name.endswith(_PURE_WHEEL_SUFFIX))
                (target / ORIGIN_FILE).write_text(facts.origin, "utf-8")
        self._catalog.offer(folder / "offered")
        if not any(folder.glob(f"for-*/*{_PURE_WHEEL_SUFFIX}")):
            self._compiled[facts.origin] = folder
        return _package_of(next(folder.glob("offered/*.whl")))

    def complete(self, lock: Lock, combination: Combination) -> Lock:
        """Return the lock with each metadata-only wheel replaced by a real one, built for its Python and torch."""
        if not self._compiled:
            return lock
        target = Combination(combination.torch, combination.source, combination.cuda, python=lock.python)
        packages = []
        for package in lock.packages:
            # The `build` of an offered package is its origin.
            if folder := self._compiled.get(package.build):
                wheel = self._wheel_for(target, folder, package.name)
                packages.append(replace(_package_of(wheel), build=package.build))
            else:
                packages.append(package)
        return replace(lock, packages=tuple(packages))

    def _fetch_source(self, address: str, sha256: str) -> Path:
        """Put the source at an address into the store, unless it is there. Return its folder."""
        repository = Repository.at(address)
        commit = ""
        # The folder is named for the content wherever that is known, so that a moved branch is built again.
        identity: object
        if repository:
            commit = repository.commit()
            identity = (commit, repository.subdirectory)
        elif file := local_path(address):
            identity = sha256_of(file)
        else:
            identity = sha256 or without_login(address)

        folder = self._store.root / BUILT / digest(identity)
        with _making(folder / "source") as target:
            if target is None:
                return folder
            if repository:
                whole_hash, version = repository.pack(commit, target)
                facts = _SourceFacts(f"commit {whole_hash}", local=f"g{whole_hash[:10]}", tagged=version)
            else:
                actual_sha256 = download(self._catalog.index, address, sha256, target)
                facts = _SourceFacts(f"sha256 {actual_sha256}")
            (target / "facts.json").write_bytes(msgspec.json.encode(facts))
        return folder

    def _wheel_for(self, combination: Combination, folder: Path, title: str) -> Path:
        """Return the wheel of the source in `folder` for a combination. Build it if the store lacks it."""
        recipe = _recipe_in(folder)
        if not recipe.uses_torch:
            # With no torch in the combination, one wheel serves every torch on this Python.
            combination = Combination("", python=combination.python)
        try:
            lock = self._resolver.lock(combination, EnvironmentNeeds(recipe.requirements, nvidia=self._nvidia))
        except UnbuildableError as error:
            # uv speaks as if the requirements were the user's.
            reason = str(error).replace("you require", f"the build of {title} requires")
            raise UnbuildableError(reason.replace("your requirements", "its requirements"), error.rule) from error
        # `source` is pip or conda, and `existing` the path of the user's own environment, if that is used.
        result = folder / f"for-{digest(lock.python, lock.torch, lock.source, lock.existing, lock.cuda)}"
        with _making(result, self._listed.get(folder)) as target:
            if target:
                if result in self._failures:
                    raise self._failures[result]
                try:
                    self._build(folder, title, lock, target)
                except UnbuildableError as error:
                    self._failures[result] = error
                    self._build_with_old_tools(folder, title, combination.at("python", lock.python), target, error)
                    del self._failures[result]
        return next(result.glob("*.whl"))

    def _build_with_old_tools(
        self, folder: Path, title: str, combination: Combination, target: Path, first_error: UnbuildableError
    ) -> None:
        """Try a failed build again with older tools. Raise `first_error` if that cannot or does not help."""
        if is_lack_of_the_system(str(first_error)):
            raise first_error
        listed = self._listed.get(folder)
        uploaded = listed.uploaded if listed else None
        for requirements in older_tools(_recipe_in(folder), uploaded, combination.python or "", self._catalog.index):
            shutil.rmtree(target / "out", ignore_errors=True)
            with suppress(UnbuildableError):
                lock = self._resolver.lock(combination, EnvironmentNeeds(requirements, nvidia=self._nvidia))
                self._build(folder, title, lock, target, again=True)
                return
        raise first_error

    def _build(self, folder: Path, title: str, lock: Lock, target: Path, *, again: bool = False) -> None:
        """Build the source in `folder` in a lock's environment, and leave the wheel in `target`.

        Raise UnbuildableError if the build fails.
        """
        facts = _read_facts(folder)
        runtime = self._runtime()
        progress = self._catalog.progress
        progress.say(f"Building {title} from source, for {lock.label}{', with older tools' if again else ''}.")
        # The archive of a commit has no history for setuptools-scm to read the version from.
        variables = {}
        if facts.tagged:
            variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = facts.tagged
        archive = _archive_in(folder / "source")
        output = target / "out"
        compiles = _recipe_in(folder).compiles
        with self._environment(lock, runtime) as environment, progress.doing(f"Building {title}"):
            report = runtime.build(environment, archive, variables, output, compiles=compiles)

        wheels = [wheel for wheel in output.glob("*.whl") if identify_wheel(wheel.name) and zipfile.is_zipfile(wheel)]
        if report.exit_code != 0 or not wheels:
            raise UnbuildableError(f"{title} does not build for {lock.label}: {report.build_error}", "build")
        if not _has_listed_version(wheels[0], self._listed.get(folder)):
            reason = f"the wheel that comes out is {wheels[0].name}"
            raise UnbuildableError(f"{title} does not build for {lock.label}: {reason}", "build")
        repack(wheels[0], target, facts.local)
        shutil.rmtree(output)

    @contextmanager
    def _environment(self, lock: Lock, runtime: Runtime) -> Iterator[Environment]:
        """Use a lock's environment. Without a GPU the lean one will do, if it can be built."""
        # The store installs the environment if it lacks it. `runtime.finish` does the steps that run packages' code.
        lean_lock = None if self._nvidia else lean(lock)
        with ExitStack() as in_use:
            environment = None
            if lean_lock:
                with suppress(UnbuildableError):
                    environment = in_use.enter_context(self._store.use(lean_lock, runtime.finish))
            if environment is None:
                environment = in_use.enter_context(self._store.use(lock, runtime.finish))
            yield environment


@contextmanager
def _making(folder: Path, listed: Wheel | None = None) -> Iterator[Path | None]:
    """Yield an empty folder to fill, which becomes `folder` once the block ends. Yield None if `folder` exists.

    One that holds a wheel of another version than the `listed` archive is made again.
    """
    partial = folder.with_suffix(".partial")
    # Wait for any other process that is making it. The event could cancel that wait, and is never set.
    with held(folder.with_suffix(".lock"), threading.Event()):
        if not all(_has_listed_version(wheel, listed) for wheel in folder.glob("*.whl")):
            shutil.rmtree(folder)
        if folder.exists():
            yield None
            return
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            yield partial
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _has_listed_version(wheel: Path, listed: Wheel | None) -> bool:
    """Whether a wheel has the version that the index gives its archive, whatever follows a `+`."""
    if listed is None:
        return True
    _, version = identify_wheel(wheel.name) or ("", "")
    return parsed(version.partition("+")[0]) == parsed(listed.version.partition("+")[0])


def _archive_in(source_folder: Path) -> Path:
    return next(source_folder.glob("source.*"))


def _recipe_in(folder: Path) -> Recipe:
    return recipe_of(_archive_in(folder / "source"))


def _read_facts(folder: Path) -> _SourceFacts:
    return msgspec.json.decode((folder / "source" / "facts.json").read_bytes(), type=_SourceFacts)


def _package_of(wheel: Path) -> Package:
    name, version = identify_wheel(wheel.name) or ("", "")
    return Wheel(name, version, wheel.name, wheel.as_uri()).package()
