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
    """A good end that is a whole environment, given alone, is compared with the project as it is now."""
    files = [text for text in (good, bad) if text and names_file(text) and not text.startswith(GIT_PREFIX)]
    ends = [None if text is None else read_spec(text, python, [*files, *PROJECT_FILES]) for text in (good, bad)]
    if not (good and ends[0]) or bad or not (ends[0].from_file or is_dated(ends[0])):
        return ends[0], ends[1]
    names = LOCK_FILES if not good.startswith(GIT_PREFIX) else [*good.split(":")[2:], *PROJECT_FILES]
    present = [name for name in names if os.path.isfile(name) and os.path.abspath(name) != os.path.abspath(good)]
    now = min(present, key=lambda name: name != os.path.basename(good), default=None)
    now = now or (str(date.today()) if is_dated(ends[0]) else None)
    if now is None:
        return ends[0], None
    other = read_spec(now, python)
    # A revision is read again, for the same file as the bad end. A pipe could not be.
    good_end = read_spec(good, python, [now]) if good.startswith(GIT_PREFIX) else ends[0]
    return good_end, replace(other, notes=(f"The bad end is {now}.", *other.notes))


def is_dated(spec: Spec | None) -> bool:
    return spec is not None and "date" in dict(spec.values)


def on_their_days(
    ends: Sequence[Spec | None], catalog: Catalog, needs: Needs, given: Mapping[str, str], scenario: Scenario | None
) -> list[Spec | None]:
    """On one Python that serves every date. `given` has the axes that options name."""
    dated = [end for end in ends if end and is_dated(end)]
    if not dated:
        return list(ends)
    stated = {axis: value for end in ends if end and end.from_file for axis, value in end.values}
    used = [name for name in map(project_of, scenario.imports if scenario else ()) if name in stated.keys() - {*AXES}]
    needs = replace(needs, requirements=(*needs.requirements, *used))
    with_torch = given.get("torch") != ABSENT and (scenario is None or scenario.imports_torch or "torch" in given)
    given = {**({"torch": "all"} if with_torch else {}), **given}
    if not (needs.requirements or needs.checkout or given.keys() - {"source", "python"} or len(dated[0].values) > 1):
        raise InputError("A date needs packages to resolve. Name them with --with or -r.")
    named = (dict(dated[0].values) | stated | given).get("python")
    pythons = catalog.select("python", named, None, Source.PIP, False) if named else PYTHONS
    refusals = []
    for python in (one for one in pythons if allows_python((scenario and scenario.requires_python) or None, one)):
        try:
            return [_on_its_day(end, catalog, needs, given, python) if end and end in dated else end for end in ends]
        except UnbuildableError as error:
            refusals.append(f"On Python {python}: {error}")
    days = " and ".join(dict(end.values)["date"] for end in dated)
    raise InputError(f"The packages do not resolve as of {days}. {next(iter(refusals), 'No Python fits.')}")


def _on_its_day(end: Spec, catalog: Catalog, needs: Needs, given: Mapping[str, str], python: str) -> Spec:
    own = dict(end.values)
    day, values = date.fromisoformat(own.pop("date")), {**given, **own}
    asked = {axis: text for axis, text in values.items() if axis == "torch" or axis not in (*AXES, *MODIFIERS)}
    undated = {axis: text for axis, text in asked.items() if text == ABSENT or text.startswith(ENV_PREFIX)}
    pins = {axis: text if is_single(text) else "" for axis, text in asked.items() if axis not in undated}
    wanted = gather(Combination(""), needs)
    found = versions_on(day, catalog, wanted, pins, python, Source(values.get("source", Source.PIP)))
    if "torch" in found and "torch" not in pins and "torch" in undated:
        del found["torch"]
    existing = undated.get("torch", "").startswith(ENV_PREFIX)
    values = {"torch": ABSENT} | ({} if existing else {"python": python}) | found | undated | own
    return Spec(tuple(values.items()), from_file=True, notes=end.notes)
