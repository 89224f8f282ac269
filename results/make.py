"""Make the published tables. Options after `--` go to `bisect matrix`.

    make results
    make results ARGS='cudnn'
    make results ARGS='gpu -- --backend local'

Each matrix runs into results/runs/, and resumes from there. What is committed is then written from that log.
"""

import argparse
import os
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
from torchbisect.matrices.cells.cell import Cell, CellStatus
from torchbisect.matrices.cells.merge import cells_of
from torchbisect.model.outcome import Attestation
from torchbisect.model.question import Question
from torchbisect.model.records import FORMAT, Header, Locked, Record, Unbuildable
from torchbisect.model.trial import Observation
from torchbisect.pytorch.drivers import minimum_driver
from torchbisect.reports.scrub import Scrub, scrubber
from torchbisect.reports.tables.words import status_words

HERE = Path(__file__).resolve().parent
MEASURED = HERE.parent / "bisect/torchbisect/pytorch/measured.toml"

# In the order of making: `builds` takes over what `regressions` measured.
LAYOUTS = {
    "regressions": {"rows": ["scenario"], "columns": ["torch"]},
    "builds": {"rows": ["torch"], "columns": ["source"]},
    "cudnn": {"rows": ["cudnn"], "columns": ["torch"]},
    "ecosystem": {"rows": ["scenario"], "columns": ["torch"]},
    "gpu": {"rows": ["scenario", "cuda"], "columns": ["switches"]},
}
OWN_OPTIONS = {
    # Each library has a matrix and environments of its own. The store fetches a torch once, and links it into them all.
    "ecosystem": ["--lean", "--jobs", str(len(os.sched_getaffinity(0)))],
}
WITH_A_PICTURE = ("regressions", "ecosystem")
SHARED_SCENARIO = "loads"
LONGEST_OUTPUT = 1500


def make(name: str, options: Sequence[str], *, run: bool = True, root: Path = HERE, measured: Path = MEASURED) -> None:
    """Run one table's matrices, unless `run` is false, and write its folder under `root` from their logs."""
    runs = root / "runs"
    folder = root / name
    logs = []
    # A table is made of all the matrices in its folder. A `matrix.toml` goes first.
    for matrix in sorted((HERE / name).glob("*.toml"), key=lambda path: (path.stem != "matrix", path.stem)):
        is_main = matrix.stem == "matrix"
        results = runs / (name if is_main else f"{name}-{matrix.stem}")
        if run:
            if name == "builds" and is_main:
                take_over(runs / "regressions", results)
            device = "cuda" if name == "gpu" else "cpu"
            run_matrix(matrix, results, ["--device", device, *OWN_OPTIONS.get(name, ()), *options])
        if (results / LOG_NAME).exists():
            logs.append(export(results, folder / (LOG_NAME if is_main else f"{matrix.stem}.jsonl")))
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
    if name in WITH_A_PICTURE:
        photograph(page, folder / "table.png")
    print(f"Wrote {folder}, and its site to {page}.")


def run_matrix(matrix: Path, results: Path, options: Sequence[str]) -> None:
    """Run `bisect matrix`, and exit as it did if it fails."""
    command = [Path(sys.executable).with_name("bisect"), "matrix", matrix, "--results", results]
    exit_code = subprocess.run([*command, *options], check=False).returncode
    if exit_code:
        sys.exit(exit_code)


def take_over(source: Path, target: Path) -> None:
    """Copy the trials of the scenario that two tables share, so that no environment is built for both."""
    if not (source / LOG_NAME).exists():
        return
    records = list(read_log(source))
    questions = [record for record in records if isinstance(record, Question)]
    scenarios = [scenario for question in questions for scenario in question.scenarios]
    shared = {scenario.id for scenario in scenarios if scenario.name == SHARED_SCENARIO}
    with Log(target) as log:
        known = set(log.earlier)
        for record in records:
            wanted = isinstance(record, Locked) or (isinstance(record, Observation) and record.trial.scenario in shared)
            if wanted and record not in known:
                log.append(record)


def export(results: Path, target: Path) -> Path:
    """Write the log in `results` to the file `target`, in a form that can be published. Return `target`."""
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
    """Yield the records without this machine's paths and names, and without the output that no table shows."""
    scrub = scrubber()
    for record in records:
        match record:
            case Unbuildable():
                yield replace(record, reason=scrub(record.reason))
            case Observation():
                yield public_observation(record, scrub)
            case _:
                yield record


def public_observation(observation: Observation, scrub: Scrub) -> Observation:
    """Scrub an observation. Its output goes, but for the end of standard error if nothing else explains it."""
    outcome = observation.outcome
    is_explained = outcome.traceback or outcome.exit_code == 0
    outcome = replace(
        outcome,
        message=scrub(outcome.message),
        traceback=scrub(outcome.traceback),
        frames=tuple(replace(frame, file=scrub(frame.file)) for frame in outcome.frames),
        stdout="",
        stderr="" if is_explained else scrub(outcome.stderr)[-LONGEST_OUTPUT:],
    )
    attestation = replace(
        observation.attestation,
        libraries=tuple(map(scrub, observation.attestation.libraries)),
        strays=tuple(map(scrub, observation.attestation.strays)),
    )
    return replace(observation, outcome=outcome, attestation=attestation)


def attestation_of(cell: Cell) -> Attestation | None:
    """Return what a build said of itself, if it imported and was the one that was asked for."""
    if cell.trials and cell.example and cell.example.attestation.torch:
        return cell.example.attestation
    return None


def builds_table(cells: Sequence[Cell]) -> str:
    """Write the builds table as Markdown, with a line under it for each build that did not pass."""
    rows = []
    reasons = []
    for cell in cells:
        torch = cell.combination.torch
        source = cell.combination.source
        if loaded := attestation_of(cell):
            cuda = loaded.built_for_cuda
            architectures = " ".join(loaded.architectures).replace("sm_", "")
            driver = minimum_driver(cuda) if cuda else None
            rows.append([torch, source, loaded.python, cuda or "CPU only", loaded.cudnn, architectures, driver])
        if cell.status is not CellStatus.PASS:
            reasons.append(f"- {torch} from {source}: {status_words(cell.status)}. `{cell.reason or 'no trial'}`")

    headers = ["torch", "source", "Python", "CUDA", "cuDNN", "architectures (sm_)", "minimum driver"]
    blocks = [
        "### What each torch build ships with",
        "Read inside a running process, on a machine without a GPU; a blank could not be read there. "
        "The minimum driver is NVIDIA's for that CUDA, and was not measured.",
        tabulate(rows, headers, tablefmt="github", disable_numparse=True),
    ]
    if reasons:
        blocks.append("\n".join(reasons))
    return "\n\n".join(blocks) + "\n"


def measured_facts(cells: Sequence[Cell]) -> str:
    """Write what each build attested as TOML, for the package to ship."""
    lines = ["# Attested in running processes. results/make.py writes this from the logs in results/builds."]
    for cell in cells:
        loaded = attestation_of(cell)
        if loaded is None:
            continue
        facts = {
            "torch": cell.combination.torch,
            "source": cell.combination.source,
            "python": dict(cell.place)["python"],
            "built_for_cuda": loaded.built_for_cuda,
            "cudnn": loaded.cudnn,
            "architectures": loaded.architectures,
        }
        lines += ["", "[[builds]]"]
        # These texts and lists are written the same in JSON as in TOML.
        lines += [f"{key} = {msgspec.json.encode(value).decode()}" for key, value in facts.items() if value is not None]
    return "\n".join(lines) + "\n"


def photograph(page: Path, picture: Path) -> None:
    """Save a screenshot of a site's table, without its controls."""
    chromium = shutil.which("chromium")
    if chromium is None:
        print(f"There is no chromium on PATH, so {picture} stays as it is.")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1440, "height": 1400})
        tab.goto(page.as_uri())
        tab.locator(".toolbar, .foot").evaluate_all("controls => controls.forEach(control => control.hidden = true)")
        card = tab.locator("main > .card")
        card.evaluate("card => card.style.width = 'fit-content'")
        card.screenshot(path=picture)


def main(arguments: list[str]) -> None:
    """Make the tables that the command line names."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(LAYOUTS)}; by default all but gpu")
    parser.add_argument("--no-run", action="store_true", help="write from the logs that results/runs/ already holds")
    chosen = parser.parse_args(arguments[:split])
    if unknown := set(chosen.tables) - LAYOUTS.keys():
        parser.error(f"there is no table {unknown.pop()}")
    tables = chosen.tables or LAYOUTS.keys() - {"gpu"}
    for name in LAYOUTS:
        if name in tables:
            make(name, arguments[split + 1 :], run=not chosen.no_run)


if __name__ == "__main__":
    main(sys.argv[1:])
