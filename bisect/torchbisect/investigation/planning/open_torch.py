"""Chooses the torch of a conda file that does not pin it: the newest that goes with the file's other packages.

A channel's newest torch often has no torchvision yet, and a file's other pins may need an older one. An end is the
environment that `--good` or `--bad` names.
"""

from collections.abc import Callable

from msgspec.structs import replace

from torchbisect.catalog.builds.conda_builds import TORCH, python_of
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import CondaProblem
from torchbisect.investigation.planning.conda_torch import has_conda_torch
from torchbisect.investigation.planning.ends import with_values
from torchbisect.investigation.planning.lacking import conda_specs, is_solved_by_conda
from torchbisect.model.combination import Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.versions import fits, minor, parsed
from torchbisect.pytorch.packages import cuda_of_build
from torchbisect.readers.environment_spec import Spec


def with_torch_that_solves(written: Spec, adapt: Callable[[Spec], Spec], catalog: Catalog) -> Spec:
    """Return an end as `adapt` makes it installable, with an older torch if its own is open and the newest will not do.

    If no release will do, the end keeps the newest.
    """
    newest = adapt(written)
    bounds = dict(written.values).get("torch", "")
    if not has_conda_torch(newest) or parsed(bounds) or is_solved_by_conda(newest, catalog):
        return newest
    cuda = dict(newest.values).get("cuda", "")
    releases = _releases_for(bounds, cuda, catalog)
    specs = conda_specs(newest, catalog)
    while releases:
        # Plain solves pass over the hopeless releases far sooner than whole locks would.
        problems = [CondaProblem((f"{TORCH} =={torch}", *specs), nvidia=bool(cuda)) for torch in releases]
        try:
            position, records = catalog.channels.solve_first(problems)
        except UnbuildableError:
            break
        torch = releases[position]
        releases = releases[position + 1 :]
        note = f"torch {torch} is taken, as the newest that goes with the file's other packages."
        choices = [replace(with_values(written, torch=torch), notes=(*written.notes, note))]
        python = next(python_of(record) for record in records if record.name == TORCH)
        if python and "python" not in dict(written.values):  # The rest may not be built for the usual Python.
            choices.append(replace(with_values(choices[0], python=python), is_python_guessed=True))
        for end in map(adapt, choices):
            if has_conda_torch(end) and is_solved_by_conda(end, catalog):
                return end
    return newest


def _releases_for(bounds: str, cuda: str, catalog: Catalog) -> list[str]:
    """List the channels' releases of torch within the bounds, newest first. With a `cuda`, only those built for it."""
    releases = list(reversed(catalog.select("torch", bounds, None, Source.CONDA, nvidia=bool(cuda))))
    if not cuda:
        return releases
    records = catalog.channels.records(TORCH)
    built = {record.version for record in records if fits(cuda_of_build(record.build) or "", minor(cuda))}
    return [torch for torch in releases if torch in built]
