"""The package as a user gets it."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_from_another_folder(way, tmp_path, scenario, standin_variables):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    subprocess.run([uv, "venv", "-q", "-p", os.environ.get("BISECT_TEST_PYTHON", sys.executable), venv], check=True)
    source = f"git+file://{ROOT}"
    if way == "wheel":
        subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path / "dist", ROOT], check=True)
        [source] = (tmp_path / "dist").glob("*.whl")
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, source], check=True)
    variables = {name: value for name, value in (os.environ | standin_variables).items() if value is not None}

    def run(*arguments):
        command = [venv / "bin/bisect", "run", *arguments, "--no-explain", "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE).stdout)

    assert run(scenario("torch.regressed()"), "--torch", "2.4..2.5")["first_bad"]["torch"] == "2.5.0"
    assert (tmp_path / "results/runs/repro/images/bad/Dockerfile").exists()
    assert run("legacy_cholesky", "--torch", "2.5.0")["signature"].endswith("no attribute 'allclose'")
    assert any(venv.glob("lib/*/site-packages/torchbisect/py.typed"))


def test_the_shell_completes_commands_and_options(bisect):
    asked = {"_BISECT_COMPLETE": "bash_complete", "COMP_WORDS": "bisect run --goo", "COMP_CWORD": "2"}
    assert bisect(env=asked).stdout.split() == ["plain,--good"]


def test_an_error_cannot_drive_the_terminal(bisect):
    done = bisect("analyze", "gone\x1b]0;title\x07")
    assert (done.returncode, "gone" in done.stderr, "\x1b" in done.stderr) == (2, True, False)


def test_the_version_is_printed(bisect):
    assert re.fullmatch(r"bisect, version \d+\.\d+\.\d+\n", bisect("--version").stdout)


def test_a_terminal_gets_no_colour_under_no_color(bisect, own_index, tmp_path):
    variables = own_index.variables() | {"TERM": "xterm", "NO_COLOR": "1", "BISECT_CACHE": tmp_path / "store"}
    screen, terminal = pty.openpty()
    shown = b""
    with bisect.start("list", "--torch", "2.5", env=variables, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
    assert (process.returncode, b"2.5.1" in shown, b"\x1b[" in shown) == (0, True, True)
    assert not re.search(rb"\x1b\[(\d+;)*[349]\d[\d;]*m", shown)
