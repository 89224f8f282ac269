"""What is said about the user's line, and the edits that are made to it."""

import inspect
import json
import runpy
import warnings

import pytest

from torchbisect.investigation.culprit.leads import named_by_bug
from torchbisect.investigation.culprit.own_code import failing_line
from torchbisect.investigation.your_code import edits
from torchbisect.investigation.your_code.advice import Parameter, deprecation_at, parameter_changes
from torchbisect.model.outcome import Frame, Raised
from torchbisect.model.scenario import Scenario
from torchbisect.probe import hook
from torchbisect.probe.instruments.interfaces import WARNINGS, _describe, watch_warnings


@pytest.fixture
def failing_at(tmp_path):
    """`failing_at(text)` gives the errors and the scenario of a script that fails at its last line."""

    def failing_at(text, file="app.py"):
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project" / file).write_bytes(text.encode())
        frame = Frame(file, len(text.splitlines()), own=True)
        return [Raised("TypeError", "planted", (frame,))], Scenario("id", "app", "", place=str(tmp_path / "project"))

    return failing_at


def parameters(function):
    return [Parameter(**_describe(parameter)) for parameter in inspect.signature(function).parameters.values()]


def test_the_package_that_the_failing_line_takes_its_class_from_is_a_lead(failing_at):
    errors, scenario = failing_at("import other\nfrom some_hub.errors import Gone\nGone('it')\n")
    assert named_by_bug(errors, scenario, ["other", "some-hub"]) == ("some-hub",)


def test_a_trial_cannot_have_a_file_outside_the_scenarios_folder_read(failing_at):
    assert failing_line(*failing_at("x = 1\n", "../elsewhere.py")) is None


@pytest.mark.parametrize(
    ("before", "after", "call", "sentence", "edited"),
    [
        (
            lambda a, safe=False: 0,
            lambda a, safe=True: 0,
            "load('é')",
            "was False, and is True",
            "load('é', safe=False)",
        ),
        (lambda safe=False: 0, lambda safe=True: 0, "load()", "was False", "load(safe=False)"),
        (lambda a, key=0: 0, lambda a, token=0: 0, "load(1, key=2)", "token in place of key", "load(1, token=2)"),
        (lambda a, loud=0: 0, lambda a: 0, "load(1, loud=2)", "no longer has the parameter loud", "load(1)"),
        (lambda a, loud=0: 0, lambda a: 0, "load(loud=2, a=1)", "no longer has the parameter loud", "load(a=1)"),
        (lambda loud=0: 0, lambda: 0, "load(loud=2,)", "no longer has the parameter loud", "load()"),
        (lambda a, reply=None: 0, lambda a, *, reply: 0, "load(1)", "now requires the argument reply", None),
    ],
)
def test_a_changed_signature_is_worded_and_edited(failing_at, before, after, call, sentence, edited):
    line = failing_line(*failing_at(f"from lib import load\r\n{call}  # kept\r\n"))
    [change] = parameter_changes("lib.load", line.calls["lib.load"], parameters(before), parameters(after))
    assert sentence in change.sentence
    expected = edited and f"from lib import load\r\n{edited}  # kept\r\n"
    assert edits.for_parameter_change(line, change) == expected


def test_a_default_that_is_no_literal_never_reaches_the_users_file(failing_at):
    line = failing_line(*failing_at("import lib\nlib.load()\n"))
    before = [Parameter("mode", "KEYWORD_ONLY", "print('planted')")]
    assert parameter_changes("lib.load", line.calls["lib.load"], before, [Parameter("mode", "KEYWORD_ONLY", "1")]) == []


@pytest.mark.parametrize(
    ("text", "error", "advice", "edited"),
    [
        (
            "if True:\n    from lib.urls import join, url_quote\n",
            "cannot import name 'url_quote'",
            "Use 'urllib.parse.quote' instead.",
            "if True:\n    from lib.urls import join\n    from urllib.parse import quote as url_quote\n",
        ),
        (
            "import numpy as np\nx = np.float_(1)\n",
            "`np.float_` was removed",
            "Use `np.float64` instead.",
            "import numpy as np\nx = np.float64(1)\n",
        ),
        ("import lib\nlib.f(old=1)\n", "unexpected keyword 'old'", "use `new` instead", "import lib\nlib.f(new=1)\n"),
    ],
)
def test_a_suggested_name_takes_the_place_of_the_one_that_is_gone(failing_at, text, error, advice, edited):
    assert edits.with_suggested_name(failing_line(*failing_at(text)), edits.suggested_name(advice), error) == edited


def test_only_the_culprits_warning_about_the_failing_line_is_quoted(failing_at):
    line = failing_line(*failing_at("from lib import gone\n"))

    def quoted(**warning):
        record = {"line": 1, "category": "DeprecationWarning", "message": "gone soon", "modules": ["lib"]} | warning
        return deprecation_at(line, "lib", "cannot import name 'gone'", b"no json\n" + json.dumps(record).encode())

    assert quoted() == "gone soon"
    assert quoted(message="The feature will be removed") == ""
    assert quoted(line=9, message="gone will go") == "gone will go"
    assert quoted(line=9, message="soon") == ""
    assert quoted(modules=["other"]) == ""
    assert quoted(category="UserWarning") == ""


def test_a_warning_at_the_failing_call_is_quoted_though_it_names_nothing_of_it(failing_at):
    line = failing_line(*failing_at("import numpy as np\nt = np.arange(0.0, time, time / n)\n"))
    conversion = "Conversion of an array with ndim > 0 to a scalar is deprecated"

    def quoted(*changes):
        record = {"line": 2, "category": "DeprecationWarning", "message": conversion, "modules": []}
        written = "\n".join(json.dumps(record | change) for change in changes)
        return deprecation_at(line, "numpy", "only 0-dimensional arrays can be converted", written.encode())

    assert quoted({}) == conversion
    assert quoted({"line": 9}) == ""
    assert quoted({"modules": ["other"]}) == ""
    assert quoted({}, {"message": "arange will go"}) == "arange will go"


def test_a_warning_of_a_packages_own_call_is_not_recorded(tmp_path, monkeypatch):
    def export():
        warnings.warn("export is for us to mend", DeprecationWarning, stacklevel=1)
        warnings.warn("export is for you to mend", DeprecationWarning, stacklevel=2)

    script = tmp_path / "app.py"
    script.write_text("export()\n")
    monkeypatch.setattr(hook, "exchange", lambda: str(tmp_path))
    monkeypatch.setattr(warnings, "_showwarnmsg", warnings._showwarnmsg)
    with warnings.catch_warnings(record=True):
        watch_warnings(str(script))
        runpy.run_path(str(script), {"export": export})
    recorded = [json.loads(text)["message"] for text in (tmp_path / WARNINGS).read_text().splitlines()]
    assert recorded == ["export is for you to mend"]
