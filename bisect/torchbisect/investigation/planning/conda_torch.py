"""Finds a torch for a conda file whose own build the open channels may lack.

conda-forge stands in for the channel `pytorch`, but it skipped some releases, such as 2.0.1 and 2.2.1. An end is the
environment that `--good` or `--bad` names. A channel is open if bisect may download from it.

An end's `values` are its versions, by axis or package, and `unpinned` are its other requirements. It is `partial` if it
is a bug report, which lists only some packages. MODIFIERS are the keys among the values that are neither a package nor
an axis: `from-conda` names conda's packages in a file that has wheels too.
"""

from collections.abc import Mapping

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.conda_builds import TORCH, runs_on
from torchbisect.catalog.catalog import Catalog
from torchbisect.facts.packaging import PYPI_NAMES
from torchbisect.investigation.planning.ends import with_values
from torchbisect.model.combination import ABSENT, AXES, MODIFIERS, NVIDIA_AXES, Source
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.versions import fits, major, minor, order, parsed, within
from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.packages import FOLLOWERS, cuda_of_build
from torchbisect.readers.environment_spec import Spec


def has_conda_torch(end: Spec) -> bool:
    """Whether the end is a whole environment with conda's torch. A bug report only hints at one."""
    values = dict(end.values)
    is_whole = end.from_file and not end.partial
    return is_whole and values.get("source") == Source.CONDA and values.get("torch", ABSENT) != ABSENT


def lacks_conda_torch(end: Spec, catalog: Catalog) -> bool:
    """Whether the end has a release of conda's torch that no open channel has for its Python, or not whole."""
    return bool(_lacking_parts(end, catalog))


def _lacking_parts(end: Spec, catalog: Catalog) -> list[str]:
    """Name which of conda's torch, and of the torchvision and torchaudio pinned with it, no open channel has."""
    values = dict(end.values)
    if not has_conda_torch(end) or not parsed(values["torch"]):
        return []
    python = minor(values.get("python", ""))
    lacking = []
    for project in ("torch", *FOLLOWERS):
        is_a_wheel = "from-conda" in values and project not in ("torch", *values["from-conda"].split("+"))
        if is_a_wheel or not parsed(values.get(project, "")):
            continue
        records = catalog.channels.records(TORCH if project == "torch" else project)
        fitting = [record for record in records if fits(record.version, values[project])]
        if not any(not python or runs_on(record, python) for record in fitting):
            lacking.append(project)
    return lacking


def name_lacking_build(end: Spec, catalog: Catalog) -> str:
    """Name the first part of its torch that the open channels lack for an end."""
    return _name_build(end, _lacking_parts(end, catalog)[0])


def has_build_for_its_cuda(values: Mapping[str, str], catalog: Catalog) -> bool:
    """Whether an open channel has this torch built for the major of this CUDA. A build runs on no other major."""
    if "cuda" not in values:
        return True
    if not parsed(values["torch"]):  # `with_torch_for_its_cuda` has found none.
        return False
    for record in catalog.channels.records(TORCH):
        cuda = cuda_of_build(record.build)
        if cuda and major(cuda) == major(values["cuda"]) and fits(record.version, values["torch"]):
            return True
    return False


def with_torch_for_its_cuda(end: Spec, catalog: Catalog) -> Spec:
    """If a conda file pins CUDA and leaves torch open, take the newest torch that was built for it, as conda would.

    The open channels' builds come first, and then the releases that PyTorch itself has built for that CUDA.
    """
    values = dict(end.values)
    leaves_torch_open = "torch" in values and not parsed(values["torch"])
    if not end.from_file or end.partial:
        return end
    if values.get("source") != Source.CONDA or "cuda" not in values or not leaves_torch_open:
        return end
    cuda = minor(values["cuda"])
    python = minor(values.get("python", ""))
    bounds = SpecifierSet("" if values["torch"] == "all" else values["torch"])
    built = []
    for record in catalog.channels.records(TORCH):
        if fits(cuda_of_build(record.build) or "", cuda) and (not python or runs_on(record, python)):
            built.append(record.version)
    fitting = list(bounds.filter(built))
    if not fitting:
        releases = catalog.select("torch", "all", None, Source.PIP, nvidia=False)
        fitting = [version for version in bounds.filter(releases) if _is_known_to_be_built_for(version, cuda)]
    if not fitting:
        return end
    torch = max(fitting, key=order)
    note = f"torch {torch} is taken, as the newest that fits the file and its CUDA {cuda}."
    return replace(with_values(end, torch=torch), notes=(*end.notes, note))


def _is_known_to_be_built_for(torch: str, cuda: str) -> bool:
    """Whether the table of PyTorch's builds has this release for this CUDA minor or major.

    A build's `variants` are the versions of CUDA for which PyTorch published it.
    """
    build = pypi_build(torch)
    return build is not None and any(within(variant, cuda) for variant in build.variants)


def _has_torch_wheel(end: Spec, catalog: Catalog) -> bool:
    """Whether an open index has a wheel of the end's release of torch, for its Python."""
    values = dict(end.values)
    try:
        versions = catalog.select("torch", values["torch"], None, Source.PIP, nvidia=False)
        releases = (catalog.release(version, Source.PIP, nvidia=False) for version in reversed(versions))
        return any("python" not in values or minor(values["python"]) in release.pythons for release in releases)
    except (InputError, UnbuildableError):
        return False


def _name_build(end: Spec, project: str) -> str:
    """Write `torch 2.0.1 for Python 3.10`."""
    values = dict(end.values)
    if "python" in values:
        return f"{project} {values[project]} for Python {minor(values['python'])}"
    return f"{project} {values[project]}"


def with_torch_wheel(end: Spec, catalog: Catalog, reason: str) -> Spec:
    """Return a conda end with pip's torch of the same release, and its conda packages under their names on PyPI.

    Those are listed in `conda_as_wheels`, to be checked against the index. `reason` starts the note, or the error
    if there is no such wheel.
    """
    if ".dev" in dict(end.values)["torch"]:
        # The wheel of that day is long gone: conda's nightlies have ended, and PyTorch keeps only the recent ones.
        raise InputError(
            f"{reason}, and no wheel stands in for a nightly of conda's. Add the channel that your torch came from, "
            "such as --channel pytorch-nightly."
        )
    if not _has_torch_wheel(end, catalog):
        raise InputError(
            f"{reason}, and no index has a wheel of {_name_build(end, 'torch')}. Add the channel that your torch came "
            "from, such as --channel pytorch."
        )
    values = dict(end.values)
    packages = {name: pin for name, pin in values.items() if name not in (*AXES, *MODIFIERS)}
    requirements = [Requirement(text) for text in end.unpinned]
    # Only a file that has wheels too says which of its packages are conda's.
    from_conda = {*packages, *(requirement.name for requirement in requirements)}
    if "from-conda" in values:
        from_conda &= set(values["from-conda"].split("+"))
    on_pypi = {name: PYPI_NAMES.get(canonicalize_name(name), name) for name in from_conda}

    new_values = {axis: value for axis, value in end.values if axis in AXES and axis not in NVIDIA_AXES}
    new_values["source"] = str(Source.PIP)
    for name, pin in packages.items():
        if name in from_conda:
            new_values.setdefault(on_pypi[name], pin)
        else:
            new_values[name] = pin  # pip installs last, so its version wins.
    for requirement in requirements:
        requirement.name = on_pypi.get(requirement.name, requirement.name)
    from_pip = {name for name, pin in packages.items() if name not in from_conda or pin == ABSENT}
    torch = f"torch {values['torch']}" if parsed(values["torch"]) else "torch"
    note = (
        f"{reason}, so PyPI's {torch} is taken, with its own CUDA and with wheels of the other "
        "packages. It is another build; --channel opens the channel of yours."
    )
    renamed = ", ".join(f"{name} as {project}" for name, project in sorted(on_pypi.items()) if name != project)
    renaming = [f"These are sought under the names that PyPI has for them: {renamed}."] if renamed else []
    return replace(
        end,
        values=tuple(new_values.items()),
        unpinned=tuple(map(str, requirements)),
        conda_as_wheels=tuple(sorted(set(on_pypi.values()) - from_pip)),
        notes=(*end.notes, *renaming, note),
    )
