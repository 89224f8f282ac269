"""The lines that options lead to, on stand-in builds."""

import pytest

from locking import no_settings, open_catalog, shared  # noqa: F401
from standins.packages import wheel
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.investigation.planning.planner import Planner
from torchbisect.investigation.planning.scope import Scope
from torchbisect.model.errors import InputError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.plans import Omission
from torchbisect.readers.specs import read_spec

UNEVEN = ["1", "1.0.1", "1.1", "1.1.post1", "1.1.1", "1.2+local", "1.3"]


@pytest.fixture
def plan(open_catalog, own_index, tmp_path):  # noqa: F811
    for version in ("2.0.1", "9.0.0", "9.1.0"):
        own_index.add(wheel("torch", version, tag="py3-none-manylinux_2_28_x86_64", date="2026-01-01"))
    for version, python in (("0.4.0", None), ("0.9.0", ">=3.12"), ("0.9.1", ">=3.12"), ("0.9.2", ">=3.12")):
        own_index.add(wheel("late", version, python=python))
    own_index.add(*(wheel("uneven", version) for version in UNEVEN))
    own_index.add(wheel("gappy", "1.0"), wheel("gappy", "1.1", yanked=True), wheel("gappy", "1.2", python=">=3.13"))
    own_index.add(wheel("gappy", "1.3rc1"), wheel("gappy", "1.3"), wheel("gappy", "1.4"))
    catalog = open_catalog(own_index, cache=tmp_path)

    def planner(good=None, bad=None, requirements=(), sources=(), uses_dynamo=False, **ranges):
        scope = Scope(
            ranges, sources, good=good and read_spec(good), bad=bad and read_spec(bad), uses_dynamo=uses_dynamo
        )
        return Planner(
            scope, catalog, Resolver(catalog, tmp_path), scope.completed(EnvironmentNeeds(requirements)), fix=True
        )

    return planner


def values(line):
    return [candidate.value(line.axis) for candidate in line.candidates]


def test_hints_are_placed_and_do_not_limit_the_line(plan):
    line = plan("2.3.0", "2.5.0").first()
    assert (values(line)[line.good], values(line)[line.bad]) == ("2.3.0", "2.5.0")
    assert 0 < line.good < line.bad < len(line.candidates) - 1


def test_a_range_limits_the_line_but_keeps_a_hint_outside_it(plan):
    assert values(plan("2.2.0", torch="2.4.0..2.5.0").first()) == ["2.2.0", "2.4.0", "2.4.1", "2.5.0"]


def test_ends_that_differ_in_several_ways_are_a_line_of_two(plan):
    line = plan("torch=2.4.1,six=1.15.0", "torch=2.5.0,six=1.17.0").first()
    assert (line.axis, [end.value("six") for end in line.candidates]) == ("", ["1.15.0", "1.17.0"])


def test_with_one_torch_the_open_axis_is_searched(plan):
    line = plan(torch="2.2.2", numpy="1.26.4,2.0.0").first()
    assert (line.axis, values(line)) == ("numpy", ["1.26.4", "2.0.0"])


def test_other_open_axes_are_kept_for_a_line_without_a_boundary(plan):
    planner = plan(torch="2.4.0,2.4.1", numpy="1.26.4,2.0.0")
    first = planner.first()
    assert [line.axis for line in planner.further(first, first.candidates[-1], fails=True)] == ["numpy"]


@pytest.fixture
def aged(own_index):
    own_index.add(wheel("aged", "1.0", date="2024-02-01"), wheel("aged", "1.1", date="2024-05-01"))
    own_index.add(wheel("aged", "0.1", date="2021-05-01"), wheel("aged", "0.2", date="2021-06-01"))


@pytest.mark.parametrize(
    ("options", "torch", "python"),
    [
        ({"aged": "1.0,1.1"}, "2.3.0", "3.11"),
        ({"aged": "1.0,1.1", "torch": "2.5.0"}, "2.5.0", "3.11"),
        ({"aged": "0.1,0.2", "torch": "none"}, "", "3.9"),
        ({"aged": "0.1,0.2", "torch": "none", "python": "3.11"}, "", "3.11"),
    ],
)
def test_a_package_that_always_fails_is_tried_as_in_its_day_but_for_what_was_named(aged, plan, options, torch, python):
    planner = plan(**options)
    first = planner.first()
    dated = planner.further(first, first.candidates[-1], fails=True)[0]
    assert values(dated) == values(first)
    assert {(one.torch, one.python, one.dated) for one in dated.candidates} == {(torch, python, True)}


def test_equal_hints_are_refused(plan):
    with pytest.raises(InputError, match="the same combination"):
        plan("2.5.0", "2.5.0").first()


@pytest.mark.parametrize(
    ("good", "bad", "requirements"),
    [
        ("late=0.9.0", "late=0.9.2", ()),
        (None, "torch=9.1.0,late=0.9.2", ()),
        ("torch=9.0.0,late=0.4.0", "torch=9.1.0,late=0.9.2", ()),
        ("9.0.0", "9.1.0", ("late>=0.9",)),
    ],
)
def test_the_python_is_one_that_the_hints_install_on(plan, good, bad, requirements):
    line = plan(good, bad, requirements).first()
    assert line.candidates[line.bad].python == "3.12"
    assert line.good is None or line.candidates[line.good].python == "3.12"


def test_a_packages_releases_are_those_of_that_python(plan):
    assert values(plan("late=0.9.0", "late=0.9.2").first()) == ["0.4.0", "0.9.0", "0.9.1", "0.9.2"]


def test_the_usual_python_stays_where_the_hints_allow_it(plan):
    assert {candidate.python for candidate in plan("six=1.15.0", "six=1.17.0").first().candidates} == {"3.11"}


@pytest.mark.parametrize(("good", "bad"), [("1", "1.1.1"), ("1.0.1", "1.1"), ("1.1", "1.1.post1"), ("1.1.1", "1.3")])
def test_a_hint_hides_no_release_whose_name_it_begins_with(plan, good, bad):
    line = plan(f"uneven={good}", f"uneven={bad}").first()
    assert values(line) == UNEVEN
    assert (UNEVEN[line.good], UNEVEN[line.bad]) == (good, bad)


def test_a_culprits_releases_are_all_those_between_its_two_versions(plan):
    planner = plan("uneven=1", "uneven=1.3")
    base = planner.first().candidates[0]
    assert planner.catalog.between("uneven", "1.0", "1.3.0", base) == tuple(UNEVEN)


@pytest.mark.parametrize(
    ("good", "bad", "yanked"),
    [("gappy=1.1", "gappy=1.4", ("1.1",)), ("2.2.1", "2.3.0", ("2.2.1",)), ("2.2.0", "2.3.0", ())],
)
def test_a_line_knows_that_an_end_was_yanked(plan, good, bad, yanked):
    assert plan(good, bad).first().yanked == yanked


def test_a_line_knows_the_releases_that_it_leaves_out(plan):
    line = plan("gappy=1.0", "gappy=1.4").first()
    assert values(line) == ["1.0", "1.3", "1.4"]
    assert [(release.value, release.reason, release.follows) for release in line.omitted] == [
        ("1.1", Omission.YANKED, 0),
        ("1.2", Omission.NO_BUILD, 0),
    ]
    assert line.omitted[0].combination == line.candidates[0].at("gappy", "1.1")


@pytest.mark.parametrize(
    ("limits", "value", "reason"),
    [("2.2.0..2.2.2", "2.2.1", Omission.YANKED), ("2.4.0,2.5.0", "2.4.1", Omission.OUT_OF_RANGE)],
)
def test_a_release_of_torch_is_left_out_for_being_yanked_or_out_of_range(plan, limits, value, reason):
    assert [(release.value, release.reason) for release in plan(torch=limits).first().omitted] == [(value, reason)]


def pythons(line):
    return {candidate.torch: candidate.python for candidate in line.candidates}


@pytest.mark.parametrize(("uses_dynamo", "python"), [(True, "3.10"), (False, "3.11")])
def test_one_release_gets_a_python_that_it_compiles_on(plan, uses_dynamo, python):
    assert pythons(plan(torch="2.0.1", uses_dynamo=uses_dynamo).first()) == {"2.0.1": python}


@pytest.mark.parametrize("bad", ["2.1.2", "torch=2.1.2,six=1.17.0"])
def test_both_ends_share_a_python_that_they_compile_on(plan, bad):
    chosen = pythons(plan("2.0.1", bad, uses_dynamo=True).first())
    assert chosen["2.0.1"] == chosen["2.1.2"] == "3.10"


def test_a_release_far_from_the_ends_changes_python_alone_and_says_so(plan):
    chosen = pythons(plan("2.4.0", "2.5.0", uses_dynamo=True).first())
    assert [chosen[torch] for torch in ("2.0.1", "2.1.0", "2.5.0")] == ["3.10", "3.11", "3.11"]


@pytest.mark.parametrize(
    ("bad", "ranges"), [("2.2.0", {"python": "3.11"}), ("torch=2.2.0,python=3.11", {}), ("2.2.0", {"python": "3.11.."})]
)
def test_a_named_python_is_obeyed_though_dynamo_refuses_it(plan, bad, ranges):
    assert pythons(plan("2.0.1", bad, uses_dynamo=True, **ranges).first())["2.0.1"] == "3.11"


def test_a_search_along_python_keeps_those_that_dynamo_refuses(plan):
    assert values(plan(torch="2.0.1", python="3.10,3.11", uses_dynamo=True).first()) == ["3.10", "3.11"]


def test_then_and_now_are_compared_before_every_torch_is_tried(aged, plan):
    planner = plan(aged="1.0,1.1")
    first = planner.first()
    assert [line.axis for line in planner.further(first, first.candidates[-1], fails=True)] == ["aged", "", "torch"]


def test_dated_ends_without_torch_get_the_python_of_their_time(aged, plan):
    line = plan("torch=none,aged=0.1,dated=yes", "torch=none,aged=0.2,dated=yes").first()
    assert {candidate.python for candidate in line.candidates} == {"3.9"}


def test_a_single_release_without_torch_gets_a_python_that_it_installs_on(plan):
    assert [candidate.python for candidate in plan(torch="none", late="0.9.1").first().candidates] == ["3.12"]
