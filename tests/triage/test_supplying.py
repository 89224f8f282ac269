"""The packages that `bisect triage --run` adds when a script stops for want of a module."""

import pytest

from torchbisect.catalog.wheels.metadata import WheelMetadata
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.import_errors import FailedImport, failed_imports
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import SearchResult
from torchbisect.triage.measuring import Measurer
from torchbisect.triage.optional_packages import OptionalPackages

ERROR = "RuntimeError: planted regression"
ATTEMPT = Attempt("lib.f()", "lib", ("1.0", "2.0"), ("1.0", "2.0"), good="1.0", bad="2.0")
DECLARED = {
    "lib": ('arenakit<2; extra == "arena-3d"', 'physics; extra == "arena-3d"', "inhouse @ https://example.org/a.whl"),
    "other": ('sheets>=3; extra == "tables"',),
}


def no_module(name):
    return f"ModuleNotFoundError: No module named '{name}'"


@pytest.mark.parametrize(
    ("last_line", "errors"),
    [
        (no_module("sheets"), [no_module("sheets")]),
        ("ImportError: \nReading needs the Sheets library.", ["ImportError: Reading needs the Sheets library."]),
        ("ImportError: cannot import name 'f' from 'other'", []),
        (no_module("other.gone"), []),
    ],
)
def test_a_workers_import_error_is_read_if_a_package_may_mend_it(last_line, errors):
    worker = 'Traceback (most recent call last):\n  File "/e/site-packages/lib/a.py", line 1, in f\n    g()\n'
    stderr = f"{worker}{last_line}\nTraceback (most recent call last):\nEOFError\n"
    outcome = Outcome(Ending.RAISED, exception="EOFError", stderr=stderr)
    assert failed_imports(outcome) == tuple(FailedImport(error, ("lib",)) for error in errors)


@pytest.mark.parametrize(
    ("error", "text", "offers"),
    [
        (no_module("yaml"), "", ["pyyaml"]),
        (no_module("sheets"), "", ["sheets>=3"]),
        (no_module("stranger"), "", []),
        (no_module("stranger"), "pip install stranger", ["stranger"]),
        (no_module("scipy"), "I use scipy 1.11.2.", ["scipy==1.11.2"]),
        (no_module("inhouse"), "", []),
        (no_module("other"), "", []),
        ("ImportError: No backend for 'lib.envs.arena.Env'.", "", ["arenakit<2"]),
        ("ImportError: Please run `pip install stranger` or `pip install physics`.", "", ["physics"]),
        ("ImportError: Could not evaluate the requests.", "", []),
    ],
)
def test_only_a_package_that_something_vouches_for_is_offered(error, text, offers):
    optional = OptionalPackages(read_report(text), metadata=lambda name, _: WheelMetadata(DECLARED[name]))
    assert optional.for_import(FailedImport(error, ("lib",)), {"lib": "2.0", "other": "1.0"}) == offers


def measure(needed, text=ERROR, *, uninstallable=(), needed_in=("1.0", "2.0")):
    """Measure a script whose worker imports these modules in turn. Return that, and the reply."""

    def search(script, options):
        if not options.is_a_glance:
            return SearchResult(unanswered(None) | {"status": "found", "signature": ERROR})
        if set(options.packages) & set(uninstallable):
            return SearchResult(unanswered("There is no wheel"), is_uninstallable=True)
        missing = [module for module in needed if module not in options.packages]
        if missing and options.torch.endswith(needed_in):
            answer = unanswered(None) | {"status": "always-fails", "signature": "EOFError"}
            return SearchResult(answer, failed_imports=(FailedImport(no_module(missing[0])),))
        if options.torch.endswith("2.0"):
            return SearchResult(unanswered(None) | {"status": "always-fails", "signature": ERROR})
        return SearchResult(unanswered(None) | {"status": "never-fails"})

    measurement = Measurer(read_report(text), search, lambda: True).measure([ATTEMPT])
    return measurement, "\n".join(measured_blocks(measurement, read_report(text)))


def test_missing_packages_are_added_in_turn_and_the_reply_names_them():
    measurement, reply = measure(["scipy", "h5py"])
    assert measurement.options.packages == ("scipy", "h5py")
    assert "An import failed at first, so I installed `scipy` and `h5py`." in reply
    assert "may need a package" not in reply


def test_a_package_that_only_the_good_release_lacks_is_added_too():
    measurement, _ = measure(["six"], needed_in=("1.0",))
    assert (measurement.options.packages, measurement.options.good) == (("six",), ATTEMPT.spec("1.0"))


@pytest.mark.parametrize("module", ["stranger", "scipy"])
def test_the_reply_names_a_module_that_could_not_be_added(module):
    measurement, reply = measure([module], uninstallable=["scipy"])
    assert measurement.attempt.packages == ()
    assert f"In lib 1.0 and 2.0 it gave `{no_module(module)}`, so it may need a package" in reply


def test_only_a_few_packages_are_tried():
    assert len(measure(["scipy", "h5py", "six", "rich", "toml", "zarr"])[0].supplied) == 4


@pytest.mark.parametrize("text", [no_module("scipy"), "It stopped working after the upgrade."])
def test_a_missing_module_that_may_be_the_bug_is_not_added(text):
    measurement, _ = measure(["scipy"], text, needed_in=("2.0",))
    assert (measurement.attempt.packages, measurement.lacking) == ((), {})


@pytest.mark.parametrize(
    ("text", "offers", "is_looked_up"),
    [
        ("See https://github.com/ann/Stranger/pull/3.", ["stranger"], True),
        ("It is [this one](https://github.com/ann/stranger.git).", ["stranger"], True),
        ("See https://github.com/bob/stranger.", [], True),
        ("See https://github.com/ann/stranger-tools.", [], True),
        ("See https://github.com/ann/other.", [], False),
        ("See https://notgithub.com/ann/stranger.", [], False),
        ("It works with stranger 1.2.0.\n\n```python\nimport stranger\nstranger.f()\n```", ["stranger"], False),
    ],
)
def test_a_linked_repository_vouches_for_the_package_that_links_to_it(text, offers, is_looked_up):
    asked = []

    def published(project):
        asked.append(project)
        return {"1.0": None}

    metadata = WheelMetadata(links=(("Source", "https://github.com/ann/stranger"),))
    optional = OptionalPackages(read_report(text), published, lambda *_: metadata)
    assert optional.for_import(FailedImport(no_module("stranger")), {}) == offers
    assert bool(asked) == is_looked_up


@pytest.mark.parametrize(("module", "project"), [("flax", "flax"), ("torchrl", "torchrl"), ("pywt", "pywavelets")])
def test_widely_used_scientific_libraries_need_nobody_to_vouch_for_them(module, project):
    assert OptionalPackages(read_report("")).for_import(FailedImport(no_module(module)), {}) == [project]
