"""Which definitions count as changed, and how one is cut into hunks."""

import pytest

from simulation import raised
from torchbisect.investigation.code.changes import Change, changes_between, named_in
from torchbisect.investigation.code.definitions import Definition, SourceTree

GOOD = "def f(x):\n    a = x\n    return a\n"
CHECK = "    check(\n        x,\n    )\n"
BRANCH = "    if x:\n        a = 1\n    else:\n        a = 2\n"
BAD = GOOD.replace("    return", f"{CHECK}{BRANCH}    return")


def texts_with_one_hunk_put_back(good, bad):
    change = Change("m.py", "f", Definition.of(good), Definition.of(bad))
    return [change.mixed([hunk]).text for hunk in change.hunks]


def test_statements_that_were_added_together_can_each_be_taken_out_alone():
    assert texts_with_one_hunk_put_back(GOOD, BAD) == [BAD.replace(CHECK, ""), BAD.replace(BRANCH, "")]


def test_statements_that_were_removed_together_can_each_be_put_back_alone():
    assert texts_with_one_hunk_put_back(BAD, GOOD) == [BAD.replace(BRANCH, ""), BAD.replace(CHECK, "")]


def test_a_statement_that_was_added_beside_a_changed_one_is_a_hunk_of_its_own():
    bad = GOOD.replace("    a = x", f"{CHECK}    a = x + 0")
    assert texts_with_one_hunk_put_back(GOOD, bad) == [bad.replace(CHECK, ""), bad.replace(" + 0", "")]


@pytest.mark.parametrize(
    ("bases", "body", "expected"),
    [
        ("New", "super().f()", ["m.C.__bases__"]),
        ("Old", "super().f()", []),
        ("New", "pass", []),
        ("New[int]", "super().f()", []),
    ],
)
def test_other_bases_are_a_change_where_super_leads_to_them(bases, body, expected):
    good, bad = (SourceTree({"m.py": f"class C({text}):\n    def f(self): {body}\n"}.get) for text in ("Old", bases))
    trace = {"m.py": [2]}
    assert [change.title for change in changes_between(good, bad, trace, trace)] == expected


def test_a_missing_attribute_names_the_definition_that_only_one_side_has():
    added = Change("m.py", "C.cache", None, Definition.of("cache = None"))
    changed = Change("m.py", "D.cache", Definition.of("cache = 1"), Definition.of("cache = 2"))
    other = Change("m.py", "C.cached", None, Definition.of("cached = None"))
    assert named_in(raised("AttributeError", "'E' object has no attribute 'cache'"), [changed, other, added]) == [added]


def test_a_missing_private_method_is_named_in_its_mangled_form():
    text = Definition.of("def __check(self): pass")
    lost, other = (Change("m.py", f"{owner}.__check", text, None) for owner in "CD")
    assert named_in(raised("AttributeError", "'E' object has no attribute '_C__check'"), [other, lost]) == [lost]
