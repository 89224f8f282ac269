"""Finds where verdicts change along an axis: the bisection's result, for a search and for a matrix alike."""

import pandas as pd

from torchbisect.evidence.statistics.tally import Verdict

NO_POSITION = -1
"""Stands for a passing neighbour that a run does not have."""


def find_bad_runs(points: pd.DataFrame) -> pd.DataFrame:
    """Find every unbroken run of bad points. Only a good point breaks a run: an untestable one is passed over.

    `points` has the columns `line`, `position` and `verdict`. The points of one line differ along one axis only, and
    their positions, from 0, put them in its order.

    The result has a row for each run, in order: its `line`, the positions `first_bad` and `last_bad`, and those of the
    nearest passes, `good_before` and `good_after`. For `good untestable bad bad good`, these are 2, 3, 0 and 4.
    """
    judged = points[points["verdict"].isin([Verdict.GOOD, Verdict.BAD])].sort_values(["line", "position"])
    is_bad = judged["verdict"] == Verdict.BAD
    along_line = judged.groupby("line")["position"]
    judged = judged.assign(
        previous=along_line.shift(1, fill_value=NO_POSITION),
        next=along_line.shift(-1, fill_value=NO_POSITION),
        # Bad points are in one run if no pass lies between them, that is, if as many passes come before each.
        passes_before=(~is_bad).cumsum(),
    )
    runs = judged[is_bad].groupby(["line", "passes_before"])
    return runs.agg(
        first_bad=("position", "first"),
        last_bad=("position", "last"),
        good_before=("previous", "first"),
        good_after=("next", "last"),
    ).reset_index("line")
