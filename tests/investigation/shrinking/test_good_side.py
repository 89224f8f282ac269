"""The check on the good side, which waits until several candidates have been accepted."""

from types import SimpleNamespace

import pytest

from torchbisect.investigation.shrinking.reduction import Reduction
from torchbisect.investigation.shrinking.script import Script
from torchbisect.investigation.shrinking.search import ShrinkSearch


@pytest.mark.parametrize("last_that_passes", [0, 2, 4])
def test_only_the_scripts_that_fail_on_the_good_side_are_taken_back(last_that_passes):
    scripts = [Script("print()\n" * lines) for lines in (300, 100, 7, 6, 5)]
    passing = [script.text for script in scripts[: last_that_passes + 1]]
    reduction = Reduction(scripts[0], has_good_side=True, is_late=lambda: True)
    reduction.history += scripts[1:]
    search = ShrinkSearch.__new__(ShrinkSearch)
    search._trials = SimpleNamespace(is_the_bug=lambda script, best: script.text in passing, may_be_the_bug=None)
    search._unchecked, search._defers_good_side, search.slots = 4, True, 1

    assert list(search._check_good_side(reduction, [], "shrinking")) == []
    assert reduction.best is scripts[last_that_passes]
