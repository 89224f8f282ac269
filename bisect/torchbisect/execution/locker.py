"""Resolves combinations into locks, for the packages that one command needs and the hardware that it has.

A combination is a choice of versions, such as torch 2.5.1 on Python 3.11. Its lock lists every package to install.
`combination.installed` is the combination without its GPU and its run-time switch, which change no package.
"""

from collections.abc import Sequence

from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.execution.building.builder import Builder
from torchbisect.model.combination import Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import EnvironmentNeeds, Lock
from torchbisect.model.records import Locked, Unbuildable


class Locker:
    """Resolves each combination once, so that a lock cannot move under a search. Safe to share between threads."""

    def __init__(
        self, resolver: Resolver, needs: EnvironmentNeeds, gpus: Sequence[Gpu], builder: Builder | None = None
    ) -> None:
        self.needs = needs
        self._builder = builder
        self._resolver = resolver
        self._gpus = gpus
        self._known: dict[Combination, Locked | Unbuildable] = {}
        """What this command has resolved. Of two threads that resolve one combination, the first result stays."""
        self._cached_locks: dict[Combination, Lock | None] = {}
        """What the resolver's cache on disk holds from earlier commands, or None where it has nothing."""

    @property
    def compiles(self) -> bool:
        """Whether `lock` may have to compile a wheel."""
        return self._builder is not None and self._builder.compiles

    def gpu(self, combination: Combination) -> Gpu | None:
        """Return the GPU that a combination names, or the first GPU if it names none. Return None if none fits."""
        return next((gpu for gpu in self._gpus if combination.gpu in {None, gpu.name}), None)

    def lock(self, combination: Combination) -> Locked | Unbuildable:
        """Resolve a combination, and build any wheel that it lacks. Return its lock, or the reason why it has none."""
        if combination.gpu and self.gpu(combination) is None:
            return Unbuildable(combination, f"there is no {combination.gpu} here; --ray reaches others", "missing")
        if combination not in self._known:
            try:
                lock = self._resolver.lock(combination.installed, self.needs, self.gpu(combination))
                if self._builder:
                    lock = self._builder.complete(lock, combination)
            except UnbuildableError as error:
                self._known.setdefault(combination, Unbuildable(combination, str(error), error.rule))
            else:
                self._known.setdefault(combination, Locked(combination, lock))
        return self._known[combination]

    def known_lock(self, combination: Combination) -> Lock | None:
        """Return a combination's lock if this command or an earlier one has resolved it, else None. Never resolve."""
        if known := self._known.get(combination):
            if isinstance(known, Unbuildable):
                return None
            return known.lock
        if combination not in self._cached_locks:
            gpu = self.gpu(combination)
            self._cached_locks[combination] = self._resolver.cached(combination.installed, self.needs, gpu)
        return self._cached_locks[combination]
