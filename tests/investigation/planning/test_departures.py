"""How an end's lock is compared with its file, and what is settled before that, over a made-up catalog."""

from types import SimpleNamespace

from torchbisect.catalog.builds.conda_builds import runs_on
from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.investigation.planning.conda_as_wheels import (
    drop_conda_packages_without_wheels,
    unpin_wheels_that_do_not_resolve,
)
from torchbisect.investigation.planning.departures import departures, short_note
from torchbisect.investigation.planning.wheel_python import with_python_of_their_wheels
from torchbisect.model.combination import Source
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.readers.environment_spec import Spec, WrittenPin
from torchbisect.readers.specs import read_spec

CATALOG = SimpleNamespace(
    release=lambda *args, **keywords: SimpleNamespace(pythons=("3.8", "3.9", "3.10")),
    settings=SimpleNamespace(channels=()),
    shipped=lambda release: SimpleNamespace(cuda="12.4.127"),
    index=SimpleNamespace(wheels=lambda name: [Wheel(name, "1.0", f"{name}-1.0-cp39-cp39-linux_x86_64.whl", "")]),
)


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return read_spec(str(tmp_path / name))


def test_each_pin_that_the_lock_does_not_keep_is_named_with_torchs_first(tmp_path):
    text = "attrs==23.1.0\nsix==1.16\nnvidia-cublas-cu12==12.6.4.1\ntorch==2.6.0+cu126\n"
    versions = {"six": "1.16.0", "nvidia-cublas-cu12": "12.4.5.8", "torch": "2.6.0"}
    packages = tuple(Package(name, version, Kind.WHEEL) for name, version in versions.items())
    lock = Lock("2.6.0", Source.PIP, "3.11", packages, cuda="12.6.77")
    assert departures(read(tmp_path, "freeze.txt", text), lock, CATALOG) == [
        "torch for CUDA 12.6 is the build for CUDA 12.4 under the CUDA runtime 12.6.77",
        "nvidia-cublas-cu12 12.6.4.1 is 12.4.5.8",
        "attrs 23.1.0 is left out",
    ]
    assert departures(read(tmp_path, "same.txt", "torch==2.6.0+cu124\nsix==1.16.0\n"), lock, CATALOG) == []


def test_condas_flavour_and_libraries_are_compared_too(tmp_path):
    end = read(tmp_path, "environment.yml", "dependencies: [pytorch, pytorch-cuda=12.1, mkl=2021.4.0=h06a4308_640]")
    packages = (Package("pytorch", "2.5.1", Kind.CONDA, build="cuda120_py311_3"), Package("mkl", "2024.2", Kind.CONDA))
    assert departures(end, Lock("2.5.1", Source.CONDA, "3.11", packages), CATALOG) == [
        "torch for CUDA 12.1 is the build for CUDA 12.0",
        "mkl 2021.4.0 is 2024.2",
    ]


def test_a_line_that_is_cut_short_says_where_the_rest_is():
    assert short_note("x.txt", "abcdefgh", "y.txt") == "Not as in x.txt: a, b, c, d, e, f, and 2 more, listed in y.txt."


def test_a_freeze_gets_the_python_that_its_pins_have_wheels_for(tmp_path):
    end, _ = with_python_of_their_wheels([read(tmp_path, "freeze.txt", "torch==1.11.0\nold==1.0\n"), None], CATALOG)
    assert dict(end.values)["python"] == "3.9"


def test_pips_opencv_takes_the_place_of_condas():
    values = (("opencv-python", "4.5.5.64"), ("opencv-python-headless", "4.5.2"))
    end = drop_conda_packages_without_wheels(Spec(values, conda_as_wheels=("opencv-python-headless",)), CATALOG)
    assert dict(end.values) == {"opencv-python": "4.5.5.64", "opencv-python-headless": "none"}


def test_a_change_of_source_or_flavour_and_another_channels_companion_are_departures(tmp_path):
    rows = ["mkl_fft=1.3.1=py37_0", "pyzmq=27.1.0=py312_3", "six=1.16.0=pypi_0", "torchcodec=0.7.0=cuda126_py311_0"]
    packages = (
        Package("pyzmq", "27.1.0", Kind.WHEEL),
        Package("six", "1.16.0", Kind.CONDA),
        Package("torchcodec", "0.7.0", Kind.CONDA, build="cpu_py311_0"),
    )
    end = read(tmp_path, "list.txt", "\n".join(rows))
    assert departures(end, Lock("", Source.CONDA, "3.11", packages), CATALOG) == [
        "mkl-fft 1.3.1 is left out",
        "pyzmq 27.1.0 from conda is a wheel",
        "torchcodec 0.7.0 for CUDA 12.6 is the build for the CPU",
        "six 1.16.0 from pip is conda's build",
    ]


def test_a_wheel_named_like_another_channels_companion_is_kept(tmp_path):
    end = read(tmp_path, "environment.yml", "dependencies: [python=3.9, pip: [mkl-fft==1.3.1]]")
    assert dict(end.values)["mkl-fft"] == "1.3.1"


def test_condas_build_for_the_stable_abi_runs_on_later_pythons():
    record = SimpleNamespace(build="py312hda471dd_3", needs={"_python_abi3_support": "1.*"}.get)
    assert [runs_on(record, python) for python in ("3.9", "3.12", "3.14")] == [False, True, True]


def test_a_conda_package_is_found_under_its_wheels_name(tmp_path):
    rows = ["python-installer=0.7.0=py_0", "torchtriton=2.1.0=py310", "python-six=9.0=py_0"]
    versions = {"installer": "0.7.0", "triton": "2.1.0", "six": "1.16.0"}
    packages = tuple(Package(name, version, Kind.WHEEL) for name, version in versions.items())
    lock = Lock("2.1.0", Source.PIP, "3.10", packages)
    assert sorted(departures(read(tmp_path, "list.txt", "\n".join(rows)), lock, CATALOG)) == [
        "python-installer 0.7.0 from conda is a wheel",
        "python-six 9.0 is left out",
        "torchtriton 2.1.0 from conda is a wheel",
    ]


def test_a_namesake_in_the_other_source_is_not_the_files_package(tmp_path):
    zones = Package("tzdata", "2026a", Kind.CONDA, build="h0_0", axis="python")
    wheels = (Package("tzdata", "2025.2", Kind.WHEEL), Package("yaml", "0.2.5", Kind.WHEEL))

    def found(text, *packages):
        return departures(read(tmp_path, "list.txt", text), Lock("", Source.PIP, "3.11", packages), CATALOG)

    rows = "tzdata=2025b=h0_0\npython-tzdata=2025.2=pyhd_0\nyaml=0.2.5=h0_0\n"
    assert found(rows, zones, *wheels) == [
        "python-tzdata 2025.2 from conda is a wheel",
        "tzdata 2025b is 2026a",
        "yaml 0.2.5 is left out",
    ]
    assert found("tzdata==2025.2\n", zones) == ["tzdata 2025.2 is left out"]
    assert found("python-tzdata=2025.2=pyhd_0\n", zones) == ["python-tzdata 2025.2 is left out"]


def test_what_is_added_to_a_complete_lock_is_named():
    written = (WrittenPin("setuptools", "80.0", "", False),)
    packages = (Package("numpy", "2.4.1", Kind.WHEEL), Package("setuptools", "80.0", Kind.WHEEL))
    lock = Lock("2.9.1", Source.PIP, "3.12", packages)
    assert departures(Spec((), tool="uv", as_written=written), lock, CATALOG) == ["numpy 2.4.1 is added"]
    assert departures(Spec((), tool="pip", as_written=written), lock, CATALOG) == []


def test_both_ends_let_go_of_a_conda_package_whose_wheel_does_not_resolve_unless_it_must_stay():
    def refusal_of(end):
        return "pyqt5==5.9.2 depends on sip<4.20 and you require pyqt5==5.9.2" if "pyqt5" in dict(end.values) else ""

    end = Spec((("pyqt5", "5.9.2"), ("olefile", "0.46")), conda_as_wheels=("olefile", "pyqt5"))
    good, bad = unpin_wheels_that_do_not_resolve([end, end], (), refusal_of)
    assert good.values == bad.values == (("olefile", "0.46"),)
    assert "pyqt5 5.9.2 does not resolve" in good.notes[0]
    assert unpin_wheels_that_do_not_resolve([end, None], {"pyqt5"}, refusal_of) == [end, None]
