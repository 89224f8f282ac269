"""The plans that the stages of an investigation log before they run their trials.

The stages find, in turn, the boundary (the first bad release), the culprit (the package that is to blame), workarounds,
the fix, and the guilty code. A combination is one choice of versions, and an axis is one thing that varies, such as
torch's release. The hints are the candidates that the user named with `--good` and `--bad`. The two sides of a boundary
are its last good and its first bad combination. A lock is the exact packages that a combination resolves to.
"""

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct, field

from torchbisect.model.combination import AXES, UNORDERED, Combination
from torchbisect.model.library import Library, LowerBounds
from torchbisect.model.readings import Reading, SanitizerPackage
from torchbisect.model.snippet import Snippet
from torchbisect.model.trial import Payload, Variant
from torchbisect.model.versions import minor

_MOST_PATCHES_RUN = 12
"""If a package makes its real changes in patch releases, about this many run before a search gives up."""
_PATCHES_IN_A_FLAT_MINOR = 6
"""A package with more releases than this in each minor, on average, makes its real changes in patch releases."""
# The values of `Line.patches`: for such a package, and for any other.
_WEIGHT_LIKE_A_MINOR = 1.0
_WEIGHT_OF_A_PATCH = 0.25
_MINOR = re.compile(r"\d+\.\d+")
_FIRST_OF_A_MINOR = re.compile(r"\d+\.\d+\.0(?:\+\w+)?")
"""Such as `2.5.0` or `2.5.0+cu124`."""


class Purpose(StrEnum):
    """Which stage a line is searched for."""

    BOUNDARY = "boundary"
    CULPRIT = "culprit"
    """A search inside a guilty package's own releases."""


class Omission(StrEnum):
    """Why a release is no candidate."""

    YANKED = "yanked"
    NO_BUILD = "no-build"
    OUT_OF_RANGE = "out-of-range"
    CONFLICT = "conflict"
    HOPELESS_MOVES = "companions"
    """It needs versions of other packages with which its neighbours were untestable."""


class OmittedRelease(Struct, frozen=True, omit_defaults=True):
    """A release that lies between two neighbouring candidates of a line, and is not one itself."""

    value: str
    reason: Omission
    follows: int
    """The position of the candidate before it."""
    combination: Combination | None = None
    """What to run should the answer depend on it. Only a yanked release has one."""


class Line(Struct, frozen=True, dict=True, omit_defaults=True, tag="line", tag_field="record"):
    """The candidates of one search, which differ along one axis. A position is an index among them.

    They are in order of age, oldest first. In the search inside a culprit's releases, they go from its good version to
    its bad one. Two ends that differ in several ways are a line of two candidates, with an empty axis.
    """

    purpose: Purpose = field(name="stage")
    axis: str
    candidates: tuple[Combination, ...]
    good: int | None = None
    bad: int | None = None
    """The positions of the hints."""
    fallbacks: tuple[tuple[int, Combination], ...] = ()
    """By position, what to try if the candidate cannot be tested: an older Python, and packages of its own time."""
    fix: bool = False
    """Whether to look for the fix as well as the boundary."""
    patches: float | None = None
    """How likely a patch release is to bring a bug, relative to a minor release. None means the same as for torch."""
    omitted: tuple[OmittedRelease, ...] = ()
    """In the candidates' order."""
    yanked: tuple[str, ...] = ()
    """The candidates that were yanked: those that the user named, and those found inside a boundary or a fix."""

    def omitted_between(self, first: int, second: int) -> tuple[OmittedRelease, ...]:
        """Return the omitted releases between two positions, which may come in either order."""
        low, high = sorted((first, second))
        return tuple(release for release in self.omitted if low <= release.follows < high)

    @property
    def last(self) -> int:
        """The position of the last candidate."""
        return len(self.candidates) - 1

    @property
    def bad_end(self) -> int:
        """The position at which the search starts: that of the bad hint, or else the last."""
        if self.bad is None:
            return self.last
        return self.bad

    @property
    def two_ends(self) -> bool:
        """Whether it is only a good and a bad end, which differ along several axes."""
        return not self.axis

    @property
    def ordered(self) -> bool:
        """Whether its candidates are older and newer, as releases are and kinds of GPU are not."""
        return not self.two_ends and self.axis not in UNORDERED

    @property
    def seeks_fix(self) -> bool:
        """Whether the good hint is newer than the bad one, so that the user asks where the bug was fixed."""
        return self.ordered and self.good is not None and self.bad is not None and self.good > self.bad

    @cached_property
    def positions(self) -> dict[Combination, int]:
        """The position of each candidate."""
        return {candidate: position for position, candidate in enumerate(self.candidates)}

    @cached_property
    def fallback_at(self) -> dict[int, Combination]:
        """The fallbacks, by position."""
        return dict(self.fallbacks)

    @cached_property
    def opens(self) -> list[bool]:
        """For each position, whether it is the first of its minor release. A value that is no version always is."""
        opens = []
        previous_minor = None
        for candidate in self.candidates:
            value = candidate.value(self.axis) or ""
            match = _MINOR.match(value)
            its_minor = match[0] if match else value
            # A pre-release or a nightly may come before its x.y.0, and then both open it.
            opens.append(not self.ordered or its_minor != previous_minor or bool(_FIRST_OF_A_MINOR.fullmatch(value)))
            previous_minor = its_minor
        return opens

    @cached_property
    def required(self) -> list[int]:
        """The positions to run before saying that the scenario never or always fails, newest first.

        They are the last, and the first of each minor release. For a package that makes its real changes in patch
        releases, about a dozen more are spread evenly.
        """
        stride = len(self.candidates)  # So long a stride picks only the last.
        if self.patches == _WEIGHT_LIKE_A_MINOR:
            stride = math.ceil(len(self.candidates) / _MOST_PATCHES_RUN)
        newest_first = range(self.last, -1, -1)
        return [position for position in newest_first if self.opens[position] or (self.last - position) % stride == 0]


def patch_weight(axis: str, values: Sequence[str]) -> float | None:
    """Return `Line.patches` for a package with these releases. Some, such as jax, number every release as a patch.

    That is how likely a patch release is to bring a bug, relative to a minor release. None, for a built-in axis, means
    the same as for torch.
    """
    if axis in AXES:
        return None
    minors = {minor(value) for value in values}
    if len(values) > _PATCHES_IN_A_FLAT_MINOR * len(minors):
        return _WEIGHT_LIKE_A_MINOR
    return _WEIGHT_OF_A_PATCH


class Predicted(Struct, frozen=True, omit_defaults=True):
    """Where older releases' texts, put into the bad end, say that a line's boundary lies. It is never evidence."""

    last_good: Combination
    first_bad: Combination
    definitions: tuple[str, ...] = ()
    """Those that were put back and differ between the two, such as `torch.serialization.load`."""


class Guess(Struct, frozen=True, omit_defaults=True, tag="guess", tag_field="record"):
    """How far the prediction of a line's boundary has got."""

    sought: str
    """A digest of what is searched. A later record with the same digest replaces this one."""
    trying: Payload | None = None
    """What must run at the bad end before more can be said."""
    predicted: Predicted | None = None
    is_abandoned: bool = False


class Suspect(Struct, frozen=True, omit_defaults=True):
    """An axis or package that differs between two ends."""

    axis: str
    good: str
    bad: str
    needs: tuple[str, ...] = ()
    """The suspects that must come along, since its bad release and their good one refuse each other."""
    changes: str = ""
    repository: str = ""
    """The links that its bad release gives."""


class Pair(Struct, frozen=True, omit_defaults=True, tag="pair", tag_field="record"):
    """A passing and a failing combination, and all that differs between their locks."""

    good: Combination
    bad: Combination
    suspects: tuple[Suspect, ...]
    bound: tuple[str, ...] = ()
    """The packages that differ too, but cannot be changed on their own."""
    followers: tuple[str, ...] = ()
    """Those of `bound` that are built for one torch, such as torchvision. They can be left out."""
    named: tuple[str, ...] = ()
    """The suspects that the failure names, likeliest first."""
    loaded: tuple[str, ...] | None = None
    """The suspects that the failing trial imported, or None if that is not known."""
    shortlist: tuple[str, ...] = ()
    """The suspects to try by themselves before all are halved. Empty if that would save nothing."""


class Between(Struct, frozen=True, omit_defaults=True, tag="between", tag_field="record"):
    """One step in telling a culprit from the packages that moved with it: two sides, and what to run between them."""

    passing: Combination
    failing: Combination
    middle: Combination | None = None
    """None if this is the last step."""
    line: Line | None = None
    """In the last step, the releases of another package, if that has turned out to be the guilty one."""


class Declared(Struct, frozen=True, omit_defaults=True):
    """A package that the user's pyproject.toml asks for, with its version range if it has one."""

    name: str
    specifier: str
    section: tuple[str, ...] = ()
    """The options of `uv add` or `poetry add` that name its extra or group."""


class Hold(Struct, frozen=True, omit_defaults=True, tag="hold", tag_field="record"):
    """A failing end with its culprit held back, and with whatever the declared bounds then move."""

    failing: Combination
    last_good: Combination
    """The passing side of the boundary that the culprit is held at."""
    package: str
    release: str
    held: Combination | None = None
    """The user's bad end with this and every earlier culprit held. None if no such set keeps within the bounds."""
    tool: str = ""
    """The tool whose file the bad end is, such as `uv`."""
    declared: tuple[Declared, ...] = ()
    """What the user's pyproject.toml asks for, if the tool is uv or Poetry."""
    python_floors: tuple[tuple[str, str], ...] = ()
    """For uv: each pinned package that needs a newer Python than the project does, with that Python."""


class UserEdit(Struct, frozen=True, omit_defaults=True):
    """A mechanical change to the user's file. It counts only if the scenario passes with it on both sides."""

    diff: str
    payload: Payload
    caution: str = ""
    """A sentence on when not to make it."""


class UserLine(Struct, frozen=True, omit_defaults=True, tag="user-line", tag_field="record"):
    """What is known so far of the user's line at which a bug shows. A later record for the same sides replaces it."""

    good: Combination
    bad: Combination
    file: str = ""
    """Relative to the scenario's folder. Empty if the failure has no line of the user's."""
    line: int = 0
    source: str = ""
    advice: str = ""
    origin: str = ""
    """Where the advice comes from: `warning`, `signature` or `cause`."""
    reading: Variant | None = None
    """The instrumented run that must be read before more can be said."""
    edits: tuple[UserEdit, ...] = ()


class Workaround(Struct, frozen=True, omit_defaults=True):
    """A switch or a neighbouring combination that might avoid the bug."""

    name: str
    """Such as `cudnn-off` or `source=conda`."""
    combination: Combination
    switches: tuple[str, ...] = ()
    advice: str = ""
    """The line to paste."""
    timeout: float | None = None
    """The seconds within which it must pass, if that is less than the scenario's own time limit."""

    @property
    def variant(self) -> Variant:
        """What to run in order to try it."""
        bounded = Payload(f"within {self.timeout:g} s", timeout=self.timeout) if self.timeout else None
        return Variant(self.combination, self.switches, bounded)


class WorkaroundPlan(Struct, frozen=True, omit_defaults=True, tag="remedies", tag_field="record"):
    """What to try at the failing combination, narrowest first."""

    failing: Combination
    workarounds: tuple[Workaround, ...] = field(name="remedies")
    raises: tuple[Workaround, ...] = ()
    """Ever newer releases of a package that the failure names beside the culprit. Only a few are run."""


class Grid(Struct, frozen=True, omit_defaults=True, tag="grid", tag_field="record"):
    """The cells of a matrix: each scenario of the question, in each combination, under each set of switches."""

    combinations: tuple[Combination, ...]
    switches: tuple[tuple[str, ...], ...] = ((),)
    library: Library | None = None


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
    """The first operator that made a value that is not finite, as an older log holds it."""

    function: str
    value: str
    line: str
    backward: bool


class CodeFinding(Struct, frozen=True, omit_defaults=True, tag="code", tag_field="record"):
    """What the search for the guilty code inside a release has found so far.

    A finding is reported only if the trials that it names confirm it.
    """

    sought: str = ""
    """A digest of what is searched. A later record with the same digest replaces this one."""
    history: bool = False
    """Whether there is a repository in which to look for the commit."""
    tried: tuple[str, ...] = ()
    """A sentence for each search that came to nothing."""
    removal: str = ""
    """What the two sides' sources show of a name that the failure misses, in words. It was read, and not run."""
    finished: bool = True
    out_of_time: bool = False
    """Whether it finished only because its time was spent, so that the next command goes on."""
    allowances: int = 1
    """How many times it has been given its time: once, and again by each command that went on."""
    script: str = ""
    """The text of the shrunk script, if the search runs that in the scenario's place."""
    is_too_long: bool = False
    """Whether the scenario was too slow or too long for the search, so that a shrunk one may get further."""
    proof: tuple[str, ...] = ()
    """The ids of the fresh trials that passed on the bad side, with the patch or with the good side's operator."""
    reverse: tuple[str, ...] = ()
    """The ids of the trials of the good side with the guilty lines put in."""
    good: str = ""
    bad: str = ""
    """The two sides, in words."""
    at_fix: bool = False
    """Whether the good side is the later release, in which the bug is gone, so that the code found is the fix."""
    definitions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The file of each definition, under site-packages."""
    packages: tuple[str, ...] = ()
    """The packages that the definitions lie in. An older log has none."""
    may_be_fewer: bool = False
    """Whether the time ran out before each definition was shown to be needed."""
    diff: str = ""
    """The guilty change, as a diff to read."""
    patch: str = ""
    fix_of: str = ""
    """The later release whose own fix the patch is, in words."""
    compared: int = 0
    differing: int = 0
    """How many calls' results with the patch were compared with the good side's, and how many of those differ."""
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


Plan = (
    Line
    | Guess
    | Pair
    | Between
    | Hold
    | UserLine
    | Changes
    | CodeFinding
    | Revisions
    | Snippet
    | Reading
    | SanitizerPackage
    | WorkaroundPlan
    | Grid
    | LowerBounds
)
"""A record that a stage writes, as opposed to a result that an executor gives."""
