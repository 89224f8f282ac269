"""The GPU architectures that builds of torch reported when they were run, from measured.toml."""

import functools

from msgspec import Struct

from torchbisect.facts.data import load
from torchbisect.model.combination import Source
from torchbisect.model.target import MACHINE
from torchbisect.model.versions import minor


class _Measured(Struct, frozen=True):
    """One build, and the GPU targets that it reported."""

    torch: str
    source: Source
    built_for_cuda: str = ""
    architectures: tuple[str, ...] = ()


class _MeasuredBuilds(Struct, frozen=True):
    """The contents of measured.toml."""

    builds: tuple[_Measured, ...] = ()


@functools.cache
def measured_architectures() -> dict[tuple[str, Source, str], tuple[str, ...]]:
    """Return each measured build's GPU targets, by its release, its source and the CUDA minor that it is for."""
    if MACHINE != "x86_64":
        return {}  # They were measured on x86-64.
    builds = load(__file__, _MeasuredBuilds).builds
    return {(build.torch, build.source, minor(build.built_for_cuda)): build.architectures for build in builds}
