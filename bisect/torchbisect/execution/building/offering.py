"""Everything that one command has to build before it can resolve."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.environments.resolving.wanted import gather
from torchbisect.execution.building.builder import Builder
from torchbisect.execution.building.survey import survey
from torchbisect.model.combination import AXES, MODIFIERS, Combination
from torchbisect.model.errors import FetchError, UnbuildableError
from torchbisect.model.lock import Needs
from torchbisect.model.logins import without_login
from torchbisect.model.target import PYTHONS
from torchbisect.model.versions import parsed
from torchbisect.readers.pins import Spec


class Offering:
    def __init__(self, builder: Builder, catalog: Catalog, first: Callable[[], Combination]) -> None:
        self._builder, self._catalog, self._first = builder, catalog, first

    def addresses(self, origins: Sequence[tuple[str, str]]) -> list[str]:
        """A requirement for each package that was asked for by its address."""
        built = ((name, self._builder.offer(address, _title(name, address), self._first)) for name, address in origins)
        return [f"{one.name}{''.join(name.partition('[')[1:])}=={one.version}" for name, one in built]

    def requirements(self, needs: Needs) -> None:
        asked = gather(Combination(""), needs).beside_torch(PYTHONS[0])
        survey(self._catalog, map(str, asked), self._build, deep=True)

    def end(self, spec: Spec) -> Spec:
        """With a pin for each of its addresses. One that cannot be had is named, and stays of unknown version."""
        values = dict(spec.values)
        for name, address in spec.origins:
            try:
                values[name] = self._builder.offer(address, name, self._first).version
            except (FetchError, UnbuildableError) as error:
                spec = replace(spec, notes=(*spec.notes, f"{name} is not taken from its address: {error}"))
        if values.get("source") != "conda" or "from-conda" in values:
            others = values.keys() - {*AXES, *MODIFIERS, *values.get("from-conda", "").split("+")}
            pins = [f"{name}=={values[name]}" for name in sorted(others) if parsed(values[name])]
            survey(self._catalog, pins, self._build, deep=not spec.from_file)
            survey(self._catalog, spec.unpinned, self._build, deep=True)
        return replace(spec, values=tuple(values.items()), unknown=tuple(n for n in spec.unknown if n not in values))

    def _build(self, archive: Wheel) -> None:
        title = f"{archive.name} {archive.version}"
        try:
            self._builder.offer(archive.url, title, self._first, archive.sha256)
        except UnbuildableError as error:
            if not self._catalog.index.wheels(archive.name):
                raise
            self._catalog.progress.say(f"{error}\nOnly its releases that have a wheel can be used.")


def _title(name: str, address: str) -> str:
    return name or without_login(address).rstrip("/").rpartition("/")[2]
