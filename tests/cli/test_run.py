"""`bisect run` on stand-in wheels, whose faults are all planted."""

import os
import shlex

import pytest

from standins.marks import SLOW_DOCKER, slow
from standins.packages import wheel
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation

QUICK = ("--no-explain", "--json")


def torches(answer):
    return tuple(answer[key] and answer[key]["torch"] for key in ("last_good", "first_bad", "fixed_in"))


@pytest.mark.parametrize("backend", [pytest.param("docker", marks=pytest.mark.docker), slow("local")])
def test_a_window_is_found_explained_reported_and_replayed(bisect, scenario, channel, tmp_path, backend):
    arguments = ("run", scenario("torch.window()"), "--bad", "2.4.0", "--backend", backend, *channel.options)
    done = bisect(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    assert torches(done.json) == ("2.2.2", "2.3.0", "2.4.1")
    assert done.json["signature"] == "RuntimeError: planted window"
    assert (done.json["culprits"], done.json["workarounds"], done.json["failure_rate"]) == (["torch"], [], 1.0)
    assert ("no sandbox" in done.stderr) == (backend == "local")
    assert bisect("analyze", "results/runs/repro", "--json").json == done.json

    folder = tmp_path / "results/runs/repro"
    report = (folder / "report.md").read_text()
    assert report.startswith("### Broke in torch 2.3.0, fixed in torch 2.4.1.")
    assert "+    raise RuntimeError('planted window')" in report
    assert "https://github.com/pytorch/pytorch/compare/" in report
    assert "torch==2.2.2" in (folder / "images/good/lock/wheel.txt").read_text()
    assert str(tmp_path) not in report

    again = bisect(*arguments)
    assert bisect("analyze", "results/runs/repro", "--json").json["cost"] == done.json["cost"]
    [line] = [line for line in again.stdout.splitlines() if line.startswith("Reproduce")]
    repeated = bisect(*shlex.split(line)[2:4], "--backend", backend, *shlex.split(line)[line.split().index("--") :])
    assert repeated.returncode == 1
    assert "planted window" in repeated.stderr


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("torch.crashes()", "--torch 2.4..2.5", ("2.4.1", "2.5.0", None)),
        ("torch.hangs()", "--torch 2.4.1..2.5.0 --timeout 3", ("2.4.1", "2.5.0", None)),
        slow("torch.reworded()", "--good 2.2.0 --bad 2.6.0", ("2.2.2", "2.3.0", None)),
        slow("torch.young()", "--good 2.2.0 --bad 2.7.1", ("2.5.1", "2.6.0", None)),
        slow("torch.gap()", "--good 2.3.1 --bad 2.5.1", ("2.3.1", "2.5.0", None)),
        slow("torch.fixed()", "--bad 2.3.0 --good 2.5.0", (None, None, "2.4.0")),
        slow("torch.flaky()", "--good 2.4.0 --bad 2.6.0 --confidence 0.9999", ("2.4.1", "2.5.0", None)),
        slow("torch.warns()", "--torch 2.4..2.5 --match planted.warning", ("2.4.1", "2.5.0", None)),
        ("print(torch.__version__, torch.drifts())", "--torch 2.3..2.5 --compare", ("2.4.1", "2.5.0", None)),
        ("print(torch.drifts(), torch.rand())", "--torch 2.4..2.5 --compare", ("2.4.1", "2.5.0", None)),
        ("print('value=%s' % torch.drifts())", "--torch 2.4..2.5 --metric value", ("2.4.1", "2.5.0", None)),
    ],
)
def test_each_kind_of_bug_is_placed(bisect, scenario, code, options, expected):
    done = bisect("run", scenario(code), *options.split(), *QUICK)
    assert (done.returncode, torches(done.json)) == (0, expected), done.stderr


def test_a_file_saved_at_the_good_end_is_loaded_in_each_trial(bisect, scenario):
    setup = "python -c \"import torch; torch.save(1, 'old.pt')\""
    done = bisect(
        "run", scenario("torch.load('old.pt')"), "--good", "2.5.0", "--bad", "2.7.0", "--setup", setup, *QUICK
    )
    assert torches(done.json) == ("2.5.1", "2.6.0", None), done.stderr


@pytest.mark.slow
def test_starting_afresh_runs_the_setup_again_and_resuming_does_not(bisect, scenario, tmp_path):
    def stamp(*more):
        options = ("--good", "2.4.1", "--bad", "2.5.0", "--setup", "date +%N > stamp", "--results", "log")
        done = bisect("run", script, *options, *QUICK, *more)
        assert done.returncode == 0, done.stderr
        (file,) = tmp_path.glob("log/setup-*/stamp")
        return file.read_text()

    script = scenario("torch.regressed()")
    assert stamp() == stamp() != stamp("--fresh")


@pytest.mark.slow
def test_a_setup_runs_where_the_good_hint_is_the_only_combination(bisect, scenario):
    options = ("--torch", "2.5.0", "--good", "2.5.0", "--setup", "touch made")
    done = bisect("run", scenario("assert open('made').read()"), *options, *QUICK)
    assert (done.json["status"], done.json["signature"].split()[0]) == ("always-fails", "AssertionError"), done.stderr


@pytest.mark.slow
def test_a_metric_counts_no_trial_of_a_search_that_was_not_timed(bisect, scenario, tmp_path):
    def scenarios(*more):
        bisect("run", script, "--torch", "2.4.1..2.5.0", "--results", "log", *QUICK, *more)
        return {record.trial.scenario for record in read_log(tmp_path / "log") if isinstance(record, Observation)}

    script = scenario("print('value=%s' % torch.drifts())")
    assert scenarios() < scenarios("--metric", "value")


def test_a_command_is_a_scenario(bisect):
    done = bisect("run", "--torch", "2.4.1..2.5.1", *QUICK, "--", "python", "-c", "import torch; torch.regressed()")
    assert torches(done.json) == ("2.4.1", "2.5.0", None), done.stderr


def test_nightlies_are_searched_down_to_the_day(bisect, scenario):
    ends = ("--good", "2.8.0.dev20250401", "--bad", "2.8.0.dev20250408")
    done = bisect("run", scenario("torch.nightly_regressed()"), *ends, *QUICK)
    assert torches(done.json) == ("2.8.0.dev20250403+cpu", "2.8.0.dev20250404+cpu", None), done.stderr


def test_passing_ends_that_print_different_things_suggest_compare(bisect, scenario):
    done = bisect("run", scenario("print(torch.drifts())"), "--torch", "2.4.1..2.5.0", "--json")
    assert (done.returncode, done.json["status"]) == (1, "never-fails")
    assert any("--compare" in note for note in done.json["notes"])


def test_a_match_in_the_middle_of_a_long_output_is_seen(bisect, scenario):
    script = scenario("print('.' * 10**5, 'needle' if torch.__version__ >= '2.5' else 'hay', '.' * 10**5)")
    done = bisect("run", script, "--torch", "2.4.1,2.5.0", "--match", "needle", *QUICK)
    assert torches(done.json) == ("2.4.1", "2.5.0", None), done.stderr
    assert not any("--match may have missed" in note for note in done.json["notes"])


def test_one_environment_still_gets_its_workarounds(bisect, scenario):
    code = "assert not torch.backends.mkldnn.enabled"
    done = bisect("run", scenario(code), "--torch", "2.5.1", "--source", "pip", "--json")
    assert (done.returncode, done.json["status"], done.json["workarounds"]) == (1, "always-fails", ["onednn-off"])


@pytest.mark.parametrize(
    ("code", "options", "culprits", "last_good", "first_bad"),
    [
        ("cudnn_fault", "--good 2.6.0 --bad 2.7.0 --cudnn all", "cudnn", "2.6.0 9.2.1.18", "2.6.0 9.3.0.75"),
        slow("cudnn_fault", "--torch 2.6.0 --cudnn 9.1..9.5", "cudnn", "2.6.0 9.2.1.18", "2.6.0 9.3.0.75"),
        slow("cuda_fault", "--torch 2.4.1 --cuda 12.1..12.6", "cuda", "2.4.1 12.3.101", "2.4.1 12.4.127"),
        slow("to_numpy", "--torch 2.2.2 --with numpy==1.24..2.1", "numpy", "2.2.2 1.26.4", "2.2.2 2.0.0"),
        ("wheel_fault", "--torch 2.5.1 --source pip,conda", "source", "2.5.1 conda", "2.5.1 pip"),
        slow("wheel_fault", "--torch 2.5..2.6 --source conda,pip", "source", "2.6.0 conda", "2.6.0 pip"),
        slow(
            "interaction",
            "--good torch=2.5.0,cudnn=9.1.0 --bad torch=2.6.0,cudnn=9.7.1",
            "cudnn torch",
            "2.6.0 9.4.0.58",
            "2.6.0 9.5.0.50",
        ),
    ],
)
def test_the_guilty_axis_is_named_and_narrowed(
    bisect, scenario, channel, code, options, culprits, last_good, first_bad
):
    done = bisect("run", scenario(f"torch.{code}()"), *options.split(), *channel.options, "--json")
    axis = culprits.split()[0]
    assert done.json["culprits"] == culprits.split(), done.stderr
    assert [f"{done.json[side]['torch']} {done.json[side][axis]}" for side in ("last_good", "first_bad")] == [
        last_good,
        first_bad,
    ]


@pytest.mark.slow
def test_another_axis_on_which_nothing_passes_has_no_boundary(bisect, scenario):
    script = scenario("import numpy\nif numpy.__version__ < '2':\n    raise SystemExit(125)\ntorch.broken()")
    done = bisect("run", script, "--torch", "2.4.1,2.5.0", "--with", "numpy==1.26.4,2.0.0", *QUICK)
    assert (done.json["status"], done.json["first_bad"]) == ("always-fails", None), done.stderr


@pytest.mark.slow
def test_another_axis_is_searched_for_the_same_bug(bisect, scenario):
    script = scenario("import numpy\nassert numpy.__version__ < '2.2'\nif numpy.__version__ > '2':\n    torch.broken()")
    done = bisect("run", script, "--torch", "2.4.0,2.4.1", "--with", "numpy==all", *QUICK)
    assert (done.json["last_good"]["numpy"], done.json["first_bad"]["numpy"]) == ("1.26.4", "2.0.0"), done.stderr


@pytest.mark.slow
def test_two_freeze_files_give_the_guilty_package(bisect, scenario, tmp_path):
    (tmp_path / "old.txt").write_text("torch==2.2.0\nnumpy==1.24.4\nsix==1.15.0\nsetuptools==68.2.2\n")
    (tmp_path / "new.txt").write_text("torch==2.2.2\nnumpy==2.2.0\nsix==1.17.0\nsetuptools==75.1.0\n")
    search = ("run", scenario("torch.to_numpy()"), "--good", "old.txt", "--bad", "new.txt", "--source", "pip")
    done = bisect(*search, "--json")
    assert done.json["culprits"] == ["numpy"], done.stderr
    assert (done.json["last_good"]["numpy"], done.json["first_bad"]["numpy"]) == ("1.26.4", "2.0.0")
    table = bisect(*search).stdout
    assert [table.count(role) for role in ("good end", "last good", "first bad", "bad end")] == [1, 1, 1, 1], table


@pytest.mark.slow
def test_a_pin_that_is_the_culprit_is_not_shed_to_invent_a_fix_or_a_workaround(bisect, scenario, channel, tmp_path):
    (tmp_path / "new.txt").write_text("torch==2.2.0\nnumpy==2.0.0\n")
    options = ("--bad", "new.txt", "--torch", "2.1.2..2.2.2", *channel.options, "--json")
    answer = bisect("run", scenario("torch.to_numpy()"), *options).json
    assert (answer["culprits"], answer["fixed_in"], answer["workarounds"]) == (["numpy"], None, [])


@pytest.mark.slow
def test_one_torch_and_a_hint_at_another_are_the_two_ends(bisect, scenario):
    done = bisect("run", scenario("torch.regressed()"), "--torch", "2.5.0", "--good", "2.4.1", *QUICK)
    assert torches(done.json) == ("2.4.1", "2.5.0", None), done.stderr


def test_a_bad_end_that_cannot_exist_is_the_cause_and_the_nearest_that_works_is_found(bisect, scenario):
    done = bisect("run", scenario("torch.steady()"), "--torch", "2.5.1", "--bad", "cudnn=8.9.7", "--json")
    assert (done.returncode, done.json["status"]) == (3, "inconclusive"), done.stderr
    assert "cuDNN" in done.json["cause"]
    assert done.json["workarounds"] == ["cudnn=9.0.0.312"]


def test_a_spent_budget_is_inconclusive_and_no_guess(bisect, scenario):
    done = bisect("run", scenario("import time; time.sleep(600)"), "--budget", "2s", "--json")
    assert (done.returncode, done.json["status"], done.json["first_bad"]) == (3, "inconclusive", None)


@pytest.mark.slow
def test_an_edited_scenario_does_not_reuse_old_trials(bisect, scenario):
    options = ("--torch", "2.4.1..2.5.0", *QUICK)
    assert bisect("run", scenario("torch.regressed()"), *options).json["status"] == "found"
    assert bisect("run", scenario("torch.broken()"), *options).json["status"] == "always-fails"


def test_an_unknown_module_that_nobody_asked_for_is_hinted_after_one_trial(bisect, scenario, own_index, tmp_path):
    own_index.add(wheel("obscure", "1.0"))
    search = ("run", scenario("import obscure, six\ntorch.regressed()"), "--torch", "2.4.1..2.5.0")
    done = bisect(*search, env=own_index.variables())
    assert done.returncode == 2
    assert "Also installing six," in done.stderr
    assert "--with obscure" in done.stderr.splitlines()[-1]
    assert (tmp_path / "results/runs/repro/log.jsonl").read_text().count('"record":"observation"') == 1
    assert torches(bisect(*search, "--with", "obscure", *QUICK, env=own_index.variables()).json)[1] == "2.5.0"


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ("absent.py", "absent.py does not exist"),
        ("broken.py", "line 3"),
        ("repro.py --bad 2.4.7", "Nearest releases: 2.4.1, 2.5.0"),
        ("repro.py --torch 3.0..3.5", "3.0"),
        ("repro.py --good 2.5.0 --bad 2.5.0", "the same combination"),
        ("repro.py --match (", "not a regular expression"),
        ("repro.py --compare --metric wall", "Choose one"),
        ("repro.py --confidence 95", "from 0.5 to"),
        ("repro.py --budget soon", "a length of time"),
        ("repro.py --source apt", "pip, conda"),
        ("repro.py --setup true", "needs --good"),
        ("repro.py --with no-such-package", "no-such-package"),
    ],
)
def test_bad_input_gets_one_sentence_before_any_download(bisect, scenario, own_index, arguments, sentence):
    scenario("torch.steady()")
    scenario("def (", name="broken.py")
    done = bisect.in_process("run", *arguments.split(), env=own_index.variables())
    assert done.returncode == 2, done.stderr
    assert sentence in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert "building" not in done.stderr


@pytest.mark.parametrize("backend", ["bubblewrap", slow("local"), SLOW_DOCKER])
def test_fifty_gigabytes_beside_a_scenario_at_home_are_neither_copied_nor_read(bisect, scenario, tmp_path, backend):
    data, size = tmp_path / "data.bin", 50 * 10**9
    with data.open("wb") as file:
        file.truncate(size)
    # Reading a file that was last read before it was written moves that time, even under relatime.
    os.utime(data, (1, 2))
    script = scenario(f"import os\nassert os.path.getsize('data.bin') == {size}\ntorch.regressed()")
    done = bisect("run", script, "--torch", "2.4.1,2.5.0", "--backend", backend, *QUICK, env={"HOME": tmp_path})
    assert torches(done.json) == ("2.4.1", "2.5.0", None), done.stderr
    assert data.stat().st_atime == 1
    assert list(tmp_path.rglob("data.bin")) == [data]


def test_a_bad_hint_that_cannot_be_built_ends_the_search(bisect, scenario, own_index):
    own_index.add(wheel("late", "1.0", {"late/__init__.py": "raise RuntimeError('planted, and unrelated')"}))
    for version in ("2.0", "2.1"):
        own_index.add(wheel("late", version, requires=["six<1"]))
    options = ("--torch", "2.5.0", "--good", "late=2.0", "--bad", "late=2.1")
    done = bisect("run", scenario("import late"), *options, env=own_index.variables())
    assert (done.returncode, "The bad end cannot be tested" in done.stdout) == (3, True), done.stderr
    assert "unrelated" not in done.stdout


def test_a_followers_regression_is_not_put_on_torch(bisect, scenario):
    script = scenario("import torchvision\nif torchvision.__version__ >= '0.20':\n    import torchvision.removed")
    answer = bisect("run", script, "--torch", "2.4.1,2.5.0", "--source", "pip", "--with", "torchvision", "--json").json
    assert (answer["culprits"], answer["cause"].split(",")[0]) == (None, "probably torchvision 0.20.0")


@pytest.mark.slow
def test_a_follower_that_the_bug_does_not_need_is_cleared(bisect, scenario):
    options = ("--torch", "2.4.1,2.5.0", "--source", "pip", "--with", "torchvision", "--json")
    assert bisect("run", scenario("torch.regressed()"), *options).json["culprits"] == ["torch"]


@pytest.mark.slow
def test_a_line_of_a_freeze_file_that_is_not_used_is_named_in_the_answer(bisect, scenario, tmp_path):
    (tmp_path / "old.txt").write_text("torch==2.4.1\nsix==1.15.0\n")
    (tmp_path / "new.txt").write_text("torch==2.5.0\nsix @ file:///build/six_1644875935023/work\n")
    done = bisect("run", scenario("import six\ntorch.regressed()"), "--good", "old.txt", "--bad", "new.txt", *QUICK)
    assert (done.json["signature"], "six" in done.json["notes"][0]) == ("RuntimeError: planted regression", True)


def test_a_machinery_error_in_mid_search_is_in_the_json(bisect, scenario, own_index, tmp_path):
    own_index.add(wheel("fetched", "1.0"))
    own_index.corrupt(r"fetched-.*\.whl$")
    variables = own_index.variables() | {"BISECT_CACHE": tmp_path / "store"}
    done = bisect(
        "run", scenario("pass"), "--torch", "2.5.0", "--with", "fetched", "--backend", "local", *QUICK, env=variables
    )
    assert (done.returncode, done.json["status"], "fetched" in done.json["error"]) == (3, "inconclusive", True)
