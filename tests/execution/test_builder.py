"""Which tools a failed build is tried again with, what its error quotes, and which kept wheels are used."""

import io
import tarfile
import zipfile
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest

from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.execution.building.archives import Recipe, download, recipe_of
from torchbisect.execution.building.builder import Builder
from torchbisect.execution.building.older_tools import is_lack_of_the_system, older_tools
from torchbisect.execution.building.repacking import repack
from torchbisect.model.archive_names import identify_archive
from torchbisect.model.combination import Combination, Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Lock
from torchbisect.readers.requirements import is_buildable
from torchbisect.runtimes.replies import Report

YEARS = {"pip": {"21.2": 2021, "23.0": 2023, "25.0": 2025}, "cython": {"0.29": 2021, "3.0": 2024}}


def wheels(name):
    return [
        Wheel(name, version, f"{name}-{version}-py3-none-any.whl", "", uploaded=datetime(year, 2, 1, tzinfo=UTC))
        for version, year in YEARS.get(name, {}).items()
    ]


@pytest.mark.parametrize(("python", "pip"), [("3.8.20", "pip<=21.2"), ("3.11.9", "pip<=23.0")])
def test_a_second_try_has_the_tools_of_the_archives_day_that_run_on_its_python(python, pip):
    recipe = Recipe(("pip", "Cython"), compiles=True, uses_torch=False)
    tries = older_tools(recipe, datetime(2021, 10, 6, tzinfo=UTC), python, SimpleNamespace(wheels=wheels))
    assert list(tries) == [("pip", "Cython", pip, "Cython<=0.29")]


def test_an_archive_without_a_date_gets_the_old_tools_where_they_run():
    recipe = Recipe(("setuptools<80",), compiles=False, uses_torch=False)
    assert list(older_tools(recipe, None, "3.11.9", None)) == [
        ("setuptools<80", "setuptools<58", "wheel<0.38", "pip<23.1")
    ]
    assert list(older_tools(recipe, None, "3.12.1", None)) == []


@pytest.mark.parametrize("cause", ["error in gym setup command: 'extras_require' must be a dictionary", "No CUDA here"])
def test_a_failed_build_is_quoted_by_its_cause(cause):
    stderr = f"error: subprocess-exited-with-error\n  {cause}\n  [end of output]\nhint: See above for details.\n"
    stdout = "Preparing metadata (setup.py): finished with status 'error'\n"
    report = SimpleNamespace(stderr=SimpleNamespace(text=stderr), stdout=SimpleNamespace(text=stdout))
    assert Report.build_error.fget(report) == cause


def offer(tmp_path, comes_out, listed_as):
    """Offer one archive from a store in `tmp_path`, where a build gives the version `comes_out`."""
    archive = tmp_path / "old.tar.gz"
    if not archive.exists():
        with tarfile.open(archive, "w:gz") as tarred:
            tarred.addfile(tarfile.TarInfo("old/setup.py"), io.BytesIO())

    def build(environment, source, variables, output, compiles):
        output.mkdir()
        with zipfile.ZipFile(output / f"old-{comes_out}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"old-{comes_out}.dist-info/METADATA", f"Name: old\nVersion: {comes_out}\n")
        return SimpleNamespace(exit_code=0)

    progress = SimpleNamespace(say=lambda text: None, doing=nullcontext)
    builder = Builder(
        SimpleNamespace(index=None, progress=progress, offer=lambda folder: None),
        SimpleNamespace(lock=lambda combination, needs: Lock("", Source.PIP, "3.11", ())),
        SimpleNamespace(root=tmp_path, use=lambda lock, finish: nullcontext("environment")),
        lambda: SimpleNamespace(build=build, finish=None),
        nvidia=True,
    )
    listed = listed_as and Wheel("old", listed_as, archive.name, archive.as_uri(), is_archive=True)
    return builder.offer(archive.as_uri(), "old", lambda: Combination("", python="3.11"), listed).version


def test_a_kept_wheel_is_built_again_only_if_its_version_is_not_its_archives(tmp_path):
    assert offer(tmp_path, "0.0.0", None) == "0.0.0"
    assert offer(tmp_path, "3.2.6", "3.2.6") == "3.2.6"
    assert offer(tmp_path, "9", "3.2.6") == "3.2.6"


def test_a_build_that_gives_another_version_has_failed(tmp_path):
    with pytest.raises(UnbuildableError, match=r"the wheel that comes out is old-0\.0\.0"):
        offer(tmp_path, "0.0.0", "3.2.6")


def test_a_bound_that_only_old_tools_take_is_mended(tmp_path):
    built = tmp_path / "gym-0.21.0-py3-none-any.whl"
    metadata = "Version: 0.21.0\nRequires-Dist: opencv-python (>=3.) ; extra == 'all'\nRequires-Dist: six (==1.*)\n"
    with zipfile.ZipFile(built, "w") as wheel:
        wheel.writestr("gym-0.21.0.dist-info/METADATA", metadata)
    (tmp_path / "kept").mkdir()
    with zipfile.ZipFile(repack(built, tmp_path / "kept", "")) as wheel:
        assert wheel.read("gym-0.21.0.dist-info/METADATA").decode() == metadata.replace(">=3.", ">=3")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("_configtest.c:2:10: fatal error: mpi.h: No such file or directory", True),
        ("error: command 'gfortran' failed: No such file or directory", True),
        ("a.c:1:10: fatal error: numpy/noprefix.h: No such file or directory", False),
        ("error in old setup command: use_2to3 is invalid.", False),
    ],
)
def test_older_tools_are_no_help_where_the_system_lacks_something(error, expected):
    assert is_lack_of_the_system(error) is expected


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("pymdptoolbox-4.0-b3.zip", ("pymdptoolbox", "4.0b3")),
        ("Old_Kit-1.0-1.tar.gz", ("old-kit", "1.0.post1")),
        ("kit-2-1.0.tar.gz", ("kit-2", "1.0")),
        ("kit-2024.tar.gz", ("kit", "2024")),
        ("kit-1.0.linux-x86_64.tar.gz", None),
    ],
)
def test_an_archive_is_known_by_an_irregular_name(filename, expected):
    assert identify_archive(filename) == expected


@pytest.mark.parametrize(
    ("ending", "mode"), [(".tgz", "w:gz"), (".tar.bz2", "w:bz2"), (".tbz", "w:bz2"), (".tar.xz", "w:xz"), (".tar", "w")]
)
def test_an_archive_keeps_the_ending_by_which_pip_unpacks_it(tmp_path, ending, mode):
    archive = tmp_path / f"old-kit-1.0{ending}"
    with tarfile.open(archive, mode) as tarred:
        tarred.addfile(tarfile.TarInfo("old/fast.c"), io.BytesIO())
    assert identify_archive(archive.name) == ("old-kit", "1.0")
    assert is_buildable(archive.as_uri())
    download(None, archive.as_uri(), "", tmp_path)
    assert recipe_of(tmp_path / f"source{ending}").compiles


def test_a_build_that_failed_is_not_tried_again_for_the_other_end(tmp_path):
    with tarfile.open(tmp_path / "old.tar.gz", "w:gz") as tarred:
        tarred.addfile(tarfile.TarInfo("old/setup.py"), io.BytesIO())
    pythons = []

    def build(environment, source, variables, output, compiles):
        pythons.append(environment)
        return SimpleNamespace(exit_code=1, build_error="no luck")

    progress = SimpleNamespace(say=lambda text: None, doing=nullcontext)
    builder = Builder(
        SimpleNamespace(index=None, progress=progress),
        SimpleNamespace(lock=lambda combination, needs: Lock("", Source.PIP, combination.python, ())),
        SimpleNamespace(root=tmp_path, use=lambda lock, finish: nullcontext(lock.python)),
        lambda: SimpleNamespace(build=build, finish=None),
        nvidia=True,
    )
    for python in ("3.12", "3.12", "3.13"):
        with pytest.raises(UnbuildableError, match="no luck"):
            builder.offer((tmp_path / "old.tar.gz").as_uri(), "old", partial(Combination, "", python=python))
    assert pythons == ["3.12", "3.13"]
