"""Chooses the nodes of a Ray cluster for one command, and makes the executor and the setup worker that use them."""

import functools
import os
from dataclasses import replace
from pathlib import Path

from torchbisect.execution.cluster.choice import choose_nodes, of_one_backend
from torchbisect.execution.cluster.executor import ClusterExecutor
from torchbisect.execution.cluster.node import Node
from torchbisect.execution.cluster.parcel import pack, write_files
from torchbisect.execution.cluster.remote import ClusterJob, RemoteWorker, survey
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
    """The usable nodes of a cluster when the command starts. Ray must stay connected for as long as this is used.

    An assignment is what all the trials of a command share. A checkout is the user's own project, from `--with`.
    """

    def __init__(self, options: SearchOptions, checkout: str | None, progress: Progress) -> None:
        # Make paths absolute and look up variables here: a node has neither the user's working folder nor their
        # variables.
        links = tuple(os.path.abspath(link) if os.path.exists(link) else link for link in options.find_links)
        self._options = replace(
            options.only(TrialOptions), find_links=links, progress=None, **vars(options.portable_sandbox())
        )
        self._checkout = checkout
        self._progress = progress
        self._say_once = functools.cache(progress.say)
        """Prints a sentence only the first time, since every node may send the same one."""
        all_nodes = survey(progress, self._options)
        self._nodes = _nodes_to_use(all_nodes, options, progress)
        self.backend = self._nodes[0].backend
        # Fix the backend. With `auto`, a node whose Docker engine dies would go on in another backend.
        self._options = replace(self._options, backend=self.backend)
        self.hardware: tuple[Hardware, ...] = tuple(dict.fromkeys(node.hardware for node in self._nodes))
        self.gpus: tuple[Gpu, ...] = tuple(dict.fromkeys(hardware.gpu for hardware in self.hardware if hardware.gpu))
        self.kinds = tuple(dict.fromkeys(gpu.name for gpu in self.gpus))
        devices = ", ".join(self.kinds) or "the CPU"
        progress.describe_machine(
            f"Trials run on {devices}, on {len(self._nodes)} of the cluster's {len(all_nodes)} nodes."
        )
        # With more sorts of hardware than kinds of GPU, some nodes differ in more than their GPU's model.
        if len(self.hardware) > max(1, len(self.kinds)):
            progress.say("These nodes differ in CPU or driver, which is no axis. The log has each trial's hardware.")

    def executor(self, locker: Locker, assignment: Assignment, jobs: int | None) -> Executor:
        """Start the workers for an assignment, and return the executor that gives them trials."""
        if assignment.exclusive and len(self.kinds) > 1:
            raise InputError("Timed trials all run on one node, so --gpu can name only one kind of GPU.")
        return ClusterExecutor(locker, self._nodes, self._job(assignment), assignment, jobs, self._progress)

    def worker(self, assignment: Assignment) -> "_RemoteSetup":
        """Return a worker for `--setup`."""
        return _RemoteSetup(self._nodes, self._job(assignment))

    def _job(self, assignment: Assignment) -> ClusterJob:
        return ClusterJob(self._options, pack(assignment, self._checkout, self._options.mount), self._say_once)


def _nodes_to_use(nodes: list[Node], options: SearchOptions, progress: Progress) -> list[Node]:
    """Choose the nodes with the wanted GPUs and the best backend, and say what is left out."""
    for node in nodes:
        if node.no_gpu and options.device != "cpu":  # `no_gpu` is the reason why its GPUs cannot be used.
            progress.say(f"The GPUs of the node {node.name} are left out: {node.no_gpu}.")
    chosen = choose_nodes(nodes, options.device, options.gpu)
    kept = of_one_backend(chosen, backends_to_try(options.backend, options))
    for node in chosen:
        if node not in kept:
            advice = f"--backend {node.backend} may suit them all."
            progress.say(f"Leaving out the node {node.name}, which lacks the others' {kept[0].backend}. {advice}")
    return kept


class _RemoteSetup:
    """Runs `--setup` on the first node that can, and brings its files back. It is a `SetupWorker`."""

    def __init__(self, nodes: list[Node], job: ClusterJob) -> None:
        self._nodes = nodes
        self._job = job
        self._workers: list[RemoteWorker] = []

    def run(self, trial: Trial, lock: Lock, keep: Path) -> Observation:
        """Run the setup on one suitable node after another until one has no fault, and put its files into `keep`."""
        fitting = [node for node in self._nodes if trial.combination.gpu in (None, node.kind)]
        *all_but_last, last = fitting or self._nodes
        for node in all_but_last:
            try:
                return self._run_on(node, trial, lock, keep)
            except MachineryError as error:
                self._job.say(f"Taking the setup from the node {node.name} to another: {error}")
        return self._run_on(last, trial, lock, keep)

    def _run_on(self, node: Node, trial: Trial, lock: Lock, keep: Path) -> Observation:
        worker = RemoteWorker(node, self._job)
        self._workers.append(worker)
        worker.start()
        reply = worker.set_up(trial, lock)
        write_files(reply.written, keep)
        (observation,) = reply.results
        assert isinstance(observation, Observation)
        return observation

    def close(self) -> None:
        """End every worker that was started."""
        RemoteWorker.dismiss(self._workers)
