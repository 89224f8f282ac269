"""Facts about the official builds of torch that their metadata lacks, such as their CUDA and cuDNN, from builds.toml.

A span is a range of versions, such as `2.1..2.3`. A companion is a package, such as torchvision, whose releases fit
only some releases of torch.
"""

from typing import Literal

from msgspec import Struct

from torchbisect.facts.data import load
from torchbisect.model.versions import minor, numbers, within


class PypiBuild(Struct, frozen=True):
    """What torch's Linux wheels on PyPI were built with, for a span of releases."""

    torch: str
    """The span of releases that this describes."""
    cuda: str
    cudnn: str
    cudnn_shipping: Literal["static", "wheel"]
    """A static cuDNN cannot be swapped."""
    variants: tuple[str, ...] = ()
    """The CUDA versions of all official builds, such as `11.8`. Empty if they are not all known."""


class _Builds(Struct, frozen=True):
    """The contents of builds.toml."""

    builds: tuple[PypiBuild, ...]
    companions: dict[str, dict[str, str]]
    """For each package, spans of its own releases, each with the span of torch's that it works with."""
    odd_patches: dict[str, dict[str, str]]
    """For torchvision and torchaudio, the releases whose torch has another patch number, each with that torch."""


_FACTS = load(__file__, _Builds)
COMPANIONS = tuple(_FACTS.companions)
"""The packages whose releases fit only some releases of torch: numpy, and torchvision and torchaudio."""


def is_official_cuda(torch: str | None, cuda: str) -> bool:
    """Tell whether an official build of this torch, or of any if it is None, may be for this CUDA."""
    builds = _FACTS.builds
    if torch:
        build = pypi_build(torch)
        if not build or not build.variants:
            return True  # Its builds are not known.
        builds = (build,)
    return any(within(variant, cuda) for build in builds for variant in build.variants)


def pypi_build(torch: str) -> PypiBuild | None:
    """Return the facts about this release's wheel on PyPI, if there are any."""
    for build in _FACTS.builds:
        if within(torch, build.torch):
            return build
    return None


def torch_for(package: str, version: str) -> str | None:
    """Return the span of torch releases that this release of a companion works with, if it is limited and known."""
    for own_releases, torch_releases in _FACTS.companions[package].items():
        if within(version, own_releases):
            return torch_releases
    return None


def torch_built_for(follower: str, version: str) -> str | None:
    """Return the one release of torch for which this of torchvision or torchaudio is built. None if it is not known."""
    release = (*numbers(version), 0, 0)[:3]
    if torch := _FACTS.odd_patches[follower].get(".".join(map(str, release))):
        return torch
    span = torch_for(follower, version)
    if span is None or span.endswith(".."):
        return None
    return f"{minor(span)}.{release[2]}"


def reissue_of(follower: str, version: str) -> str | None:
    """Return another release of torchvision or torchaudio for the same torch as this one, if there is any."""
    torch = torch_built_for(follower, version)
    return next(
        (other for other, its in _FACTS.odd_patches[follower].items() if its == torch and other != version), None
    )


def minors_of(follower: str) -> list[str]:
    """List the known minors of torchvision or torchaudio, oldest first."""
    return list(_FACTS.companions[follower])


def official_cudas(torch: str | None) -> list[str]:
    """List the CUDA minors of this torch's official builds, or of any torch's if it is None, oldest first."""
    builds = [build for build in _FACTS.builds if torch is None or within(torch, build.torch)]
    return sorted({variant for build in builds for variant in build.variants}, key=numbers)


def first_too_new(package: str, torch: str) -> str | None:
    """Return the first release of a companion that is built for a later torch than this one. None if none is known."""
    for own_release, torch_releases in _FACTS.companions[package].items():
        # `numbers` of a span are those of its lower end, so this torch lies before the span.
        if numbers(torch) < numbers(torch_releases) and not within(torch, torch_releases):
            return own_release
    return None
