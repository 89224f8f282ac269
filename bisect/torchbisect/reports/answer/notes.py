"""What a reader must know before trusting the answer."""

from collections.abc import Iterator

from torchbisect.analysis.findings import Findings
from torchbisect.analysis.lines import Status
from torchbisect.analysis.metric_scale import MetricScale
from torchbisect.inference.outputs import GAP
from torchbisect.inference.signature import signature_of
from torchbisect.inference.tally import Verdict
from torchbisect.model.counting import counted
from torchbisect.model.outcome import Ending
from torchbisect.reports.answer.verdict import named

_MOST_NAMED = 8
_PARTIAL_RECOVERY = 1.5
_DOES = {Verdict.GOOD: "passes", Verdict.BAD: "fails the same way", Verdict.UNTESTABLE: "is untestable"}


def notes(findings: Findings) -> list[str]:
    parts = (_wording, _rates, _metric, _outputs, _coverage, _hints, _attribution, _manner)
    return list(dict.fromkeys(note for part in parts for note in part(findings)))


def _wording(findings: Findings) -> Iterator[str]:
    main, hidden = findings.inquest.main, findings.hidden
    if hidden and findings.status is not Status.ALWAYS_FAILS:
        yield f"The status may hide an earlier fault: {hidden.shown_by} shows {hidden.signature}. {hidden.assertion}"
    bad_end, evidence = main.failing(), main.survey.scale.evidence
    if bad_end is None or findings.example is None:
        return
    bug, here = main.survey.scale.judge.bug, signature_of(findings.example.outcome)
    if bug and here and str(bug) != str(here):
        yield f"The bad end words it differently: {bug}. If that is another bug, tell them apart with --match."
    if (reference := main.survey.scale.judge.reference) and (sample := evidence.sample(bad_end)):
        theirs = next(filter(None, (reference.difference(sight.stdout) for sight in sample.sights)), None)
        if theirs and theirs != reference.difference(findings.example.outcome.stdout):
            yield f"This is the first change. At the bad end, {theirs}; a larger --rtol looks past a small one."


def _rates(findings: Findings) -> Iterator[str]:
    scale = findings.inquest.scale
    if findings.failing and scale.intermittent:
        counts = scale.tally(findings.failing).every
        sure = f" The confidence is {findings.confidence:.4g}." if findings.confidence else ""
        yield f"The failure is intermittent: {counts.bad} of {counts.judged} trials where it first fails.{sure}"
    if findings.rate_ruled_out is not None:
        forks = ", if forked trials can show it" if findings.table["forked"].any() else ""
        yield f"This rules out a failure rate of {findings.rate_ruled_out:.2f} or more in what was run{forks}."


def _metric(findings: Findings) -> Iterator[str]:
    shift, scale = findings.shift, findings.inquest.scale
    if shift is None or not isinstance(scale, MetricScale):
        return
    how = "by a factor of" if shift.is_ratio else "by"
    yield (
        f"{scale.question.criterion.metric} changes {how} {shift.change:.3g} ({scale.question.confidence:.1%} interval "
        f"{shift.low:.3g} to {shift.high:.3g}; Mann-Whitney p = {shift.doubt:.2g})."
    )
    if findings.status is Status.NEVER_FAILS:
        yield "Only these two were measured, so try an older --good. A change under 10% needs a smaller --rtol."
    rows = findings.table[findings.table["stage"] == "search"].reset_index(drop=True)
    first = rows.index[rows["role"] == "first bad"]
    if shift.is_ratio and len(first):
        sign = 1 if shift.change > 1 else -1
        later = rows.iloc[first[0] + 1 :]
        better = (shift.after / later["value"]) ** sign > _PARTIAL_RECOVERY
        worse = (later["value"] / shift.before) ** sign > _PARTIAL_RECOVERY
        for row in later[better & worse].to_dict("records"):
            yield f"{row['spec']} recovers only in part: {row['value']:.4g}, against {shift.before:.4g} before the bug."


def _outputs(findings: Findings) -> Iterator[str]:
    survey = findings.inquest.main.survey
    scale = survey.scale
    if (reference := scale.judge.reference) and reference.noisy_lines:
        lines = ", ".join(map(str, reference.noisy_lines[:_MOST_NAMED]))
        yield f"Values on output line {lines} differ between two runs at the good end. That is noise, and was ignored."
    if reference and any(seen.outcome.truncated for seen in scale.evidence.observations.values()):
        yield "The output is too long to keep whole, so only its start and its end were compared."
    if scale.question.criterion.match:
        passed = (seen.outcome for seen in scale.evidence.observations.values() if seen.outcome.ending is Ending.PASSED)
        if any(outcome.truncated or GAP.search(outcome.stderr) for outcome in passed):
            yield "The output is too long to keep whole, and --match may have missed its middle. Print less."
    if findings.status is Status.NEVER_FAILS and not reference and not isinstance(scale, MetricScale):
        samples = (scale.evidence.sample(survey.at(position)) for position in survey.having(Verdict.GOOD))
        printed = [
            {seen.outcome.stdout for seen, _ in sample.observations if seen.outcome.ending is Ending.PASSED}
            for sample in samples
            if sample
        ]
        if len(printed[0]) == len(printed[-1]) == 1 and printed[0] != printed[-1]:
            yield "Both ends pass but print different things. --compare finds where that changed."


def _coverage(findings: Findings) -> Iterator[str]:
    main = findings.inquest.main
    track = main.survey.track
    if findings.status in {Status.NEVER_FAILS, Status.ALWAYS_FAILS} and not isinstance(main.survey.scale, MetricScale):
        unrun = [track.line.candidates[p].value(track.line.axis) for p in main.survey.unrun([*range(track.last + 1)])]
        more = f" and {len(unrun) - _MOST_NAMED} more" if len(unrun) > _MOST_NAMED else ""
        if unrun:
            yield f"Not run: {', '.join(map(str, unrun[:_MOST_NAMED]))}{more}."
        if untestable := len(main.survey.having(Verdict.UNTESTABLE)):
            yield f"{untestable} of the candidates are untestable, so this says nothing about them."
        if not track.last and not findings.inquest.others:
            yield "There is one combination, so there was nothing to bisect. --good names another."
        if findings.inquest.others:
            yield "The open axes were searched one at a time. `bisect matrix` runs every combination."
    if findings.status is Status.INCONCLUSIVE and main.boundary and main.anchor is not None:
        passing = [position for position in main.survey.having(Verdict.GOOD) if position < main.boundary.last_bad]
        bad = named(findings, main.survey.at(main.boundary.last_bad), track.line.axis)
        good = f", and {named(findings, main.survey.at(passing[0]), track.line.axis)} has not" if passing else ""
        yield f"So far, {bad} has failed{good}."
    if findings.status is Status.FOUND and main.fix and not main.fix.settled:
        yield "The search for a fix did not finish."
    if main.fix_step() and not findings.fix:
        yield "Later releases pass, but with other packages than the bad end's, so no fix is claimed."
    if findings.fix and findings.fix.gap:
        yield "The releases just before the fix are untestable, so it may lie among them."
    if findings.example and findings.example.outcome.ending is Ending.TIMED_OUT:
        limit = main.survey.scale.evidence.scenario.timeout
        yield f"A hang here means no end within {limit:g} s. If the scenario is merely slow, raise --timeout."


def _hints(findings: Findings) -> Iterator[str]:
    if isinstance(findings.inquest.scale, MetricScale) and findings.status is not Status.FOUND:
        return
    for reading in (findings.inquest.main, *findings.inquest.others):
        survey, line = reading.survey, reading.survey.track.line
        for position, hint, expected in ((line.good, "good", Verdict.GOOD), (line.bad, "bad", Verdict.BAD)):
            verdict = None if position is None else survey.tally(position).verdict
            if position is not None and verdict and verdict is not expected and len(line.candidates) > 1:
                does = _DOES[verdict]
                yield f"The {hint} hint, {named(findings, survey.at(position), line.axis)}, {does}."


def _attribution(findings: Findings) -> Iterator[str]:
    pair, attribution, boundary = findings.inquest.pair, findings.inquest.attribution, findings.boundary
    axis = findings.inquest.main.survey.track.line.axis
    if pair and attribution:
        if not attribution.claim.holds:
            yield f"The search for the culprit did not finish. {attribution.claim.objection}".strip()
        for name, reason in attribution.inseparable:
            yield f"{name} could not be separated: without its change, the combination is untestable ({reason})."
        if pair.bound and ("torch" in attribution.guilty or not attribution.guilty):
            yield f"Not separated, as they can only move with torch: {', '.join(pair.bound)}."
    elif boundary and boundary.good and boundary.good.python != boundary.bad.python and axis != "python":
        yield "Python changes at the boundary too, and was not tested apart."
    for combination in (boundary.good, boundary.bad) if boundary else (findings.failing,):
        lock = findings.inquest.scale.evidence.locks.get(combination) if combination else None
        yield from lock.notes if lock else ()


def _manner(findings: Findings) -> Iterator[str]:
    scale = findings.inquest.scale
    lean = sum(seen.trial.lean for seen in scale.evidence.observations.values())
    if lean and scale.scouts.lean_dropped:
        yield f"Lean environments did not prove true to the full ones, which sets aside {counted(lean, 'trial')}."
    elif lean:
        full = "as --lean allows" if scale.question.trust_lean else "and the answer was confirmed in full ones"
        yield f"{counted(lean, 'trial')} ran in lean environments, without the NVIDIA libraries, {full}."
    if scale.scouts.forks.contradicted:
        yield "Forked and fresh trials disagree, so only fresh ones count."
    if scale.evidence.scenario.uses_cuda and not any(hardware.gpu for hardware in scale.question.hardware):
        yield "The scenario can use a GPU, and had none. This says nothing about what it does on one."
