import subprocess

import pytest

from locking import age
from standins.index import Index
from standins.packages import wheel
from torchbisect.catalog.wheels import uv
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import EnvironmentNeeds, Kind

NOTHING = EnvironmentNeeds()
BASE = Combination("2.5.1")


@pytest.fixture(scope="module")
def library_index():
    with Index() as index:
        index.add(
            wheel("library", "1.0", requires=["six", "numpy"], date="2022-01-01"),
            wheel("library", "2.0", requires=["six", "numpy>=2.2", "torch>=2.3"], date="2025-02-01"),
            wheel("models", "1.0", requires=["torchvision"], date="2025-02-01"),
        )
        yield index


def versions(lock, *names):
    return tuple(map(lock.version, names))


def test_torchs_dependencies_are_those_of_its_date_on_one_python(resolver):
    old, new = (resolver.lock(Combination(torch), NOTHING) for torch in ("2.1.0", "2.5.1"))
    assert versions(old, "numpy", "setuptools") == ("1.26.0", "68.2.2")
    assert versions(new, "numpy", "setuptools") == ("2.1.0", "75.1.0")
    assert (new.python, new.cuda, new.cudnn) == ("3.11", "12.4.127", "9.1.0.70")
    pythons = [[one for one in lock.packages if one.kind is Kind.CONDA] for lock in (old, new)]
    assert pythons[0] == pythons[1]
    assert {one.axis for one in pythons[0]} == {"python"}
    assert {one.axis for one in new.packages if one.nvidia} == {"cuda", "cudnn"}


def test_only_a_dependency_with_no_wheel_of_that_date_is_taken_later(open_resolver, own_index):
    own_index.add(
        wheel("torch", "2.1.3", requires=["future"], date="2023-12-20"), wheel("future", "1.0", date="2025-06-01")
    )
    lock = open_resolver(own_index).lock(Combination("2.1.3"), NOTHING)
    assert versions(lock, "future", "numpy") == ("1.0", "1.26.0")
    assert "newest future" in lock.notes[0]


def test_an_index_without_dates_still_keeps_numpy_2_from_old_torch(open_resolver, own_index):
    own_index.json = False
    lock = open_resolver(own_index).lock(Combination("2.1.0"), NOTHING)
    assert lock.version("numpy") == "1.26.4"
    assert "at their newest" in lock.notes[0]


def test_the_users_packages_are_held_and_never_silently_downgraded(open_resolver, library_index):
    resolver = open_resolver(library_index)
    needs = resolver.hold(BASE, EnvironmentNeeds(("library",)))
    assert needs.held == (("library", "2.0"), ("numpy", "2.2.0"), ("six", "1.17.0"))
    assert versions(resolver.lock(Combination("2.3.0"), needs), "library", "numpy") == ("2.0", "2.2.0")
    with pytest.raises(UnbuildableError, match="library") as caught:
        resolver.lock(Combination("2.1.0"), needs)
    assert caught.value.rule == "conflict"
    dated = resolver.lock(Combination("2.1.0", dated=True), needs)
    assert versions(dated, "library", "six", "numpy") == ("1.0", "1.16.0", "1.26.0")


def test_what_cannot_go_with_a_release_is_refused_without_running_uv(open_resolver, own_index, monkeypatch):
    own_index.add(
        wheel("picky", "2.0", requires=["torch>=2.3"], date="2024-05-01"),
        wheel("native", "1.0.0", tag="cp310-cp310-manylinux2014_x86_64"),
    )
    resolver = open_resolver(own_index)
    needs = resolver.hold(BASE, EnvironmentNeeds(("picky",)))
    monkeypatch.setattr(uv, "_run_uv", lambda *_: pytest.fail("uv was run"))
    with pytest.raises(UnbuildableError, match=r"picky 2\.0 needs torch>=2\.3"):
        resolver.lock(Combination("2.1.0"), needs)
    for torch in ("2.4.1", ""):
        with pytest.raises(UnbuildableError, match=r"no wheel of native 1\.0\.0 for Python 3\.11"):
            resolver.lock(Combination(torch, python="3.11").at("native", "1.0.0"), NOTHING)


def test_torchvision_follows_torch_whatever_a_requirements_file_says(open_resolver, library_index):
    resolver = open_resolver(library_index)
    for requirements in (("models",), ("torch==2.5.1", "torchvision==0.20.1", "numpy")):
        needs = resolver.hold(BASE, EnvironmentNeeds(requirements))
        assert versions(resolver.lock(Combination("2.1.0"), needs), "torchvision", "numpy") == ("0.16.0", "1.26.0")


def test_a_pin_overrules_is_never_dated_and_installs(open_resolver, library_index):
    resolver = open_resolver(library_index)
    pinned = Combination("2.1.0", packages=(("numpy", "2.2"), ("six", "1.15.0")))
    assert versions(resolver.lock(pinned, NOTHING), "numpy", "six") == ("2.2.0", "1.15.0")
    against = BASE.at("numpy", "1.24.4").at("six", ABSENT)
    lock = resolver.lock(against, EnvironmentNeeds(("library",)))
    assert versions(lock, "library", "numpy", "six") == ("2.0", "1.24.4", None)


def test_values_that_change_nothing_give_the_same_lock(open_resolver, library_index):
    resolver = open_resolver(library_index)
    needs = resolver.hold(BASE, EnvironmentNeeds(("library",)))
    plain = resolver.lock(BASE, needs)
    wheels = tuple((one.name, one.version) for one in plain.packages if one.kind is Kind.WHEEL and one.name != "torch")
    for same in (
        Combination("2.5.1", cuda=plain.cuda, cudnn=plain.cudnn, python=plain.python, packages=wheels),
        Combination("2.5.1", cuda="12.4", cudnn="9.1").at("nothing-such", ABSENT),
    ):
        assert resolver.lock(same, needs).id == plain.id


def test_a_swap_changes_one_wheel_and_says_so(resolver):
    plain = set(resolver.lock(BASE, NOTHING).packages)
    for axis, value, exact in (("cudnn", "9.5", "9.5.1.17"), ("cuda", "12.1", "12.1.105")):
        lock = resolver.lock(BASE.at(axis, value), NOTHING)
        assert [(one.axis, one.version) for one in set(lock.packages) - plain] == [(axis, exact)]
        assert (getattr(lock, axis), len(lock.packages)) == (exact, len(plain))
        assert f"{exact} is swapped in" in lock.notes[0]
    assert resolver.lock(BASE.at("nvidia-cudnn-cu12", "9.3.0.75"), NOTHING).cudnn == "9.3.0.75"


@pytest.mark.parametrize(
    ("combination", "gpu", "rule"),
    [
        (Combination("1.12.1", cudnn="8.9"), None, "static-cudnn"),
        (Combination("1.12.1", cuda="10.1"), None, "static-cuda"),
        (BASE.at("cudnn", "8.9.7"), None, "major"),
        (BASE.at("cuda", "11.8"), None, "major"),
        (Combination("2.1.0+cu118", cudnn="9.1"), None, "major"),
        (BASE.at("cudnn", "9.99"), None, "missing"),
        (BASE.at("python", "3.9"), None, "missing"),
        (Combination("2.5.1+cpu", cuda="12.4"), None, "missing"),
        (BASE.at("nothing-such", "1.0.0"), None, "missing"),
        (BASE, Gpu("T4", "7.5", "470.82.01"), "driver"),
        (Combination("1.12.1"), Gpu("A100", "8.0", "570.26"), "architecture"),
    ],
)
def test_what_cannot_be_combined_is_refused_with_its_rule(resolver, combination, gpu, rule):
    with pytest.raises(UnbuildableError) as caught:
        resolver.lock(combination, NOTHING, gpu)
    assert caught.value.rule == rule


def test_a_cuda_value_selects_the_build_made_for_it_when_pytorchs_index_is_open(open_resolver):
    resolver = open_resolver(indexes=("pytorch",))
    lock = resolver.lock(Combination("2.1.0", cuda="11.8"), NOTHING)
    assert (lock.torch, lock.cuda, lock.version("numpy")) == ("2.1.0+cu118", "11.8", "1.26.0")
    assert "selects the build made for it" in lock.notes[0]
    assert resolver.lock(Combination("2.1.0", cuda="12.1"), NOTHING).torch == "2.1.0"


def test_a_nightly_is_dated_by_its_name_and_can_be_located(open_catalog, resolver):
    lock = resolver.lock(Combination("2.8.0.dev20250402+cu126"), NOTHING)
    assert (lock.cudnn, lock.notes) == ("9.5.1.17", ())
    [torch] = [one for one in lock.packages if one.axis == "torch"]
    assert "/whl/nightly/cu126/" in open_catalog().locate(torch)


def test_a_bundled_cudnn_is_swapped_by_adding_its_wheel(open_resolver, own_index):
    own_index.add(wheel("nvidia-cudnn-cu11", "8.9.6.50"))
    lock = open_resolver(own_index).lock(Combination("2.1.0+cu118", cudnn="8.9"), NOTHING)
    assert [(one.name, one.version) for one in lock.packages if one.axis == "cudnn"] == [
        ("nvidia-cudnn-cu11", "8.9.6.50")
    ]


def test_a_cached_lock_needs_no_network_and_no_process(open_resolver, own_index, monkeypatch):
    assert open_resolver(own_index).cached(BASE, NOTHING) is None
    lock = open_resolver(own_index).lock(BASE, NOTHING)
    own_index.requests.clear()
    monkeypatch.delattr(subprocess, "Popen")
    assert open_resolver(own_index).lock(BASE, NOTHING) == lock == open_resolver(own_index).cached(BASE, NOTHING)
    assert own_index.requests == []


def test_undated_packages_are_resolved_again_after_a_day(open_resolver, own_index, tmp_path):
    def six():
        return open_resolver(own_index, tmp_path).hold(BASE, EnvironmentNeeds(("six",))).held[0][1]

    six()
    own_index.add(wheel("six", "1.18.0", date="2026-01-01"))
    assert six() == "1.17.0"
    age(tmp_path, 2)
    assert six() == "1.18.0"


def test_a_change_in_a_folder_of_wheels_is_seen_at_once(open_resolver, tmp_path):
    folder = tmp_path / "whée, ls"
    folder.mkdir()
    for source in ("one = 1", "two = 22"):
        built = wheel("mine", "1.0", {"mine.py": source})
        (folder / built.filename).write_bytes(built.data)
        lock = open_resolver(find_links=(str(folder),)).lock(BASE, EnvironmentNeeds(("mine",)))
        assert [one.sha256 for one in lock.packages if one.name == "mine"] == [built.sha256]


def test_a_source_distribution_is_never_built(open_resolver, tmp_path):
    (tmp_path / "mine-1.0.tar.gz").write_bytes(b"")
    with pytest.raises(UnbuildableError, match="no usable wheels"):
        open_resolver(find_links=(str(tmp_path),)).lock(BASE, EnvironmentNeeds(("mine",)))
    with pytest.raises(InputError, match="by its address"):
        open_resolver().lock(BASE, EnvironmentNeeds((f"mine @ {tmp_path.as_uri()}",)))


def test_a_checkouts_dependencies_are_locked_and_its_limits_kept(open_resolver, own_index, tmp_path):
    own_index.add(wheel("pip", "25.0"), wheel("wheel", "0.45.1"))
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nrequires-python = ">=3.12"\ndependencies = ["torch>=2.4", "six"]\n'
    )
    resolver, needs = open_resolver(own_index), EnvironmentNeeds(checkout=str(tmp_path))
    lock = resolver.lock(BASE, needs)
    assert (lock.python, *versions(lock, "six", "pip", "mine")) == ("3.12", "1.17.0", "25.0", None)
    for excluded in (Combination("2.3.1"), BASE.at("python", "3.11")):
        with pytest.raises(UnbuildableError, match="mine needs") as caught:
            resolver.lock(excluded, needs)
        assert caught.value.rule == "metadata"


def test_torchs_dated_dependencies_do_not_drag_back_what_the_users_packages_need(open_resolver, own_index):
    own_index.add(
        wheel("top", "1.0", requires=["under"]),
        wheel("under", "1.0", requires=["setuptools"]),
        wheel("under", "2.0", requires=["setuptools>=75"]),
    )
    resolver = open_resolver(own_index)
    needs = resolver.hold(Combination("2.3.0"), EnvironmentNeeds(("top",)))
    assert versions(resolver.lock(Combination("2.1.0"), needs), "under", "numpy") == ("2.0", "1.26.0")


def test_combinations_that_differ_only_in_a_swap_are_resolved_once(open_resolver, own_index):
    resolver, needs = open_resolver(own_index), EnvironmentNeeds(("six",))
    resolver.lock(BASE.at("cudnn", "9.3"), needs)
    own_index.requests.clear()
    assert versions(resolver.lock(BASE.at("cudnn", "9.4"), needs), "six", "nvidia-cudnn-cu12") == ("1.17.0", "9.4.0.58")
    assert own_index.requests == []


@pytest.mark.parametrize(("pinned", "asked"), [("agent", "tables"), ("tables", "agent")])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_dated_package_goes_with_the_pin_that_it_is_tied_to(open_resolver, own_index, pinned, asked, version):
    for release, day in (("1.0", "2023-01-01"), ("2.0", "2024-06-01"), ("3.0", "2025-06-01")):
        own_index.add(wheel("tables", release, date=day), wheel("other", release, date=day))
        own_index.add(wheel("agent", release, requires=[f"tables>={release}"], date=day))
    combination = Combination("2.5.1", dated=True).at(pinned, version)
    lock = open_resolver(own_index).lock(combination, EnvironmentNeeds((asked, "other")))
    assert versions(lock, asked, "other") == (version, "2.0")


@pytest.mark.parametrize("torch", ["2.1.0", ""])
def test_an_exact_requirement_does_not_move_the_date_of_the_rest(open_resolver, own_index, torch):
    own_index.add(wheel("old", "1.0", date="2023-10-01"), wheel("under", "1.0", date="2023-01-01"))
    own_index.add(wheel("top", "1.0", date="2023-01-01"), wheel("under", "2.0", date="2025-05-01"))
    own_index.add(wheel("top", "2.0", requires=["under"], date="2025-06-01"))
    combination = Combination(torch, dated=True).at("old", "1.0")
    lock = open_resolver(own_index).lock(combination, EnvironmentNeeds(("top==2.0",)))
    assert versions(lock, "top", "under") == ("2.0", "1.0")
