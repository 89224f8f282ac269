"""Turns combinations into locks, for one command's needs and hardware."""

from collections.abc import Sequence

from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.execution.building.builder import Builder
from torchbisect.model.combination import Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock, Needs
from torchbisect.model.records import Locked, Unbuildable


class Locker:
    """Resolves each combination once, so that a lock cannot move under a search. Safe to share between threads."""

    def __init__(self, resolver: Resolver, needs: Needs, gpus: Sequence[Gpu], builder: Builder | None = None) -> None:
        self.needs, self._builder = needs, builder
        self._resolver, self._gpus = resolver, gpus
        self._known: dict[Combination, Locked | Unbuildable] = {}
        self._glimpsed: dict[Combination, Lock | None] = {}

    def gpu(self, combination: Combination) -> Gpu | None:
        return next((gpu for gpu in self._gpus if combination.gpu in {None, gpu.name}), None)

    def lock(self, combination: Combination) -> Locked | Unbuildable:
        if combination.gpu and self.gpu(combination) is None:
            return Unbuildable(combination, f"there is no {combination.gpu} here; --ray reaches others", "missing")
        if combination not in self._known:
            try:
                lock = self._resolver.lock(combination.installed, self.needs, self.gpu(combination))
                lock = self._builder.complete(lock, combination) if self._builder else lock
            except UnbuildableError as error:
                self._known.setdefault(combination, Unbuildable(combination, str(error), error.rule))
            else:
                self._known.setdefault(combination, Locked(combination, lock))
        return self._known[combination]

    def glimpse(self, combination: Combination) -> Lock | None:
        """The lock, if it can be had without resolving."""
        if known := self._known.get(combination):
            return known.lock if isinstance(known, Locked) else None
        if combination not in self._glimpsed:
            gpu = self.gpu(combination)
            self._glimpsed[combination] = self._resolver.cached(combination.installed, self.needs, gpu)
        return self._glimpsed[combination]
