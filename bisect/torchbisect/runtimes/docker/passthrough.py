"""Gives a container one GPU, in the first way that proves to work from inside."""

import os
import shutil
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from docker import DockerClient
from docker.errors import APIError
from docker.types import DeviceRequest, LogConfig, Mount
from requests import RequestException

from torchbisect.model.environment import Environment
from torchbisect.model.errors import MachineryError
from torchbisect.model.hardware import Gpu
from torchbisect.runtimes.docker.bounds import Limits, bounds
from torchbisect.runtimes.docker.engine import Engine
from torchbisect.runtimes.docker.mounts import binds
from torchbisect.runtimes.gpus import device_minor, driver_folder
from torchbisect.runtimes.paths import CONTAINER_ROOT, Layout

_DEVICES = Path("/dev")
_WSL_DRIVER_STORE = Path("/usr/lib/wsl/drivers")
_DRIVER_INSIDE = "/opt/bisect/driver"
_SMI_INSIDE = "/usr/bin/nvidia-smi"
# The compute and utility libraries. The driver's folder is often the system's own, so it cannot be mounted whole.
_LIBRARIES = (
    "libcuda",
    "libcudadebugger",
    "libdxcore",
    "libnvidia-fatbinaryloader",
    "libnvidia-gpucomp",
    "libnvidia-ml",
    "libnvidia-nvvm*",
    "libnvidia-pkcs11*",
    "libnvidia-ptxjitcompiler",
)
_PROOF_SECONDS = 120
# Python 3.6 syntax. It makes a context, because listing GPUs can work where using one does not.
_PROOF = """
import ctypes, sys, uuid

def call(name, *arguments):
    status = getattr(cuda, name)(*arguments)
    if status:
        text = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(text))
        sys.exit("%s gave %s" % (name, text.value.decode() if text.value else status))

cuda = ctypes.CDLL("libcuda.so.1")
count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
call("cuInit", 0)
call("cuDeviceGetCount", ctypes.byref(count))
seen = []
for index in range(count.value):
    call("cuDeviceGet", ctypes.byref(device), index)
    call("cuDeviceGetUuid", raw, device)
    seen.append("GPU-%s" % uuid.UUID(bytes=raw.raw))
if seen != sys.argv[1:]:
    sys.exit("CUDA sees %s" % ("another GPU" if len(seen) == 1 else "%d GPUs" % len(seen)))
call("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), device)
print("proven")
"""


@dataclass(frozen=True)
class Passthrough:
    """What a container needs in order to see one GPU."""

    way: str
    device_requests: tuple[DeviceRequest, ...] = ()
    devices: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    groups: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()

    def added_to(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments of `containers.create`, with the GPU. Their `environment` must be a mapping."""
        variables = dict(options.get("environment", {}))
        for name, value in self.variables:
            earlier = variables.get(name) if name == "LD_LIBRARY_PATH" else None
            variables[name] = f"{earlier}:{value}" if earlier else value
        # No mount point can be made in a read-only folder of the host's.
        taken = [mount["Target"] for mount in options.get("mounts", ())]
        lists = {
            "device_requests": self.device_requests,
            "devices": self.devices,
            "mounts": [m for m in self.mounts if not any(map(Path(m["Target"]).is_relative_to, taken))],
            "group_add": self.groups,
        }
        longer = {key: [*options.get(key, ()), *more] for key, more in lists.items() if more}
        return {**options, **longer, "environment": variables}


_proven: WeakKeyDictionary[DockerClient, dict[tuple[Gpu, bool], Passthrough]] = WeakKeyDictionary()
_proving = threading.Lock()


def passthrough(engine: Engine, image: str, environment: Environment, gpu: Gpu) -> Passthrough:
    """The first way that shows a container of this image exactly this GPU. Proven once for each engine and GPU."""
    # And once more under an `env:PATH`: the toolkit cannot add its libraries to the host's read-only folders.
    key = gpu, bool(environment.mounts)
    with _proving:
        proven = _proven.setdefault(engine.client, {})
        if key not in proven:
            proven[key] = _first_proven(engine, image, environment, gpu)
        return proven[key]


def _first_proven(engine: Engine, image: str, environment: Environment, gpu: Gpu) -> Passthrough:
    failures = []
    for name, describe in _WAYS.items():
        try:
            way = describe(name, gpu)
            if _on_wsl():  # Its one device carries every GPU.
                way = replace(way, variables=(*way.variables, ("CUDA_VISIBLE_DEVICES", gpu.uuid)))
            _prove(engine.client, way.added_to(_proof_container(engine, image, environment, gpu)))
        except MachineryError as error:
            failures.append(f"  {name}: {error}")
        else:
            return way
    advice = "Install the NVIDIA Container Toolkit, or use --backend local or --device cpu."
    raise MachineryError(
        "\n".join([f"Docker cannot give a container GPU {gpu.index} ({gpu.name}).", *failures, advice])
    )


def _device_request(name: str, gpu: Gpu) -> Passthrough:
    nodes: list[Path] = []
    # The toolkit grants the devices behind the engine's back, and a reload of systemd revokes all that it did not name.
    with suppress(MachineryError):
        nodes = [] if _on_wsl() else _device_nodes(gpu)
    # A base image's own values could withhold libcuda, or ask for a newer driver than the environment's CUDA needs.
    variables = {"VISIBLE_DEVICES": gpu.uuid, "DRIVER_CAPABILITIES": "compute,utility", "DISABLE_REQUIRE": "1"}
    return Passthrough(
        name,
        (DeviceRequest(device_ids=[gpu.uuid], capabilities=[["gpu"]]),),
        _as_devices(nodes),
        variables=tuple((f"NVIDIA_{key}", value) for key, value in variables.items()),
    )


def _cdi_by_uuid(name: str, gpu: Gpu) -> Passthrough:
    return Passthrough(name, (DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={gpu.uuid}"]),))


def _cdi_by_index(name: str, gpu: Gpu) -> Passthrough:
    """Older toolkits name devices by index alone, and on WSL2 there is only `all`."""
    device = "all" if _on_wsl() else gpu.index
    return Passthrough(name, (DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={device}"]),))


def _driver_files(name: str, gpu: Gpu) -> Passthrough:
    folder = driver_folder()
    files = {
        f"{_DRIVER_INSIDE}/{path.name}": path
        for library in _LIBRARIES
        for path in sorted(folder.glob(f"{library}.so*"))
        if path.is_file()
    }
    if not (libcuda := files.get(f"{_DRIVER_INSIDE}/libcuda.so.1")):
        raise MachineryError(f"{folder} holds no libcuda.so.1")
    files[f"{_DRIVER_INSIDE}/libcuda.so"] = libcuda  # Triton links against this name.
    if smi := shutil.which("nvidia-smi", path=f"{folder}:{folder.parent / 'bin'}:{os.defpath}"):
        files[_SMI_INSIDE] = Path(smi)
    if _on_wsl() and _WSL_DRIVER_STORE.is_dir():
        files[str(_WSL_DRIVER_STORE)] = _WSL_DRIVER_STORE
    nodes = _device_nodes(gpu)
    closed = [status for status in map(os.stat, nodes) if not status.st_mode & stat.S_IWOTH]
    return Passthrough(
        name,
        devices=_as_devices(nodes),
        mounts=tuple(_read_only(path.resolve(), target) for target, path in files.items()),
        groups=tuple(sorted({str(status.st_gid) for status in closed})),
        variables=(("LD_LIBRARY_PATH", _DRIVER_INSIDE), ("TRITON_LIBCUDA_PATH", _DRIVER_INSIDE)),
    )


_WAYS: dict[str, Callable[[str, Gpu], Passthrough]] = {
    "device request": _device_request,
    "CDI by UUID": _cdi_by_uuid,
    "CDI by index": _cdi_by_index,
    "driver files": _driver_files,
}


def _on_wsl() -> bool:
    return (_DEVICES / "dxg").exists()


def _device_nodes(gpu: Gpu) -> list[Path]:
    if _on_wsl():
        return [_DEVICES / "dxg"]
    nodes = [_DEVICES / name for name in ("nvidiactl", f"nvidia{device_minor(gpu)}", "nvidia-uvm")]
    for node in nodes:
        if not node.exists():
            raise MachineryError(f"{node} is missing; `nvidia-modprobe -u -c={device_minor(gpu)}` creates it")
    return [*nodes, *_DEVICES.glob("nvidia-uvm-tools")]


def _as_devices(nodes: list[Path]) -> tuple[str, ...]:
    return tuple(f"{node}:/dev/{node.name}:rw" for node in nodes)


def _read_only(source: Path, target: str) -> Mount:
    return Mount(target, str(source), type="bind", read_only=True)


def _proof_container(engine: Engine, image: str, environment: Environment, gpu: Gpu) -> dict[str, Any]:
    """As a trial's, and with its user, who may be the only one that can read an `env:PATH` or open the devices."""
    options = bounds(engine, Limits.of(engine), Layout(CONTAINER_ROOT), network=False)
    return options | {
        "image": image,
        "entrypoint": [str(environment.python), "-I", "-S", "-c", _PROOF, gpu.uuid],
        "environment": options["environment"] | dict(environment.variables),
        "mounts": binds((environment.prefix, *environment.mounts), ()),
        "log_config": LogConfig(type=LogConfig.types.JSON),
        "stdin_open": False,
        "auto_remove": False,
    }


def _prove(client: DockerClient, options: dict[str, Any]) -> None:
    """Some engines accept a request and attach nothing, so only the container's own word counts."""
    try:
        container = client.containers.create(**options)
        try:
            container.start()
            status = container.wait(timeout=_PROOF_SECONDS)["StatusCode"]
            lines = container.logs().decode(errors="replace").strip().splitlines()
        finally:
            with suppress(RequestException):
                container.remove(v=True, force=True)
    except APIError as error:
        raise MachineryError(" ".join(str(error.explanation).split())) from error
    except RequestException as error:
        raise MachineryError("the engine stopped answering, or CUDA hung as it started") from error
    if status or "proven" not in lines:
        raise MachineryError(lines[-1] if lines else f"the check exited with status {status}")
