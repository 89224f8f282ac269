"""Figures from real torch wheels that are already installed, and for planning a matrix."""

import json
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from cold import BISECT, PYTHON_CAUSES, arguments_of, script, search

from torchbisect.api.workbench import Workbench
from torchbisect.model.options import TrialOptions


def bare(spec: str, scripts: Sequence[Path]) -> float:
    """Seconds for plain `python` runs, in the store's own environment and with its bytecode."""
    with Workbench(TrialOptions(device="cpu")) as bench:
        _, lock = bench.lock(spec)
        with bench.store.use(lock, bench.runtime.finish) as environment:
            variables = os.environ | {"PYTHONPYCACHEPREFIX": str(environment.bytecode)}
            started = time.perf_counter()
            for path in scripts:
                subprocess.run([environment.python, "-B", path], env=variables, capture_output=True, check=False)
            return time.perf_counter() - started


def warm(options: Namespace) -> Iterator[str]:
    for case in options.cases or PYTHON_CAUSES:
        with tempfile.TemporaryDirectory(prefix="bisect-bench-") as name:
            folder = Path(name)
            # The first run fills the store. The second has a log of its own, so it reuses no trial.
            search(folder, *arguments_of(case), "--no-explain", "--no-lean")
            started = time.perf_counter()
            search(folder, *arguments_of(case), "--no-explain", "--no-lean")
            seconds = time.perf_counter() - started
            records = map(json.loads, (folder / "results/runs" / case / "log.jsonl").read_text().splitlines())
            trials = [record for record in records if record["record"] == "observation"]
        versions = [trial["trial"]["combination"]["torch"] for trial in trials]
        each = {version: bare(version, [script(case)] * 2) / 2 for version in set(versions)}
        every = sum(each[version] for version in versions)
        fresh = sum(each[version] for version, trial in zip(versions, trials, strict=True) if "parent" not in trial)
        yield (
            f"{case}: {len(trials)} trials in {seconds:.1f} s; as many bare runs {every:.1f} s (ratio "
            f"{seconds / every:.2f}); one for each trial that was not forked {fresh:.1f} s ({seconds / fresh:.2f})"
        )


def many(options: Namespace) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="bisect-bench-") as name:
        folder = Path(name)
        scripts = [folder / f"product_{size}.py" for size in range(1, 21)]
        for size, path in enumerate(scripts, start=1):
            path.write_text(f"import torch\n\nassert (torch.ones({size}) @ torch.ones({size})).item() == {size}\n")
        listed = json.dumps([path.name for path in scripts])
        (folder / "many.toml").write_text(f'scenarios = {listed}\ntorch = "2.5.1"\n')
        by_python = bare("2.5.1", scripts)
        started = time.perf_counter()
        subprocess.run([BISECT, "matrix", "many.toml", "--device", "cpu"], cwd=folder, capture_output=True, check=True)
        seconds = time.perf_counter() - started
    yield f"20 scenarios: {seconds:.1f} s; 20 bare runs {by_python:.1f} s; {by_python / seconds:.1f} times faster"


def plan(options: Namespace) -> Iterator[str]:
    """`matrix --dry-run`, from an empty store and then once more."""
    with tempfile.TemporaryDirectory(prefix="bisect-bench-") as name:
        Path(name, "plan.toml").write_text(
            f'scenarios = ["{PYTHON_CAUSES[0]}"]\ntorch = "2.0..2.11"\n'
            'python = ["3.9", "3.10", "3.11", "3.12", "3.13"]\nwith = ["numpy==1.24,1.26,2.0,2.1,2.2"]\n'
        )
        command = [BISECT, "matrix", "plan.toml", "--dry-run", "--device", "cpu"]
        variables = os.environ | {"BISECT_CACHE": f"{name}/store"}
        for label in ("from an empty store", "again"):
            before = os.times()
            said = subprocess.run(command, cwd=name, env=variables, capture_output=True, text=True, check=True).stdout
            after = os.times()
            processor = after.children_user + after.children_system - before.children_user - before.children_system
            yield f"{label}: {after.elapsed - before.elapsed:.0f} s, {processor:.0f} s of processor time"
    yield said.splitlines()[-1]
