"""Implements `bisect triage`, which reads a bug report, checks it, and drafts a reply.

The catalog knows what the package indexes offer. A `Case` is the report with what torch's published wheels prove about
it, such as the fingerprint: the releases whose source matches the traceback. A reproduction is the `bisect run` command
that comes nearest to the reported environments. An attempt is one of the report's scripts, with the releases to run it
in.
"""

import dataclasses
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchbisect.api.signatures import taking
from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.store.store import store_root
from torchbisect.model.combination import Combination, Source
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.options import IndexOptions, RunOptions, TriageOptions
from torchbisect.model.progress import Progress
from torchbisect.model.versions import is_prerelease, major
from torchbisect.programs.github import ISSUE_ADDRESS, fetch_issue
from torchbisect.readers.report.issue import text_of_issue
from torchbisect.readers.report.reading import read_report
from torchbisect.readers.text import decode, read_text
from torchbisect.runtimes.gpus import choose_gpus
from torchbisect.triage.attempts import plan_attempts
from torchbisect.triage.case import Case
from torchbisect.triage.dependencies import Metadata
from torchbisect.triage.diagnosis import Triage, diagnose
from torchbisect.triage.fingerprint import fingerprint
from torchbisect.triage.measurement import Measurement
from torchbisect.triage.measuring import Measurer
from torchbisect.triage.missing import find_missing
from torchbisect.triage.optional_packages import OptionalPackages
from torchbisect.triage.published import Published, releases_in
from torchbisect.triage.reproduction import Reproduction, nearest_reproduction

_LIMIT_MB = 50
_LIMIT = _LIMIT_MB * 10**6
"""The largest bug report that is read, in bytes."""
_DEFAULT_BUDGET = "20m"
_ENDS = {"good", "bad", "torch"}
_CRITERIA = {"match", "compare", "metric"}
"""With an option of either set, the user has said what to search for, and the report's releases are not tried first."""


@taking(TriageOptions)
def triage(options: TriageOptions) -> Triage:
    """Read a bug report, check it, and draft a reply.

    `report` is a file, an issue's address, or `-` for standard input. With `run`, the report's script is shown to
    `progress`, and then bisected in a sandbox.
    """
    _refuse_idle_options(options)
    progress = options.progress or Progress()
    report = read_report(_read_text(options))
    catalog = Catalog(options.indexes, store_root() / "catalog", progress)
    # If the error says that a name is missing, `find_missing` looks up the releases that have it.
    case = Case(report, fingerprint(report.frames, catalog), find_missing(report, catalog)).with_guess_corrected()

    # For the suggested command, values that were read from loose wording are good enough.
    probable = case.probable
    torches: tuple[TorchRelease, ...] = ()
    if probable.torches or report.releases or options.run:
        torches = _releases(catalog)
    # A function that lists the releases of a package.
    published = functools.cache(functools.partial(releases_in, catalog))
    # A report's words may suggest PyTorch's own indexes, but only the user opens them.
    # `variants` allows the builds that only those indexes have, such as `2.5.1+cu118`.
    variants = not options.run or "pytorch" in options.index
    reproduction = nearest_reproduction(probable, torches, published, catalog.metadata, variants=variants)
    if not options.run:
        return diagnose(case, reproduction)
    if not report.scripts:
        progress.say("The report has no script to run.")
        return diagnose(case, reproduction)
    return diagnose(case, reproduction, _measure(options, case, reproduction, torches, published, catalog.metadata))


def _refuse_idle_options(options: TriageOptions) -> None:
    """Refuse an option of the search if there is to be none."""
    always_used = {declared.flag for declared in IndexOptions.declared()}  # Checking a report asks the indexes too.
    for member, flag, _ in options.declared():
        if not options.run and member.name in options.given() and flag not in always_used:
            raise InputError(f"{flag} goes with --run.")


def _measure(
    options: TriageOptions,
    case: Case,
    reproduction: Reproduction,
    torches: Sequence[TorchRelease],
    published: Published,
    metadata: Metadata,
) -> Measurement:
    """Run the report's script in the releases that it names, and bisect what that shows."""
    from torchbisect.api.report_searches import ReportSearches  # Imported late: it is slow to load.

    has_gpu = bool(choose_gpus(options.device))
    may_invert = not options.given().keys() & _CRITERIA  # With one of those, the user has said what a failure is.
    attempts = plan_attempts(case, torches, published, metadata, has_gpu=has_gpu, may_invert=may_invert)
    if not attempts:
        raise MachineryError("The script cannot be run, since no index lists the releases to run it in.")
    searches = ReportSearches(_run_options(options))
    typed = options.given().keys()
    if typed & (_ENDS | _CRITERIA):
        # The user has said what to search for, so run that one search, with their options replacing the suggested ones
        # of the same set. The remarks are dropped: they tell which of the report's versions cannot be installed.
        # So are the attempt's torch and packages, which this search does not take.
        attempt = replace(attempts[0], remarks=(), rest=Combination(""), packages=reproduction.packages)
        if typed & _ENDS:
            reproduction = replace(reproduction, good=None, bad=None, torch=None, compare=False)
        if typed & _CRITERIA:
            reproduction = replace(reproduction, match=None, compare=False)
        reproduction = replace(reproduction, **{name: getattr(options, name) for name in typed & (_ENDS | _CRITERIA)})
        # The empty dict stands for the results in the report's own releases, which were not tried.
        measurement = Measurement(attempt, {}, reproduction, searches.search(attempt.script, reproduction))
    else:
        optional = OptionalPackages(case.report, published, metadata)
        newest_torch = next((torch.version for torch in reversed(torches) if torch.pythons and not torch.yanked), "")
        measurer = Measurer(case.report, searches.search, searches.has_time, optional, newest_torch)
        measurement = measurer.measure(attempts)
    if searches.refusal:
        raise searches.refusal
    return measurement


def _run_options(options: TriageOptions) -> RunOptions:
    """Return the options that `bisect run` takes, with triage's own defaults."""
    name = re.sub(r"[^\w.-]", "_", Path(options.report).stem)
    shared = {member.name: getattr(options, member.name) for member in dataclasses.fields(options)}
    del shared["report"], shared["run"]
    shared["results"] = options.results or Path("results", "runs", f"triage-{name}")
    shared["budget"] = options.budget or _DEFAULT_BUDGET
    return RunOptions(None, **shared)


def _read_text(options: TriageOptions) -> str:
    """Read a report from its file, its issue, or standard input. An issue's JSON becomes its text."""
    name = os.fspath(options.report)
    issue = ISSUE_ADDRESS.fullmatch(name)
    if issue and options.offline:
        raise InputError("An issue's address cannot be read with --offline. Save its text in a file.")
    if issue:
        name = "The issue"
        text = decode(fetch_issue(issue["address"]), name)
    elif name.startswith(("http://", "https://")):
        raise InputError("Only an issue's address can be read, as in https://HOST/OWNER/PROJECT/issues/123.")
    elif name == "-":
        name = "Standard input"
        data = sys.stdin.buffer.read(_LIMIT + 1) if sys.stdin else b""
        if len(data) > _LIMIT:
            raise InputError(f"{name} is larger than the limit of {_LIMIT_MB} MB.")
        text = decode(data, name)
    else:
        text = read_text(options.report, _LIMIT)
    text = text_of_issue(text, name)
    if not text.strip():
        raise InputError(f"{name} is empty. Give the text of a bug report.")
    return text


def _releases(catalog: Catalog) -> tuple[TorchRelease, ...]:
    """List PyPI's final releases of torch from 1.0 on, yanked ones too, or none if the index cannot be reached."""
    try:
        releases = catalog.all_releases(Source.PIP, nvidia=False)
    except MachineryError as error:
        catalog.progress.say(f"{error} The suggested command is not checked against the releases that exist.")
        return ()
    return tuple(release for release in releases if not is_prerelease(release.version) and major(release.version) > 0)
