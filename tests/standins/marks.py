"""Marks for single cases of a parametrized test."""

import pytest


def slow(*values):
    """A case that only `make test-slow` runs. Another case, or the simulation, proves its kind in CI."""
    return pytest.param(*values, marks=pytest.mark.slow)


SLOW_DOCKER = pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow])
"""Docker as one more backend, for behaviour that CI proves in a cheaper sandbox."""
