"""Fixtures that serve the stand-ins. Only Python and the base image come from the real conda-forge.

    def test_a_regression_is_found(bisect, scenario):
        answer = bisect("run", scenario("torch.regressed()"), "--torch", "2.4..2.6", "--json").json
        assert answer["first_bad"]["torch"] == "2.5.0"

| fixture | what it is |
| --- | --- |
| `bisect` | `bisect(*arguments, cwd=tmp_path, env={}, input="")` runs the real command on `index` and `store`, and |
| | gives `.returncode`, `.stdout`, `.stderr` and `.json`. `bisect.start(...)` gives the running Popen, |
| | and `bisect.in_process(...)` is quicker for a command that starts no trial. |
| `scenario` | `scenario("torch.window()")` writes a script that imports torch and does that; gives its path |
| `standins` | sets the same variables in this process, for tests that call the API or a layer directly |
| `index` | the simple index at `.url`, and PyTorch's own at `.pytorch_url`. Shared: leave it as it is. |
| `channel` | the conda channel at `.url`. Pass `*channel.options` to a command, `channel.names` to `Indexes`. |
| `own_index`, `own_channel` | the same for one test, to `.add()` packages to (`standins.packages`) or to break: |
| | `.fail(429)`, `.stall()`, `.cut()`, `.corrupt()`, `.demand(user, password)`, `.heal()`, `.downloads()`. |
| | `bisect(..., env=own_index.variables())` makes it the default index. |
| `store` | one store for the whole run and all its workers, so a test that evicts or damages needs its own |

The store and the images made from it are removed after the run. To keep them between runs, name a folder in
BISECT_TEST_STORE. A test sees the Docker engine only if it has the `docker` mark; otherwise `auto` is bubblewrap.

`standins.releases` lists what exists: torch 1.12.1 (static cuDNN) and 2.1.0 to 2.7.1, all for Python 3.11; cuDNN, the
CUDA runtime, numpy, setuptools, torchvision, torchaudio, triton and six; `+cpu`, `+cu118` (cuDNN in torch/lib),
`+cu126` (with PyTorch's triton), `+cu129` and nightlies (without hashes);
conda's `pytorch`, which lacks 2.2 and 2.5.0. cuDNN and the runtime are real shared libraries that torch links to.
`standins.torch_source.PLANTED` lists torch's functions and the releases in which each one fails.
"""

import os
import tempfile
from pathlib import Path

import pytest

from standins.channel import Channel
from standins.cleanup import remove_store
from standins.command import OTHER_SOURCES, Command
from standins.index import Index

_STORE = "BISECT_TEST_STORE"


def pytest_configure(config):
    # xdist starts its workers after this, so they inherit the variable and leave the cleaning to this process.
    if _STORE not in os.environ:
        folder = Path(tempfile.mkdtemp(prefix="bisect-tests-"))
        os.environ[_STORE] = str(folder / "store")
        config.add_cleanup(lambda: remove_store(folder))


@pytest.fixture(scope="session")
def store():
    root = Path(os.environ[_STORE]).resolve()
    root.mkdir(parents=True, exist_ok=True)
    return root


@pytest.fixture(scope="session")
def index():
    with Index() as served:
        yield served


@pytest.fixture(scope="session")
def channel():
    with Channel() as served:
        yield served


@pytest.fixture
def own_index():
    with Index() as served:
        yield served


@pytest.fixture
def own_channel():
    with Channel() as served:
        yield served


@pytest.fixture(scope="session")
def standin_variables(index, store):
    """What `bisect` and `standins` set, for fixtures of a wider scope. None means unset."""
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    own = {"BISECT_CACHE": str(store), "NO_PROXY": direct, "no_proxy": direct}
    return dict.fromkeys(OTHER_SOURCES) | index.variables() | own


@pytest.fixture
def standins(standin_variables, monkeypatch):
    for name, value in standin_variables.items():
        if value is None:
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)


@pytest.fixture
def bisect(standin_variables, tmp_path):
    return Command(standin_variables, tmp_path)


@pytest.fixture
def scenario(tmp_path):
    def write(code, name="repro.py"):
        path = tmp_path / name
        path.write_text(f"import torch\n\n{code}\n")
        return path

    return write
