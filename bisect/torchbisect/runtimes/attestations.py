"""Reads what a trial really loaded (its attestation), and its metrics, out of the supervisor's report.

The supervisor is bisect's process inside the sandbox. The lock lists the packages that the trial should have loaded. A
stray is a file that was loaded from outside the environment. A lean environment has small placeholders for NVIDIA's
libraries; one that is called prints its name and exits with a special status.

A process's `imported_with` and `ended_with` are the libraries that it had loaded right after `import torch` and at its
end. `naming.text` takes this machine's paths out of a text, and cuts it to a length.
"""

import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from packaging.utils import canonicalize_name

from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Attestation
from torchbisect.pytorch.lean.stand_ins import CALLED, EXIT_STATUS
from torchbisect.runtimes.paths import Naming
from torchbisect.runtimes.replies import Process, Report

_PLACEHOLDER = re.compile(rf"{CALLED}(\S{{1,200}})")
# How a launcher like torchrun reports a worker's exit status, such as `exitcode: N` or `exit status N`.
_PLACEHOLDER_EXIT = re.compile(rf"exit ?(?:code|status)\s*:? {EXIT_STATUS}\b")
# `libcudart.so.12`, or with the hash that a wheel adds: `libcudart-1a2b3c.so.12`.
_RUNTIME = re.compile(r"libcudart(-\w+)?\.")
_CUDNN = re.compile(r"libcudnn(-\w+)?\.")
_MOST = 64
"""The most items that are kept of a list that a trial reported, and the most characters of a metric's name."""
_WORD_LENGTH = 100
_PATH_LENGTH = 500
_FIRST_CUDNN_9 = 90000
_MAX_PACKAGES = 1000


def read_attestation(
    report: Report, processes: Sequence[Process], worker: Process | None, python: str, lock: Lock, naming: Naming
) -> Attestation:
    """Say which Python, torch and CUDA libraries a trial really loaded.

    The versions are those of `worker`, the process that failed, or else of the last process that imported torch. Stray
    files are collected from every process. `python` is the supervisor's version, used if no process imported torch.
    """
    # An environment without torch has only its Python and its packages to attest.
    if not lock.torch:
        return _attest_packages(processes, python, lock, naming)
    placeholder = None
    if lock.lean:
        placeholder = _placeholder(report, naming)
    packages = _attest_packages(processes, python, lock, naming).packages
    loaded = [process for process in processes if process.torch]
    # `importing` is set as `import torch` begins, and `torch`, the version, once that has succeeded.
    import_failed = worker is not None and worker.importing and not worker.torch
    if import_failed or not loaded:
        began = any(process.importing for process in processes)
        return Attestation(
            python=naming.text(python, 40), import_failed=began, placeholder=placeholder, packages=packages
        )
    if worker and worker in loaded:
        main_process = worker
    else:
        main_process = max(loaded, key=lambda process: process.pid)
    mapped = sorted({path for process in loaded for path in (*process.imported_with, *process.ended_with)})
    # The NVIDIA driver belongs to the machine, and is not listed among the environment's libraries.
    driver = [path for path in mapped if PurePath(path).name.startswith(("libcuda.", "libcudadebugger"))]
    # These decide what was tested, so one from outside the environment is a stray.
    critical = [path for path in mapped if PurePath(path).name.startswith(("libcudart", "libcudnn"))]
    critical += {process.torch_file for process in loaded if process.torch_file}

    def word(text: str | None) -> str | None:
        return None if text is None else naming.text(text, _WORD_LENGTH)

    return Attestation(
        python=word(main_process.python),
        torch=word(main_process.torch),
        git_version=word(main_process.git_version),
        built_for_cuda=word(main_process.built_for_cuda),
        cuda=_runtime_version(main_process),
        # A lean environment's cuDNN is at most a placeholder.
        cudnn=None if lock.lean else _cudnn_version(main_process),
        architectures=tuple(naming.text(name, 20) for name in main_process.architectures[:_MOST]),
        libraries=tuple(naming.library(path) for path in mapped if path not in driver)[:_MOST],
        strays=tuple(naming.text(path, _PATH_LENGTH) for path in critical if not naming.in_environment(path))[:_MOST],
        used_gpu=any(map(_used_gpu, processes)) or main_process.used_gpu,
        placeholder=placeholder,
        touched=_touched(processes, naming),
        packages=packages,
    )


def _attest_packages(processes: Sequence[Process], python: str, lock: Lock, naming: Naming) -> Attestation:
    """Record the version of each imported package.

    A module from outside the environment is a stray if it was imported in place of a package of the lock.
    """
    imported = {module for process in processes for module in process.packages}
    versions = set()
    strays = set()
    for module in imported:
        name = canonicalize_name(module.name)
        if module.version:
            versions.add((naming.text(name, _WORD_LENGTH), naming.text(module.version, _WORD_LENGTH)))
        if lock.canonical_version(name) and not naming.in_environment(module.file):
            strays.add(naming.text(module.file, _PATH_LENGTH))
    return Attestation(
        python=naming.text(python, 40),
        strays=tuple(sorted(strays))[:_MOST],
        packages=tuple(sorted(versions))[:_MAX_PACKAGES],
    )


def read_metrics(report: Report, processes: Sequence[Process], naming: Naming) -> tuple[tuple[str, float], ...]:
    """Return the trial's time and peaks of memory, and the last of each `NAME=1.23` that it printed."""
    metrics = {"wall": report.wall, "memory": float(report.memory)}
    # A process records `used_gpu` and its peak as it ends. Until then its `gpu_memory` is at most a 0 that marks CUDA's
    # start.
    ended = [process for process in processes if process.used_gpu is not None]
    peaks = [process.gpu_memory for process in ended if process.gpu_memory is not None]
    if peaks:
        metrics["gpu_memory"] = float(min(max(0, *peaks), 1 << 62))  # A forged number must not overflow a float.
    # After a failure, standard error holds source lines, whose keyword arguments look like metrics.
    printed = report.stdout.metrics
    if report.exit_code == 0:
        printed = report.stderr.metrics | printed
    metrics |= {naming.text(name, _MOST): value for name, value in list(printed.items())[: 2 * _MOST]}
    return tuple((name, value) for name, value in metrics.items() if math.isfinite(value))


def _used_gpu(process: Process) -> bool:
    """Tell whether a process used the GPU. A killed process left no answer, so having started CUDA counts as use."""
    if process.used_gpu is not None:
        return process.used_gpu
    return process.gpu_memory is not None  # It is first recorded when CUDA starts.


def _touched(processes: Sequence[Process], naming: Naming) -> tuple[str, ...] | None:
    """Return what the processes asked about the GPU's code, or None if one that imported torch was not watched.

    A lean environment may answer such a question, as whether triton is installed, differently from a full one.
    """
    touched = {naming.text(process.touched, _WORD_LENGTH) for process in processes if process.touched}
    if not touched and any(process.torch and not process.watched for process in processes):
        return None
    return tuple(sorted(touched))[:_MOST]


def _placeholder(report: Report, naming: Naming) -> str | None:
    """Name the lean environment's placeholder that the trial called, if it called one."""
    output = report.stderr.text + report.stdout.text
    if match := _PLACEHOLDER.search(output):
        return naming.text(match[1])
    # pytest holds a test's standard error back, and the placeholder's exit leaves it no time to print it.
    if report.exit_code == EXIT_STATUS or _PLACEHOLDER_EXIT.search(output):
        return "unknown"
    return None


def _runtime_version(process: Process) -> str | None:
    """Return the version of the CUDA runtime that torch loaded, which gives 12.4 as 12040.

    None if it loaded none, or that cannot be told.
    """
    path = _torchs_library(process, _RUNTIME)
    if path is None:
        return None
    if number := process.versions.get(path):
        return f"{number // 1000}.{number % 1000 // 10}"
    # Up to CUDA 10 the runtime will not answer without a driver, but its name holds the minor too: `.so.10.2`.
    named = re.search(r"\.so\.((?:[89]|10)\.\d)", path)
    return named[1] if named else None


def _cudnn_version(process: Process) -> str | None:
    """Return the version of the cuDNN that torch loaded, which gives 8.9.2 as 8902, and 9.1.0 as 90100.

    None if it loaded none, or that cannot be told.
    """
    path = _torchs_library(process, _CUDNN)
    if path is None:
        number = process.static_cudnn  # An old torch has cuDNN linked into itself.
    else:
        number = process.versions.get(path)
    if not number:
        return None
    major, rest = divmod(number, 10000 if number >= _FIRST_CUDNN_9 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _torchs_library(process: Process, name: re.Pattern[str]) -> str | None:
    """Return the path of the loaded library of that name which torch uses, or None if none is loaded.

    Several may be loaded: torchvision brings its own CUDA runtime in `torchvision.libs/`. So prefer a library outside
    such a folder, then one that `import torch` loaded, then one in torch's own folder.
    """

    def unlikeliness(path: str) -> tuple[bool, bool, bool]:
        return ".libs/" in path, path not in process.imported_with, "/torch/" not in path

    paths = [path for path in (*process.imported_with, *process.ended_with) if name.match(PurePath(path).name)]
    return min(paths, key=unlikeliness, default=None)
