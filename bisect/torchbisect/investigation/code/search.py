"""Runs the searches for the guilty code in order: the function, the operator, its reproducer, and the commit.

A comparison is two sides, a passing and a failing environment, at the release that broke or at the one that fixed it.
The search keeps no state: after each trial it is replayed from the start, until it needs a trial that the log lacks.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from torchbisect.evidence.statistics.rates import passes_to_rule_out
from torchbisect.investigation.code.commits import CommitSearch
from torchbisect.investigation.code.functions import FunctionSearch
from torchbisect.investigation.code.operators import OperatorSearch
from torchbisect.investigation.code.sides import Comparison
from torchbisect.investigation.code.sources import InstalledPackage
from torchbisect.investigation.code.trials import SECONDS, AllowanceSpentError, PatchedTrials, UndecidedError
from torchbisect.investigation.reducing import UnsettledError
from torchbisect.investigation.stage import Findings
from torchbisect.model.digest import digest
from torchbisect.model.plans import CodeFinding, Revisions
from torchbisect.model.trial import Trial

_Found = TypeVar("_Found")

_MOST_RUNS_FOR_A_PASS = 12
"""If a failure is so rare that proving one patch's pass takes more runs than this, no patch is tried."""
_FUNCTION = "looking for the function"
_OPERATOR = "looking for the operator"
_REPRODUCER = "shrinking its call"
_COMMIT = "looking for the commit"


class HistoryRequest(NamedTuple):
    """What the search needs from the repository before it can go on."""

    subject: str
    """A digest that the `Revisions` record repeats."""
    code: CodeFinding
    target: InstalledPackage
    older: str
    newer: str
    """The two releases."""


class SearchState(NamedTuple):
    """How far the search gets with the log as it is."""

    code: CodeFinding
    """What it has found so far."""
    lacking: Sequence[Trial] = ()
    activity: str = ""
    history: HistoryRequest | None = None


class _HistoryNeededError(Exception):
    """Stops the replay where it needs a `Revisions` record."""

    def __init__(self, request: HistoryRequest) -> None:
        self.request = request


class CodeSearch:
    """One replay of the whole search, from its start to the first trial or record that the log lacks."""

    def __init__(self, findings: Findings, begun: CodeFinding, ahead: int) -> None:
        """`begun` is a record of this search, which says what is sought. Up to `ahead` candidates run at once."""
        self._findings = findings
        self._begun = begun
        self._ahead = ahead
        self._code = CodeFinding()
        self._tried: list[str] = []
        """A sentence for each thing that came to nothing."""
        self._activity = ""
        self._is_final = True
        """False if another command might get further, since the repository could not be read."""

    def replay(self, comparisons: Sequence[Comparison]) -> SearchState:
        """Search between each pair of sides in turn, until one gives the guilty code."""
        try:
            for comparison in comparisons:
                if not self._code.proof:
                    self._search(comparison)
        except UnsettledError as error:
            return SearchState(self._unfinished(), error.claim.lacking, self._activity)
        except _HistoryNeededError as error:
            return SearchState(self._unfinished(), history=error.request)
        return SearchState(self._record(self._tried, finished=self._is_final))

    def _unfinished(self) -> CodeFinding:
        """Return the record that is the answer if the command ends here."""
        return self._record([*self._tried, f"It stopped while {self._activity}; the same command goes on."])

    def _record(self, tried: Sequence[str], *, finished: bool = False) -> CodeFinding:
        sought = self._begun.sought
        return replace(self._code, sought=sought, history=self._begun.history, tried=tuple(tried), finished=finished)

    def _search(self, comparison: Comparison) -> None:
        trials = PatchedTrials(comparison, self._findings, self._ahead)
        earlier = len(self._tried)
        if obstacle := _obstacle(trials):
            self._tried.append(obstacle)
        else:
            self._search_between(trials, earlier)
        if comparison.at_fix and earlier and not self._code.proof:
            self._tried[earlier:] = [f"At the fix: {sentence}" for sentence in self._tried[earlier:]]

    def _search_between(self, trials: PatchedTrials, earlier: int) -> None:
        """Try all changed functions together, then the operators, and last the functions one by one.

        `earlier` is the number of sentences that `_tried` had before this comparison.
        """
        functions = None
        if trials.comparison.packages:
            functions = self._attempt(_FUNCTION, lambda: FunctionSearch(trials))
        if functions:
            self._accept(self._attempt(_FUNCTION, functions.together), trials)
        if not self._code.proof and trials.comparison.in_torch:
            self._find_operator(trials)
        if functions and functions.tangled and not self._code.proof:
            self._accept(self._attempt(_FUNCTION, functions.apart), trials)
        if functions and functions.account and not self._code.proof:
            self._tried.insert(earlier, functions.account)
        if functions and self._code.proof and self._begun.history:
            trials.renew_allowance()
            self._attempt(_COMMIT, lambda: self._find_commits(trials, functions))

    def _find_operator(self, trials: PatchedTrials) -> None:
        if self._findings.question.criterion.metric in {"memory", "gpu_memory"}:
            self._tried.append("Operators are not recorded for a search by memory, which that would change.")
            return
        operators = self._attempt(_OPERATOR, lambda: OperatorSearch(trials))
        if operators is None:
            return
        self._accept(self._attempt(_OPERATOR, operators.find), trials)
        if self._code.proof:
            self._accept(self._attempt(_REPRODUCER, lambda: operators.with_reproducer(self._code)), trials)

    def _find_commits(self, trials: PatchedTrials, functions: FunctionSearch) -> None:
        code = self._code
        older, newer = functions.good.version, functions.bad.version
        if code.at_fix:
            older, newer = newer, older
        subject = digest(self._begun.sought, code.definitions, code.operator, older, newer)
        records = [record for record in self._findings.plans(Revisions) if record.subject == subject]
        if not records:
            raise _HistoryNeededError(HistoryRequest(subject, code, functions.bad, older, newer))
        history = records[-1]
        if history.problem:
            self._is_final = not history.is_transient
            raise UndecidedError(history.problem)
        if code.operator:
            commits = tuple(revision.commit for revision in history.revisions)
        else:
            commits = CommitSearch(trials, functions.referee, history.revisions).find()
        self._code = replace(code, commits=commits)

    def _attempt(self, activity: str, step: Callable[[], _Found]) -> _Found | None:
        """Run one step. If it comes to nothing, note why and return None."""
        self._activity = activity
        try:
            return step()
        except UndecidedError as error:
            sentence = str(error)
        except AllowanceSpentError:
            sentence = f"The time ran out while {activity}."
        except UnsettledError as error:
            if error.claim.lacking:
                raise
            sentence = error.claim.objection
        if sentence not in self._tried:
            self._tried.append(sentence)
        return None

    def _accept(self, code: CodeFinding | None, trials: PatchedTrials) -> None:
        """Take what a step found, if anything, and then forget the earlier steps that found nothing."""
        if code is not None:
            self._code = replace(code, good=trials.good.name, bad=trials.bad.name, at_fix=trials.comparison.at_fix)
            self._tried = []


def _obstacle(trials: PatchedTrials) -> str:
    """Return a sentence on why no patch can be tried between two sides, or an empty one if patches can."""
    evidence = trials.findings.evidence
    bad = trials.bad.variant
    counts = evidence.tally(bad).every
    if counts.good and counts.bad:
        runs_for_a_pass = passes_to_rule_out(counts.bad / counts.judged, evidence.question.confidence)
        if runs_for_a_pass > _MOST_RUNS_FOR_A_PASS:
            return "The failure is too rare for patches to be tried."
    if all(observation.seconds > SECONDS for observation, _ in evidence.samples.seen(bad.combination)):
        return f"A run takes over {SECONDS:.0f} s, which is too long for patches to be tried."
    return ""
