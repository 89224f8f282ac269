"""Looks up when an environment's packages were uploaded, so that a snippet can ask uv for those of that time."""

from collections.abc import Iterable
from datetime import date

from torchbisect.catalog.catalog import Catalog
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Kind, Lock


def upload_days(lock: Lock, loaded: Iterable[tuple[str, str]], catalog: Catalog) -> tuple[tuple[str, date], ...]:
    """Return the name and the day of each of a lock's packages that the index dates. Empty if it cannot be read.

    Most of conda's packages are not PyPI's, so of those only the ones that a trial `loaded` are looked up.
    """
    wheels = {package.name: package.filename for package in lock.packages if package.kind is Kind.WHEEL}
    days = {}
    try:
        for name, filename in wheels.items():
            # The file's own day, since a wheel for a later Python may have been added long after its release.
            for wheel in catalog.index.wheels(name):
                if wheel.filename == filename and wheel.uploaded:
                    days[name] = wheel.uploaded.date()
        for name, version in loaded:
            if name not in wheels and (name == "torch" or lock.canonical_version(name)):
                day = catalog.release_day(name, version.partition("+")[0])
                if day:
                    days[name] = day
    except MachineryError:
        return ()
    return tuple(sorted(days.items()))
