"""The answer, ready to paste into a GitHub issue."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from tabulate import tabulate

from torchbisect.investigation.answer.conclusion import Cost
from torchbisect.investigation.answer.statement import Statement
from torchbisect.model.counting import counted
from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Observation
from torchbisect.readers.credentials import without_credentials
from torchbisect.reports.answer.rows import experiments, searched
from torchbisect.reports.scrub import Scrub, scrub_command, scrubber
from torchbisect.reports.text import code, escaped, fenced

_LONGEST_TEXT = 8000


def render_markdown(statement: Statement, dockerfiles: Mapping[str, str], source: str) -> str:
    """`dockerfiles` has a relative path for each side of the boundary; `source` is the scenario's text."""
    return "\n\n".join(_blocks(statement, dockerfiles, source)) + "\n"


def _blocks(statement: Statement, dockerfiles: Mapping[str, str], source: str) -> Iterator[str]:
    scrub = scrubber()
    yield f"### {escaped(scrub(statement.headline))}"
    if statement.json["signature"]:
        yield code(scrub(statement.json["signature"]))
    if cause := statement.json["cause"]:
        yield f"**Cause:** {escaped(scrub(cause))}"
    yield from _code(statement, scrub)
    headings, rows = searched(statement)
    if rows:
        yield _table(headings, rows, scrub)
    if advice := statement.advice:
        yield "**Workarounds**, narrowest first:"
        yield fenced(scrub("\n".join(advice)))
    if remarks := statement.json["notes"]:
        yield "\n".join(f"- {escaped(scrub(note))}" for note in remarks)
    if link := statement.link:
        yield f"[What changed]({link})"
    if not statement.code:
        yield from _folded("The functions in the traceback that changed", statement.diff, "diff")
    yield from _folded("The scenario", without_credentials(source), "python")
    if statement.example:
        yield from _failure(statement.example, scrub)
    if tried := experiments(statement):
        yield "<details><summary>Other changes that were tried</summary>"
        yield _table(["change", "result", "", ""], tried, scrub)
        yield "</details>"
    yield from _reproduction(statement, dockerfiles, scrub)


def _code(statement: Statement, scrub: Scrub) -> Iterator[str]:
    for index, line in enumerate(statement.code):
        yield "**Code:** " * (not index) + escaped(scrub(line))
    if statement.code and statement.diff:
        yield fenced(statement.diff, "diff")
    yield from (f"[History]({link})" for link in statement.history)
    for file in statement.files:
        if file.heading:
            name = PurePath(statement.paths.get(file.name, file.name)).name
            yield f"**{file.heading}:** [{name}]({name}) {escaped(scrub(file.caption))}"
        if file.posted and isinstance(file.content, str):
            yield fenced(file.content, "python" if file.name.endswith(".py") else "text")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], scrub: Scrub) -> str:
    cells = [[escaped(scrub(cell)) for cell in row] for row in rows]
    return tabulate(cells, [escaped(heading) for heading in headings], tablefmt="github", disable_numparse=True)


def _folded(title: str, text: str, language: str = "text") -> Iterator[str]:
    if text.strip():
        half = _LONGEST_TEXT // 2
        yield f"<details><summary>{title}</summary>"
        yield fenced(text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n…\n{text[-half:]}", language)
        yield "</details>"


def _failure(example: Observation, scrub: Scrub) -> Iterator[str]:
    outcome, attested = example.outcome, example.attestation
    # Of a suite, the traceback is the first failing test's, which need not be the bug's.
    several = sum(check.ending is Ending.RAISED for check in outcome.checks) > 1
    shown = outcome.stdout + outcome.stderr if several else outcome.traceback or outcome.stderr or outcome.stdout
    yield from _folded("The failure", scrub(shown))
    gpu = example.hardware.gpu
    facts = {
        "signal": outcome.signal,
        "torch": attested.torch,
        "git": attested.git_version,
        "Python": attested.python,
        "built for CUDA": attested.built_for_cuda,
        "CUDA runtime": attested.cuda,
        "cuDNN": attested.cudnn,
        "CPU": example.hardware.cpu,
        "GPU": gpu and f"{gpu.name}, capability {gpu.capability}, driver {gpu.driver}",
        "backend": example.backend,
        "image": example.image,
    }
    loaded = "\n".join(f"{key}: {value}" for key, value in facts.items() if value)
    yield from _folded("What that trial loaded", scrub(loaded))


def _reproduction(statement: Statement, dockerfiles: Mapping[str, str], scrub: Scrub) -> Iterator[str]:
    commands = (statement.reproduce, statement.question.command)
    yield "**Reproduce**"
    yield fenced("\n".join(shlex.join(scrub_command(words, scrub)) for words in commands if words), "sh")
    if dockerfiles:
        yield "With Docker alone: " + ", ".join(f"[{side}]({path})" for side, path in dockerfiles.items()) + "."
    cost = Cost(**statement.json["cost"])
    yield f"{counted(cost.trials, 'trial')} in {counted(cost.environments, 'environment')}, {cost.seconds:.0f} s."
