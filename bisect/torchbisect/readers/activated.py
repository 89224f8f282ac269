"""The environment in which the user's own `python train.py` would run."""

import os
import shutil
from pathlib import Path

# Where torch lies in an environment. The second is pip's place for Debian's own Python, as in NVIDIA's images.
_TORCH_UNDER_A_PREFIX = (
    "lib/python3*/site-packages/torch/version.py",
    "local/lib/python3*/dist-packages/torch/version.py",
)


def activated_torch() -> Path | None:
    """Return the activated venv or conda environment, or else the `python` on PATH, if it has torch installed."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if prefix:
        return Path(prefix) if _has_torch(Path(prefix)) else None
    python = shutil.which("python") or shutil.which("python3")
    if python and _has_torch(Path(python).absolute().parent.parent):
        return Path(python).absolute()
    return None


def _has_torch(prefix: Path) -> bool:
    return any(any(prefix.glob(pattern)) for pattern in _TORCH_UNDER_A_PREFIX)
