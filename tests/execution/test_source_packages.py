"""Which packages are built, and for which Python, over a made-up index and builder."""

import io
import tarfile
from types import SimpleNamespace

import pytest

from torchbisect.catalog.wheels.metadata import WheelMetadata
from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.execution.building.archives import recipe_of
from torchbisect.execution.building.source_packages import SourcePackages
from torchbisect.model.combination import Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.readers.environment_spec import Spec

REQUIRES = {"outer": ("inner; python_version >= '3.13'", "never; python_version < '3'")}


def file_of(name):
    if name == "outer":
        return Wheel(name, "1.0", f"{name}-1.0-py3-none-any.whl", name)
    return Wheel(name, "1.0", f"{name}-1.0.tar.gz", name, is_archive=True)


def build(*requirements):
    """Return the Python in which each package was built, and what was said. Only `outer` has a wheel."""
    built, said = {}, []

    def offer(url, title, first, listed):
        if url == "broken":
            raise UnbuildableError("broken does not build", "build")
        built[url] = first().python

    catalog = SimpleNamespace(
        index=SimpleNamespace(
            files=lambda name: [file_of(name)],
            wheels=lambda name: (),
        ),
        metadata=lambda name, version: WheelMetadata(REQUIRES.get(name, ())),
        progress=SimpleNamespace(say=said.append),
    )
    packages = SourcePackages(SimpleNamespace(offer=offer), catalog, lambda: Combination("2.5.1", python="3.11"))
    packages.build_requirements(EnvironmentNeeds(requirements))
    return built, said


def test_a_package_that_is_marked_for_another_python_is_built_in_that_python():
    built, _ = build("plain", "old; python_version < '3.10'", "windows; sys_platform == 'win32'", "outer")
    assert built == {"plain": "3.11", "old": "3.9", "inner": "3.13"}


def test_a_failed_build_stops_the_command_only_if_every_python_needs_the_package():
    _, said = build("broken; python_version == '3.9'")
    assert said == ["broken does not build\nIt is needed with Python 3.9."]
    with pytest.raises(UnbuildableError):
        build("broken")


WHEEL_TAGS = {"outer": "py3-none-any", "two": "py2-none-any", "older": "cp39-cp39-manylinux1_x86_64"}
WHEEL_TAGS["brokenold"] = WHEEL_TAGS["older"]
NAMES_PYTHON = (("python", "3.11"),)


def build_end(names, python, must_stay, *, axes=(), error="", tried=None):
    """Return a freeze of these packages as it is after the builds, and what was built. Each has a source archive."""
    built = []

    def offer(url, title, first, listed):
        if tried is not None:
            tried.append(url)
        if url.startswith("broken"):
            raise UnbuildableError(f"{title} does not build{error}", "build")
        built.append(url)

    def wheels(name):
        return [Wheel(name, "1.0", f"{name}-1.0-{WHEEL_TAGS[name]}.whl", name)] if name in WHEEL_TAGS else []

    def files(name):
        return [*wheels(name), Wheel(name, "1.0", f"{name}-1.0.tar.gz", name, is_archive=True)]

    catalog = SimpleNamespace(
        index=SimpleNamespace(files=files, wheels=wheels),
        metadata=lambda name, version: WheelMetadata(REQUIRES.get(name, ())),
        progress=SimpleNamespace(say=lambda text: None),
    )
    builder = SimpleNamespace(offer=offer)
    packages = SourcePackages(builder, catalog, lambda: Combination("2.5.1", python=python))
    freeze = Spec((*axes, *((name, "1.0") for name in names)), from_file=True, tool="pip")
    return packages.build_end(freeze, python, must_stay), built


@pytest.mark.parametrize(("python", "expected"), [("3.9", ["two"]), ("3.13", ["older", "two", "inner"])])
def test_a_pin_or_its_dependency_is_built_if_no_wheel_serves_the_ends_python(python, expected):
    assert build_end(["older", "outer", "two"], python, ())[1] == expected


def test_a_pin_that_does_not_build_is_left_out_unless_it_must_stay():
    end, _ = build_end(["broken"], "3.11", ())
    assert (end.values, end.notes) == ((("broken", "none"),), ("broken is left out: broken 1.0 does not build",))
    end, _ = build_end(["broken"], "3.11", {"broken"})
    assert end.values == (("broken", "1.0"),)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", b"setup(setup_requires=['setuptools_scm'])"),
        ("setup.py", b"NEEDS = ('setuptools_scm',)\nsetup(setup_requires=NEEDS)"),
        ("setup.cfg", b"[options]\nsetup_requires =\n  setuptools_scm\n"),
    ],
)
def test_a_build_gets_its_setup_requires(tmp_path, name, text):
    member = tarfile.TarInfo(f"old-1.0/{name}")
    member.size = len(text)
    with tarfile.open(tmp_path / "source.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO(text))
    assert recipe_of(tmp_path / "source.tar.gz").requirements == ("pip", "wheel", "setuptools<80", "setuptools_scm")


def test_a_pin_that_must_stay_is_built_first_and_its_failure_ends_the_builds():
    tried = []
    with pytest.raises(UnbuildableError) as raised:
        build_end(["any", "brokenold", "older"], "3.11", {"brokenold"}, axes=NAMES_PYTHON, tried=tried)
    assert tried == ["brokenold"]
    assert str(raised.value).splitlines()[1:] == [
        "These have no wheel for the file's Python, and do not build: brokenold 1.0.",
        "These have none either, and were not tried: any 1.0, older 1.0.",
        "Python 3.9 has wheels for 2 of them: name it in the file, or search with --python.",
        "Give your own wheels with --find-links DIR, or take what you do not need out of the file.",
    ]


def test_the_builds_end_after_four_failures_unless_the_system_lacks_something():
    names, tried = [f"broken{number}" for number in range(6)], []
    with pytest.raises(UnbuildableError, match=r"not tried: broken4 1\.0, broken5 1\.0\."):
        build_end(names, "3.11", (), axes=NAMES_PYTHON, tried=tried)
    assert tried == names[:4]
    end, _ = build_end(names, "3.11", (), axes=NAMES_PYTHON, error=": can't find Rust compiler")
    assert dict(end.values) == dict(NAMES_PYTHON) | dict.fromkeys(names, "none")
