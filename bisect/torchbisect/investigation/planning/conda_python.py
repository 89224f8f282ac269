"""Chooses the Python of a conda file that allows several, as conda would: one that its pinned packages are built for.

An end is the environment that `--good` or `--bad` names. The reader, which asks no channel, has made a first guess.
"""

from msgspec.structs import replace

from torchbisect.catalog.builds.conda_builds import TORCH, runs_on
from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.planning.ends import Ends, with_values
from torchbisect.model.combination import AXES, MODIFIERS, Source
from torchbisect.model.scenario import allows_python
from torchbisect.model.target import PYTHONS
from torchbisect.model.versions import fits
from torchbisect.readers.environment_spec import Spec


def with_python_of_their_pins(ends: Ends, catalog: Catalog) -> Ends:
    """Move the ends to the allowed Python that the fewest pins lack a build for, if that is not the guessed one.

    They move together or not at all: a guess must not make Python look like something that changed.
    """
    given = [end for end in ends if end]
    guesses = {dict(end.values).get("python", "") for end in given}
    if len(guesses) != 1 or not all(map(_leaves_python_to_conda, given)):
        return ends
    guess = guesses.pop()
    allowed = [python for python in PYTHONS if all(allows_python(end.python_range, python) for end in given)]
    pins = [pin for end in given for pin in conda_pins(end, catalog).items()]
    catalog.channels.read_ahead([name for name, _ in pins])

    def lacking(python: str) -> tuple[bool, int]:
        """Whether torch has no build for this Python, which is worst of all, and how many pins have none."""
        names = [name for name, version in pins if not _is_built_for(name, version, python, catalog)]
        return TORCH in names, len(names)

    best = min([guess, *allowed], key=lacking)  # Of equals, `min` returns the first.
    if best == guess:
        return ends
    note = f"Python {best} is taken in place of {guess}, since torch or more of the other pins are built for it."
    good, bad = (end and replace(with_values(end, python=best), notes=(*end.notes, note)) for end in ends)
    return good, bad


def conda_pins(end: Spec, catalog: Catalog) -> dict[str, str]:
    """Return the versions that a conda end asks of the channels, torch's too, by the channels' name of each package."""
    values = dict(end.values)
    projects = values.keys() - {*AXES, *MODIFIERS}
    if "from-conda" in values:
        projects &= set(values["from-conda"].split("+"))
    pins = {}
    for project in sorted(projects):
        if name := catalog.channels.name_of(project):
            pins[name] = values[project]
    if "torch" in values:
        pins[TORCH] = values["torch"]
    return pins


def _leaves_python_to_conda(end: Spec) -> bool:
    """Whether the end is a conda file with a range of Pythons, of which the user has not chosen one."""
    return end.is_python_guessed and bool(end.python_range) and dict(end.values).get("source") == Source.CONDA


def _is_built_for(name: str, version: str, python: str, catalog: Catalog) -> bool:
    """Whether an open channel has this version of a package for this Python."""
    return any(fits(record.version, version) and runs_on(record, python) for record in catalog.channels.records(name))
