"""Where PyTorch publishes its code and builds, from sources.toml."""

import msgspec

from torchbisect.facts.data import load


class _Floor(msgspec.Struct, frozen=True):
    """The oldest torchvision that a resolver may take, from this release of torch on."""

    torch: str
    torchvision: str


class _Sources(msgspec.Struct, frozen=True):
    """The contents of sources.toml."""

    repository: str
    pytorch_index: str
    pytorch_projects: tuple[str, ...]
    nightlies_kept: int
    runtime_wheel_since: str
    torchvision_floor: _Floor


SOURCES = load(__file__, _Sources)
NIGHTLIES_EXPIRE = f"PyTorch lists only its last {SOURCES.nightlies_kept} nightlies"
