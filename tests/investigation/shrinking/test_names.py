"""Which variable a name stands for."""

import ast

import pytest

from torchbisect.investigation.shrinking.names import Names


@pytest.mark.parametrize(
    "renamed",
    [
        "new = 1\nclass A:\n    max = new\n    other = max\n    def f(self):\n        return new",
        "new = 1\ndef f(max: new = new):\n    return max",
        "new = 1\n[max for max in new]",
        "[(new := item) for item in items]\nprint(new)",
        "def f(max):\n    def g():\n        global new\n        new += 1\n    return max\nnew = 1",
        "new = 1\ndef f(max):\n    def g():\n        nonlocal max\n        max = 2",
        "new = max\nprint(new)\ndel new",
        "match a:\n    case {**new}:\n        print(new)",
    ],
)
def test_renaming_a_global_changes_exactly_the_names_that_python_takes_for_it(renamed):
    tree = ast.parse(renamed.replace("new", "max"))
    Names(tree).globals["max"].rename("new")
    assert ast.unparse(tree) == ast.unparse(ast.parse(renamed))
