from datetime import UTC, date, datetime
from types import SimpleNamespace

from torchbisect.catalog.wheels.wheel import Wheel
from torchbisect.investigation.shrinking.uploads import upload_days
from torchbisect.model.combination import Source
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Kind, Lock, Package

LOCK = Lock("", Source.PIP, "3.11", (Package("yaml", "6", Kind.WHEEL, "cp311.whl"),))


def test_a_wheel_that_was_added_after_its_release_has_its_own_day():
    years = {"cp310.whl": 2021, "cp311.whl": 2022, "cp312.whl": 2023}
    wheels = [Wheel("yaml", "6", file, "", uploaded=datetime(year, 1, 1, tzinfo=UTC)) for file, year in years.items()]
    catalog = SimpleNamespace(index=SimpleNamespace(wheels=lambda name: wheels))
    assert upload_days(LOCK, [], catalog) == (("yaml", date(2022, 1, 1)),)


def test_of_condas_packages_only_the_loaded_ones_are_looked_up():
    lock = Lock("", Source.CONDA, "3.11", (Package("numpy", "1", Kind.CONDA), Package("libgomp", "14", Kind.CONDA)))
    catalog = SimpleNamespace(release_day=lambda name, version: date(2020, 1, 1))
    assert upload_days(lock, [("numpy", "1"), ("inhouse", "1")], catalog) == (("numpy", date(2020, 1, 1)),)


def test_an_index_that_cannot_be_read_gives_no_days():
    def wheels(name):
        raise MachineryError("offline")

    assert upload_days(LOCK, [], SimpleNamespace(index=SimpleNamespace(wheels=wheels))) == ()
