"""What the commands make of a file's torch, its index and its constraints."""

import pytest

from torchbisect.api.workbench import Workbench
from torchbisect.environments.resolving.wanted import gather
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError
from torchbisect.model.options import SearchOptions


@pytest.fixture
def write(standins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, text: (tmp_path / name).write_text(text)


def test_shell_and_build_give_a_freeze_without_torch_as_it_is(write):
    write("freeze.txt", "six==1.16.0\n")
    with Workbench(SearchOptions()) as bench:
        _, lock = bench.lock("freeze.txt")
    assert (lock.version("torch"), lock.version("six")) == (None, "1.16.0")


@pytest.mark.parametrize(("options", "spec"), [({}, "a.txt"), ({"requirements": ("a.txt",)}, "2.5.1")])
def test_a_private_index_stops_a_command_wherever_its_file_is_given(write, options, spec):
    write("a.txt", "--extra-index-url https://index.invalid/simple\ninhouse==1.0\n")
    with Workbench(SearchOptions(**options)) as bench, pytest.raises(InputError, match="add --index"):
        bench.lock(spec)


@pytest.mark.parametrize("option", ["--torch", "--bad"])
def test_a_private_index_stops_a_search(write, bisect, scenario, option):
    write("a.txt", "--extra-index-url https://index.invalid/simple\ntorch==2.5.1\ninhouse==1.0\n")
    done = bisect.in_process("run", scenario("pass"), option, "a.txt")
    assert (done.returncode, "add --index" in done.stderr) == (2, True), done.stderr


def test_constraints_reach_the_lock_and_the_command_that_repeats_it(write):
    write("pins.txt", "numpy<2\n")
    write("requirements.txt", "-c pins.txt\nsix\n")
    with Workbench(SearchOptions(requirements=("requirements.txt",))) as bench:
        assert bench.lock("2.5.1")[1].version("numpy") == "1.26.4"
        assert "requirements.txt" in bench.shell_options(bench.needs())


@pytest.mark.parametrize(
    "project",
    [
        '[project]\nname = "app"\ndependencies = ["six"]\n[tool.uv.sources]\nsix.path = "../six"\nlint.git = "x"',
        '[tool.poetry]\nname = "app"\ndependencies = { six = { git = "https://git.invalid/six" } }',
    ],
)
def test_what_a_project_takes_from_an_address_comes_from_an_index_only_on_request(write, project):
    write("pyproject.toml", project)
    with Workbench(SearchOptions(packages=(".",))) as bench, pytest.raises(InputError, match="six from an address"):
        bench.lock("2.5.1")
    with Workbench(SearchOptions(packages=(".", "six"))) as bench:
        assert "six" in gather(Combination(""), bench.needs()).requirements
