"""Builds a wheel once, and one with compiled code once for each Python and each torch that it links to."""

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
from torchbisect.catalog.wheels.wheel import ORIGIN, Wheel, identify
from torchbisect.environments.files.slots import held
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store
from torchbisect.execution.building.archives import Recipe, Repository, download, recipe_of
from torchbisect.execution.building.repacking import repack
from torchbisect.model.combination import Combination
from torchbisect.model.digest import digest, sha256_of
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock, Needs, Package
from torchbisect.model.logins import without_login
from torchbisect.pytorch.lean.form import lean
from torchbisect.runtimes.runtime import Runtime


class _Source(Struct, frozen=True):
    """What is known of an archive in the store."""

    origin: str
    recipe: Recipe
    local: str = ""
    tagged: str = ""


class Builder:
    def __init__(
        self, catalog: Catalog, resolver: Resolver, store: Store, runtime: Callable[[], Runtime], *, nvidia: bool
    ) -> None:
        self._catalog, self._resolver, self._store, self._runtime, self._nvidia = (
            catalog,
            resolver,
            store,
            runtime,
            nvidia,
        )
        self._compiled: dict[str, Path] = {}

    def offer(self, address: str, title: str, first: Callable[[], Combination], sha256: str = "") -> Package:
        """Let the resolver see the package at an address. `first` is where to build one that needs torch."""
        repository, file = Repository.at(address), None if address.startswith("git+") else local_path(address)
        identity = (repository.commit(), repository.subdirectory) if repository else sha256_of(file) if file else sha256
        folder = self._store.root / BUILT / digest(identity or without_login(address))
        with _making(folder / "source") as target:
            if target:
                commit, tagged = repository.pack(identity[0], target) if repository else ("", "")
                origin = (
                    f"commit {commit}" if commit else f"sha256 {download(self._catalog.index, address, sha256, target)}"
                )
                source = _Source(origin, recipe_of(next(target.iterdir())), commit and f"g{commit[:10]}", tagged)
                (target / "facts.json").write_bytes(msgspec.json.encode(source))
        source = _read(folder)
        with _making(folder / "offered") as target:
            if target:
                built = self._build(folder, title, first())
                repack(built, target, source.local, metadata_only=not built.name.endswith("-none-any.whl"))
                (target / ORIGIN).write_text(source.origin, "utf-8")
        self._catalog.offer(folder / "offered")
        if not any(folder.glob("for-*/*-none-any.whl")):
            self._compiled[source.origin] = folder
        return _package(next(folder.glob("offered/*.whl")))

    def complete(self, lock: Lock, combination: Combination) -> Lock:
        """The lock, with a real wheel in place of each that holds only metadata."""
        where = Combination(combination.torch, combination.source, combination.cuda, python=lock.python)

        def real(one: Package) -> Package:
            folder = self._compiled.get(one.build)
            return replace(_package(self._build(folder, one.name, where)), build=one.build) if folder else one

        return replace(lock, packages=tuple(map(real, lock.packages))) if self._compiled else lock

    def _build(self, folder: Path, title: str, where: Combination) -> Path:
        source = _read(folder)
        recipe = source.recipe
        where = where if recipe.uses_torch else Combination("", python=where.python)
        lock = self._resolver.lock(where, Needs(recipe.requirements, nvidia=self._nvidia))
        result = folder / f"for-{digest(lock.python, lock.torch, lock.source, lock.existing, lock.cuda)}"
        with _making(result) as target, ExitStack() as using:
            if target:
                runtime, environment, progress = self._runtime(), None, self._catalog.progress
                progress.say(f"Building {title} from source, for {lock.label}. The wheel is kept.")
                with suppress(UnbuildableError):
                    if form := None if self._nvidia else lean(lock):
                        environment = using.enter_context(self._store.use(form, runtime.finish))
                environment = environment or using.enter_context(self._store.use(lock, runtime.finish))
                told = {"SETUPTOOLS_SCM_PRETEND_VERSION": source.tagged} if source.tagged else {}
                with progress.doing(f"Building {title}"):
                    archive = next(folder.glob("source/source.*"))
                    report = runtime.build(environment, archive, told, target / "out", compiles=recipe.compiles)
                wheels = [one for one in target.glob("out/*.whl") if identify(one.name) and zipfile.is_zipfile(one)]
                if report.exit_code != 0 or not wheels:
                    raise UnbuildableError(f"{title} does not build for {lock.label}: {report.build_error}", "build")
                repack(wheels[0], target, source.local)
                shutil.rmtree(target / "out")
        return next(result.glob("*.whl"))


@contextmanager
def _making(folder: Path) -> Iterator[Path | None]:
    """A folder to fill, which takes its name once it is whole; or None if it is there already."""
    partial = folder.with_suffix(".partial")
    with held(folder.with_suffix(".lock"), threading.Event()):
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


def _read(folder: Path) -> _Source:
    return msgspec.json.decode((folder / "source" / "facts.json").read_bytes(), type=_Source)


def _package(wheel: Path) -> Package:
    name, version = identify(wheel.name) or ("", "")
    return Wheel(name, version, wheel.name, wheel.as_uri()).package()
