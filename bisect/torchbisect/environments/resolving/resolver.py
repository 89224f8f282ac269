"""Locks a combination, from the cache where it can."""

import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.memo import DAY, FOREVER, Memo
from torchbisect.environments.resolving.conda_lock import lock_conda
from torchbisect.environments.resolving.mixed import lock_mixed
from torchbisect.environments.resolving.overlay import lock_overlay
from torchbisect.environments.resolving.pip_lock import lock_pip
from torchbisect.environments.resolving.resolution import Resolution
from torchbisect.environments.resolving.wanted import Wanted, gather
from torchbisect.environments.resolving.without_torch import lock_without_torch
from torchbisect.model.combination import Combination, Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock, Needs, Package
from torchbisect.model.target import GLIBC, MACHINE
from torchbisect.model.versions import minor
from torchbisect.pytorch.architectures import architecture_problem
from torchbisect.pytorch.drivers import driver_problem
from torchbisect.readers.existing import read_existing


class _Request(Struct, frozen=True):
    """All that a lock depends on, but for the indexes and channels."""

    combination: Combination
    wanted: Wanted
    nvidia: bool = False
    driver: str | None = None


class Resolver:
    """May be used from any thread."""

    def __init__(self, catalog: Catalog, cache: Path) -> None:
        self._catalog = catalog
        self._memo = Memo(cache, catalog.settings.offline, catalog.progress)
        self._existing = functools.cache(read_existing)

    def lock(self, combination: Combination, needs: Needs, gpu: Gpu | None = None) -> Lock:
        """Nothing large is downloaded. With a `gpu`, a build that cannot use it is refused."""
        resolution = self._resolve(combination, needs, gpu)
        if refusal := gpu and _refusal(resolution, gpu):
            raise refusal
        return resolution.lock

    def cached(self, combination: Combination, needs: Needs, gpu: Gpu | None = None) -> Lock | None:
        """What `lock` last gave, in any process. This neither resolves nor uses the network."""
        if combination.existing:
            return None
        found = self._memo.peek("locks", self._key(_request(combination, needs, gpu)), Resolution)
        return found.lock if found and not (gpu and _refusal(found, gpu)) else None

    def hold(self, combination: Combination, needs: Needs) -> Needs:
        """`needs`, with the user's packages held at the versions that they resolve to in this combination."""
        free = replace(needs, held=())
        if not (needs.requirements or needs.checkout or combination.packages):
            return free
        return replace(needs, held=self._resolve(combination, free, None).users)

    def tools(self, specs: Sequence[str], glibc: int = GLIBC) -> Lock:
        """Conda packages alone. They stay as first solved, so that what is built from them is built once."""

        def solve() -> tuple[Package, ...]:
            return self._catalog.channels.solve(specs, glibc)

        packages = self._memo.get("tools", (self._catalog.channels.key, specs), tuple[Package, ...], FOREVER, solve)
        return Lock("", Source.CONDA, "", packages)

    def _key(self, request: _Request) -> object:
        catalog = self._catalog
        has_wheels = request.combination.source is Source.PIP or request.combination.from_conda
        indexes = catalog.index.key() if has_wheels else None
        return catalog.channels.key, indexes, catalog.settings.pytorch_open, request

    def _resolve(self, combination: Combination, needs: Needs, gpu: Gpu | None) -> Resolution:
        catalog, request = self._catalog, _request(combination, needs, gpu)
        combination, wanted = request.combination, request.wanted
        if combination.existing:
            return lock_overlay(catalog, self._existing(combination.existing), combination, wanted)

        def of_one_source(combination: Combination, wanted: Wanted) -> Resolution:
            if not combination.torch:
                return lock_without_torch(catalog, combination, wanted, request.nvidia)
            if combination.source is Source.CONDA:
                return lock_conda(catalog, combination, wanted, request.nvidia, request.driver)
            return lock_pip(catalog, combination, wanted)

        def resolve() -> Resolution:
            with catalog.progress.doing(f"Resolving {textwrap.shorten(combination.spec().replace(',', ', '), 80)}"):
                if combination.from_conda and combination.source is Source.CONDA:
                    return lock_mixed(catalog, combination, wanted, of_one_source)
                return of_one_source(combination, wanted)

        # What is not dated, or not exact, can change with any upload.
        loose = (
            wanted.requirements or wanted.constraints or combination.packages or combination.cuda or combination.cudnn
        )
        return self._memo.get("locks", self._key(request), Resolution, DAY if loose else 7 * DAY, resolve)


def _request(combination: Combination, needs: Needs, gpu: Gpu | None) -> _Request:
    python = combination.python and (minor(combination.python) or combination.python)
    combination = replace(combination, gpu=None, python=python)
    if combination.source is Source.PIP:
        return _Request(combination, gather(combination, needs))
    nvidia = bool(needs.nvidia or gpu or combination.cuda or combination.cudnn)
    return _Request(combination, gather(combination, needs), nvidia, gpu.driver if gpu else None)


def _refusal(resolution: Resolution, gpu: Gpu) -> UnbuildableError | None:
    lock = resolution.lock
    cuda = lock.cuda or resolution.wheel_cuda
    if problem := cuda and driver_problem(cuda, gpu.driver):
        return UnbuildableError(problem, "driver")
    # Whoever builds from source chooses the kernels.
    official = None if lock.existing else resolution.wheel_cuda
    problem = architecture_problem(lock.torch, official, lock.cudnn, gpu.capability, MACHINE)
    return UnbuildableError(problem, "architecture") if problem else None
