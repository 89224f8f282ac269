"""The base class of a search's stages, what they read (`Findings`), and what they add to the answer (`Part`).

A stage is one step, such as finding the first bad release or the guilty function. It works from the log alone, which
holds the question (what was asked), plans (what a stage means to try) and trials. A line is a series of candidate
environments along one axis. A variant is an environment with any run-time switches or patch.

A combination is one value on each axis (torch, Python, a package and so on). A line's bad end is the failing candidate
that its search starts from, and its boundary is a passing candidate next to a failing one.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

from torchbisect.environments.store.store import Store
from torchbisect.evidence.evidence import Evidence
from torchbisect.evidence.samples import Samples
from torchbisect.execution.files import FileStore
from torchbisect.execution.locker import Locker
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.planning.planner import Planner
from torchbisect.investigation.words import axis_name, describe, installing
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.plans import Line, Plan, Purpose
from torchbisect.model.progress import Progress
from torchbisect.model.records import Record
from torchbisect.model.trial import Observation, Variant

_Plan = TypeVar("_Plan", bound=Plan)
_Stage = TypeVar("_Stage", bound="Stage")


class Tools(NamedTuple):
    """What planning needs beyond the log. `bisect analyze` has none of it."""

    planner: Planner
    """Lists the candidates of a line."""
    first: Line
    """The line that the search starts on."""
    locker: Locker
    """Resolves a combination to its exact packages."""
    store: Store
    """Holds the installed environments."""
    repository: str | None = None
    """The git repository of `--repository`, in which to look for the guilty commit."""
    earlier: Sequence[Record] = ()
    """The whole log so far, with the plans of earlier commands."""
    progress: Progress = Progress()
    user_packages: tuple[str, ...] = ()
    """The names of the packages that the user's options, script and project ask for."""


class Row(NamedTuple):
    """A variant that a stage tried, for the answer's table."""

    stage: str
    """The value of the table's `stage` column, such as `search`."""
    variant: Variant
    evidence: Evidence
    change: str = ""
    """How it differs from the boundary, if it is on no line. Such a row is in report.md, and not in the terminal."""


class Detail(NamedTuple):
    """Lines of the answer under one label, such as `Where`."""

    label: str
    lines: list[str]
    verbatim: Sequence[str] = ()
    """Further lines that are commands or code, to be shown exactly as they are."""


@dataclass(frozen=True)
class AnswerFile:
    """A file that a stage hands to the answer. It is written into the results folder."""

    name: str
    content: str | bytes
    key: tuple[str, ...] = ()
    """The place in the JSON that gets its path, such as `("code", "patch")`."""
    heading: str = ""
    """The heading of its line in the terminal, such as `Patch`. If it is empty, no report mentions the file."""
    caption: str = ""
    """What the reports say after its name, as the rest of a sentence."""
    posted: bool = False
    """Whether report.md quotes its text. Never for a file that holds the user's data."""


@dataclass(frozen=True)
class Part:
    """What one stage adds to the answer."""

    json: Mapping[str, Any] = field(default_factory=dict)
    """Values for the stage's `keys`. One that is left out is null. Two stages' objects under one key are merged."""
    rows: Sequence[Row] = ()
    cause: str | None = None
    """The answer's `cause`. If several stages give one, the last stage's is used."""
    headline: str | None = None
    """Opens the answer, in place of the sentence about the search."""
    details: Sequence[Detail] = ()
    advice: Sequence[str] = ()
    notes: Sequence[str] = ()
    code: Sequence[str] = ()
    """Sentences about the guilty code."""
    files: Sequence[AnswerFile] = ()
    """Files for the results folder. A later stage's file replaces an earlier one of the same name."""


class Stage:
    """One step of an investigation. An instance is its finding: what the log proves so far."""

    keys: ClassVar[tuple[str, ...]] = ()
    """The keys that this stage adds to the answer's JSON."""

    def __init__(self, findings: "Findings") -> None:
        self.findings = findings

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that it still needs. It keeps no state, and `costs` only order them."""
        return NO_WORK

    def plan(self, tools: Tools) -> Plan | None:
        """Return the record that it needs in the log next, if any.

        It is asked right after `lacking`, once this stage and the earlier ones lack no trial.
        """
        return None

    def part(self) -> Part:
        """Return what it adds to the answer, from the log alone."""
        return Part()


class Findings:
    """A snapshot of what the log proves about one question: its plans, its evidence, and each stage's finding.

    `findings[Culprit]` is that stage, read from the log when it is first asked for.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        samples: Samples,
        weighing: Callable[[Line, Samples], Evidence],
        files: FileStore | None = None,
        memo: dict[Hashable, Any] | None = None,
    ) -> None:
        """Take the question's logged `plans`, and in `samples` its trials, grouped by variant.

        `weighing` makes a line's `Evidence`, which judges each trial by whether it fails as that line's bad end does.
        """
        self.files = files or FileStore()
        """The files of the trials. Any of them may be gone, so what `part` says must rest on the log alone."""
        self.memo = {} if memo is None else memo
        """Outlives this snapshot. It is for what is slow to derive and can never change, such as a parsed file."""
        self.question = samples.question
        self.samples = samples
        self._plans = plans
        self._weighing = weighing
        self._stages: dict[type[Stage], Any] = {}
        self._evidence: dict[Line, Evidence] = {}
        self.lines = [line for line in self.plans(Line) if line.purpose is Purpose.BOUNDARY]
        """The lines that were searched for a boundary. The last is the main line."""

    def __getitem__(self, kind: type[_Stage]) -> _Stage:
        if kind not in self._stages:
            self._stages[kind] = kind(self)
        stage: _Stage = self._stages[kind]
        return stage

    def plans(self, kind: type[_Plan]) -> list[_Plan]:
        """Return the question's plans of one kind, oldest first.

        A stage picks among them by content, since later trials can move what an earlier plan explained.
        """
        return [plan for plan in self._plans if isinstance(plan, kind)]

    @property
    def evidence(self) -> Evidence:
        """The evidence for the bug that the main line's bad end shows."""
        return self.evidence_on(self.lines[-1])

    def evidence_on(self, line: Line) -> Evidence:
        """Return the evidence for the bug that another line's bad end shows."""
        if line not in self._evidence:
            self._evidence[line] = self._weighing(line, self.samples)
        return self._evidence[line]

    def with_files(self, variant: Variant) -> Observation | None:
        """Return the first trial of a variant whose written files are all still there. None if there is none."""
        sample = self.samples.of(variant)
        if sample is None:
            return None
        for observation, _ in sample.observations:
            if all(self.files.path(content_hash) for _, content_hash in observation.written):
                return observation
        return None

    def name_with_install_command(self, combination: Combination, *axes: str) -> str:
        """Name a combination and say how to install it: `torch 2.4.1: pip install torch==2.4.1`."""
        values = self._locked_values(combination, axes)
        name = self.named(combination, *axes)
        yanked = [axis for axis in axes if self.was_yanked(axis, combination.value(axis))]
        if yanked:
            name += ", which was yanked" if len(axes) == 1 else f" (yanked: {self.named(combination, *yanked)})"
        return name + installing(combination, {axis: values.get(axis) for axis in axes})

    def was_yanked(self, axis: str, value: str | None) -> bool:
        """Tell whether any line along this axis has this release as a yanked candidate."""
        return any(line.axis == axis and value in line.yanked for line in self.plans(Line))

    def named(self, combination: Combination, *axes: str) -> str:
        """Name a combination by its values on some axes, such as `cuDNN 9.3.0.75`."""
        # A search can compare one environment with a switch and without. This is the side without.
        if axes == ("switch",) and not combination.switch:
            return "no switch"
        values = self._locked_values(combination, axes)
        names = [f"{axis_name(axis)} {values.get(axis) or combination.value(axis)}" for axis in axes if axis]
        if not names:
            return combination.spec()  # All of its values, as they are typed on the command line.
        return " with ".join(names)

    def _locked_values(self, combination: Combination, axes: Sequence[str]) -> dict[str, str | None]:
        """Return the versions that a combination resolved to, on the built-in axes and for the packages in `axes`."""
        packages = {axis for axis in axes if axis and axis not in AXES}
        return describe(combination, self.samples, packages)
