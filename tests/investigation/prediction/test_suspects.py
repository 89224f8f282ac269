"""Which definitions a prediction puts back, where they are in no trace of the failing release."""

import pytest

from torchbisect.investigation.code.definitions import SourceTree
from torchbisect.investigation.prediction.suspects import Suspects, words_of
from torchbisect.model.outcome import Frame, Raised

FILE = "lib/parts.py"
OLD = """\
def quote(text): return text
class Plateau:
    def __init__(self, verbose=False): pass
    def step(self): return self._prepare()
    def _prepare(self): return self._check()
    def _check(self): return 1
    def _unused(self): return 1
    def __hidden(self): return 1
class Other:
    def __init__(self, verbose=False): pass
"""
NEW = """\
class Plateau:
    def __init__(self): pass
    def step(self): return 2
class Other:
    def __init__(self): pass
"""


def changed(traces=(), named_files=(), words=()):
    suspects = Suspects(SourceTree({FILE: NEW}.get), traces, named_files, words)
    return {change.name for change in suspects.changes_since(SourceTree({FILE: OLD}.get))}


@pytest.mark.parametrize(
    ("exception", "message", "expected"),
    [
        ("TypeError", "Plateau.__init__() got an unexpected keyword argument 'verbose'", {"Plateau.__init__"}),
        ("TypeError", "__init__() got an unexpected keyword argument 'verbose'", {"Plateau.__init__"}),
        ("ImportError", "cannot import name 'quote' from 'lib.parts' (/lib/parts.py)", {"quote"}),
        ("AttributeError", "'Plateau' object has no attribute '_unused'", {"Plateau._unused"}),
        ("AttributeError", "'Plateau' object has no attribute '_Plateau__hidden'", {"Plateau.__hidden"}),
        ("ValueError", "'quote' is no valid mode", set()),
    ],
)
def test_a_definition_that_never_ran_is_suspected_if_the_error_names_it(exception, message, expected):
    frames = (Frame("repro.py", 2, "<module>", "lib.Plateau(verbose=True)", own=True),)
    assert changed(named_files=[FILE], words=words_of([Raised(exception, message, frames)])) == expected


def test_an_older_function_brings_the_lost_methods_that_it_calls():
    assert changed([{FILE: [3]}]) == {"Plateau.step", "Plateau._prepare", "Plateau._check"}
