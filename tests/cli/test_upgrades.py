"""Upgrades of packages other than torch, between the ends that people have. Every fault is planted."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from standins.command import Command
from standins.marks import slow
from standins.packages import wheel

DAYS = {"1.0": "2024-01-10", "1.1": "2024-03-10", "1.2": "2024-05-10", "1.3": "2024-07-10"}
BYSTANDERS = [f"bystander{number}" for number in range(24)]
LOADER = """\
__version__ = {version!r}


def load():
    if {fails}:
        raise ValueError("planted: cannot load")
"""


@pytest.fixture
def run(bisect, own_index, tmp_path):
    """`loader` breaks in 1.2."""
    for version, day in DAYS.items():
        source = LOADER.format(version=version, fails=version >= "1.2")
        own_index.add(wheel("loader", version, {"loader/__init__.py": source}, date=day))
        own_index.add(*(wheel(name, version, date=day) for name in BYSTANDERS))
    (tmp_path / "repro.py").write_text("import loader\nloader.load()\n")

    def run(*arguments, scenario="repro.py"):
        return bisect("run", scenario, *arguments, env=own_index.variables())

    return run


def ends(answer, name="loader"):
    return answer["last_good"][name], answer["first_bad"][name]


def test_among_25_changed_packages_the_culprit_takes_few_environments_and_no_torch(run, own_index, tmp_path):
    for name, version in (("good", "1.0"), ("bad", "1.3")):
        (tmp_path / f"{name}.txt").write_text("".join(f"{one}=={version}\n" for one in [*BYSTANDERS, "loader"]))
    answer = run("--good", "good.txt", "--bad", "bad.txt", "--json").json
    assert (ends(answer), answer["culprits"]) == (("1.1", "1.2"), ["loader"])
    assert answer["cost"]["environments"] <= 7
    assert not [path for path in own_index.downloads() if "torch" in path]
    text = run("--good", "good.txt", "--bad", "bad.txt").stdout
    assert "pip install loader==1.1" in text
    assert "cudnn" not in text


@pytest.mark.parametrize("bad", [("--bad", "2024-08-01"), slow(())])
def test_a_date_takes_the_packages_of_that_day(run, bad):
    answer = run("--with", "loader", "--good", "2024-02-01", *bad, "--no-explain", "--json").json
    assert ends(answer) == ("1.1", "1.2")


def test_a_date_before_the_first_release_is_refused_with_the_cause(run):
    done = run("--with", "loader", "--good", "2023-01-01", "--bad", "2024-08-01")
    assert done.returncode == 2
    assert "2023-01-01" in done.stderr
    assert "loader" in done.stderr


def test_a_revision_alone_is_compared_with_the_projects_present_lock(run, own_index, tmp_path):
    project = '[project]\nname = "app"\nversion = "0"\nrequires-python = "==3.11.*"\ndependencies = ["loader"]\n'
    (tmp_path / "pyproject.toml").write_text(project)
    lock = [find_uv_bin(), "lock", "--no-cache", "--no-python-downloads", "--default-index", own_index.url]
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (
        [*lock, "--exclude-newer", "2024-02-01"],
        [*git, "init"],
        [*git, "add", "uv.lock"],
        [*git, "commit", "-m", "Lock"],
        [*lock, "--upgrade"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    answer = run("--good", "git:HEAD", "--no-explain", "--json").json
    assert ends(answer) == ("1.1", "1.2")
    assert "The bad end is uv.lock." in answer["notes"]
    refused = run("--good", "git:HEAD~5")
    assert refused.returncode == 2
    assert "no commit 'HEAD~5'" in refused.stderr


def test_a_changed_default_is_named_and_its_edit_is_tried_on_a_copy(run, own_index, tmp_path):
    for version, strict in (("1.0", False), ("2.0", True)):
        source = f"def parse(text, strict={strict}):\n    assert not strict, 'planted'\n"
        own_index.add(wheel("parser-kit", version, {"parser_kit/__init__.py": source}))
    script = "import parser_kit\nparser_kit.parse('a')\n"
    (tmp_path / "repro.py").write_text(script)
    answer = run("--good", "parser-kit=1.0", "--bad", "parser-kit=2.0", "--backend", "local", "--json").json
    your_code = answer["your_code"]
    assert (your_code["file"], your_code["line"], your_code["from"]) == ("repro.py", 2, "signature")
    assert your_code["tested"]
    assert "+parser_kit.parse('a', strict=False)" in (tmp_path / your_code["edit"]).read_text()
    assert (tmp_path / "repro.py").read_text() == script
    assert answer["pins"] == ["parser-kit==1.0"]


def test_a_partner_that_cures_the_failure_is_named(run, own_index, tmp_path):
    own_index.add(
        wheel("dtypes", "0.4"),
        wheel("dtypes", "0.5", {"dtypes/__init__.py": "tiny = 1\n"}),
        wheel("exporter", "1.0", requires=["dtypes"]),
        wheel("exporter", "2.0", {"exporter/__init__.py": "import dtypes\ndtypes.tiny\n"}, requires=["dtypes"]),
    )
    (tmp_path / "repro.py").write_text("import exporter\n")
    answer = run("--with", "dtypes==0.4", "--good", "exporter=1.0", "--bad", "exporter=2.0", "--json").json
    assert ends(answer, "exporter") == ("1.0", "2.0")
    assert answer["workarounds"] == ["dtypes=0.5"]


def test_a_module_that_is_no_longer_installed_is_offered(run, own_index, tmp_path):
    own_index.add(wheel("tool", "1.0", requires=["six"]), wheel("tool", "2.0"))
    (tmp_path / "repro.py").write_text("import tool\nimport six\n")
    done = run("--good", "tool=1.0", "--bad", "tool=2.0")
    assert done.returncode == 0, done.stderr
    assert "pip install six==" in done.stdout


def test_a_drift_names_the_value_and_its_size(bisect, scenario):
    done = bisect(
        "run", scenario("print('start')\nprint('loss', torch.drifts())"), "--torch", "2.4.1..2.5.0", "--compare"
    )
    assert "line 2" in done.stdout
    assert "0.25" in done.stdout
    assert "0.75" in done.stdout
    assert "differs" in done.stderr


@pytest.mark.real
def test_a_notebook_runs_with_its_magics_and_names_the_cell(store, tmp_path):
    sources = ["%pip install -q six", "%time import six", "assert six.__version__ < '1.16', 'planted'"]
    cells = [{"cell_type": "markdown", "source": "Title"}, *({"cell_type": "code", "source": one} for one in sources)]
    (tmp_path / "study.ipynb").write_text(json.dumps({"nbformat": 4, "cells": cells}))
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    answer = bisect("run", "study.ipynb", "--good", "six=1.15.0", "--bad", "six=1.16.0", "--no-explain", "--json").json
    assert ends(answer, "six") == ("1.15.0", "1.16.0")
    assert "cell 4" in json.dumps(answer)
