"""What a reader must know before trusting the answer."""

import math
from collections.abc import Iterator

from torchbisect.evidence.hangs import longest_wait
from torchbisect.evidence.matching import is_cut
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.conclusion import Conclusion
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.words import listed
from torchbisect.model.counting import counted
from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Variant
from torchbisect.pytorch.causes.trials import stated_cause

_COMMON_RATE = 0.2
_MOST_NAMED = 8
_PARTIAL_RECOVERY = 1.5


def notes(conclusion: Conclusion) -> list[str]:
    of_stages = [note for part in conclusion.parts for note in part.notes]
    kinds = (_locks, _wording, _suite, _rates, _metric, _outputs, _known_cause, _manner)
    of_evidence = [note for kind in kinds for note in kind(conclusion)]
    return list(dict.fromkeys([*conclusion.question.notes, *conclusion.log_notes, *of_stages, *of_evidence]))


def _locks(conclusion: Conclusion) -> Iterator[str]:
    for combination in (conclusion.boundary and conclusion.boundary.good, conclusion.failing):
        if combination in conclusion.samples.locks:
            yield from conclusion.samples.locks[combination].notes


def _suite(conclusion: Conclusion) -> Iterator[str]:
    tests = [name for name, _ in conclusion.evidence.bug.tests]
    if not tests or conclusion.example is None:
        return
    failed = [check.name for check in conclusion.example.outcome.checks if check.ending is Ending.RAISED]
    if own := [name for name in failed if name in tests]:
        yield f"The bug is the failure of {listed(own)}."
    if (later := [name for name in tests if name not in failed]) and own:
        yield f"At the bad end there is more that fails, and broke later: {listed(later)}. Bisect that alone."
    if others := [name for name in failed if name not in tests]:
        yield f"Not counted, since it is not known to pass at the good end and fail at the bad one: {listed(others)}."


def _wording(conclusion: Conclusion) -> Iterator[str]:
    evidence, named, summary = conclusion.evidence, conclusion.findings.named, conclusion.summary
    if summary is None:
        return
    bug, here = evidence.bug.signature, evidence.bug.failure(summary)
    if bug and here and not evidence.bug.tests[1:] and (bug.kind, bug.message) != (here.kind, here.message):
        yield f"The bad end words it differently: {bug}. If that is another bug, tell them apart with --match."
    for step, event in ((conclusion.boundary, "broke"), (conclusion.fix, "was fixed")):
        if step and (doubtful := [one for one in step.gap if evidence.tally(Variant(one)).doubtful]):
            beyond = [*step.gap, step.good][step.gap.index(doubtful[-1]) + 1]
            instead = named(doubtful[0] if event == "broke" else beyond or step.bad, step.axis)
            yield (
                f"{named(doubtful[0], step.axis)} fails at the same place in other words: "
                f"{evidence.tally(Variant(doubtful[0])).reason}. If that is the same bug, it {event} in {instead}. "
                "--match settles which failures count."
            )
    if reference := evidence.bug.reference:
        if drifts := reference.drifts(summary.stdout):
            most = max(drifts, key=lambda drift: drift.size)
            others = f" Of the {len(drifts)} that differ, the largest change is {most}." * (most != drifts[0])
            yield f"The first value that differs is {drifts[0]}.{others or ' None differs more.' * (len(drifts) > 1)}"
        at_the_end = (reference.difference(one.stdout) for _, one in conclusion.samples.seen(conclusion.main.bad_end))
        if (theirs := next(filter(None, at_the_end), None)) and theirs != reference.difference(summary.stdout):
            yield f"This is the first change. At the bad end, {theirs}; --rtol and --atol look past a small one."
    if conclusion.example and conclusion.example.outcome.ending is Ending.TIMED_OUT:
        failing = Variant(conclusion.example.trial.combination)
        if conclusion.status is not Status.INCONCLUSIVE:
            yield f"A hang here means no end within {longest_wait(conclusion.samples, failing):g} s."


def _rates(conclusion: Conclusion) -> Iterator[str]:
    if split := conclusion.disagreement:
        where = conclusion.findings.named(split.combination, conclusion.main.line.axis)
        yield (
            f"Two machines disagree: {where} fails {split.failures} of {split.failures} on one ({split.failing.cpu}), "
            f"and passes {split.passes} of {split.passes} on another ({split.passing.cpu})."
        )
    elif conclusion.failing and conclusion.evidence.intermittent:
        counts = conclusion.evidence.tally(Variant(conclusion.failing)).every
        sure = f" The confidence is {conclusion.confidence:.4g}." if conclusion.confidence else ""
        yield f"The failure is intermittent: {counts.bad} of {counts.judged} trials where it first fails.{sure}"
    if conclusion.rate_ruled_out is not None:
        rate = f"a failure rate of {math.ceil(conclusion.rate_ruled_out * 100) / 100:.2f} or more"
        if conclusion.status is Status.NEVER_FAILS:
            forks = ", if forked trials can show it" if conclusion.table["forked"].any() else ""
            yield f"This rules out {rate} in what was run{forks}."
        else:
            yield f"The passes on the good side rule out {rate} there."
            if conclusion.confidence is not None and conclusion.confidence < conclusion.question.confidence:
                yield (
                    f"More repeats would take long, so the confidence is only {conclusion.confidence:.2f}. "
                    f"--confidence {conclusion.question.confidence:g} runs them anyway, and --jobs side by side."
                )
            elif conclusion.rate_ruled_out > _COMMON_RATE:
                yield "A rarer failure may have begun earlier. A higher --confidence looks harder for one."


def _metric(conclusion: Conclusion) -> Iterator[str]:
    shift, question = conclusion.shift, conclusion.question
    if shift is None:
        return
    name, how = question.criterion.metric, "by a factor of" if shift.is_ratio else "by"
    yield (
        f"{name} changes {how} {shift.change:.3g} ({question.confidence:.1%} interval "
        f"{shift.low:.3g} to {shift.high:.3g}; Mann-Whitney p = {shift.doubt:.2g})."
    )
    if conclusion.status is Status.NEVER_FAILS:
        yield f"This rules out a rise {how} more than {shift.high:.3g}."
        yield "Only these two were measured, so try an older --good. A change under 10% needs a smaller --rtol."
    for before, after, other in conclusion.evidence.other_shifts(*conclusion.sides) if conclusion.sides else ():
        ends = [conclusion.findings.named(end.combination, conclusion.main.line.axis) for end in (before, after)]
        yield (
            f"This is not the only step: {name} also goes from {other.before:.4g} to {other.after:.4g} between "
            f"{ends[0]} and {ends[1]}. Give those as --good and --bad to place it."
        )
    if shift.is_ratio and conclusion.sides:
        rows, sign = conclusion.table[conclusion.table["stage"] == "search"], 1 if shift.change > 1 else -1
        later = rows[(rows["role"] == "first bad").cummax()].iloc[1:]
        better = (shift.after / later["value"]) ** sign > _PARTIAL_RECOVERY
        worse = (later["value"] / shift.before) ** sign > _PARTIAL_RECOVERY
        for row in later[better & worse].to_dict("records"):
            yield f"{row['spec']} recovers only in part: {row['value']:.4g}, against {shift.before:.4g} before the bug."


def _outputs(conclusion: Conclusion) -> Iterator[str]:
    criterion, candidates = conclusion.question.criterion, conclusion.main.candidates
    outcomes = [seen.outcome for seen in conclusion.samples.observations.values()]
    if (reference := conclusion.evidence.bug.reference) and reference.noisy_lines:
        lines = ", ".join(map(str, reference.noisy_lines[:_MOST_NAMED]))
        yield f"Values on output line {lines} differ between two runs at the good end. That is noise, and was ignored."
    if reference and any(outcome.truncated and outcome.whole_stdout is None for outcome in outcomes):
        yield "The output is too long to keep whole, so only its start and its end were compared."
    if criterion.match and any(o.ending is Ending.PASSED and is_cut(o) and not o.searched_for for o in outcomes):
        yield "The output is too long to keep whole, and --match may have missed its middle. Print less."
    if conclusion.status is Status.NEVER_FAILS and not reference and not criterion.metric:
        passing = [conclusion.samples.seen(candidates.at(position)) for position in candidates.having(Verdict.GOOD)]
        new, old = ({s.outcome.stdout for s, _ in passing[end] if s.outcome.ending is Ending.PASSED} for end in (0, -1))
        if len(new) == len(old) == 1 and new != old:
            yield "Both ends pass but print different things. --compare finds where that changed."


def _known_cause(conclusion: Conclusion) -> Iterator[str]:
    if not conclusion.example or conclusion.example.outcome.ending not in (Ending.RAISED, Ending.CRASHED):
        return
    if cause := stated_cause(conclusion.example.outcome, conclusion.example.attestation):
        yield f"A known cause fits this error (not measured): {cause.message} {cause.fix} Source: {cause.source}."


def _manner(conclusion: Conclusion) -> Iterator[str]:
    evidence, samples, lean = conclusion.evidence, conclusion.samples, int(conclusion.trials["lean"].sum())
    if lean and evidence.shortcuts.lean_dropped:
        yield f"Lean environments did not prove true to the full ones, which sets aside {counted(lean, 'trial')}."
    elif lean:
        if conclusion.question.trust_lean:
            how = ", as --lean allows"
        elif conclusion.status is Status.NEVER_FAILS:
            how = ". Those can hide a crash; --no-lean runs full ones"
        else:
            confirmed = conclusion.failing and evidence.tally(Variant(conclusion.failing)).confirming.bad
            how = ", and the failure was confirmed in a full one" if confirmed else ""
        yield f"{counted(lean, 'trial')} ran in lean environments, without the GPU's code{how}."
    if evidence.shortcuts.forks.contradicted:
        yield "Forked and fresh trials disagree, so only fresh ones count."
    if any(hardware.gpu for hardware in conclusion.question.hardware):
        if samples.observations and not samples.used_gpu:
            yield "The scenario had a GPU, and never used it. This says nothing about what it does on one."
    elif samples.scenario.uses_cuda:
        yield "The scenario can use a GPU, and had none. This says nothing about what it does on one."
