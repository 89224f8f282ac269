"""The user's packages, as one combination has them."""

from collections.abc import Container, Sequence

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.release import by_preference
from torchbisect.catalog.http.addresses import redact
from torchbisect.environments.resolving.checkout import Checkout, read_checkout
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Needs
from torchbisect.model.target import markers
from torchbisect.model.versions import parsed
from torchbisect.pytorch.packages import FOLLOWERS


class Wanted(Struct, frozen=True):
    requirements: tuple[str, ...]
    held: tuple[tuple[str, str], ...]
    checkout: Checkout | None
    yielding: tuple[str, ...] = ()
    """Those of the held packages that give way, even if they were asked for by name."""
    constraints: tuple[str, ...] = ()

    def under(self, python: str) -> list[Requirement]:
        """The requirements that hold for this Python, with canonical names and no markers."""
        return _applying(self.requirements, python)

    def beside_torch(self, python: str) -> list[Requirement]:
        """torch is an axis and its followers move with it, so what a requirement says of their versions is dropped."""
        others = (one for one in self.under(python) if one.name != "torch")
        return [Requirement(one.name) if one.name in FOLLOWERS else one for one in others]

    def constraints_under(self, python: str, pinned: Container[str]) -> list[Requirement]:
        """Return the constraints that hold for this Python. None binds a `pinned` package, which is under test."""
        return [constraint for constraint in _applying(self.constraints, python) if constraint.name not in pinned]

    def check(self, torch: str, python: str) -> None:
        """Refuse what the checkout's own metadata excludes."""
        checkout = self.checkout
        if checkout is None:
            return
        if not self._allows(python):
            raise UnbuildableError(f"{checkout.name} needs Python {checkout.python}, not {python}", "metadata")
        if not (version := parsed(torch)):
            return
        for requirement in _applying(checkout.requirements, python):
            if requirement.name == "torch" and not requirement.specifier.contains(version, prereleases=True):
                raise UnbuildableError(f"{checkout.name} needs {requirement}, not torch {torch}", "metadata")

    def pythons(self, combination: Combination, offered: Sequence[str], torch: str = "") -> list[str]:
        """Those to try: the combination's own, else those that `torch` is built for, in order of preference."""
        if torch and combination.python and combination.python not in offered:
            lacks = f"torch {torch} has no {combination.source} build for Python {combination.python}"
            raise UnbuildableError(f"{lacks}, only {', '.join(offered)}", "missing")
        pythons = [combination.python] if combination.python else by_preference(offered)
        allowed = list(filter(self._allows, pythons))
        self.check(torch, (allowed or pythons)[0])
        return allowed

    def _allows(self, python: str) -> bool:
        return self.checkout is None or SpecifierSet(self.checkout.python).contains(f"{python}.99")

    def notes(self) -> tuple[str, ...]:
        return self.checkout.notes if self.checkout else ()


def gather(combination: Combination, needs: Needs) -> Wanted:
    checkout = read_checkout(needs.checkout) if needs.checkout else None
    requirements = (*needs.requirements, *((*checkout.requirements, *checkout.builders) if checkout else ()))
    preferred = dict(combination.preferred)
    held = (() if combination.dated else needs.held) + combination.preferred
    return Wanted((*requirements, *preferred), tuple(dict(held).items()), checkout, tuple(preferred), needs.constraints)


def _applying(requirements: tuple[str, ...], python: str) -> list[Requirement]:
    found = []
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"{redact(text)!r} is not a requirement, such as numpy or 'numpy>=1.24'.") from None
        if requirement.url:
            # Reading such a package's metadata may run its code, and a lock holds no address.
            raise InputError(f"{requirement.name} is asked for by its address. Put its wheel in a --find-links folder.")
        if requirement.marker is None or requirement.marker.evaluate(markers(python)):
            requirement.name, requirement.marker = canonicalize_name(requirement.name), None
            found.append(requirement)
    return found
