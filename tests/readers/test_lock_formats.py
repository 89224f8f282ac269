"""Each tool's lock gives what that tool would install, with its extras, groups and Python."""

import json
import subprocess

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from standins.index import Index
from standins.packages import wheel
from torchbisect.model.errors import InputError
from torchbisect.model.target import MACHINE, markers
from torchbisect.readers.locks.lockfile import LockPart
from torchbisect.readers.locks.selection import Selection
from torchbisect.readers.specs import read_spec

PYPROJECT = """\
[project]
name = "app"
version = "0"
requires-python = ">=3.10"
dependencies = ["base", "forked<2; python_version < '3.11'", "forked>=2; python_version >= '3.11'"]
[project.optional-dependencies]
cpu = ["engine==1"]
gpu = ["engine==2", "driver"]
test = ["pytest"]
[dependency-groups]
dev = ["linter"]
docs = ["pyyaml"]
[tool.uv]
default-groups = ["docs"]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
"""
POETRY = """\
[[package]]
name = "pillow"
version = "11.0.0"
groups = ["main", "dev"]
markers = {main = "extra == \\"vision\\""}
[[package]]
name = "timm"
version = "1.0.0"
optional = true
groups = ["main"]
markers = "extra == \\"vision\\" and sys_platform == \\"linux\\""
[[package]]
name = "sphinx"
version = "7.0.0"
groups = ["docs"]
[extras]
vision = ["pillow", "timm"]
[metadata]
python-versions = "~3.10"
content-hash = "0"
"""
POETRY_1 = """\
[[package]]
name = "numpy"
version = "1.24.4"
python-versions = ">=3.8"
[[package]]
name = "numpy"
version = "1.26.4"
python-versions = ">=3.9"
[[package]]
name = "timm"
version = "1.0.0"
optional = true
dependencies = {pyyaml = "*"}
[[package]]
name = "pyyaml"
version = "6.0"
optional = true
[extras]
vision = ["timm"]
[metadata]
python-versions = "^3.8"
content-hash = "0"
"""
PDM = """\
[metadata]
groups = ["default", "test"]
lock_version = "4.5.0"
targets = [{ requires_python = "==3.10.*" }]
[[package]]
name = "numpy"
version = "1.26.4"
groups = ["default"]
[[package]]
name = "pywin32"
version = "306"
groups = ["default"]
marker = "sys_platform == 'win32'"
"""
PIPFILE = json.dumps(
    {
        "_meta": {"pipfile-spec": 6, "requires": {"python_version": "3.10"}},
        "default": {"numpy": {"version": "==1.26.4"}, "pywin32": {"version": "==306", "markers": "os_name == 'nt'"}},
        "develop": {"pytest": {"version": "==8.0.0"}},
    },
    indent=4,
)
SUBDIR = "linux-64" if MACHINE == "x86_64" else "linux-aarch64"
CHANNEL = f"https://mirror.invalid/conda-forge/{SUBDIR}"
CONDA_FILES = [
    f"{CHANNEL}/_openmp_mutex-4.5-2_gnu.tar.bz2",
    f"{CHANNEL}/python-3.10.13-hd12c33a_0_cpython.conda",
    f"{CHANNEL}/numpy-1.26.4-py310h64a7726_0.conda",
]
PYTEST_FILE = f"{CHANNEL}/pytest-8.0.0-pyge310_1234567_0.conda"
EXPLICIT = "# platform: any\n@EXPLICIT\n" + "".join(f"{file}#00\n" for file in CONDA_FILES)


def conda_lock(platform=SUBDIR):
    files = [*((file, "main") for file in CONDA_FILES), (PYTEST_FILE, "test")]
    entry = "- {{name: a, version: '1', manager: conda, platform: {}, url: '{}', category: {}}}\n"
    return "version: 1\nmetadata:\n  platforms: []\npackage:\n" + "".join(entry.format(platform, *one) for one in files)


def pixi():
    def environment(name, files):
        head = f"  {name}:\n    channels: []\n    packages:\n      {SUBDIR}:\n"
        return head + "".join(f"      - conda: {file}\n" for file in files)

    every = [*CONDA_FILES, PYTEST_FILE]
    packages = "".join(f"- conda: {file}\n  constrains:\n  - pytorch-gpu ==99999999\n" for file in every)
    environments = environment("default", CONDA_FILES) + environment("test", every)
    return f"version: 6\nenvironments:\n{environments}packages:\n{packages}"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(text, name="old.lock", **selection):
        (tmp_path / name).write_text(text)
        return dict(read_spec(str(tmp_path / name), Selection(**selection)).values)

    return read


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pyproject.toml").write_text(PYPROJECT)
    names = ("base", "forked", "engine", "driver", "pytest", "linter", "pyyaml")
    with Index([*(wheel(name, "1") for name in names), wheel("forked", "2"), wheel("engine", "2")]) as index:
        run_uv(folder, "lock", "--default-index", index.url)
    return folder


def run_uv(folder, *words):
    command = [find_uv_bin(), *words, "--no-cache", "--no-python-downloads"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def exported_by_uv(folder, python, *options):
    lines = run_uv(folder, "export", "--frozen", "--no-hashes", "--no-header", "--no-annotate", *options).splitlines()
    versions = {"python": python}
    for requirement in map(Requirement, lines):
        if requirement.marker is None or requirement.marker.evaluate(markers(python)):
            versions[requirement.name] = str(requirement.specifier).removeprefix("==")
    return versions


@pytest.mark.parametrize("python", ["3.10", "3.12"])
@pytest.mark.parametrize("parts", [(), (("extra", "gpu"),), (("extra", "test"), ("group", "dev"))])
def test_a_uv_lock_gives_what_uv_exports_in_the_real_project(project, python, parts):
    spec = read_spec(str(project / "uv.lock"), Selection(python, tuple(LockPart(*part) for part in parts)))
    assert dict(spec.values) == exported_by_uv(project, python, *(f"--{kind}={name}" for kind, name in parts))


def test_all_takes_the_extras_that_go_together(project):
    spec = read_spec(str(project / "uv.lock"), Selection(parts=(LockPart("extra", "all"),)))
    assert dict(spec.values) == exported_by_uv(project, "3.11", "--extra=cpu", "--extra=test")
    with pytest.raises(InputError, match="cannot install these together: extra cpu, extra gpu"):
        read_spec(str(project / "uv.lock"), Selection(parts=(LockPart("extra", "cpu"), LockPart("extra", "gpu"))))


@pytest.mark.parametrize(
    ("modules", "options"),
    [
        (("pytest", "yaml", "unknown"), ["--extra=test"]),
        (("engine",), ["--extra=cpu"]),
        (("engine", "driver"), ["--extra=gpu"]),
    ],
)
def test_the_smallest_extra_that_the_scenario_needs_is_taken_and_named(project, modules, options):
    spec = read_spec(str(project / "uv.lock"), Selection(modules=modules))
    assert dict(spec.values) == exported_by_uv(project, "3.11", *options)
    assert f"taken for what the scenario needs: extra {options[0].partition('=')[2]}" in " ".join(spec.notes)


def test_an_extra_whose_packages_are_all_installed_is_not_said_to_be_left_out(tmp_path):
    lock = tmp_path / "poetry.lock"
    lock.write_text(POETRY_1.replace("[extras]\n", '[extras]\narrays = ["numpy"]\n'))
    assert "arrays" in lock.read_text()
    [note] = [note for note in read_spec(str(lock), Selection()).notes if "extras are left out" in note]
    assert "vision" in note
    assert "arrays" not in note


def test_a_copy_of_a_lock_follows_the_project_in_the_working_folder(project, read, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (tmp_path / ".python-version").write_text("# Pinned.\ncpython-3.10\n")
    assert read((project / "uv.lock").read_text(), "old/uv.lock") == exported_by_uv(project, "3.10")


def test_poetry_installs_each_group_that_is_not_optional_by_its_own_marker(read, tmp_path):
    assert read(POETRY) == {"python": "3.10", "pillow": "11.0.0", "sphinx": "7.0.0"}
    (tmp_path / "pyproject.toml").write_text("[tool.poetry.group.docs]\noptional = true\n")
    assert read(POETRY, modules=("timm",)) == {"python": "3.10", "pillow": "11.0.0", "timm": "1.0.0"}
    assert "sphinx" in read(POETRY, parts=(LockPart("group", "docs"),))


def test_poetry_1_takes_the_newest_release_that_fits_and_all_that_an_extra_needs(read):
    assert read(POETRY_1, python="3.8") == {"python": "3.8", "numpy": "1.24.4"}
    with_extra = {"python": "3.11", "numpy": "1.26.4", "timm": "1.0.0", "pyyaml": "6.0"}
    assert read(POETRY_1, parts=(LockPart("extra", "vision"),)) == with_extra


def test_poetry_1_keeps_what_another_needs_only_on_windows_if_the_project_asks_for_it(read, tmp_path):
    for_windows = "dependencies = {colorama = {markers = \"os_name == 'nt'\"}}\n"
    lock = f'[[package]]\nname = "tqdm"\nversion = "4"\n{for_windows}[[package]]\nname = "colorama"\nversion = "0.4"\n'
    assert "colorama" not in read(lock + POETRY_1)
    (tmp_path / "pyproject.toml").write_text('[tool.poetry.dependencies]\ncolorama = "^0.4"\n')
    assert read(lock + POETRY_1)["colorama"] == "0.4"


@pytest.mark.parametrize("text", [PDM, PIPFILE])
def test_pdm_and_pipenv_give_their_python_and_their_packages_for_linux(read, text):
    assert read(text) == {"python": "3.10", "numpy": "1.26.4"}


@pytest.mark.parametrize("text", [EXPLICIT, conda_lock(), pixi(), pixi().replace("\n", "  # Locked.\n")])
def test_condas_locks_give_their_files_and_not_their_constraints(read, text):
    assert read(text) == {"python": "3.10", "numpy": "1.26.4", "source": "conda"}


@pytest.mark.parametrize("text", [PIPFILE, conda_lock(), pixi()])
def test_a_category_or_an_environment_is_taken_for_the_command(read, text):
    assert read(text, modules=("pytest",))["pytest"] == "8.0.0"


def test_pixis_packages_from_pypi_need_no_hash_and_may_share_a_name_with_condas(read):
    wheel_url, conda_url = "https://files.invalid/tzdata-2024.2-py3-none-any.whl", f"{CHANNEL}/tzdata-2024b-h0_0.conda"
    text = pixi().replace("  test:", f"      - conda: {conda_url}\n      - pypi: {wheel_url}\n  test:")
    values = read(f"{text}- conda: {conda_url}\n- pypi: {wheel_url}\n  name: tzdata\n  version: '2024.2'\n")
    assert (values["tzdata"], values["from-conda"]) == ("2024.2", "numpy+python")


def test_a_lock_for_other_platforms_says_so(read):
    with pytest.raises(InputError, match="is locked for osx-arm64"):
        read(conda_lock("osx-arm64"))


def test_a_pylock_needs_no_hashes(read):
    file = '{ url = "https://index.invalid/torch-2.9.1%2Bcpu-py3-none-any.whl", hashes = {} }'
    package = f'[[packages]]\nname = "torch"\nversion = "2.9.1+cpu"\nwheels = [{file}]\n'
    assert read(f'lock-version = "1.0"\ncreated-by = "uv"\n{package}')["torch"] == "2.9.1"


def test_other_channels_markers_and_splits_are_not_asked_of_conda_forge(read):
    lines = ["_libgcc_mutex=0.1=main", "blas=1.0=mkl", "cpuonly", "numpy-base=1.26.4=py310_0", "pytorch=2.5.1"]
    values = read("dependencies:\n" + "".join(f"- {line}\n" for line in lines) + "- pip: [six==1.16.0]\n", "a.yml")
    assert values == {"torch": "2.5.1", "source": "conda", "six": "1.16.0", "from-conda": "blas+python+torch"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\ndependencies = [\n"torch==2.5.1",\n]\n'),
        ("old.txt", '[project]\nname = "a"\n# torch==2.5.1\n'),
        ("Pipfile", '[[source]]\n[packages]\ntorch = "==2.5.1"\n'),
        ("package-lock.json", '{\n"name": "a"\n}\n'),
        ("Dockerfile", "FROM a\nRUN pip install torch==2.5.1\n"),
        ("meta.yaml", "requirements:\n  run:\n    - pytorch ==2.5.1\n"),
    ],
)
def test_an_unknown_file_is_refused_by_name(read, name, text):
    with pytest.raises(InputError, match=f"{name} is not a kind of file that bisect reads"):
        read(text, name)


def test_a_list_of_requirements_may_be_called_a_lock(read):
    assert read("six==1.16.0\n", "requirements.lock") == {"six": "1.16.0"}
