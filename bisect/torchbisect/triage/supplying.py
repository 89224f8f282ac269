"""Adds the packages that a report's script turns out to need at run time, though it may not import them itself.

An attempt is one script with the releases of one package to run it in. Its `good` release is said to work, and its
`bad` one to fail.
"""

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.import_errors import FailedImport
from torchbisect.triage.optional_packages import OptionalPackages
from torchbisect.triage.recognising import is_reported
from torchbisect.triage.surveying import Surveyor

_MOST_TRIES = 4
"""How many packages are tried for one attempt. Each try is an environment to build."""


class Supplier:
    """Runs an attempt in the releases that the report names, and adds a package wherever it stops for want of one."""

    def __init__(self, report: BugReport, surveyor: Surveyor, optional: OptionalPackages) -> None:
        self._report = report
        self._surveyor = surveyor
        self._optional = optional
        self._completed: dict[Attempt, Attempt] = {}
        self._needed_by_script: dict[str, tuple[str, ...]] = {}

    def complete(self, attempt: Attempt) -> Attempt:
        """Return the attempt with what it lacked at the end of its `packages`."""
        if attempt not in self._completed:
            completed = self._complete(attempt)
            self._completed[attempt] = completed
            self._needed_by_script[attempt.script] = completed.packages[len(attempt.packages) :]
        return self._completed[attempt]

    def lacking(self, attempt: Attempt, release: str) -> tuple[FailedImport, ...]:
        """Return the failed imports of a release in which the script stops, unless that stop may be the bug."""
        sighting = self._surveyor.glance(attempt, release)
        if sighting is None or sighting.verdict is Verdict.GOOD:
            return ()
        if sighting.verdict is Verdict.BAD and is_reported(sighting.reason, self._report):
            return ()
        imports = self._surveyor.result_of(attempt, release).failed_imports
        if not imports or any(is_reported(failed.error, self._report) for failed in imports):
            return ()
        # With no error to go by, a release that lacks what the good one has may be just what is reported.
        if attempt.good and not (self._report.failing.error or self._report.probable.error):
            good = self._surveyor.glance(attempt, attempt.good)
            if good and good.verdict is Verdict.GOOD:
                return ()
        return imports

    def _complete(self, attempt: Attempt) -> Attempt:
        present = {attempt.package, *(Requirement(package).name for package in attempt.packages)}
        for requirement in self._needed_by_script.get(attempt.script, ()):
            if Requirement(requirement).name not in present:
                attempt = replace(attempt, packages=(*attempt.packages, requirement))
        tried: list[str] = []
        named = [release for release in (attempt.bad, attempt.good, *attempt.named) if release]
        for release in dict.fromkeys(named or [attempt.newest]):
            while len(tried) < _MOST_TRIES:
                untried = [requirement for requirement in self._offers(attempt, release) if requirement not in tried]
                if not untried:
                    break
                tried.append(untried[0])
                with_it = replace(attempt, packages=(*attempt.packages, untried[0]))
                if self._gets_further(with_it, attempt, release):
                    attempt = with_it
        return attempt

    def _offers(self, attempt: Attempt, release: str) -> list[str]:
        """List the requirements that may take the script further in a release, the likeliest first."""
        offers = []
        for failed in self.lacking(attempt, release):
            offers += self._optional.for_import(failed, self._surveyor.result_of(attempt, release).installed)
        return offers

    def _gets_further(self, changed: Attempt, before: Attempt, release: str) -> bool:
        """Tell whether an added package can be installed, and ends one of the import errors."""
        if self._surveyor.glance(changed, release) is None:
            return False
        result = self._surveyor.result_of(changed, release)
        errors_before = {failed.error for failed in self._surveyor.result_of(before, release).failed_imports}
        errors_after = {failed.error for failed in result.failed_imports}
        return not result.is_uninstallable and bool(errors_before - errors_after)
