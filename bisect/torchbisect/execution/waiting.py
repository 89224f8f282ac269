"""How the idle threads of OpenMP wait in a trial.

By default they spin for milliseconds. Where anything else takes a core, such as a build or another trial, they then
keep the thread that they wait for from running, and a trial of one second takes twenty.
"""

from collections.abc import Mapping

from torchbisect.execution.executor import Assignment

_WAIT_POLICY = "OMP_WAIT_POLICY"
THREADS_SLEEP = ((_WAIT_POLICY, "PASSIVE"),)
"""The variables for trials that are meant to run side by side."""
_THREADS_SPIN_BRIEFLY = (("GOMP_SPINCOUNT", "2000"),)
"""Those for any other. pip's torch has GNU's OpenMP, whose own count is 300,000."""


def waiting_variables(assignment: Assignment, given: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for these trials' threads: none if they are timed, or if `given` has the user's choice."""
    if assignment.exclusive or _WAIT_POLICY in given:
        return {}
    return dict(THREADS_SLEEP if assignment.shares_cores else _THREADS_SPIN_BRIEFLY)
