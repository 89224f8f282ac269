"""Finds the known causes that fit a bug report, with the report's lines that are evidence for each.

A value is certain if the report states it plainly, and probable if it was read from looser wording. A fit is one known
cause with its score. A line's prominence says whether it is part of the error, of a warning, or only of the text.

A cause's conditions, such as a range of torch, are in its fit's `met`, `against` or `unknown`. A fit is `stated` if the
error's own words name that cause. A cause's `checks` are the ids of the findings that speak for it, and its `errors`
are messages that other causes give too. The topic `changes` has the causes that blame a change in a release.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from torchbisect.model.counting import listed
from torchbisect.pytorch.causes.ranking import Fit, Passage, Prominence, Symptoms, rank
from torchbisect.pytorch.causes.table import known_causes
from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import INDIRECT, BugReport, Field, ReportLine, ReportStatement
from torchbisect.readers.report.tracebacks import is_chained, with_module
from torchbisect.triage.case import Case
from torchbisect.triage.checks import check
from torchbisect.triage.counterevidence import lines_against
from torchbisect.triage.findings import FindingKind, TriageFinding, cite

_MESSAGE_LINES = 8
"""The most lines that one error or warning is taken to have."""
_MISTAKES = ("scripts", "processes")
"""The topics whose causes are mistakes of a script's author."""
_STARTS_PROCESSES = re.compile(r"DataLoader|multiprocessing|distributed|DataParallel|Trainer|Accelerator")
_WARNING = re.compile(r"Warning:|\bWARNING\b")
# An empty line, a traceback or a warning: what ends the message before it.
_NEXT_MESSAGE = re.compile(r"$|Traceback|File \"|.{0,400}Warning:")
# A known cause may apply only under conditions, such as a range of torch. These are keyed by the condition's name.
_BUILD_CONDITIONS = {"torch": Field.TORCH, "cuda": Field.CUDA, "installer": Field.SOURCE}
"""The field of a report that gives the value for each condition on torch's build."""
_CONDITION_NAMES = {"cuda": "CUDA version", "capability": "GPU", "installer": "installer", "os": "operating system"}
"""What a reply calls each condition. Any other is a package's version."""


def rank_causes(certain: Case, checked: Sequence[TriageFinding]) -> list[TriageFinding]:
    """Return the causes that fit, the likeliest first. `checked` are the findings of the checks on `certain`.

    Probable values count towards the rank, and never towards certainty.
    """
    case = certain.probable
    # The checks are run again with the probable values, which may show more.
    suspicions = [*checked, *check(case)]
    statements = _statements_by_condition(case)
    values = {key: [statement.value for statement in stated] for key, stated in statements.items()}
    values["torch"] = list(case.torches)
    values["capability"] = list(case.capabilities)
    suspected = [finding.id for finding in suspicions]
    # The finding `two-releases` says that the report compares a release that works with one that does not.
    excluded = _mistakes_not_made(case) if "two-releases" in suspected else ()
    fits = rank(Symptoms(list(_passages(case.report)), values, suspected, excluded))

    # That something changed is no news beside a cause which says what.
    if fits and fits[0].cause.topic == "changes":
        fits = [fit for fit in fits if fit is fits[0] or fit.id != "regression"]

    lines = {line.number: line for line in case.report.lines}
    findings = []
    for fit in fits:
        evidence = set(cite(*(lines[number] for number in fit.lines)))
        for key in fit.met:
            evidence.update(cite(*statements[key]))
        for suspicion in suspicions:
            if suspicion.id in fit.cause.checks:
                evidence.update(suspicion.evidence)
        contrary = lines_against(fit.cause, case.report)
        evidence.update(cite(*contrary))
        findings.append(
            TriageFinding(
                fit.id,
                FindingKind.CAUSE,
                _message(fit, fails_elsewhere=bool(contrary)),
                evidence=tuple(sorted(evidence, key=lambda citation: citation.line)),
                experiment=fit.cause.experiment,
                source=fit.cause.source,
                fix=fit.cause.fix,
                certain=fit is fits[0] and not contrary and _best_is_certain(fits, checked),
            )
        )
    return findings


def _mistakes_not_made(case: Case) -> list[str]:
    """Return the causes to rule out for a regression: those that blame the script's author.

    A script that works in an earlier release is not wrong in a plain way. The causes about processes stay possible if
    the script starts any. If the report has no script, none is ruled out.
    """
    script = case.report.code
    if not script:
        return []
    mistakes = [name for name, cause in known_causes().items() if cause.topic in _MISTAKES]
    if _STARTS_PROCESSES.search(script):
        return [name for name in mistakes if known_causes()[name].topic != "processes"]
    return mistakes


def explain_a_measurement(causes: Sequence[TriageFinding]) -> list[TriageFinding]:
    """Keep the causes that may stand beside a bug that was reproduced: certain ones that name a release's change.

    The trials ran in new environments, which rules out a fault of the reporter's install or machine.
    """
    return [cause for cause in causes if cause.certain and known_causes()[cause.id].topic == "changes"]


def suspects_system(causes: Sequence[TriageFinding]) -> bool:
    """Tell whether any of these causes puts the fault in the system's CUDA."""
    return any(known_causes()[cause.id].system_cuda for cause in causes)


def _best_is_certain(fits: Sequence[Fit], checked: Sequence[TriageFinding]) -> bool:
    """Tell whether the best fit is certain: the error states it or a check proves it, and no rival scores as high."""
    best, *others = fits
    # It cannot be certain if a condition speaks against it, or if its error has many reasons, as a wrong shape has.
    if not best.can_be_certain or any(other.score >= best.score for other in others):
        return False
    problems = {finding.id for finding in checked if finding.kind is FindingKind.PROBLEM}
    # A cause without `errors` rests on the check alone, which does not show that it led to this failure.
    is_proven = bool(best.cause.errors) and not problems.isdisjoint(best.cause.checks)
    # If another torch ran than the one that was meant, an error that many causes share may come of the mixed install.
    is_mixed = not problems.isdisjoint(known_causes()["wrong-install-runs"].checks)
    return best.stated or (is_proven and not is_mixed)


def _message(fit: Fit, *, fails_elsewhere: bool) -> str:
    """Return a cause's message, with a sentence on the values that speak against it or are not known."""
    if fit.against:
        return f"{fit.cause.message} What you give for the {_named(fit.against, 'and')} speaks against it."
    if fails_elsewhere:
        return f"{fit.cause.message} You say that another release of torch fails too, which speaks against it."
    if fit.unknown and not fit.stated:
        return f"{fit.cause.message} I could not tell the {_named(fit.unknown, 'or')}."
    return fit.cause.message


def _named(conditions: Sequence[str], conjunction: str) -> str:
    """Name conditions in a phrase, such as "CUDA version or GPU"."""
    return listed([_CONDITION_NAMES.get(key, f"{key} version") for key in conditions], conjunction)


def _statements_by_condition(case: Case) -> dict[str, list[ReportStatement]]:
    """Return what the report says about each key of `Symptoms.values`."""
    statements = {package.name: [package] for package in case.setup.all(Field.PACKAGE)}
    facts = {key: case.build_fact(field) for key, field in _BUILD_CONDITIONS.items()}
    facts["os"] = case.setup.fact(Field.OS)
    for key, fact in facts.items():
        statements[key] = [fact] if fact else []
    statements["capability"] = list(case.capabilities.values())
    return statements


def _passages(report: BugReport) -> Iterator[Passage]:
    """Yield each line of the report, marked as part of its error, of another error, of a warning, or of the text.

    The report's `bystanders` are the lines that somebody other than the reporter wrote.
    """
    # An INDIRECT error is a title or a wrapper's message that speaks of the real one, so it counts as part of that.
    main_error_lines = {error.line.number for error in report.errors if error.name == INDIRECT}
    if report.failing.error:
        main_error_lines.add(report.failing.error.line.number)
    prominences = _prominence_of_messages(report, main_error_lines)
    # If the report has no error and describes no other trouble, whatever it quotes, even a warning, is the complaint.
    is_about_all = not report.failing.error and not any(cues.MISBEHAVES.search(line.text) for line in report.lines)
    for line in report.lines:
        text = line.text
        if line.number in main_error_lines:
            text = with_module(report.lines, line)  # Adds the module that an old Python leaves out of an ImportError.
        if is_about_all and line.number not in report.bystanders:
            yield Passage(line.number, text, Prominence.ERROR)
        else:
            yield Passage(line.number, text, prominences.get(line.number, Prominence.TEXT))


def _prominence_of_messages(report: BugReport, main_error_lines: set[int]) -> dict[int, Prominence]:
    """Mark the lines of errors and warnings, by number. A message runs on over the lines after its first."""
    lines = report.lines
    error_lines = {error.line.number for error in report.errors}
    prominences: dict[int, Prominence] = {}
    for index, first in enumerate(lines):
        if first.number in main_error_lines or (first.number not in report.bystanders and is_chained(lines, index)):
            prominence = Prominence.ERROR
        elif _WARNING.search(first.text):
            prominence = Prominence.WARNING
        elif first.number in error_lines:
            prominence = Prominence.OTHER_ERROR
        else:
            continue
        rest = takewhile(_continues_message, lines[index + 1 : index + _MESSAGE_LINES])
        for line in (first, *rest):
            prominences[line.number] = max(prominence, prominences.get(line.number, prominence))
    return prominences


def _continues_message(line: ReportLine) -> bool:
    return not _NEXT_MESSAGE.match(line.text)
