"""Which of a log's trials the next command counts. The bug is planted in the scenario."""

import subprocess
import sys

import pytest

from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation

SEARCH = ("--torch", "2.4.1,2.5.1,2.6.0", "--good", "2.4.1", "--bad", "2.6.0", "--no-explain", "--json")
CHECK = "assert int(torch.__version__[2]) < {}"


def trials(folder):
    return [record for record in read_log(folder) if isinstance(record, Observation)]


@pytest.fixture
def search(bisect, tmp_path):
    def search(*more, backend="local", **options):
        return bisect("run", "repro.py", *SEARCH, "--results", "log", "--backend", backend, *more, **options)

    return search


def first_bad(done):
    return done.json["first_bad"]["torch"]


def test_an_edit_sets_trials_aside_until_it_is_undone(bisect, search, scenario, tmp_path):
    scenario(CHECK.format("int(open('limit' + '.txt').read())"))
    limit = tmp_path / "limit.txt"
    limit.write_text("6")
    assert first_bad(search()) == "2.6.0"
    first = len(trials(tmp_path / "log"))

    limit.write_text("5")
    done = search()
    assert f"Setting aside {first} trials from an earlier run: limit.txt has changed." in done.stderr
    assert first_bad(done) == first_bad(bisect("analyze", "log", "--json")) == "2.5.1"
    both = len(trials(tmp_path / "log"))

    limit.write_text("6")
    done = search()
    assert f"Reusing {first} trials from an earlier run; --fresh starts again." in done.stderr
    assert first_bad(done) == first_bad(bisect("analyze", "log", "--json")) == "2.6.0"
    assert len(trials(tmp_path / "log")) == both


def test_a_mounted_file_counts_and_its_path_is_not_logged(search, scenario, tmp_path, tmp_path_factory):
    data = tmp_path_factory.mktemp("mounted")
    scenario("import os\n" + CHECK.format("int(open(os.environ['DATA'] + '/limit').read())"))
    for limit, expected in (("6", "2.6.0"), ("5", "2.5.1")):
        (data / "limit").write_text(limit)
        assert first_bad(search("--mount", data, "-e", f"DATA={data}", backend="bubblewrap")) == expected
    assert str(data) not in (tmp_path / "log" / "log.jsonl").read_text()


@pytest.mark.slow
def test_a_setup_runs_again_when_what_it_opened_has_changed(search, scenario, tmp_path):
    scenario(CHECK.format("int(open('made').read())"))
    (tmp_path / "make.py").write_text("open('made', 'w').write(open('limit' + '.txt').read())")
    for limit, expected in (("6", "2.6.0"), ("5", "2.5.1")):
        (tmp_path / "limit.txt").write_text(limit)
        assert first_bad(search("--setup", "python make.py")) == expected


@pytest.mark.slow
def test_an_editable_package_of_an_existing_environment_counts(bisect, scenario, tmp_path_factory):
    venv, source = tmp_path_factory.mktemp("venv"), tmp_path_factory.mktemp("source")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "torch.py").write_text("__version__ = '2.6.0'")
    (site / "torch-2.6.0.dist-info").mkdir()
    (site / "torch-2.6.0.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.6.0\n")
    (site / "mine.pth").write_text(str(source))
    script = scenario("if torch.__version__ == '2.6.0':\n    import mine")
    for code, status in (("raise ValueError", "found"), ("", "never-fails")):
        (source / "mine.py").write_text(code)
        ends = ("--good", "2.5.1", "--bad", f"env:{venv}")
        done = bisect("run", script, *ends, "--no-explain", "--backend", "local", "--json")
        assert done.json["status"] == status, done.stderr


@pytest.mark.docker
def test_auto_goes_on_in_the_logs_sandbox_and_mixes_no_two_backends(search, scenario, tmp_path):
    scenario(CHECK.format(6))
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}
    assert first_bad(search(backend="auto", env=no_engine)) == "2.6.0"
    done = search(backend="auto")
    assert ("Running in bubblewrap" in done.stderr, "Reusing" in done.stderr) == (True, True)

    done = search(backend="docker")
    assert (first_bad(done), "the bubblewrap backend ran them" in done.stderr) == ("2.6.0", True)
    logged = trials(tmp_path / "log")
    assert (
        len({(one.trial.scenario, one.backend) for one in logged}) == len({one.trial.scenario for one in logged}) == 2
    )


def test_a_matrix_runs_a_cell_again_after_an_edit(bisect, tmp_path):
    def endings():
        command = ("python", "-c", "exit(int(open('status' + '.txt').read()))")
        bisect("matrix", "--torch", "2.5.1", "--backend", "local", "--results", "log", "--", *command)
        return [one.outcome.exit_code for one in trials(tmp_path / "log")]

    (tmp_path / "status.txt").write_text("0")
    assert endings() == endings() == [0]
    (tmp_path / "status.txt").write_text("1")
    assert set(endings()[1:]) == {1}


def test_an_edit_to_a_file_that_only_c_code_opens_sets_trials_aside(search, scenario, tmp_path):
    read = "import ctypes; c = ctypes.CDLL(None); c.read(c.open(b'limit.' + b'bin', 0), text := ctypes.c_buffer(2), 1)"
    scenario(f"{read}\n{CHECK.format('int(text.value)')}")
    for limit, expected in (("6", "2.6.0"), ("5", "2.5.1")):
        (tmp_path / "limit.bin").write_text(limit)
        assert first_bad(done := search()) == expected
    assert "limit.bin has changed" in done.stderr


@pytest.mark.slow
def test_trials_with_a_long_output_are_reused_only_for_the_pattern_that_it_was_searched_for(search, scenario):
    scenario("for step in range(40000): print(step, step == 20000 and torch.__version__)")
    assert first_bad(search("--match", r"2\.6\.0")) == "2.6.0"
    assert "Reusing" in search("--match", r"2\.6\.0").stderr
    done = search("--match", r"2\.[56]\.")
    assert (first_bad(done), "too long to keep" in done.stderr) == ("2.5.1", True)
