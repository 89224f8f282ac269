"""A Ray cluster, as one command uses it."""

import functools
import os
from dataclasses import replace
from pathlib import Path

from torchbisect.execution.cluster.choice import choose_nodes, of_one_backend
from torchbisect.execution.cluster.executor import ClusterExecutor
from torchbisect.execution.cluster.node import Node
from torchbisect.execution.cluster.parcel import pack, write_files
from torchbisect.execution.cluster.remote import Job, RemoteWorker, survey
from torchbisect.execution.executor import Assignment, Executor
from torchbisect.execution.locker import Locker
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.hardware import Gpu, Hardware
from torchbisect.model.lock import Lock
from torchbisect.model.options import SearchOptions, TrialOptions
from torchbisect.model.progress import Progress
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.choice import backends_to_try


class Cluster:
    """The nodes that are there when the command starts. It needs a connection for as long as it is used."""

    def __init__(self, options: SearchOptions, checkout: str | None, progress: Progress) -> None:
        # A node has neither the user's working folder nor their variables.
        links = tuple(os.path.abspath(link) if os.path.exists(link) else link for link in options.find_links)
        self._options = replace(options.only(TrialOptions), find_links=links, progress=None, **vars(options.settled()))
        self._checkout, self._progress = checkout, progress
        self._say_once = functools.cache(progress.say)
        backends = backends_to_try(options.backend, options)
        found = survey(progress, self._options)
        for node in found:
            if node.no_gpu and options.device != "cpu":
                progress.say(f"The GPUs of the node {node.name} are left out: {node.no_gpu}.")
        chosen = choose_nodes(found, options.device, options.gpu)
        self._nodes = of_one_backend(chosen, backends)
        self.backend = self._nodes[0].backend
        for node in chosen:
            if node not in self._nodes:
                advice = f"--backend {node.backend} may suit them all."
                progress.say(f"Leaving out the node {node.name}, which lacks the others' {self.backend}. {advice}")
        # Left to choose, a node whose engine dies would go on in another backend.
        self._options = replace(self._options, backend=self.backend)
        self.hardware: tuple[Hardware, ...] = tuple(dict.fromkeys(node.hardware for node in self._nodes))
        self.gpus: tuple[Gpu, ...] = tuple(dict.fromkeys(one.gpu for one in self.hardware if one.gpu))
        self.kinds = tuple(dict.fromkeys(gpu.name for gpu in self.gpus))
        on = ", ".join(self.kinds) or "the CPU"
        progress.say(f"Trials run on {on}, on {len(self._nodes)} of the cluster's {len(found)} nodes.")
        if len(self.hardware) > max(1, len(self.kinds)):
            progress.say("These nodes differ in CPU or driver, which is no axis. The log has each trial's hardware.")

    def executor(self, locker: Locker, assignment: Assignment, jobs: int | None) -> Executor:
        if assignment.exclusive and len(self.kinds) > 1:
            raise InputError("Timed trials all run on one node, so --gpu can name only one kind of GPU.")
        return ClusterExecutor(locker, self._nodes, self._job(assignment), assignment, jobs, self._progress)

    def worker(self, assignment: Assignment) -> "_Errand":
        return _Errand(self._nodes, self._job(assignment))

    def _job(self, assignment: Assignment) -> Job:
        return Job(self._options, pack(assignment, self._checkout, self._options.mount), self._say_once)


class _Errand:
    """Runs `--setup` on the first node that can, and brings its files back."""

    def __init__(self, nodes: list[Node], job: Job) -> None:
        self._nodes, self._job = nodes, job
        self._hired: list[RemoteWorker] = []

    def run(self, trial: Trial, lock: Lock, keep: Path) -> Observation:
        fitting = [node for node in self._nodes if trial.combination.gpu in (None, node.kind)]
        *first, last = fitting or self._nodes
        for node in first:
            try:
                return self._run_on(node, trial, lock, keep)
            except MachineryError as error:
                self._job.say(f"Taking the setup from the node {node.name} to another: {error}")
        return self._run_on(last, trial, lock, keep)

    def _run_on(self, node: Node, trial: Trial, lock: Lock, keep: Path) -> Observation:
        self._hired.append(worker := RemoteWorker(node, self._job))
        worker.start()
        reply = worker.set_up(trial, lock)
        write_files(reply.written, keep)
        (observation,) = reply.results
        assert isinstance(observation, Observation)
        return observation

    def close(self) -> None:
        RemoteWorker.dismiss(self._hired)
