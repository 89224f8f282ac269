"""Writes the part of a reply that tells what running the report's script showed, in Markdown.

The survey is the script's result in each release that the report names, and in the newest.

A verdict is GOOD for a pass and BAD for a failure. The `attempt` is the script with the package whose releases were
varied. A search's `answer` is its JSON, in which `signature` is the error, and `options.compare` says that the search
compared outputs.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.model.combination import ABSENT
from torchbisect.model.counting import listed
from torchbisect.readers.report.statements import BugReport
from torchbisect.reports.scrub import scrubber
from torchbisect.reports.text import escaped, fenced
from torchbisect.triage.changed_output import (
    differs_alike,
    headline_of_a_change,
    is_at_a_good_release,
    may_be_another_change,
)
from torchbisect.triage.doubts import may_be_backwards, shows_another_error
from torchbisect.triage.findings import quoted
from torchbisect.triage.measurement import (
    OUTPUT_MATCHES,
    Measurement,
    NewestApart,
    SearchResult,
    Sighting,
    TriedRelease,
)
from torchbisect.triage.recognising import is_reported

_MOST_DEFINITIONS = 5
_MOST_IMPORT_ERRORS = 2
_LONGEST_REASON = 200
_LONGEST_SCRIPT = 8000
_WARNING = re.compile(r"\w*Warning: .*?(?:\.(?=\s)|$)")
"""A warning's class and its first sentence."""
_NO_MODULE = re.compile(r"No module named '(\w+)'")
_MOST_PACKAGES = 6
_CONFLICT = re.compile(
    r"depends on (?P<needed>(?P<name>[\w.-]+)[<>=!~]\S+) and you require (?P<held>(?P=name)==[\w.+]*\w)"
)
"""The resolver's words for a release that needs another version of a package than the one that is held."""


def measured_blocks(measurement: Measurement, report: BugReport) -> list[str]:
    """Return the paragraphs with which the reply begins."""
    if measurement.result is None:
        return list(_nothing_shown(measurement, report))
    if may_be_backwards(measurement, report):
        return list(_without_taking_sides(measurement, measurement.result))
    return list(_bisected(measurement, measurement.result, report))


def _without_taking_sides(measurement: Measurement, result: SearchResult) -> Iterator[str]:
    """Yield what each release did, and call none of them broken or fixed."""
    yield "Thanks for the report. I ran its script. **I could not tell whether its failure is the bug.**"
    yield _the_failure(measurement, result)
    yield "That may be just what the report asks for. Is it right that the script fails in this way?"
    if result.rows:
        yield _table(result.rows, failure="fails", lean_stands=False)
    yield _how_it_ran(measurement)
    yield from _folded_script(measurement)


def _bisected(measurement: Measurement, result: SearchResult, report: BugReport) -> Iterator[str]:
    """Yield the boundary, the error, the guilty code, the shrunk script and the table."""
    answer = result.answer
    headline = _headline(measurement, result, report)
    yield f"Thanks for the report. I ran its script. **{escaped(scrubber()(headline))}**"
    compares = measurement.compares
    if compares:
        yield "Here a release counts as failing if the script prints something other than it does in the good one."
    if measurement.attempt.is_inverted:
        yield "The report asks for an error, so a release counts as failing if the script ends without one."
    elif answer["signature"]:
        yield _the_failure(measurement, result)
    if may_be_another_change(measurement, report):
        if is_at_a_good_release(measurement, report):
            yield "That change is already in a release that the report calls good, so it is probably not the bug."
        else:
            yield "I could not tell whether that change is the reported one. Is it?"
    elif shows_another_error(measurement, report):
        yield "That may not be the reported error."

    facts = [*_on_the_cause(measurement, answer), *_on_the_good_release(measurement)]
    facts += [_on_the_newest(measurement, result, report), *_on_the_code(answer)]
    facts += [escaped(scrubber()(caveat)) for caveat in result.caveats]
    yield "\n".join(f"- {_with_one_stop(fact)}" for fact in facts)
    # Shrinking may drop the very call that ought to raise, since an inverted script fails without it too.
    snippet = "" if measurement.attempt.is_inverted else result.snippet
    if snippet:
        yield "This much shows it:"
        yield _script(snippet)
    if result.rows:
        # A search that ends without any failure in a full environment has found that the GPU's code does not matter.
        lean_stands = result.fails_only_lean and answer["status"] != "inconclusive"
        yield _table(result.rows, failure="differs" if compares else "**fails**", lean_stands=lean_stands)
    yield _how_it_ran(measurement)
    if not snippet:
        yield from _folded_script(measurement)


def _headline(measurement: Measurement, result: SearchResult, report: BugReport) -> str:
    """Return the search's headline, with the newest release in it if that has the bug and lay beyond the search."""
    if result.answer["status"] == "found" and measurement.compares:
        return headline_of_a_change(measurement, result, report)
    if result.answer["status"] != "found" or not measurement.newest_fails_alike:
        return result.headline
    package = measurement.attempt.package
    newest = f"{package} {measurement.attempt.newest}"
    sentence = result.headline.removesuffix(".")
    if result.answer["fixed_in"]:
        return f"{sentence}, but fails again in {newest}."
    return f"{sentence.partition(f', still fails in {package} ')[0]}, still fails in {newest}."


def _on_the_cause(measurement: Measurement, answer: dict[str, Any]) -> Iterator[str]:
    """Say what the cause is or may be, unless it is the varied package alone. Its dependencies may move with it."""
    package = measurement.attempt.package
    culprits = answer["culprits"] or []
    suspects = answer["suspects"] or []
    inseparable = answer["inseparable"] or []
    if suspects and suspects != [package]:
        yield f"The cause is undecided. It lies among the changes in {_some(suspects, 'and')}."
        return
    # With further bugs, `culprits` has theirs too.
    if culprits and culprits != [package] and not answer["others"]:
        together = " together" if len(culprits) > 1 else ""
        yield f"The cause is the change in {_some(culprits, 'and')}{together}."
    # A definition that was put back and made the script pass has shown where the cause lies.
    if inseparable and not (answer["code"] or {}).get("definitions"):
        yield f"The cause may also be {_some(inseparable, 'or')}, which changed at that point and was not tried apart."


def _some(packages: Sequence[str], conjunction: str) -> str:
    """Name the first few packages, and count the rest."""
    names = [escaped(package) for package in packages]
    if len(names) > _MOST_PACKAGES + 1:
        names[_MOST_PACKAGES:] = [f"{len(names) - _MOST_PACKAGES} other packages"]
    return listed(names, conjunction)


def _with_one_stop(sentence: str) -> str:
    """Drop a sentence's full stop if it ends in a quotation that has its own."""
    return re.sub(r"([.!?] ?`+)\.$", r"\1", sentence)


def _the_failure(measurement: Measurement, result: SearchResult) -> str:
    """Quote the error, or say what a failing release prints."""
    signature = result.answer["signature"]
    if not signature.startswith(OUTPUT_MATCHES):
        return _short(signature)
    if warning := _WARNING.search(result.matching_line):
        return f"A release counts as failing if it prints this warning: {_short(warning[0])}"
    return _with_one_stop(f"A release counts as failing if it {_ending(measurement, signature)}.")


def _ending(measurement: Measurement, signature: str) -> str:
    """Say what a script does that fails with this signature, as in "it stops with `KeyError`"."""
    if not signature.startswith(OUTPUT_MATCHES):
        return f"stops with {_short(signature)}"
    words = signature.removeprefix(OUTPUT_MATCHES)
    if words == measurement.attempt.match:
        return f"prints the warning with the words {_short(words)}"
    return f"prints something that matches {_short(words)}"


def _on_the_good_release(measurement: Measurement) -> Iterator[str]:
    """Say so if the release that is said to work fails here."""
    attempt = measurement.attempt
    verdict, reason = measurement.survey.get(attempt.good or "", Sighting(Verdict.UNTESTABLE))
    if verdict is Verdict.BAD:
        name = escaped(f"{attempt.package} {attempt.good}")
        yield f"{name} is said to work, but here it {_ending(measurement, reason)}."


def _on_the_newest(measurement: Measurement, result: SearchResult, report: BugReport) -> str:
    """Say how the newest release does: by the search's verdict, or else by the survey."""
    attempt = measurement.attempt
    options = measurement.options
    name = escaped(f"The newest release, {attempt.package} {attempt.newest},")
    rows = [row for row in result.rows if row.versions.get(attempt.package) == attempt.newest]
    verdicts = {row.verdict for row in rows}
    if verdicts == {Verdict.BAD}:
        if not measurement.compares:
            return f"{name} fails."
        if differs_alike(attempt, result, attempt.newest):
            return f"{name} shows the same difference."
        return f"{name} prints something else again, which does not tell whether it has the bug."
    if verdicts == {Verdict.GOOD}:
        return f"{name} passes."
    if apart := measurement.newest_apart:
        outcome = _outcome_apart(measurement, apart.sighting, result, report)
        return f"{name} {outcome}. It could not be installed as the others were, so {_how_apart(measurement, apart)}."
    verdict, reason = measurement.survey.get(attempt.newest, Sighting(Verdict.UNTESTABLE))
    if measurement.newest_fails_alike:
        return f"{name} fails in the same way."
    if verdict is Verdict.BAD:
        return f"{name} {_ending(measurement, reason)}."
    # The survey only saw it run to its end, which says nothing of its output or its time.
    if verdict is Verdict.GOOD and options and not options.compare and not options.metric:
        return f"{name} passes."
    reason = next((row.reason for row in rows if row.reason), reason)
    if reason:
        return f"{name} could not be tested: {_obstacle(reason)}."
    if verdict is Verdict.GOOD:
        return f"{name} runs to its end, but was not compared with the good one."
    return f"{name} was not tested for it: the search ended without it."


def _outcome_apart(measurement: Measurement, sighting: Sighting, result: SearchResult, report: BugReport) -> str:
    """Say how the newest release did outside the search. Its failure is the bug only if the error is the same."""
    options = measurement.options
    if sighting.verdict is Verdict.UNTESTABLE:
        return f"could not be tested: {_obstacle(sighting.reason)}"
    if sighting.verdict is Verdict.GOOD:
        if options and (options.compare or options.metric):
            return "runs to its end, but was not compared with the good one"
        return "passes"
    signature = result.answer["signature"]
    if sighting.reason == signature:
        return "fails in the same way"
    if signature and is_reported(signature, report) and is_reported(sighting.reason, report):
        return _ending(measurement, sighting.reason)
    return f"{_ending(measurement, sighting.reason)}, which does not tell whether it has the bug"


def _how_apart(measurement: Measurement, apart: NewestApart) -> str:
    """Say what the newest release ran with, as in "I ran it with torch 2.7.1 and Python 3.12"."""
    around = []
    for axis, name in (("torch", "torch"), ("python", "Python")):
        if axis != apart.attempt.package and apart.versions.get(axis, ABSENT) not in ("", ABSENT):
            around.append(escaped(f"{name} {apart.versions[axis]}"))
    held = measurement.attempt
    unpinned = [package for package in apart.attempt.packages if package not in held.packages]
    unpinned += [package for package, _ in held.rest.packages if not apart.attempt.rest.value(package)]
    around += [f"an unpinned {quoted(package)}" for package in unpinned]
    if held.rest.dated:
        around.append("today's dependencies")
    return f"I ran it with {listed(around or ['other versions'])}"


def _obstacle(reason: str) -> str:
    """Say in a few words why a release is untestable."""
    if conflict := _CONFLICT.search(reason):
        return f"it needs {_short(conflict['needed'])}, and I ran the script with {_short(conflict['held'])}"
    return _short(reason)


def _on_the_code(answer: dict[str, Any]) -> Iterator[str]:
    """Name the guilty functions or operator, and the switches that help."""
    guilty = answer["code"] or {}
    definitions = guilty.get("definitions") or []
    if definitions:
        names = [quoted(name) for name in definitions[:_MOST_DEFINITIONS]]
        if len(definitions) > _MOST_DEFINITIONS:
            names.append(f"{len(definitions) - _MOST_DEFINITIONS} more")
        yield f"It passes with {listed(names)} as in the good release."
    elif guilty.get("operator"):
        yield f"The operator is {quoted(guilty['operator'])}."
    if answer["workarounds"]:
        yield f"It passes with {listed([quoted(name) for name in answer['workarounds']], 'or')}."


def _table(rows: Sequence[TriedRelease], failure: str, *, lean_stands: bool) -> str:
    """Lay out the first and the last of each run of releases with one verdict. `failure` is the word for a BAD one.

    Unless `lean_stands`, a failure that only lean trials have shown is marked as such.
    """
    axes = list(dict.fromkeys(axis for row in rows for axis in row.versions))
    results = {Verdict.GOOD: "passes", Verdict.BAD: failure, Verdict.UNTESTABLE: "cannot be tested"}
    table = [[*axes, "result", "runs"]]
    for index, row in enumerate(rows):
        neighbours = {other.verdict for other in rows[max(index - 1, 0) : index + 2]}
        if index in (0, len(rows) - 1) or len(neighbours) > 1:
            versions = [escaped(row.versions.get(axis, "")) for axis in axes]
            is_unconfirmed = row.verdict is Verdict.BAD and row.is_lean and not lean_stands
            mark = " (seen only in a build without the GPU's code)" if is_unconfirmed else ""
            table.append([*versions, results[row.verdict] + mark, str(row.runs)])
    return _markdown_table(table)


def _nothing_shown(measurement: Measurement, report: BugReport) -> Iterator[str]:
    """Yield what each release did with a script that showed no bug to search for."""
    attempt = measurement.attempt
    survey = dict(measurement.survey)
    if measurement.newest_apart:
        survey[attempt.newest] = measurement.newest_apart.sighting
    verdicts = {sighting.verdict for sighting in survey.values()}
    if measurement.is_cut_short:
        outcome = "The time ran out before it showed the bug."
    elif module := _missing_everywhere(measurement):
        outcome = f"It needs the module {quoted(module)}, which I did not install."
    elif attempt.is_inverted:
        outcome = "I did not see it end without an error here."
    elif Verdict.GOOD not in verdicts:
        outcome = "It ran to its end in no release here, and I did not recognise the bug."
    elif report.failing.error or report.probable.error:
        outcome = "It did not give the reported error here."
    else:
        outcome = "I could not tell the bug from what it did here."
    yield f"Thanks for the report. I tried to run its script. **{outcome}**"

    table = [[attempt.package, "result"]]
    for release, (verdict, reason) in survey.items():
        if verdict is Verdict.GOOD:
            table.append([escaped(release), "raises an error" if attempt.is_inverted else "runs to its end"])
        else:
            text = _ending(measurement, reason) if verdict is Verdict.BAD else f"cannot be tested: {_obstacle(reason)}"
            table.append([escaped(release), text.replace("|", "\N{BROKEN BAR}")])
    if measurement.survey:
        yield _markdown_table(table)
    if apart := measurement.newest_apart:
        name = escaped(f"{attempt.package} {attempt.newest}")
        yield f"{name} could not be installed as the others were, so {_how_apart(measurement, apart)}."
    if measurement.compared:
        yield f"Apart from noise and rounding, it prints the same in {escaped(listed(measurement.compared))}."
    yield _how_it_ran(measurement)
    yield from _folded_script(measurement)


def _missing_everywhere(measurement: Measurement) -> str | None:
    """Return the module for want of which the script stopped in every release, if there is one."""
    errors = {measurement.lacking.get(release, "") for release in measurement.survey}
    missing = _NO_MODULE.search(errors.pop()) if len(errors) == 1 else None
    return missing[1] if missing else None


def _how_it_ran(measurement: Measurement) -> str:
    """Say what differs between the report and what was run."""
    attempt = measurement.attempt
    sentences = ["These are Linux builds."]
    if attempt.is_moved_to_cpu:
        sentences.append("The script asks for a GPU, and there is none here, so I ran it on the CPU.")
    if attempt.is_inverted:
        sentences.append("I changed the script to pass if its calls raise an error, and to fail if they do not.")
    if attempt.unwrapped:
        calls = listed([_short(call) for call in attempt.unwrapped])
        sentences.append(f"The script expects the error that I took for the bug, so I took {calls} away.")
    if attempt.added:
        sentences.append(f"I added {listed([quoted(line) for line in attempt.added])}.")
    # What was installed beside the varied package: the script's other imports, and a fixed torch for a library.
    beside = [package for package in attempt.packages if package not in measurement.supplied]
    if attempt.rest.torch:
        beside.insert(0, f"torch=={attempt.rest.torch}")
    if beside:
        sentences.append(f"It ran with {listed([quoted(package) for package in beside])}.")
    if measurement.supplied:
        supplied = listed([quoted(package) for package in measurement.supplied])
        sentences.append(f"An import failed at first, so I installed {supplied}.")
    for error in list(dict.fromkeys(measurement.lacking.values()))[:_MOST_IMPORT_ERRORS]:
        releases = listed([release for release, other in measurement.lacking.items() if other == error])
        where = escaped(f"{attempt.package} {releases}")
        sentences.append(f"In {where} it gave {_short(error)}, so it may need a package that was not installed.")
    return " ".join([*sentences, *map(escaped, attempt.remarks)])


def _folded_script(measurement: Measurement) -> Iterator[str]:
    if len(measurement.attempt.script) <= _LONGEST_SCRIPT:
        yield "<details><summary>The script as it ran</summary>"
        yield _script(measurement.attempt.script)
        yield "</details>"


def _script(text: str) -> str:
    return fenced(scrubber()(text), "python")


def _short(reason: str) -> str:
    """Quote the start of a trial's words. They are filtered before they are cut, or half a secret could stay."""
    text = scrubber()(reason)
    if len(text) > _LONGEST_REASON:
        text = f"{text[:_LONGEST_REASON]}…"
    return quoted(text)


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    headings, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *body))
