"""The stage that looks inside the guilty release, for the function or operator and the commit that cause the bug.

It compares two sides, a passing and a failing environment. `search.py` does the searching, and this module logs its
progress and reports the result.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.code.history import RepositoryHistory
from torchbisect.investigation.code.reproducer import DATA, SCRIPT
from torchbisect.investigation.code.search import CodeSearch, HistoryRequest, SearchState
from torchbisect.investigation.code.sides import always_failing, comparisons
from torchbisect.investigation.code.trials import UndecidedError
from torchbisect.investigation.stage import AnswerFile, Findings, Part, Stage, Tools
from torchbisect.model import plans
from torchbisect.model.combination import Combination
from torchbisect.model.counting import listed
from torchbisect.model.digest import digest
from torchbisect.model.errors import FetchError, InputError
from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Variant
from torchbisect.probe.hook import PATCH


class _SoughtSide(msgspec.Struct):
    """A side as it goes into the digest `Code.sought`. Stored logs hold such digests, so these fields must stay."""

    combination: Combination
    switches: tuple[str, ...]
    patch: str = ""


class Code(Stage):
    """Looks for the function or the operator that tells two sides apart, and for its commit.

    The search needs files that a copied log may lack. So each time it gets further, it logs a `CodeFinding` of
    what it has found. The answer has the latest of those, as far as the trials that the record names bear it out.
    """

    keys = ("code",)

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._comparisons = list(comparisons(findings)) if findings.question.explains else []
        self._sought = self._digest_of_sides()
        records = [record for record in findings.plans(plans.CodeFinding) if record.sought.startswith(self._sought)]
        self._record = records[-1] if records else None
        self._state: SearchState | None = None

    def lacking(self, costs: Costs) -> Work:
        """Replay the search from the log, and return the trials at which it stops."""
        if self._record is None or self._record.finished:
            return NO_WORK
        self._state = CodeSearch(self.findings, self._record, costs.slots).replay(self._comparisons)
        if self._state.code != self._record:
            return NO_WORK  # `plan` logs what is new first, in case the budget ends with the next trial.
        return Work(list(self._state.lacking), self._state.activity)

    def plan(self, tools: Tools) -> plans.CodeFinding | plans.Revisions | None:
        """Return the record to log next: the search's start, its latest progress, or the commits read from git."""
        if self._record is None:
            return self._begin(tools) if self._comparisons else None
        if self._state is None:
            return None
        if self._state.code != self._record:
            return self._state.code
        if self._state.history:
            return self._read_history(self._state.history, tools)
        return None

    def part(self) -> Part:
        """Report the guilty code, its commit, and the files `patch.py` and `minimal.py`, as far as they are proved."""
        if self._record is None:
            return Part()
        code = self.proved or plans.CodeFinding()
        commits = [_commit_json(commit) for commit in code.commits]
        confirmed = [commit for commit in commits if commit["confirmed"]]
        json: dict[str, Any] = {
            "kind": _kind(code),
            "definitions": list(code.definitions) or None,
            "operator": code.operator or None,
            "commit": confirmed[0] if confirmed else None,
            "candidates": commits if commits and not confirmed else None,
            "patch": None,
            "reproducer": None,
            "not_finite": msgspec.to_builtins(self._record.not_finite),
        }
        return Part({"code": json}, code=list(self._sentences(self._record)), files=list(self._files(code)))

    @cached_property
    def proved(self) -> plans.CodeFinding | None:
        """The latest record, less whatever its trials do not bear out. None if that leaves no guilty code."""
        record = self._record
        if record is None or self._verdicts(record.proof) != {Verdict.GOOD}:
            return None
        commits = tuple(replace(commit, confirmed=self._is_confirmed(commit, record)) for commit in record.commits)
        if record.reproduced and not self._was_reproduced(*record.reproduced):
            record = replace(record, reproducer="", reproducer_data="")
        return replace(record, commits=commits)

    def _digest_of_sides(self) -> str:
        """Return a digest of the scenario and the sides. A record is about them if its `sought` begins with it."""
        pairs = [(comparison.good.variant, comparison.bad.variant) for comparison in self._comparisons]
        failing = always_failing(self.findings)
        if failing and not pairs:
            # Older logs have a record for this case too, about a value that is not finite.
            pairs = [(Variant(failing), Variant(failing))]
        sides = [[_SoughtSide(variant.combination, variant.switches) for variant in pair] for pair in pairs]
        question = self.findings.question
        return digest(question.scenarios[0].id, question.criterion, sides)

    def _begin(self, tools: Tools) -> plans.CodeFinding:
        """Return the result of an earlier command's search for the same, or else the record that opens a new one."""
        # Records from older releases of bisect lack this suffix, so they are never reused. That is intended: those
        # searches did not check that a passing patch still runs the failing line.
        sought = self._sought + digest("repository", tools.repository)
        for record in reversed(tools.earlier):
            if isinstance(record, plans.CodeFinding) and record.sought == sought and record.finished:
                return record
        first = self._comparisons[0]
        tools.progress.say(f"Found: {first.good.name} passes, and {first.bad.name} fails. Now for the code.")
        return plans.CodeFinding(sought, finished=False, history=tools.repository is not None)

    def _read_history(self, request: HistoryRequest, tools: Tools) -> plans.Revisions:
        assert tools.repository is not None
        try:
            history = RepositoryHistory(tools.repository, tools.store.root, request.older, request.newer)
            if request.code.operator:
                revisions = history.naming(request.code.operator)
            else:
                revisions = history.changing(request.code, request.target, self.findings.files)
        except UndecidedError as error:
            return plans.Revisions(request.subject, problem=str(error))
        except FetchError as error:
            return plans.Revisions(
                request.subject, problem=f"The repository could not be read: {error}", is_transient=True
            )
        except InputError as error:
            return plans.Revisions(request.subject, problem=str(error), is_transient=True)
        return plans.Revisions(request.subject, revisions)

    def _verdicts(self, ids: Sequence[str]) -> set[Verdict | None]:
        """Return the verdicts of some trials of one patch. None stands for one that is missing or set aside."""
        verdicts: dict[str, Verdict | None] = dict.fromkeys(ids)
        for sample in self.findings.samples:
            named = [(observation, summary) for observation, summary in sample.observations if observation.id in ids]
            for observation, summary in named:
                # A metric judges a trial by its whole sample, which in an older log mixes the rounds of a search.
                judgement = self.findings.evidence.judge(dataclasses.replace(sample, observations=named), summary)
                verdicts[observation.id] = judgement.verdict if judgement else None
        return set(verdicts.values())

    def _is_confirmed(self, commit: plans.Commit, record: plans.CodeFinding) -> bool:
        """Whether the verdict turns at a commit. An older log states that, and does not name the trials."""
        if not commit.before and not commit.after:
            return commit.confirmed
        passing, failing = (commit.after, commit.before) if record.at_fix else (commit.before, commit.after)
        return self._verdicts(passing) == {Verdict.GOOD} and Verdict.BAD in self._verdicts(failing)

    def _was_reproduced(self, good_id: str, bad_id: str) -> bool:
        """Whether the log has these two trials of `minimal.py`, and it passed in the first alone."""
        good = self.findings.samples.observations.get(good_id)
        bad = self.findings.samples.observations.get(bad_id)
        if good is None or bad is None:
            return False
        return good.outcome.ending is Ending.PASSED and bad.outcome.ending is not Ending.PASSED

    def _sentences(self, record: plans.CodeFinding) -> Iterator[str]:
        if first := record.not_finite:
            maker = f"the gradient of {first.function}" if first.backward else first.function
            yield f"The first value that is not finite is {first.value}, made by {maker} at {first.line}."
        code = self.proved
        if code is None:
            if not record.not_finite:
                yield " ".join(["Undecided.", *record.tried])
            return
        if code.operator:
            yield f"{code.operator} {code.effect}. With that one operator computed by {code.good}, the scenario passes."
        else:
            yield f"Mended by {listed(code.definitions)}" if code.at_fix else listed(code.definitions)
            reverse = "but the reverse was not seen to fail"
            if Verdict.BAD in self._verdicts(code.reverse):
                reverse = "and the reverse fails"
            yield f"{code.bad} passes with these lines as {code.good} has them, {reverse}."
        yield from map(_commit_sentence, code.commits)
        yield from code.tried

    def _files(self, code: plans.CodeFinding) -> Iterator[AnswerFile]:
        if code.patch:
            caption = f"makes the scenario pass on {code.bad}, if it is imported first. It is no fix."
            yield AnswerFile(PATCH, code.patch, ("code", "patch"), "Patch", caption)
        if not code.reproducer:
            return
        caption = "was run on both sides."
        if code.reproducer_data:
            caption += " It reads values of your data from the .data file beside it, which is not in the report."
        if code.carries_data:
            caption += " It holds values from your script's data: read it before you post it."
        is_readable = "base64" not in code.reproducer  # An older release packed the user's tensors into the script.
        yield AnswerFile(SCRIPT, code.reproducer, ("code", "reproducer"), "Reproducer", caption, posted=is_readable)
        if data := self.findings.files.read(code.reproducer_data):
            yield AnswerFile(DATA, data)


def _kind(code: plans.CodeFinding) -> str:
    if code.definitions:
        return "python"
    return "native" if code.operator else "undecided"


def _commit_json(commit: plans.Commit) -> dict[str, Any]:
    return {name: getattr(commit, name) for name in ("sha", "subject", "pull_request", "confirmed")}


def _commit_sentence(commit: plans.Commit) -> str:
    label = "Commit" if commit.confirmed else "Unconfirmed candidate:"
    sentence = f"{label} {commit.sha[:7]} {commit.subject}"
    if commit.pull_request and f"#{commit.pull_request}" not in commit.subject:
        sentence += f" (#{commit.pull_request})"
    return sentence
