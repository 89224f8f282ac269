"""Runs a report's script in single releases: each that the report names, and the newest.

This *survey* only steers, so it may rest on single runs, and on lean environments, which lack the GPU's code. What the
reply will state of it is then *confirmed*: run again under the rules of `bisect run`, which repeats a pass, and fetches
a full environment if that code matters.

An attempt is one script with the releases of one package to run it in. Its `named` releases are those that the report
gives: its `good` is said to work, and its `bad` to fail. A verdict is what was seen here: GOOD for a pass, BAD for a
failure. A `Reproduction` holds the options of one `bisect run`.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.model.versions import order
from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import BugReport, ReportSide
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measurement import Measurement, Search, SearchResult, Sighting
from torchbisect.triage.published import series_after
from torchbisect.triage.recognising import is_reported, may_be_the_bug
from torchbisect.triage.reproduction import Reproduction

_COMES_AND_GOES = re.compile(
    r"intermittent|sporadic|\bflak(?:y|iness)|occasional|\bsometimes|\brarely|\brandomly|at random|now and then"
    r"|non-?deterministic|\brace\b|from time to time|once in a while|not (?:always|every time)"
    r"|\b\d+ (?:out of|in) \d+ (?:runs|times|tries)|(?:some|few|several) (?:runs|times|tries)"
    r"|% of (?:the )?(?:time|runs)|random (?:crash|fail|error)|偶尔|偶现|有时",
    re.IGNORECASE,
)
_PREFACE = re.compile(r"^(?:Inconclusive[.:] )?(?:\S+ cannot be built with these packages: )?")
"""What stands before the reason for which a release has no verdict."""
_LATER_SERIES_RUN = 3
_LATER_SERIES_TRIED = 6
"""How many series after the good release the script runs in, and how many are tried if some cannot be tested."""


class Surveyor:
    """Surveys attempts, and remembers what it saw, so that no release is looked at twice."""

    def __init__(self, report: BugReport, search: Search, has_time: Callable[[], bool]) -> None:
        self._report = report
        self._search = search
        self._has_time = has_time
        self.comes_and_goes = any(_COMES_AND_GOES.search(line.text) for line in report.lines if not line.fenced)
        """Whether the failure is intermittent: the report says so, or a release has both passed and failed."""
        self._sightings: dict[tuple[Attempt, str], Sighting] = {}
        """How each attempt's script ended in each release that it ran in."""
        self._results: dict[tuple[str, str | None, tuple[str, ...]], SearchResult] = {}
        """The last result for each script, SPEC and list of packages."""
        self._confirmed: set[tuple[Attempt, str]] = set()

    def survey(self, attempt: Attempt) -> dict[str, Sighting]:
        """Run the script in each release that the report names, and in the newest.

        If the oldest of them is said to fail and does, the series before it is tried too. If the report names only
        what works, so are the series after that: its bug may have come and gone before the newest release.
        """
        survey = {}
        for release in dict.fromkeys([attempt.bad, attempt.good, *attempt.named, attempt.newest]):
            if release and (sighting := self.glance(attempt, release)):
                survey[release] = sighting
        oldest = min(survey, key=order, default=None)
        if oldest and oldest == attempt.bad and survey[oldest].verdict is Verdict.BAD:
            earlier = attempt.series_before(oldest)
            is_worth_a_look = may_be_the_bug(survey[oldest].reason, self._report)
            if earlier and is_worth_a_look and (sighting := self.glance(attempt, earlier)):
                survey[earlier] = sighting
        if not any(map(self._is_reported, survey.values())) and (good := self._only_good(attempt, survey)):
            survey |= self._survey_after(attempt, good)
        return {release: survey[release] for release in sorted(survey, key=order)}

    def _only_good(self, attempt: Attempt, survey: dict[str, Sighting]) -> str | None:
        """Return the release from before the bug, if the report names none that has it."""
        if not attempt.bad:
            return attempt.good
        if attempt.named != (attempt.bad,) or attempt.bad not in survey or survey[attempt.bad].verdict is Verdict.BAD:
            return None
        # A lone version is taken to fail even if nobody says so. In a sentence on a regression, it may be the good one.
        mentions = [release for release in self._report.releases if release.package == attempt.package]
        is_open = bool(mentions) and all(named.in_prose and named.side is not ReportSide.FAILS for named in mentions)
        used_to_work = any(cues.USED_TO_WORK.search(line.text) for line in self._report.lines if not line.fenced)
        return attempt.bad if is_open and used_to_work else None

    def _survey_after(self, attempt: Attempt, good: str) -> dict[str, Sighting]:
        """Run the script in the first release of a few series after `good`, until one gives the reported error."""
        survey = {}
        for release in series_after(good, attempt.published)[:_LATER_SERIES_TRIED]:
            sighting = self.glance(attempt, release)
            if sighting is None:
                break
            survey[release] = sighting
            judged = [seen for seen in survey.values() if seen.verdict is not Verdict.UNTESTABLE]
            if self._is_reported(sighting) or len(judged) == _LATER_SERIES_RUN:
                break
        return survey

    def _is_reported(self, sighting: Sighting) -> bool:
        return sighting.verdict is Verdict.BAD and is_reported(sighting.reason, self._report)

    def confirm(self, measurement: Measurement, attempt: Attempt) -> Measurement:
        """Confirm the results of `attempt`'s survey that the reply will state, and return the measurement with them."""
        survey = dict(measurement.survey)
        stated = _stated(measurement)
        # Beside a search the reply may say that the newest passes, which one run does not show of such a failure.
        if measurement.options and self.comes_and_goes and attempt.newest in measurement.passing:
            stated.append(attempt.newest)
        for release in stated:
            if (attempt, release) in self._confirmed:
                continue
            self._confirmed.add((attempt, release))
            if survey[release].verdict is Verdict.GOOD and not self._has_time():
                continue
            # This runs even without time, since the log may already hold all that it needs.
            options = _in_one_release(attempt, release)
            if attempt.caught and (survey[release].verdict is Verdict.GOOD or survey[release].is_printed):
                options = replace(options, match=attempt.caught)
            result = self._run_in(attempt, options)
            if result.fails_only_lean and result.answer["status"] == "inconclusive":
                survey[release] = Sighting(Verdict.UNTESTABLE, "its failure was not confirmed in a full environment")
            else:
                survey[release] = _sighting(result)
            self._sightings[attempt, release] = survey[release]
        return replace(measurement, survey=survey)

    def glance(self, attempt: Attempt, release: str) -> Sighting | None:
        """Run the script in one release, unless it has run there. None if there is no time for that."""
        if (attempt, release) not in self._sightings and self._has_time():
            is_repeated = self.comes_and_goes and release == attempt.bad
            options = replace(_in_one_release(attempt, release), only_steers=True, trusts_one_pass=not is_repeated)
            if attempt.caught:
                self._sightings[attempt, release] = self._glance_at_output(attempt, options)
            else:
                self._sightings[attempt, release] = _sighting(self._run_in(attempt, options))
        return self._sightings.get((attempt, release))

    def result_of(self, attempt: Attempt, release: str) -> SearchResult:
        """Return the last result of a release that has been looked at."""
        return self._results[attempt.script, attempt.spec(release), attempt.packages]

    def _glance_at_output(self, attempt: Attempt, options: Reproduction) -> Sighting:
        """Run a script that catches errors, and if it passes, look for the reported error in that same run's output.

        `--match` comes second, since under it any other failure would be untestable, and be tried in other ways.
        """
        sighting = _sighting(self._run_in(attempt, replace(options, trusts_one_pass=True)))
        if sighting.verdict is not Verdict.GOOD:
            return sighting
        return _sighting(self._run_in(attempt, replace(options, match=attempt.caught, rereads_output=True)))

    def _run_in(self, attempt: Attempt, options: Reproduction) -> SearchResult:
        """Run the script in the one release of `options`, and take note if it fails there only in some runs."""
        result = self._search(attempt.script, options)
        self._results[attempt.script, options.torch, options.packages] = result
        if 0 < (result.answer["failure_rate"] or 0) < 1:
            self.comes_and_goes = True
        return result


def _in_one_release(attempt: Attempt, release: str) -> Reproduction:
    """Return the options that only look how the script ends in a release."""
    return Reproduction(torch=attempt.spec(release), packages=attempt.packages, match=attempt.match, is_a_glance=True)


def _stated(measurement: Measurement) -> list[str]:
    """Return the releases of which the reply will state what the survey saw, where a full environment may differ.

    Beside a search, those are a failure of the newest and of the one said to work. Without one they are all failures,
    and a pass of the release said to fail: the bug may be rare, or need what a lean environment lacks.
    """
    attempt = measurement.attempt
    failing = [release for release, sighting in measurement.survey.items() if sighting.verdict is Verdict.BAD]
    if measurement.options:
        return [release for release in failing if release in (attempt.good, attempt.newest)]
    return [*(release for release in measurement.passing if release == attempt.bad), *failing]


def _sighting(result: SearchResult) -> Sighting:
    """Read the answer of a search in one release."""
    answer = result.answer
    if answer["status"] == "never-fails":
        return Sighting(Verdict.GOOD)
    if answer["signature"] and (answer["status"] == "always-fails" or answer["failure_rate"]):
        return Sighting(Verdict.BAD, answer["signature"])
    reasons = [row.reason for row in result.rows if row.reason]
    reason = answer["signature"] or next(iter(reasons), answer["error"] or result.headline)
    return Sighting(Verdict.UNTESTABLE, _PREFACE.sub("", reason))
