"""Adapts the environment that a file describes, such as a lock file given as `--good`, so that it can be installed.

An end is the environment that `--good` or `--bad` names. An index or a channel is open, or allowed, if bisect may
download from it. Each thing that has to differ from the file gets a note.

An end's `values` are its exact versions, by axis or package, and `unpinned` are its other requirements. Some keys among
the values, the MODIFIERS, are neither: `from-conda` marks a file that mixes conda packages and wheels.
"""

from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.providers import check_providers, check_spare_channels, names_own_channel
from torchbisect.environments.resolving.checkout import read_checkout
from torchbisect.environments.resolving.dates import versions_on
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.investigation.planning.conda_as_wheels import drop_conda_packages_without_wheels
from torchbisect.investigation.planning.conda_python import conda_pins, with_python_of_their_pins
from torchbisect.investigation.planning.conda_torch import (
    has_build_for_its_cuda,
    has_conda_torch,
    lacks_conda_torch,
    name_lacking_build,
    with_torch_for_its_cuda,
    with_torch_wheel,
)
from torchbisect.investigation.planning.ends import Ends, with_values
from torchbisect.investigation.planning.lacking import (
    changed_packages,
    is_conda_export,
    is_solved_by_conda,
    under_names_of_the_channels,
    with_absent,
    with_followers_of_the_index,
    with_its_blas,
    without_libraries_as_wheels,
    without_libraries_of_an_export,
    without_what_the_channels_lack,
)
from torchbisect.investigation.planning.open_torch import with_torch_that_solves
from torchbisect.investigation.planning.scope import exact, pythons_of
from torchbisect.investigation.planning.short_pins import with_short_pins_in_full
from torchbisect.model.combination import ABSENT, AXES, MODIFIERS, NVIDIA_AXES, Combination, Source
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.target import PYTHONS
from torchbisect.model.versions import major, minor, numbers, parsed
from torchbisect.pytorch.packages import NVIDIA_TITLES
from torchbisect.readers.environment_spec import Spec


def adapt_both_ends(ends: Ends, catalog: Catalog) -> list[Spec | None]:
    """Return the good and the bad end as they can be installed.

    If one must take PyPI's torch for conda's, so does the other: a difference that the user never had between the two
    builds could pass for the bug.
    """
    ends = with_python_of_their_pins(ends, catalog)
    suspects = changed_packages(ends)

    def adapted(wheels_reason: str) -> list[Spec | None]:
        return [end and adapt_to_allowed_indexes(end, catalog, wheels_reason, suspects) for end in ends]

    if any(lacks_conda_torch(with_torch_for_its_cuda(end, catalog), catalog) for end in ends if end):
        return adapted("Both ends must have torch from the same source")
    adapt = partial(adapt_to_allowed_indexes, catalog=catalog, suspects=suspects)
    from_conda = [end and with_torch_that_solves(end, adapt, catalog) for end in ends]
    # An index may have a stranger's package under the name of one from the file's own channel.
    has_own_channel = any(names_own_channel(end.providers, catalog) for end in ends if end)
    if has_own_channel or all(is_solved_by_conda(end, catalog) for end in from_conda if end):
        return [end and with_its_blas(end, catalog) for end in from_conda]
    try:
        return adapted("In the open channels, an end's packages do not go together")
    except InputError:  # There is no such wheel. The resolver gives conda's reason.
        return from_conda


def adapt_to_allowed_indexes(
    end: Spec, catalog: Catalog, wheels_reason: str = "", suspects: Collection[str] = ()
) -> Spec:
    """Return an end as it can be installed from the open indexes and channels.

    A package that the file has only from an address of its own is left out, and a version that nothing open has is
    loosened. With a `wheels_reason`, PyPI's torch takes the place of conda's even if a channel has that. `suspects` are
    the packages in which the two ends differ. `end.providers` are the indexes, channels and files from which the end's
    file takes its packages.
    """
    check = check_providers(end.providers, catalog.index)
    # An export lists whatever the user happened to have. Each line of any other file was asked for.
    dispensable = dict(end.values).keys() - set(suspects) if is_conda_export(end) else set()
    spare = check_spare_channels(end.providers, catalog, dispensable)
    end = with_absent(end, (*check.left_out, *spare.left_out))
    end = replace(end, notes=(*end.notes, *check.notes, *spare.notes))
    if not end.from_file:
        return end
    end = with_short_pins_in_full(without_libraries_of_an_export(end, catalog), catalog)
    end = with_torch_for_its_cuda(_with_listed_python(end, catalog), catalog)
    if wheels_reason and has_conda_torch(end) and not lacks_conda_torch(end, catalog):
        end = with_torch_wheel(end, catalog, wheels_reason)
    end = _with_torch_for_its_python(end, catalog)
    if lacks_conda_torch(end, catalog):
        end = with_torch_wheel(end, catalog, f"No open channel has {name_lacking_build(end, catalog)}")
    if dict(end.values).get("source") == Source.CONDA:
        end = under_names_of_the_channels(end, catalog)
        catalog.channels.read_ahead(list(conda_pins(end, catalog)))
        return without_what_the_channels_lack(_with_libraries_of_the_channels(end, catalog), catalog)
    end = with_followers_of_the_index(without_libraries_as_wheels(end, catalog), catalog)
    return _with_open_build(drop_conda_packages_without_wheels(end, catalog), catalog)


def _with_torch_for_its_python(end: Spec, catalog: Catalog) -> Spec:
    """If a file pins Python and leaves torch open, pass over the newer releases that have dropped that Python."""
    values = dict(end.values)
    leaves_torch_open = values.get("torch", ABSENT) != ABSENT and not parsed(values["torch"])
    if end.partial or end.constraints or "python" not in values or not leaves_torch_open:
        return end
    python = minor(values["python"])
    source = Source(values.get("source", Source.PIP))
    releases = catalog.select("torch", values["torch"], None, source, nvidia=False)
    for torch in reversed(releases):
        if python in pythons_of(catalog, Combination(torch, source), nvidia=False):
            if torch == releases[-1]:
                return end
            note = f"torch {torch} is taken, as the newest that fits and was built for Python {python}."
            return replace(with_values(end, torch=torch), notes=(*end.notes, note))
    return end  # The resolver gives the reason.


def _with_libraries_of_the_channels(end: Spec, catalog: Catalog) -> Spec:
    """Drop the file's cuDNN version, and then its CUDA version, if no open channel has its torch built with them."""
    values = {axis: value for axis, value in end.values if axis in ("torch", "source", *NVIDIA_AXES)}
    if "torch" not in values:
        return end
    dropped = []
    for axis in ("cudnn", "cuda"):
        if axis in values and not (_exists(values, catalog) and has_build_for_its_cuda(values, catalog)):
            dropped.append(axis)
            del values[axis]
    if not dropped:
        return end
    libraries = " and ".join(f"{NVIDIA_TITLES[axis]} {dict(end.values)[axis]}" for axis in reversed(dropped))
    note = f"No build of torch {values['torch']} with {libraries} was found in the open channels, so another is taken."
    kept = tuple((axis, value) for axis, value in end.values if axis not in dropped)
    return replace(end, values=kept, notes=(*end.notes, note))


def _exists(values: Mapping[str, str], catalog: Catalog) -> bool:
    """Whether the open indexes or channels have a build with all of these values."""
    try:
        exact(catalog, values, nvidia=False)
    except InputError:
        return False
    return True


def _with_open_build(end: Spec, catalog: Catalog) -> Spec:
    """Take PyPI's torch for a build of another CUDA major, such as 2.1.0+cu118, unless PyTorch's indexes are open."""
    values = dict(end.values)
    torch = values.get("torch", "")
    if "cuda" not in values or not parsed(torch) or catalog.settings.pytorch_open:
        return end
    try:
        # The version of CUDA that PyPI's build of this release comes with.
        shipped = catalog.shipped(catalog.release(torch, Source.PIP, nvidia=True)).cuda
    except UnbuildableError:
        return end  # The resolver gives the reason.
    if shipped and major(shipped) == major(values["cuda"]):
        return end
    note = (
        f"PyPI's torch {torch} is taken, which does not come with CUDA {minor(values['cuda'])}. "
        "--index pytorch opens PyTorch's own builds."
    )
    without_libraries = tuple((axis, value) for axis, value in end.values if axis not in NVIDIA_AXES)
    return replace(end, values=without_libraries, notes=(*end.notes, note))


def _with_listed_python(end: Spec, catalog: Catalog) -> Spec:
    """If conda lacks the file's patch release of Python, such as 3.11.2, ask for its minor, 3.11, instead."""
    python = dict(end.values).get("python", "")
    names_a_patch = len(numbers(python)) >= 3
    if not names_a_patch or python in catalog.channels.python_patches(minor(python)):
        return end
    note = f"No open channel has Python {python}, so another release of {minor(python)} is taken."
    return replace(with_values(end, python=minor(python)), notes=(*end.notes, note))


def locked_dependencies(checkout: str | None, ends: Ends) -> list[str] | None:
    """Return the names that the user's project depends on, if the ends are its locks and have them all. Else None.

    `checkout` is the project's folder. An end has a `project` if it is a lock that was made for one, and its `origins`
    are the packages that it takes from a repository or an archive. torch is not among the names.
    """
    locks = [end for end in ends if end]
    if checkout is None or not locks or not all(end.project for end in locks):
        return None
    project = read_checkout(checkout)
    declared = UserRequirements(project.requirements, held=(), checkout=None)
    python = dict(locks[-1].values).get("python", PYTHONS[0])
    names = [requirement.name for requirement in declared.beside_torch(python)]
    in_locks = {name for end in locks for name, _ in (*end.values, *end.origins)}
    return names if in_locks.issuperset(names) else None


def within_its_constraints(end: Spec, catalog: Catalog) -> Spec:
    """Resolve a requirements file that has `-c` lines as pip would today, and return it as exact versions.

    The constraints must not bind the other end of the search, so they cannot stay as constraints.
    """
    if not end.constraints:
        return end
    values = dict(end.values)
    pins = {name: value for name, value in values.items() if name not in (*AXES, *MODIFIERS) and parsed(value)}
    requirements = list(end.unpinned)
    torch = values.get("torch", ABSENT)
    if parsed(torch):
        pins["torch"] = torch
    elif torch != ABSENT:
        requirements.append("torch" if torch == "all" else f"torch{torch}")
    wanted = UserRequirements(tuple(requirements), held=(), checkout=None, constraints=end.constraints)
    source = Source.PIP if "from-conda" in values else Source(values.get("source", Source.PIP))

    refusals = []
    pythons = [values["python"]] if "python" in values else PYTHONS
    for python in pythons:
        try:
            # None in place of a day resolves as of today.
            versions = versions_on(None, catalog, wanted, pins, python, source)
        except UnbuildableError as error:
            refusals.append(error)
            continue
        # An exact version cannot carry extras, so `name[extra]` stays as a requirement beside it.
        with_extras = [Requirement(text) for text in end.unpinned if "[" in text]
        unpinned = tuple(f"{line.name}[{','.join(sorted(line.extras))}]" for line in with_extras)
        return replace(with_values(end, **versions, python=python), unpinned=unpinned, constraints=())
    raise InputError(f"A file's packages do not resolve within its constraints: {refusals[0]}")
