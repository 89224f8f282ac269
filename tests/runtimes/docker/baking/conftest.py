import contextlib

import docker
import pytest


@pytest.fixture(scope="session")
def client():
    with contextlib.closing(docker.from_env(timeout=300)) as connected:
        yield connected


@pytest.fixture
def run(client):
    """Plain `docker run`, with nothing mounted. Gives the exit status and the output."""

    def run(image, *command, **options):
        container = client.containers.run(image, list(command), detach=True, network_mode="none", **options)
        try:
            return container.wait()["StatusCode"], container.logs().decode().strip()
        finally:
            container.remove(force=True)

    return run


@pytest.fixture
def leftovers(client):
    """The names in this list are removed after the test."""
    names = []
    yield names
    for name in reversed(names):
        with contextlib.suppress(docker.errors.APIError):
            client.images.remove(name)
