import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbisect.model.errors import InputError
from torchbisect.readers.locks.lockfile import LockPart
from torchbisect.readers.locks.selection import Selection
from torchbisect.readers.pins import read_pins
from torchbisect.readers.specs import read_spec, unpinned_requirements

CONDA_BUILT = "packaging @ file:///croot/packaging_1720101850331/work"
DUMP = "PyTorch version: 2.5.0\nIs debug build: False\nPython version: 3.11.9\n\nVersions of relevant libraries:\n"
ENDS = {"torch": "2.5.0", "six": "1.16.0"}

NAMES_NO_PYTHON = "internal to conda, or its build names no Python, so it is left to the resolver"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "end.txt").write_text(text)
        return read_spec(str(tmp_path / "end.txt"), **options)

    return read


@pytest.mark.parametrize(
    ("line", "pins", "unpinned", "note"),
    [
        ("submodules/simple-knn", {}, (), "line 2: from a folder"),
        (CONDA_BUILT, {}, ("packaging",), "line 2 (packaging): built by conda"),
        (
            "numpy @ file:///croot/n_17/work/dist/numpy-1.26.4-cp311-cp311-linux_x86_64.whl#sha256=0",
            {"numpy": "1.26.4"},
            (),
            "file's name",
        ),
        ("a.b @ https://me:secret@example.org/a_b-1.2.tar.gz?token=secret", {"a-b": "1.2"}, (), "file's name"),
        ("./secret/a-1.2-py3-none-any.whl", {"a": "1.2"}, (), "file's name"),
        ("# Editable install with no version control (a==0.1)\n-e /home/secret/work", {}, (), "line 3 (a): from a"),
        ("numpy>=1.24", {}, ("numpy>=1.24",), "line 2 (numpy): no exact version"),
        ("numpy==1.*", {}, ("numpy==1.*",), "no exact version"),
        ("works", {}, ("works",), "no exact version"),
        ("a===1.2  # it works", {"a": "1.2"}, (), ""),
        ("a===nightly", {}, ("a",), "no single valid version"),
        ("a==1\na==2", {}, ("a",), "lines 2 (a), 3 (a): no single valid version"),
        ("a[b]==1.2", {"a": "1.2"}, ("a[b]",), ""),
        ("2to3==1.0", {"2to3": "1.0"}, (), ""),
        ("a==1.2+cu124", {"a": "1.2"}, (), "after + is not used"),
        ("a==1.2 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11", {"a": "1.2"}, (), "end.txt: hashes"),
        ('a==1.2; sys_platform == "win32"', {}, (), "line 2 (a): marked for another system"),
        ('a==1.2; sys_platform == "linux" and python_version >= "3.8"', {"a": "1.2"}, (), ""),
        ('a==1.2; python_version < "3.12"', {"a": "1.2", "python": "3.11"}, (), "3.11 is taken"),
        ("nvidia-cutlass-dsl==4.2.1", {"nvidia-cutlass-dsl": "4.2.1"}, (), ""),
        ("nvidia-cublas-cu12==12.4.5.8", {}, (), "left to torch's build"),
        ("--index-url https://me:secret@example.org", {}, (), "line 2: an installer's option"),
        ("this one works:", {}, (), "line 2: not read as a package"),
    ],
)
def test_a_line_is_used_or_named_and_never_hides_the_next(read, line, pins, unpinned, note):
    spec = read(f"torch==2.5.0\n{line}\nsix==1.16.0\n")
    assert (dict(spec.values), spec.unpinned) == (ENDS | pins, unpinned)
    assert len(spec.notes) == bool(note)
    assert note in "".join(spec.notes)
    assert "secret" not in repr(spec)


def test_markers_follow_the_python_where_it_is_known(read):
    text = 'torch==2.5.0\nnumpy==1.24.4; python_version < "3.11"\nnumpy==2.1.0; python_version >= "3.11"\n'
    assert dict(read(text, selection=Selection("3.10")).values)["numpy"] == "1.24.4"
    assert dict(read(f"{text}python==3.12\n").values)["numpy"] == "2.1.0"


def test_a_universal_export_is_read_under_one_python(read):
    spec = read("torch==2.5.1 ; python_full_version < '3.10'\ntorch==2.6.0 ; python_full_version >= '3.10'\n")
    assert dict(spec.values) == {"torch": "2.6.0", "python": "3.11"}
    assert "3.11 is taken" in spec.notes[0]


def test_poetrys_export_is_read_under_a_python_that_its_markers_allow(read):
    spec = read('torch==2.5.1 ; python_version >= "3.12"\nsix==1.16.0 ; python_version >= "3.13"\n')
    assert dict(spec.values) == {"torch": "2.5.1", "python": "3.12"}


def test_a_patch_release_of_python_that_a_line_asks_for_is_kept(read):
    assert dict(read("python==3.13.8\nsix==1.16.0\n").values)["python"] == "3.13.8"


def test_included_files_are_read_once(read, tmp_path):
    (tmp_path / "base.txt").write_text("six==1.16.0\nnumpy\n-r end.txt\n")
    spec = read("-r base.txt\ntorch==2.5.0\n")
    assert dict(spec.values) == ENDS
    assert spec.notes[0].startswith("base.txt, line 2 (numpy)")
    with pytest.raises(InputError, match=r"absent\.txt does not exist"):
        read("-r absent.txt\ntorch==2.5.0\n")


def test_pip_list_gives_its_longest_name_too_and_names_an_editable(read):
    spec = read(
        "Package           Version Editable project location\n----------------- ------- ---\n"
        "mine              0.1     /home/me/work\nsix               1.16.0\ntorch             2.5.0\n"
        "typing_extensions 4.12.2\n"
    )
    assert (dict(spec.values), spec.unknown) == (ENDS | {"typing-extensions": "4.12.2"}, ("mine",))


@pytest.mark.parametrize("between", ["   ", "="])
def test_conda_list_gives_python_packages_and_names_the_others(read, between):
    rows = [
        "blas 1.0 mkl",
        "python 3.11.9 h955ad1f_0",
        "pytorch 2.3.1 py3.11_cuda12.1_cudnn8.9.2_0",
        "six 1.16.0 pyhd3eb1b0_1",
        "torchvision 0.18.1 cuda121py311h_0",
    ]
    spec = read("# Name  Version  Build  Channel\n" + "\n".join(rows).replace(" ", between))
    axes = {"torch": "2.3.1", "source": "conda", "cuda": "12.1", "cudnn": "8.9.2", "python": "3.11"}
    assert dict(spec.values) == axes | {"six": "1.16.0", "torchvision": "0.18.1"}
    assert spec.notes == (f"end.txt, line 2 (blas): {NAMES_NO_PYTHON}.",)


def test_an_address_in_a_report_is_not_prose(read):
    spec = read(f"It crashes on import.\nWhat can I do?\n\ntorch==2.5.0\n{CONDA_BUILT}\nsix==1.16.0\n")
    assert (dict(spec.values), spec.unpinned, spec.partial) == (ENDS, ("packaging",), True)


def test_a_sentence_and_an_error_code_are_a_report(read):
    assert read("I use torch 1.4.0, and it quits with\nCUDNN_STATUS_EXECUTION_FAILED\n").values == (("torch", "1.4.0"),)


def test_collect_env_names_what_it_cannot_use(read):
    spec = read(f"{DUMP}[pip3] six==1.16.0\n[conda] mkl  2023.1.0  h213fc3f_46344\n")
    assert dict(spec.values) == ENDS | {"python": "3.11"}
    assert spec.notes == (f"end.txt, line 7 (mkl): {NAMES_NO_PYTHON}.",)


def test_a_package_of_unknown_version_is_installed_but_an_absent_one_is_not(read):
    good = read("torch==2.4.1\na==1\nb==1\n")
    bad = read(f"torch==2.5.0\n{CONDA_BUILT}\na @ git+https://example.org/a\nmine @ file:///home/me/mine\n")
    assert unpinned_requirements(good, bad) == unpinned_requirements(bad, good) == ("packaging", "a")
    assert unpinned_requirements(good, read(DUMP)) == ("a", "b")


WORDS = [
    "torch",
    "a",
    "==",
    "1.2",
    " @ ",
    "file:///",
    "work",
    ";",
    "os_name",
    "~=",
    "'x'",
    "\n",
    " ",
    "-e ",
    ".whl",
    "\\",
]


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("a @ https://example.org/archive/other-1.2.tar.gz", "https://example.org/archive/other-1.2.tar.gz"),
        ("a @ git+https://example.org/a.git@v1.2", "git+https://example.org/a.git@v1.2"),
        ("-e git+https://example.org/a.git@0a1b#egg=a", "git+https://example.org/a.git@0a1b#egg=a"),
        ("git+https://example.org/team/a.git@v1", "git+https://example.org/team/a.git@v1"),
    ],
)
def test_an_archive_or_a_commit_is_kept_to_be_built(read, line, address):
    spec = read(f"torch==2.5.0\n{line}\nsix==1.16.0\n")
    assert (dict(spec.values), spec.origins, spec.notes) == (ENDS, (("a", address),), ())


@given(st.lists(st.sampled_from(WORDS)).map("".join))
def test_any_lines_give_only_whole_values(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "end.txt"
    pins = read_pins(path, lambda asked: f"{text}\n\nsix==1.16.0\n" if asked == path else "", None)
    assert all(name and value for name, value in pins.values)
    assert pins.partial or ("six", "1.16.0") in pins.values


@pytest.mark.parametrize(("torch", "python"), [("2.5.0", "3.11"), ("1.12.1+cu113", "3.10"), ("1.7.0", "3.8")])
def test_a_pin_for_some_pythons_is_decided_under_a_python_that_the_lists_torch_has(read, torch, python):
    values = dict(read(f'torch=={torch}\naudioop-lts==0.2.1 ; python_full_version >= "3.13"\n').values)
    assert values["python"] == python
    assert "audioop-lts" not in values


@pytest.mark.parametrize(
    ("wheels", "python"),
    [
        (["cp39-cp39-manylinux1_x86_64", "cp38-cp38-manylinux1_x86_64", "cp311-cp311-win_amd64"], "3.9"),
        (["cp39-cp39-manylinux1_x86_64", "cp311-cp311-manylinux1_x86_64"], "3.11"),
        (["cp39-cp39-manylinux1_x86_64", "py3-none-any"], "3.11"),
        (["cp39-abi3-manylinux1_x86_64"], "3.11"),
    ],
)
def test_a_locks_python_is_guessed_among_those_that_it_has_wheels_for(read, wheels, python):
    files = ", ".join(f'{{file = "fast_lib-1.0-{tags}.whl"}}' for tags in wheels)
    package = f'[[package]]\nname = "fast-lib"\nversion = "1.0"\nfiles = [{files}]\n'
    spec = read(f'{package}[metadata]\ncontent-hash = "0"\npython-versions = "^3.8"\n')
    assert dict(spec.values)["python"] == python


def test_beside_pips_torch_condas_packages_get_their_names_on_pypi(read):
    rows = "matplotlib-base=3.9.2=py311h0_0\nbrotli=1.0.9=h0_0\nbrotli-python=1.1.0=py311h0_0\ntorch=2.5.0=pypi_0\n"
    assert dict(read(rows).values) == {"torch": "2.5.0", "source": "pip", "matplotlib": "3.9.2", "brotli": "1.1.0"}


def test_the_index_of_nvidias_libraries_need_not_be_open_where_torch_brings_them(read):
    source = 'source = { type = "legacy", url = "https://index.invalid/simple" }'
    library = f'[[package]]\nname = "nvidia-cublas-cu12"\nversion = "12.4.5.8"\n{source}\n'
    torch = '[[package]]\nname = "torch"\nversion = "2.5.0"\n'
    assert read(f'{torch}{library}[metadata]\ncontent-hash = "0"\n').providers == ()
    assert len(read(f'{library}[metadata]\ncontent-hash = "0"\n').providers) == 1


def test_poetry_1_installs_no_optional_group_and_nothing_that_the_project_needs_elsewhere(read, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.poetry.dependencies]\nsix = "*"\npywin32 = { version = "*", platform = "win32" }\n'
        'tomli = { version = "*", python = "<3.11" }\n'
        '[tool.poetry.group.docs]\noptional = true\ndependencies = { sphinx = "*", six = "*" }\n'
    )
    packages = [f'[[package]]\nname = "{name}"\nversion = "1"\n' for name in ("six", "pywin32", "tomli", "babel")]
    sphinx = '[[package]]\nname = "sphinx"\nversion = "1"\ndependencies = { babel = "*" }\n'
    lock = "".join([*packages, sphinx, '[metadata]\ncontent-hash = "0"\n'])
    assert dict(read(lock).values).keys() == {"python", "six"}
    with_docs = read(lock, selection=Selection(python="3.10", parts=(LockPart("group", "docs"),)))
    assert dict(with_docs.values).keys() == {"python", "six", "tomli", "sphinx", "babel"}


def test_requirements_without_versions_are_a_list_whose_comments_say_nothing(read):
    spec = read("numpy\ntorch\n# python==3.9.*\n")
    assert (spec.values, spec.unpinned) == ((("torch", "all"),), ("numpy",))


def test_the_marker_after_a_bare_address_chooses_between_wheels(read):
    windows = 'https://files.invalid/fast-1.0-cp311-cp311-win_amd64.whl ; sys_platform == "win32"'
    linux = 'https://files.invalid/fast-2.0-cp311-cp311-linux_x86_64.whl ; sys_platform == "linux"'
    assert read(f"{windows}\n{linux}\n").values == (("fast", "2.0"),)


def test_a_freezes_package_that_conda_built_is_not_trusted_to_be_on_an_index(read):
    assert read(f"six==1.16.0\n{CONDA_BUILT}\n").conda_as_wheels == ("packaging",)


def test_a_bound_with_a_local_part_keeps_its_package(read):
    spec = read("torch~=1.10.0+cu113\ntorchvision>=0.11.1+cu113\nsix==1.16.0\n")
    assert (dict(spec.values)["torch"], spec.unpinned) == ("~=1.10.0", ("torchvision>=0.11.1",))
