"""Releases between the two sides of a boundary or a fix that were no candidates, in simulated histories."""

import pytest
from msgspec.structs import replace

from simulation import BUG, PASS, Machine, investigate, line_of, raised, stated
from torchbisect.catalog.values import PublishedRelease
from torchbisect.investigation.lines.finding import LineFinding
from torchbisect.investigation.planning.omissions import omitted_releases
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Purpose

OFFERED = ["2.0.0", "2.1.0", "2.4.0", "2.5.0", "2.7.0"]
YANKED = [PublishedRelease(version, installable=True, yanked=True) for version in ("2.2.0", "2.3.0", "2.6.0")]


def searched(first_bad, published):
    line = line_of(OFFERED, good=0, bad=4, omitted=omitted_releases(OFFERED, published, Combination))
    machine = Machine(lambda trial: BUG if trial.combination.torch >= first_bad else PASS)
    return stated(investigate(line, machine, explain=False)), {where.torch for where, _ in machine.built}


@pytest.mark.parametrize("first_bad", ["2.2.0", "2.3.0", "2.4.0"])
def test_a_yanked_release_is_run_where_it_decides_the_answer_and_nowhere_else(first_bad):
    statement, built = searched(first_bad, YANKED)
    assert statement.headline == f"Broke in torch {first_bad}."
    assert any("was yanked" in note for note in statement.json["notes"])
    assert "2.6.0" not in built


def test_the_release_to_go_back_to_is_not_a_yanked_one():
    statement, _ = searched("2.4.0", YANKED)
    assert statement.json["last_good"]["torch"] == "2.3.0"
    assert statement.advice == ["use torch 2.1.0: pip install torch==2.1.0"]


def test_a_release_that_cannot_be_run_is_named_and_the_headline_does_not_blame_its_neighbour():
    statement, _ = searched("2.3.0", [YANKED[0], PublishedRelease("2.3.0", installable=False)])
    assert statement.headline == "Passes in torch 2.2.0 and fails in torch 2.4.0 (2.3.0 was not run)."
    note = "Between the two sides, and not run (no build fits this environment): torch 2.3.0."
    assert note in statement.json["notes"]


@pytest.mark.parametrize(("good", "bad", "first_bad"), [("1.0", "1.3", "1.1"), ("1.3", "1.0", "1.2")])
def test_a_culprits_yanked_releases_are_run_too_in_an_upgrade_or_a_downgrade(good, bad, first_bad):
    ends = tuple(Combination("2.0.0", packages=(("lib", version),)) for version in (good, bad))
    machine = Machine(lambda trial: PASS if trial.combination.value("lib") == good else BUG)
    yanked = [PublishedRelease(version, installable=True, yanked=True) for version in ("1.1", "1.2")]
    log = investigate(
        Line(Purpose.BOUNDARY, "", ends, good=0, bad=1), machine, {"lib": ["1.0", "1.3"]}, published=yanked
    )
    assert stated(log).json["first_bad"]["lib"] == first_bad


AROUND_A_FIX = ["2.2.0", "2.3.0", "2.3.3", "2.4.0", "2.5.0"]
YANKED_PATCHES = [PublishedRelease(version, installable=True, yanked=True) for version in ("2.3.1", "2.3.2", "2.4.1")]
UPGRADE = ["upgrade to torch 2.3.3: pip install torch==2.3.3"]


def searched_for_a_fix(fixed, published=YANKED_PATCHES, *, broken=(), good=0, bad=1):
    """Search a bug that lasts from 2.3.0 until `fixed`. The `broken` releases fail in a way of their own."""

    def behave(trial):
        if trial.combination.torch in broken:
            return raised("ValueError", "a botched release", "setup()")
        return BUG if "2.3.0" <= trial.combination.torch < fixed else PASS

    omitted = omitted_releases(AROUND_A_FIX, published, Combination)
    machine = Machine(behave)
    log = investigate(line_of(AROUND_A_FIX, good=good, bad=bad, fix=True, omitted=omitted), machine, explain=False)
    return stated(log), {where.torch for where, _ in machine.built}


@pytest.mark.parametrize("hints", [{}, {"good": None, "bad": None}])
@pytest.mark.parametrize(
    ("fixed", "ending"),
    [("2.3.1", ", which was yanked; use 2.3.3."), ("2.3.2", ", which was yanked; use 2.3.3."), ("2.3.3", ".")],
)
def test_a_yanked_release_before_a_fix_is_run_and_never_advised(fixed, ending, hints):
    statement, built = searched_for_a_fix(fixed, **hints)
    assert statement.headline == f"Broke in torch 2.3.0, fixed in torch {fixed}{ending}"
    assert statement.json["fixed_in"]["torch"] == fixed
    assert statement.advice == UPGRADE
    assert "2.4.1" not in built


def test_a_search_for_the_fix_alone_runs_yanked_releases_too():
    statement, _ = searched_for_a_fix("2.3.1", good=4)
    assert statement.headline == "Fixed in torch 2.3.1, which was yanked; use 2.3.3."
    assert statement.advice == UPGRADE


def test_yanked_releases_are_run_at_both_the_break_and_the_fix():
    statement, built = searched_for_a_fix("2.3.1", [PublishedRelease("2.2.1", True, yanked=True), *YANKED_PATCHES])
    assert statement.headline == "Broke in torch 2.3.0, fixed in torch 2.3.1, which was yanked; use 2.3.3."
    assert "2.2.1" in built


@pytest.mark.parametrize("hints", [{}, {"good": None, "bad": None}])
def test_a_yanked_release_that_fails_in_its_own_way_is_not_the_bug_and_leaves_the_fix_open(hints):
    statement, _ = searched_for_a_fix("2.3.2", broken=["2.3.2"], **hints)
    expected = "Broke in torch 2.3.0, fixed by torch 2.3.3 at the latest (2.3.2 could not be tested)."
    assert (statement.headline, statement.advice) == (expected, UPGRADE)


def test_a_release_without_a_build_leaves_the_fix_open():
    statement, _ = searched_for_a_fix("2.3.1", [PublishedRelease("2.3.1", installable=False), YANKED_PATCHES[1]])
    fix = "fixed by torch 2.3.2 at the latest (2.3.1 was not run), but 2.3.2 was yanked; use 2.3.3"
    assert (statement.headline, statement.advice) == (f"Broke in torch 2.3.0, {fix}.", UPGRADE)


@pytest.mark.parametrize(
    ("published", "broken", "role"),
    [
        ([], [], "fixed"),
        ([PublishedRelease("2.3.1", installable=False)], [], "fixed here at the latest"),
        (YANKED_PATCHES, ["2.3.2"], "fixed here at the latest"),
    ],
)
def test_the_table_calls_a_release_fixed_only_if_the_headline_does(published, broken, role):
    statement, _ = searched_for_a_fix("2.3.3", published, broken=broken)
    assert list(statement.table.loc[statement.table["torch"] == "2.3.3", "role"]) == [role]
    assert ("fixed in" in statement.headline) == (role == "fixed")


def test_a_log_whose_search_passed_over_yanked_releases_names_them(monkeypatch):
    monkeypatch.setattr(LineFinding, "wider_line", None)  # As the releases of bisect did that wrote such logs.
    statement, _ = searched_for_a_fix("2.3.1")
    expected = "Broke in torch 2.3.0, fixed by torch 2.3.3 at the latest (2.3.1 and 2.3.2 were not run)."
    assert (statement.headline, statement.advice) == (expected, UPGRADE)


def searched_with_named(versions, yanked, outcomes, **hints):
    """Search a line on which the user named a yanked release. A release without an outcome passes."""
    machine = Machine(lambda trial: outcomes.get(trial.combination.torch, PASS))
    return stated(investigate(line_of(versions, yanked=(yanked,), **hints), machine, explain=False))


def test_a_yanked_good_end_is_advised_only_as_yanked():
    statement = searched_with_named(["2.2.1", "2.3.0"], "2.2.1", {"2.3.0": BUG}, good=0, bad=1)
    assert statement.advice == ["use torch 2.2.1, which was yanked: pip install torch==2.2.1"]


def test_a_yanked_fix_with_no_later_pass_is_advised_only_as_yanked():
    statement = searched_with_named(["2.2.0", "2.3.0", "2.3.1"], "2.3.1", {"2.3.0": BUG}, good=0, bad=1, fix=True)
    assert statement.headline == "Broke in torch 2.3.0, fixed in torch 2.3.1, which was yanked."
    assert statement.advice == ["upgrade to torch 2.3.1, which was yanked: pip install torch==2.3.1"]


def test_a_passing_release_is_advised_before_a_yanked_one_that_was_named():
    statement = searched_with_named(AROUND_A_FIX[:4], "2.3.3", {"2.3.0": BUG}, good=3, bad=1, fix=True)
    assert statement.advice == ["upgrade to torch 2.4.0: pip install torch==2.4.0"]


def test_a_yanked_bad_end_still_says_what_the_bug_is():
    outcomes = {"2.3.0": BUG, "2.3.3": raised("ValueError", "another fault", "setup()")}
    statement = searched_with_named(AROUND_A_FIX[:4], "2.3.0", outcomes, good=0, bad=1, fix=True)
    assert statement.json["first_bad"]["torch"] == "2.3.0"


UNKNOWN = "(the log does not say whether a release was passed over)"


@pytest.mark.parametrize(
    ("good", "bad", "fixed", "expected"),
    [
        ("2.2.1", "2.3.0", "2.3.1", "Broke in torch 2.3.0, fixed in torch 2.3.1."),
        ("1.9.1", "2.0.0", "2.0.2", f"Broke in torch 2.0.0, fixed by torch 2.0.2 at the latest {UNKNOWN}."),
        ("2.2.1", "2.3.1", "2.4.0", f"Passes in torch 2.2.1 and fails in torch 2.3.1 {UNKNOWN}, fixed in torch 2.4.0."),
    ],
)
def test_a_log_that_lists_no_omissions_is_not_exact_where_the_numbers_skip(good, bad, fixed, expected):
    machine = Machine(lambda trial: BUG if trial.combination.torch == bad else PASS)
    question, *rest = investigate(line_of([good, bad, fixed], good=0, bad=1, fix=True), machine, explain=False)
    assert stated([replace(question, lowest_rate=None), *rest]).headline == expected
