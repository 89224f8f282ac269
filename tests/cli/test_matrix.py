"""`bisect matrix` on stand-in builds, whose faults are planted."""

import json

import pytest

from standins.packages import pytest_wheels
from torchbisect.api.table import table
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation

LOCAL = ("--backend", "local", "--device", "cpu")


@pytest.fixture
def matrix(bisect, tmp_path):
    def run(text, *options, command=bisect):
        (tmp_path / "m.toml").write_text(text)
        return command("matrix", "m.toml", *LOCAL, *options)

    return run


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results/runs/m"


def trials(results):
    return [record for record in read_log(results) if isinstance(record, Observation)]


def planned(done):
    assert done.returncode == 0, done.stderr
    return {",".join(step["combination"].values()): step["unbuildable"] for step in done.json["combinations"]}


def test_a_matrix_runs_resumes_and_then_runs_only_a_new_release(matrix, scenario, results):
    scenario("torch.regressed()", "a.py"), scenario("torch.steady()", "b.py")
    done = matrix('scenarios = "*.py"\ntorch = ["2.4.1", "2.5.1"]', "--json")
    assert done.returncode == 0, done.stderr
    assert [(one["scenario"], one["rule"]) for one in done.json["findings"]] == [("a", "torch = 2.5.1")]
    assert table(results).grid.to_numpy().tolist() == [["pass", "fail"], ["pass", "pass"]]
    first = trials(results)
    assert [one.outcome.ending for one in first if not one.parent] == ["raised"]
    assert len(first) == 5

    done = matrix('scenarios = "*.py"\ntorch = ["2.4.1", "2.5.1", "2.6.0"]', "--fail-on", "failure")
    assert done.returncode == 1
    assert "torch >= 2.5.1" in done.stdout
    assert {one.trial.combination.torch for one in trials(results)[5:]} == {"2.6.0"}
    assert str(results.parents[2]) not in table(results).render("json")


def test_switches_and_repeats_multiply_the_cells(matrix, scenario, results):
    scenario("torch.needs_cudnn_off()")
    done = matrix('scenarios = "repro.py"\ntorch = "2.5.1"\nswitches = ["none", "cudnn-off"]\nrepeats = 3', "--json")
    assert done.json["findings"][0]["rule"] == "switches = none"
    assert table(results).cells[["failures", "trials"]].to_numpy().tolist() == [[3, 3], [0, 3]]


def test_a_dry_run_says_what_cannot_be_built_and_writes_nothing(bisect, scenario, own_index, tmp_path):
    scenario("torch.steady()")
    (tmp_path / "m.toml").write_text('scenarios = "repro.py"\ntorch = ["1.12.1", "2.5.0"]\ncudnn = "9.4.0"')
    empty_store = {"BISECT_CACHE": tmp_path / "store"}
    done = bisect("matrix", "m.toml", "--dry-run", *LOCAL, env=own_index.variables() | empty_store)
    assert "Cannot be built:\n  torch=1.12.1,cudnn=9.4.0.58: " in done.stdout
    assert "1 cell to run in 1 environment, with " in done.stdout
    assert "nothing to download" not in done.stdout
    assert not (tmp_path / "results").exists()


def test_a_dry_run_shows_its_progress_and_downloads_no_nightly(bisect, scenario, own_index, tmp_path):
    scenario("torch.steady()")
    axes = 'torch = "2.8.0.dev20250407+cu126..2.8.0.dev20250408+cu126"\ncudnn = "9.1..9.5.0"'
    (tmp_path / "m.toml").write_text(f'scenarios = "repro.py"\n{axes}')
    empty_store = {"BISECT_CACHE": tmp_path / "store"}
    done = bisect("matrix", "m.toml", "--dry-run", "--json", *LOCAL, env=own_index.variables() | empty_store)
    assert "[5 of 10 combinations resolved]" in done.stderr
    assert done.json["cells"] == 10
    assert own_index.downloads() == []


def test_axes_multiply_and_include_and_exclude_adjust_them(matrix, scenario):
    scenario("torch.steady()")
    text = """
        scenarios = "repro.py"
        torch = { range = "2.4..2.5", each = "minor" }
        with = ["numpy==1.26.4,2.0.0"]
        exclude = [{ torch = ["2.3", "2.4"], numpy = ">=2" }, { torch = "9" }]
        include = [{ torch = "2.6.0", numpy = "2.0.0" }]
    """
    done = matrix(text, "--dry-run", "--json")
    assert set(planned(done)) == {"2.4.1,pip,1.26.4", "2.5.1,pip,1.26.4", "2.5.1,pip,2.0.0", "2.6.0,pip,2.0.0"}
    assert "The exclude of torch 9 fits no combination." in done.stderr


def test_a_release_that_one_source_lacks_cannot_be_built(matrix, scenario, channel):
    scenario("torch.steady()")
    done = matrix('scenarios = "repro.py"\ntorch = "2.5.0"\nsource = "all"', "--dry-run", "--json", *channel.options)
    assert planned(done) == {"2.5.0,pip": None, "2.5.0,conda": "conda has no CPU build of torch 2.5.0"}


def test_the_gate_lets_a_known_failure_through_and_stops_a_new_one(matrix, scenario):
    text = 'scenarios = "repro.py"\ntorch = ["2.4.1", "2.5.1"]'
    gate = ("--baseline", "base", "--fail-on", "regression", "--json")
    scenario("torch.regressed()")
    assert matrix(text, "--results", "base").returncode == 0
    scenario("torch.regressed()  # edited")
    assert matrix(text, *gate).returncode == 0
    scenario("torch.broken()")
    done = matrix(text, *gate)
    assert (done.returncode, [one["combination"]["torch"] for one in done.json["objections"]]) == (1, ["2.4.1"])


def test_a_gate_stays_shut_when_nothing_was_measured(matrix, scenario):
    scenario("raise SystemExit(125)")
    text = 'scenarios = "repro.py"\ntorch = "2.5.1"'
    assert matrix(text, "--results", "base", "--json").json["status"] == "inconclusive"
    assert matrix(text, "--baseline", "base", "--fail-on", "regression").returncode == 1


def test_a_suite_has_a_row_for_each_test_and_skipping_all_is_no_pass(bisect, own_index, tmp_path):
    own_index.add(*pytest_wheels())
    (tmp_path / "test_lib.py").write_text(
        "import pytest, torch\n"
        "pytestmark = pytest.mark.skipif(torch.__version__ >= '2.6', reason='too new')\n"
        "def test_steady(): torch.steady()\n"
        "def test_regressed(): torch.regressed()\n"
    )
    options = ("--torch", "2.4.1,2.5.1,2.6.0", "--with", "pytest", "--results", "out", *LOCAL)
    done = bisect("matrix", *options, "--", "python", "-m", "pytest", env=own_index.variables())
    assert done.returncode == 0, done.stderr
    rows = table(tmp_path / "out").cells.groupby("test")["status"].apply(list)
    assert {name.rpartition(":")[2]: statuses for name, statuses in rows.items()} == {
        "": ["pass", "fail", "untestable"],
        "test_regressed": ["pass", "fail", "untestable"],
        "test_steady": ["pass", "pass", "untestable"],
    }


def test_a_release_that_the_checkout_excludes_is_its_own_kind_of_cell(bisect, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "lib"\nversion = "1"\ndependencies = ["torch>=2.6"]')
    done = bisect("matrix", "--torch", "2.5", "--with", ".", "--json", *LOCAL, "--", "pytest")
    assert done.json["counts"] == {"excluded": 1}


def test_a_python_that_a_script_excludes_is_not_its_failure(matrix, scenario, results, tmp_path):
    scenario("torch.steady()", "a.py")
    (tmp_path / "b.py").write_text('# /// script\n# requires-python = ">=3.99"\n# ///\nraise SystemExit(1)\n')
    done = matrix('scenarios = "*.py"\ntorch = "2.5.1"', "--fail-on", "failure", "--json")
    assert (done.returncode, done.json["counts"]) == (0, {"pass": 1, "excluded": 1})
    assert "the script requires Python >=3.99, and this is 3.11" in table(results).render("md")
    assert len(trials(results)) == 1
    assert "Nothing to run." in matrix('scenarios = "*.py"\ntorch = "2.5.1"', "--dry-run").stdout


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('torch = "2.5"', [], "There is nothing to run"),
        ('scenarios = "repro.py"', [], "Name the releases"),
        ('scenarios = "repro.py"\ntorch = "2.4.7"', [], "Nearest releases: 2.4.1, 2.5.0"),
        ('scenarios = "repro.py"\ntorch = "2.5"\nexclude = { source = "pip" }', [], "excludes every combination"),
        ('scenarios = ["repro.py", { script = "repro.py", arguments = "x" }]', [], "Two scenarios are called repro"),
        ("", ["--fail-on", "regression"], "go together"),
    ],
)
def test_a_matrix_that_cannot_run_is_refused(bisect, matrix, scenario, text, options, message):
    scenario("torch.steady()")
    done = matrix(text, *options, command=bisect.in_process)
    assert done.returncode == 2
    assert message in done.stderr


def test_too_many_cells_are_refused_before_anything_is_resolved(matrix, scenario):
    scenario("torch.steady()")
    listed = ", ".join(f'{{ script = "repro.py", name = "{n}", arguments = "{n}" }}' for n in range(200))
    switches = json.dumps(["none", "cudnn-off", "tf32-off", "benchmark", "no-gpu", "deterministic"])
    done = matrix(f'scenarios = [{listed}]\ntorch = "2.1.."\nwith = "numpy==all"\nswitches = {switches}')
    assert done.returncode == 2
    assert "the limit is 100,000" in done.stderr


@pytest.mark.parametrize(("options", "spins"), [((), "2000"), (("-e", "GOMP_SPINCOUNT=7"), "7")])
def test_a_trials_threads_spin_briefly_unless_the_user_says_otherwise(matrix, scenario, results, options, spins):
    scenario(f"import os\nassert os.environ['GOMP_SPINCOUNT'] == {spins!r}")
    matrix('scenarios = "*.py"\ntorch = "2.5.1"', *options)
    assert [record.outcome.ending for record in read_log(results) if isinstance(record, Observation)] == ["passed"]
