"""What `--good` and `--bad` name, with each date turned into the packages of that day."""

import os
from collections.abc import Mapping, Sequence
from datetime import date

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.dates import versions_on
from torchbisect.environments.resolving.wanted import gather
from torchbisect.facts.packaging import project_of
from torchbisect.model.combination import ABSENT, AXES, ENV_PREFIX, MODIFIERS, Combination, Source
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Needs
from torchbisect.model.scenario import Scenario, allows_python
from torchbisect.model.target import PYTHONS
from torchbisect.readers.locks import LOCK_FILES
from torchbisect.readers.pins import Spec
from torchbisect.readers.ranges import is_single
from torchbisect.readers.revisions import GIT_PREFIX
from torchbisect.readers.specs import PROJECT_FILES, names_file, read_spec

Ends = tuple[Spec | None, Spec | None]


def read_ends(good: str | None, bad: str | None, python: str | None) -> Ends:
    """Read the two hints. A good end that is a whole environment, given alone, is compared with the project today."""
    files = [text for text in (good, bad) if text and names_file(text) and not text.startswith(GIT_PREFIX)]
    good_end = None if good is None else read_spec(good, python, [*files, *PROJECT_FILES])
    bad_end = None if bad is None else read_spec(bad, python, [*files, *PROJECT_FILES])
    if bad or not good or good_end is None or not (good_end.from_file or is_dated(good_end)):
        return good_end, bad_end

    today = _lock_file_of_today(good)
    if today is None and is_dated(good_end):
        today = str(date.today())
    if today is None:
        return good_end, None
    bad_end = read_spec(today, python)
    if good.startswith(GIT_PREFIX):
        # A revision is read again, for the same file as the bad end. A pipe could not be.
        good_end = read_spec(good, python, [today])
    return good_end, replace(bad_end, notes=(f"The bad end is {today}.", *bad_end.notes))


def _lock_file_of_today(good: str) -> str | None:
    """Return the file in this folder that holds the project's packages now. One named as the good end comes first."""
    if good.startswith(GIT_PREFIX):
        path_in_revision = good.split(":")[2:]
        names = [*path_in_revision, *PROJECT_FILES]
    else:
        names = list(LOCK_FILES)
    present = [name for name in names if os.path.isfile(name) and os.path.abspath(name) != os.path.abspath(good)]
    if os.path.basename(good) in present:
        return os.path.basename(good)
    return present[0] if present else None


def is_dated(spec: Spec | None) -> bool:
    """Whether an end is a date, which stands for the packages of that day."""
    return spec is not None and "date" in dict(spec.values)


def on_their_days(
    ends: Sequence[Spec | None], catalog: Catalog, needs: Needs, given: Mapping[str, str], scenario: Scenario | None
) -> list[Spec | None]:
    """Replace each end that is a date by the versions of that day, all on one Python that serves every date.

    `given` has the range of each axis that an option names.
    """
    dated = [end for end in ends if end and is_dated(end)]
    if not dated:
        return list(ends)

    # What the scenario imports and the other end's file lists must be there on the day too.
    in_files = {axis: value for end in ends if end and end.from_file for axis, value in end.values}
    imported = [project_of(module) for module in scenario.imports] if scenario else []
    used = [name for name in imported if name in in_files and name not in AXES]
    needs = replace(needs, requirements=(*needs.requirements, *used))
    if "torch" not in given and (scenario is None or scenario.imports_torch):
        given = {"torch": "all", **given}
    names_packages = given.keys() - {"source", "python"} or len(dated[0].values) > 1
    if not (needs.requirements or needs.checkout or names_packages):
        raise InputError("A date needs packages to resolve. Name them with --with or -r.")

    python_range = {**dict(dated[0].values), **in_files, **given}.get("python")
    pythons = catalog.select("python", python_range, None, Source.PIP, nvidia=False) if python_range else PYTHONS
    refusals = []
    for python in pythons:
        if scenario and not allows_python(scenario.requires_python, python):
            continue
        try:
            return [_on_its_day(end, catalog, needs, given, python) if end and end in dated else end for end in ends]
        except UnbuildableError as error:
            refusals.append(f"On Python {python}: {error}")
    days = " and ".join(dict(end.values)["date"] for end in dated)
    raise InputError(f"The packages do not resolve as of {days}. {refusals[0] if refusals else 'No Python fits.'}")


def _on_its_day(end: Spec, catalog: Catalog, needs: Needs, given: Mapping[str, str], python: str) -> Spec:
    """Resolve the packages as of a dated end's day. Whatever else the end names overrules the result."""
    own = dict(end.values)
    day = date.fromisoformat(own.pop("date"))
    values = {**given, **own}

    undated = {}  # What has no releases to choose from: an absent package, or the user's own environment.
    pins = {}  # An empty pin leaves the version to the day.
    for axis, text in values.items():
        if axis != "torch" and axis in (*AXES, *MODIFIERS):
            continue
        if text == ABSENT or text.startswith(ENV_PREFIX):
            undated[axis] = text
        else:
            pins[axis] = text if is_single(text) else ""

    source = Source(values.get("source", Source.PIP))
    versions = versions_on(day, catalog, gather(Combination(""), needs), pins, python, source)
    if "torch" in undated:
        versions.pop("torch", None)
    resolved = {"torch": ABSENT}
    if not undated.get("torch", "").startswith(ENV_PREFIX):
        resolved["python"] = python
    return Spec(tuple({**resolved, **versions, **undated, **own}.items()), from_file=True, notes=end.notes)
