import os
import time
from pathlib import Path

import pytest

from torchbisect.model.errors import InputError
from torchbisect.readers.script import footprint
from torchbisect.readers.script.scenario import read_scenario


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)


def read(target="repro.py", *arguments):
    return read_scenario(target, arguments)[0]


PROJECT = {
    "repro.py": "import model\nfrom pkg import layers\nopen('weights.json')\nPath(__file__).parent / 'data'\n",
    "model.py": "def build():\n    import repro, importlib\n    importlib.import_module('late')\n",
    "late.py": "",
    "pkg/__init__.py": "",
    "pkg/layers.py": "from .inner.deep import thing\n",
    "pkg/inner/deep.py": "from .. import other\n",
    "pkg/other.py": "",
    "weights.json": "{}",
    "data/rows é.csv": "1",
    "config.yaml": "a: 1",
}


@pytest.mark.parametrize("name", PROJECT)
def test_the_id_covers_what_is_imported_or_named(name):
    write(PROJECT | {"unrelated.py": "", "pkg/unused.py": ""})
    before = read("repro.py", "--config=config.yaml")
    assert before.files == tuple(sorted(PROJECT))
    write({name: PROJECT[name] + "\n"})
    assert read("repro.py", "--config=config.yaml").id != before.id


def test_the_id_follows_the_arguments_but_not_the_place_or_the_neighbours():
    write({f"{folder}/{name}": text for folder in ("a", "b: é") for name, text in PROJECT.items()})
    write({"a/unrelated.py": "x = 1"})
    assert read("a/repro.py").id == read("b: é/repro.py").id != read("a/repro.py", "--fast").id


def test_a_run_does_not_change_its_own_id():
    write({"repro.py": "print('results', '.')"})
    before = read().id, read(None, "pytest", ".").id
    write({"results/runs/repro/log.jsonl": "{}", "results/runs/repro/good/repro.py": "", "__pycache__/x.py": ""})
    assert (read().id, read(None, "pytest", ".").id) == before


def test_big_data_counts_by_size_and_time_and_does_not_travel():
    write({"repro.py": "open('big.bin')", "big.bin": ""})
    os.truncate("big.bin", 50 * 2**30)
    began = time.monotonic()
    before = read()
    assert time.monotonic() - began < 5
    assert before.files == ("repro.py",)
    os.utime("big.bin", (1, 1))
    assert read().id != before.id


def test_a_folder_of_many_files_is_not_read(monkeypatch):
    monkeypatch.setattr(footprint, "FOLDER_ENTRIES", 5)
    write({"repro.py": "load('images')"} | {f"images/{number}.png": "" for number in range(6)})
    assert read().files == ("repro.py",)


def test_hidden_files_pipes_and_links_out_of_the_folder_do_not_travel():
    write({"home/repro.py": "['.keys/key', '../outside', 'link', 'pipe']", "home/.keys/key": "", "outside": ""})
    Path("home/link").symlink_to("../outside")
    os.mkfifo("home/pipe")
    assert read("home/repro.py").files == ("repro.py",)


def test_a_file_named_from_the_working_folder_is_found_from_the_scripts():
    write({"sub/repro.py": "", "sub/in.txt": "", "far.txt": ""})
    assert read("sub/repro.py", "--in=sub/in.txt", "in.txt").arguments == ("--in=in.txt", "in.txt")
    with pytest.raises(InputError, match="--mount"):
        read("sub/repro.py", "far.txt")


def test_a_command_covers_the_projects_sources_and_what_it_names():
    covered = {"tests/test_x.py": "", "src/lib/core.py": "", "pyproject.toml": "", "cases/a.json": ""}
    write(covered | {"venv/pyvenv.cfg": "", "venv/lib/x.py": "", ".git/hook.py": "", "README.md": ""})
    scenario = read(None, "pytest", "tests/test_x.py::test_a", "--cases", "cases")
    assert (scenario.name, scenario.script, scenario.files) == ("test_x", None, tuple(sorted(covered)))


def test_a_command_needs_a_gpu_only_if_what_it_names_does():
    write({"lib.py": "torch.compile(x.cuda())", "test_cpu.py": "import lib", "test_gpu.py": "x.cuda()"})
    assert not read(None, "pytest", "test_cpu.py").uses_cuda
    assert read(None, "pytest", "test_cpu.py").compiles
    assert read(None, "pytest").compiles
    assert not read(None, "pytest", "test_gpu.py").compiles
    assert read(None, "bash", "-c", "python test_gpu.py && true").uses_cuda
    assert read(None, "python", "-m", "test_gpu").uses_cuda
    assert read(None, "python", "-c", "x.to('cuda')").uses_cuda


def test_a_shipped_scenario_is_found_by_name_unless_a_file_has_it():
    assert read("collate_bytes") == read("cpu/collate_bytes.py")
    write({"collate_bytes.py": ""})
    assert read("collate_bytes.py").folder == os.getcwd()


@pytest.mark.parametrize(
    ("target", "content", "cause"),
    [
        ("rpro.py", "", "rpro.py does not exist. Did you mean repro.py"),
        ("colate_bytes", "", "Did you mean collate_bytes"),
        (".", "", "is not a file"),
        (None, "", "nothing to run"),
        ("repro.py", "import torch\nx = (1,\n", "line 2 has a syntax error"),
        ("repro.py", "\n\nreturn 1", "line 3 has a syntax error"),
        ("repro.py", 'print(f"{x")', "line 1 has a syntax error"),
        ("repro.py", 'print(f"{x}" f"{y}"', "line 1 has a syntax error"),
        ("repro.py", "x = 1".encode("utf-16"), "Save it as UTF-8"),
        ("repro.py", "\n\nx = 'é'".encode("latin-1"), "Save it as UTF-8"),
        ("a.ipynb", "", "not a notebook"),
        ("a.sh", "", "bisect run -- bash a.sh"),
    ],
)
def test_what_cannot_run_gets_its_cause(target, content, cause):
    write({"repro.py": content, "a.ipynb": "{}", "a.sh": ""})
    with pytest.raises(InputError, match=cause):
        read(target)


@pytest.mark.parametrize(
    "code",
    [
        "type Pair = tuple[int, int]",
        "def first[T](items: list[T]): ...",
        'print(f"{sizes["batch"]}")',
        "print(f\"{'\\n'.join(rows)}\")",
        'query = t"{x}"',
        "try: pass\nexcept KeyError, OSError: pass",
        "# /// script\n# requires-python = '>=3.99'\n# ///\nx ?= 1",
    ],
)
def test_newer_syntax_is_no_error_and_the_rest_is_still_read(code):
    write({"repro.py": f"{code}\nimport model\nif x:\n    x.cuda()\n", "model.py": ""})
    assert (read().files, read().uses_cuda) == (("model.py", "repro.py"), True)


def test_a_script_may_have_a_mark_crlf_or_a_declared_encoding():
    for content in ("x.cuda()\r\n".encode("utf-8-sig"), "# coding: latin-1\né.cuda()".encode("latin-1")):
        write({"repro.py": content})
        assert read().uses_cuda


@pytest.mark.parametrize(("file", "needed"), [("notes.txt", False), ("run.sh", True), ("tools/train.py", True)])
def test_a_packages_command_gets_torch_only_beside_code_that_may_want_it(tmp_path, monkeypatch, file, needed):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("import torch\n")
    monkeypatch.chdir(tmp_path)
    assert read_scenario(None, ("tool", "--help"))[0].imports_torch is needed


def test_a_notebook_under_another_name_is_not_run_as_a_dict(tmp_path):
    (tmp_path / "A.IPYNB").write_text('{"cells": [{"cell_type": "code", "source": "assert False"}]}')
    with pytest.raises(InputError, match="is a notebook"):
        read_scenario(str(tmp_path / "A.IPYNB"), [])
