"""Searches on real torch from an empty store, each beside the same search by hand.

A way is one means to the answer: bisect in `docker` or `bubblewrap`, bisect with its whole explanation (`explained`, in
Docker), or a tool for a search by hand. Docker's base image is built before the clock starts.
"""

import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import docker
from by_hand import TOOLS, SearchByHand
from proxy import held_to
from usage import Usage

from torchbisect.api.workbench import Workbench
from torchbisect.model.options import Options
from torchbisect.model.shipped import shipped
from torchbisect.runtimes.docker.images import base_image

PYTHON_CAUSES = ("module_children_reorder", "plateau_verbose_kwarg", "load_numpy_scalar_checkpoint")
ENDS = dict.fromkeys(PYTHON_CAUSES, ("2.0.0", "2.9.1")) | {"sdpa_nan_query": ("2.0.0", "2.5.1")}
"""The good and the bad release of each case. The last has a C++ cause, which 2.6.0 mended."""
OWN_WAYS = {
    "docker": ("--backend", "docker", "--no-explain"),
    "bubblewrap": ("--backend", "bubblewrap", "--no-explain"),
    "explained": ("--backend", "docker"),
}
WAYS = (*OWN_WAYS, *TOOLS)
DESK_BITS_A_SECOND = 200e6
ROOT = Path(__file__).resolve().parents[1]
BISECT = Path(sys.executable).with_name("bisect")

Work = Callable[[Path], str]
"""Does one search in an empty folder, and says what it found."""


def script(case: str) -> Path:
    return shipped("scenarios") / "cpu" / f"{case}.py"


def arguments_of(case: str) -> list[str]:
    good, bad = ENDS[case]
    return [case, "--torch", f"{good}..{bad}", "--good", good, "--bad", bad]


def search(folder: Path, *arguments: str | Path, store: Path | None = None) -> dict:
    """Run `bisect run` in the folder, and return its answer."""
    variables = os.environ | ({"BISECT_CACHE": str(store)} if store else {})
    command = [BISECT, "run", *arguments, "--device", "cpu", "--fresh", "--json"]
    return json.loads(subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False).stdout)


def first_bad_of(answer: dict, package: str) -> str:
    """Return a package's first failing release, or why the answer has none."""
    if answer.get("status") != "found":
        return f"nothing ({answer.get('error') or answer.get('status')})"
    return answer["first_bad"][package]


def cold_search(arguments: Sequence[str], folder: Path) -> str:
    return first_bad_of(search(folder, *arguments, store=folder / "store"), "torch")


def measured(work: Work) -> tuple[str, Usage]:
    """Do the work in a folder of its own. Return what it found, and what the machine used meanwhile."""
    with tempfile.TemporaryDirectory(prefix="bisect-bench-") as folder:
        os.sync()
        before = Usage.now()
        found = work(Path(folder))
        usage = Usage.now().since(before)
        remove_images(Path(folder, "store"))
    return found, usage


def remove_images(store: Path) -> None:
    """Remove the images of this store's environments, so that the next run makes its own."""
    locks = {path.name for path in store.glob("environments/*")}
    with suppress(docker.errors.DockerException), closing(docker.from_env()) as client:
        for image in client.images.list("torchbisect"):
            if image.labels.get("torchbisect.lock") in locks:
                with suppress(docker.errors.APIError):
                    client.images.remove(image.id)


def build_base_image(ways: Sequence[str]) -> None:
    """Build Docker's base image if one of these ways needs it, and the engine lacks it."""
    if any("docker" in OWN_WAYS.get(way, ()) for way in ways):
        with Workbench(Options()) as bench, closing(docker.from_env()) as client:
            base_image(client, bench.store, bench.resolver, bench.progress, None)


def race(title: str, works: Mapping[str, Work], options: Namespace) -> Iterator[str]:
    """Report each run as it ends, then each way's medians, and how they compare with each search by hand.

    The ways take turns, so that a slow spell of the network falls on all alike.
    """
    build_base_image(list(works))
    wanted = dict.fromkeys(works, options.runs) | dict.fromkeys(TOOLS, options.runs_by_hand or options.runs)
    runs: dict[str, list[tuple[str, Usage]]] = {way: [] for way in works}
    for number in range(1, max(wanted.values()) + 1):
        for way, work in works.items():
            if number <= wanted[way]:
                found, usage = measured(work)
                runs[way].append((found, usage))
                yield f"  {title}, {way}, run {number}: {found} in {usage}"

    medians = {}
    for way, results in runs.items():
        usages = [usage for _, usage in results]
        medians[way] = Usage(*map(statistics.median, zip(*usages, strict=True)))
    for way, results in runs.items():
        findings = " or ".join(sorted({found for found, _ in results}))
        line = f"{title}, {way}, median of {len(results)}: {findings} in {medians[way]}"
        for tool in TOOLS:
            if tool in medians and way not in TOOLS:
                line += f"; {medians[tool].seconds / medians[way].seconds:.2f} times {tool}'s speed"
        yield line


def works_for(case: str, ways: Sequence[str]) -> dict[str, Work]:
    works: dict[str, Work] = {}
    for way in ways:
        if way in TOOLS:
            works[way] = SearchByHand.prepare(way, script(case), *ENDS[case])
        else:
            works[way] = functools.partial(cold_search, [*arguments_of(case), *OWN_WAYS[way]])
    return works


def cold(options: Namespace) -> Iterator[str]:
    """Each case in each way. By default only the first case is explained, and pip is left out."""
    for case in options.cases or ENDS:
        ways = ["docker", "bubblewrap", "uv", "micromamba"]
        if case == PYTHON_CAUSES[0]:
            ways.insert(2, "explained")
        yield from race(case, works_for(case, options.ways or ways), options)


def desk(options: Namespace) -> Iterator[str]:
    """The first case at 200 Mbit/s. The proxy that holds it to that adds its own processor time."""
    for case in options.cases or PYTHON_CAUSES[:1]:
        works = works_for(case, options.ways or ["docker", "uv", "micromamba"])
        build_base_image(list(works))
        with held_to(DESK_BITS_A_SECOND) as variables, mock.patch.dict(os.environ, variables):
            yield from race(f"{case} at 200 Mbit/s", works, options)


def freezes(options: Namespace) -> Iterator[str]:
    """The whole answer between two outputs of `pip freeze`, half a year apart."""

    def work(backend: str, folder: Path) -> str:
        shutil.copytree(ROOT / "benchmarks/upgrades/transformers_freezes", folder / "project")
        arguments = ["repro.py", "--good", "good.txt", "--bad", "bad.txt", "--backend", backend]
        answer = search(folder / "project", *arguments, store=folder / "store")
        return first_bad_of(answer, "transformers")

    works = {backend: functools.partial(work, backend) for backend in backends_of(options)}
    yield from race("transformers_freezes", works, options)


def backends_of(options: Namespace) -> list[str]:
    return [way for way in options.ways or ["docker"] if way in ("docker", "bubblewrap")]


def profile(options: Namespace) -> Iterator[str]:
    """Where the seconds of one search go."""

    def work(case: str, way: str, folder: Path) -> str:
        command = [sys.executable, ROOT / "benchmarks/steps.py", *arguments_of(case), *OWN_WAYS[way], "--device", "cpu"]
        variables = os.environ | {"BISECT_CACHE": str(folder / "store")}
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False).stderr

    ways = [way for way in options.ways or ["docker"] if way in OWN_WAYS]
    build_base_image(ways)
    for case in options.cases or PYTHON_CAUSES[:1]:
        for way in ways:
            report, usage = measured(functools.partial(work, case, way))
            yield f"{case}, {way}: {usage}"
            yield from report.splitlines()


def scan(options: Namespace) -> Iterator[str]:
    def work(folder: Path) -> str:
        (folder / "healthy.py").write_text("import torch\n\nassert torch.ones(3).sum() == 3\n")
        answer = search(folder, "healthy.py", "--torch", "1.7.1..", "--no-explain", store=folder / "store")
        return f"{answer['status']} in {answer['cost']['environments']} environments"

    found, usage = measured(work)
    yield f"a script that never fails, from 1.7.1: {found}, {usage}"


def demo(options: Namespace) -> Iterator[str]:
    def work(folder: Path) -> str:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
        variables = os.environ | {"BISECT_CACHE": str(folder / "store"), "PIP_CACHE_DIR": str(folder / "pip")}
        variables |= {"UV_CACHE_DIR": str(folder / "uv")}
        done = subprocess.run(["make", "demo"], cwd=folder / "clone", env=variables, capture_output=True, check=True)
        return next(line for line in done.stdout.decode().splitlines() if line.startswith("Broke")).partition(",")[0]

    yield from race("make demo", {"fresh clone": work}, options)
