"""Runs trials in Docker or Podman containers.

A session is one container, in which bisect's supervisor process runs trials in turn. The engine is the Docker or Podman
daemon. An environment, which its lock defines, lies in the store (bisect's cache folder) and is mounted into the
container. Where the engine cannot see the store, the environment is baked: copied into an image.

An `env:PATH` is the user's own environment, whose path is in `lock.existing`. A session's `access` lists what it may
reach besides its environment. A `finishing` one runs an install's last steps, and gets no network and none of the
user's files.
"""

import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException

from torchbisect.model.digest import digest
from torchbisect.model.environment import Environment
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock
from torchbisect.model.scenario import Scenario
from torchbisect.runtimes.docker import images, leftovers, mounts, terminal
from torchbisect.runtimes.docker.baking.image import as_baked, bake
from torchbisect.runtimes.docker.bounds import bounds, confined
from torchbisect.runtimes.docker.engine import Engine, asking
from torchbisect.runtimes.docker.passthrough import passthrough
from torchbisect.runtimes.docker.sharing import Sharing
from torchbisect.runtimes.limits import Limits
from torchbisect.runtimes.mounts import check_mounts, lent_to_nobody, users_paths, with_host_system
from torchbisect.runtimes.paths import CONTAINER_ROOT, Setting
from torchbisect.runtimes.runtime import SANDBOX_VARIABLES, Equipment, Runtime, SessionAccess
from torchbisect.runtimes.session import Session
from torchbisect.runtimes.wire import Wire, keeper_command, supervisor_command

_SECONDS_TO_REMOVE = 60
_NO_LIFELINE = -1
"""Tells the shell's keeper process that it has no socket to watch. The container's end stops it instead."""
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
"""The kernel gives this file a new random content each time that the machine starts."""
_HOW_TO_SHARE = "If bisect runs in a container, mount that folder from the host at the same path"


class DockerRuntime(Runtime):
    """Gives each session a container of its own, with the supervisor as its process 1.

    The environment is mounted from the store. Where the engine does not see that, it is baked into an image.
    """

    name = "docker"

    def __init__(self, engine: Engine, equipment: Equipment, limits: Limits | None = None) -> None:
        super().__init__(equipment)
        self._engine = engine
        self._client = engine.client
        self._wanted_limits = limits or engine.default_limits
        if engine.limits_memory and engine.limits_processes:
            self.limits = self._wanted_limits
        self._sharing = Sharing(engine)
        self._containers: dict[Session, str] = {}
        self._removals: list[threading.Thread] = []
        self._unseen_folders: set[Path] = set()
        self._check_mounts()
        root = self._store.root
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MachineryError(f"{root} cannot be made: {error.strerror}. BISECT_CACHE chooses it.") from error
        self._sees_store = self._sharing.sees(root)
        if self._sandbox.base_image:
            self._base_image(None)  # A wrong name is refused before anything is built.
        with asking("list its containers"):
            leftovers.sweep(self._client)

    @property
    def description(self) -> str:
        """Name the engine, and what is unusual about it."""
        engine = f"{self._engine.name} {self._engine.version}"
        if self._engine.remote:
            return f"{engine} on a remote engine, with baked images"
        if not self._sees_store:
            return f"{engine} with baked images, since it does not see the store"
        return engine

    def prove(self) -> None:
        """Run a container that does nothing. The store remembers that this worked, until the machine restarts."""
        boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        proof = digest(self._client.api.base_url, self._engine.id, self._engine.version, os.getuid(), boot)
        proof_file = self._store.root / "docker.proven"
        with contextlib.suppress(OSError):
            if proof_file.read_text() == proof:
                return
        self._run_empty_container()
        with contextlib.suppress(OSError):
            proof_file.write_text(proof)

    def describe_passthrough(self, environment: Environment, gpu: Gpu) -> str:
        """Prove that a container of this environment can use the GPU, and say by which way it gets it."""
        if self._engine.remote:
            raise MachineryError("A remote engine's GPUs are not used. Run bisect there, or pass --device cpu.")
        return passthrough(self._engine, self._base_image(environment.lock), self._with_system(environment), gpu).way

    def prepare(self, lock: Lock, scenarios: Sequence[Scenario]) -> None:
        """Also make the image for the lock. A baked image is made later, since it needs the installed environment."""
        base = self._base_image(lock)
        if not self._bakes(lock):
            images.thin_image(self._client, base, lock)
        super().prepare(lock, scenarios)

    def finish(self, environment: Environment) -> None:
        """Run an install's last steps in a container, or skip them if the container cannot mount the environment.

        The steps run packages' own code, so they are never run on the host instead.
        """
        if self._can_mount(environment.lock):
            super().finish(environment)

    def close(self) -> None:
        """End every session, and wait until their containers are removed."""
        super().close()
        while self._removals:
            self._removals.pop().join(_SECONDS_TO_REMOVE)

    def _share_bytecode(self, environment: Environment) -> None:
        """Do as `Runtime` does, but leave a built environment as it is if it is copied into an image."""
        if not self._bakes(environment.lock):
            super()._share_bytecode(environment)

    def _check_mounts(self) -> None:
        """Refuse a `--mount` that would hide a folder of the container's, or that the engine cannot see."""
        check_mounts(self._sandbox.mount)
        for path in self._sandbox.mount:
            if not self._sharing.sees(Path(path)):
                cure = "DOCKER_HOST names another machine" if self._engine.remote else _HOW_TO_SHARE
                raise InputError(f"--mount needs an engine that sees {path}, and this one does not. {cure}.")

    def _run_empty_container(self) -> None:
        """Run `true` in a container with a trial's restrictions, and raise MachineryError if that fails.

        The host's own programs are mounted if the engine sees them, so that the base image need not be downloaded.
        """
        options = bounds(self._engine, self._wanted_limits, network=False)
        options["auto_remove"] = False
        if self._sharing.sees(mounts.HOST_PROGRAMS):
            image = images.empty_image(self._client)
            options["mounts"] = mounts.binds(with_host_system(()), ())
        else:
            image = self._base_image(None)
        with asking("start a container"):
            container = self._client.containers.create(image, entrypoint=["/bin/sh", "-c", "true"], **options)
            try:
                container.start()
                status = container.wait()["StatusCode"]
            finally:
                container.remove(force=True)
        if status:
            raise MachineryError(f"A container that does nothing exited with status {status}.")

    def _can_mount(self, lock: Lock) -> bool:
        """Tell whether the engine sees all of an environment. An `env:PATH` also needs the host's system."""
        if not self._sees_store:
            return False
        if lock.existing:
            return self._sharing.sees(Path(lock.existing)) and self._sharing.sees(mounts.HOST_PROGRAMS)
        return True

    def _bakes(self, lock: Lock) -> bool:
        """Tell whether a lock's environment is copied into an image, and not mounted."""
        return self._sandbox.bake or not self._can_mount(lock)

    def _sees_folders(self, folders: Sequence[Path]) -> bool:
        """Tell whether the engine can mount all of these folders. Warn once of each folder that it cannot mount."""
        unseen = {folder for folder in folders if not self._sharing.sees(folder)}
        with self._guard:
            untold = unseen - self._unseen_folders
            self._unseen_folders |= unseen
        if not self._engine.remote:
            for folder in sorted(untold):
                consequence = "so trials get only the files that the scenario names or imports"
                self._progress.say(f"{self._engine.name} does not see {folder}, {consequence}. {_HOW_TO_SHARE}.")
        return not unseen

    def _uses_host_tools(self, lock: Lock) -> bool:
        """Tell whether the host's programs are mounted. They are for an `env:PATH` that runs in no other image."""
        return bool(lock.existing) and not self._sandbox.base_image and not self._bakes(lock)

    def _with_system(self, environment: Environment) -> Environment:
        """Add the host's system to the mounts of an environment that runs on it."""
        if self._uses_host_tools(environment.lock):
            return replace(environment, mounts=with_host_system(environment.mounts))
        return environment

    def _compiler_for(self, lock: Lock, *, needed: bool) -> Path | None:
        """Return the compiler's prefix, as `Runtime` does.

        Without the store, the `--base-image` must bring a compiler. The prefix is then None, and InputError is raised
        if one is needed and no such image was given.
        """
        if self._sees_store:
            return super()._compiler_for(lock, needed=needed)
        if needed and not self._sandbox.base_image:
            raise InputError(
                "The engine does not see the store, so a scenario that compiles needs a --base-image that has g++."
            )
        return None

    def _models_folder(self, access: SessionAccess, resources: contextlib.ExitStack) -> Path | None:
        """Make the folder for downloaded models, as `Runtime` does, unless the engine could not mount it."""
        if not self._sees_store:
            return None
        return super()._models_folder(access, resources)

    def _base_image(self, lock: Lock | None) -> str:
        """Return the name of the image that a lock runs on: an empty one if the host's system is mounted over it."""
        if lock and self._uses_host_tools(lock):
            return images.empty_image(self._client)
        return images.base_image(self._client, self._store, self._resolver, self._progress, self._sandbox.base_image)

    def _start(self, environment: Environment, access: SessionAccess) -> Session:
        """Choose the session's image and options, and start its container."""
        image = self._base_image(environment.lock)
        # A finishing session runs the install's last steps, which write to the store, so it always mounts it.
        baked = self._bakes(environment.lock) and not access.finishing
        if baked:
            image = bake(self._client, environment, image, self._progress)
            environment = as_baked(environment)
        elif not access.finishing:
            image = images.thin_image(self._client, image, environment.lock)

        setting = self._setting(environment, access, CONTAINER_ROOT, SANDBOX_VARIABLES)
        setting = replace(setting, sees_host=self._sees_folders(access.folders), as_nobody=self._engine.as_nobody)
        if not setting.sees_host:
            access = replace(access, folders=())
        with_system = self._with_system(environment)
        options = self._container_options(with_system, access, baked=baked)
        if access.gpu:
            options = passthrough(self._engine, image, with_system, access.gpu).added_to(options)
        return self._start_container(image, options, setting, access)

    def _start_container(
        self, image: str, options: Mapping[str, Any], setting: Setting, access: SessionAccess
    ) -> Session:
        """Create and start the container, with a socket on its standard streams. Closing the session removes it."""
        with contextlib.ExitStack() as resources, asking("start a container"):
            if os.getuid() == 0 and not self._engine.rootless:
                # Root's trials run as the user `nobody`, who must own these folders in order to write to them.
                resources.enter_context(lent_to_nobody(access.writable))
            container = str(self._client.containers.create(image, **options).id)
            resources.callback(self._remove_soon, container)
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            wire = Wire(terminal.raw_socket(self._client.api.attach_socket(container, streams)), framed=True)
            resources.callback(wire.close)
            self._client.api.start(container)
            kept = resources.pop_all()

        def end() -> str:
            kept.close()
            self._containers.pop(session, None)
            return ""

        session = Session(wire, setting, image, end)
        self._containers[session] = container
        return session

    def _container_options(self, environment: Environment, access: SessionAccess, *, baked: bool) -> dict[str, Any]:
        """Return the keyword arguments of `containers.create` for a session, without its GPU."""
        engine = self._engine
        options = bounds(engine, self._wanted_limits, network=self._sandbox.network and not access.finishing)
        # `confined` keeps the command from gaining privileges where the engine cannot.
        options["entrypoint"] = confined(engine, environment, supervisor_command(environment, CONTAINER_ROOT))
        # The user's variables go over the socket instead: `docker inspect` would show these.
        options["environment"] |= {"LANG": "C.UTF-8"} | dict(environment.variables)
        if access.finishing and engine.rootless:
            # A rootless engine maps root to the user, who could not delete files that any other uid wrote to the store.
            options["user"] = "0:0"

        readable = []
        if not baked:
            readable += [environment.prefix, environment.bytecode, *environment.mounts]
        if access.compiler:
            readable.append(access.compiler)
        if not access.finishing:
            readable += users_paths(access.folders, self._sandbox.mount, as_nobody=engine.as_nobody)
        writable = list(access.writable)
        if access.models:
            writable.append(access.models)
            if engine.as_nobody:
                access.models.chmod(0o1777)
        # The hidden paths are the user's credential files, which get an empty file or folder over them.
        options["mounts"] = mounts.covered(mounts.binds(readable, writable), self._hidden_paths(access))
        # This speeds up imports with an empty tmpfs over a top folder such as /home. A baked image or the user's own
        # may have files there, which it would hide.
        if not baked and not self._sandbox.base_image:
            options["tmpfs"] = mounts.shortcuts(environment.prefix, readable) | options["tmpfs"]
        return options

    def _enter(
        self, session: Session, access: SessionAccess, command: Sequence[str], variables: Mapping[str, str]
    ) -> int:
        """Run a command in the session's container, as `docker exec` does, and return its exit status."""
        setting = session.setting
        # The keeper is a small process of bisect's that starts the command, and cleans up after it.
        command = keeper_command(setting.environment, setting.layout.probe, _NO_LIFELINE, command)
        command = confined(self._engine, setting.environment, command)
        with asking("run the command"):
            return terminal.run(self._client, self._containers[session], command, setting.layout.work, variables)

    def _remove_soon(self, container: str) -> None:
        """Remove a container from a thread, so that the next session need not wait."""
        thread = threading.Thread(target=self._remove, args=(container,))
        thread.start()
        with self._guard:
            self._removals = [other for other in self._removals if other.is_alive()]
            self._removals.append(thread)

    def _remove(self, container: str) -> None:
        # If the engine has died, the next bisect command removes the container.
        with contextlib.suppress(DockerException, OSError):
            try:
                self._client.api.remove_container(container, v=True, force=True)
            except APIError:  # It is removing itself.
                self._client.api.wait(container, timeout=_SECONDS_TO_REMOVE, condition="removed")
