"""The executor for a Ray cluster."""

import queue
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from torchbisect.execution.cluster.actor import Reply
from torchbisect.execution.cluster.node import Node
from torchbisect.execution.cluster.placement import Need, Placement, Seat, Site
from torchbisect.execution.cluster.remote import Job, LostError, RemoteWorker, is_alive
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
"""After this many, a node that Ray still counts as alive gets no new worker."""
_SECONDS_TO_RECONSIDER = 1.0


@dataclass(eq=False)
class _Slot:
    worker: RemoteWorker
    ready: bool = False
    trial: Trial | None = None
    last: Trial | None = None


_Done = Reply | Unbuildable | BisectError
"""An error here is the node's. The driver's own are raised."""


class ClusterExecutor:
    """An actor for each worker, and a thread here that resolves its trial's lock and waits for it.

    A trial stays on a search's list until its result is told. So one that is lost needs no queue: it is offered again.
    """

    def __init__(
        self,
        locker: Locker,
        nodes: Sequence[Node],
        job: Job,
        assignment: Assignment,
        jobs: int | None,
        progress: Progress,
    ) -> None:
        self._locker, self._job, self._assignment, self._progress = locker, job, assignment, progress
        self._nodes, self._kinds = list(nodes), tuple(dict.fromkeys(node.kind for node in nodes))
        self._jobs = 1 if assignment.exclusive else jobs
        self._stored = {node.id: node.stored for node in nodes}
        self._needs: dict[tuple[Combination, bool], Need] = {}
        self._losses: Counter[str] = Counter()
        self._reasons: dict[str | None, str] = {}
        self._placement = Placement()
        self._slots: list[_Slot] = []
        self._calls: dict[Future[_Done], _Slot] = {}
        self._ended: queue.SimpleQueue[Future[_Done]] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(sum(node.room for node in nodes), thread_name_prefix="bisect")
        self._holding_back = False
        self._hire()

    @property
    def slots(self) -> int:
        return max(1, min(len(self._slots), self._jobs or len(self._slots)))

    def setup(self, trial: Trial) -> float:
        need = self._need(trial)
        if any(slot.last and self._need(slot.last) == need for slot in self._slots):
            return 0.0
        stored = any(site.has(need) for site in self._sites().values())
        return seconds_to_open(trial) + (0.0 if stored else need.seconds_to_build)

    def submit(self, trials: Sequence[Trial]) -> None:
        running = [slot.trial for slot in self._slots if slot.trial]
        waiting = [(trial, self._need(trial)) for trial in not_running(trials, running)]
        sites = self._sites()
        if waiting and not running and not {need.kind for _, need in waiting} & {s.kind for s in sites.values()}:
            raise MachineryError(self._none_left(waiting[0][1].kind))
        idle = [
            Seat(slot, sites[slot.worker.node.id], self._need(slot.last) if slot.last else None)
            for slot in self._slots
            if slot.ready and not slot.trial
        ]
        placed = self._placement.place(waiting, idle, sites.values(), time.monotonic())
        for slot, trial in placed[: self.slots - len(running)]:
            slot.trial = trial
            self._call(slot, self._attempt)
        self._holding_back = len(placed) < min(len(waiting), len(idle))

    def completed(self, timeout: float | None) -> list[Result]:
        if self._holding_back:
            timeout = min(timeout or _SECONDS_TO_RECONSIDER, _SECONDS_TO_RECONSIDER)
        try:
            call = self._ended.get(timeout=timeout)
        except queue.Empty:
            return []
        results = self._take(call)
        # Asking a search costs more than a result does, so all that has ended goes at once. A fault waits its turn:
        # raising it now would lose these.
        while not self._ended.empty():
            call = self._ended.get()
            if call.exception() or isinstance(call.result(), BisectError):
                self._ended.put(call)
                break
            results += self._take(call)
        return results

    def _take(self, call: Future[_Done]) -> list[Result]:
        slot = self._calls.pop(call)
        trial, slot.trial, slot.ready = slot.trial, None, True
        match done := call.result():
            case Unbuildable():
                return [done]
            case Reply():
                self._stored[slot.worker.node.id], slot.last = done.stored, trial
                for seen in (result for result in done.results if isinstance(result, Observation)):
                    self._losses[slot.worker.node.id] = 0
                    self._placement.latest_build = seen.build_seconds or self._placement.latest_build
                return list(done.results)
            case _:
                self._lose(slot, done)
                return []

    def cancel(self) -> None:
        RemoteWorker.dismiss([slot.worker for slot in self._slots])
        self._threads.shutdown(cancel_futures=True)

    def _hire(self) -> None:
        """One worker for each kind of GPU, then round the nodes until there are enough."""
        hired = Counter(slot.worker.node.id for slot in self._slots)
        while vacant := [n for n in self._nodes if hired[n.id] < (n.room if n.kind or self._jobs else 1)]:
            staffed = Counter(slot.worker.node.kind for slot in self._slots)
            node = min(vacant, key=lambda node: (staffed[node.kind], hired[node.id]))
            if self._jobs and len(self._slots) >= self._jobs and staffed[node.kind]:
                return
            hired[node.id] += 1
            self._slots.append(_Slot(RemoteWorker(node, self._job)))
            self._call(self._slots[-1], self._start)

    def _lose(self, slot: _Slot, error: BisectError) -> None:
        """A worker that vanished may be replaced on its node. One that failed has tried again already."""
        node = slot.worker.node
        self._slots.remove(slot)
        RemoteWorker.dismiss([slot.worker])
        self._losses[node.id] += 1
        if node in self._nodes:
            if isinstance(error, LostError) and self._losses[node.id] < _LOSSES_IN_A_ROW and is_alive(node):
                self._progress.say(f"Lost a worker on the node {node.name}. What it was running is tried again.")
            else:
                self._nodes.remove(node)
                self._reasons[node.kind] = f"{node.name}: {error}"
                self._progress.say(f"Going on without the node {node.name}: {error}")
        if isinstance(error, InputError) and not self._nodes:
            raise error
        self._hire()

    def _none_left(self, kind: str | None) -> str:
        which = f"No node with a {kind}" if kind else "No node"
        return f"{which} is left, and the same command resumes. The last was {self._reasons[kind]}"

    def _call(self, slot: _Slot, function: Callable[[_Slot], _Done]) -> None:
        call = self._threads.submit(function, slot)
        self._calls[call] = slot
        call.add_done_callback(self._ended.put)

    def _start(self, slot: _Slot) -> _Done:
        return self._await(slot, "waiting for a worker", slot.worker.start)

    def _attempt(self, slot: _Slot) -> _Done:
        trial = slot.trial
        assert trial is not None
        locked = self._locker.lock(trial.combination)
        if isinstance(locked, Unbuildable):
            return locked
        activity = " ".join(("running", locked.lock.label, *trial.switches))
        return self._await(slot, activity, lambda: slot.worker.attempt(trial, locked, self._assignment.files))

    def _await(self, slot: _Slot, activity: str, call: Callable[[], Reply]) -> _Done:
        try:
            with self._progress.doing(f"{activity} on {slot.worker.node.name}"):
                return call()
        except BisectError as error:
            return error

    def _sites(self) -> dict[str, Site]:
        nodes = (slot.worker.node for slot in self._slots)
        sites = {node.id: Site(node.kind, self._stored[node.id]) for node in nodes}
        for slot in self._slots:
            if slot.trial:
                sites[slot.worker.node.id].running.append(self._need(slot.trial))
        return sites

    def _need(self, trial: Trial) -> Need:
        combination = trial.combination
        if need := self._needs.get((combination, trial.lean)):
            return need
        kind = combination.gpu or self._kinds[0]
        if kind not in self._kinds:
            known = ", ".join(filter(None, self._kinds)) or "none"
            raise InputError(f"gpu={kind} is not among the GPUs in use ({known}). --gpu chooses them.")
        full = self._locker.glimpse(combination)
        if full is None:
            return Need(kind, (combination.spec(),), seconds_unresolved(trial))
        lean = lean_form(full, self._assignment) if trial.lean else None
        size = sum(package.size for package in (lean or full).packages)
        need = Need(kind, (full.id, *([lean.id] if lean else [])), seconds_to_build(size))
        self._needs[combination, trial.lean] = need
        return need
