"""Two environments and a flaky test, in a simulated index. The bug and the flakiness are both planted."""

import random
from types import SimpleNamespace

import pytest

from simulated_index import RELEASES, World, combination_of, lock_of, versions_of
from simulation import PASS, Machine, asked, raised, stated
from torchbisect.execution.loop import Journal, run_search
from torchbisect.investigation.planning.scope import Scope
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.progress import Progress
from torchbisect.model.trial import Observation
from torchbisect.readers.environment_spec import Spec
from torchbisect.reports.answer.terminal import render_terminal

NAMES = [f"p{number}" for number in range(7)]


def search(world, behave, can_fork=False, duration=None, say=print, **options):
    """Return the log of a search from the oldest release of every package to the newest."""
    ends = tuple(combination_of(dict.fromkeys(NAMES, version)) for version in (RELEASES[0], RELEASES[-1]))
    line = Line(Purpose.BOUNDARY, "", ends, good=0, bad=1)
    machine = Machine(behave, resolve=lock_of, can_fork=can_fork, duration=duration)
    planner = SimpleNamespace(
        scope=Scope(bad=Spec((), from_file=True, tool="pip")),
        catalog=world,
        from_ends=lambda *_: Line(Purpose.BOUNDARY, "", ()),
        further=lambda *_, **__: [],
    )
    tools = Tools(planner, line, SimpleNamespace(gpu=lambda _: None), SimpleNamespace(has=lambda lock: False))
    question = asked(command=True, explain=True, **options)
    journal = Journal(SimpleNamespace(earlier=[], append=machine.log.append))
    journal.append(question)
    progress = Progress()
    progress.say = progress.outlook = say
    run_search(Investigation(question, tools, journal, progress), machine, journal, progress)
    return machine.log


def flaky_search(seed, background, with_bug=1.0, **options):
    """Return a log, the culprit and its first bad release. The seed also decides on a suite, and on forks."""
    rng = random.Random(f"{seed} {background}")
    culprit = rng.choice(NAMES)
    first_bad = rng.choice(RELEASES[1:])
    world = World({culprit: first_bad}, as_suite=seed % 2 == 1)

    def behave(trial):
        rate = with_bug if world.active_bugs(versions_of(trial.combination)) else background
        return world.outcome({culprit: first_bad} if rng.random() < rate else {}, trial.only_tests)

    return search(world, behave, can_fork=seed % 4 >= 2, **options), culprit, first_bad


@pytest.mark.parametrize("background", [0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))])
def test_the_culprit_is_what_makes_a_flaky_test_fail_every_time(seed, background):
    log, culprit, first_bad = flaky_search(seed, background)
    answer = stated(log).json
    assert answer["culprits"] == [culprit]
    assert answer["first_bad"][culprit] == first_bad
    assert answer["pins"] == [f"{culprit}=={RELEASES[RELEASES.index(first_bad) - 1]}"]


def search_with_one_stray_failure(number, **options):
    """Return a log in which p3 has the bug from 4.0.0, and the trial with this number fails whatever it runs."""
    trials = []

    def behave(trial):
        trials.append(trial)
        fails = len(trials) == number or versions_of(trial.combination)["p3"] >= "4"
        return raised("ValueError", "wrong") if fails else PASS

    return search(World({}), behave, **options)


@pytest.mark.parametrize("number", range(2, 14))
def test_one_stray_failure_blames_nothing_else_wherever_the_search_stops(number):
    log = search_with_one_stray_failure(number)
    assert stated(log).json["pins"] == ["p3==3.0.0"]
    trials = [position for position, record in enumerate(log) if isinstance(record, Observation)]
    for position in trials[number : number + 20 : 4]:
        assert stated(log[: position + 1]).json["culprits"] in (None, ["p3"])


def test_progress_says_that_rates_are_compared_after_a_stray_failure():
    said = []
    search_with_one_stray_failure(2, say=said.append)
    assert any("comparing its failure rate with the bad end's" in line for line in said)
    assert not any("up to 0 more" in line for line in said)


def test_the_answer_and_its_table_give_the_counts_of_the_flakiness():
    statement = stated(search_with_one_stray_failure(2))  # The first run of the good end.
    table = statement.table
    passing = table[table["verdict"] == "good"]
    [good_end] = passing[passing["bad"] > 0].to_dict("records")
    [note] = [note for note in statement.json["notes"] if "also flaky" in note]
    assert f"(1 of {good_end['good'] + 1} at the good end)" in note
    assert "stay flaky with the pins" in note
    assert statement.json["rate_ruled_out"] is None
    assert "flaky: 1 failed" in render_terminal(statement, None)


def search_with_another_test(failures):
    """Return the answer where a second test fails in the first runs that have the culprit held back on the bad end."""
    world = World({"p3": "4.0.0", "random": "1.0.0"}, as_suite=True)
    held = dict.fromkeys(NAMES, RELEASES[-1]) | {"p3": "3.0.0"}
    runs_when_held = []

    def behave(trial):
        versions = versions_of(trial.combination)
        if versions == held and not trial.only_tests:
            runs_when_held.append(trial)
            if len(runs_when_held) <= failures:
                versions["random"] = "1.0.0"
        return world.outcome(versions, trial.only_tests)

    return stated(search(world, behave))


def test_another_test_whose_failure_with_the_pins_never_recurs_is_named_and_set_aside():
    statement = search_with_another_test(failures=1)
    assert "at best, but flaky tests still failed 1 of 20 runs" in repr(statement)
    answer = statement.json
    assert (answer["culprits"], answer["others"], answer["pins"]) == (["p3"], [], ["p3==3.0.0"])
    [note] = [note for note in answer["notes"] if "set aside" in note]
    assert note.startswith("t.py::test_random is flaky, and was set aside: with the pins it failed in 1 of 20 runs.")


def suite_search(seed, rates, slow_in=()):
    """Return the log of a suite in which `rates(versions)` gives the failure rate of each test but the usual two.

    Tests that run alone take a second, or a minute in the releases of p5 that are `slow_in`.
    """
    rng = random.Random(seed)

    def behave(trial):
        by_test = rates(versions_of(trial.combination))
        failing = {name: "1.0.0" for name, rate in by_test.items() if rng.random() < rate}
        return World(dict.fromkeys(by_test, "1.0.0"), as_suite=True).outcome(failing, trial.only_tests)

    def duration(trial):
        if not trial.only_tests:
            return 10.0
        return 60.0 if "t.py::test_random" in trial.only_tests and trial.combination.value("p5") in slow_in else 1.0

    return search(World({}), behave, duration=duration)


def steady_and_flaky(before, after):
    """p3 4.0.0 breaks one test. Another fails at the rate `after` from p5 3.0.0 on, and else at the rate `before`."""
    return lambda versions: {"steady": versions["p3"] >= "4", "random": after if versions["p5"] >= "3" else before}


def further_bugs(answer):
    return [(other["culprits"], other["last_good"], other["first_bad"]) for other in answer["others"] or ()]


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]


@pytest.mark.parametrize("rate", [0.5, 0.8])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_test_that_the_update_made_flaky_is_a_further_bug_and_is_repeated_alone(seed, rate):
    log = suite_search(seed, steady_and_flaky(0.0, rate))
    statement = stated(log)
    answer = statement.json
    assert (answer["culprits"], answer["pins"]) == (["p3", "p5"], ["p3==3.0.0", "p5==1.0.0"])
    assert further_bugs(answer) == [(["p5"], None, None)]
    assert "flaky" not in repr(statement.details)
    trials = [record.trial for record in log if isinstance(record, Observation)]
    assert sum(not trial.only_tests for trial in trials) < len(trials) / 2


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_test_that_one_update_breaks_and_another_makes_flaky_gets_both_pins(seed):
    log = suite_search(seed, lambda versions: {"both": max(versions["p3"] >= "4", 0.5 * (versions["p5"] >= "3"))})
    assert stated(log).json["pins"] == ["p3==3.0.0", "p5==1.0.0"]


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_test_that_is_flaky_at_the_good_end_too_hides_no_steady_bug_and_gets_no_pin(seed, rate):
    answer = stated(suite_search(seed, steady_and_flaky(rate, rate))).json
    assert (answer["status"], answer["culprits"], answer["pins"]) == ("found", ["p3"], ["p3==3.0.0"])


@pytest.mark.parametrize(("slow_in", "pins"), [(RELEASES[1:5], ["p3==3.0.0", "p5==1.0.0"]), (RELEASES, ["p3==3.0.0"])])
def test_the_search_for_what_made_a_test_flaky_ends_in_time_with_the_pins_that_it_has(slow_in, pins):
    log = suite_search(0, steady_and_flaky(0.0, 0.5), slow_in)
    answer = stated(log).json
    assert answer["pins"] == pins
    assert any("no pin was found that mends it" in note for note in answer["notes"]) == (len(pins) == 1)
    assert sum(record.seconds for record in log if isinstance(record, Observation)) < 1200


@pytest.mark.parametrize("seed", SEEDS)
def test_an_intermittent_bug_is_found_beside_a_test_that_fails_at_both_ends(seed):
    answer = stated(suite_search(seed, lambda versions: {"random": 0.3 * (versions["p3"] >= "4")})).json
    assert (answer["status"], answer["culprits"], answer["pins"]) == ("found", ["p3"], ["p3==3.0.0"])


RISING_SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]


@pytest.mark.parametrize("seed", RISING_SEEDS)
def test_random_tests_whose_rates_rise_over_the_releases_blame_the_package_and_no_release(seed):
    def rates(versions):
        rate = [0.0, 0.05, 0.2, 0.4, 0.6, 0.75][RELEASES.index(versions["p5"])]
        return {"steady": versions["p3"] >= "4"} | {f"draw[{case}]": rate for case in "abcd"}

    statement = stated(suite_search(seed, rates))
    assert (statement.json["culprits"], statement.json["pins"]) == (["p3", "p5"], ["p3==3.0.0", "p5==1.0.0"])
    assert "the update of p5 makes" in repr(statement)
    assert further_bugs(statement.json) == [(["p5"], None, None)]


def test_a_further_release_is_withdrawn_if_its_bug_shows_with_the_pin():
    def rates(versions):
        first_bad = "2" if versions["p0"] == RELEASES[-1] and versions["p3"] == "3.0.0" else "4"
        return {"steady": versions["p3"] >= "4", "other": versions["p3"] < "4" and versions["p5"] >= first_bad}

    statement = stated(suite_search(0, rates))
    assert (statement.json["culprits"], statement.json["pins"]) == (["p3", "p5"], ["p3==3.0.0", "p5==1.0.0"])
    assert "the update of p5 breaks" in repr(statement)
    assert further_bugs(statement.json) == [(["p5"], None, None)]


def test_a_steady_further_bug_has_its_true_sides_or_none_wherever_the_search_stops():
    log = suite_search(0, lambda versions: {"steady": versions["p3"] >= "4", "other": versions["p5"] >= "3"})
    seen = set()
    for position, record in enumerate(log):
        if isinstance(record, Observation):
            for _, last_good, first_bad in further_bugs(stated(log[: position + 1]).json):
                seen.add((last_good and last_good["p5"], first_bad and first_bad["p5"]))
    assert seen - {(None, None)} == {("2.0.0", "3.0.0")}


def trials_of(log):
    return [record.trial for record in log if isinstance(record, Observation)]


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_bad_end_that_failed_by_chance_is_repeated_once_every_suspect_has_passed(seed):
    rng = random.Random(seed)
    runs = []

    def behave(trial):
        runs.append(trial)
        would_show = len(runs) == 1 or (len(runs) > 7 and rng.random() < 0.4)
        fails = would_show and versions_of(trial.combination)["p0"] >= "4"
        return raised("ValueError", "wrong") if fails else PASS

    log = search(World({}), behave)
    bad_end, *later = [trial.combination for trial in trials_of(log)]
    assert later.index(bad_end) <= 5  # The good end, three halvings, and one mix with the last suspect.
    assert stated(log).json["pins"] == ["p0==3.0.0"]


@pytest.mark.parametrize("culprit", ["p0", "p6"])
def test_the_bad_end_of_a_single_certain_culprit_runs_once(culprit):
    world = World({culprit: "4.0.0"})
    log = search(world, lambda trial: world.outcome(versions_of(trial.combination), trial.only_tests))
    bad_end, *later = [trial.combination for trial in trials_of(log)]
    assert bad_end not in later


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_cases_of_one_test_that_fail_in_turn_are_searched_for_together(seed):
    rng = random.Random(seed)
    cases = ["draw[a]", "draw[b]", "draw[c]"]
    world = World(dict.fromkeys(["steady", *cases], "1.0.0"), as_suite=True)
    runs_alone = []

    def behave(trial):
        versions = versions_of(trial.combination)
        failing = ["steady"] if versions["p3"] >= "4" else []
        if versions["p5"] >= "3" and not failing:
            if trial.only_tests == ("t.py::test_draw[a]",):
                runs_alone.append(trial)
                failing = cases[:1] if len(runs_alone) == 1 else []
            else:
                failing = [cases[0], *(case for case in cases[1:] if rng.random() < 0.5)]
        return world.outcome(dict.fromkeys(failing, "1.0.0"), trial.only_tests)

    log = search(World({}), behave, duration=lambda trial: 1.0 if trial.only_tests else 10.0)
    assert stated(log).json["pins"] == ["p3==3.0.0", "p5==1.0.0"]
    assert len({trial.combination for trial in runs_alone}) == 1


def test_a_suite_in_which_nothing_changed_still_always_fails():
    assert stated(suite_search(0, lambda versions: {})).json["status"] == "always-fails"


def test_a_log_from_before_the_rule_takes_one_failure_as_proof():
    statement = stated(search_with_one_stray_failure(2, allows_for_flakiness=False))
    assert statement.json["status"] == "always-fails"


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_bug_that_is_intermittent_at_the_bad_end_is_still_found(seed):
    log, culprit, first_bad = flaky_search(seed, background=0.0, with_bug=0.5)
    answer = stated(log).json
    assert answer["culprits"] == [culprit]
    assert answer["first_bad"][culprit] == first_bad
    assert not any("also flaky" in note for note in answer["notes"])


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_blamed_for_a_test_that_is_only_flaky(seed):
    log, _, _ = flaky_search(seed, background=0.2, with_bug=0.2)
    assert not stated(log).json["culprits"]
