"""What the two releases' sources show of a name that the failure misses."""

import pytest
from msgspec.structs import replace

from simulation import raised
from torchbisect.investigation.code.definitions import SourceTree
from torchbisect.investigation.code.removal import find_removal
from torchbisect.investigation.code.sources import InstalledPackage
from torchbisect.model.outcome import Frame

TOP, PARTS = "lib/__init__.py", "lib/parts.py"
CLASS = "class Adam:\n    pass\n"
GOOD = {TOP: "from .parts import Adam\n", PARTS: CLASS}
BAD = {TOP: "", PARTS: "# Adam is gone.\n"}
NOT_IMPORTED = raised("ImportError", "cannot import name 'Adam' from 'lib' (/site/lib/__init__.py)")
GONE = "lib 1.0 defines Adam in lib/parts.py, and no Python file of 2.0 does."


def removal(good=GOOD, bad=BAD, failure=NOT_IMPORTED, *, at_fix=False):
    sides = (("1.0", good), ("2.0", bad))
    packages = [InstalledPackage("lib", v, ("lib", "companion"), SourceTree(texts.get, texts)) for v, texts in sides]
    return find_removal(failure, *packages, at_fix=at_fix)


@pytest.mark.parametrize(
    "failure",
    [
        NOT_IMPORTED,
        raised("AttributeError", "module 'lib' has no attribute 'Adam'"),
        raised("AttributeError", "module lib has no attribute Adam"),
    ],
)
def test_a_class_that_no_file_defines_any_more_was_removed_and_gets_no_patch(failure):
    assert removal(failure=failure) == (f"Adam was removed: {GONE}", True)


def test_at_the_fix_it_was_added():
    assert removal(at_fix=True).sentence.startswith("Adam was added: ")


def test_a_name_that_is_defined_elsewhere_now_is_not_called_removed():
    sentence = "lib 1.0 defines Adam in lib/parts.py. lib 2.0 defines that name only in lib/legacy.py."
    assert removal(bad={**BAD, "lib/legacy.py": CLASS}) == (sentence, False)


def test_a_name_that_is_still_imported_is_not_called_removed():
    assert removal(bad={**BAD, PARTS: "from ._compiled import Adam\n"}) == (GONE, False)


def test_patches_are_still_tried_where_one_may_help():
    frames = (*NOT_IMPORTED.frames, Frame(PARTS, 3, "load", "from lib import Adam"))
    assert not removal(failure=replace(NOT_IMPORTED, frames=frames)).is_beyond_a_patch
    assert not removal(good={**GOOD, PARTS: "def Adam():\n    pass\n"}).is_beyond_a_patch
    assert not removal(good={**GOOD, TOP: "def __getattr__(name):\n    pass\n"}).is_beyond_a_patch


@pytest.mark.parametrize(
    "case",
    [
        {"bad": {**BAD, PARTS: CLASS}},
        {"bad": {**BAD, "lib/odd.py": "class Adam(:\n"}},
        {"good": {TOP: "from other import Adam\n"}},
        {"failure": raised("ImportError", "cannot import name 'Adam' from 'other'")},
        {"failure": raised("AttributeError", "'Model' object has no attribute 'Adam'")},
        {
            "good": {"companion/__init__.py": CLASS},
            "failure": raised("ImportError", "cannot import name 'Adam' from 'companion'"),
        },
    ],
)
def test_nothing_is_said_that_the_sources_do_not_show(case):
    assert removal(**case) is None
