"""The user's packages as they resolved on one day."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time

from packaging.utils import canonicalize_name

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import Problem
from torchbisect.catalog.wheels import uv
from torchbisect.environments.resolving.conda_names import CondaNames
from torchbisect.environments.resolving.wanted import Wanted
from torchbisect.model.combination import Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.pytorch.packages import follower_ceilings, is_nvidia


def versions_on(
    day: date, catalog: Catalog, wanted: Wanted, pins: Mapping[str, str], python: str, source: Source
) -> dict[str, str]:
    """By canonical name, less what torch's build decides. A pin of `torch` that is empty means any torch."""
    cutoff, asked = datetime.combine(day, time.max, UTC), wanted.under(python)
    exact = {name: f"=={pin}.*" if pin.count(".") < 2 else f"=={pin}" for name, pin in pins.items() if pin}
    undated = tuple((name, None) for name in exact)
    constraints = wanted.constraints_under(python, exact)
    if source is Source.PIP:
        requirements = (*map(str, asked), *(name + exact.get(name, "") for name in pins))
        limits = (*follower_ceilings(pins.get("torch", ""), exact), *map(str, constraints))
        request = uv.Request(python, requirements, limits, cutoff=cutoff, own_cutoffs=undated)
        wheels = uv.resolve(catalog.index, request)
        return {wheel.name: wheel.version for wheel in wheels if not is_nvidia(wheel.name)}
    names = CondaNames(catalog.channels)
    specs = (f"python {python}.*", *names.specs(asked, pins), *(f"{names.of(n)} {exact.get(n, '*')}" for n in pins))
    _, records = catalog.channels.solve_first(
        [Problem(specs, names.constraints(constraints, ()), cutoff=cutoff, own_cutoffs=undated)]
    )
    # The solver gives a package that is younger than the day its first release.
    young = (one for one in records if one.built and one.built > cutoff and one.name in map(names.of, pins))
    if late := next((one for one in young if not pins.get(_project(one.name))), None):
        raise UnbuildableError(f"conda had no {late.name} for Python {python} yet", "missing")
    pure = (one for one in records if one.needs("python") is not None and one.name not in ("python_abi", "pip"))
    return {_project(one.name): one.version for one in pure}


def _project(name: str) -> str:
    return "torch" if name == "pytorch" else canonicalize_name(name)
