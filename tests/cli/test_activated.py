"""With no hint, a search on a GPU begins in the activated environment."""

import importlib
from types import SimpleNamespace

import pytest

from torchbisect.model.errors import InputError
from torchbisect.readers.activated import activated_torch

api = importlib.import_module("torchbisect.api.run")


@pytest.fixture
def venv(tmp_path, monkeypatch):
    torch = tmp_path / "venv/lib/python3.12/site-packages/torch"
    torch.mkdir(parents=True)
    (torch / "version.py").touch()
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    return tmp_path / "venv"


@pytest.fixture
def searches(scenario, monkeypatch):
    """`searches(fault, ...)` gives the `--torch` and `--fresh` of each search that a command makes."""

    def searches(fault=None, gpus=("a GPU",), **options):
        made = []

        def search(request):
            made.append((request.options.torch, request.options.fresh))
            if fault is InputError and len(made) == 1:
                raise InputError("its Python is too old")
            return SimpleNamespace(json={"fault": fault, "status": "always-fails", "error": None})

        monkeypatch.setattr(api, "_search", search)
        monkeypatch.setattr(api, "choose_gpus", lambda device: gpus)
        api.run(scenario("pass"), fresh=True, **options)
        return made

    return searches


def test_a_cause_in_the_activated_environment_ends_the_search(venv, searches):
    assert searches({"kind": "limit"}) == [(f"env:{venv}", True)]


def test_without_a_cause_there_it_goes_on_to_the_releases_and_keeps_the_log(venv, searches):
    assert searches(None) == [(f"env:{venv}", True), (None, False)]
    assert searches(InputError) == [(f"env:{venv}", True), (None, True)]


@pytest.mark.parametrize("options", [{"gpus": ()}, {"bad": "2.5.1"}, {"packages": ["timm"]}, {"cudnn": "all"}])
def test_a_hint_or_the_cpu_leaves_the_activated_environment_alone(venv, searches, options):
    assert searches(**options) == [(None, True)]


def test_the_python_on_path_counts_only_where_nothing_is_activated(venv, monkeypatch, tmp_path):
    (venv / "bin").mkdir()
    (venv / "bin/python").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(venv / "bin"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "without-torch"))
    assert activated_torch() is None
    monkeypatch.delenv("VIRTUAL_ENV")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    assert activated_torch() == venv / "bin/python"
