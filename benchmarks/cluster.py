"""What more workers gain, and what many observations cost the driver. docs/clusters.md has the figures.

python benchmarks/cluster.py workers    a real Ray cluster of three nodes here, on stand-in wheels
python benchmarks/cluster.py driver     the real driver, with simulated workers that answer at once
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from torchbisect.execution.loop import run_search

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins.cluster import Cluster
from standins.command import OTHER_SOURCES, Command
from standins.index import Index
from torchbisect.execution.cluster import executor
from torchbisect.execution.cluster.actor import NodeReply
from torchbisect.execution.cluster.node import Node
from torchbisect.execution.executor import Assignment
from torchbisect.execution.log import Log
from torchbisect.execution.loop import Journal
from torchbisect.matrices.rules.summary import summarize
from torchbisect.matrices.search import GridSearch
from torchbisect.model.combination import Combination, Source
from torchbisect.model.hardware import Hardware
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.plans import Grid
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Locked
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation

CPUS = {"a": 3, "b": 3, "c": 2}
RELEASES, WAITERS, WAIT = "2.4.1,2.5.0,2.5.1,2.6.0", 20, 5
SCENARIOS = 100


def workers():
    """Whole commands by the wall clock, joining the cluster included, once every node has every environment."""
    with tempfile.TemporaryDirectory() as temporary, Index() as index:
        folder, direct = Path(temporary), {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        variables = dict.fromkeys(OTHER_SOURCES) | index.variables() | direct
        for number in range(WAITERS):
            (folder / f"wait_{number}.py").write_text(f"import time\n\nimport torch\n\ntime.sleep({WAIT})\n")
        (folder / "matrix.toml").write_text(f'scenarios = ["wait_*.py"]\ntorch = "{RELEASES}"\n')
        with Cluster(folder / "stores", variables) as cluster:
            bisect = Command(variables | cluster.variables | {"BISECT_CACHE": cluster.store("a")}, folder)
            for name, cpus in CPUS.items():
                building = ("matrix", "--torch", RELEASES, "--backend", "local", "--fresh", "--", "python", "-V")
                bisect(*building, env={"BISECT_CACHE": cluster.store(name)}).check_returncode()
                cluster.add(name, cpus)
            seconds = {}
            for jobs in (1, 8):
                options = ("--ray", cluster.address, "--jobs", jobs, "--backend", "local", "--fresh")
                started = time.monotonic()
                bisect("matrix", "matrix.toml", *options).check_returncode()
                seconds[jobs] = time.monotonic() - started
                print(f"{jobs} workers: {seconds[jobs]:.1f} s, load {os.getloadavg()[0]:.1f}", flush=True)
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    print(f"{seconds[1] / seconds[8]:.2f} times faster")


class SimulatedLocker:
    def __init__(self, combinations):
        self.locked = {}
        for combination in combinations:
            packages = (Package(f"p{n}", combination.torch, Kind.WHEEL, sha256=uuid.uuid4().hex * 2) for n in range(50))
            self.locked[combination] = Locked(combination, Lock(combination.torch, Source.PIP, "3.11", tuple(packages)))

    def lock(self, combination):
        return self.locked[combination]

    def known_lock(self, combination):
        return self.locked[combination].lock


class SimulatedWorker:
    """Each trial prints 200 bytes, and one scenario in ten fails from some release on, with a traceback of 2 kB."""

    def __init__(self, node, job):
        self.node = node

    def start(self):
        return NodeReply((), frozenset())

    def attempt(self, trial, locked, files):
        number, lock = int(trial.scenario), locked.lock.id
        outcome = Outcome(Ending.PASSED, 0, stdout="x" * 200)
        if number % 10 == 0 and int(trial.combination.torch.split(".")[1]) > number // 2:
            outcome = Outcome(Ending.RAISED, 1, "", "RuntimeError", "planted", traceback="x" * 2000, stdout="x" * 200)
        libraries = tuple(f"lib/python3.11/site-packages/nvidia/lib/lib{n}.so" for n in range(4))
        attestation = Attestation("3.11.9", trial.combination.torch, libraries=libraries)
        metrics = (("wall", 1.0), ("memory", 2e8))
        seen = Observation(uuid.uuid4().hex[:16], trial, lock, outcome, attestation, self.node.hardware, metrics)
        # What comes from another process shares no memory with what is here.
        return pickle.loads(pickle.dumps(NodeReply((), frozenset({lock}), (locked, seen))))

    @staticmethod
    def dismiss(workers):
        pass


def drive(cells):
    """CPU seconds for the loop and for the summary, and peak bytes, in a process of its own."""
    scenarios = tuple(Scenario(str(number), f"case_{number}", "") for number in range(SCENARIOS))
    grid = Grid(tuple(Combination(f"2.{number}.0") for number in range(cells // SCENARIOS)))
    question, locker = Question(scenarios), SimulatedLocker(grid.combinations)
    nodes = [Node(name, name, Hardware("simulated"), cpus) for name, cpus in CPUS.items()]
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder, Log(Path(folder)) as log:
        journal = Journal(log)
        for record in (question, grid, *locker.locked.values()):
            journal.append(record)
        with patch.object(executor, "RemoteWorker", SimulatedWorker):
            pool = executor.ClusterExecutor(locker, nodes, None, Assignment(scenarios), 8, Progress())
            run_search(GridSearch(grid, question, journal.records, fork=False), pool, journal, Progress())
            pool.cancel()
    looped = time.process_time()
    assert sum(isinstance(record, Observation) for record in journal.records) == cells
    assert len(summarize(journal.records).cells.cells) == cells
    return looped - started, time.process_time() - looped, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def driver():
    seconds = []
    for cells in (10_000, 100_000):
        with ProcessPoolExecutor(1) as process:
            loop, summary, peak = process.submit(drive, cells).result()
        seconds.append(loop + summary)
        load = os.getloadavg()[0]
        print(f"{cells:,} cells: loop {loop:.1f} s, summary {summary:.1f} s, {peak / 1e6:.0f} MB, load {load:.1f}")
    print(f"{seconds[1] / seconds[0]:.1f} times the CPU time")


if __name__ == "__main__":
    {"workers": workers, "driver": driver}[sys.argv[1]]()
