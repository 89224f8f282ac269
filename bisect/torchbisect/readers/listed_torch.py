"""Settles which torch, and which CUDA, a list of packages means where its line for torch alone does not say.

A follower is torchvision or torchaudio, each release of which is built for one release of torch.
"""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from torchbisect.model.versions import fits, minor, numbers, parsed, within
from torchbisect.pytorch.builds import minors_of, official_cudas, torch_built_for, torch_for
from torchbisect.pytorch.packages import FOLLOWERS, TORCH_NAMES
from torchbisect.readers.listed_python import joint_bounds
from torchbisect.readers.listing import ListEntry
from torchbisect.readers.remarks import Remarks

_CUDA_CHOOSERS = {
    "pytorch-cuda": ">=11.6,<=12.4",
    "cuda-version": "",
    "cudatoolkit": "<12",
    "cuda": ">=11.3",
}
"""The conda packages by which people choose the CUDA of conda's torch, the most direct first, with their releases."""
_PATCHES = range(4)
"""The patch numbers that a follower's releases have had."""


def torch_lines(
    torches: Sequence[ListEntry], followers: Sequence[ListEntry], remarks: Remarks, *, from_conda: bool
) -> Sequence[ListEntry]:
    """Return a list's lines for torch, narrowed to what its followers are built for, as an installer would.

    A follower brings torch even if no line names it. `from_conda` says that the followers are conda's packages.
    """
    if not followers or any(map(_names_one_release, torches)):
        return torches
    line = torches[0] if torches else ListEntry(followers[0].file, 0, "pytorch" if from_conda else "torch")
    bounds = SpecifierSet(joint_bounds([entry for entry in torches if not entry.version]))
    for follower in followers:
        torch = _torch_of(follower, from_conda=from_conda)
        if torch and bounds.contains(torch) and all(fits(torch, entry.version) for entry in torches if entry.version):
            if torch != line.version:
                remarks.add(f"it is built for torch {torch}, which is taken", follower)
            local_part = "".join(follower.version.partition("+")[1:])  # `+cu118` is torch's too.
            return [replace(line, version=torch + local_part, requirement=None, remark="")]
    if any(entry.version for entry in torches):
        return torches
    ceilings = [ceiling for follower in followers if (ceiling := _ceiling_of(follower))]
    if torches and not ceilings:
        return torches
    return [*torches, replace(line, requirement=Requirement(line.name + ",".join(ceilings)))]


def _names_one_release(torch: ListEntry) -> bool:
    """Whether a line for torch leaves no choice. conda's `pytorch=2.1` leaves the patch open."""
    is_short = torch.name == "pytorch" and len(numbers(torch.version)) < 3
    return bool(torch.origin or (torch.version and not is_short))


def _torch_of(follower: ListEntry, *, from_conda: bool) -> str | None:
    """Return the torch that a pinned follower is built for. It is a minor, if conda's pin leaves the patch open."""
    version = parsed(follower.version)
    if version is None or version.is_prerelease:
        return None
    torch = torch_built_for(follower.name, version.public)
    if torch and from_conda and len(version.release) < 3:
        return minor(torch)
    return torch


def _ceiling_of(follower: ListEntry) -> str | None:
    """Return the bound on torch that follows from an upper bound on a follower: `<2.1` for `torchvision<0.16`."""
    if follower.version or not follower.requirement:
        return None
    ceiling = None
    for release in reversed(minors_of(follower.name)):
        if any(follower.requirement.specifier.contains(f"{release}.{patch}") for patch in _PATCHES):
            return ceiling
        ceiling = f"<{minor(torch_for(follower.name, release) or '')}"
    return None


def with_patch_for_torch(follower: ListEntry, torches: Sequence[ListEntry]) -> ListEntry:
    """Complete conda's short pin of a follower, such as `torchvision=0.18`, to the release for the list's torch."""
    if len(numbers(follower.version)) == 2:
        for patch in reversed(_PATCHES):
            version = f"{follower.version}.{patch}"
            if any(torch_built_for(follower.name, version) == torch.version for torch in torches):
                return replace(follower, version=version)
    return follower


def is_left_behind(follower: ListEntry, torches: Sequence[ListEntry]) -> bool:
    """Whether conda's pinned follower is for another minor of torch than the one that pip has put in place."""
    span = torch_for(follower.name, follower.version)
    return span is not None and any(torch.version and not within(torch.version, span) for torch in torches)


def followers_among(by_name: dict[str, list[ListEntry]]) -> list[ListEntry]:
    """Return the lines for followers that an index or a channel is asked for, from a list's lines by package."""
    return [entry for name in FOLLOWERS for entry in by_name.get(name, ()) if entry.version or entry.requirement]


def chosen_cuda(entries: Sequence[ListEntry]) -> tuple[ListEntry, str] | None:
    """Return the line, such as `pytorch-cuda=11.8`, that chooses the CUDA of conda's torch, and that minor or major.

    Of a range, such as `cudatoolkit>=11.3`, it is the newest for which the list's torch was built.
    """
    lines = [entry for name in _CUDA_CHOOSERS for entry in entries if entry.name == name]
    for entry in lines:
        if entry.version:
            return entry, minor(entry.version)
    torch = next((entry.version for entry in entries if entry.name in TORCH_NAMES and entry.version), None)
    for entry in lines:
        if bounds := joint_bounds([line for line in lines if line.name == entry.name]):
            fitting = list((SpecifierSet(bounds) & _CUDA_CHOOSERS[entry.name]).filter(official_cudas(torch)))
            if fitting:
                return entry, fitting[-1]
    return None
