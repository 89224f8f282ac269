"""Failures that the sandbox causes, each with the option that lifts it."""

import os
import re
from itertools import pairwise, takewhile
from pathlib import Path

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.model.options import nearby
from torchbisect.model.question import Question
from torchbisect.model.trial import Observation
from torchbisect.runtimes.backends import is_sandbox

_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable|NameResolutionError|"
    r"couldn't connect to 'https?:|Could not resolve host|LocalEntryNotFoundError"
)
_NO_COMPILER = re.compile(
    r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find C compiler|"
    r"No such file or directory: '(?:gcc|g\+\+|c\+\+|cc)'|"
    r"\b(?:gcc|g\+\+|c\+\+|cc): (?:command )?not found|'which', 'c\+\+'"
)
_NO_LIBRARY = re.compile(
    r"\b(lib(?:EGL|GLU|GLES|OSMesa|OpenCL|X[a-z]|xcb|xkb|SM|ICE|vulkan|sndfile|sox|asound|av(?:codec|format|util)|"
    r"numa|mpi|ibverbs|fontconfig|cairo)[\w-]*\.so[.\d]*): cannot open shared object file"
)
"""Those that a system's package manager brings. A missing library of torch's or NVIDIA's is a bug to search for."""
_NO_FILE = re.compile(
    r"(?i)FileNotFound|no such file|not exist|not found|(?:cannot|could not|couldn't|unable to) (?:open|find)"
)
_PATH = re.compile(r"(?<![\w.$/])(?:\.\./|/(?!(?:usr|lib\w*|bin|etc|proc|sys|dev|run)/))[^\s'\",:]*\w")


def sandbox_cause(observation: Observation, question: Question) -> str | None:
    errors, opened = errors_of(observation.outcome), question.options
    said = "\n".join(f"{error.exception}: {error.message}" for error in errors)
    if _NO_COMPILER.search(said) and not question.scenarios[0].compiles:
        return "Trials have no C++ compiler. Add --compiler."
    in_sandbox = is_sandbox(observation.backend)
    if in_sandbox and "--network" not in opened and _NO_NETWORK.search(said + observation.outcome.traceback):
        return "Trials have no network. Add --network, or fetch what it needs beforehand and --mount that."
    folder = os.path.abspath(question.scenarios[0].place)
    shared = [folder, *(os.path.abspath(path) for flag, path in pairwise(opened) if flag == "--mount")]
    for name in _PATH.findall(said) if _NO_FILE.search(said) else ():
        path = Path(os.path.normpath(os.path.join(folder, name)))
        if (in_sandbox or name.startswith(".")) and os.path.exists(path) and not any(map(path.is_relative_to, shared)):
            # The widest folder that holds the file and not the scenario, as `../data` for `../data/train/1.png`.
            apart = list(takewhile(lambda one: not Path(folder).is_relative_to(one), [path, *path.parents]))
            wanted = apart[-1] if name.startswith(".") and apart else path if path.is_dir() else path.parent
            return f"{name} is on this machine, and trials cannot see it. Add --mount {nearby(wanted)}."
    return None


def missing_library(observation: Observation) -> str | None:
    said = "\n".join(error.message for error in errors_of(observation.outcome))
    if is_sandbox(observation.backend) and (library := _NO_LIBRARY.search(said)):
        return f"The image has no {library[1]}. Add --base-image with one that has it, or --backend local."
    return None
