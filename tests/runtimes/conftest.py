"""Stand-in environments, and runtimes to run them in."""

import contextlib
import importlib.util
import itertools
import shutil
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store
from torchbisect.model.combination import Combination
from torchbisect.model.lock import EnvironmentNeeds, Indexes
from torchbisect.model.options import Sandbox
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import Scenario
from torchbisect.runtimes.choice import backends_to_try, choose_runtime
from torchbisect.runtimes.runtime import Equipment

# The probe is the same in every sandbox, so CI tries its many variations in one. test_sandbox.py runs in all.
BACKENDS = [
    "local",
    "bubblewrap",
    pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow]),
    pytest.param("apptainer", marks=pytest.mark.slow),
]
_numbers = itertools.count()


class Said(Progress):
    def __init__(self):
        self.sentences = []

    def say(self, sentence):
        self.sentences.append(sentence)


@dataclass
class Workshop:
    catalog: Catalog
    store: Store
    resolver: Resolver
    progress: Said
    held: contextlib.ExitStack

    def equipment(self, checkout=None, **sandbox):
        return Equipment(Sandbox(**sandbox), self.store, self.resolver, self.progress, checkout)

    def runtime(self, backend, checkout=None, **sandbox):
        equipment = self.equipment(checkout, **sandbox)
        runtime = choose_runtime(backends_to_try(backend, equipment.sandbox), equipment)
        self.held.callback(runtime.close)
        return runtime

    def environment(self, torch="2.5.1", finish=None, **axes):
        lock = self.resolver.lock(Combination(torch, **axes), EnvironmentNeeds())
        return self.held.enter_context(self.store.use(lock, finish or self.runtime("local").finish))

    def lend(self, *modules):
        """The sandbox options that give trials this run's own copy of modules that the stand-in index lacks."""
        site = Path(self.held.enter_context(tempfile.TemporaryDirectory()), "site-packages")
        site.mkdir()
        for name in modules:
            origin = Path(importlib.util.find_spec(name).origin)
            top = origin.parent if origin.name == "__init__.py" else origin
            for path in (top, *top.parent.glob(f"{name}-*.dist-info")):
                shutil.copytree(path, site / path.name) if path.is_dir() else shutil.copy(path, site)
        return {"mount": (str(site),), "variables": (f"PYTHONPATH={site}",)}

    @staticmethod
    def script(folder, code, name=None, **fields):
        name = name or f"repro{next(_numbers)}.py"
        (folder / name).write_text(textwrap.dedent(code).lstrip("\n"))
        return Scenario(name, name, str(folder), name, **{"files": (name,), "timeout": 60} | fields)

    @staticmethod
    def command(folder, *words, **fields):
        return Scenario("command", "command", str(folder), None, words, **{"timeout": 60} | fields)


@contextlib.contextmanager
def _workshop(store, variables):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as held:
        for name, value in variables.items():
            patch.delenv(name, raising=False) if value is None else patch.setenv(name, value)
        progress = Said()
        catalog = Catalog(Indexes(), store / "catalog", progress)
        yield Workshop(catalog, Store(store, catalog, progress), Resolver(catalog, store / "catalog"), progress, held)


@pytest.fixture(scope="module")
def workshop(store, standin_variables):
    with _workshop(store, standin_variables) as made:
        yield made


@pytest.fixture
def own_workshop(store, standin_variables, own_index):
    with _workshop(store, standin_variables | own_index.variables()) as made:
        yield made


@pytest.fixture(scope="module")
def real_workshop(store):
    with _workshop(store, {}) as made:
        yield made


@pytest.fixture(scope="module")
def environment(workshop):
    return workshop.environment()


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory, backend):
    """Where the scenarios of `session` lie."""
    made = tmp_path_factory.mktemp("beside") / "scénario: 1"
    made.mkdir()
    return made


@pytest.fixture(scope="module")
def session(workshop, environment, backend, folder):
    runtime = workshop.runtime(
        backend, **workshop.lend("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
    )
    return runtime.open(environment, [workshop.command(folder)], None)


@pytest.fixture(params=[False, True], ids=["fresh", "forked"])
def forked(request):
    return request.param


@pytest.fixture
def run(workshop, session, folder):
    """Runs code as a scenario in the module's session."""

    def run(code, switches=(), *, forked=False, given=None, keep=None, **fields):
        scenario = workshop.script(folder, code, **fields)
        return session.run(scenario, switches, forked=forked, given=given, keep=keep)

    return run
