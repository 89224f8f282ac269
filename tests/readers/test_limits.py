"""Each kind of input is refused at once, and by name, when it is past a limit."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from torchbisect.environments.resolving.checkout import read_checkout
from torchbisect.model.errors import InputError
from torchbisect.readers.matrix import read_matrix
from torchbisect.readers.ranges import is_single
from torchbisect.readers.requirements import read_packages
from torchbisect.readers.script.scenario import read_scenario
from torchbisect.readers.specs import read_spec
from torchbisect.readers.text import read_text

SECONDS = 2
"""Of this process's processor time, which the machine's load does not change."""


def requirements(name):
    return read_packages([], [name])


def scenario(name):
    return read_scenario(name, [])


def project(_):
    return read_checkout(".")


def setup_bomb():
    levels = "".join(f"a{level} = [{f'a{level - 1},' * 9}]\n" for level in range(1, 10))
    return f"a0 = 'six'\n{levels}setup(install_requires=a9)\n"


def freeze(count, prefix="p"):
    return "".join(f"{prefix}{number}==1.0\n" for number in range(count))


def alias_bomb(repeat):
    levels = "".join(f"a{level}: &a{level} {repeat(f'*a{level - 1}')}\n" for level in range(1, 12))
    return f"a0: &a0 {{x: y}}\n{levels}dependencies: [*a11]\n"


def notebook(source, output=None):
    return json.dumps({"cells": [{"cell_type": "code", "source": source, "outputs": output}]})


def block(toml):
    return f"# /// script\n# {toml}\n# ///\n"


LOCK = '[[package]]\nname = "a"\n'
DEEP = "[" * 50_000 + "]" * 50_000
PAST_A_LIMIT = {
    "long freeze": (read_spec, "a.txt", lambda: freeze(100_000), "15,000 packages"),
    "blank freeze": (read_spec, "a.txt", lambda: "\n" * 2**23 + "a==1", "500,000 lines"),
    "large end": (read_spec, "a.txt", lambda: "word " * 2**22, "16 MiB"),
    "long spec file": (read_spec, "a.spec", lambda: freeze(100_000), "15,000 packages"),
    "wide spec file": (read_spec, "a.spec", lambda: "a" * 2**20, "20,000 characters"),
    "long requirements": (requirements, "a.txt", lambda: freeze(100_000), "15,000 packages"),
    "large requirements": (requirements, "a.txt", lambda: "#" * (2**22 + 1), "4 MiB"),
    "aliases": (read_spec, "a.yml", lambda: alias_bomb(lambda alias: f"[{','.join([alias] * 9)}]"), "aliases"),
    "merges": (read_spec, "a.yml", lambda: alias_bomb(lambda alias: f"{{<<: [{','.join([alias] * 9)}]}}"), "aliases"),
    "deep yaml": (read_spec, "a.yml", lambda: f"dependencies: {DEEP}", "32 levels"),
    "large yaml": (read_spec, "a.yml", lambda: "dependencies:\n" + "  - a\n" * 50_000, "256 KiB"),
    "wide yaml": (read_spec, "a.yml", lambda: f"dependencies:\n  - a{' ' * 200_000}b", "1,000 characters"),
    "deep lock": (read_spec, "a.lock", lambda: f"x = {DEEP}\n{LOCK}", "nested too deeply"),
    "dotted lock": (read_spec, "a.lock", lambda: f"{'a.' * 50_000}a = 1\n{LOCK}", "32 parts"),
    "long lock": (read_spec, "a.lock", lambda: LOCK * 100_000, "15,000 packages"),
    "dense lock": (read_spec, "a.lock", lambda: f"x = [{'1,' * 2**22}]\n{LOCK}", "1,000,000 values"),
    "deep marker": (
        read_spec,
        "a.lock",
        lambda: f'{LOCK}version = "1"\nmarkers = "{"(" * 5000}"\n[metadata]\ncontent-hash = ""',
        "nested",
    ),
    "deep project": (project, "pyproject.toml", lambda: f"x = {DEEP}", "nested too deeply"),
    "setup names": (project, "setup.py", setup_bomb, "100,000 values"),
    "deep matrix": (read_matrix, "a.toml", lambda: f"torch = {DEEP}", "nested too deeply"),
    "large matrix": (read_matrix, "a.toml", lambda: "#" * 2**19, "256 KiB"),
    "long script": (scenario, "a.py", lambda: "a = 1\n" * 200_000, "100,000 lines"),
    "large script": (scenario, "a.py", lambda: "#" * (2**22 + 1), "4 MiB"),
    "deep script": (scenario, "a.py", lambda: f"a = {DEEP}", "nested"),
    "deep block": (scenario, "a.py", lambda: block(f"x = {DEEP}"), "nested too deeply"),
    "large block": (scenario, "a.py", lambda: block(f"x = [{'1,' * 2**20}]"), "256 KiB"),
    "deep notebook": (scenario, "a.ipynb", lambda: f'{{"cells": {DEEP}}}', "not a notebook"),
    "dense notebook": (scenario, "a.ipynb", lambda: f'{{"cells": [{"[]," * 6_000_000}[]]}}', "5,000,000 values"),
    "long notebook": (scenario, "a.ipynb", lambda: notebook("a = 1\n" * 200_000), "100,000 lines"),
    "many installs": (scenario, "a.ipynb", lambda: notebook("!pip install a\n" * 50_000), "200 install lines"),
    "long install": (scenario, "a.ipynb", lambda: notebook("!pip install" + " a" * 500_000), "50,000 characters"),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_refused_at_once(read, name, cause):
    started = time.process_time()
    with pytest.raises(InputError, match=cause) as refusal:
        read(name)
    assert time.process_time() - started < SECONDS
    assert len(str(refusal.value)) < 300
    return str(refusal.value)


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_at_once(kind):
    read, name, text, cause = PAST_A_LIMIT[kind]
    Path(name).write_text(text())
    assert name in assert_refused_at_once(read, name, cause)


@pytest.mark.parametrize("read", [read_spec, requirements])
@pytest.mark.parametrize(
    ("files", "each", "cause"), [(20, 1000, "15,000 packages"), (200, 1, "100 requirements files")]
)
def test_included_files_count_together(read, files, each, cause):
    for number in range(files):
        Path(f"{number}.txt").write_text(f"-r {number + 1}.txt\n{freeze(each, f'p{number}x')}")
    assert_refused_at_once(read, "0.txt", cause)


@pytest.mark.parametrize("read", [read_spec, requirements, read_matrix, scenario])
def test_special_files_are_refused_without_waiting(read):
    os.mkfifo("pipe.txt")
    assert_refused_at_once(read, "pipe.txt", "pipe to which nothing was written|not a file")
    assert_refused_at_once(read, "/dev/zero", "larger than the limit|not a file")


def test_a_terminal_is_refused_and_a_pipe_with_a_writer_is_read():
    leader, follower = os.openpty()
    with open(leader), open(follower):
        assert_refused_at_once(read_spec, os.ttyname(follower), "is a terminal")
    with subprocess.Popen(["sh", "-c", "sleep 0.2; echo six==1.16.0"], stdout=subprocess.PIPE) as writer:
        assert read_text(f"/dev/fd/{writer.stdout.fileno()}", 100) == "six==1.16.0\n"


def test_a_file_at_a_revision_has_the_same_limit():
    Path("a.txt").write_text("#" * (2**24 + 1))
    script = "git init -q && git add a.txt && git -c user.name=a -c user.email=a@example.org commit -qm a"
    subprocess.run(script, shell=True, check=True)
    assert_refused_at_once(read_spec, "git:HEAD:a.txt", "16 MiB")


def test_a_long_range_is_refused():
    assert_refused_at_once(is_single, "2.4," * 100_000, "4,000 characters")


def test_large_real_shapes_are_read():
    hashes = "".join(f" \\\n    --hash=sha256:{number:064}" for number in range(80))
    Path("a.txt").write_text("".join(f"p{number}==1.0{hashes}\n" for number in range(1000)))
    assert len(read_spec("a.txt").values) == 1000
    Path("a.yml").write_text("pins: &pins [six=1.16.0]\ndependencies: *pins\n")
    assert ("six", "1.16.0") in read_spec("a.yml").values
