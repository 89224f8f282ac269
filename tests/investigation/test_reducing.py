from hypothesis import given
from hypothesis import strategies as st

from torchbisect.evidence.evidence import Claim
from torchbisect.investigation.reducing import UnsettledError, minimize

NEEDED = st.sets(st.integers(0, 39), min_size=1, max_size=4)


@given(NEEDED)
def test_exactly_the_needed_items_are_kept(needed):
    assert minimize(range(40), lambda part: needed <= set(part)) == sorted(needed)


@given(NEEDED, st.integers(0, 39), st.integers(0, 39))
def test_no_item_is_spare_where_one_breaks_every_part_that_lacks_another(needed, breaking, mending):
    def holds(part):
        return needed <= set(part) and (breaking not in part or mending in part)

    kept = minimize(range(40), holds)
    assert holds(kept)
    assert not any(holds([other for other in kept if other != item]) for item in kept)


def replayed(needed, ahead):
    """The result, and the rounds of trials that it took. A part stands in for its trial."""
    log = {}

    def holds(part):
        if tuple(part) not in log:
            raise UnsettledError(Claim([tuple(part)]))
        return log[tuple(part)]

    for rounds in range(1000):
        try:
            return minimize(range(40), holds, ahead), rounds
        except UnsettledError as unsettled:
            lacking = unsettled.claim.lacking
        assert 0 < len(lacking) <= ahead
        log |= {part: needed <= set(part) for part in lacking}
    raise AssertionError("the search does not end")


@given(NEEDED)
def test_trials_side_by_side_give_the_same_result_in_fewer_rounds(needed):
    (alone, serial_rounds), (together, rounds) = replayed(needed, 1), replayed(needed, 4)
    assert alone == together == sorted(needed)
    assert rounds <= serial_rounds
    assert rounds < serial_rounds or len(needed) == 1
