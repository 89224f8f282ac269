"""Every call that crosses from the driver to a node."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from torchbisect.execution.cluster.actor import Actor, Reply
from torchbisect.execution.cluster.node import Node, describe, edition
from torchbisect.execution.cluster.parcel import Parcel
from torchbisect.execution.files import FileStore
from torchbisect.model.errors import BisectError, MachineryError
from torchbisect.model.lock import Lock
from torchbisect.model.options import TrialOptions
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked
from torchbisect.model.trial import Trial

_SECONDS_TO_DESCRIBE = 120
_SECONDS_TO_CLOSE = 30
# Older Rays hide every GPU from a task that asks for none.
_SEE_EVERY_GPU = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
# Ray would kill a supervisor outright when the driver dies, and orphan its trial. Left alone, it ends the trial itself.
_SPARE_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


class LostError(MachineryError):
    """A worker's process, or its whole node, is gone."""


def survey(progress: Progress, options: TrialOptions | None = None) -> list[Node]:
    """The nodes that can run trials. Asking reserves nothing, so a busy node answers too."""
    task: Any = ray.remote(describe)
    ours, asked = edition(), {}
    for entry in ray.nodes():
        if entry["Alive"] and entry["Resources"].get("CPU", 0) >= 1:
            ray_id, name = entry["NodeID"], entry["NodeName"]
            seeing = {"runtime_env": _SEE_EVERY_GPU} if entry["Resources"].get("GPU") else {}
            there = task.options(num_cpus=0, max_retries=0, scheduling_strategy=_on(ray_id), **seeing)
            asked[there.remote(ray_id, name, entry["Resources"], ours, options)] = name
    with progress.doing("asking the cluster's nodes what they have"):
        ray.wait(list(asked), num_returns=len(asked), timeout=_SECONDS_TO_DESCRIBE)
    nodes: list[Node] = []
    for answer, name in asked.items():
        try:
            nodes.append(_get(answer, timeout=0))
        except BisectError as error:
            progress.say(f"Leaving out the node {name}: {str(error).rstrip('.')}.")
    if not nodes:
        raise MachineryError("The cluster has no node with a CPU that can run bisect.")
    return sorted(nodes, key=lambda node: node.name)


def is_alive(node: Node) -> bool:
    return any(entry["Alive"] and entry["NodeID"] == node.id for entry in ray.nodes())


class Job:
    """What every worker of one assignment starts from. The files cross to each node once."""

    def __init__(self, options: TrialOptions, parcel: Parcel, say: Callable[[str], None]) -> None:
        self.options, self.parcel, self.say = options, ray.put(parcel), say


class RemoteWorker:
    """An actor on one node. Its calls block, and raise LostError if it is gone."""

    def __init__(self, node: Node, job: Job) -> None:
        self.node, self._job = node, job
        kind: Any = ray.remote(Actor)
        self._actor = kind.options(
            num_cpus=1,
            num_gpus=1 if node.kind else 0,
            max_concurrency=2,
            scheduling_strategy=_on(node.id),
            runtime_env=_SPARE_CHILDREN,
        ).remote()
        self._running = False
        self._files_there: set[str] = set()

    def start(self) -> Reply:
        """Waits for as long as other jobs hold the node's CPUs or GPUs."""
        return self._reply(self._actor.start.remote(self.node, self._job.options, self._job.parcel))

    def attempt(self, trial: Trial, locked: Locked, files: FileStore) -> Reply:
        """Run one trial there. Its payload's files come from `files`, and what it writes goes there."""
        if trial.payload is None:
            return self._reply(self._actor.attempt.remote(trial, locked, ()))
        lacking = {content_hash for _, content_hash in trial.payload.files} - self._files_there
        contents = [files.require(content_hash).read_bytes() for content_hash in lacking]
        reply = self._reply(self._actor.attempt.remote(trial, locked, contents))
        self._files_there |= lacking
        for file in reply.written:
            self._files_there.add(files.add(file.data, private=trial.payload.private))
        return reply

    def set_up(self, trial: Trial, lock: Lock) -> Reply:
        return self._reply(self._actor.set_up.remote(trial, lock))

    def _reply(self, answer: Any) -> Reply:
        try:
            reply: Reply = _get(answer)
        except LostError:
            self._running = False
            raise
        except BisectError:
            self._running = True
            raise
        self._running = True
        for sentence in reply.sentences:
            self._job.say(sentence)
        return reply

    @staticmethod
    def dismiss(workers: Collection["RemoteWorker"]) -> None:
        """Let them clean up, all at once, and end them. One that Ray has yet to start would never answer."""
        try:
            closing = [worker._actor.close.remote() for worker in workers if worker._running]
            ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        finally:
            for worker in workers:
                with suppress(RayError):
                    ray.kill(worker._actor)


def _on(ray_id: str) -> NodeAffinitySchedulingStrategy:
    """Ray fails, and does not wait, if that node is gone."""
    return NodeAffinitySchedulingStrategy(ray_id, soft=False)


def _get(answer: Any, timeout: float | None = None) -> Any:
    try:
        return ray.get(answer, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, BisectError):
            raise error.cause from None
        if "No module named 'torchbisect" in str(error):
            raise MachineryError("bisect is not installed there") from error
        last_line = str(error.cause).strip().rpartition("\n")[2]
        raise MachineryError(f"{type(error.cause).__name__}: {last_line}") from error
    except GetTimeoutError as error:
        raise MachineryError("it does not answer") from error
    except RayError as error:
        raise LostError(f"Ray lost a worker there ({type(error).__name__}).") from error
