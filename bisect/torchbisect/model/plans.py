"""What each stage sets out to run. A stage logs its plan before its trials."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct, field

from torchbisect.model.combination import AXES, UNORDERED, Combination
from torchbisect.model.readings import Reading, SanitizerPackage
from torchbisect.model.trial import Payload, Variant
from torchbisect.model.versions import minor

_MOST_PATCHES_RUN = 12
_PATCHES_IN_A_FLAT_MINOR = 6
_MINOR = re.compile(r"\d+\.\d+")
_FIRST_OF_A_MINOR = re.compile(r"\d+\.\d+\.0(?:\+\w+)?")


class Purpose(StrEnum):
    BOUNDARY = "boundary"
    CULPRIT = "culprit"
    """A search inside a guilty package's own releases."""


class Omission(StrEnum):
    """Why a release is no candidate."""

    YANKED = "yanked"
    NO_BUILD = "no-build"
    OUT_OF_RANGE = "out-of-range"


class OmittedRelease(Struct, frozen=True, omit_defaults=True):
    """A release that lies between two neighbouring candidates of a line, and is not one itself."""

    value: str
    reason: Omission
    follows: int
    """The position of the candidate before it."""
    combination: Combination | None = None
    """What to run should the answer depend on it. Only a yanked release has one."""


class Line(Struct, frozen=True, dict=True, omit_defaults=True, tag="line", tag_field="record"):
    """Candidates that differ along one axis, oldest first; a culprit's run from its good value to its bad one.

    Two ends that differ in several ways are a line of two, with an empty axis.
    """

    purpose: Purpose = field(name="stage")
    axis: str
    candidates: tuple[Combination, ...]
    good: int | None = None
    bad: int | None = None
    """The positions of the hints."""
    fallbacks: tuple[tuple[int, Combination], ...] = ()
    """What to try at a position before giving it up: an older Python and dated packages."""
    fix: bool = False
    """Whether to look for the fix as well as the boundary."""
    patches: float | None = None
    """How likely a patch release is to hold a break, against a minor one. None is as for torch."""
    omitted: tuple[OmittedRelease, ...] = ()
    """In the candidates' order."""
    yanked: tuple[str, ...] = ()
    """The yanked releases that were made candidates, since they lay between the two sides of a boundary."""

    def omitted_between(self, first: int, second: int) -> tuple[OmittedRelease, ...]:
        """The omitted releases between two positions, which may come in either order."""
        low, high = sorted((first, second))
        return tuple(release for release in self.omitted if low <= release.follows < high)

    @property
    def last(self) -> int:
        return len(self.candidates) - 1

    @property
    def bad_end(self) -> int:
        """Where the search starts."""
        return self.last if self.bad is None else self.bad

    @property
    def two_ends(self) -> bool:
        return not self.axis

    @property
    def ordered(self) -> bool:
        return not self.two_ends and self.axis not in UNORDERED

    @property
    def seeks_fix(self) -> bool:
        return self.ordered and self.good is not None and self.bad is not None and self.good > self.bad

    @cached_property
    def positions(self) -> dict[Combination, int]:
        return {candidate: position for position, candidate in enumerate(self.candidates)}

    @cached_property
    def fallback_at(self) -> dict[int, Combination]:
        return dict(self.fallbacks)

    @cached_property
    def opens(self) -> list[bool]:
        """Whether each position opens a minor release. A value that is no version is a minor of its own."""
        values = [candidate.value(self.axis) or "" for candidate in self.candidates]
        minors = [found[0] if (found := _MINOR.match(value)) else value for value in values]
        # A pre-release or a nightly may come before its x.y.0.
        return [
            not self.ordered or at == 0 or minors[at] != minors[at - 1] or bool(_FIRST_OF_A_MINOR.fullmatch(value))
            for at, value in enumerate(values)
        ]

    @cached_property
    def required(self) -> list[int]:
        """What must be run before saying that the scenario never or always fails, newest first."""
        stride = -(-len(self.candidates) // _MOST_PATCHES_RUN) if self.patches == 1 else len(self.candidates)
        return [at for at in range(self.last, -1, -1) if self.opens[at] or (self.last - at) % stride == 0]


def patch_weight(axis: str, values: Sequence[str]) -> float | None:
    """For `Line.patches`. Some packages, such as jax, number every release as a patch."""
    if axis in AXES:
        return None
    return 1.0 if len(values) > _PATCHES_IN_A_FLAT_MINOR * len(set(map(minor, values))) else 0.25


class Suspect(Struct, frozen=True, omit_defaults=True):
    """An axis or package that differs between two ends."""

    axis: str
    good: str
    bad: str
    needs: tuple[str, ...] = ()
    """The suspects that must come along, since its bad release refuses their good one."""
    changes: str = ""
    repository: str = ""
    """The links that its bad release gives."""


class Pair(Struct, frozen=True, omit_defaults=True, tag="pair", tag_field="record"):
    """A passing and a failing combination, and all that differs between their locks."""

    good: Combination
    bad: Combination
    suspects: tuple[Suspect, ...]
    bound: tuple[str, ...] = ()
    """What differs too, and cannot be moved alone."""
    followers: tuple[str, ...] = ()
    """Those of them that are built for one torch, such as torchvision. They can be left out."""
    named: tuple[str, ...] = ()
    """The suspects that the failure names, likeliest first."""
    loaded: tuple[str, ...] | None = None
    """Those that the failing trial imported, if it could say."""


class Workaround(Struct, frozen=True, omit_defaults=True):
    """A switch or a neighbouring combination that might avoid the bug."""

    name: str
    """Such as `cudnn-off` or `source=conda`."""
    combination: Combination
    switches: tuple[str, ...] = ()
    advice: str = ""
    """The line to paste."""
    timeout: float | None = None
    """In seconds, if it must pass sooner than the scenario's own limit."""

    @property
    def variant(self) -> Variant:
        bounded = Payload(f"within {self.timeout:g} s", timeout=self.timeout) if self.timeout else None
        return Variant(self.combination, self.switches, bounded)


class Workarounds(Struct, frozen=True, omit_defaults=True, tag="remedies", tag_field="record"):
    """What to try at the failing combination, narrowest first."""

    failing: Combination
    workarounds: tuple[Workaround, ...] = field(name="remedies")
    raises: tuple[Workaround, ...] = ()
    """Ever newer releases of a package that the failure names beside the culprit. Only a few are run."""


class Grid(Struct, frozen=True, omit_defaults=True, tag="grid", tag_field="record"):
    """The cells of a matrix: each scenario of the question, in each combination, under each set of switches."""

    combinations: tuple[Combination, ...]
    switches: tuple[tuple[str, ...], ...] = ((),)


class Changes(Struct, frozen=True, omit_defaults=True, tag="changes", tag_field="record"):
    """How the functions in a traceback differ between the torch of two locks. Only older logs hold one."""

    good: str
    bad: str
    diff: str


class Commit(Struct, frozen=True, omit_defaults=True):
    """A commit that holds the guilty change, or may."""

    sha: str
    subject: str
    pull_request: int | None = None
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """The ids of the fresh trials of the guilty definitions as they were just before it, and as it left them."""
    confirmed: bool = False
    """Whether the verdict turns there. It is derived from those trials; only an older log stores it."""


class Revision(Struct, frozen=True, omit_defaults=True):
    """A commit, and its text of the guilty definitions."""

    commit: Commit
    patches: tuple[str, ...] = ()
    """The hashes of the patches that put that text into the bad side, in the order in which to try them."""


class Revisions(Struct, frozen=True, omit_defaults=True, tag="revisions", tag_field="record"):
    """What a repository holds about the guilty code: the revisions of its definitions, or commits that name it."""

    subject: str
    """A digest of that code and of the two releases."""
    revisions: tuple[Revision, ...] = ()
    problem: str = ""
    """A sentence on why there are none."""
    is_transient: bool = False
    """Whether another command might not meet that problem, as with a network that is down."""


class NotFinite(Struct, frozen=True):
    """The first operator that made a value that is not finite."""

    function: str
    value: str
    line: str
    backward: bool


class Code(Struct, frozen=True, omit_defaults=True, tag="code", tag_field="record"):
    """What the search below a release has found so far. It counts only as far as its trials bear it out."""

    sought: str = ""
    """A digest of what is searched. A later record with the same digest replaces this one."""
    history: bool = False
    """Whether there is a repository in which to look for the commit."""
    tried: tuple[str, ...] = ()
    """A sentence for each search that came to nothing."""
    finished: bool = True
    proof: tuple[str, ...] = ()
    """The ids of the fresh trials that passed on the bad side, with the patch or with the good side's operator."""
    reverse: tuple[str, ...] = ()
    """Those of the good side with the guilty lines put in."""
    good: str = ""
    bad: str = ""
    """The two sides, in words."""
    at_fix: bool = False
    definitions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The file of each definition, under site-packages."""
    diff: str = ""
    patch: str = ""
    operator: str = ""
    effect: str = ""
    """What the operator does on the bad side, as the rest of a sentence."""
    reproducer: str = ""
    reproducer_data: str = ""
    """The hash of the file that the reproducer reads, if it reads one."""
    reproduced: tuple[str, str] | None = None
    """The ids of the reproducer's trials on the good side and on the bad. An older log has none."""
    carries_data: bool = False
    """Whether the reproducer's text holds values that the scenario computed."""
    not_finite: NotFinite | None = None
    """Only older logs hold this here."""
    commits: tuple[Commit, ...] = ()


Plan = Line | Pair | Changes | Code | Revisions | Reading | SanitizerPackage | Workarounds | Grid
