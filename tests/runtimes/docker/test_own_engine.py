"""A real engine that the test starts, sets up and kills. The machine's own is never touched."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker
import pytest

import torchbisect
from torchbisect.api.build import build
from torchbisect.environments.store.store import Store
from torchbisect.execution.log import read_log
from torchbisect.model.errors import MachineryError
from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Observation
from torchbisect.runtimes.docker.baking import loading
from torchbisect.runtimes.docker.images import empty_image
from torchbisect.runtimes.docker.mounts import binds
from torchbisect.runtimes.mounts import with_host_system

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0 or not shutil.which("dockerd"), reason="needs root and dockerd"),
]

# In namespaces of its own, it shares no bridge and no containerd with the machine's engine.
APART = ("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh")
SEARCH = ("--good", "2.4.1", "--bad", "2.5.0", "--no-explain", "--backend", "docker", "--results", "out", "--json")


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class OwnEngine:
    def __init__(self, folder, shell):
        self.folder, self.address, self._shell = folder, f"unix://{folder}/socket", shell
        (folder / "none.json").write_text("{}")

    def do(self, line):
        """In the engine's namespaces."""
        print(line, file=self._shell.stdin, flush=True)

    def start(self, options=""):
        alone = (
            f"--bridge=none --iptables=false --config-file {self.folder}/none.json --cgroup-parent /{self.folder.name}"
        )
        self.do(f"dockerd {alone} -H {self.address} --data-root {self.folder}/data --storage-driver vfs {options} &")
        until(lambda: self.containers() is not None)

    def start_podman(self):
        settings = self.folder / ".config" / "containers"
        settings.mkdir(parents=True)
        (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (settings / "own.conf").write_text('[containers]\nlog_driver = "k8s-file"\n[engine]\nlock_type = "file"\n')
        self.do("mount -t tmpfs none /var/lib || exit")
        variables = f"HOME={self.folder} CONTAINERS_CONF_OVERRIDE={settings}/own.conf"
        self.do(f"{variables} podman --root {self.folder}/data system service --time 0 {self.address} &")
        until(lambda: self.containers() is not None)

    def start_rootless(self):
        (self.folder / "ids").write_text("nobody:200000:65536\n")
        shutil.chown(self.folder, "nobody")
        self.do(f"mount --bind {self.folder}/ids /etc/subuid; mount --bind {self.folder}/ids /etc/subgid")
        nobody = (
            f"setpriv --reuid 65534 --regid 65534 --clear-groups env HOME={self.folder} XDG_RUNTIME_DIR={self.folder}"
        )
        dockerd = f"dockerd --bridge=none --iptables=false -H {self.address} --storage-driver vfs"
        self.do(f"{nobody} rootlesskit --copy-up=/run --propagation=rslave {dockerd} &")
        until(lambda: self.containers() is not None)

    def kill(self):
        """The daemons alone, as a crash would: the containers go on."""
        # Left to itself containerd exits a little later, and a dockerd that has adopted it by then never starts.
        pid = "/run/docker/containerd/containerd.pid"
        self.do(f"kill -9 $! $(cat {pid}); wait $!; rm {pid}")

    def containers(self):
        """None while it does not answer."""
        with (
            contextlib.suppress(docker.errors.DockerException, OSError),
            contextlib.closing(docker.APIClient(self.address, timeout=10)) as client,
        ):
            return client.containers(all=True)

    def commands(self):
        """Of the processes in its containers."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.folder.name in (process / "cgroup").read_text():
                    found.append((process / "cmdline").read_bytes())
        return list(filter(None, found))


@pytest.fixture
def engine(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="torchbisect-test-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        with subprocess.Popen(APART, stdin=subprocess.PIPE, text=True) as shell:
            own = OwnEngine(folder, shell)
            own.do("mount -t tmpfs none /run || exit")
            monkeypatch.setenv("DOCKER_HOST", own.address)
            yield own
        for group in [*Path("/sys/fs/cgroup").glob(folder.name), *Path("/sys/fs/cgroup").glob(f"*/{folder.name}")]:
            subprocess.run(["find", group, "-depth", "-type", "d", "-delete"], check=False, capture_output=True)


def observations(folder):
    exists = (folder / "log.jsonl").exists()
    return [record for record in read_log(folder) if isinstance(record, Observation)] if exists else []


def test_an_engine_that_dies_in_mid_trial_gives_no_verdict_and_leaves_nothing(engine, bisect, scenario, tmp_path):
    arguments = ("run", scenario("import os\nos.system('sleep 1.5')\ntorch.regressed()"), *SEARCH)
    engine.start()
    with bisect.start(*arguments) as driver:
        until(lambda: observations(tmp_path / "out") or driver.poll() is not None)
        until(lambda: any(command.startswith(b"sleep") for command in engine.commands()), seconds=60)
        engine.kill()
        _, errors = driver.communicate(timeout=120)
    assert (driver.returncode, "Once Docker runs" in errors, "Traceback" in errors) == (3, True, False), errors
    before = observations(tmp_path / "out")
    assert all(seen.outcome.ending is Ending.PASSED or seen.outcome.message == "planted regression" for seen in before)

    engine.start()
    answer = bisect(*arguments).json
    assert (answer["last_good"]["torch"], answer["first_bad"]["torch"], answer["untestable"]) == ("2.4.1", "2.5.0", [])
    assert observations(tmp_path / "out")[: len(before)] == before
    assert (engine.containers(), engine.commands()) == ([], [])


def test_on_an_engine_that_remaps_users_an_install_can_be_finished(engine, workshop, tmp_path):
    (engine.folder / "ids").write_text("nobody:200000:65536\nnogroup:200000:65536\n")
    engine.do(f"mount --bind {engine.folder}/ids /etc/subuid; mount --bind {engine.folder}/ids /etc/subgid")
    engine.start("--userns-remap nobody:65534")
    runtime = workshop.runtime("docker")
    lock = workshop.environment().lock
    store = Store(tmp_path / "store", workshop.catalog, workshop.progress)
    with contextlib.closing(runtime), store.use(lock, runtime.finish) as environment:
        assert list(environment.bytecode.rglob("torch/planted.*.pyc"))


def boundary(answer):
    return answer["last_good"]["torch"], answer["first_bad"]["torch"], answer["untestable"]


@pytest.mark.skipif(not shutil.which("podman"), reason="needs podman")
@pytest.mark.parametrize("baked", [(), ("--bake",)], ids=["mounted", "baked"])
def test_podman_runs_a_search_under_its_own_name(engine, bisect, scenario, baked):
    engine.start_podman()
    done = bisect("run", scenario("torch.regressed()"), *SEARCH, *baked)
    assert boundary(done.json) == ("2.4.1", "2.5.0", [])
    assert "Running in Podman" in done.stderr
    assert "does not see" not in done.stderr
    assert engine.containers() == []


@pytest.mark.skipif(
    not (shutil.which("rootlesskit") and shutil.which("newuidmap")), reason="needs rootlesskit and uidmap"
)
def test_rootless_docker_runs_a_search(engine, bisect, scenario):
    engine.start_rootless()
    script = shutil.copy(scenario("import os\nassert os.getuid() == 65534\ntorch.regressed()"), engine.folder)
    done = bisect("run", script, *SEARCH, env={"BISECT_CACHE": engine.folder / "store"})
    assert boundary(done.json) == ("2.4.1", "2.5.0", [])
    assert "does not see" not in done.stderr


def test_under_the_snaps_confinement_trials_run_and_gain_no_privileges(engine, bisect, workshop, tmp_path):
    """Like the snap, this engine keeps its data in /var/snap, has folders of its own, and refuses no-new-privileges."""
    runc = engine.folder / "runc"
    runc.write_text("""#!/bin/sh
        case " $* " in *" create "*) grep -q '"noNewPrivileges":true' config.json && exit 1;; esac
        exec runc "$@"
    """)
    runc.chmod(0o755)
    engine.do(
        f"mount -t tmpfs none /var; mount -t tmpfs none {tmp_path}; mkdir -p /var/snap/docker {engine.folder}/data"
    )
    engine.do(f"mount --bind {engine.folder}/data /var/snap/docker")
    engine.start(f"--data-root /var/snap/docker/common --add-runtime snap={runc} --default-runtime snap")
    (tmp_path / "lib.py").write_text("print(open('/proc/self/status').read())")
    scenario = workshop.script(tmp_path, "import lib", name="main.py", files=("main.py", "lib.py"))
    with contextlib.closing(workshop.runtime("docker")) as runtime:
        assert "NoNewPrivs:\t1" in runtime.open(workshop.environment(), [scenario], None).run(scenario).outcome.stdout
    shell = bisect("shell", "2.5.1", "--", "python", "lib.py")
    assert "NoNewPrivs:\t1" in shell.stdout, shell.stderr
    assert f"does not see {tmp_path}" in shell.stderr


def test_a_search_runs_from_a_container_that_has_the_engines_socket(
    engine, bisect, scenario, standin_variables, store, tmp_path
):
    """The container has no network, so the store is filled first. At its path the engine has an empty folder."""
    script, elsewhere = scenario("torch.regressed()"), engine.folder / "store"
    engine.start()
    assert bisect("run", script, *SEARCH).returncode == 0
    elsewhere.mkdir()
    engine.do(f"mount --bind {store} {elsewhere}; mount -t tmpfs none {store}; touch {engine.folder}/hidden")
    until((engine.folder / "hidden").exists)

    ours = [Path(sys.prefix), Path(sys.base_prefix), Path(torchbisect.__file__).parents[2]]
    volumes = {elsewhere: store, tmp_path: "/workspace", engine.folder / "socket": "/var/run/docker.sock"}
    variables = {name: value for name, value in (os.environ | standin_variables).items() if value is not None}
    del variables["DOCKER_HOST"]
    with contextlib.closing(docker.from_env()) as client:

        def inside(*arguments):
            container = client.containers.run(
                empty_image(client),
                [str(Path(sys.executable).with_name("bisect")), *arguments, "--offline"],
                mounts=binds(with_host_system(ours), ()),
                volumes=[f"{source}:{target}" for source, target in volumes.items()],
                environment=variables,
                working_dir="/workspace",
                detach=True,
            )
            status = container.wait(timeout=900)["StatusCode"]
            return status, container.logs(stderr=False).decode(), container.logs(stdout=False).decode()

        for more in ((), ("--bake",)):
            status, answer, said = inside("run", script.name, *SEARCH, "--fresh", *more)
            assert status == 0, said
            assert boundary(json.loads(answer)) == ("2.4.1", "2.5.0", [])
            assert "with baked images, since it does not see the store" in said
            assert "does not see /workspace" in said
        status, _, said = inside("run", script.name, *SEARCH, "--mount", "/workspace")
        assert (status, "at the same path" in said) == (2, True), said


@pytest.mark.skipif(not shutil.which("podman"), reason="needs podman")
def test_podman_gets_a_baked_image_in_one_archive_and_says_why_a_push_fails(engine, standins, monkeypatch):
    engine.start_podman()
    sent, upload = [], loading.upload
    monkeypatch.setattr(loading, "upload", lambda *arguments: sent.append(upload(*arguments)) or sent[-1])
    with pytest.raises(MachineryError, match=r"push.*127\.0\.0\.1"):  # The engine has no network.
        build("2.5.1", tag="127.0.0.1:1/torch", push=True)
    assert sent == [""]
