"""Images, engines and users."""

import contextlib
import dataclasses
import re
import subprocess
import sys
import threading

import pytest
from docker.errors import NotFound
from docker.types import Mount

from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.target import MACHINE
from torchbisect.runtimes.docker import leftovers, sharing
from torchbisect.runtimes.docker.backend import DockerRuntime
from torchbisect.runtimes.docker.engine import connect
from torchbisect.runtimes.docker.images import empty_image
from torchbisect.runtimes.docker.sharing import Sharing

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def client():
    return connect().client


def own_containers(client, image):
    return client.containers.list(
        all=True, filters={"label": f"{leftovers.OWNER}={leftovers.owner()}", "ancestor": image}
    )


def test_a_combination_has_a_labelled_image_that_adds_no_layer_and_closing_leaves_no_container(
    workshop, client, tmp_path
):
    runtime, environment = workshop.runtime("docker"), workshop.environment("2.6.0")
    session = runtime.open(environment, [workshop.command(tmp_path)], None)
    image = client.images.get(session.image)
    assert (image.labels["torchbisect.torch"], image.labels["torchbisect.lock"]) == ("2.6.0", environment.lock.id)
    assert image.history()[0]["Size"] == 0
    assert own_containers(client, session.image)
    runtime.close()
    assert not own_containers(client, session.image)


def test_the_users_base_image_keeps_its_variables_and_loses_its_entry_point(workshop, environment, client, tmp_path):
    command = workshop.command(tmp_path, "sh", "-c", "echo $MINE")
    thin = workshop.runtime("docker").open(environment, [command], None).image
    draft = client.containers.create(thin, "true", environment={"MINE": "kept"}, entrypoint="false")
    draft.commit("torchbisect-test", environment.lock.id)
    draft.remove()
    runtime = workshop.runtime("docker", base_image=f"torchbisect-test:{environment.lock.id}")
    assert runtime.open(environment, [command], None).run(command).outcome.stdout == "kept\n"


def test_a_base_image_that_is_no_name_is_refused_at_once(workshop):
    with pytest.raises(InputError, match="not the name of an image"):
        workshop.runtime("docker", base_image="x\nRUN true")


def test_a_mount_over_the_containers_own_folders_is_refused_at_once(workshop):
    with pytest.raises(InputError, match="Name a folder inside it"):
        workshop.runtime("docker", mount=["/tmp"])


def test_a_remote_engine_gets_a_baked_image_and_the_scenarios_files_with_no_mount(workshop, client, tmp_path):
    engine = dataclasses.replace(connect(), remote=True)  # simulated: the engine is this machine's
    runtime = DockerRuntime(engine, workshop.equipment())
    workshop.held.callback(runtime.close)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "step.py").write_text("import torch\ntorch.regressed()\n")
    scenario = workshop.script(tmp_path, "import lib.step", name="main.py", files=("main.py", "lib/step.py"))
    session = runtime.open(workshop.environment(), [scenario], None)
    done = session.run(scenario, forked=True)
    assert [frame.file for frame in done.outcome.frames] == ["main.py", "lib/step.py", "torch/planted.py"]
    assert (done.attestation.cudnn, done.attestation.strays) == ("9.1.0", ())
    assert [container.attrs["Mounts"] for container in own_containers(client, session.image)] == [[]]


def test_another_folder_at_the_same_path_is_not_taken_for_ours(monkeypatch, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.mkdir()
    assert Sharing(connect()).sees(ours)
    theirs.mkdir()
    for source in (theirs, tmp_path / "absent"):
        monkeypatch.setattr(sharing, "Mount", lambda target, _, at=source, **more: Mount(target, str(at), **more))
        assert not Sharing(connect()).sees(ours)


def test_without_the_engines_flag_a_trial_still_cannot_gain_privileges(workshop, environment, client, tmp_path):
    engine = dataclasses.replace(connect(), snap=True, selinux=True)  # simulated: this host has neither
    runtime = DockerRuntime(engine, workshop.equipment())
    with contextlib.closing(runtime):
        command = workshop.command(tmp_path, "grep", "NoNewPrivs", "/proc/1/status", "/proc/self/status", "-h")
        session = runtime.open(environment, [command], None)
        assert session.run(command).outcome.stdout == "NoNewPrivs:\t1\n" * 2
        assert ["label=disable"] in [
            one.attrs["HostConfig"]["SecurityOpt"] for one in own_containers(client, session.image)
        ]


def test_the_bases_loader_cache_is_what_ldconfig_would_write(workshop, environment, tmp_path):
    line = "ldconfig -X -C ./real && ldconfig -p -C ./real | grep '=>' >&2; /sbin/ldconfig -p | grep '=>'"
    command = workshop.command(tmp_path, "sh", "-c", line)
    with contextlib.closing(workshop.runtime("docker")) as runtime:
        outcome = runtime.open(environment, [command], None).run(command).outcome
    # ldconfig also lists the names that only a linker uses, and reaches each folder by either of its names.
    ours, real = (
        re.findall(r"(\S+\.so\.\S+) (\(.*\)) => (?:/usr)?(\S+)", text) for text in (outcome.stdout, outcome.stderr)
    )
    assert (
        "libstdc++.so.6",
        "(libc6,x86-64)" if MACHINE == "x86_64" else "(libc6,AArch64)",
        "/lib/libstdc++.so.6",
    ) in ours
    assert [(name, path) for name, _, path in ours] == [(name, path) for name, _, path in real]


def test_a_dead_drivers_container_is_swept_and_a_living_ones_is_not(workshop, client):
    code = "from torchbisect.runtimes.docker.leftovers import owner; print(owner(), end='')"
    owners = [subprocess.check_output([sys.executable, "-c", code], text=True), leftovers.owner()]
    dead, living = (client.containers.create(empty_image(client), "x", labels={leftovers.OWNER: one}) for one in owners)
    workshop.runtime("docker")
    living.remove()
    with pytest.raises(NotFound):
        dead.reload()


def test_a_container_killed_in_mid_trial_gives_no_outcome(workshop, client, tmp_path):
    scenario = workshop.script(tmp_path, "import torch; torch.hangs()")
    session = workshop.runtime("docker").open(workshop.environment("2.6.0"), [scenario], None)
    threading.Timer(0.5, own_containers(client, session.image)[0].kill).start()
    with pytest.raises(MachineryError, match="container ended unexpectedly"):
        session.run(scenario)
