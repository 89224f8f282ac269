"""The keys that programs may read. Add to keys.json when a command gains one; never take one out of it."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "keys.json").read_text())
NAMED_BY_DATA = {"locks", "attestations", "counts", "metrics"}
MATRIX = ("matrix", "m.toml", "--backend", "local", "--device", "cpu", "--json")


def keys(value, path=""):
    """The path to each key, with `*` for a list's items and for keys that are data."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}.*")}
    if not isinstance(value, dict):
        return set()
    if path.rpartition(".")[2] in NAMED_BY_DATA:
        return keys(list(value.values()), path)
    return {key for name, item in value.items() for key in (f"{path}.{name}"[1:], *keys(item, f"{path}.{name}"))}


def check(name, done):
    assert set(PINNED[name]) - keys(done.json) == set()


@pytest.mark.parametrize(
    "arguments",
    [
        ("analyze", HERE / "log-1.jsonl"),
        ("list", "--torch", "2.5", "--gpu", "RTX 3090", "--driver", "535"),
        ("doctor", "--offline"),
        ("triage", HERE.parent / "triage/reports/two_envs_pip_vs_conda.txt"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_prints_its_pinned_keys(bisect, arguments):
    check(arguments[0], bisect(*arguments, "--json"))


def test_a_matrix_its_table_and_the_store_print_their_pinned_keys(bisect, scenario, tmp_path):
    (tmp_path / "m.toml").write_text(f'scenarios = "{scenario("torch.regressed()").name}"\ntorch = "2.4.1,2.5.0"')
    check("matrix --dry-run", bisect(*MATRIX, "--dry-run"))
    check("matrix", bisect(*MATRIX, "--fail-on", "failure"))
    check("table", bisect("table", "results/runs/m", "--format", "json"))
    check("cache", bisect("cache", "--json"))
