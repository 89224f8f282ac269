"""What a matrix logs about the library under test, which is the project of `--with .` or the file's `library`.

A combination is one value on each axis, such as torch 2.5.1 on Python 3.11.
"""

from msgspec import Struct
from msgspec.structs import replace

from torchbisect.model.combination import Combination


class Library(Struct, frozen=True, omit_defaults=True):
    """A library's name, and what it declares that it needs."""

    name: str
    requirements: tuple[str, ...]
    """A project's are without its extras. Those of a release from an index include what `extras` add."""
    version: str = ""
    """The release that is taken from an index. It is empty for the user's own project."""
    extras: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Its name in a sentence, such as `diffusers[torch] 0.35.1`."""
        return f"{self._name_with_extras} {self.version}".strip()

    @property
    def pin(self) -> str:
        """The requirement that installs this release, and no other."""
        return f"{self._name_with_extras}=={self.version}"

    @property
    def _name_with_extras(self) -> str:
        if not self.extras:
            return self.name
        return f"{self.name}[{','.join(self.extras)}]"


class Dependency(Struct, frozen=True):
    """One of a library's requirements, and the releases among which its lowest passing one is looked for."""

    name: str
    requirement: str
    releases: tuple[str, ...]
    """Oldest first. The last is the one with which the matrix passed."""


class LowerBounds(Struct, frozen=True, tag="lower-bounds", tag_field="record"):
    """The plan of `bisect matrix --lower-bounds`: lower one dependency at a time, in a combination that passed."""

    base: Combination
    dependencies: tuple[Dependency, ...]

    def lowered(self, name: str, release: str) -> Combination:
        """Return the base with an older release of one package.

        The release is only preferred. A pin would overrule other packages' bounds, and so could show a failure in an
        environment that no user can install.
        """
        return replace(self.base, preferred=((name, release),))
