"""A module that both ends lack ends the search there. The histories are simulated."""

from simulation import PASS, Machine, investigate, line_of, raised, stated

VERSIONS = [f"2.{minor}.0" for minor in range(12)]
MISSING = raised("ModuleNotFoundError", "No module named 'inhouse'")


def test_a_module_that_both_ends_lack_stops_the_search_and_names_the_option():
    machine = Machine(lambda trial: MISSING)
    answer = stated(investigate(line_of(VERSIONS, good=4, bad=7), machine))
    assert answer.json["status"] == "inconclusive"
    assert "Add --with inhouse" in answer.headline
    assert {combination.torch for combination, _ in machine.built} == {"2.4.0", "2.7.0"}


def test_a_module_that_only_the_bad_end_lacks_is_the_bug():
    machine = Machine(lambda trial: MISSING if VERSIONS.index(trial.combination.torch) >= 6 else PASS)
    answer = stated(investigate(line_of(VERSIONS, good=4, bad=7), machine, explain=False))
    assert answer.json["first_bad"]["torch"] == "2.6.0"
