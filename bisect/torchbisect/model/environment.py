"""An environment: a folder in which the exact packages that a lock lists are installed."""

from dataclasses import dataclass
from pathlib import Path

from torchbisect.model.lock import Lock


@dataclass(frozen=True)
class Environment:
    """A lock's packages, installed and ready to run. Every path is the same on the host and in a sandbox."""

    lock: Lock
    prefix: Path
    python: Path
    bytecode: Path
    """The folder for PYTHONPYCACHEPREFIX. Of packages' code, only the first import can write to it."""
    mounts: tuple[Path, ...] = ()
    """What else must be readable: for an `env:PATH`, the venv, its base interpreter and their system libraries."""
    variables: tuple[tuple[str, str], ...] = ()
    """The environment variables that its processes need, besides having `python`'s folder first on PATH."""
    built: bool = False
    """Whether it was built just now, rather than found in the store."""
    build_seconds: float = 0.0
    downloaded_bytes: int = 0
