"""`bisect triage --run` on the stand-ins for torch, whose faults are planted."""

import json
import re

import pytest

from standins.packages import wheel
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation

pytestmark = pytest.mark.integration


@pytest.fixture
def triaged(bisect, tmp_path):
    def run(text, *options, **more):
        (tmp_path / "report.txt").write_text(text)
        result = bisect("triage", "report.txt", "--run", "--json", "--shrink", "0", *options, **more)
        assert result.returncode in (0, 1, 3), result.stderr
        assert str(tmp_path) not in result.json["reply"]
        assert "results/runs" not in result.json["reply"]
        return result.json

    return run


def boundary(result, axis="torch"):
    return result["answer"]["last_good"][axis], result["answer"]["first_bad"][axis]


def test_the_trials_overrule_the_prose_and_the_reply_leads_with_them(triaged):
    result = triaged(
        "It fails on torch 2.2.0, but works with torch 2.3.1.\n\n```\n>>> torch.window()\n"
        "RuntimeError: planted window\n```\n"
    )
    assert boundary(result) == ("2.2.2", "2.3.0")
    opening = result["reply"].split("\n")[0]
    assert "Broke in torch 2.3.0, fixed in torch 2.4.1" in opening
    assert "The newest release, torch 2.7.1, passes." in result["reply"]
    assert "I added `import torch`." in result["reply"]
    assert "bisect run" not in result["reply"]
    assert (result["questions"], result["labels"]) == ([], ["reproduced", "regression", "fixed-in-newer-release"])


def test_a_script_that_only_prints_is_compared_without_its_version(triaged):
    script = "import torch\nprint(torch.__version__)\nprint(torch.drifts())"
    result = triaged(f"The value is wrong in 2.6.0. In 2.3.1 it was right.\n\n```python\n{script}\n```\n")
    assert boundary(result) == ("2.4.1", "2.5.0")
    assert "--compare" in result["command"]


@pytest.mark.slow
def test_the_package_that_changed_is_varied_and_torch_is_held(triaged):
    script = "import torch\ntorch.to_numpy()"
    result = triaged(
        f"With torch 2.2.2, it broke when I upgraded numpy from 1.26.4 to 2.0.0.\n\n```python\n{script}\n```\n"
        "RuntimeError: Numpy is not available\n"
    )
    assert (boundary(result, "numpy"), boundary(result)) == (("1.26.4", "2.0.0"), ("2.2.2", "2.2.2"))


@pytest.mark.slow
def test_a_script_for_a_gpu_is_tried_on_the_cpu_and_the_reply_says_so(triaged):
    script = "import torch\ndevice = 'cuda:0'\nassert device == 'cpu'\ntorch.regressed()"
    result = triaged(f"Since torch 2.5 I get:\n\nRuntimeError: planted regression\n\n```python\n{script}\n```\n")
    assert boundary(result) == ("2.4.1", "2.5.0")
    assert "so I ran it on the CPU" in result["reply"]


@pytest.mark.slow
def test_a_script_that_shows_nothing_gets_no_boundary(triaged):
    result = triaged("It fails on torch 2.5.0.\n\n```python\nimport torch\ntorch.steady()\n```\n\nKeyError: 'lost'\n")
    assert (result["answer"], result["labels"][0]) == (None, "not-reproduced")
    assert "It did not give the reported error here." in result["reply"]


@pytest.mark.slow
def test_a_script_that_lacks_a_file_is_not_called_reproduced(triaged):
    result = triaged("It is wrong in torch 2.5.0.\n\n```python\nimport torch\ntorch.load('mine.pt')\n```\n")
    assert (result["answer"], "reproduced" in result["labels"]) == (None, False)
    assert "FileNotFoundError" in result["reply"]


@pytest.mark.slow
def test_the_users_own_ends_take_the_place_of_the_reports(triaged):
    text = "It fails on torch 2.1.0.\n\n```python\nimport torch\ntorch.regressed()\n```\n"
    assert boundary(triaged(text, "--good", "2.4.1", "--bad", "2.5.1", "--no-explain")) == ("2.4.1", "2.5.0")


def test_a_report_without_a_script_is_answered_from_its_text(triaged):
    result = triaged("KeyError: 'lost'\ntorch: 2.5.0")
    assert (result["answer"], result["labels"]) == (None, ["needs-script", "needs-information"])


def test_an_issues_address_is_read_through_gh(bisect, tmp_path):
    issue = {"title": "It stops", "body": "KeyError: 'lost'\r\ntorch: 2.5.0", "author": {"login": "a"}, "comments": []}
    address = "https://github.invalid/owner/project/issues/7"
    gh = tmp_path / "gh"
    gh.write_text(
        f"#!/bin/sh\n[ \"$*\" = 'issue view {address} --json title,body,author,comments' ] "
        f"|| {{ echo 'GraphQL: Could not resolve to an issue' >&2; exit 1; }}\n"
        f"/bin/cat <<'END'\n{json.dumps(issue)}\nEND\n"
    )
    gh.chmod(0o755)
    variables = {"PATH": str(tmp_path)}
    assert (
        bisect("triage", f"{address}#issuecomment-1", "--json", env=variables).json["environment"]["torch"] == "2.5.0"
    )
    refused = bisect("triage", f"{address}8", env=variables)
    assert (refused.returncode, "Could not resolve" in refused.stderr) == (3, True)


@pytest.mark.slow
def test_the_reply_has_the_function_and_the_shrunk_script_by_default(bisect, tmp_path):
    script = "import torch\nunused = [1, 2]\ntorch.steady()\ntorch.regressed()"
    (tmp_path / "report.txt").write_text(f"It fails on torch 2.5.0.\n\n```\n{script}\n```\n")
    reply = bisect("triage", "report.txt", "--run").stdout
    assert "regressed` as in the good release" in reply
    assert "\nimport torch\n\ntorch.regressed()\n```" in reply


@pytest.mark.slow
def test_a_reported_warning_is_the_bug(triaged):
    text = "A new warning in torch 2.5.0:\n\n```\na.py:3: UserWarning: planted warning\n```\n```\ntorch.warns()\n```\n"
    result = triaged(text, "--no-explain")
    assert boundary(result) == ("2.4.1", "2.5.0")
    assert "if it prints this warning: `UserWarning: planted warning`" in result["reply"]


@pytest.mark.slow
def test_a_reported_slowdown_is_measured(triaged):
    text = "It is slower in torch 2.5.0 than in 2.4.1.\n\n```\nfor _ in range(4):\n    torch.slows()\n```\n"
    assert boundary(triaged(text, "--no-explain")) == ("2.4.1", "2.5.0")


@pytest.mark.slow
@pytest.mark.parametrize(("options", "expected"), [((), {"2.5.0"}), (("--no-lean",), {"2.5.0", "2.5.1"})])
def test_only_the_boundary_of_a_failure_in_the_gpus_code_gets_a_full_environment(triaged, tmp_path, options, expected):
    script = "import torch\nassert not torch.__version__.startswith('2.5'), 'planted in cuda'"
    text = f"It works with torch 2.4.1, and fails on torch 2.5.1.\n\n```python\n{script}\n```\n"
    text += "AssertionError: planted in cuda\n"
    own_store = {"BISECT_CACHE": str(tmp_path / "store")}  # A full environment that is already stored would be used.
    result = triaged(text, "--no-explain", "--results", "out", *options, env=own_store)
    assert boundary(result) == ("2.4.1", "2.5.0")
    seen = [record for record in read_log(tmp_path / "out") if isinstance(record, Observation)]
    assert {one.trial.combination.torch for one in seen if one.outcome.exception and not one.trial.lean} == expected
    marked = [line.split()[1] for line in result["reply"].splitlines() if "without the GPU's code" in line]
    assert marked == sorted({"2.5.1"} - expected)


@pytest.mark.slow
def test_an_error_is_followed_back_through_its_older_wording(triaged):
    old, new = "this tensor was sparse, where sum needs dense", "sum needs a dense tensor, not sparse"
    script = (
        f"import torch\nif torch.__version__ >= '2.5':\n    raise ValueError({new!r})\n"
        f"if torch.__version__ >= '2.3':\n    raise ValueError({old!r})"
    )
    text = f"It works with torch 2.4.1, and fails on torch 2.5.1.\n\nValueError: {new}\n\n```python\n{script}\n```\n"
    # The script quotes the older wording, which must not pass for the reported error.
    result = triaged(text.replace(repr(old), f"{old[::-1]!r}[::-1]"), "--no-explain")
    assert boundary(result) == ("2.2.2", "2.3.0")
    assert "torch 2.4.1 is said to work, but here it stops with" in result["reply"]
    assert "regression" in result["labels"]


@pytest.mark.slow
def test_the_searches_speak_as_one_command(bisect, tmp_path):
    (tmp_path / "report.txt").write_text("It fails on torch 2.5.0.\n\n```\nimport torch\ntorch.regressed()\n```\n")
    said = bisect("triage", "report.txt", "--run", "--no-explain").stderr
    assert [said.count(words) for words in ("Running in ", "Trials run on", "Trying torch 2.5.0.")] == [1, 1, 1]
    assert ("Searching for the release" in said, "earlier run" in said) == (True, False)
    assert bisect("triage", "report.txt", "--run", "--no-explain").stderr.count("earlier run") == 1


@pytest.mark.slow
def test_a_glance_at_a_passing_release_is_one_run(triaged, tmp_path):
    text = "It works with torch 2.4.1, and fails on torch 2.5.0.\n\n```python\nimport torch\nassert torch\n```\n"
    triaged(f"{text}\nKeyError: 'lost'\n", "--results", "out")
    seen = [record for record in read_log(tmp_path / "out") if isinstance(record, Observation)]
    runs = [one.trial.combination.torch for one in seen]
    assert (runs.count("2.4.1"), runs.count("2.7.1")) == (1, 1)
    assert runs.count("2.5.0") > 3


@pytest.mark.parametrize(
    "handler", ["print('Failed:', e)", pytest.param("logging.exception(e)", marks=pytest.mark.slow)]
)
def test_an_error_that_the_script_catches_counts_as_the_failure(triaged, handler):
    script = (
        "import logging\nimport torch\ntry:\n    assert torch.__version__ < '2.5', 'row 3 is wider than the table'\n"
        f"except Exception as e:\n    {handler}"
    )
    text = "It works with torch 2.4.1, and fails on torch 2.5.1.\n\nAssertionError: row 12 is wider than the table\n"
    result = triaged(f"{text}\n```python\n{script}\n```\n", "--no-explain")
    assert (boundary(result), result["labels"]) == (("2.4.1", "2.5.0"), ["reproduced", "regression"])
    assert "The script catches errors and goes on" in result["reply"]
    assert "is wider than the table" in result["command"]


@pytest.mark.slow
def test_the_reply_names_the_releases_that_were_skipped_as_too_old(triaged):
    text = "It fails on torch 2.4.0.\n\n```python\nimport torch\ntorch.born_broken()\n```\n"
    result = triaged(f"{text}\nRuntimeError: planted from the first day\n", "--no-explain")
    [note] = [note for note in result["answer"]["notes"] if "torch 2.3.1 is too old" in note]
    skipped = set(re.findall(r"\d+\.\d+\.\d+", note.partition("So it did not run ")[2]))
    assert skipped
    assert skipped.isdisjoint(row["combination"]["torch"] for row in result["answer"]["untestable"])
    assert f"- {note}" in result["reply"].replace("\\", "").splitlines()


@pytest.mark.slow
def test_the_reply_says_that_a_passing_release_was_yanked(triaged):
    script = "import torch\nassert torch.__version__ < '2.2.2', 'planted after a yanked release'"
    result = triaged(f"It fails.\n\n```python\n{script}\n```\n", "--good", "2.2.1", "--bad", "2.2.2", "--no-explain")
    assert boundary(result) == ("2.2.1", "2.2.2")
    assert "- torch 2.2.1 was yanked, so only its exact pin installs it." in result["reply"]


def test_a_yanked_torch_in_the_text_is_the_suggested_one(bisect, tmp_path):
    (tmp_path / "report.txt").write_text("It fails on torch 2.2.1.\n\nRuntimeError: planted\n")
    result = bisect("triage", "report.txt", "--json").json
    assert re.search(r"--bad (torch=)?2\.2\.1", result["command"])
    assert "cannot be installed" not in result["reply"]


def with_planted_regression(script):
    opening = "It works with torch 2.4.1 and fails with torch 2.5.0."
    return f"{opening}\n\n```python\n{script}\ntorch.regressed()\n```\n\nRuntimeError: planted regression\n"


def test_a_package_that_a_child_process_lacks_is_installed(triaged):
    child = "subprocess.run([sys.executable, '-c', '__import__(\"xis\"[::-1])'], check=True)"
    result = triaged(with_planted_regression(f"import subprocess, sys, torch\n{child}"), "--no-explain")
    assert boundary(result) == ("2.4.1", "2.5.0")
    assert "An import failed at first, so I installed `six`." in result["reply"]


def test_a_module_that_nothing_vouches_for_is_named_and_not_installed(triaged):
    child = "subprocess.run([sys.executable, '-c', '__import__(\"stranger\")'], check=True)"
    result = triaged(with_planted_regression(f"import subprocess, sys, torch\n{child}"))
    assert result["answer"] is None
    assert "it gave `ModuleNotFoundError: No module named 'stranger'`, so it may need a package" in result["reply"]


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ((), 1, "**It needs the module `stranger`, which I did not install.**"),
        (("--torch", "2.5.0"), 3, "The script imports stranger, which was not installed."),
    ],
)
def test_an_unknown_import_gets_a_reply_and_the_hint_stays_out_of_it(bisect, tmp_path, options, code, said):
    (tmp_path / "report.txt").write_text(with_planted_regression("import stranger, torch"))
    result = bisect("triage", "report.txt", "--run", *options)
    assert result.returncode == code
    assert said in result.stdout
    assert "--with" not in result.stdout
    assert "Add --with stranger" in result.stderr


def test_a_package_that_the_script_imports_by_a_computed_name_is_installed(triaged):
    result = triaged(with_planted_regression("import torch\n__import__('xis'[::-1])"), "--no-explain")
    assert "An import failed at first, so I installed `six`." in result["reply"]


def test_an_old_library_runs_without_torch_and_with_the_dependencies_of_its_time(triaged, own_index):
    own_index.add(wheel("arrays", "1.0", date="2023-01-01"), wheel("arrays", "2.0", date="2024-06-01"))
    for version, day in (("1.0.0", "2023-02-01"), ("1.1.0", "2023-03-01"), ("1.2.0", "2024-07-01")):
        source = (
            f"import arrays\nassert {version == '1.2.0'} or arrays.__version__ < '2'\n"
            f"def draw():\n    if {version == '1.1.0'}:\n        raise ValueError('planted: cannot draw')\n"
        )
        own_index.add(wheel("plotter", version, {"plotter/__init__.py": source}, requires=["arrays"], date=day))
    result = triaged(
        "It fails with plotter 1.1.0.\n\n```python\nimport plotter\nplotter.draw()\n```\n"
        "ValueError: planted: cannot draw\n",
        env=own_index.variables(),
    )
    assert boundary(result, "plotter") == ("1.0.0", "1.1.0")
    assert "The newest release, plotter 1.2.0, passes." in result["reply"]
    assert "torch" not in result["reply"]


def test_a_change_of_output_in_the_blamed_release_is_followed_to_the_newest(triaged):
    result = triaged("The value is wrong since torch 2.5.0.\n\n```python\nimport torch\nprint(torch.drifts())\n```\n")
    assert "**Broke in torch 2.5.0, still fails in torch 2.7.1.**" in result["reply"]
    assert "torch 2.7.1, shows the same difference." in result["reply"]


def test_an_import_that_fails_is_not_taken_for_a_bug_that_quotes_no_error(triaged):
    result = triaged("It is wrong in torch 2.5.0.\n\n```python\nimport torch\nfrom torch import absent\n```\n")
    assert (result["answer"], "reproduced" in result["labels"]) == (None, False)
