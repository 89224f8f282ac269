"""`bisect matrix`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchbisect.api.signatures import taking
from torchbisect.api.workbench import Workbench
from torchbisect.environments.resolving.checkout import read_checkout
from torchbisect.execution.executor import Assignment
from torchbisect.execution.forms import Forms, check_lean
from torchbisect.execution.log import Log, log_path, read_log
from torchbisect.execution.loop import Journal, run_search
from torchbisect.execution.masking import Secrets
from torchbisect.execution.reuse.fingerprinting import Fingerprinting
from torchbisect.matrices.axes import check_size, combinations_of
from torchbisect.matrices.gate import Gate
from torchbisect.matrices.plan import build_steps, resolve_in_build_order
from torchbisect.matrices.rules.summary import summarize
from torchbisect.matrices.scenarios import read_scenarios
from torchbisect.matrices.search import GridSearch
from torchbisect.model.errors import InputError
from torchbisect.model.lock import Lock
from torchbisect.model.options import MatrixOptions
from torchbisect.model.plans import Grid
from torchbisect.model.question import Question
from torchbisect.model.records import Record
from torchbisect.pytorch.switches import switch as read_switch
from torchbisect.readers.matrix import MAX_REPEATS, Axis, Listed, Matrix, read_matrix
from torchbisect.readers.ranges import is_single
from torchbisect.reports.tables.plan import plan_totals
from torchbisect.reports.tables.result import MatrixResult, dry_run_result, final_result


@taking(MatrixOptions)
def matrix(options: MatrixOptions) -> MatrixResult:
    """Run every scenario of a matrix file, and `command` if there is one, in every combination.

    An axis that is given here replaces the file's. Cells that the log in `results` already holds are not run again.
    """
    file, command, lean, fresh = options.file, options.command, options.lean, options.fresh
    gate, asked = Gate(options.fail_on, options.baseline), read_matrix(file) if file else Matrix()
    listed, dependencies = read_scenarios([*asked.scenarios, *([Listed(None, tuple(command))] if command else [])])
    packages = [*dependencies, *asked.packages, *options.packages]
    options = dataclasses.replace(options, packages=packages, requirements=[*asked.requirements, *options.requirements])
    with Workbench(options) as bench:
        asked, progress, timeout = _overruled(asked, options, bench.wanted.axes), bench.progress, options.timeout
        scenarios = tuple(
            bench.settle(one, own or (asked.timeout if timeout is None else timeout), timed=asked.timed)
            for one, own in listed
        )
        folder = Path(options.results or _folder(file, scenarios[0].name))
        earlier = list(read_log(folder)) if log_path(folder).exists() and not fresh else []
        scenarios = bench.resume(scenarios, earlier)
        given = {axis.name: axis.range for axis in asked.axes if axis.name in ("torch", "source")}
        bench.settle_ends(
            (None, None), {name: text for name, text in given.items() if name == "torch" or is_single(text)}
        )
        with progress.doing("Listing the combinations"):
            combinations = combinations_of(asked, bench.catalog, bool(bench.gpus), progress)
        combinations = [one.at("gpu", name) for one in combinations for name in bench.gpu_axis or [None]]
        check_size(len(combinations), len(scenarios), len(asked.switches))
        if lean:
            check_lean(combinations, bench.gpus)
        assignment = Assignment(scenarios, exclusive=asked.timed, lean_only=lean)

        def form(full: Lock) -> Lock:
            return Forms(bench.store, assignment).lean_or_full(full) if lean else full

        locker = bench.locker(bench.needs())
        resolved = resolve_in_build_order(combinations, locker, bench.store, form, progress)
        logged = tuple(replace(scenario, folder="") for scenario in scenarios)
        words = bench.shell_words(locker.needs, "switch")
        library = bench.wanted.checkout and read_checkout(bench.wanted.checkout).name
        title = asked.title or (f"{library} on PyTorch" if library else "")
        secrets = Secrets(bench.sandbox, scenarios, bench.wanted.checkout)
        for note in secrets.notes:
            progress.say(note)
        question = Question(logged, options=words, trust_lean=lean, title=title, hardware=bench.hardware)
        question = secrets.masked_question(question)
        grid = Grid(tuple(one.combination for one in resolved), asked.switches)

        def search(records: Sequence[Record] = ()) -> GridSearch:
            return GridSearch(grid, question, records, repeats=asked.repeats, fork=asked.fork)

        if options.dry_run:
            records = [*earlier, question, grid, *resolved]
            return dry_run_result(
                summarize(records), build_steps(resolved, search(records), bench.store, form), asked.switches
            )
        with Log(folder, fresh=fresh) as log:
            journal = Journal(log, Fingerprinting(scenarios, bench.sandbox.mount, progress), secrets)
            for record in (question, grid, *resolved):
                journal.append(record)
            steps = build_steps(resolved, search(journal.records), bench.store, form)
            progress.say(plan_totals(steps))
            if any(step.cells for step in steps):
                executor = bench.executor(locker, assignment, options.jobs)
                run_search(search(journal.records), executor, journal, progress)
    summary = summarize(journal.records)
    return final_result(summary, gate.objections(summary.cells, question, grid), options.fail_on, str(folder))


def _overruled(asked: Matrix, options: MatrixOptions, packages: Sequence[tuple[str, str]]) -> Matrix:
    repeats, typed = options.repeats, options.given()
    if repeats is not None and not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"--repeats takes a number from 1 to {MAX_REPEATS:,}.")
    given = {
        name: Axis(name, text)
        for name in ("torch", "source", "python", "cuda", "cudnn")
        if (text := typed.get(name)) is not None
    }
    axes = {axis.name: axis for axis in asked.axes} | {name: Axis(name, text) for name, text in packages} | given
    always = {read_switch(name).name for name in options.switch}
    return replace(
        asked,
        axes=tuple(axes.values()),
        include=tuple(tuple(axis for axis in block if axis.name not in given) for block in asked.include),
        switches=tuple(dict.fromkeys(tuple(sorted({*names, *always})) for names in asked.switches)),
        repeats=repeats or asked.repeats,
    )


def _folder(file: str | os.PathLike[str] | None, first_scenario: str) -> Path:
    name = Path(file).stem if file else f"{first_scenario}-matrix"
    if file and name == "matrix":
        name = Path(file).resolve().parent.name
    return Path("results", "runs", re.sub(r"[^\w.-]+", "-", name).lstrip(".") or "matrix")
