"""`bisect run`."""

import dataclasses
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from torchbisect.api.answer import Answer, answer_of
from torchbisect.api.signatures import taking
from torchbisect.api.workbench import Workbench
from torchbisect.execution.executor import Assignment
from torchbisect.execution.files import open_files
from torchbisect.execution.log import Log
from torchbisect.execution.loop import Journal, OutOfTimeError, run_search
from torchbisect.execution.masking import Secrets
from torchbisect.execution.reuse.fingerprinting import Fingerprinting
from torchbisect.execution.setup import forget_setups
from torchbisect.investigation.answer.statement import statement_of
from torchbisect.investigation.code.history import check_repository
from torchbisect.investigation.planning.asking import budget_of, question_of, scope_of, scouts_lean
from torchbisect.investigation.planning.planner import Planner
from torchbisect.investigation.planning.without_torch import less_torch
from torchbisect.investigation.replay import replay
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.combination import NVIDIA_AXES
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.options import RunOptions
from torchbisect.model.plans import Line
from torchbisect.model.question import Question
from torchbisect.model.records import Locked
from torchbisect.model.scenario import Scenario
from torchbisect.readers.script.scenario import read_scenario
from torchbisect.readers.specs import names_file
from torchbisect.reports.answer.folder import clear_report, with_files, write_report
from torchbisect.reports.scrub import scrubber


@taking(RunOptions)
def run(options: RunOptions) -> Answer:
    """Find the first failing combination, then explain it. With no `scenario`, `arguments` is a command.

    The keywords are the options of `bisect run`. If the machinery fails in mid-search, `progress` is told why, and
    the answer is what the finished trials prove.
    """
    read, inline = read_scenario(
        None if options.scenario is None else os.fspath(options.scenario), options.arguments, options.mount
    )
    # A cluster is needed to repeat the search only if its GPUs are an axis.
    typed = options.words(*["ray"] * (not options.gpu))
    command = (
        "bisect",
        "run",
        *filter(None, [read.script and os.path.join(read.place, read.script)]),
        *typed,
        *(("--", *read.arguments) * bool(read.arguments)),
    )
    options = options.over(inline.options, inline.dependencies)
    question, budget = question_of(options), budget_of(options)
    if options.repository is not None:
        check_repository(options.repository)
    deadline = None if budget is None else time.monotonic() + budget
    folder = Path(options.results or Path("results", "runs", re.sub(r"[^\w.-]", "_", read.name)))
    with Workbench(options) as bench:
        scope = scope_of(options, bench.wanted, bench.gpu_axis, inline.python)
        given = {**scope.ranges, **({"source": scope.sources[0]} if len(scope.sources) == 1 else {})}
        ends = bench.settle_ends((scope.good, scope.bad), given, read)
        scope = dataclasses.replace(scope, good=ends[0], bad=ends[1])
        notes = tuple(note for hint in (scope.good, scope.bad) if hint for note in hint.notes)
        secrets = Secrets(bench.sandbox, [read], bench.wanted.checkout, options.match)
        notes += secrets.notes
        for note in (*inline.notes, *notes):
            bench.progress.say(note)
        needs = scope.completed(bench.needs(nvidia=any(map(scope.typed, NVIDIA_AXES))))
        scope = less_torch(scope, read, bench.catalog, bench.resolver, needs)
        planner = Planner(scope, bench.catalog, bench.resolver, needs, fix=options.explain)
        first = planner.first()
        tools = Tools(planner, first, bench.locker(planner.held(first)), bench.store, options.repository)
        words = (*bench.shell_words(tools.locker.needs, ends=(None, scope.bad)), *_setup_words(options, first))
        question = replace(question, command=command, options=words, notes=notes)
        question = replace(question, scout_lean=scouts_lean(options, nvidia=needs.nvidia), hardware=bench.hardware)
        with Log(folder, fresh=options.fresh) as log:
            bench.keep_sandbox(log.earlier)
            with secrets.masking_errors():
                made, files = _set_up(options, question, tools, bench, folder)
            timed = bool(options.metric)
            (settled,) = bench.resume([bench.settle(read, options.timeout, files, timed=timed)], log.earlier)
            trial_files = bench.enter_context(open_files(folder, bench.store.root))
            assignment = Assignment((settled,), made, timed, question.trust_lean, trial_files)
            executor = bench.executor(tools.locker, assignment, options.jobs)
            journal = Journal(log, Fingerprinting([settled], bench.sandbox.mount, bench.progress), secrets)
            question = secrets.masked_question(replace(question, scenarios=(replace(settled, folder=""),)))
            journal.refresh(tools.locker)
            journal.append(question)
            clear_report(folder)
            error = None
            try:
                investigation = Investigation(question, tools, journal, bench.progress, trial_files)
                run_search(investigation, executor, journal, bench.progress, deadline)
            except OutOfTimeError:
                bench.progress.say("The budget is spent. The same command goes on from here.")
            except MachineryError as stopped:
                reason = secrets.in_output.text(str(stopped))
                bench.progress.say(f"Error: {reason}")
                error = scrubber()(reason)
            statement = statement_of(replay([journal.records], trial_files), error)
            statement = with_files(statement, folder, write=True)
            return answer_of(
                statement, write_report(statement, folder, secrets.in_output.text(_source(read)), bench.local_files)
            )


def _set_up(
    options: RunOptions, question: Question, tools: Tools, bench: Workbench, folder: Path
) -> tuple[Path | None, str]:
    if options.fresh:
        forget_setups(folder)
    if options.setup is None:
        return None, ""
    good = None if tools.first.good is None else tools.locker.lock(tools.first.candidates[tools.first.good])
    if not isinstance(good, Locked):
        raise InputError(f"--setup runs at the good end, {f'and {good.reason}' if good else 'so it needs --good'}.")
    return bench.set_up(options.setup, good, folder, lean=question.scout_lean and options.lean)


def _setup_words(options: RunOptions, first: Line) -> tuple[str, ...]:
    if options.setup is None or options.good is None or first.good is None:
        return ()
    good = options.good if names_file(options.good) else first.candidates[first.good].spec()
    return "--setup", options.setup, "--good", good


def _source(scenario: Scenario) -> str:
    with suppress(OSError):
        if scenario.script and not scenario.is_notebook:
            return Path(scenario.folder, scenario.script).read_text(encoding="utf-8", errors="replace")
    return ""
