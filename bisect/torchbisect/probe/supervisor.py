"""Serves one session: requests on standard input, replies on standard output, until the input closes.

A message is a line of JSON. One that has a `size` is followed by that many bytes of a file.
"""

import json
import os
import sys
import time
from typing import Any, Dict, List, Tuple

from . import deferred, evidence, folders, opened, processes
from .forks import Parents
from .watch import DriverGoneError, Watch, wake_on_child

_BLOCK = 1 << 20
_OPENED_BYTES = 1 << 23


def main(root: str, sources: Dict[str, str]) -> None:
    processes.take_charge()
    try:
        _Supervisor(root, sources).serve()
    except (DriverGoneError, BrokenPipeError):
        pass
    finally:
        if os.getpid() != 1:  # A container takes its processes and files with it.
            processes.kill_all()
            folders.remove(root)
    os._exit(0)


class _Supervisor:
    def __init__(self, root: str, sources: Dict[str, str]) -> None:
        self._root = root
        self._sources = sources
        self._wakeup = wake_on_child()
        self._parents = Parents(self._wakeup)
        self._placed: Dict[str, Tuple[int, int]] = {}
        self._shared = {path: os.listdir(path) for path in ("/tmp", "/dev/shm") if os.getpid() == 1}

    def serve(self) -> None:
        _reply({"python": ".".join(map(str, sys.version_info[:3])), "variables": dict(os.environ)})
        for line in iter(sys.stdin.buffer.readline, b""):
            if not line.endswith(b"\n"):
                return
            request = json.loads(line.decode())
            getattr(self, "_" + request["do"])(request)

    def _bytecode(self, request: Dict[str, Any]) -> None:
        """The store's bytecode is read-only. Behind links, what a trial compiles besides serves the next trial."""
        folders.link_files(request["source"], request["target"])

    def _clear(self, request: Dict[str, Any]) -> None:
        for folder, mounts in self._shared.items():
            folders.empty(folder, mounts)
        for path in [*request["remove"], *request["make"], *request["links"]]:
            folders.remove(path)
        for path in request["make"]:
            os.makedirs(path)
        for path, target in request["links"].items():
            os.symlink(target, path)
        self._placed = {}
        self._install_hook()
        _reply({})

    def _install_hook(self) -> None:
        """Anew for each trial, since the last one could write here."""
        probe = os.path.join(self._root, "probe")
        package = os.path.join(probe, "_bisect_probe")
        user_site = os.path.join(probe, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
        folders.remove(probe)
        os.makedirs(os.path.join(package, "instruments"))
        os.makedirs(user_site)
        for name, text in self._sources.items():
            with open(os.path.join(package, name), "w", encoding="utf-8") as file:
                file.write(text)
            os.utime(file.name, (0, 0))  # keeps its bytecode valid
        os.symlink(os.path.join(package, "customize.py"), os.path.join(probe, "sitecustomize.py"))
        os.symlink(os.path.join(package, "customize.py"), os.path.join(user_site, "usercustomize.py"))

    def _put(self, request: Dict[str, Any]) -> None:
        path, left = request["path"], request["size"]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            while left:
                data = sys.stdin.buffer.read(min(left, _BLOCK))
                if not data:
                    raise DriverGoneError
                left -= file.write(data)
        os.chmod(path, request["mode"])
        os.utime(path, (request["time"], request["time"]))
        self._placed[path] = _stamp(path)

    def _mirror(self, request: Dict[str, Any]) -> None:
        os.makedirs(request["target"], exist_ok=True)
        copies, linked = folders.mirror(request["source"], request["names"], request["target"], request["copying"])
        self._placed.update((path, _stamp(path)) for path in copies)
        _reply({"linked": linked})

    def _run(self, request: Dict[str, Any]) -> None:
        began = time.monotonic()
        parent = self._parents.find(request) if request["fork"] else None
        parent_seconds = time.monotonic() - began
        folders.remove(request["records"])
        os.makedirs(request["records"])
        watch = Watch(self._wakeup)
        pid = parent.fork(request, watch) if parent else None
        if pid is None:
            if parent:
                self._parents.drop(parent)
                parent = None
            pid = processes.start(request["command"], request["folder"], request["variables"], watch.streams)
        report = watch.follow(pid, request["timeout"], self._parents.pids())
        report["processes"] = evidence.gather(request["records"], pid, request["folder"], report["stderr"]["text"])
        report["parent"] = parent.name if parent else ""
        report["parent_seconds"] = parent_seconds
        report["unfaithful"] = bool(parent) and os.path.exists(os.path.join(request["records"], deferred.UNFAITHFUL))
        report["opened"] = _opened(request["records"])
        _reply(report)

    def _collect(self, request: Dict[str, Any]) -> None:
        """Send the plain files that the trial wrote."""
        for name in folders.plain_files(request["folder"]):
            path = os.path.join(request["folder"], name)
            size, _ = stamp = _stamp(path)
            file = None if self._placed.get(path) == stamp else folders.open_plain(path)
            if file is not None:
                with file:
                    _reply({"name": name, "size": size, "executable": os.access(path, os.X_OK)})
                    for start in range(0, size, _BLOCK):
                        length = min(_BLOCK, size - start)
                        sys.stdout.buffer.write(file.read(length).ljust(length, b"\0"))
        _reply({})


def _opened(records: str) -> List[str]:
    data = folders.read(opened.file(records), _OPENED_BYTES)
    written = set(data.decode("utf-8", "replace").split("\0")[:-1])
    names = {os.path.normpath(name).rstrip("/") + "/" * name.endswith("/") for name in written}
    return [opened.TOO_MANY] if len(written) > opened.MOST or len(data) == _OPENED_BYTES else sorted(names)


def _stamp(path: str) -> Tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def _reply(message: Dict[str, Any]) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()
