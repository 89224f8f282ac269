"""A fork's parent runs the script's leading imports where that is faithful."""

import itertools
from pathlib import Path

import pytest

from torchbisect.model.scenario import Switch
from torchbisect.model.trial import Payload
from torchbisect.readers.script.leading import leading_imports
from torchbisect.runtimes.session import Exchange

_numbers = itertools.count()
WHERE = "print('here' if {0}.pid == __import__('os').getpid() else 'parent')"


@pytest.fixture(scope="module")
def site(workshop):
    """A folder of installed packages, which has pytest."""
    lent = workshop.lend("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
    return Path(lent["mount"][0])


@pytest.fixture(scope="module")
def session(workshop, environment, backend, folder, site):
    runtime = workshop.runtime(backend, mount=[str(site)], variables=[f"PYTHONPATH={site}"])
    (folder / "mine.py").write_text("import os; pid = os.getpid()")
    return runtime.open(environment, [workshop.command(folder)], None)


@pytest.fixture
def twice(workshop, session, folder, site):
    """Installs a package, and gives the second of two trials of a script, in which `{}` is the package."""

    def twice(package, script, switches=(), forked=True):
        name = f"package{next(_numbers)}"
        (site / f"{name}.py").write_text(f"import os; pid = os.getpid()\n{package}")
        scenario = workshop.script(folder, script.format(name))
        done = [session.run(scenario, switches, forked=forked, preload=True) for _ in range(2)][1]
        assert bool(done.parent) == forked
        return done

    return twice


@pytest.mark.parametrize(
    ("package", "before", "where"),
    [
        ("", '"Doc."\nimport sys\nfrom torch import cuda', "parent"),
        ("", "x = 1", "here"),
        ("", "import mine", "here"),
        ("import mine", "", "here"),
        ("import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()", "", "here"),
        ("import subprocess; child = subprocess.Popen(['sleep', '60'])", "", "here"),
        ("import torch; torch.cuda._initialized = True", "", "here"),
    ],
)
def test_where_a_package_is_imported(twice, package, before, where):
    done = twice(package, f"{before}\nimport {{0}}, torch\n{WHERE}")
    assert (done.outcome.stdout, done.attestation.torch) == (f"{where}\n", "2.5.1+cu124")


def test_an_import_that_fails_does_so_in_the_trial(twice):
    outcome = twice("", "from {0} import absent").outcome
    assert (outcome.exception, outcome.frames[0].own) == ("ImportError", True)


def test_a_switch_comes_before_the_imports_that_follow_torch(twice):
    off = Switch("cudnn-off", "torch.backends.cudnn.enabled = False")
    done = twice("import torch; seen = torch.backends.cudnn.enabled", "import torch, {0}\nprint({0}.seen)", [off])
    assert done.outcome.stdout == "False\n"


def test_each_trial_has_what_the_import_saw_printed_opened_and_made(twice):
    package = "import sys, tempfile; print(sys.argv[0][:5]); made = tempfile.mkdtemp(); open('mine.py').close()"
    done = twice(package, "import {0}\nopen({0}.made + '/new', 'w')\n" + WHERE)
    assert (done.outcome.stdout, "mine.py" in done.opened) == ("repro\nparent\n", True)


def test_a_package_is_compiled_once_in_a_session(twice):
    script = "import sys\nsys.addaudithook(lambda event, what: event == 'compile' and print(what[1]))\nimport {0}"
    done = twice("", script + "\nprint('imported')", forked=False)
    assert done.outcome.stdout.startswith("imported\n")


@pytest.fixture
def later(workshop, session, folder, site, tmp_path):
    """Installs a package whose `use()` imports its parts in turn. Runs a script in a fresh process, then in a fork."""

    def later(*parts, before="", switches=(), is_shrunk=False, **fields):
        name = f"package{next(_numbers)}"
        (site / name).mkdir()
        package = "import os\ndef use():\n"
        for number, part in enumerate(parts):
            (site / name / f"part{number}.py").write_text(f"import os; pid = os.getpid()\n{part}")
            package += f"    from . import part{number}; {WHERE.format(f'part{number}')}\n"
        (site / name / "__init__.py").write_text(package)
        scenario = workshop.script(folder, f"import os, warnings, torch, {name}\n{before}\n{name}.use()", **fields)
        fresh = session.run(scenario, preload=True)
        exchange = None
        if is_shrunk:
            exchange = Exchange(Payload("shrunk", script=scenario.script), {}, tmp_path, scenario.id)
            scenario = workshop.script(folder, f"import {name}\n{name}.use()")
        fork = session.run(scenario, switches, forked=True, preload=True, exchange=exchange)
        assert fork.parent
        assert (fork.outcome.ending, fork.outcome.frames) == (fresh.outcome.ending, fresh.outcome.frames)
        return fork.outcome.stdout.split()

    return later


def test_what_a_library_was_seen_to_import_late_is_imported_in_the_parent(later):
    assert later("os.environ['ITS_OWN'] = 'on'", "") == ["parent", "parent"]


@pytest.mark.parametrize(
    "unfit", ["import subprocess; child = subprocess.Popen(['sleep', '60'])", "raise RuntimeError('the bug')"]
)
def test_late_imports_are_run_ahead_up_to_the_first_that_rules_out_a_fork(later, unfit):
    first, *others = later("", unfit, "")
    assert (first, "parent" in others) == ("parent", False)


@pytest.mark.parametrize("before", ["os.environ['SETTING'] = 'on'", "warnings.simplefilter('error')"])
def test_a_late_import_that_the_script_may_have_steered_is_left_to_the_fork(later, before):
    assert later("", before=before) == ["here"]


def test_a_shrunk_script_gets_the_late_imports_of_its_scenario(later):
    assert later("", is_shrunk=True) == ["parent"]


def test_a_switch_comes_before_the_late_imports(later):
    assert later("", switches=[Switch("cudnn-off", "torch.backends.cudnn.enabled = False")]) == ["here"]


def test_what_a_late_import_prints_keeps_its_place_in_output_that_is_compared(later):
    assert later("print('loaded')", before="print('begun')", compare=True) == ["begun", "loaded", "here"]


def test_a_script_that_needs_little_besides_torch_shares_torchs_parent():
    assert leading_imports(b"import os, numpy, torch.nn as nn\nfrom torch import optim") == ()
    assert leading_imports(b"import os\nfrom a.b import c as d\nfrom . import e\nimport f") == (
        ("os", ()),
        ("a.b", ("c",)),
    )


@pytest.fixture
def suite(workshop, session, folder, site):
    """Installs a package, and runs a suite whose own module imports it: in a fresh process, and then in a fork."""

    def suite(package, conftest="", options=()):
        name = f"package{next(_numbers)}"
        (site / f"{name}.py").write_text(f"import os; pid = os.getpid(); seen = os.environ.get('SETTING')\n{package}")
        files = {
            f"{name}_tests/conftest.py": conftest.format(name),
            f"{name}_tests/own.py": f"for _ in (): pass\nimport {name}",
            f"{name}_tests/test_it.py": (
                f"from own import {name}\ndef test_it():\n    {WHERE.format(name)}\n    print('saw', {name}.seen)"
            ),
        }
        (folder / f"{name}_tests").mkdir()
        for path, text in files.items():
            (folder / path).write_text(text)
        words = ("python", "-m", "pytest", "-qs", *options, f"{name}_tests")
        command = workshop.command(folder, *words, files=tuple(files))
        fresh, fork = (session.run(command, forked=forked, preload=True) for forked in (False, True))
        assert (fork.outcome.ending, fork.outcome.message) == (fresh.outcome.ending, fresh.outcome.message)
        return fork

    return suite


def test_what_a_suites_own_modules_import_is_imported_in_the_parent(suite):
    fork = suite("", "import pytest; pytest.register_assert_rewrite('{0}')", ["-Werror"])
    assert fork.outcome.stdout.startswith("parent\n")


def test_a_variable_that_a_conftest_sets_out_of_sight_reaches_the_import(suite):
    fork = suite("", "import os\ndef pytest_configure(): os.environ['SETTING'] = 'on'")
    assert fork.parent
    assert fork.outcome.stdout.startswith("here\nsaw on\n")


def test_an_imports_warning_still_fails_a_suite_that_makes_it_an_error(suite):
    fork = suite("import warnings; warnings.warn('old', DeprecationWarning)", options=["-Werror"])
    assert fork.outcome.exception == "DeprecationWarning"


def test_a_suites_import_that_is_the_bug_fails_in_the_trial(suite):
    assert suite("raise RuntimeError('broken')").outcome.exception == "RuntimeError"
