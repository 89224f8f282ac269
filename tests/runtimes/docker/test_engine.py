"""Engines of other releases and settings. Here the test plays the engine, on a socket of its own."""

import hashlib
import importlib.util
import json
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from torchbisect.model.combination import Source
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Lock
from torchbisect.model.progress import Progress
from torchbisect.runtimes.docker.baking.pushing import push_image
from torchbisect.runtimes.docker.bounds import bounds
from torchbisect.runtimes.docker.engine import connect
from torchbisect.runtimes.docker.images import thin_image
from torchbisect.runtimes.runtime import UnavailableError

LOCK = Lock("2.5.1", Source.PIP, "3.11", ())
INFO = {"ServerVersion": "29.0.0", "MemTotal": 1 << 33, "NCPU": 2}
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def events(*messages):
    data = b"".join(json.dumps(message).encode() + b"\r\n" for message in messages)
    return CHUNKED + b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(self.headers)
        path = self.path.partition("?")[0]
        reply = next((reply for end, reply in self.server.replies.items() if path.endswith(end)), None)
        if not isinstance(reply, bytes):
            body = json.dumps(reply or {"message": "No such image"}).encode()
            head = b"HTTP/1.1 %d -\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
            reply = head % (200 if reply else 404, len(body)) + body
        self.wfile.write(reply)

    do_POST = do_GET


@pytest.fixture
def engine(monkeypatch, tmp_path):
    """`replies` maps the end of a path to a JSON reply, or to the bytes of a whole one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", Handler) as server,
    ):
        server.replies = {"/version": {"ApiVersion": "1.52"}, "/info": INFO, "/base/json": {"Id": "sha256:1"}}
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        (tmp_path / "config.json").write_text("{}")
        yield server
        server.shutdown()


def test_a_rootless_engine_is_found_by_its_context_and_gives_trials_another_user(engine, monkeypatch, tmp_path):
    engine.replies["/info"] = INFO | {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}
    endpoint = {"Host": f"unix://{engine.server_address}", "SkipTLSVerify": False}
    meta = tmp_path / "contexts" / "meta" / hashlib.sha256(b"rootless").hexdigest() / "meta.json"
    meta.parent.mkdir(parents=True)
    meta.write_text(json.dumps({"Name": "rootless", "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    (tmp_path / "config.json").write_text('{"currentContext": "rootless"}')
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 1000)
    found = connect()
    assert (found.version, found.rootless, found.remote) == ("29.0.0", True, False)
    assert found.trials_user == "65534:65534"


@pytest.mark.parametrize(("version", "namespace"), [("1", None), ("2", "private")])
def test_under_cgroups_v2_a_container_sees_its_own_counters_whatever_the_engines_default(engine, version, namespace):
    engine.replies["/info"] = INFO | {"CgroupVersion": version}
    found = connect()
    assert bounds(found, found.default_limits, network=False).get("cgroupns") == namespace


@pytest.mark.parametrize(
    ("info", "options"),
    [
        ({"SecurityOptions": ["name=apparmor"], "DockerRootDir": "/var/lib/docker"}, ["no-new-privileges"]),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"]}, ["no-new-privileges", "label=disable"]),
        ({"SecurityOptions": ["name=apparmor"], "DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, []),
        ({"OperatingSystem": "Ubuntu Core 22", "DockerRootDir": "/mnt/moved"}, []),
    ],
    ids=["plain", "selinux", "snap", "snap with its data moved"],
)
def test_a_container_gets_the_security_options_that_its_host_can_run(engine, info, options):
    engine.replies["/info"] = INFO | info
    found = connect()
    assert bounds(found, found.default_limits, network=False)["security_opt"] == options


@pytest.mark.parametrize(("component", "name"), [("Engine", "Docker"), ("Podman Engine", "Podman")])
def test_an_engine_is_called_by_its_own_name(engine, component, name):
    engine.replies["/version"] = {"ApiVersion": "1.44", "Components": [{"Name": component}, {"Name": "Conmon"}]}
    assert connect().name == name


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (events({"stream": "Step 1"}, {"errorDetail": {"message": "no room"}}), "no room"),
        (events({"error": "no room"}), "no room"),
        (CHUNKED + b"ff\r\n{", "stopped answering"),
    ],
    ids=["current", "deprecated", "dying"],
)
def test_a_build_or_a_push_that_fails_in_mid_stream_is_an_error(engine, reply, words):
    engine.replies |= {"/build": reply, "/push": reply}
    with pytest.raises(MachineryError, match=words):
        thin_image(connect().client, "base", LOCK)
    with pytest.raises(MachineryError, match=words):
        push_image(connect().client, "torch:1", Progress())


def test_podmans_refusal_of_a_push_is_a_sentence(engine):
    event = events({"errorDetail": {"message": "pinging container registry"}, "error": "pinging container registry"})
    engine.replies["/push"] = event.replace(b"200 OK", b"500 Internal Server Error")
    with pytest.raises(MachineryError, match=r"could not push torch:1: pinging container registry\."):
        push_image(connect().client, "torch:1", Progress())


@pytest.mark.filterwarnings("ignore:docker-credential")
def test_a_build_sends_no_login_and_needs_no_credential_helper(engine, tmp_path):
    engine.replies["/build"] = events({"stream": "done"})
    (tmp_path / "config.json").write_text('{"auths": {"registry": {"auth": "bWU6cHc="}}, "credsStore": "absent"}')
    assert thin_image(connect().client, "base", LOCK).startswith("torchbisect:2.5.1-pip-py3.11-")
    assert not [name for headers in engine.heard for name in headers if name.startswith("X-Registry")]
    with pytest.raises(MachineryError, match="credential helper failed"):
        push_image(connect().client, "torch:1", Progress())


def test_output_that_arrives_with_the_engines_headers_is_not_lost(engine):
    upgraded = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
    engine.replies |= {
        "/exec": {"Id": "1"},
        "/exec/1/start": upgraded + struct.pack(">BxxxL", 1, 5) + b"quick",
        "/exec/1/json": {"Running": False, "ExitCode": 7},
    }
    code = """if True:
        from torchbisect.runtimes.docker import engine, terminal
        exit(terminal.run(engine.connect().client, "container", ["echo"], "/", {}))
    """
    done = subprocess.run([sys.executable, "-c", code], input="", capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("quick", 7), done.stderr


@pytest.mark.skipif(importlib.util.find_spec("paramiko") is not None, reason="docker-py would then use it")
def test_an_engine_behind_ssh_is_refused_and_not_taken_for_absent(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("DOCKER_HOST", f"ssh://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(MachineryError, match="ssh://") as caught:
            connect()
    assert not isinstance(caught.value, UnavailableError)
