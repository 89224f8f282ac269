import contextlib
import io
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest
import requests
from uv import find_uv_bin

from standins.packages import wheel
from standins.torch_source import cudnn_library
from torchbisect.api.build import build
from torchbisect.environments.existing.system_libraries import system_libraries
from torchbisect.model.errors import InputError

pytestmark = pytest.mark.usefixtures("standins")

VERSIONS = "import torch; print(torch.__version__, torch.backends.cudnn.version())"


def text_of(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_a_context_lists_every_file_with_its_hash_and_no_address(own_index, tmp_path):
    own_index.demand("user", "hunter2")
    build("2.5.1", dockerfile=tmp_path, index=[own_index.url.replace("://", "://user:hunter2@")])
    lists = {path.name: path.read_text().splitlines() for path in (tmp_path / "lock").iterdir()}
    assert all(re.search(r"sha256:[0-9a-f]{64}$", line) for lines in lists.values() for line in lines)
    assert [line.split()[0] for line in lists["wheel-nvidia.txt"]] == [
        "nvidia-cuda-runtime-cu12==12.4.127",
        "nvidia-cudnn-cu12==9.1.0.70",
    ]
    assert any(line.startswith("torch==2.5.1 ") for line in lists["wheel.txt"])
    assert not re.search(r"hunter2|https?://", text_of(tmp_path))


def test_a_context_replaces_its_own_files_and_nobody_elses(tmp_path):
    build("2.5.1", dockerfile=tmp_path)
    build("1.12.1", dockerfile=tmp_path)
    assert "nvidia-cudnn" not in text_of(tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM mine\n")
    with pytest.raises(InputError, match="Dockerfile is yours or has your changes"):
        build("2.5.1", dockerfile=tmp_path)
    assert (tmp_path / "Dockerfile").read_text() == "FROM mine\n"


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="cannot be written"):
        build("2.5.1", dockerfile=tmp_path / "taken")


def test_wheels_of_a_local_folder_travel_with_the_context(tmp_path):
    own = wheel("mine", "1.0")
    (tmp_path / own.filename).write_bytes(own.data)
    build("2.5.1", dockerfile=tmp_path / "context", packages=["mine"], find_links=[str(tmp_path)])
    assert [path.name for path in (tmp_path / "context" / "local").iterdir()] == [own.filename]
    assert "--find-links local" in (tmp_path / "context" / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def installer(client):
    """Stands in for both public images, which need a registry: this machine's own programs and certificates."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    names = ("micromamba", "sh", "bash", "sed", "rm", "cat", "ln")
    files = {f"usr/bin/{name}": shutil.which(name) for name in names} | {"usr/bin/uv": find_uv_bin()}
    files |= {str(path).lstrip("/"): path for path in system_libraries(map(Path, files.values()))}
    files["bin/sh"] = shutil.which("sh")
    files["etc/ssl/certs/ca-certificates.crt"] = os.environ.get("SSL_CERT_FILE") or requests.certs.where()
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for name, source in files.items():
            archive.add(source, name)
        archive.add(tempfile.gettempdir(), "tmp", recursive=False)
    changes = ["ENV PATH=/usr/bin MAMBA_ROOT_PREFIX=/opt/conda SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"]
    client.api.import_image_from_data(layer.getvalue(), repository="torchbisect-test-installer", changes=changes)
    yield "torchbisect-test-installer"
    client.images.remove("torchbisect-test-installer")


@pytest.fixture
def docker_build(client, installer, tmp_path):
    """Builds the context in `tmp_path`. Gives the image, or None, and the log."""
    steps = []

    def docker_build(**arguments):
        arguments |= {"INSTALLER": installer, "BASE": installer}
        events = list(
            client.api.build(str(tmp_path), buildargs=arguments, network_mode="host", forcerm=True, decode=True)
        )
        log = "".join(event.get("stream") or event.get("error", "") for event in events)
        steps.extend(re.findall(r"---> ([0-9a-f]{12})\n", log))
        return None if "error" in events[-1] else steps[-1], log

    yield docker_build
    for step in reversed(steps):
        if not client.images.get(installer).id.startswith(f"sha256:{step}"):
            with contextlib.suppress(docker.errors.APIError):
                client.images.remove(step, noprune=True)


@pytest.mark.slow
@pytest.mark.docker
def test_a_pip_context_builds_with_a_swapped_cudnn_and_keeps_no_credentials(
    docker_build, own_index, run, client, tmp_path
):
    soname, library = cudnn_library("8.9.7.29")
    own_index.add(wheel("nvidia-cudnn-cu11", "8.9.7.29", {f"nvidia/cudnn/lib/{soname}": library}))
    build("torch=2.1.0+cu118,cudnn=8.9.7", dockerfile=tmp_path, index=[own_index.url])
    own_index.demand("user", "hunter2")
    index, variant = (url.replace("://", "://user:hunter2@") for url in (own_index.url, own_index.pytorch_url))
    image, log = docker_build(INDEX=index, EXTRA_INDEXES=f"{variant.rstrip('/')}/cu118")
    assert image, log
    assert run(image, "python", "-c", VERSIONS) == (0, "2.1.0+cu118 8907")
    assert run(image, "python", "-c", "import os; os.kill(os.getpid(), 11)")[0] == 139
    assert "hunter2" not in str(client.images.get(image).history())


@pytest.mark.slow
@pytest.mark.docker
def test_a_conda_context_builds_and_refuses_a_changed_file(docker_build, own_channel, run, tmp_path):
    build("torch=2.5.1,source=conda,cudnn=9.3", dockerfile=tmp_path, channel=own_channel.names)
    channels = " ".join(own_channel.names)
    own_channel.corrupt("cudnn")
    image, log = docker_build(CHANNELS=channels)
    assert image is None
    assert re.search(r"No channel gave linux-64/cudnn-9\.3\S+ with its locked hash", log)
    own_channel.heal()
    image, log = docker_build(CHANNELS=channels)
    assert image, log
    assert run(image, "python", "-c", VERSIONS) == (0, "2.5.1.post300 90300")
