"""Exit codes and JSON keep their meaning when a stream is closed or full, and when a command cannot finish."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import torchbisect
from standins.marks import slow
from torchbisect.cli.main import main
from torchbisect.model.errors import MachineryError

LOG = Path(__file__).parents[1] / "contract/log-1.jsonl"
BISECT = Path(sys.executable).with_name("bisect")
SEARCH = ("--good", "2.4.1", "--bad", "2.5.0", "--no-explain", "--backend", "local", "--device", "cpu")


def redirected(redirection, *arguments, **options):
    """Standard input is a pipe that nobody reads, for `>&0`."""
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", BISECT, *arguments]
    with open(writer) as pipe:
        return subprocess.run(command, stdin=pipe, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("arguments", [("--help",), ("table", "-h"), ("analyze", LOG)], ids=lambda words: words[0])
@pytest.mark.parametrize(("redirection", "code"), [(">&0", 0), (">&-", 0), (">/dev/full", 3)])
def test_standard_output_may_be_closed_but_not_full(arguments, redirection, code):
    done = redirected(redirection, *arguments)
    message = "Error: Cannot write to standard output: No space left on device.\n"
    assert (done.returncode, done.stderr) == (code, message if code else "")


@pytest.mark.parametrize("redirection", ["2>&0", "2>&-", "2>/dev/full"])
def test_wrong_usage_keeps_its_code_without_standard_error(redirection):
    assert redirected(redirection, "no-such-command").returncode == 2


@pytest.mark.parametrize("redirection", [slow("2>&0"), slow("2>&- <&-"), "2>/dev/full"])
def test_a_search_goes_on_without_its_progress(standins, scenario, tmp_path, redirection):
    done = redirected(redirection, "run", scenario("torch.regressed()"), *SEARCH, "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["first_bad"]["torch"]) == (0, "2.5.0")


@pytest.mark.parametrize("form", [("--json",), slow(())])
def test_ctrl_c_prints_what_the_log_proves_so_far(bisect, scenario, tmp_path, form):
    script = scenario("import time\ntorch.regressed()\ntime.sleep(600)")
    # A test run in the background inherits an ignored SIGINT.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with bisect.start("run", script, *SEARCH, "--jobs", "1", "--results", "out", *form, **options) as process:
        log = tmp_path / "out/log.jsonl"
        while not (log.exists() and '"record":"observation"' in log.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=60)
    assert process.returncode == 130, errors
    assert "Interrupted. The same command resumes." in errors
    logged = torchbisect.analyze(log).json
    assert logged["signature"]
    if form:
        assert json.loads(printed) == logged | {"error": "Interrupted. The same command resumes."}
    else:
        assert logged["signature"] in " ".join(printed.split())


@pytest.mark.parametrize(
    "error",
    [MachineryError("It broke."), OSError("It broke."), BrokenPipeError(32, "It broke."), EOFError("It broke.")],
)
def test_an_error_before_the_answer_is_exit_3_with_the_answers_keys(monkeypatch, error):
    def fail(path):
        raise error

    usual = torchbisect.analyze(LOG).json
    monkeypatch.setattr(sys.modules["torchbisect.api.analyze"], "read_log", fail)
    done = CliRunner().invoke(main, ["analyze", str(LOG), "--json"])
    document = json.loads(done.stdout)
    assert (done.exit_code, document["status"], document["first_bad"]) == (3, "inconclusive", None)
    assert document["error"].endswith("It broke.")
    assert document.keys() >= usual.keys()


@pytest.mark.parametrize(
    "words", ["run absent.py --json", "run --json --jobs 0", "table absent --format json", "triage absent --json"]
)
def test_wrong_input_is_an_error_and_no_answer(words):
    done = CliRunner().invoke(main, words.split())
    document = json.loads(done.stdout)
    assert (done.exit_code, list(document)) == (2, ["format", "error"])
    assert document["error"] in done.stderr


def test_the_scenarios_own_json_flag_is_not_ours():
    done = CliRunner().invoke(main, ["run", "absent.py", "--", "--json"])
    assert (done.exit_code, done.stdout) == (2, "")


def test_skipped_lines_of_a_log_are_counted_on_standard_error(bisect, tmp_path):
    (tmp_path / "log.jsonl").write_bytes(LOG.read_bytes() + b'{"record":"novel"}\n' * 2)
    done = bisect("table", "log.jsonl")
    assert done.returncode == 0
    assert "Skipped 2 lines of log.jsonl" in done.stderr


def test_a_second_script_keeps_nothing_of_the_first_ones_answer(bisect, scenario, tmp_path):
    images = tmp_path / "results/runs/repro/images"
    bisect("run", scenario("torch.regressed()"), *SEARCH)
    assert {path.name for path in images.iterdir()} == {"good", "bad"}
    (images / "bad/mine.txt").write_text("kept")
    assert bisect("run", scenario("pass"), *SEARCH, "--torch", "2.4.1,2.5.0", "--confidence", "0.5").returncode == 1
    assert [path.name for path in images.iterdir()] == ["bad"]
    assert {path.name for path in (images / "bad").iterdir()} == {"mine.txt"}
