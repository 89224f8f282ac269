"""The variables that say how a trial's idle threads wait."""

import pytest

from simulation import SCENARIO
from torchbisect.execution.executor import Assignment
from torchbisect.execution.waiting import waiting_variables


@pytest.mark.parametrize(
    ("facts", "given", "expected"),
    [
        ({}, {}, {"GOMP_SPINCOUNT": "2000"}),
        ({"shares_cores": True}, {}, {"OMP_WAIT_POLICY": "PASSIVE"}),
        ({"exclusive": True}, {}, {}),
        ({}, {"OMP_WAIT_POLICY": "ACTIVE"}, {}),
    ],
)
def test_threads_sleep_soon_unless_the_trial_is_timed_or_the_user_chose(facts, given, expected):
    assert waiting_variables(Assignment((SCENARIO,), **facts), given) == expected
