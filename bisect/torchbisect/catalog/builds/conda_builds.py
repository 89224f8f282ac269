"""The releases of torch as conda packages, and what each brings along.

A record is one package file, as a channel lists it. A cutoff is a moment after which newer files are ignored, so that
an old torch gets the dependencies of its own time.
"""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from torchbisect.catalog.builds.pip_builds import ALWAYS_INSTALLED
from torchbisect.catalog.builds.release import TorchRelease, cutoffs, later_cutoff_note
from torchbisect.catalog.conda.channels import CondaChannels
from torchbisect.catalog.conda.jobs import CondaProblem, CondaRecord
from torchbisect.catalog.http.memo import DAY
from torchbisect.model.combination import Source
from torchbisect.model.lock import Package
from torchbisect.model.versions import numbers
from torchbisect.pytorch.packages import cuda_of_build, labelled, on_axis, takes_numpy2

TORCH = "pytorch"
"""torch's name in conda."""
_PYTHON_IN_BUILD = re.compile(r"py(3)\.?(\d+)")  # `cpu_mkl_py311_he84fd7d_117`, `py3.9_cuda11.8_cudnn8.7.0_0`
_PYTHON_IN_ABI = re.compile(r"_cp(3)(\d+)m?$")  # `3.11.* *_cp311`, but not the free-threaded `*_cp313t`
_CUDNN_IN_BUILD = re.compile(r"cudnn(\d[\d.]*)")  # `py3.9_cuda11.8_cudnn8.7.0_0`


class ResolvedCondaTorch(Struct, frozen=True):
    """What a conda build of torch installs by itself: torch, its dependencies, numpy and setuptools."""

    build: CondaRecord
    """The file of torch that was chosen."""
    packages: tuple[Package, ...]
    notes: tuple[str, ...]


def python_of(record: CondaRecord) -> str | None:
    """Return the CPython that a file was built for. None if it fits several, or is for PyPy or free threading."""
    # `needs` gives the version that a file asks of a package, or None if it does not depend on it.
    abi = record.needs("python_abi")
    # A build that does not depend on `python_abi` names its Python only in its build string.
    match = _PYTHON_IN_BUILD.search(record.build) if abi is None else _PYTHON_IN_ABI.search(abi)
    if not match:
        return None
    return f"{match[1]}.{match[2]}"


def runs_on(record: CondaRecord, python: str) -> bool:
    """Tell whether a file was built for this Python, or for no Python in particular."""
    built_for = python_of(record)
    if built_for and record.needs("_python_abi3_support") is not None:  # It names the oldest Python that it runs on.
        return numbers(python) >= numbers(built_for)
    if built_for:
        return built_for == python
    return record.needs("python_abi") is None and "py27" not in record.build


def builds(channels: CondaChannels, nvidia: bool) -> dict[str, list[CondaRecord]]:
    """Return torch's usable CUDA or CPU builds by version, the preferred one first."""
    pythons = channels.pythons
    libtorch_records = channels.records("libtorch")
    by_version = defaultdict(list)
    for record in channels.records(TORCH):
        is_cuda_build = bool(cuda_of_build(record.build))
        if is_cuda_build != nvidia or python_of(record) not in pythons:
            continue
        # A partial mirror may have a build without its libtorch.
        if record.needs("libtorch") is None or _libtorch_of(record, libtorch_records) is not None:
            by_version[record.version].append(record)
    return {version: sorted(records, key=_preference, reverse=True) for version, records in by_version.items()}


def _preference(record: CondaRecord) -> tuple[object, ...]:
    """Rank the builds of one version, higher being better: the newest CUDA, then MKL, then the highest number."""
    cuda = numbers(cuda_of_build(record.build) or "")
    return cuda, "mkl" in record.build, record.build_number, record.build


def _libtorch_of(torch: CondaRecord, libtorch_records: Iterable[CondaRecord]) -> CondaRecord | None:
    """Return the libtorch that was built with this torch, or None if it is not listed.

    The solver cannot be left to choose: some builds of torch accept any libtorch, even a CPU one under a CUDA torch.
    """
    variant = torch.build.partition("py")[0]  # `cpu_mkl_`, `cuda126_`
    for libtorch in libtorch_records:
        is_same_release = libtorch.version == torch.version and libtorch.build_number == torch.build_number
        if is_same_release and libtorch.build.startswith(variant):
            return libtorch
    return None


def releases(channels: CondaChannels, nvidia: bool) -> tuple[TorchRelease, ...]:
    """Return the releases of torch that have a CUDA build, or those with a CPU build, oldest first."""
    libtorch_records = channels.records("libtorch")
    all_releases = []
    for version, records in builds(channels, nvidia).items():
        pythons = {python for python in map(python_of, records) if python}
        dates = [record.built.date() for record in records if record.built]
        preferred = records[0]
        libtorch = _libtorch_of(preferred, libtorch_records)
        release = TorchRelease(
            version=version,
            source=Source.CONDA,
            pythons=tuple(sorted(pythons, key=numbers)),
            date=min(dates, default=None),
            size=preferred.size + (libtorch.size if libtorch else 0),
            nvidia=nvidia,
        )
        all_releases.append(release)
    return tuple(all_releases)


def candidates(channels: CondaChannels, release: TorchRelease, pythons: Sequence[str]) -> list[CondaRecord]:
    """Return a release's builds in the order in which to try them: those for the first of the Pythons first."""
    release_builds = builds(channels, release.nvidia)[release.version]
    ordered = []
    for python in pythons:
        ordered += [build for build in release_builds if python_of(build) == python]
    return ordered


def exact_spec(file: CondaRecord | Package) -> str:
    """Return the MatchSpec that only this file meets."""
    return f"{file.name} =={file.version} {file.build}"


def numpy_limit(version: str) -> tuple[str, ...]:
    """Return the constraint that keeps numpy 2 from a torch that was built for numpy 1, or none."""
    if takes_numpy2(version):
        return ()
    return ("numpy <2.0a0",)


def resolve_torch(channels: CondaChannels, candidates: Sequence[CondaRecord]) -> ResolvedCondaTorch:
    """Solve the first of these builds of torch that can be solved, with what it needs as of its own date."""

    def solve() -> ResolvedCondaTorch:
        libtorch_records = channels.records("libtorch")
        attempts = []
        for candidate in candidates:
            attempts += [(candidate, problem) for problem in _problems_for(candidate, libtorch_records)]
        position, solution = channels.solve_first([problem for _, problem in attempts])
        build, solved_problem = attempts[position]
        # `labelled` marks each package that belongs to an axis, such as cuDNN, or is NVIDIA's.
        packages = tuple(labelled(record.package()) for record in solution)
        if solved_problem.cutoff == _cutoffs_of(build)[0]:
            return ResolvedCondaTorch(build, packages, notes=())
        return ResolvedCondaTorch(build, packages, notes=(later_cutoff_note(build.version, solved_problem.cutoff),))

    key = (channels.key, [build.sha256 for build in candidates])
    return channels.memo.get("own-records", key, ResolvedCondaTorch, 30 * DAY, solve)


def _cutoffs_of(build: CondaRecord) -> list[datetime.datetime | None]:
    """Return the cutoffs to try for a build, from the one nearest its date to None."""
    if build.built is None:
        return cutoffs(None)
    return cutoffs(build.built.date())


def _problems_for(build: CondaRecord, libtorch_records: Sequence[CondaRecord]) -> list[CondaProblem]:
    """Return the ways to solve one build of torch, from the most faithful to its date to the least."""
    specs = [exact_spec(build)]
    if build.needs("libtorch") is not None:
        libtorch = _libtorch_of(build, libtorch_records)
        if libtorch:
            specs.append(exact_spec(libtorch))
    specs += [f"python {python_of(build)}.*", *ALWAYS_INSTALLED]

    cuda = cuda_of_build(build.build)
    any_toolkit = numpy_limit(build.version)
    constraint_choices = [any_toolkit]
    if cuda:
        # A build accepts every later CUDA minor, but ships with the one that it was made for.
        own_toolkit = (*any_toolkit, f"cuda-version {cuda}.*", f"cudatoolkit {cuda}.*")
        constraint_choices = [own_toolkit, any_toolkit]

    # Each choice is a cutoff, and the packages that have a cutoff of their own. None as a cutoff means any date.
    moments = _cutoffs_of(build)
    # The specs and constraints above choose these already, so no cutoff may hide them.
    undated = tuple((name, None) for name in (TORCH, "libtorch", "cuda-version"))
    # Where a partial mirror lacks some library of that date, numpy and setuptools need not move with it.
    # They move only if no cutoff works with them held back.
    held_back = tuple((name, moments[0]) for name in ALWAYS_INSTALLED)
    date_choices: list[tuple[datetime.datetime | None, tuple[tuple[str, datetime.datetime | None], ...]]]
    date_choices = [(cutoff, (*undated, *held_back)) for cutoff in moments]
    date_choices += [(cutoff, undated) for cutoff in moments[1:]]

    problems = []
    for constraints in constraint_choices:
        for cutoff, own_cutoffs in date_choices:
            problem = CondaProblem(tuple(specs), constraints, cutoff=cutoff, own_cutoffs=own_cutoffs, nvidia=bool(cuda))
            problems.append(problem)
    return problems


def libraries_of(build: CondaRecord, packages: Sequence[Package]) -> tuple[str | None, str | None]:
    """Return the versions of the CUDA runtime and of cuDNN that a build of torch runs with, among these packages."""
    built_for_cuda = cuda_of_build(build.build)
    if built_for_cuda is None:
        return None, None
    runtime = on_axis(packages, "cuda")
    cuda = runtime.version if runtime else built_for_cuda
    # The pytorch channel's builds hold their own cuDNN, and name it.
    bundled_cudnn = _CUDNN_IN_BUILD.search(build.build)
    if bundled_cudnn:
        return cuda, bundled_cudnn[1]
    cudnn = on_axis(packages, "cudnn")
    if cudnn is None:
        return cuda, None
    return cuda, cudnn.version
