"""What runs on a node: one worker, with the node's own store and runtime."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store, store_root
from torchbisect.execution.cluster.node import Node, stored_in
from torchbisect.execution.cluster.parcel import File, Parcel, read_file, unpacked
from torchbisect.execution.forms import Forms
from torchbisect.execution.worker import Worker, hardware_of
from torchbisect.model.errors import MachineryError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock
from torchbisect.model.options import Sandbox, TrialOptions
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Result
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.choice import backends_to_try, choose_runtime
from torchbisect.runtimes.gpus import find_gpus
from torchbisect.runtimes.runtime import Equipment
from torchbisect.runtimes.transfer import files_under

_SIGNALS_OF_A_SHUTDOWN = ("SIGHUP", "SIGKILL", "SIGTERM")
_SECONDS_TO_GO_DOWN = 5.0


@dataclass(frozen=True)
class Reply:
    sentences: tuple[str, ...]
    """What the node had to say meanwhile."""
    stored: frozenset[str]
    results: tuple[Result, ...] = ()
    written: tuple[File, ...] = ()


class _Memo(Progress):
    def __init__(self) -> None:
        self.sentences: list[str] = []

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)


class Actor:
    """`close` comes on a second thread, while any other call may be running."""

    def __init__(self) -> None:
        self._memo, self._resources = _Memo(), ExitStack()
        self._busy, self._closed = threading.Lock(), threading.Event()
        self._ready = False

    def start(self, node: Node, options: TrialOptions, parcel: Parcel) -> Reply:
        with self._working():
            root, memo = store_root(), self._memo
            catalog = Catalog(options.indexes, root / "catalog", memo)
            resolver, self._store = Resolver(catalog, root / "catalog"), Store(root, catalog, memo)
            assignment, checkout = self._resources.enter_context(unpacked(parcel, root))
            equipment = Equipment(options.only(Sandbox), self._store, resolver, memo, checkout)
            runtime = choose_runtime(backends_to_try(options.backend, options), equipment)
            self._resources.callback(runtime.close)
            self._worker = Worker(self._store, runtime, assignment, _given_gpu(node), memo)
            self._files = assignment.files
            self._forms, self._ready = Forms(self._store, assignment), True
            return self._reply()

    def attempt(self, trial: Trial, locked: Locked, contents: Sequence[bytes]) -> Reply:
        """Run one trial. `contents` are those of its payload's files that this actor does not have yet."""
        with self._working(locked.lock):
            for content in contents:
                self._files.add(content)
            results = self._forms.run(self._worker, trial, locked)
            last = results[-1]
            self._rule_out_shutdown(last)
            written = []
            if isinstance(last, Observation):
                for name, content_hash in last.written:
                    written.append(File(name, self._files.require(content_hash).read_bytes(), executable=False))
            return self._reply(tuple(results), tuple(written))

    def set_up(self, trial: Trial, lock: Lock) -> Reply:
        """A trial whose files go back to the driver."""
        with self._working(lock), tempfile.TemporaryDirectory() as folder:
            keep = Path(folder)
            observation = self._worker.run(trial, lock, keep)
            self._rule_out_shutdown(observation)
            return self._reply((observation,), tuple(read_file(path, keep) for path in files_under(keep)))

    def close(self) -> None:
        self._closed.set()
        while True:
            # A call may start a build or a session just after it was told to stop.
            if self._ready:
                self._store.cancel()
                self._worker.close()
            if self._busy.acquire(timeout=0.05):
                break
        try:
            self._resources.close()
        finally:
            self._busy.release()

    @contextmanager
    def _working(self, lock: Lock | None = None) -> Iterator[None]:
        with self._busy:
            if self._closed.is_set():
                raise MachineryError("The trial was cancelled.")
            if lock and lock.existing and not Path(lock.existing).exists():
                raise MachineryError(f"{lock.existing} does not exist there.")
            yield

    def _rule_out_shutdown(self, result: Result) -> None:
        """A node that goes down may take the trial first. If so, this process follows before it can reply."""
        if isinstance(result, Observation) and result.outcome.signal in _SIGNALS_OF_A_SHUTDOWN:
            self._closed.wait(_SECONDS_TO_GO_DOWN)

    def _reply(self, results: tuple[Result, ...] = (), written: tuple[File, ...] = ()) -> Reply:
        sentences, self._memo.sentences = self._memo.sentences, []
        return Reply(tuple(sentences), stored_in(self._store.root), results, written)


def _given_gpu(node: Node) -> Gpu | None:
    """The one GPU that Ray left visible to this process."""
    gpus = find_gpus() if node.kind else ()
    if node.kind and [hardware_of(gpu) for gpu in gpus] != [node.hardware]:
        seen = ", ".join(gpu.name for gpu in gpus) or "no GPU"
        raise MachineryError(f"Ray should have given a worker one {node.kind}, and it sees {seen}.")
    return gpus[0] if gpus else None
