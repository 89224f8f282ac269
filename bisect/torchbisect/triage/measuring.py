"""Runs a report's script, and lets the trials say which of the named releases is good and which is bad.

An attempt is one script with the releases of one package to run it in. It is first *surveyed*: run in each release
that the report names, and in the newest. Only an attempt that shows a bug there is bisected.

An attempt's `named` releases are those that the report gives: its `good` is said to work, and its `bad` to fail. A
verdict is what was seen here: GOOD for a pass, BAD for a failure. A signature is a trial's error, as `Kind: message`. A
`Reproduction` holds the options of one `bisect run`.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.model.versions import order
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.adapting import comparable, draws_at_random
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.caught import can_swallow_errors
from torchbisect.triage.changed_output import is_blamed
from torchbisect.triage.measurement import Measurement, Search, Sighting
from torchbisect.triage.newest import newest_apart
from torchbisect.triage.optional_packages import OptionalPackages
from torchbisect.triage.recognising import is_reported, may_be_the_bug
from torchbisect.triage.reproduction import Reproduction
from torchbisect.triage.supplying import Supplier
from torchbisect.triage.surveying import Surveyor

_SLOWER = re.compile(r"\bslow(?:er|down|s down)\b|perf(?:ormance)? (?:regression|degrad|drop|diff)", re.IGNORECASE)
_A_CHANGE = re.compile(
    r"regress|\bsince\b|used to|no longer|any ?more|upgrad|previous|\b(?:older|earlier) (?:version|release)"
    r"|\bdiffer|\bchang(?:e[ds]?|ing)\b|\b(?:worked|was|now)\b"
    # Two versions in contrast: "True on 1 but False on lib 2".
    r"|\d\b.{0,80}\b(?:but|while|whereas|vs)\b.{0,80}\b(?:on|in|with) (?:[\w-]+ )?v?\d",
    re.IGNORECASE,
)
_RANDOM_RTOL = 1e-3
_RANDOM_ATOL = 2e-4
"""torch prints four decimals, and rounding may turn the last of them between any two releases."""


class Measurer:
    """Makes attempts until one shows a bug, and bisects that one."""

    def __init__(
        self,
        report: BugReport,
        search: Search,
        has_time: Callable[[], bool],
        optional: OptionalPackages | None = None,
        newest_torch: str = "",
    ) -> None:
        self._report = report
        self._search = search
        self._has_time = has_time
        self._surveyor = Surveyor(report, search, has_time)
        self._supplier = Supplier(report, self._surveyor, optional or OptionalPackages(report))
        self._newest_torch = newest_torch
        self._quotes_an_error = bool(report.failing.error or report.probable.error)
        self._tells_of_a_change = any(_A_CHANGE.search(line.text) for line in report.lines if not line.fenced)
        self._passed: set[tuple[str, str, str]] = set()
        """Each script, package and release that has passed in some attempt."""
        self._printed_alike: dict[Attempt, tuple[str, ...]] = {}
        """For each attempt, two releases in which its script was seen to print the same."""
        self._comparisons_made: dict[tuple[str, Reproduction], str] = {}
        """The status of each comparison of two releases, by its script and options."""
        self._surveyed_as: dict[Attempt, Attempt] = {}
        """For an attempt whose script was changed in order to compare its output, the one that was surveyed."""

    def measure(self, attempts: Sequence[Attempt]) -> Measurement:
        """Bisect the first attempt that shows what the report describes, or else the first that shows any change."""
        # The survey is confirmed first, since the last search in a log is the one that its report tells of.
        while True:
            planned = self._plan(attempts)
            surveyed = self._surveyed_as.get(planned.attempt, planned.attempt)
            confirmed = self._surveyor.confirm(planned, surveyed)
            news = [seen for release, seen in confirmed.survey.items() if seen != planned.survey[release]]
            if all(seen.verdict is Verdict.UNTESTABLE for seen in news):
                break
        is_cut_short = not self._has_time()
        apart = newest_apart(confirmed, surveyed, self._surveyor, self._newest_torch)
        confirmed = replace(confirmed, newest_apart=apart)
        if confirmed.options is not None:
            return replace(confirmed, result=self._search(confirmed.attempt.script, confirmed.options))
        if apart and apart.sighting.verdict is Verdict.BAD and is_reported(apart.sighting.reason, self._report):
            # Only the newest release shows the bug, so the search takes the versions that it ran with.
            return replace(self.measure([apart.attempt]), supplied=_among(confirmed.supplied, apart.attempt))
        return replace(confirmed, is_cut_short=is_cut_short)

    def _survey(self, attempt: Attempt) -> Measurement:
        """Survey an attempt, with any packages that its script turns out to need."""
        completed = self._supplier.complete(attempt)
        survey = self._surveyor.survey(completed)
        lacking = {}
        for release, sighting in survey.items():
            if sighting.verdict is Verdict.GOOD:
                self._passed.add((attempt.script, attempt.package, release))
            if imports := self._supplier.lacking(completed, release):
                lacking[release] = imports[0].error
        return Measurement(completed, survey, supplied=completed.packages[len(attempt.packages) :], lacking=lacking)

    def _plan(self, attempts: Sequence[Attempt]) -> Measurement:
        """Survey attempts until one shows a bug, and return it with the options of its search, if there is any."""
        surveyed: list[Measurement] = []
        without_good_end: list[Measurement] = []
        self._passed.clear()  # A confirmation may have overturned a pass.
        for attempt in attempts:
            if any(self._settles(earlier, attempt) for earlier in without_good_end):
                continue
            measurement = self._survey(attempt)
            surveyed.append(measurement)
            found = self._with_reported_error(measurement)
            # If the report quotes an error, every attempt gets its chance to show that before any other change counts.
            if not found and not self._quotes_an_error:
                found = self._with_any_change(measurement)
            # But a script that swallows errors may show that one only as other output, or in other words.
            elif not found and _may_print_its_error(attempt):
                found = self._with_difference(measurement)
            if found and found.options and found.options.good:
                return found
            if found:  # No earlier release passed, so it may be another package that changed.
                without_good_end.append(found)
        for measurement in without_good_end:
            # A later attempt may have shown that the failure comes from what the release ran with.
            if found := self._with_reported_error(measurement) or self._with_any_change(measurement):
                return found
        if self._quotes_an_error:
            for measurement in surveyed:
                if found := self._with_any_change(measurement):
                    return found
        # Of the attempts that showed nothing, one that ran to its end says more than one that could not run.
        telling = next((measurement for measurement in surveyed if measurement.passing), surveyed[0])
        compared = self._printed_alike.get(telling.attempt, ())
        return replace(telling, compared=compared)

    def _settles(self, failed: Measurement, attempt: Attempt) -> bool:
        """Tell whether an attempt is needless after one that failed with no passing release before it.

        Only another package can do better. But if the error is not quoted, the same script may pass in other
        surroundings, and so show that it is not the bug.
        """
        if failed.attempt.package != attempt.package:
            return False
        return failed.attempt.script != attempt.script or self._with_reported_error(failed) is not None

    def _with_reported_error(self, measurement: Measurement) -> Measurement | None:
        """Plan the search, if some release failed with the report's own error or warning."""
        failing = [
            release
            for release, sighting in measurement.survey.items()
            if sighting.verdict is Verdict.BAD and is_reported(sighting.reason, self._report)
        ]
        return _with_ends(measurement, failing)

    def _with_any_change(self, measurement: Measurement) -> Measurement | None:
        """Plan the search, if a named release fails with an error that is not quoted, or two behave differently."""
        attempt = measurement.attempt
        if attempt.is_inverted:  # Its one failure is known, and any other means that a release cannot run it.
            return None
        passing = measurement.passing
        failing = []
        for release in attempt.named:
            verdict, reason = measurement.survey.get(release, Sighting(Verdict.UNTESTABLE))
            follows_a_pass = any(order(other) < order(release) for other in passing)
            # A failure with no pass before it counts only where the report says that it fails. Anywhere else the
            # release may just be too old for the script, or the script may be broken.
            is_the_complaint = (
                release == attempt.bad and not self._quotes_an_error and may_be_the_bug(reason, self._report)
            )
            # It may also be just too old if the report calls no release good, and another that it names passes.
            if not attempt.good and any(other in passing for other in attempt.named):
                is_the_complaint = False
            # A failure that the release said to work shares is not what changed. Some scripts fail on purpose.
            if attempt.good and measurement.survey.get(attempt.good) == Sighting(verdict, reason):
                is_the_complaint = False
            if verdict is Verdict.BAD and (follows_a_pass or is_the_complaint):
                failing.append(release)
        # A later series may also fail since the script has grown old, so it counts only if no other error is quoted.
        if not self._quotes_an_error and attempt.good in passing:
            for release in _after_the_good_one(measurement):
                verdict, reason = measurement.survey[release]
                if verdict is Verdict.BAD and may_be_the_bug(reason, self._report):
                    failing.append(release)
        failing = [release for release in failing if not self._may_be_the_surroundings(attempt, release)]
        return _with_ends(measurement, failing) or self._with_difference(measurement)

    def _may_be_the_surroundings(self, attempt: Attempt, release: str) -> bool:
        """Tell whether a failure may come from what a release ran with: it is an import's, or it passes elsewhere."""
        if (attempt.script, attempt.package, release) in self._passed:
            return True
        return self._surveyor.result_of(attempt, release).fails_on_import

    def _with_difference(self, measurement: Measurement) -> Measurement | None:
        """Plan the search, if two releases that both pass print something else, or one is slower as is reported."""
        attempt = measurement.attempt
        tightest = self._tightest_pair(measurement)
        for good, bad in _pairs_to_compare(measurement, tightest, self._tells_of_a_change):
            for script, options in self._comparisons(attempt):
                if not self._has_time():
                    return None
                options = replace(options, good=attempt.spec(good), bad=attempt.spec(bad))
                glance = _between_only(options, attempt, good, bad)
                glance = replace(glance, trusts_one_pass=not self._surveyor.comes_and_goes)
                if (script, glance) not in self._comparisons_made:
                    self._comparisons_made[script, glance] = self._search(script, glance).answer["status"]
                status = self._comparisons_made[script, glance]
                if status == "found":
                    changed = replace(attempt, script=script)
                    self._surveyed_as[changed] = attempt
                    is_tightest = (good, bad) == tightest
                    return replace(measurement, attempt=changed, options=options, is_tightest_pair=is_tightest)
                if status == "never-fails" and options.compare:
                    self._printed_alike[attempt] = (good, bad)
        return None

    def _tightest_pair(self, measurement: Measurement) -> tuple[str, str] | None:
        """Pair the release that is said to fail with the nearest before it that should lack the bug, if there is one.

        That is the newest named release before it. The series before it counts too if the bug is said to have begun in
        that release, or if no earlier one is named and the report tells of a change.
        """
        attempt = measurement.attempt
        bad = attempt.bad
        if bad is None or bad not in measurement.passing:
            return None
        earlier = [
            release for release in attempt.named if release in measurement.passing and order(release) < order(bad)
        ]
        series = attempt.series_before(bad)
        if series and (is_blamed(bad, attempt.package, self._report) or (not earlier and self._tells_of_a_change)):
            earlier.append(series)
        return (max(earlier, key=order), bad) if earlier else None

    def _comparisons(self, attempt: Attempt) -> Iterator[tuple[str, Reproduction]]:
        """Yield the script and the options for what may differ: its time, if that is the complaint, else its output."""
        options = Reproduction(packages=attempt.packages)
        if any(_SLOWER.search(line.text) for line in self._report.lines if not line.fenced):
            yield attempt.script, replace(options, metric="wall")
            return
        script = comparable(attempt.script, has_torch=attempt.package == "torch" or bool(attempt.rest.torch))
        if draws_at_random(script):
            options = replace(options, rtol=_RANDOM_RTOL, atol=_RANDOM_ATOL)
        if "print" in script:
            yield script, replace(options, compare=True)


def _among(packages: Sequence[str], attempt: Attempt) -> tuple[str, ...]:
    """Keep those packages that an attempt installs."""
    return tuple(package for package in packages if package in attempt.packages)


def _may_print_its_error(attempt: Attempt) -> bool:
    """Tell whether the report names a good and a bad release, and its script may print an error in place of failing."""
    return bool(attempt.good and attempt.bad) and "print" in attempt.script and can_swallow_errors(attempt.script)


def _with_ends(measurement: Measurement, failing: Sequence[str]) -> Measurement | None:
    """Plan a search from one of the `failing` releases, and the last one that passed before it. None if none fails."""
    if not failing:
        return None
    attempt = measurement.attempt
    bad = attempt.bad if attempt.bad in failing else failing[0]
    assert bad is not None
    earlier = [release for release in measurement.passing if order(release) < order(bad)]
    good = attempt.spec(earlier[-1]) if earlier else None
    options = Reproduction(bad=attempt.spec(bad), good=good, packages=attempt.packages, match=attempt.match)
    if attempt.caught and any(measurement.survey[release].is_printed for release in failing):
        options = replace(options, match=attempt.caught)
    if attempt.package != "torch" and not good:
        # With one end, a search goes along torch unless that is held, and then along the first axis of its SPEC.
        varied = f"{attempt.package}={bad}"
        others = [part for part in attempt.spec(bad).split(",") if part != varied]
        options = replace(options, bad=",".join([varied, *others]), torch=attempt.held_torch)
    return replace(measurement, options=options)


def _pairs_to_compare(
    measurement: Measurement, tightest: tuple[str, str] | None, tells_of_a_change: bool
) -> list[tuple[str, str]]:
    """Return the pairs of an older and a newer release whose outputs may differ, the likeliest first.

    The `tightest` leads, since the wider a pair is, the likelier its first change is not the reported one.
    A lone release is compared with the one before only if the report tells of a change: any two may differ somehow.
    """
    attempt = measurement.attempt
    passing = measurement.passing
    named = [release for release in attempt.named if release in passing]
    pairs: list[tuple[str | None, str | None]] = []
    if tightest:
        pairs.append(tightest)
    if attempt.good in named and attempt.bad in named:
        pairs.append((attempt.good, attempt.bad))
    if len(named) > 1:
        pairs.append((named[0], named[-1]))
    elif named == [attempt.good] and attempt.newest in passing:
        pairs.append((attempt.good, attempt.newest))
    elif named and tells_of_a_change:
        pairs.append((attempt.series_before(named[0]), named[0]))
    if later := [release for release in _after_the_good_one(measurement) if release in passing]:
        # The first of them stands for a good release that cannot be tested.
        first = attempt.good if attempt.good in passing else later[0]
        pairs += [(first, release) for release in later]
    return list(dict.fromkeys((good, bad) for good, bad in pairs if good and bad and good != bad))


def _after_the_good_one(measurement: Measurement) -> list[str]:
    """List the surveyed releases between the good one and the newest, if the report names none that fails."""
    attempt = measurement.attempt
    if attempt.bad or not attempt.good:
        return []
    return [release for release in measurement.survey if order(attempt.good) < order(release) < order(attempt.newest)]


def _between_only(options: Reproduction, attempt: Attempt, good: str, bad: str) -> Reproduction:
    """Limit a search to its two ends. If they agree, it would go on to report any change in any other release."""
    # A glance only looks whether there is a bug, with few repeats and no explanation.
    options = replace(options, is_a_glance=True, only_steers=True)
    if attempt.package == "torch":
        return replace(options, torch=f"{good},{bad}")
    return replace(options, torch=attempt.held_torch, packages=(*options.packages, f"{attempt.package}=={good},{bad}"))
