"""How a line of progress names a mix of two ends."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from torchbisect.investigation.narration import narration
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.records import Unbuildable

OLD = Combination("2.6.0", cuda="12.4", cudnn="9.1", packages=tuple((name, "1") for name in "abcdef"))
NEW = Combination("2.11.0", cuda="13.0", cudnn="9.19", packages=tuple((name, "2") for name in "abcdef"))


@pytest.mark.parametrize(
    ("mix", "name"),
    [
        (replace(NEW, packages=OLD.packages), "old packages + new torch"),
        (replace(OLD, packages=NEW.packages), "new packages + old torch"),
        (OLD.at("cudnn", "9.19"), "old packages + new cudnn"),
        (replace(OLD, packages=OLD.packages[1:]), "old packages with a unpinned"),
    ],
)
def test_a_mix_is_named_by_what_was_changed_and_not_by_what_follows_torch(mix, name):
    findings = SimpleNamespace(
        lines=[Line(Purpose.BOUNDARY, "", (OLD, NEW), 0, 1)],
        samples=SimpleNamespace(locks={}, seen=lambda _: []),
        plans=lambda _: [],
    )
    assert narration(Unbuildable(mix, "no wheel"), findings) == f"{name}: cannot be built: no wheel"
