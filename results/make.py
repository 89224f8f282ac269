"""Make the published tables. Options after `--` go to `bisect matrix`.

    make results
    make results ARGS='cudnn'
    make results ARGS='gpu -- --backend local'

Each matrix runs into results/runs/, and resumes from there. What is committed is then written from that log.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from tabulate import tabulate

from torchbisect.api.publish import publish
from torchbisect.api.table import table
from torchbisect.execution.log import LOG_NAME, Log, read_log
from torchbisect.matrices.cells.cell import Cell
from torchbisect.matrices.cells.merge import cells_of
from torchbisect.model.question import Question
from torchbisect.model.records import FORMAT, Header, Locked, Record, Unbuildable
from torchbisect.model.trial import Observation
from torchbisect.pytorch.drivers import minimum_driver
from torchbisect.reports.scrub import scrubber

HERE = Path(__file__).resolve().parent
MEASURED = HERE.parent / "bisect/torchbisect/pytorch/measured.toml"

# In the order of making: `builds` takes over what `regressions` measured.
LAYOUTS = {
    "regressions": {"rows": ["scenario"], "columns": ["torch"]},
    "builds": {"rows": ["torch"], "columns": ["source"]},
    "cudnn": {"rows": ["cudnn"], "columns": ["torch"]},
    "gpu": {"rows": ["scenario", "cuda"], "columns": ["switches"]},
}
SHARED_SCENARIO = "loads"
LONGEST_OUTPUT = 1500


def make(name: str, options: Sequence[str], *, run: bool = True, root: Path = HERE, measured: Path = MEASURED) -> None:
    runs, folder = root / "runs", root / name
    logs = []
    for matrix in sorted((HERE / name).glob("*.toml"), key=lambda path: path.stem != "matrix"):
        main = matrix.stem == "matrix"
        results = runs / (name if main else f"{name}-{matrix.stem}")
        if run:
            if name == "builds" and main:
                take_over(runs / "regressions", results)
            device = "cuda" if name == "gpu" else "cpu"
            command = [Path(sys.executable).with_name("bisect"), "matrix", matrix, "--results", results]
            if status := subprocess.run([*command, "--device", device, *options], check=False).returncode:
                sys.exit(status)
        if (results / LOG_NAME).exists():
            logs.append(export(results, folder / (LOG_NAME if main else f"{matrix.stem}.jsonl")))
    if "--dry-run" in options:
        return
    if not logs:
        sys.exit(f"{runs / name} holds no log.")
    page = publish(*logs, output=runs / "site" / name, **LAYOUTS[name])
    if name == "builds":
        cells = cells_of(*map(read_log, logs)).cells
        (folder / "README.md").write_text(builds_table(cells), encoding="utf-8")
        measured.write_text(measured_facts(cells), encoding="utf-8")
    else:
        (folder / "README.md").write_text(table(*logs, **LAYOUTS[name]).render(), encoding="utf-8")
    if name == "regressions":
        photograph(page, folder / "table.png")
    print(f"Wrote {folder}, and its site to {page}.")


def take_over(source: Path, target: Path) -> None:
    """Copy the trials of the scenario that two tables share, so that no environment is built for both."""
    if not (source / LOG_NAME).exists():
        return
    records = list(read_log(source))
    scenarios = (scenario for record in records if isinstance(record, Question) for scenario in record.scenarios)
    shared = {scenario.id for scenario in scenarios if scenario.name == SHARED_SCENARIO}
    with Log(target) as log:
        known = set(log.earlier)
        for record in records:
            wanted = isinstance(record, Locked) or (isinstance(record, Observation) and record.trial.scenario in shared)
            if wanted and record not in known:
                log.append(record)


def export(results: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    records = [Header(FORMAT), *for_the_public(read_log(results))]
    text = msgspec.json.Encoder().encode_lines(records)
    # An env:PATH is named by its release instead. The path is part of a lock's id, so that changes too.
    for lock in {record.lock for record in records if isinstance(record, Locked) and record.lock.existing}:
        name = f"torch-{lock.torch}"
        text = text.replace(lock.id.encode(), replace(lock, existing=name).id.encode())
        text = text.replace(msgspec.json.encode(lock.existing)[1:], f'{name}"'.encode())
    target.write_bytes(text)
    return target


def for_the_public(records: Iterable[Record]) -> Iterator[Record]:
    """Without this machine's paths and names, and without the output that no table shows."""
    scrub = scrubber()
    for record in records:
        match record:
            case Unbuildable():
                yield replace(record, reason=scrub(record.reason))
            case Observation(outcome=outcome, attestation=attested):
                explained = outcome.traceback or outcome.exit_code == 0
                outcome = replace(
                    outcome,
                    message=scrub(outcome.message),
                    traceback=scrub(outcome.traceback),
                    frames=tuple(replace(frame, file=scrub(frame.file)) for frame in outcome.frames),
                    stdout="",
                    stderr="" if explained else scrub(outcome.stderr)[-LONGEST_OUTPUT:],
                )
                paths = {key: tuple(map(scrub, getattr(attested, key))) for key in ("libraries", "strays")}
                yield replace(record, outcome=outcome, attestation=replace(attested, **paths))
            case _:
                yield record


def attested(cell: Cell) -> dict[str, object] | None:
    """What a build said of itself, if it imported and was the one that was asked for."""
    if not (cell.trials and cell.example and (loaded := cell.example.attestation).torch):
        return None
    return {
        "torch": cell.combination.torch,
        "source": cell.combination.source,
        "python": dict(cell.place)["python"],
        "built_for_cuda": loaded.built_for_cuda,
        "cudnn": loaded.cudnn,
        "architectures": loaded.architectures,
    }


def builds_table(cells: Sequence[Cell]) -> str:
    rows, reasons = [], []
    for cell in cells:
        name = [cell.combination.torch, cell.combination.source]
        if attested(cell) and cell.example:
            loaded = cell.example.attestation
            cuda = loaded.built_for_cuda
            targets = " ".join(loaded.architectures).replace("sm_", "")
            rows.append(
                [*name, loaded.python, cuda or "CPU only", loaded.cudnn, targets, cuda and minimum_driver(cuda)]
            )
        if cell.status != "pass":
            reasons.append(f"- {' from '.join(name)}: {cell.status.replace('-', ' ')}. `{cell.reason or 'no trial'}`")
    headers = ["torch", "source", "Python", "CUDA", "cuDNN", "architectures (sm_)", "minimum driver"]
    return "\n\n".join(
        [
            "### What each torch build ships with",
            "Read inside a running process, on a machine without a GPU; a blank could not be read there. "
            "The minimum driver is NVIDIA's for that CUDA, and was not measured.",
            tabulate(rows, headers, tablefmt="github", disable_numparse=True),
            "\n".join(reasons),
        ]
    ).rstrip() + "\n"  # fmt: skip


def measured_facts(cells: Sequence[Cell]) -> str:
    lines = ["# Attested in running processes. results/make.py writes this from the logs in results/builds."]
    for build in filter(None, map(attested, cells)):
        values = (f"{key} = {msgspec.json.encode(value).decode()}" for key, value in build.items() if value is not None)
        lines += ["", "[[builds]]", *values]
    return "\n".join(lines) + "\n"


def photograph(page: Path, picture: Path) -> None:
    if not (chromium := shutil.which("chromium")):
        print(f"There is no chromium on PATH, so {picture} stays as it is.")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1440, "height": 1400})
        tab.goto(page.as_uri())
        tab.locator(".toolbar, .foot").evaluate_all("controls => controls.forEach(one => one.hidden = true)")
        tab.locator("main > .card").screenshot(path=picture)


def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(LAYOUTS)}; by default all but gpu")
    parser.add_argument("--no-run", action="store_true", help="write from the logs that results/runs/ already holds")
    chosen = parser.parse_args(arguments[:split])
    if unknown := set(chosen.tables) - LAYOUTS.keys():
        parser.error(f"there is no table {unknown.pop()}")
    for name in LAYOUTS:
        if name in chosen.tables or (not chosen.tables and name != "gpu"):
            make(name, arguments[split + 1 :], run=not chosen.no_run)


if __name__ == "__main__":
    main(sys.argv[1:])
