from pathlib import PurePosixPath

from torchbisect.model.combination import Source
from torchbisect.model.environment import Environment
from torchbisect.model.lock import Lock
from torchbisect.runtimes.docker.baking.layers import layers_of

SECRET = (
    "checkout/.git/config",
    "checkout/.env",
    "checkout/.venv/pip.conf",
    "conda/.condarc",
    "conda/conda-meta/history",
    "conda/conda-meta/python.json",
    "conda/pkgs/urls.txt",
)
NEEDED = ("checkout/.venv/lib/numpy/.libs/blas.so", "checkout/pkgs/a.py", "conda/bin/python", ".env/pyvenv.cfg")


def test_the_users_own_environment_is_baked_without_the_files_that_hold_credentials(tmp_path):
    for name in (*SECRET, *NEEDED):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (prefix := tmp_path / "prefix").mkdir()
    mounts = tuple(tmp_path / name for name in ("checkout", "conda", ".env"))
    environment = Environment(Lock("", Source.PIP, "", ()), prefix, prefix, tmp_path / "bytecode", mounts)
    baked = {str(member.path) for layer in layers_of(environment, PurePosixPath) for member in layer.archive.members}
    assert tuple(name for name in (*SECRET, *NEEDED) if str(tmp_path / name) in baked) == NEEDED
