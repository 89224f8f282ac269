"""Chooses the tools for further tries of a build that today's tools refuse."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.catalog.wheels.wheel import best_wheel
from torchbisect.execution.building.archives import Recipe
from torchbisect.model.versions import minor, numbers, order

_OLD_TOOLS = ("setuptools<58", "wheel<0.38", "pip<23.1")
"""Tools that take what an old setup.py may have, such as `use_2to3` or a requirement like `opencv-python>=3.`."""
_END_OF_OLD_TOOLS = datetime(2021, 9, 1, tzinfo=UTC)
"""A few days before setuptools 58. No earlier day is taken, since earlier tools accept nothing more."""
_FIRST_WITHOUT_DISTUTILS = (3, 12)
"""The first Python on which the old tools do not run."""
_YEAR_OF_MINOR_ZERO = 2011
"""Since 3.8, Python 3.N has come out in October of this year plus N."""
_LACK_OF_THE_SYSTEM = re.compile(
    r"fatal error: (?!numpy/|pybind11/)\S+\.(h|hh|hpp|cuh): No such file"  # Those two come with a build's tools.
    r"|cannot find -l\w"
    r"|command '\S+' failed: No such file"
    r"|unable to execute '\S+': No such file"
    r"|can't find Rust compiler"
    r"|Cannot compile MPI programs"
    r"|pg_config executable not found"
    r"|CUDA_HOME environment variable is not set"
)


def is_lack_of_the_system(error: str) -> bool:
    """Whether a build failed for want of a header, a library or a compiler, which no older tools would bring."""
    return _LACK_OF_THE_SYSTEM.search(error) is not None


def older_tools(recipe: Recipe, uploaded: datetime | None, python: str, index: WheelIndex) -> Iterator[tuple[str, ...]]:
    """Yield the requirements for each further try: the tools of the archive's day, and then the oldest that run."""
    if recipe.uses_torch:  # torch's release dates its environment already.
        return
    if uploaded:
        # Tools that are older than a Python may not run on it.
        spring_after_python = datetime(_YEAR_OF_MINOR_ZERO + numbers(python)[1] + 1, 4, 1, tzinfo=UTC)
        day = max(uploaded, spring_after_python, _END_OF_OLD_TOOLS)
        ceilings = [ceiling for text in recipe.requirements if (ceiling := _ceiling(text, day, minor(python), index))]
        if ceilings:
            yield (*recipe.requirements, *ceilings)
    if not recipe.names_its_tools and numbers(python) < _FIRST_WITHOUT_DISTUTILS:
        yield (*recipe.requirements, *_OLD_TOOLS)


def _ceiling(text: str, day: datetime, python: str, index: WheelIndex) -> str | None:
    """Bound a requirement by its newest release on a day. None if it had none, or has had no other since."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    wheels = index.wheels(canonicalize_name(requirement.name))
    fitting = set(requirement.specifier.filter({wheel.version for wheel in wheels}))
    usable = [wheel for wheel in wheels if wheel.version in fitting and not wheel.yanked]
    earlier = [wheel for wheel in usable if wheel.uploaded and wheel.uploaded <= day and best_wheel([wheel], python)]
    newest = max((wheel.version for wheel in earlier), key=order, default=None)
    if newest is None or newest == max(fitting, key=order):
        return None
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return f"{requirement.name}<={newest}{marker}"
