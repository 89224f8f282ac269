"""Reports in which failing is not the bug: an error is missing, or a test expects the one that is wrong."""

import pytest

from torchbisect.investigation.answer.statement import unanswered
from torchbisect.readers.report.reading import read_report
from torchbisect.readers.report.statements import Wish
from torchbisect.triage.attempts import Attempt, plan_attempts
from torchbisect.triage.case import Case
from torchbisect.triage.diagnosis import diagnose
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.inverting import NO_ERROR, failing_without_an_error, without_expecting_the_bug
from torchbisect.triage.labels import suggest_labels
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import Measurement, SearchResult
from torchbisect.triage.recognising import is_reported
from torchbisect.triage.reproduction import Reproduction

ERROR = "ValueError: the width must be positive"
QUOTED = f"```\n{ERROR}\n```"
TRACEBACK = f'```\nTraceback (most recent call last):\n  File "a.py", line 2, in <module>\n    pad(-1)\n{ERROR}\n```'
MISSING = f"Negative widths\n\n### Expected Results\n{QUOTED}\n### Actual Results\nNo error is raised."
UNCLEAR = f"Negative widths\n\n### Expected behavior\n{QUOTED}"


@pytest.mark.parametrize(
    "text",
    [
        MISSING,
        f"pad does not raise for a negative width\n\nIt should raise:\n{QUOTED}",
        f"Widths\n\nIt runs without any error. The last release fails as expected:\n{QUOTED}",
        "Widths\n\nA negative width is silently accepted. An exception should be thrown.",
        "Widths\n\n**Expected:** A ValueError is raised.\n**Actual:** Nothing is raised.",
    ],
)
def test_an_error_that_is_asked_for_is_not_the_reported_one(text):
    report = read_report(text)
    assert (report.expectation.wish, report.failing.error, report.probable.error) == (Wish.AN_ERROR, None, None)
    assert not is_reported(ERROR, report)


@pytest.mark.parametrize(
    "text",
    [
        f"Widths\n\n### Expected behavior\n{TRACEBACK}",
        f"Widths\n\n### Expected behavior\nIt works, but I get this error:\n{QUOTED}",
        f"pad crashes\n\n### Expected behavior\n{QUOTED}",
        f"Widths\n\n### Expected Results\nNo error is thrown.\n### Actual Results\n{QUOTED}",
        f"Widths\n\nIt should not raise. The last release does not raise this:\n{QUOTED}",
        f"Widths\n\nNo exception should be raised, and I did not expect an error:\n{QUOTED}",
        f"Widths\n\nIt should raise a warning:\n{QUOTED}",
    ],
)
def test_an_error_that_happens_stays_the_reported_one(text):
    report = read_report(text)
    assert (report.expectation.wish, report.failing.error.value) == (Wish.NONE, "the width must be positive")


def test_the_error_that_happens_is_told_from_the_one_asked_for():
    report = read_report(f"Widths\n\n### Expected\n{QUOTED}\n### Actual\n```\nIndexError: no such row here\n```")
    assert (report.expectation.wish, report.failing.error.value) == (Wish.ANOTHER_ERROR, "no such row here")


@pytest.mark.parametrize(
    ("text", "wish"),
    [
        (UNCLEAR, Wish.UNCLEAR),
        ("Widths\n\nNo error is raised. It should either raise or pad nothing.", Wish.UNCLEAR),
        (f"pad does not raise for lists\n\nFor arrays I get:\n{QUOTED}", Wish.UNCLEAR),
        ("Widths\n\nThe sum is wrong. No error is raised.", Wish.NONE),
    ],
)
def test_a_script_is_not_inverted_without_a_clear_complaint(text, wish):
    report = read_report(text)
    assert report.expectation.wish is wish
    assert failing_without_an_error("pad(-1)\n", report) == "pad(-1)\n"


def ending(script):
    try:
        exec(script, {})
    except Exception as error:
        return type(error).__name__
    return None


@pytest.mark.parametrize(
    ("body", "ends"),
    [
        ("math.sqrt(-1)", None),
        ("math.sqrt(1)", "AssertionError"),
        ("import no_such_module", "ModuleNotFoundError"),
        ("x = 1\nimport no_such_module", "ModuleNotFoundError"),
        ("newer(1)", "NameError"),
        ("math.newer(1)", "AttributeError"),
        ("(lambda: 1)(newer=1)", "TypeError"),
        ('text = """a\nb"""\nmath.sqrt(3 - len(text))', "AssertionError"),
        ("@staticmethod\ndef f():\n    math.sqrt(-1)\nf()", None),
    ],
)
def test_an_inverted_script_passes_only_by_an_error_of_its_calls(body, ends):
    assert ending(failing_without_an_error(f"import math\n{body}\n", read_report(MISSING))) == ends


@pytest.mark.parametrize(
    "script", ["with pytest.raises(ValueError):\n    f()", "try:\n    f()\nexcept ValueError:\n    pass", "assert f()"]
)
def test_a_script_that_judges_for_itself_is_left_alone(script):
    report = read_report(MISSING)
    assert failing_without_an_error(script, report) == without_expecting_the_bug(script, report)[0] == script


@pytest.mark.parametrize(
    ("script", "text", "left"),
    [
        ("with pytest.raises(ValueError, match='must be'):\n    pad(1)\ng()", QUOTED, "pad(1)\ng()"),
        ("with self.assertRaisesRegex(ValueError, r'\\bwidth'): pad(1)", QUOTED, "pad(1)"),
        ("self.assertRaisesRegex(ValueError, 'width', pad, 1, side=2)", QUOTED, "pad(1, side=2)"),
        ("with raises(ValueError) as e:\n    pad(-1)\ns = str(e)\nassert s", TRACEBACK, "pad(-1)\npass\npass"),
        ("def test_bug():\n  with raises(KeyError):\n    f()", "It worked before.", "def test_bug():\n  f()"),
    ],
)
def test_a_test_no_longer_expects_the_error_that_is_the_bug(script, text, left):
    changed, removed = without_expecting_the_bug(script, read_report(f"Widths\n\n```\n{script}\n```\n{text}"))
    assert (changed, len(removed)) == (left, 1)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("with pytest.raises(KeyError):\n    f()", QUOTED),
        ("with pytest.raises(ValueError, match='height'):\n    f()", QUOTED),
        ("with pytest.raises(ValueError):\n    f()\npad(-1)", TRACEBACK),
        ("with pytest.raises(ValueError):\n    f()", "It worked before."),
        ("with pytest.raises(ValueError):  # bug\n    f()", "Failed: DID NOT RAISE"),
        ("with pytest.raises(ValueError):  # bug\n    f()", "This test now fails."),
    ],
)
def test_any_other_expectation_stays(script, text):
    assert without_expecting_the_bug(script, read_report(f"Widths\n\n```\n{script}\n```\n{text}")) == (script, ())


def test_the_error_that_a_test_calls_a_bug_counts_as_reported():
    script = "import pytest, lib\nwith pytest.raises(KeyError, match='lost row'):  # the bug\n    lib.f()"
    report = read_report(f"Rows\n\n```python\n{script}\n```")
    assert is_reported("KeyError: lost row N of this table", report)
    assert not is_reported("KeyError: some other key", report)


def test_the_suggested_search_needs_a_script_that_fails_without_the_error():
    case = Case(read_report(f"{MISSING}\n\nI use torch 2.4.1."), Fingerprint())
    assert "a script that fails only if the error is not raised" in diagnose(case, Reproduction()).reply


def reply(text, signature, **adapted):
    answer = unanswered(None) | {"status": "found", "signature": signature}
    result = SearchResult(answer, "Broke in lib 2.0.", snippet="shrunk()", is_regression=True)
    measurement = Measurement(Attempt("f()", "lib", (), ("2.0",), **adapted), {}, Reproduction(), result)
    report = read_report(text)
    return "\n".join(measured_blocks(measurement, report)), suggest_labels(report, (), (), measurement)


@pytest.mark.parametrize(
    ("text", "signature"), [(UNCLEAR, ERROR), (MISSING, ERROR), ("It changed.", "Failed: DID NOT RAISE KeyError")]
)
def test_a_failure_that_may_be_asked_for_is_not_called_a_break(text, signature):
    said, labels = reply(text, signature)
    assert "Broke in" not in said
    assert labels == ()


def test_the_reply_says_that_the_script_was_inverted():
    said, labels = reply(MISSING, f"AssertionError: {NO_ERROR}", is_inverted=True)
    assert "Broke in" in said
    assert "counts as failing if the script ends without one" in said
    assert "shrunk()" not in said
    assert labels == ("reproduced", "regression")


def test_the_reply_says_what_was_taken_away():
    assert "so I took `raises(ValueError)` away" in reply(QUOTED, ERROR, unwrapped=("raises(ValueError)",))[0]


@pytest.mark.parametrize("may_invert", [True, False])
def test_the_planned_script_is_inverted_unless_the_user_says_what_a_failure_is(may_invert):
    report = read_report(f"{MISSING}\n\nIt fails with numpy 2.0.0.\n```python\nimport numpy\nnumpy.pad(-1)\n```")
    releases = dict.fromkeys(("1.26.4", "2.0.0"))
    attempts = plan_attempts(
        Case(report, Fingerprint()), (), lambda package: releases, has_gpu=False, may_invert=may_invert
    )
    assert {attempt.is_inverted for attempt in attempts} == {may_invert}
