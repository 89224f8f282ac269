"""What a worker does around a build."""

import threading
from types import SimpleNamespace

import pytest

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.store.store import Store
from torchbisect.execution.executor import Assignment
from torchbisect.execution.worker import Worker
from torchbisect.model.combination import Source
from torchbisect.model.errors import MachineryError, UnbuildableError
from torchbisect.model.lock import Indexes, Lock
from torchbisect.model.progress import Progress
from torchbisect.pytorch.lean.proof import FAILED_PROOF


def test_the_runtime_gets_its_images_and_tools_while_the_environment_is_being_built(tmp_path):
    both = threading.Barrier(2, timeout=60)
    runtime = SimpleNamespace(prepare=lambda lock, scenarios: both.wait(), finish=lambda environment: both.wait())
    store = Store(tmp_path, Catalog(Indexes(), tmp_path / "catalog", Progress()), Progress())
    lock = Lock("", Source.PIP, "3.11", ())
    Worker(store, runtime, Assignment(()), None, Progress()).prepare(lock)
    assert store.has(lock)


def test_a_guess_that_is_stopped_in_its_first_import_leaves_nothing_and_is_no_failed_proof(tmp_path):
    stop, closed = threading.Event(), threading.Event()

    def finish(environment):
        stop.set()
        assert closed.wait(60)
        raise UnbuildableError("The import was killed.", FAILED_PROOF)

    runtime = SimpleNamespace(finish=finish, close_sessions_in=lambda lock: closed.set())
    store = Store(tmp_path, Catalog(Indexes(), tmp_path / "catalog", Progress()), Progress())
    lock = Lock("", Source.PIP, "3.11", ())
    with pytest.raises(MachineryError, match="cancelled"):
        Worker(store, runtime, Assignment(()), None, Progress()).prepare_unless_stopped(lock, stop)
    assert closed.is_set()
    assert not store.has(lock)
    assert not store.refuses(lock)
