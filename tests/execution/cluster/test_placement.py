from torchbisect.execution.cluster.placement import Demand, IdleWorker, NodeState, Placement
from torchbisect.model.combination import Combination
from torchbisect.model.trial import Trial


def need(torch, kind=None):
    return Demand(kind, (torch, f"lean {torch}"), seconds_to_build=30)


def waiting(*releases, kind=None):
    return [(Trial("s", Combination(torch, gpu=kind)), need(torch, kind)) for torch in releases]


def place(trials, idle, busy=(), now=0, placement=None):
    """`idle` maps each worker's name to its site."""
    seats = [IdleWorker(name, site) for name, site in idle.items()]
    placed = (placement or Placement()).place(trials, seats, [*idle.values(), *busy], now)
    return {name: trial.combination.torch for name, trial in placed}


def test_a_trial_goes_where_its_environment_is_in_either_form():
    idle = {
        "a": NodeState(None),
        "b": NodeState(None, frozenset({"2.5"})),
        "c": NodeState(None, frozenset({"lean 2.4"})),
    }
    assert place(waiting("2.4", "2.5", "2.6"), idle) == {"a": "2.6", "b": "2.5", "c": "2.4"}


def test_idle_nodes_build_different_environments_best_first():
    trials = waiting("2.4", "2.4", "2.5", "2.5", "2.6")
    assert place(trials, {"a": NodeState(None), "b": NodeState(None)}) == {"a": "2.4", "b": "2.5"}


def test_new_environments_spread_over_nodes_before_they_fill_one():
    one, other = NodeState(None), NodeState(None)
    assert place(waiting("2.4", "2.5"), {"a1": one, "a2": one, "b1": other}) == {"a1": "2.4", "b1": "2.5"}


def test_workers_of_one_node_share_a_build():
    one = NodeState(None)
    assert place(waiting("2.4", "2.4", "2.4"), {"a1": one, "a2": one, "b": NodeState(None)}) == {
        "a1": "2.4",
        "a2": "2.4",
    }


def test_a_worker_keeps_to_its_open_session():
    site = NodeState(None, frozenset({"2.4", "2.5"}))
    placed = Placement().place(waiting("2.4", "2.5"), [IdleWorker("a", site, last=need("2.5"))], [site], 0)
    assert [trial.combination.torch for _, trial in placed] == ["2.5"]


def test_a_second_node_builds_only_once_waiting_has_cost_as_much():
    placement, home = Placement(), NodeState(None, frozenset({"2.4"}))
    placed = [place(waiting("2.4"), {"b": NodeState(None)}, [home], now, placement) for now in (100, 129, 130)]
    assert placed == [{}, {}, {"b": "2.4"}]


def test_slow_builds_lengthen_the_wait():
    placement, home = Placement(), NodeState(None, frozenset({"2.4"}))
    placement.latest_build = 200
    placed = [place(waiting("2.4"), {"b": NodeState(None)}, [home], now, placement) for now in (0, 199, 200)]
    assert placed == [{}, {}, {"b": "2.4"}]


def test_the_first_build_does_not_count_as_waiting():
    placement, building = Placement(), NodeState(None, running=[need("2.4")])
    assert not any(place(waiting("2.4"), {"b": NodeState(None)}, [building], now, placement) for now in (0, 1000))


def test_a_trial_never_goes_to_another_kind_of_gpu_even_for_its_environment():
    idle = {"t4": NodeState("T4", frozenset({"2.4"})), "v100": NodeState("V100")}
    assert place(waiting("2.4", "2.4", kind="V100"), idle) == {"v100": "2.4"}
