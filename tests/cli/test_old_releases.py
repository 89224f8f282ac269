"""Old releases of a package, which do not import with today's release of their dependency. Every fault is planted."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from standins.packages import wheel

PLOTTER = """\
import arrays

if {needs_old_arrays} and arrays.__version__ >= "2":
    raise ImportError("planted: built for arrays 1")


def draw():
    if {fails}:
        raise ValueError("planted: cannot draw")
"""
RANGE = ("--with", "plotter==1.0..1.1")
HINTS = ("--good", "plotter=1.0", "--bad", "plotter=1.1")


@pytest.fixture
def run(bisect, own_index, tmp_path):
    """`plotter` cannot draw in 1.1, and works with `arrays` 2 only from 1.2."""
    own_index.add(wheel("arrays", "1.0", date="2023-01-01"), wheel("arrays", "2.0", date="2024-06-01"))
    for version, day in (("1.0", "2023-02-01"), ("1.1", "2023-03-01"), ("1.2", "2024-07-01")):
        source = PLOTTER.format(needs_old_arrays=version < "1.2", fails=version == "1.1")
        own_index.add(wheel("plotter", version, {"plotter/__init__.py": source}, requires=["arrays"], date=day))

    def run(script, *arguments):
        (tmp_path / "repro.py").write_text(script)
        return bisect("run", "repro.py", *arguments, "--shrink", "0", "--json", env=own_index.variables()).json

    return run


@pytest.mark.parametrize("versions", [RANGE, HINTS])
def test_the_bug_is_found_with_the_dependencies_of_the_releases_time(run, versions):
    answer = run("import plotter\nplotter.draw()\n", *versions)
    assert (answer["last_good"]["plotter"], answer["first_bad"]["plotter"]) == ("1.0", "1.1")
    assert (answer["signature"], answer["culprits"]) == ("ValueError: planted: cannot draw", ["plotter"])
    assert any("today's, plotter 1.1 fails with ImportError: planted" in note for note in answer["notes"])
    assert not any("hint" in note for note in answer["notes"])


def test_if_they_pass_with_those_the_dependency_is_the_culprit(run):
    answer = run("import plotter\n", *RANGE)
    assert (answer["last_good"]["arrays"], answer["first_bad"]["arrays"]) == ("1.0", "2.0")
    assert answer["culprits"] == ["arrays"]


def test_a_script_that_fails_with_those_too_always_fails_and_gets_both_errors(run):
    answer = run("import plotter\nraise KeyError('planted')\n", *RANGE)
    assert (answer["status"], answer["signature"]) == ("always-fails", "ImportError: planted: built for arrays 1")
    assert any("(dated=yes), plotter 1.1 fails with KeyError" in note for note in answer["notes"])


def test_a_dependency_that_moves_along_dated_releases_is_the_culprit(run):
    ends = ("--good", "torch=none,plotter=1.0,dated=yes", "--bad", "torch=none,plotter=1.2,dated=yes")
    answer = run("import arrays\nimport plotter\nassert arrays.__version__ < '2'\n", *ends)
    assert answer["culprits"] == ["arrays"]


def test_a_single_environment_can_be_dated(run):
    assert run("import plotter\n", "--torch", "torch=none,plotter=1.0,dated=yes")["status"] == "never-fails"


def test_the_snippet_shows_the_bug_under_uv_and_repeats_the_search(run, bisect, own_index, tmp_path):
    (tmp_path / "repro.py").write_text("import plotter\nprint('drawing')\nplotter.draw()\n")
    python = "{}.{}".format(*sys.version_info)
    variables = own_index.variables()
    first = bisect("run", "repro.py", *HINTS, "--python", python, "--shrink", "10m", "--json", env=variables).json
    snippet = tmp_path / "snippet.py"
    snippet.write_text((tmp_path / first["code"]["reproducer"]).read_text())

    command = [find_uv_bin(), "run", "--python", sys.executable, "--cache-dir", tmp_path / "uv", snippet]
    shown = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)
    assert "ValueError: planted: cannot draw" in shown.stderr

    again = bisect("run", snippet.name, "--shrink", "0", "--json", env=variables).json
    assert (again["first_bad"]["plotter"], again["signature"]) == ("1.1", first["signature"])
    assert not any("today's" in note for note in again["notes"])
