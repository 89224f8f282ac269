"""Picks a backend, and says which."""

import platform
import sys

from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store
from torchbisect.model.errors import InputError
from torchbisect.model.options import Sandbox
from torchbisect.model.progress import Progress
from torchbisect.runtimes import landlock
from torchbisect.runtimes.local import LocalRuntime
from torchbisect.runtimes.runtime import Runtime

_BACKENDS = ("auto", "docker", "local")
_NO_SANDBOX = "This is no sandbox: a scenario can read your files and use the network."


def check_platform() -> None:
    if sys.platform != "linux":
        system = {"Darwin": "macOS"}.get(platform.system(), platform.system())
        raise InputError(f"bisect runs on Linux, and this is {system}. Use WSL2, or a Linux (virtual) machine.")


def why_no_docker() -> str:
    """Empty if there is an engine."""
    from torchbisect.runtimes.docker.engine import NoEngineError, connect

    try:
        connect().client.close()
    except NoEngineError as error:
        return str(error)
    return ""


def may_fall_back(backend: str, sandbox: Sandbox) -> bool:
    """Whether the lack of an engine means the local backend."""
    if backend not in _BACKENDS:
        raise InputError(f"There is no backend {backend!r}. Choose from {', '.join(_BACKENDS)}.")
    needs_docker = "--bake" if sandbox.bake else "--base-image" if sandbox.base_image else None
    if backend == "local" and needs_docker:
        raise InputError(f"{needs_docker} needs Docker, so it cannot go with --backend local.")
    return backend == "auto" and not needs_docker


def choose_runtime(
    backend: str,
    sandbox: Sandbox,
    store: Store,
    resolver: Resolver,
    progress: Progress,
    checkout: str | None = None,
    no_docker: str | None = None,
) -> Runtime:
    """`no_docker` is what `why_no_docker` said earlier, which settles `auto` whatever the engine has done since."""
    why = may_fall_back(backend, sandbox) and (why_no_docker() if no_docker is None else no_docker)
    if why or backend == "local":
        opening = f"{why} Until then, running" if why else "Running"
        unguarded = "" if landlock.version() else " This kernel has no Landlock, so it can change your files too."
        progress.say(f"{opening} on this machine, with the local backend. {_NO_SANDBOX}{unguarded}")
        return LocalRuntime(sandbox, store, resolver, progress, checkout)
    from torchbisect.runtimes.docker.backend import DockerRuntime
    from torchbisect.runtimes.docker.engine import connect

    engine = connect()
    runtime = DockerRuntime(engine, sandbox, store, resolver, progress, checkout)
    unbounded = "" if engine.limits_memory and engine.limits_processes else " It cannot limit memory or processes."
    progress.say(f"Running in {runtime.description}.{unbounded}")
    return runtime
