"""A combination: one value on each axis along which a search can move.

An axis is something that can vary, such as the release of torch, the version of Python or that of a package. A SPEC is
a combination as it is typed, such as `torch=2.5.1,python=3.11`.
"""

from collections.abc import Collection, Iterable
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

AXES = ("torch", "source", "cuda", "cudnn", "python", "gpu", "switch")
"""The built-in axes. Any other axis is a package, under its canonical name."""

UNORDERED = ("source", "gpu", "switch")
"""The axes whose values are not older or newer than one another."""

NVIDIA_AXES = ("cuda", "cudnn")

MODIFIERS = ("dated", "date", "from-conda")
"""Keys of a SPEC that are neither a built-in axis nor a package, such as `dated=yes` for the field `dated`."""

ABSENT = "none"
"""The version of a package that must not be installed."""

ENV_PREFIX = "env:"
"""Begins a value of `torch` that names the user's own environment, as in `env:/home/me/.venv`."""


class Source(StrEnum):
    """Whose build of torch is installed."""

    PIP = "pip"
    CONDA = "conda"


class Combination(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What to build. An axis that is None takes what that torch build ships with.

    A value may be less exact than a release (cuDNN `9.1`); it then means the newest release that it fits.
    """

    torch: str
    """A release as the catalog names it (`2.5.1`, `2.1.0+cu118`), or `env:` and an absolute path.

    Empty for an environment without torch, which holds only Python, `packages` and the user's own.
    """
    source: Source = Source.PIP
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    gpu: str | None = None
    packages: tuple[tuple[str, str], ...] = ()
    """Pinned packages, as sorted (name, version) pairs. They overrule what torch or any other package asks for."""
    dated: bool = False
    """Whether the user's unpinned packages are also those of this torch's release date, or else of the newest pin's.

    Otherwise they are held at the same versions for every torch.
    """
    preferred: tuple[tuple[str, str], ...] = ()
    """Like `packages`, but each gives way where another package needs another version of it."""
    from_conda: tuple[str, ...] = ()
    """The packages that conda installs, with what they need, if the user's file mixes conda's packages and wheels."""
    switch: str | None = None
    """A run-time setting that every trial of it gets, so that one environment can be both ends of a search."""

    @property
    def installed(self) -> "Combination":
        """This combination without the axes that change nothing in its environment."""
        return replace(self, gpu=None, switch=None)

    @property
    def existing(self) -> Path | None:
        """The path of the user's own interpreter or venv, on top of which the other axes are installed, or None."""
        if not self.torch.startswith(ENV_PREFIX):
            return None
        return Path(self.torch.removeprefix(ENV_PREFIX))

    def value(self, axis: str) -> str | None:
        """Return the value on a built-in axis or a package's pin, or None if it is left open."""
        if axis not in AXES:
            return dict(self.packages).get(axis)
        value = getattr(self, axis)
        if value is None:
            return None
        return str(value)

    def values(self) -> dict[str, str]:
        """Return every axis that has a value, with that value: the built-in axes, then the packages."""
        return dict(self._values_on(AXES)) | dict(self.packages)

    def libraries(self) -> list[tuple[str, str]]:
        """Return the CUDA runtime and cuDNN that it asks for, as (axis, value) pairs."""
        return self._values_on(NVIDIA_AXES)

    def _values_on(self, axes: Iterable[str]) -> list[tuple[str, str]]:
        """Return (axis, value) for each of these axes that has a value."""
        pairs = []
        for axis in axes:
            value = self.value(axis)
            if value:
                pairs.append((axis, value))
        return pairs

    def at(self, axis: str, value: str | None) -> "Combination":
        """Return a copy with another value on one axis. None leaves the axis to what torch ships with."""
        if axis == "source":
            return replace(self, source=Source(value or Source.PIP))
        if axis in AXES:
            return replace(self, **{axis: value})
        pins = dict(self.packages)
        if value is None:
            pins.pop(axis, None)
        else:
            pins[axis] = value
        return replace(self, packages=tuple(sorted(pins.items())))

    def yielding(self, names: Collection[str]) -> "Combination":
        """Return a copy in which these pins give way if another package needs another version."""
        firm = []
        preferred = list(self.preferred)
        for name, version in self.packages:
            if name not in names:
                firm.append((name, version))
            elif version != ABSENT:  # An absent package has no version to prefer.
                preferred.append((name, version))
        return replace(self, packages=tuple(firm), preferred=tuple(sorted(preferred)))

    def takes_wheel(self, name: str) -> bool:
        """Tell whether a package is installed from a wheel, rather than by conda.

        With conda's torch, conda installs every package, unless `from_conda` names the only ones that it does.
        """
        return self.source is Source.PIP or bool(self.from_conda and name not in self.from_conda)

    def spec(self) -> str:
        """The SPEC that names this combination on the command line."""
        # A SPEC always names torch, as `none` for an environment without it.
        values = {"torch": ABSENT} | self.values() | dict(self.preferred)
        if self.source is Source.PIP:
            del values["source"]
        if self.dated:
            values["dated"] = "yes"
        if self.from_conda:
            values["from-conda"] = "+".join(self.from_conda)
        if values.keys() == {"torch"}:
            return values["torch"]
        return ",".join(f"{axis}={value}" for axis, value in values.items())
