"""The supervisor: the long-lived process in a sandbox that prepares and runs one trial after another.

bisect's main process sends requests on standard input and reads replies on standard output, until it closes the input.
That span is a session. A message is a line of JSON, and one that has a `size` is followed by that many bytes of a file.
The probe is this package, which the supervisor also installs for the trials' processes to load.

A trial is one run of the user's script. It may be forked from a parent: a process that has already imported torch.
"""

import functools
import itertools
import json
import os
import sys
import time
from typing import Any, Dict, List, Optional, Tuple

from . import copies, deferred, evidence, folders, late, opened, processes
from .forks import Parents
from .watch import SessionClosedError, Watch, wake_on_child

_BLOCK = 1 << 20
_MOST_LISTED = 20000
_OPENED_BYTES = 1 << 23
"""The most that is read of the list of files that a trial opened: 8 MiB."""


def main(root: str, sources: Dict[str, str]) -> None:
    """Serve a session whose folders lie under `root`, and exit. `sources` are the probe's files, by name."""
    processes.take_charge()
    try:
        _Supervisor(root, sources).serve()
    except (SessionClosedError, BrokenPipeError):
        pass
    finally:
        if os.getpid() != 1:  # A container takes its processes and files with it.
            processes.kill_all()
            folders.remove(root)
    os._exit(0)


class _Supervisor:
    """Carries out the requests of bisect's main process. A request's `do` names the method: `run` means `_run`."""

    def __init__(self, root: str, sources: Dict[str, str]) -> None:
        self._root = root
        self._sources = sources
        self._wakeup = wake_on_child()
        self._parents = Parents(self._wakeup)
        self._placed: Dict[str, Tuple[int, int]] = {}
        """The size and time of each file that was put there for the trial."""
        self._snapshots: Dict[str, str] = {}
        """Where the saved copy of each folder lies that is restored before every trial."""
        self._input_copies: Optional[copies.InputCopies] = None
        # Only a sandbox has a /tmp of its own. What is in these folders now are the mounts.
        own_folders = [root, "/tmp", "/dev/shm"] if os.getpid() == 1 else [root]
        self._at_start = {folder: os.listdir(folder) for folder in own_folders}

    def serve(self) -> None:
        """Report Python's version and the environment variables, then carry out requests until the input closes."""
        _reply({"python": ".".join(map(str, sys.version_info[:3])), "variables": dict(os.environ)})
        for line in iter(sys.stdin.buffer.readline, b""):
            if not line.endswith(b"\n"):
                return
            request = json.loads(line.decode())
            getattr(self, "_" + request["do"])(request)

    def _bytecode(self, request: Dict[str, Any]) -> None:
        """Make a writable folder of links to the environment's read-only bytecode.

        A trial can then add the bytecode that is missing, and the next trial finds it there.
        """
        folders.link_files(request["source"], request["target"])

    def _snapshot(self, request: Dict[str, Any]) -> None:
        """Copy some folders as they are now. Each later trial finds them in this state."""
        os.makedirs(request["into"], exist_ok=True)
        for number, folder in enumerate(request["folders"]):
            self._snapshots[folder] = os.path.join(request["into"], str(number))
            # `restore` makes its second folder a copy of its first. A `Room` without arguments sets no limit on size.
            copies.restore(folder, self._snapshots[folder], copies.Room())
        _reply({})

    def _clear(self, request: Dict[str, Any]) -> None:
        """Remove all that the last trial left, and make the next one's folders.

        The request lists the folders to `empty`, the paths to `remove`, the folders to `make`, and the `links` to
        create. The paths in `spare` stay.
        """
        for folder, mounts in self._at_start.items():
            folders.empty(folder, [*mounts, *_names_in(folder, request["spare"])])
        for folder in request["empty"]:
            os.makedirs(folder, exist_ok=True)
            folders.empty(folder, _names_in(folder, request["spare"]))
        for path in request["remove"]:
            folders.remove(path)
        for path in request["make"]:
            os.makedirs(path)
        for path, target in request["links"].items():
            os.symlink(target, path)
        for folder, snapshot in self._snapshots.items():
            copies.restore(snapshot, folder, copies.Room())
        if self._input_copies:
            # Each trial may have as many of the user's files copied as the first.
            self._input_copies.begin_trial()
        self._placed = {}
        self._install_hook()
        _reply({})

    def _install_hook(self) -> None:
        """Write the probe's files where Python loads them at start. The last trial could have changed them."""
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
        """Write the bytes that follow the request into a file."""
        path = request["path"]
        left = request["size"]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            while left:
                data = sys.stdin.buffer.read(min(left, _BLOCK))
                if not data:
                    raise SessionClosedError
                left -= file.write(data)
        os.chmod(path, request["mode"])
        os.utime(path, (request["time"], request["time"]))
        self._placed[path] = _stamp(path)

    def _mirror(self, request: Dict[str, Any]) -> None:
        """Give the next trial copies of, or links to, a folder's entries, so that it cannot change the originals.

        The reply has `linked` if the links need copy on write, and `uncopied` if an entry was too large to protect.

        The request's `names` of the folder `source` go into `target`, less the `hidden` paths. With `copying`, small
        files are copied and not linked. Copy on write turns a link into a copy when the trial writes to it. Where the
        kernel cannot do that, the links are pointed at copies that are made beforehand, in the folder `copies`.
        """
        os.makedirs(request["target"], exist_ok=True)
        hidden = set(request["hidden"])
        mirror = folders.Mirror(hidden, copying=request["copying"])
        mirror.lay_out(request["source"], request["names"], request["target"])
        self._placed.update((path, _stamp(path)) for path in mirror.copies)
        # Only links to the user's own files (`originals`) need protecting.
        if not mirror.links or not request["originals"]:
            _reply({})
            return
        from . import copying  # Most sessions never need it.

        if copying.is_available():
            _reply({"linked": True})
            return
        if self._input_copies is None:
            self._input_copies = copies.InputCopies(request["copies"])
        _reply({"uncopied": self._input_copies.redirect(mirror.links, hidden)[:1]})

    def _run(self, request: Dict[str, Any]) -> None:
        """Run a command, in a fork if that is wished and possible, and report how it went."""
        began = time.monotonic()
        parent = None
        if request["fork"]:
            parent = self._parents.find(request)
        parent_seconds = time.monotonic() - began
        folders.remove(request["records"])
        os.makedirs(request["records"])
        watch = Watch(self._wakeup)
        if request["stream"]:
            watch.stdout.listener = functools.partial(_send_output, "stdout")
            watch.stderr.listener = functools.partial(_send_output, "stderr")
        pid = None
        if parent:
            pid = parent.fork(request, watch)
            if pid is None:  # It did not answer, so the trial runs in a fresh process.
                self._parents.drop(parent)
                parent = None
        if pid is None:
            pid = processes.start(request["command"], request["folder"], request["variables"], watch.streams)
        report = watch.follow(pid, request["timeout"], self._parents.pids())
        if request["stream"]:
            _reply({})  # The streamed output ends here.
        # `records` is the folder in which each of the trial's processes wrote down what it loaded and raised.
        report["processes"] = evidence.gather(request["records"], pid, request["folder"], report["stderr"]["text"])
        report["parent"] = parent.name if parent else ""
        report["parent_seconds"] = parent_seconds
        # A fork gives up if it finds that it would not behave as a fresh process does.
        report["unfaithful"] = bool(parent) and os.path.exists(os.path.join(request["records"], deferred.UNFAITHFUL))
        report["opened"] = _read_opened(request["records"])
        report["late_imports"] = late.gather(request["records"], pid)
        _reply(report)

    def _list(self, request: Dict[str, Any]) -> None:
        """Name the plain files in a folder."""
        _reply({"names": list(itertools.islice(folders.plain_files(request["folder"]), _MOST_LISTED))})

    def _collect(self, request: Dict[str, Any]) -> None:
        """Send the plain files in a folder, except those that were put there for the trial and are unchanged."""
        for name in folders.plain_files(request["folder"]):
            path = os.path.join(request["folder"], name)
            if self._placed.get(path) != _stamp(path):
                _send_file(name, path)
        _reply({})


def _names_in(folder: str, paths: List[str]) -> List[str]:
    """Return the names of those paths that lie directly in `folder`."""
    return [os.path.basename(path) for path in paths if os.path.dirname(path) == folder]


def _send_file(name: str, path: str) -> None:
    """Send a plain file, as a message with its size and then its bytes. Send nothing for anything else."""
    file = folders.open_plain(path)
    if file is None:
        return
    with file:
        size = os.fstat(file.fileno()).st_size
        _reply({"name": name, "size": size, "executable": os.access(path, os.X_OK)})
        for start in range(0, size, _BLOCK):
            length = min(_BLOCK, size - start)
            sys.stdout.buffer.write(file.read(length).ljust(length, b"\0"))  # as many bytes as were announced


def _send_output(stream: str, data: bytes) -> None:
    _reply({"name": stream, "size": len(data)})
    sys.stdout.buffer.write(data)


def _read_opened(records: str) -> List[str]:
    """Return the names that the trial's processes noted as opened. A folder's keeps the `/` at its end.

    If there are more than can be kept, the list holds only the mark `TOO_MANY`.
    """
    data = folders.read(opened.file(records), _OPENED_BYTES)
    noted = set(data.decode("utf-8", "replace").split("\0")[:-1])
    if len(noted) > opened.MOST or len(data) == _OPENED_BYTES:
        return [opened.TOO_MANY]
    names = set()
    for name in noted:
        path = os.path.normpath(name).rstrip("/")
        names.add(f"{path}/" if name.endswith("/") else path)
    return sorted(names)


def _stamp(path: str) -> Tuple[int, int]:
    """Return a file's size and time, by which a change to it shows."""
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def _reply(message: Dict[str, Any]) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()
