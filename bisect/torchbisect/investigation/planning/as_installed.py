"""Makes what a file says installable from the places that are open, with a note for each thing that has to differ."""

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.providers import check_providers
from torchbisect.environments.resolving.dates import versions_on
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.investigation.planning.ends import with_values
from torchbisect.model.combination import ABSENT, AXES, MODIFIERS, NVIDIA_AXES, Source
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.target import PYTHONS
from torchbisect.model.versions import major, minor, numbers, parsed
from torchbisect.readers.pins import Spec


def from_open_places(end: Spec, catalog: Catalog) -> Spec:
    """Check the places that a file names, and leave out the packages that it has from an address alone."""
    check = check_providers(end.providers, catalog.index)
    end = with_values(end, **dict.fromkeys(check.left_out, ABSENT))
    unpinned = tuple(text for text in end.unpinned if Requirement(text).name not in check.left_out)
    end = replace(end, unpinned=unpinned, notes=(*end.notes, *check.notes))
    if not end.from_file:
        return end
    return _with_listed_python(_with_open_build(end, catalog), catalog)


def _with_open_build(end: Spec, catalog: Catalog) -> Spec:
    """Take PyPI's torch for a build of another CUDA major, such as 2.1.0+cu118, unless PyTorch's indexes are open."""
    values = dict(end.values)
    torch = values.get("torch", "")
    is_wheel = values.get("source", Source.PIP) == Source.PIP
    if "cuda" not in values or not is_wheel or not parsed(torch) or catalog.settings.pytorch_open:
        return end
    try:
        shipped = catalog.shipped(catalog.release(torch, Source.PIP, nvidia=True)).cuda
    except UnbuildableError:
        return end  # The resolver gives the reason.
    if shipped and major(shipped) == major(values["cuda"]):
        return end
    note = (
        f"torch {torch} for CUDA {minor(values['cuda'])} is only on PyTorch's own index, which --index pytorch opens. "
        "PyPI's build of that release is taken."
    )
    without_libraries = tuple((axis, value) for axis, value in end.values if axis not in NVIDIA_AXES)
    return replace(end, values=without_libraries, notes=(*end.notes, note))


def _with_listed_python(end: Spec, catalog: Catalog) -> Spec:
    """Take the minor of a patch release of Python that the channels lack."""
    python = dict(end.values).get("python", "")
    if len(numbers(python)) < 3 or python in catalog.channels.python_patches(minor(python)):
        return end
    note = f"No conda channel has Python {python}, so another release of {minor(python)} is taken."
    return replace(with_values(end, python=minor(python)), notes=(*end.notes, note))


def within_its_constraints(end: Spec, catalog: Catalog) -> Spec:
    """Resolve a file that has `-c` lines as pip would today. They bind this end alone, so it becomes exact pins."""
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
    for python in [values["python"]] if "python" in values else PYTHONS:
        try:
            versions = versions_on(None, catalog, wanted, pins, python, source)
        except UnbuildableError as error:
            refusals.append(error)
            continue
        with_extras = [Requirement(text) for text in end.unpinned if "[" in text]
        unpinned = tuple(f"{line.name}[{','.join(sorted(line.extras))}]" for line in with_extras)
        return replace(with_values(end, **versions, python=python), unpinned=unpinned, constraints=())
    raise InputError(f"A file's packages do not resolve within its constraints: {refusals[0]}")
