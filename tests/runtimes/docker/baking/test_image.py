import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
import uuid

import pytest
import requests
from uv import find_uv_bin

from standins.packages import wheel
from torchbisect.api.build import build
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.runtimes.docker.baking import loading

pytestmark = pytest.mark.usefixtures("standins")

VERSIONS = "import torch; print(torch.__version__, torch.backends.cudnn.version())"


def layers(client, image):
    return client.images.get(image).attrs["RootFS"]["Layers"]


@pytest.fixture
def sent(monkeypatch):
    """The names in each archive that went to the engine."""
    archives, send = [], loading._send

    def record(client, members):
        archives.append([str(member.path) for member in members])
        return send(client, members)

    monkeypatch.setattr(loading, "_send", record)
    return archives


@pytest.mark.docker
def test_a_pip_image_reproduces_a_regression_for_any_user_with_nothing_mounted(bisect, run):
    image = bisect("build", "2.5.1").stdout.strip()
    code = f"{VERSIONS}; import os; print(os.path.exists(torch.__cached__)); torch.regressed()"
    status, output = run(image, "python", "-B", "-u", "-c", code, user="1234")
    assert status == 1
    assert {"2.5.1+cu124 90100", "True", "RuntimeError: planted regression"} <= set(output.splitlines())
    assert run(image, "python", "-c", "import os; os.kill(os.getpid(), 11)")[0] == 139


@pytest.mark.docker
@pytest.mark.slow
def test_a_conda_image_holds_its_cudnn_and_no_credentials(own_channel, channel, run, client):
    own_channel.demand("user", "hunter2")
    names = [name.replace(channel.url, own_channel.url.replace("://", "://user:hunter2@")) for name in channel.names]
    image = build("torch=2.5.1,source=conda,cudnn=9.3", channel=names)
    assert run(image, "python", "-c", VERSIONS) == (0, "2.5.1.post300 90300")
    assert run(image, "grep", "-rlE", "hunter2|127.0.0.1:", "/opt/bisect/env/conda-meta") == (1, "")
    assert "hunter2" not in str(client.images.get(image).attrs)


@pytest.mark.slow
@pytest.mark.docker
def test_no_byte_of_a_pip_image_holds_the_indexs_credentials_or_dockers_proxy(
    own_index, client, leftovers, tmp_path, monkeypatch
):
    name, secret = f"private{uuid.uuid4().hex}", uuid.uuid4().hex
    own_index.add(wheel(name, "1"))
    own_index.demand("user", secret)
    address = own_index.url.replace("://", f"://user:{secret}@")
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": {"httpProxy": address}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    leftovers.append(image := build("2.5.1", packages=[name], index=[address]))
    saved = b"".join(client.api.get_image(image))
    assert (name.encode() in saved, secret.encode() in saved) == (True, False)


@pytest.mark.docker
def test_releases_with_one_cudnn_share_its_layer_which_is_sent_once(client, sent, leftovers):
    first = build("2.5.1")
    sent.clear()
    leftovers.append(second := build("torch=2.4.1,six=1.15.0"))
    history = [step["CreatedBy"] for step in reversed(client.images.get(second).history())]
    position = history.index("nvidia-cudnn-cu12 9.1.0.70")
    assert set(history[:position]) == {"the base image"}
    assert layers(client, first)[: position + 1] == layers(client, second)[: position + 1]
    assert layers(client, first)[-1] != layers(client, second)[-1]
    [archive] = sent
    assert f"{position}.tar" not in archive
    assert build("torch=2.4.1,six=1.15.0") == second
    assert len(sent) == 1


@pytest.mark.docker
@pytest.mark.slow
def test_an_engine_that_lacks_a_layer_after_all_gets_every_layer(run, sent, monkeypatch, leftovers):
    monkeypatch.setattr(loading, "_count_known_layers", lambda client, digests, base: len(digests))
    leftovers.append(image := build("torch=2.5.1,six=1.16.0"))
    assert ["0.tar" in archive for archive in sent] == [False, True]
    assert run(image, "python", "-c", VERSIONS) == (0, "2.5.1+cu124 90100")


@pytest.mark.slow
@pytest.mark.docker
def test_the_users_own_environment_is_baked_with_its_overlay(index, tmp_path, run, leftovers):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    install = ["pip", "install", "-q", "--python", tmp_path / "own", "--no-cache", "--default-index", index.url]
    subprocess.run([find_uv_bin(), *install, "torch==2.5.1"], check=True)
    leftovers.append(image := build(f"torch=env:{tmp_path / 'own'},cudnn=9.3"))
    assert run(image, "python", "-c", VERSIONS) == (0, "2.5.1+cu124 90300")


@pytest.fixture
def registry(tmp_path):
    if not shutil.which("docker-registry"):
        pytest.skip("needs Debian's docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = tmp_path / "registry.yml"
    config.write_text(
        f"version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: {tmp_path / 'kept'}}}}}\n"
    )
    with subprocess.Popen(["docker-registry", "serve", config], stderr=subprocess.DEVNULL) as server:
        for _ in range(300):
            with contextlib.suppress(requests.ConnectionError):
                requests.get(f"http://{address}/v2/", timeout=10)
                break
            time.sleep(0.1)
        yield address, server
        server.terminate()


@pytest.mark.docker
@pytest.mark.slow
def test_a_pushed_image_can_be_pulled_and_a_failed_push_is_an_error(registry, client, leftovers):
    address, server = registry
    leftovers.append(name := build("2.5.1", tag=f"{address}/torch", push=True))
    assert name.startswith(f"{address}/torch:2.5.1-pip-py3.11-")
    pushed = client.images.get(name).id
    client.images.remove(name)
    assert client.images.pull(name).id == pushed
    server.terminate()
    server.wait()
    with pytest.raises(MachineryError, match="built but not pushed"):
        build("2.5.1", tag=name, push=True)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"push": True}, "--push needs --tag"),
        ({"tag": "Upper"}, "--tag takes"),
        ({"tag": ""}, "--tag takes"),
        ({"tag": "https://me:hunter2@localhost/torch"}, "--tag takes"),
        ({"tag": "a", "dockerfile": "x"}, "builds nothing"),
    ],
)
def test_wrong_options_are_refused_before_any_work(options, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        build("no such spec", **options)
    assert "hunter2" not in str(caught.value)
