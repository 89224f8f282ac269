"""Trials in containers."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException

from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store
from torchbisect.model.environment import Environment
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.lock import Lock
from torchbisect.model.options import Sandbox
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import Scenario
from torchbisect.runtimes.docker import images, leftovers, mounts, terminal
from torchbisect.runtimes.docker.baking.image import as_baked, bake
from torchbisect.runtimes.docker.bounds import Limits, bounds, confined
from torchbisect.runtimes.docker.engine import Engine, asking
from torchbisect.runtimes.docker.passthrough import passthrough
from torchbisect.runtimes.docker.sharing import Sharing
from torchbisect.runtimes.paths import CONTAINER_ROOT, Layout, Setting
from torchbisect.runtimes.runtime import Access, Runtime
from torchbisect.runtimes.session import Session
from torchbisect.runtimes.wire import Wire, keeper_command, supervisor_command

_LAYOUT = Layout(CONTAINER_ROOT)
_TO_REMOVE = 60
_SHARE = "If bisect runs in a container, mount that folder from the host at the same path"
_CONTAINERS_OWN = ("/", "/dev", "/dev/shm", "/etc", "/proc", "/run", "/sys", "/tmp", "/usr")


class DockerRuntime(Runtime):
    name = "docker"

    def __init__(
        self,
        engine: Engine,
        sandbox: Sandbox,
        store: Store,
        resolver: Resolver,
        progress: Progress,
        checkout: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        super().__init__(sandbox, store, resolver, progress, checkout)
        self._engine, self._client = engine, engine.client
        self._limits = limits or Limits.of(engine)
        self._sharing = Sharing(engine)
        self._containers: dict[Session, str] = {}
        self._removals: list[threading.Thread] = []
        if taken := next((path for path in sandbox.mount if path in _CONTAINERS_OWN), None):
            raise InputError(f"--mount {taken} would hide the container's own. Name a folder inside it.")
        if unseen := next((path for path in sandbox.mount if not self._sharing.sees(Path(path))), None):
            cure = "DOCKER_HOST names another machine" if engine.remote else _SHARE
            raise InputError(f"--mount needs an engine that sees {unseen}, and this one does not. {cure}.")
        try:
            store.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MachineryError(f"{store.root} cannot be made: {error.strerror}. BISECT_CACHE chooses it.") from error
        self._sees_store = self._sharing.sees(store.root)
        self._unseen: set[Path] = set()
        if sandbox.base_image:
            self._base(None)
        with asking("list its containers"):
            leftovers.sweep(self._client)

    @property
    def description(self) -> str:
        """The engine, and what is unusual about it."""
        engine = f"{self._engine.name} {self._engine.version}"
        if self._engine.remote:
            return f"{engine} on a remote engine, with baked images"
        return engine if self._sees_store else f"{engine} with baked images, since it does not see the store"

    def prepare(self, lock: Lock, scenarios: Sequence[Scenario]) -> None:
        base = self._base(lock)
        if not self._bakes(lock):
            images.thin_image(self._client, base, lock)
        super().prepare(lock, scenarios)

    def finish(self, environment: Environment) -> None:
        """Not if the engine cannot write to the store: packages' code must not run on the host."""
        if self._can_mount(environment.lock):
            super().finish(environment)

    def close(self) -> None:
        super().close()
        while self._removals:
            self._removals.pop().join(_TO_REMOVE)

    def _can_mount(self, lock: Lock) -> bool:
        """An `env:PATH` also needs the system that it was built against."""
        outside = (Path(lock.existing), mounts.HOST_PROGRAMS) if lock.existing else ()
        return self._sees_store and all(map(self._sharing.sees, outside))

    def _bakes(self, lock: Lock) -> bool:
        return self._sandbox.bake or not self._can_mount(lock)

    def _sees(self, folders: Sequence[Path]) -> bool:
        """Whether a session can have the folders of its scenarios."""
        unseen = {folder for folder in folders if not self._sharing.sees(folder)}
        with self._guard:
            untold, self._unseen = unseen - self._unseen, unseen | self._unseen
        for folder in () if self._engine.remote else sorted(untold):
            only = "so trials get only the files that the scenario names or imports"
            self._progress.say(f"{self._engine.name} does not see {folder}, {only}. {_SHARE}.")
        return not unseen

    def _uses_host_tools(self, lock: Lock) -> bool:
        return bool(lock.existing) and not self._sandbox.base_image and not self._bakes(lock)

    def _compiler_for(self, lock: Lock, needed: bool) -> Path | None:
        if needed and not self._sees_store and not self._sandbox.base_image:
            raise InputError(
                "The engine does not see the store, so a scenario that compiles needs a --base-image that has g++."
            )
        return super()._compiler_for(lock, needed) if self._sees_store else None

    def _models(self, access: Access, resources: contextlib.ExitStack) -> Path | None:
        return super()._models(access, resources) if self._sees_store else None

    def _base(self, lock: Lock | None) -> str:
        if lock and self._uses_host_tools(lock):
            return images.empty_image(self._client)
        return images.base_image(self._client, self._store, self._resolver, self._progress, self._sandbox.base_image)

    def _start(self, environment: Environment, access: Access) -> Session:
        image, baked = self._base(environment.lock), self._bakes(environment.lock) and not access.writable
        if baked:
            image, environment = bake(self._client, environment, image, self._progress), as_baked(environment)
        elif not access.writable:
            image = images.thin_image(self._client, image, environment.lock)
        system = environment
        if self._uses_host_tools(environment.lock):
            system = replace(environment, mounts=mounts.with_host_system(environment.mounts))
        sees_host = self._sees(access.folders)
        options = self._options(system, access if sees_host else replace(access, folders=()), baked=baked)
        if access.gpu:
            options = passthrough(self._engine, image, system, access.gpu).added_to(options)
        setting = Setting(
            environment,
            Layout(CONTAINER_ROOT, access.folders, self._sandbox.mount),
            {"GLOO_SOCKET_IFNAME": "lo"} | self._variables(access),
            (access.compiler / "bin",) if access.compiler else (),
            None if access.writable or access.bare else self._checkout,
            sees_host=sees_host,
            as_stranger=self._engine.as_stranger,
            models=access.models,
            mounts=tuple(map(Path, self._sandbox.mount)),
        )
        with contextlib.ExitStack() as stack, asking("start a container"):
            stack.enter_context(self._lent(access.writable))
            container = str(self._client.containers.create(image, **options).id)
            stack.callback(self._remove_soon, container)
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            wire = Wire(terminal.raw_socket(self._client.api.attach_socket(container, streams)), framed=True)
            stack.callback(wire.close)
            self._client.api.start(container)
            undo = stack.pop_all()

        def end() -> str:
            undo.close()
            self._containers.pop(session, None)
            return ""

        session = Session(wire, setting, image, end)
        self._containers[session] = container
        return session

    def _options(self, environment: Environment, access: Access, *, baked: bool) -> dict[str, Any]:
        engine, finishing = self._engine, bool(access.writable)
        options = bounds(engine, self._limits, _LAYOUT, network=self._sandbox.network and not finishing)
        options["entrypoint"] = confined(engine, environment, supervisor_command(environment, _LAYOUT.root))
        # The user's variables go over the socket instead: `docker inspect` would show these.
        options["environment"] |= {"LANG": "C.UTF-8"} | dict(environment.variables)
        if finishing and engine.rootless:
            options["user"] = "0:0"  # the user, outside: nobody else's files could be evicted
        models = access.models
        readable = [] if baked else [environment.prefix, environment.bytecode, *environment.mounts]
        readable += filter(None, [access.compiler])
        for folder in access.folders:
            readable += mounts.beside(folder, as_stranger=engine.as_stranger)
        for path in () if finishing else self._sandbox.mount:
            readable += mounts.named(Path(path), as_stranger=engine.as_stranger)
        if models and engine.as_stranger:
            models.chmod(0o1777)
        if not baked and not self._sandbox.base_image:
            options["tmpfs"] = mounts.shortcuts(environment.prefix, readable) | options["tmpfs"]
        return options | {"mounts": mounts.binds(readable, [*access.writable, *filter(None, [models])])}

    @contextlib.contextmanager
    def _lent(self, trees: Sequence[Path]) -> Iterator[None]:
        """Let a trial's user add to root's folders. The files in them, which other environments share, stay root's."""
        lend = trees if os.getuid() == 0 and not self._engine.rootless else ()
        _give_folders(lend, *self._engine.user)
        try:
            yield
        finally:
            _give_folders(lend, 0, 0)

    def _enter(self, session: Session, access: Access, command: Sequence[str], variables: Mapping[str, str]) -> int:
        setting = session.setting
        command = keeper_command(setting.environment, setting.layout.probe, -1, command)
        command = confined(self._engine, setting.environment, command)
        with asking("run the command"):
            return terminal.run(self._client, self._containers[session], command, setting.layout.work, variables)

    def _remove_soon(self, container: str) -> None:
        """The next session need not wait for this."""
        thread = threading.Thread(target=self._remove, args=(container,))
        thread.start()
        with self._guard:
            self._removals = [*(other for other in self._removals if other.is_alive()), thread]

    def _remove(self, container: str) -> None:
        # With a dead engine there is nothing to be done, and the next command sweeps.
        with contextlib.suppress(DockerException, OSError):
            try:
                self._client.api.remove_container(container, v=True, force=True)
            except APIError:  # It is removing itself.
                self._client.api.wait(container, timeout=_TO_REMOVE, condition="removed")


def _give_folders(trees: Sequence[Path], user: int, group: int) -> None:
    for tree in trees:
        for _, _, _, descriptor in os.fwalk(tree):
            os.fchown(descriptor, user, group)
