"""The questions that suit a report of a library other than torch."""

import pytest

from torchbisect.readers.report.reading import read_report
from torchbisect.triage.case import Case
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.questions import open_questions

SCRIPT = "\n\n```python\nimport pandas\npandas.Series([1]).sum()\n```\n\nKeyError: 3\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "/e/site-packages/{}/a.py", line 1, in f\n    g()\nKeyError: 3'


def questions(text):
    return " ".join(open_questions(Case(read_report(text), Fingerprint())))


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("It fails." + SCRIPT, ["pip freeze"]),
        ("It works with pandas 2.0.3." + SCRIPT, ["pip freeze"]),
        ("I use pandas 2.1.0." + SCRIPT, []),
        (TRACEBACK.format("pandas"), ["pip freeze"]),
        (TRACEBACK.format("torch") + SCRIPT, ["collect_env"]),
        ("It fails." + SCRIPT.replace("import pandas", "import pandas, torch"), ["collect_env"]),
        ("KeyError: 3", ["collect_env"]),
    ],
)
def test_torchs_own_dump_is_not_asked_of_a_report_about_another_library(text, commands):
    assert [command for command in ("pip freeze", "collect_env") if command in questions(text)] == commands


@pytest.mark.parametrize(
    ("prose", "is_asked"),
    [
        ("It fails since pandas 2.1.0.", False),
        ("Starting with v2.1 the sum raises.", False),
        ("It is broken since upgrading to `pandas==2.1`.", False),
        ("The sum raises as of the latest pandas release.", False),
        ("It fails with pandas 2.1.0.", True),
        ("Since I use 2.1.0, I cannot try that.", True),
        ("It fails since Monday.", True),
    ],
)
def test_a_report_that_says_since_which_release_it_fails_is_not_asked_if_it_worked(prose, is_asked):
    assert ("work?" in questions(prose + SCRIPT)) == is_asked
