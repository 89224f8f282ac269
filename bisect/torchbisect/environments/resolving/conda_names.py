"""Requirements and pins in conda's words."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.catalog.conda.channels import Channels
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.model.versions import fits


@dataclass(frozen=True)
class CondaNames:
    channels: Channels
    own: tuple[Package, ...] = ()
    """Packages that are there already, for which no channel need be asked."""

    def of(self, name: str) -> str:
        if known := self._known(name):
            return known
        raise UnbuildableError(f"conda has no package {name}, and packages are never mixed across sources", "missing")

    def pins(self, combination: Combination) -> dict[str, str]:
        """Each with a whole version. What conda does not have is absent anyway."""
        pins = [(name, pin) for name, pin in combination.packages if pin != ABSENT or self._known(name)]
        return {self.of(name): self._exact(self.of(name), pin) for name, pin in pins}

    def specs(self, requirements: Iterable[Requirement], pinned: Container[str]) -> list[str]:
        """conda has no extras, and reads PEP 440's operators but for `===`."""
        named = ((self.of(one.name), str(one.specifier).replace("===", "==")) for one in requirements)
        return [f"{name} {versions}".strip() for name, versions in named if name not in pinned]

    def constraints(self, constraints: Iterable[Requirement], pinned: Container[str]) -> tuple[str, ...]:
        """Translate constraints. One on a package that conda lacks binds nothing."""
        return tuple(self.specs((bound for bound in constraints if self._known(bound.name)), pinned))

    def has(self, name: str, version: str) -> bool:
        """A version that was held at a pip end may not exist here."""
        return any(one.version == version for one in self.channels.records(name))

    def _known(self, name: str) -> str | None:
        own = {canonicalize_name(one.name): one.name for one in self.own} | {one.name: one.name for one in self.own}
        return own.get(name) or self.channels.name_of(name)

    def _exact(self, name: str, pin: str) -> str:
        if pin == ABSENT or any((one.name, one.version) == (name, pin) for one in self.own):
            return pin
        versions = [record.version for record in self.channels.records(name) if fits(record.version, pin)]
        if not versions:
            raise UnbuildableError(f"conda has no {name} {pin}", "missing")
        return pin if pin in versions else versions[-1]
