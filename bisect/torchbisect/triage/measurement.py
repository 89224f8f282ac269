"""The values that running a report's script gives: how it ended in each release, and what a search answered.

An attempt is one script with the releases of one package to run it in. Its survey is the script's result in each
release that the report names, and in the newest. A `Reproduction` holds the options of one `bisect run`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.import_errors import FailedImport
from torchbisect.triage.reproduction import Reproduction

OUTPUT_MATCHES = "the output matches "
"""How the signature of a search with `--match` begins, if the script printed those words and raised nothing."""


class TriedRelease(NamedTuple):
    """A row of a search's table."""

    versions: dict[str, str]
    """By axis: torch, Python and any package that was varied."""
    verdict: Verdict
    runs: int
    """How many trials had that verdict."""
    reason: str = ""
    is_lean: bool = False
    """Whether all of those trials were lean."""
    difference: str = ""
    """In a comparison, how a failing release's output first differs from the good one's, as a signature says it."""
    output: str = ""
    """And what that release printed."""


class SearchResult(Struct, frozen=True):
    """What `bisect run` answered."""

    answer: dict[str, Any]
    """What it prints with `--json`."""
    headline: str = ""
    exit_code: int = 0
    rows: tuple[TriedRelease, ...] = ()
    snippet: str = ""
    """The shrunk script."""
    fails_only_lean: bool = False
    """Whether some trials showed the bug, and all of those were lean."""
    matching_line: str = ""
    """With `--match`, the first line of a failing trial's output that fits."""
    caveats: tuple[str, ...] = ()
    """The answer's notes that a reader of the headline and the table needs too."""
    is_fixed: bool = False
    """Whether a later release passed often enough to be called a fix."""
    is_regression: bool = False
    """Whether the good side passed often enough to rule out the bug there."""
    is_uninstallable: bool = False
    """Whether the script never ran, since its environment was refused."""
    failed_imports: tuple[FailedImport, ...] = ()
    """The import errors of the last trial, if that did not pass."""
    fails_on_import: bool = False
    """Whether that trial stopped in one of the script's import statements, with whatever error."""
    installed: dict[str, str] = {}
    """That trial's versions, by project."""


class Sighting(NamedTuple):
    """How a script ended in one release: good if it passed, bad if it failed in any way."""

    verdict: Verdict
    reason: str = ""
    """Its error, or why it could not be tested."""

    @property
    def is_printed(self) -> bool:
        """Whether the release failed by what it printed."""
        return self.verdict is Verdict.BAD and self.reason.startswith(OUTPUT_MATCHES)


class NewestApart(NamedTuple):
    """How a script ended in the newest release, which needed other versions around it than the rest."""

    attempt: Attempt
    """The attempt that holds fewer of them."""
    sighting: Sighting
    versions: dict[str, str]
    """What it ran with, by axis."""


Search = Callable[[str, Reproduction], SearchResult]
"""Runs `bisect run` on a script."""


class Measurement(Struct, frozen=True):
    """What came of running a report's script."""

    attempt: Attempt
    survey: dict[str, Sighting]
    """By release, oldest first."""
    options: Reproduction | None = None
    """The search that was run. None if nothing showed a bug to search for."""
    result: SearchResult | None = None
    compared: tuple[str, ...] = ()
    """Two releases in which the script was seen to print the same."""
    is_cut_short: bool = False
    """Whether the budget was spent before every attempt was made."""
    supplied: tuple[str, ...] = ()
    """Those of the attempt's packages that were added since an import failed without them."""
    lacking: dict[str, str] = {}
    """By release, an import error that is not the reported one, and that no added package has ended."""
    newest_apart: NewestApart | None = None
    is_tightest_pair: bool = False
    """Whether a comparison's ends are the release that is said to fail and the nearest one that it is compared with."""

    @property
    def compares(self) -> bool:
        """Whether the search counts a release as failing if it prints something other than the good one."""
        return bool(self.options and self.options.compare)

    @property
    def passing(self) -> list[str]:
        """The releases of the survey in which the script passed, oldest first."""
        return [release for release, sighting in self.survey.items() if sighting.verdict is Verdict.GOOD]

    @property
    def shows_a_bug(self) -> bool:
        """Whether the search met a failure, be it finished or not."""
        return self.result is not None and any(row.verdict is Verdict.BAD for row in self.result.rows)

    @property
    def newest_fails_alike(self) -> bool:
        """Whether the newest release, which the search has not judged, gave the very error that was bisected."""
        if self.result is None:
            return False
        attempt = self.attempt
        rows = [row for row in self.result.rows if row.versions.get(attempt.package) == attempt.newest]
        if any(row.verdict is not Verdict.UNTESTABLE for row in rows):
            return False
        sighting = self.newest_apart.sighting if self.newest_apart else self.survey.get(attempt.newest)
        return sighting == Sighting(Verdict.BAD, self.result.answer["signature"])

    @property
    def counts_a_caught_error(self) -> bool:
        """Whether the search counts a release as failing if the script catches the reported error and prints it."""
        return bool(self.options and self.attempt.caught and self.options.match == self.attempt.caught)
