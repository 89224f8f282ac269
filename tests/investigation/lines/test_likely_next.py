"""The trial that a search names as likely to come next. Every bug is planted."""

import pytest

from simulation import BUG, PASS, Machine, history, investigate, line_of, search


def order_of(machine):
    return list(dict.fromkeys(seen.trial.combination for seen in machine.observations))


@pytest.mark.parametrize("has_good_hint", [True, False])
def test_the_guess_is_the_next_release_if_the_search_turns_its_way(has_good_hint):
    hits = []
    for seed in range(30):
        versions, _, behave = history(seed, 1.0, count=16)
        machine = Machine(behave, environment=8.0, fresh=2.0)
        search(line_of(versions, good=0 if has_good_hint else None, bad=len(versions) - 1), machine)
        order = [versions.index(combination.torch) for combination in order_of(machine)]
        for trials in machine.expected:
            running, guess = (versions.index(trial.combination.torch) for trial in trials)
            tried = order.index(running) + 1
            assert guess not in order[:tried]
            if order[tried:] and (order[tried] < running) == (guess < running):
                hits.append(order[tried] == guess)
    assert len(hits) > 30
    assert sum(hits) >= 0.9 * len(hits)


def test_nothing_is_guessed_before_the_bad_end_has_failed():
    machine = Machine(lambda trial: PASS)
    search(line_of([f"2.{minor}.0" for minor in range(9)], good=0, bad=8), machine)
    assert not machine.expected


def test_nothing_is_guessed_in_the_search_for_the_fix():
    versions = [f"2.{minor}.0" for minor in range(12)]
    machine = Machine(lambda trial: BUG if trial.combination.torch in versions[1:6] else PASS)
    investigate(line_of(versions, good=0, bad=1, fix=True), machine, {"torch": versions})
    assert versions[6] in {combination.torch for combination in order_of(machine)}
    assert not machine.expected
