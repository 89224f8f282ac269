import functools
import os

import docker
import hypothesis
import pytest

pytest_plugins = ["standins.fixtures"]

INTEGRATION_FIXTURES = {"store", "index", "channel", "own_index", "own_channel", "browser"}

# No test is timed, and a busy machine would exceed these limits.
hypothesis.settings.register_profile("untimed", deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow])
hypothesis.settings.load_profile("untimed")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("docker") or INTEGRATION_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@functools.cache
def engine_answers():
    try:
        return docker.from_env(timeout=10).ping()
    except (docker.errors.DockerException, OSError):
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not engine_answers():
        if os.environ.get("BISECT_REQUIRE_DOCKER"):
            pytest.fail("BISECT_REQUIRE_DOCKER is set, and no Docker engine answers")
        pytest.skip("no Docker engine")


@pytest.fixture(autouse=True)
def engine_only_if_marked(request, tmp_path_factory):
    """Hide the engine from a test without the `docker` mark. `--backend auto` is then bubblewrap, on every machine."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("docker"):
            patch.setenv("DOCKER_HOST", f"unix://{tmp_path_factory.getbasetemp()}/no-engine.sock")
        yield
