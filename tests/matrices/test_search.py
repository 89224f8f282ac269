"""On simulated trials."""

import gc
from collections import Counter
from types import SimpleNamespace

import pytest

from scaling import tenfold_cost
from simulated_logs import PASSED, Simulated, raised
from torchbisect.matrices.plan import sharing_order
from torchbisect.matrices.search import GridSearch
from torchbisect.model.combination import Combination, Source
from torchbisect.model.hardware import Hardware
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.plans import Grid
from torchbisect.model.question import Question

ONE_SLOT = SimpleNamespace(slots=1)


def drive(log, releases, outcome=lambda trial: PASSED, switches=((),), **options):
    """The trials that a search asks for, after it has been told what the log holds."""
    names = {scenario.id: name for name, scenario in log.scenarios.items()}
    question = Question(tuple(log.scenarios.values()), hardware=(log.hardware,))
    search = GridSearch(Grid(tuple(map(Combination, releases)), switches), question, **options)
    told, trials = 1, []
    while True:
        for record in log.records[told:]:
            search.tell(record)
        told = len(log.records)
        if not (asked := search.ask(ONE_SLOT).trials):
            return trials
        trials.append(trial := asked[0])
        fields = {"name": names[trial.scenario], "switches": trial.switches, "parent": "p" * trial.forked}
        log.run(trial.combination, outcome(trial), **fields)


def test_an_environment_is_finished_before_the_next_begins():
    trials = drive(Simulated("a", "b", "c"), ["2.1.0", "2.0.0"], lambda trial: raised(), repeats=3)
    assert [trial.combination.torch for trial in trials] == ["2.1.0"] * 9 + ["2.0.0"] * 9


def test_the_next_environment_is_in_sight_however_many_scenarios_there_are():
    search = GridSearch(Grid((Combination("2.0.0"), Combination("2.1.0"))), Simulated(*map(str, range(500))).records[0])
    assert Counter(trial.combination.torch for trial in search.ask(ONE_SLOT).trials) == {"2.0.0": 2, "2.1.0": 2}


@pytest.mark.parametrize(
    ("outcome", "forks"),
    [
        (lambda trial: PASSED, [True]),
        (lambda trial: raised(), [True, False]),
        (lambda trial: raised() if trial.forked else PASSED, [True, False, False, False]),
    ],
)
def test_only_a_failure_is_run_again_in_a_fresh_process(outcome, forks):
    assert [trial.forked for trial in drive(Simulated(), ["2.0.0"], outcome)] == forks


def test_a_second_run_does_only_what_is_new():
    log = Simulated("a", "b").refuse("1.9.0")
    assert len(drive(log, ["1.9.0", "2.0.0"])) == 2
    assert {trial.combination.torch for trial in drive(log, ["1.9.0", "2.0.0", "2.1.0"])} == {"2.1.0"}
    assert len(drive(log, ["2.0.0", "2.1.0"], repeats=2)) == 4


def test_trials_under_an_earlier_lock_on_other_hardware_and_lean_ones_do_not_count():
    log = Simulated().run("2.0.0", PASSED).lock("2.0.0", build="new").run("2.0.0", PASSED, lean=True)
    log.run("2.0.0", PASSED, hardware=Hardware("another"))
    assert len(drive(log, ["2.0.0"])) == 1


def test_a_failure_that_arrives_after_its_cell_closed_is_still_confirmed():
    log = Simulated().run("2.0.0", PASSED, raised(), parent="p")
    assert [trial.forked for trial in drive(log, ["2.0.0"], lambda trial: raised())] == [False]


def test_a_switch_is_not_tried_in_a_release_that_lacks_it():
    trials = drive(Simulated(), ["1.13.1", "2.5.1"], switches=(("cudnn-attention-off",),))
    assert [trial.combination.torch for trial in trials] == ["2.5.1"]


def test_what_is_built_goes_first_and_then_what_shares_most_bytes():
    def lock(*sizes):
        return Lock(
            "", Source.PIP, "", tuple(Package("p", "1", Kind.WHEEL, f"{size}.whl", size=size) for size in sizes)
        )

    locks = {"a": lock(900, 1, 2), "b": lock(800, 1, 2), "c": lock(900, 3), "d": lock(800, 4)}
    assert sharing_order(locks, ()) == ["a", "c", "b", "d"]
    assert sharing_order(locks, {"d"}) == ["d", "b", "a", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("wide", [True, False])
def test_ten_times_the_cells_cost_at_most_twelve_times_the_time(wide, request):
    # The collector's passes over the simulated log are the test's cost, and not the search's.
    gc.disable()
    request.addfinalizer(gc.enable)

    def prepare(count):
        scenarios, releases = (count, 20) if wide else (20, count)
        log = Simulated(*map(str, range(scenarios)))
        return lambda: drive(log, [f"2.{n}.0" for n in range(releases)])

    assert tenfold_cost(prepare, 500) < 12
