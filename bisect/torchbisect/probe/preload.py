"""Runs the imports that a scenario begins with ahead of time, in the parent process from which trials are forked.

It also checks that a fork of that process would still behave as a fresh process does.
"""

import contextlib
import importlib.util
import os
import sys
import time
from typing import Any, List

from . import hook, late

_SECONDS_FOR_THREADS_TO_END = 0.05


def run(imports: List[Any]) -> None:
    """Run these imports, each a module and the names taken from it, up to the first that is not installed.

    A module of the user's must be imported by each trial itself, and the imports after it must still follow it.
    """
    for module, names in imports:
        package = module.partition(".")[0]
        if package not in sys.modules and not _is_installed(importlib.util.find_spec(package)):
            return
        __import__(module, fromlist=names)


def run_late(imports: List[Any], torch: Any) -> int:
    """Run a trial's late imports, each a module and its conditions, as far as the conditions are the same here.

    Return their number, or else the position of the first after which this process is unfit to be forked. A package
    that this process lacks is left to the fork, where the scenario imports it in its turn.
    """
    for position, (module, conditions) in enumerate(imports):
        if module in sys.modules or module.partition(".")[0] not in sys.modules:
            continue
        if conditions != late.conditions():
            break
        try:
            __import__(module)
        except BaseException as error:
            # A package may try a module that is not there. Any other failure may be the bug, and must be the fork's.
            if not isinstance(error, ModuleNotFoundError) or error.name != module:
                return position
        if not can_be_forked(torch):
            return position
    return len(imports)


def _is_installed(spec: Any) -> bool:
    """Tell whether a module lies in Python's library or in site-packages, rather than among the user's files."""
    if spec is None:
        return False
    if spec.has_location:
        places = [spec.origin]
    else:
        places = list(spec.submodule_search_locations or ())  # A namespace package's folders; a built-in has none.
    library = os.path.dirname(os.__file__) + "/"
    return all(
        place.startswith(library) or "/site-packages/" in place or "/dist-packages/" in place for place in places
    )


def can_be_forked(torch: Any) -> bool:
    """Tell whether a forked child would behave as a fresh process does.

    It would not if the imports loaded a module of the user's, or started threads, child processes or CUDA, none of
    which a child inherits.
    """
    if torch and getattr(torch.cuda, "_initialized", False):
        return False
    return not (_loaded_users_module() or _has_children() or _holds_a_gpu() or _has_threads())


def _loaded_users_module() -> bool:
    working_folder = os.getcwd() + "/"
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            # Not with getattr, which makes a lazy module load.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and os.path.abspath(file).startswith(working_folder):
                return True
    return False


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _holds_a_gpu() -> bool:
    """Tell whether this process has a GPU's device open. Under WSL that is /dev/dxg."""
    open_files = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return any(path.startswith(("/dev/nvidia", "/dev/dxg")) for path in open_files)


def _has_threads() -> bool:
    """Tell whether this process has other threads that are still there after a fork.

    OpenBLAS ends its threads at a fork, so they do no harm. OpenMP's stay, once a parallel operation has run.
    """
    child = os.fork()
    if not child:
        hook.exit_now(0)
    os.waitpid(child, 0)
    if _count_threads() > 1:
        time.sleep(_SECONDS_FOR_THREADS_TO_END)
    return _count_threads() > 1


def _count_threads() -> int:
    """Count this process's threads, less jemalloc's, which a child does not need."""
    count = 0
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm", "rb") as name:
            if not name.read().startswith(b"jemalloc"):
                count += 1
    return count


def made_folders() -> List[str]:
    """List the folders that the imports made in the home and the temporary folder.

    Those two are emptied before each trial, so a forked trial has to make the folders again.
    """
    # The sandbox's writable `scratch` lies beside its folder of records. A HOME or TMPDIR elsewhere is not emptied.
    scratch = os.path.dirname(os.environ.get("BISECT_PROBE_RECORDS", "")) + "/scratch/"
    tops = [os.environ[name] for name in ("HOME", "TMPDIR") if os.environ.get(name, "").startswith(scratch)]
    if "TMPDIR" not in os.environ:  # Only a sandbox, which has a /tmp of its own, sets none.
        tops.append("/tmp")
    folders = []
    for top in tops:
        device = os.stat(top).st_dev
        for folder, subfolders, _ in os.walk(top):
            # What lies on another device is a mount of the user's.
            subfolders[:] = [name for name in subfolders if os.lstat(os.path.join(folder, name)).st_dev == device]
            folders.append(folder)
    return folders
