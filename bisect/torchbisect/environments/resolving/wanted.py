"""Collects the packages that the user wants in one combination (one value on each axis), for the resolvers.

The checkout is the user's own project folder, given with `--with`. A package is held when it is kept at one version
throughout a search, so that only what is under test changes between locks (the resolved environments).
"""

from collections.abc import Container, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.pip_builds import ALWAYS_INSTALLED
from torchbisect.catalog.builds.release import by_preference
from torchbisect.catalog.http.addresses import redact
from torchbisect.environments.resolving.checkout import Checkout, read_checkout
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.target import markers
from torchbisect.model.versions import numbers, parsed
from torchbisect.pytorch.packages import FOLLOWERS


class UserRequirements(Struct, frozen=True):
    """What one lock must hold for the user: their requirements and their project's, and the versions to keep."""

    requirements: tuple[str, ...]
    held: tuple[tuple[str, str], ...]
    """The versions at which packages stay, so that only what is under test changes between locks."""
    checkout: Checkout | None
    yielding: tuple[str, ...] = ()
    """The held packages whose version is only a preference: the resolver may move them, even if the user named them."""
    constraints: tuple[str, ...] = ()
    """Version bounds that install nothing themselves, and apply only if something else needs the package."""
    python_patch: str = ""
    """The patch release of Python that the combination names, such as `3.13.8`."""
    adds_numpy: bool = True

    def unasked(self) -> tuple[str, ...]:
        """Name the packages that are installed beside torch although nothing requires them."""
        return tuple(name for name in ALWAYS_INSTALLED if self.adds_numpy or name != "numpy")

    def python_spec(self, python: str) -> str:
        """Return conda's spec for the interpreter of this minor."""
        if self.python_patch:
            return f"python =={self.python_patch}"
        return f"python {python}.*"

    def names(self) -> tuple[str, ...]:
        """Return the canonical names of the required packages, under whichever Python."""
        return tuple(sorted({canonicalize_name(Requirement(text).name) for text in self.requirements}))

    def under(self, python: str) -> list[Requirement]:
        """Return the requirements that hold for this Python, with canonical names and no markers."""
        return _applying(self.requirements, python)

    def beside_torch(self, python: str) -> list[Requirement]:
        """Return the requirements for this Python, without torch, and without version bounds on torch's followers.

        A follower is a package such as torchvision, whose version must match torch's. The combination chooses torch.
        """
        requirements = []
        for requirement in self.under(python):
            if requirement.name in FOLLOWERS:
                requirements.append(Requirement(requirement.name))
            elif requirement.name != "torch":
                requirements.append(requirement)
        return requirements

    def constraints_under(self, python: str, pinned: Container[str] = ()) -> list[Requirement]:
        """Return the constraints that hold for this Python, less those on a `pinned` package, which is under test."""
        return [constraint for constraint in _applying(self.constraints, python) if constraint.name not in pinned]

    def check(self, torch: str, python: str) -> None:
        """Refuse a torch or a Python that the checkout's own metadata excludes."""
        checkout = self.checkout
        if checkout is None:
            return
        if not self._allows_python(python):
            raise UnbuildableError(f"{checkout.name} needs Python {checkout.python}, not {python}", "metadata")
        version = parsed(torch)
        if not version:
            return
        for requirement in _applying(checkout.requirements, python):
            if requirement.name == "torch" and not requirement.specifier.contains(version, prereleases=True):
                raise UnbuildableError(f"{checkout.name} needs {requirement}, not torch {torch}", "metadata")

    def pythons(self, combination: Combination, offered: Sequence[str], torch: str = "") -> list[str]:
        """Return the Pythons to try: the combination's own, else those `offered`, in order of preference.

        `offered` are the Pythons that the release `torch` has builds for; `torch` is empty in an environment without
        it. Raise UnbuildableError if that release or the checkout rules all of them out.
        """
        if torch and combination.python and combination.python not in offered:
            lacks = f"torch {torch} has no {combination.source} build for Python {combination.python}"
            raise UnbuildableError(f"{lacks}, only {', '.join(offered)}", "missing")
        pythons = [combination.python] if combination.python else by_preference(offered)
        allowed = list(filter(self._allows_python, pythons))
        # If none is allowed, this raises, with the most preferred one as its example.
        self.check(torch, allowed[0] if allowed else pythons[0])
        return allowed

    def _allows_python(self, minor: str) -> bool:
        """Whether the checkout runs on this minor's newest patch."""
        # No patch release is as high as 99, so it stands for the newest.
        return self.checkout is None or SpecifierSet(self.checkout.python).contains(f"{minor}.99")

    def notes(self) -> tuple[str, ...]:
        """Return what the user should know of how their project was read."""
        return self.checkout.notes if self.checkout else ()


def gather(combination: Combination, needs: EnvironmentNeeds) -> UserRequirements:
    """Join the user's packages, their checkout's dependencies and the versions that this combination prefers."""
    checkout = read_checkout(needs.checkout) if needs.checkout else None
    requirements = list(needs.requirements)
    if checkout:
        _refuse_namesakes(checkout, needs)
        # The builders are the project's build tools. They must be there, since it is installed without a network.
        requirements += [*checkout.requirements, *checkout.builders]
        if needs.ends_lock_the_checkout:
            # `--good` and `--bad` are lock files of the project. They choose the torch, so the project's present bound
            # on torch must not refuse theirs.
            without_torch = [text for text in checkout.requirements if Requirement(text).name.lower() != "torch"]
            checkout = replace(checkout, requirements=tuple(without_torch))
    python = combination.python or ""
    # Versions that are installed like pins, but give way where another package needs a different one.
    preferred = dict(combination.preferred)
    # A dated combination takes the user's packages as of its torch's release date, so none is held.
    held = {} if combination.dated else dict(needs.held)
    return UserRequirements(
        requirements=(*requirements, *preferred),
        held=tuple((held | preferred).items()),
        checkout=checkout,
        yielding=tuple(preferred),
        constraints=needs.constraints,
        python_patch=python if len(numbers(python)) > 2 else "",
        adds_numpy=needs.adds_numpy,
    )


def _refuse_namesakes(checkout: Checkout, needs: EnvironmentNeeds) -> None:
    """Refuse a dependency that the project takes from a URL or a folder, unless the user names it with `--with`.

    Otherwise it would be looked up on an index, where a package of the same name may be someone else's.
    """
    for name in checkout.from_addresses:
        named = {str(canonicalize_name(Requirement(text).name)) for text in needs.requirements}
        if name not in ("torch", *FOLLOWERS) and name not in named:
            raise InputError(
                f"{checkout.name} takes {name} from an address, and on an index anyone may own that name. Add "
                f"--with '{name} @ git+URL' to build it, or --with {name} to take it from --find-links or an index."
            )


def _applying(requirements: tuple[str, ...], python: str) -> list[Requirement]:
    """Parse requirements, and keep those whose marker holds for this Python on Linux."""
    applying = []
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"{redact(text)!r} is not a requirement, such as numpy or 'numpy>=1.24'.") from None
        if requirement.url:
            # Reading such a package's metadata may run its code, and a lock holds no address.
            raise InputError(f"{requirement.name} is asked for by its address. Put its wheel in a --find-links folder.")
        if requirement.marker is None or requirement.marker.evaluate(markers(python)):
            requirement.name = canonicalize_name(requirement.name)
            requirement.marker = None
            applying.append(requirement)
    return applying
