"""The bounds of a container."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from docker.types import LogConfig

from torchbisect.model.environment import Environment
from torchbisect.runtimes.docker.engine import Engine
from torchbisect.runtimes.docker.leftovers import OWNER, owner
from torchbisect.runtimes.paths import Layout
from torchbisect.runtimes.wire import probe_command

_PROBE_BYTES = 1 << 30
_NO_NEW_PRIVILEGES = """\
import ctypes, os, signal, sys
if ctypes.CDLL(None).prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit("the kernel refuses PR_SET_NO_NEW_PRIVS")
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execvp("sh", ["sh", "-c", 'exec "$@"', "sh"] + sys.argv[1:])
"""


@dataclass(frozen=True)
class Limits:
    memory: int
    scratch: int
    """Bytes in each of the working folder, /tmp and /dev/shm. They live in memory, and count towards it."""
    processes: int
    """Threads count too, and torch starts one for each core in each process."""

    @classmethod
    def of(cls, engine: Engine) -> "Limits":
        return cls(engine.memory * 3 // 4, engine.memory // 5, max(2048, 64 * engine.cpus))


def confined(engine: Engine, environment: Environment, command: Sequence[str]) -> Sequence[str]:
    """A command for a container, such that it cannot gain privileges. Under the snap it gives them up itself."""
    return probe_command(environment, _NO_NEW_PRIVILEGES, *command) if engine.snap else command


def _security(engine: Engine) -> list[str]:
    # With this flag, AppArmor refuses the change from the snap's profile to the container's, and so every exec.
    options = [] if engine.snap else ["no-new-privileges"]
    # SELinux denies a labelled container every mount. The other cure would be to relabel the user's files.
    return [*options, "label=disable"] if engine.selinux and not engine.remote else options


def bounds(engine: Engine, limits: Limits, layout: Layout, *, network: bool) -> dict[str, Any]:
    """Keyword arguments of `containers.create`."""
    sizes = {str(layout.root): _PROBE_BYTES, str(layout.scratch): limits.scratch, "/tmp": limits.scratch}
    options = {
        "user": "{}:{}".format(*engine.user),
        "cap_drop": ["ALL"],
        "security_opt": _security(engine),
        "read_only": True,
        # Docker's own default is noexec and the image's mode, under which DataLoader hangs and compiling fails.
        "tmpfs": {path: f"exec,mode=1777,size={size}" for path, size in sizes.items()},
        "shm_size": limits.scratch,
        # `network_disabled` would take the loopback away too.
        "network_mode": "bridge" if network else "none",
        "hostname": "localhost",
        "use_config_proxy": False,
        # CUDA's base images say `all`, which an engine whose default runtime is NVIDIA's would grant.
        "environment": {"NVIDIA_VISIBLE_DEVICES": "void"},
        "working_dir": "/",
        "healthcheck": {"test": ["NONE"]},
        "init": False,  # The supervisor must be process 1, which no trial can kill.
        "log_config": LogConfig(type=LogConfig.types.NONE),
        "labels": {OWNER: owner()},
        # Without `detach`, the container's input closes with our socket, and so with this process.
        "stdin_open": True,
        "auto_remove": True,
    }
    if not engine.as_stranger:
        options["group_add"] = [str(group) for group in os.getgroups() if group]
    if engine.remaps_users and not engine.remote:
        options["userns_mode"] = "host"  # Under another uid, the user could not read their files or finish an install.
    if engine.cgroups_v2:
        options["cgroupns"] = "private"  # In the host's, the supervisor would not find its count of memory kills.
    if engine.limits_memory:
        options |= {"mem_limit": limits.memory, "memswap_limit": limits.memory}
    if engine.limits_processes:
        options["pids_limit"] = limits.processes
    return options
