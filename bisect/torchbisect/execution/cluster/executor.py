"""The executor that runs trials on a Ray cluster, from bisect's main process.

A lock lists the exact packages of an environment. A node's kind is the model name of its GPUs, or None for a node that
is used for its CPU. A trial's demand is the kind and the environment that it needs. A lean environment leaves out
torch's GPU code.
"""

import queue
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from torchbisect.execution.cluster.actor import NodeReply
from torchbisect.execution.cluster.node import Node
from torchbisect.execution.cluster.placement import Demand, IdleWorker, NodeState, Placement
from torchbisect.execution.cluster.remote import ClusterJob, LostError, RemoteWorker, is_alive
from torchbisect.execution.costs import seconds_to_build, seconds_to_open, seconds_unresolved
from torchbisect.execution.executor import Assignment, not_running
from torchbisect.execution.forms import lean_form
from torchbisect.execution.locker import Locker
from torchbisect.model.combination import Combination
from torchbisect.model.errors import BisectError, InputError, MachineryError
from torchbisect.model.progress import Progress
from torchbisect.model.records import Result, Unbuildable
from torchbisect.model.trial import Observation, Trial

_LOSSES_IN_A_ROW = 3
"""A node that has lost this many workers in a row gets no new one, even if Ray counts it as alive."""
_SECONDS_TO_RECONSIDER = 1.0
"""How soon the trials are placed again while one waits for another node, though a worker is idle."""


@dataclass(eq=False)
class _Slot:
    """A worker on a node, with what bisect's main process knows of its state."""

    worker: RemoteWorker
    has_started: bool = False
    trial: Trial | None = None
    """The trial that the worker is running, or None."""
    last_trial: Trial | None = None


_CallResult = NodeReply | Unbuildable | BisectError
"""The result of a call to a worker. A node's error is returned as a value; an error in this process is raised."""


class ClusterExecutor:
    """Runs trials on a cluster. Each worker is a Ray actor, with a thread here that resolves locks and waits for it.

    A search offers a trial again and again until it is told the result, so a trial whose worker is lost needs no queue
    for retries.
    """

    def __init__(
        self,
        locker: Locker,
        nodes: Sequence[Node],
        job: ClusterJob,
        assignment: Assignment,
        jobs: int | None,
        progress: Progress,
    ) -> None:
        self._locker = locker
        self._job = job
        self._assignment = assignment
        self._progress = progress
        self._nodes = list(nodes)
        self._kinds = tuple(dict.fromkeys(node.kind for node in nodes))
        self._jobs = 1 if assignment.exclusive else jobs  # Exclusive trials are timed, so nothing may run beside one.
        self._stored = {node.id: node.stored for node in nodes}
        """By node: the ids of the locks whose environments it has built."""
        self._demands: dict[tuple[Combination, bool], Demand] = {}
        self._losses: Counter[str] = Counter()
        """By node: the workers that it has lost since its last finished trial."""
        self._last_faults: dict[str | None, str] = {}
        """By kind of GPU: why the latest such node was given up."""
        self._placement = Placement()
        self._worker_slots: list[_Slot] = []
        self._calls: dict[Future[_CallResult], _Slot] = {}
        self._ended: queue.SimpleQueue[Future[_CallResult]] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(sum(node.room for node in nodes), thread_name_prefix="bisect")
        self._is_holding_back = False
        """Whether a worker is idle while a trial waits for another node that already has its environment.

        A trial that has waited long enough goes to the idle worker after all, so the caller must submit again soon.
        """
        self._add_workers()

    @property
    def slots(self) -> int:
        """The number of trials that run at once: one for each worker, up to `--jobs`."""
        workers = len(self._worker_slots)
        if self._jobs:
            workers = min(workers, self._jobs)
        return max(1, workers)

    def slots_for(self, example: Observation) -> int:
        """Return `slots`, since a cluster has no spare workers."""
        return self.slots

    def seconds_to_start(self, trial: Trial) -> float:
        """Estimate the seconds until a trial could start: 0 if a worker's last trial had the same demand."""
        demand = self._demand(trial)
        if any(self._last_demand(slot) == demand for slot in self._worker_slots):
            return 0.0
        if any(node.has(demand) for node in self._node_states().values()):
            return seconds_to_open(trial)
        return seconds_to_open(trial) + demand.seconds_to_build

    def submit(self, trials: Sequence[Trial], *, side_by_side: bool = False) -> None:
        """Start waiting trials on the idle workers. Raise MachineryError if no node is left that could run any."""
        running = [slot.trial for slot in self._worker_slots if slot.trial]
        waiting = [(trial, self._demand(trial)) for trial in not_running(trials, running)]
        nodes = self._node_states()
        kinds_left = {node.kind for node in nodes.values()}
        if waiting and not running and not any(demand.kind in kinds_left for _, demand in waiting):
            _, first_demand = waiting[0]
            raise self._no_node_left(first_demand.kind)
        idle = [
            IdleWorker(slot, nodes[slot.worker.node.id], self._last_demand(slot))
            for slot in self._worker_slots
            if slot.has_started and not slot.trial
        ]
        placed = self._placement.place(waiting, idle, nodes.values(), time.monotonic())
        for slot, trial in placed[: self.slots - len(running)]:
            slot.trial = trial
            self._call_in_thread(slot, self._run_trial)
        self._is_holding_back = len(placed) < min(len(waiting), len(idle))

    def expect(self, trial: Trial | None) -> None:
        """Build nothing on a guess, since it is not known which node would get the trial."""

    def completed(self, timeout: float | None) -> list[Result]:
        """Wait up to `timeout` seconds for a call to a worker to end, and return the results of all that have."""
        if self._is_holding_back and (timeout is None or timeout > _SECONDS_TO_RECONSIDER):
            timeout = _SECONDS_TO_RECONSIDER
        try:
            call = self._ended.get(timeout=timeout)
        except queue.Empty:
            return []
        results = self._take_results(call)
        # The search is asked for new trials after each return, which is slow, so take every call that has ended.
        # A failed call is put back for the next time, since raising its error now would lose these results.
        while not self._ended.empty():
            call = self._ended.get()
            if call.exception() or isinstance(call.result(), BisectError):
                self._ended.put(call)
                break
            results += self._take_results(call)
        return results

    def cancel(self) -> None:
        """End every worker, and wait for the threads that were calling them."""
        RemoteWorker.dismiss([slot.worker for slot in self._worker_slots])
        self._threads.shutdown(cancel_futures=True)

    def _take_results(self, call: Future[_CallResult]) -> list[Result]:
        """Free the worker of a call that has ended, or give it up if it failed. Return what its trial yielded."""
        slot = self._calls.pop(call)
        trial = slot.trial
        slot.trial = None
        slot.has_started = True
        reply = call.result()
        if isinstance(reply, Unbuildable):
            return [reply]
        if isinstance(reply, BisectError):
            self._lose_worker(slot, reply)
            return []
        node = slot.worker.node
        slot.last_trial = trial
        self._stored[node.id] = reply.stored
        for result in reply.results:
            if isinstance(result, Observation):
                self._losses[node.id] = 0
                if result.build_seconds:
                    self._placement.latest_build = result.build_seconds
        return list(reply.results)

    def _add_workers(self) -> None:
        """Start one worker for each kind of GPU, and then go round the nodes until there are enough."""
        while True:
            by_node = Counter(slot.worker.node.id for slot in self._worker_slots)
            by_kind = Counter(slot.worker.node.kind for slot in self._worker_slots)
            vacant = [node for node in self._nodes if by_node[node.id] < self._most_workers(node)]
            if not vacant:
                return
            # The kind with the fewest workers goes first, and within it the node with the fewest.
            node = min(vacant, key=lambda node: (by_kind[node.kind], by_node[node.id]))
            # `--jobs` ends it only once every kind has a worker, or that kind's trials could never run.
            if self._jobs and len(self._worker_slots) >= self._jobs and by_kind[node.kind]:
                return
            slot = _Slot(RemoteWorker(node, self._job))
            self._worker_slots.append(slot)
            self._call_in_thread(slot, self._start_worker)

    def _most_workers(self, node: Node) -> int:
        """Return how many workers a node may get: its `room`, which is one for each GPU that has a CPU to go with it.

        A node without a GPU gets one worker, or with `--jobs` up to one for each CPU.
        """
        if node.kind or self._jobs:
            return node.room
        return 1

    def _lose_worker(self, slot: _Slot, error: BisectError) -> None:
        """Remove a worker whose call failed, and start another if there is room.

        If the worker only vanished and its node is alive, the node is used again. After any other error the node is
        given up, since the worker has already tried the trial again there.
        """
        node = slot.worker.node
        self._worker_slots.remove(slot)
        RemoteWorker.dismiss([slot.worker])
        self._losses[node.id] += 1
        if node in self._nodes:
            if isinstance(error, LostError) and self._losses[node.id] < _LOSSES_IN_A_ROW and is_alive(node):
                self._progress.say(f"Lost a worker on the node {node.name}. What it was running is tried again.")
            else:
                self._nodes.remove(node)
                self._last_faults[node.kind] = f"{node.name}: {error}"
                self._progress.say(f"Going on without the node {node.name}: {error}")
        # If the last node refuses the user's input too, that is the error to report, and not the lack of nodes.
        if isinstance(error, InputError) and not self._nodes:
            raise error
        self._add_workers()

    def _no_node_left(self, kind: str | None) -> MachineryError:
        which = f"No node with a {kind}" if kind else "No node"
        return MachineryError(f"{which} is left, and the same command resumes. The last was {self._last_faults[kind]}")

    def _call_in_thread(self, slot: _Slot, function: Callable[[_Slot], _CallResult]) -> None:
        call = self._threads.submit(function, slot)
        self._calls[call] = slot
        call.add_done_callback(self._ended.put)

    def _start_worker(self, slot: _Slot) -> _CallResult:
        return self._wait_for(slot, "waiting for a worker", slot.worker.start)

    def _run_trial(self, slot: _Slot) -> _CallResult:
        trial = slot.trial
        assert trial is not None
        locked = self._locker.lock(trial.combination)
        if isinstance(locked, Unbuildable):
            return locked
        activity = " ".join(("running", locked.lock.label, *trial.switches))
        return self._wait_for(slot, activity, lambda: slot.worker.attempt(trial, locked, self._assignment.files))

    def _wait_for(self, slot: _Slot, activity: str, call: Callable[[], NodeReply]) -> _CallResult:
        """Make a call to a worker, and return its error rather than raise it."""
        try:
            with self._progress.doing(f"{activity} on {slot.worker.node.name}"):
                return call()
        except BisectError as error:
            return error

    def _node_states(self) -> dict[str, NodeState]:
        """Describe each node that has a worker, by its id."""
        states: dict[str, NodeState] = {}
        for slot in self._worker_slots:
            node = slot.worker.node
            state = states.setdefault(node.id, NodeState(node.kind, self._stored[node.id]))
            if slot.trial:
                state.running.append(self._demand(slot.trial))
        return states

    def _last_demand(self, slot: _Slot) -> Demand | None:
        return self._demand(slot.last_trial) if slot.last_trial else None

    def _demand(self, trial: Trial) -> Demand:
        """Return what a trial needs of a node.

        The environment is named by the ids of its locks or, until those are known, by its versions, as `torch=2.5.1`.
        """
        combination = trial.combination
        if (combination, trial.lean) in self._demands:
            return self._demands[combination, trial.lean]
        kind = combination.gpu or self._kinds[0]
        if kind not in self._kinds:
            known = ", ".join(name for name in self._kinds if name) or "none"
            raise InputError(f"gpu={kind} is not among the GPUs in use ({known}). --gpu chooses them.")
        full = self._locker.known_lock(combination)
        if full is None:
            return Demand(kind, (combination.spec(),), seconds_unresolved(trial))
        environments: tuple[str, ...] = (full.id,)
        to_download = full
        if trial.lean:
            lean = lean_form(full, self._assignment)  # The same without the GPU's code, which serves too.
            if lean:
                environments = (full.id, lean.id)
                to_download = lean
        size = sum(package.size for package in to_download.packages)
        demand = Demand(kind, environments, seconds_to_build(size))
        self._demands[combination, trial.lean] = demand
        return demand
