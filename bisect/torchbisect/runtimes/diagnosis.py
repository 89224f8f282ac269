"""What works on this machine, found by trying it, and how to fix the rest."""

import os
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.space import Space, size_of
from torchbisect.environments.store.store import Store
from torchbisect.model.combination import Combination, Source
from torchbisect.model.environment import Environment
from torchbisect.model.errors import BisectError, MachineryError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock, Needs
from torchbisect.model.options import Sandbox
from torchbisect.model.progress import Progress
from torchbisect.pytorch.drivers import driver_problem, minimum_driver
from torchbisect.readers.sizes import show_size
from torchbisect.runtimes import landlock
from torchbisect.runtimes.docker.backend import DockerRuntime
from torchbisect.runtimes.docker.bounds import Limits, bounds
from torchbisect.runtimes.docker.engine import Engine, NoEngineError, asking, connect
from torchbisect.runtimes.docker.images import empty_image
from torchbisect.runtimes.docker.mounts import HOST_PROGRAMS, binds, with_host_system
from torchbisect.runtimes.docker.passthrough import passthrough
from torchbisect.runtimes.docker.sharing import Sharing
from torchbisect.runtimes.gpus import find_gpus, why_no_gpu
from torchbisect.runtimes.local import LocalRuntime
from torchbisect.runtimes.paths import CONTAINER_ROOT, Layout
from torchbisect.runtimes.self_test import self_test
from torchbisect.runtimes.session import Session

_ROOMY = 15 * 10**9
"""Three pip environments: the two ends of a search, and the next candidate."""


class State(StrEnum):
    OK = "ok"
    LIMITED = "limited"
    """bisect runs, with something missing."""
    BROKEN = "broken"


class Finding(Struct, frozen=True):
    subject: str
    state: State
    detail: str
    advice: str = ""


class Diagnosis(Struct, frozen=True):
    findings: tuple[Finding, ...]
    format: int = 1

    @property
    def is_sound(self) -> bool:
        """Nothing is broken, and a trial passed in a container with all its limits."""
        return all(
            one.state is State.OK if one.subject == "docker" else one.state is not State.BROKEN for one in self.findings
        )


@dataclass(frozen=True)
class Backends:
    """Tries each backend with a real trial."""

    store: Store
    resolver: Resolver
    progress: Progress
    offline: bool

    def findings(self) -> list[Finding]:
        python = self._python()
        try:
            engine = connect()
            docker, session = self._of_engine(engine, python)
        except BisectError as error:
            # Only without an engine does `--backend auto` take the local backend.
            state = State.LIMITED if isinstance(error, NoEngineError) else State.BROKEN
            fallback = "Until then, use the local backend, which is no sandbox."
            engine, session, docker = None, None, Finding("docker", state, str(error), fallback)
        return [docker, self._of_local(python), *_of_gpus(engine, session)]

    def _python(self) -> Lock | str:
        """The lock of Python alone, which is then in the store, or else why there is none."""
        try:
            lock = self.resolver.lock(Combination(""), Needs())
            with self.store.use(lock, None):
                return lock
        except BisectError as error:
            return str(error)

    def _untried(self, subject: str, known: str, why: str) -> Finding:
        """Offline, an `env:PATH` still runs. Otherwise no search will get its Python either."""
        return Finding(subject, State.LIMITED if self.offline else State.BROKEN, f"{known} No trial was run.", why)

    def _of_engine(self, engine: Engine, python: Lock | str) -> tuple[Finding, Session | None]:
        with closing(DockerRuntime(engine, Sandbox(), self.store, self.resolver, self.progress)) as runtime:
            if isinstance(python, str):
                does = "runs a container" if _runs_a_container(engine) else "answers"
                return self._untried("docker", f"{runtime.description} {does}.", python), None
            session = self_test(runtime, self.store, python)
        ran, limits = f"A trial passed in {runtime.description}", Limits.of(engine)
        if engine.limits_memory and engine.limits_processes:
            detail = f"{ran}. It may use {show_size(limits.memory)} and {limits.processes} processes."
            return Finding("docker", State.OK, detail), session
        advice = "Give the engine the memory and pids controllers of cgroups."
        return Finding("docker", State.LIMITED, f"{ran}. It cannot limit memory or processes.", advice), session

    def _of_local(self, python: Lock | str) -> Finding:
        guarded = bool(landlock.version())
        known = "No sandbox, " + (
            "but Landlock keeps trials from changing the store." if guarded else "and no Landlock."
        )
        if isinstance(python, str):
            return self._untried("local", known, python)
        try:
            with closing(LocalRuntime(Sandbox(), self.store, self.resolver, self.progress, None)) as runtime:
                self_test(runtime, self.store, python)
        except BisectError as error:
            advice = "The store must be on a file system that runs programs. BISECT_CACHE chooses its folder."
            return Finding("local", State.BROKEN, str(error), advice)
        if guarded:
            return Finding("local", State.OK, f"A trial passed. {known}")
        return Finding("local", State.LIMITED, f"A trial passed. {known}", "Use Docker for other people's code.")


def of_store(root: Path) -> Finding:
    space, elsewhere = Space(root), "BISECT_CACHE chooses another folder."
    try:
        with tempfile.TemporaryFile(dir=next(folder for folder in (root, *root.parents) if folder.exists())):
            size, free = size_of(space.items()), space.free()
    except OSError as error:
        return Finding("disk", State.BROKEN, f"{root} cannot be written: {error.strerror}.", elsewhere)
    limit = space.limit(size)
    detail = f"{root} holds {show_size(size)} of at most {show_size(limit)}; {show_size(free)} is free."
    if min(limit, size + free) < _ROOMY:
        advice = f"A pip environment takes 5 GB, so searches will download again. Try --source conda. {elsewhere}"
        return Finding("disk", State.LIMITED, detail, advice)
    return Finding("disk", State.OK, detail)


def of_source(catalog: Catalog, source: Source) -> Finding:
    try:
        releases = catalog.releases(source, nvidia=False)
    except BisectError as error:
        return Finding(source.value, State.BROKEN, str(error), "--offline uses what is cached; env:PATH needs nothing.")
    if not releases:
        option = "--index" if source is Source.PIP else "--channel"
        return Finding(source.value, State.BROKEN, "No torch is on offer.", f"Check your settings, or pass {option}.")
    span = f"{releases[0].version} to {releases[-1].version}"
    return Finding(source.value, State.OK, f"{len(releases)} releases of torch, {span}.")


def _runs_a_container(engine: Engine) -> bool:
    """With the host's own programs, as under an `env:PATH`. False if the engine does not see them."""
    if not Sharing(engine).sees(HOST_PROGRAMS):
        return False
    limits = Limits.of(engine)
    options = bounds(engine, limits, Layout(CONTAINER_ROOT), network=False)
    options["auto_remove"] = False
    image, mounts = empty_image(engine.client), binds(with_host_system(()), ())
    with asking("start a container"):
        container = engine.client.containers.create(image, entrypoint=["/bin/true"], mounts=mounts, **options)
        try:
            container.start()
            status = container.wait()["StatusCode"]
        finally:
            container.remove(force=True)
    if status:
        raise MachineryError(f"A container that does nothing exited with status {status}.")
    return True


def _of_gpus(engine: Engine | None, session: Session | None) -> list[Finding]:
    if not (gpus := find_gpus()):
        return [Finding("gpu", State.LIMITED, f"None: {why_no_gpu()}.", "Trials run on the CPU.")]
    listed = "; ".join(f"{gpu.index}: {gpu.name}, capability {gpu.capability}" for gpu in gpus)
    findings = [Finding("gpu", State.OK, f"{listed}."), of_driver(gpus[0].driver)]
    return findings if engine is None or engine.remote else [*findings, _of_passthrough(engine, session, gpus[0])]


def of_driver(driver: str) -> Finding:
    known = [cuda for major in range(9, 100) if minimum_driver(cuda := f"{major}.0")]
    if refused := next((cuda for cuda in known if driver_problem(cuda, driver)), None):
        advice = f"Builds for it need driver {minimum_driver(refused)}; a search steps round them."
        return Finding("driver", State.LIMITED, f"{driver} is too old for CUDA {refused} and later.", advice)
    return Finding("driver", State.OK, f"{driver} runs CUDA up to {known[-1].partition('.')[0]}.x.")


def _of_passthrough(engine: Engine, session: Session | None, gpu: Gpu) -> Finding:
    """In the image of the trial, or without one on the interpreter that bisect itself runs on."""
    prefix, lock = Path(sys.base_prefix).resolve(), Lock("", Source.PIP, "", ())
    host = Environment(lock, prefix, Path(os.path.realpath(sys.executable)), prefix, with_host_system(()))
    try:
        image, environment = (
            (session.image, session.setting.environment) if session else (empty_image(engine.client), host)
        )
        way = passthrough(engine, image, environment, gpu).way
    except MachineryError as error:
        return Finding("passthrough", State.BROKEN, str(error))
    return Finding("passthrough", State.OK, f"A container gets GPU {gpu.index} by {way}.")
