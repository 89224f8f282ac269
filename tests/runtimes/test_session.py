"""A trial behaves as `python scenario.py` does, and what happened is recorded, on both backends."""

import os
import textwrap
import threading
import time

import pytest

from torchbisect.model.errors import MachineryError
from torchbisect.model.outcome import Ending, Frame
from torchbisect.model.scenario import Switch


def own_lines(outcome):
    return [frame.source for frame in outcome.frames if frame.own]


class TestAScript:
    def test_sees_its_arguments_name_and_siblings(self, run, folder, forked):
        (folder / "sibling.py").write_text("VALUE = 7\n")
        code = """
            import os, sys, sibling
            assert os.path.samefile(sys.path[0], os.path.dirname(__file__)) and os.path.samefile(sys.path[0], ".")
            assert not any("probe" in entry for entry in sys.path), sys.path
            print(__name__, sys.argv, sibling.VALUE, repr(sys.stdin.read()))
        """
        done = run(code, forked=forked, name="main.py", arguments=("-x", "a b"))
        assert done.outcome.stdout == "__main__ ['main.py', '-x', 'a b'] 7 ''\n"
        assert (done.outcome.ending, bool(done.parent)) == (Ending.PASSED, forked)

    def test_can_spawn_workers_which_get_the_switches_too(self, run, forked):
        code = """
            import multiprocessing, torch

            def enabled(_):
                return torch.backends.cudnn.enabled

            if __name__ == "__main__":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    print(enabled(0), pool.map(enabled, [0]))
        """
        off = Switch("cudnn-off", "torch.backends.cudnn.enabled = False")
        assert run(code, [off], forked=forked).outcome.stdout == "False [False]\n"
        assert run(code, forked=forked).outcome.stdout == "True [True]\n"

    def test_ends_after_its_threads_and_exit_handlers(self, run, forked):
        code = """
            import atexit, threading
            atexit.register(print, "last")
            threading.Timer(0.05, print, ["late"]).start()
        """
        assert run(code, forked=forked).outcome.stdout == "late\nlast\n"

    def test_starts_with_torch_not_yet_imported(self, run):
        done = run("import importlib.util, sys; importlib.util.find_spec('torch'); print('torch' in sys.modules)")
        assert done.outcome.stdout == "False\n"
        assert (done.attestation.torch, done.attestation.import_failed) == (None, False)

    def test_attests_its_packages_though_it_never_imports_torch(self, run):
        attested = run("import numpy").attestation
        assert (attested.torch, "numpy" in dict(attested.packages)) == (None, True)

    def test_finds_nothing_of_the_trial_before(self, run, forked):
        code = """
            import os, tempfile
            for path in ("left", os.path.expanduser("~/left"), os.path.join(tempfile.gettempdir(), "left")):
                os.makedirs(path + "/deep")
                os.chmod(path, 0)
        """
        assert [run(code, forked=forked).outcome.ending for _ in range(2)] == [Ending.PASSED] * 2

    def test_reads_its_neighbours_and_cannot_change_them(self, run, folder):
        (folder / "data").mkdir()
        (folder / "data" / "rows.csv").write_text("1,2")
        code = """
            open("data/new.csv", "w").write(open("data/rows.csv").read())
            print(open("data/new.csv").read())
            open("data/rows.csv", "w")
        """
        outcome = run(code).outcome
        assert (outcome.stdout, own_lines(outcome)) == ("1,2\n", [])
        assert [(path.name, path.read_text()) for path in (folder / "data").iterdir()] == [("rows.csv", "1,2")]

    def test_cannot_write_into_site_packages(self, run, environment):
        outcome = run("import torch\nopen(torch.__file__, 'a')").outcome
        assert outcome.exception in ("OSError", "PermissionError")
        assert str(environment.prefix) not in outcome.message + outcome.traceback + outcome.stderr

    def test_leaves_no_daemon_behind(self, run, forked):
        code = """
            import subprocess
            print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        """
        pid = int(run(code, forked=forked).outcome.stdout)
        assert run(f"import os; os.kill({pid}, 0)").outcome.exception == "ProcessLookupError"


class TestAnEnding:
    def test_by_an_exception_has_its_frames(self, run, forked):
        outcome = run("import torch\ntorch.regressed()", forked=forked, name="é.py").outcome
        assert (outcome.ending, outcome.exception, outcome.message) == (
            Ending.RAISED,
            "RuntimeError",
            "planted regression",
        )
        assert outcome.frames[0] == Frame("é.py", 2, "<module>", "torch.regressed()", own=True)
        assert [(frame.file, frame.own) for frame in outcome.frames[1:]] == [("torch/planted.py", False)]

    @pytest.mark.parametrize(
        ("line", "ending", "signal", "code"),
        [
            ("torch.crashes()", Ending.CRASHED, "SIGSEGV", None),
            ("os.abort()", Ending.CRASHED, "SIGABRT", None),
            ("os.kill(os.getpid(), signal.SIGSEGV)", Ending.CRASHED, "SIGSEGV", None),
            ("signal.setitimer(signal.ITIMER_REAL, 0.05); torch.hangs()", Ending.CRASHED, "SIGALRM", None),
            ("faulthandler.enable(); torch.crashes()", Ending.CRASHED, "SIGSEGV", None),
            ("os._exit(3)", Ending.RAISED, "", 3),
            ("sys.exit(4)", Ending.RAISED, "", 4),
            ("sys.excepthook = print; torch.regressed()", Ending.RAISED, "", 1),
        ],
    )
    def test_of_any_kind_keeps_its_line_output_and_attestation(self, run, forked, line, ending, signal, code):
        done = run(f"import faulthandler, os, signal, sys, torch\nprint('before')\n{line}", forked=forked, name="é.py")
        assert (done.outcome.ending, done.outcome.signal, done.outcome.exit_code) == (ending, signal, code)
        assert done.outcome.frames[0] == Frame("é.py", 3, "<module>", line, own=True)
        assert done.outcome.stdout.startswith("before\n")
        assert (done.attestation.torch, done.attestation.cudnn) == ("2.5.1+cu124", "9.1.0")

    def test_by_a_hang_says_where_the_main_thread_stood(self, run, forked):
        code = """
            import signal, threading, time, torch
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            threading.Thread(target=time.sleep, args=[600]).start()
            torch.hangs()
        """
        done = run(code, forked=forked, timeout=2)
        assert (done.outcome.ending, own_lines(done.outcome)) == (Ending.TIMED_OUT, ["torch.hangs()"])
        assert (done.attestation.torch, done.attestation.used_gpu) == ("2.5.1+cu124", None)

    @pytest.mark.parametrize(
        ("code", "ending", "message"),
        [
            ("import sys; sys.exit(125)", Ending.SKIPPED, ""),
            ("import sys; sys.exit(0)", Ending.PASSED, ""),
            ("raise SystemExit('no good')", Ending.RAISED, "no good"),
            ("import os; os.kill(os.getpid(), 9)", Ending.CRASHED, ""),
            ("import os; os.killpg(0, 15)", Ending.CRASHED, ""),
            ("raise ValueError('\\udc80\\x1b[2J')", Ending.RAISED, "\ufffd"),
            ("import sys\ntry: sys.exit(125)\nfinally: raise SystemExit(2)", Ending.RAISED, ""),
            ("import atexit, os; atexit.register(os._exit, 3)", Ending.RAISED, ""),
            ("import os, pickle, sys; pickle.dumps([sys.exit, os._exit])", Ending.PASSED, ""),
            ("input()", Ending.RAISED, "EOF when reading a line"),
            ("def f(): f()\nf()", Ending.RAISED, "maximum recursion depth exceeded"),
        ],
    )
    def test_is_named(self, run, forked, code, ending, message):
        outcome = run(code, forked=forked).outcome
        assert (outcome.ending, outcome.message) == (ending, message)

    def test_by_a_caught_exception_and_an_exit_is_that_exception(self, run, forked):
        code = """
            import sys, torch
            try:
                torch.regressed()
            except RuntimeError:
                sys.exit(1)
        """
        outcome = run(code, forked=forked).outcome
        assert (outcome.exception, own_lines(outcome)) == ("RuntimeError", ["torch.regressed()"])

    def test_under_unittest_is_the_failing_tests(self, run):
        code = """
            import torch, unittest
            class Test(unittest.TestCase):
                def test_it(self):
                    torch.regressed()
            unittest.main()
        """
        outcome = run(code).outcome
        assert (outcome.exception, own_lines(outcome)) == ("RuntimeError", ["torch.regressed()"])


class TestOutput:
    def test_without_end_keeps_its_head_and_tail(self, run):
        outcome = run("print('first')\nwhile True: print('x' * 9999)", timeout=1.5).outcome
        assert (outcome.ending, outcome.truncated, outcome.stdout[:6]) == (Ending.TIMED_OUT, True, "first\n")
        assert 128 << 10 < len(outcome.stdout) < 129 << 10

    def test_on_standard_error_is_bounded_too_and_keeps_the_warnings_of_its_middle(self, run):
        code = """
            import sys, warnings
            for step in range(20_000):
                print(f"\\rstep {step}", "." * 50, end="", file=sys.stderr)
                if 5000 < step < 6000:
                    print(f"\\n[W{step} reducer.cpp] slow", file=sys.stderr)
                if step == 10_000:
                    warnings.warn("the bug")
        """
        stderr = run(code).outcome.stderr
        assert (stderr.count("UserWarning: the bug"), stderr.count("reducer.cpp")) == (1, 1)
        assert 32 << 10 < len(stderr) < 33 << 10

    def test_loses_escapes_and_survives_any_bytes(self, run):
        code = r"import os; os.write(1, b'\x1b[31mred\x1b[0m \xff\x00 \x1b]0;title\x07\xc2\x9b2Jend')"
        assert run(code).outcome.stdout == "red \ufffd end"

    def test_gives_the_last_of_each_metric_even_from_the_dropped_middle(self, run, forked):
        code = """
            print("loss=9 torch=2.5.1", "x" * 200_000, "loss=1.5e-3, seconds=2", "x" * 200_000, sep="\\n")
            ballast = b"x" * 200_000_000
        """
        metrics = dict(run(code, forked=forked).metrics)
        assert metrics.keys() == {"wall", "memory", "loss", "seconds"}
        assert (metrics["loss"], metrics["seconds"]) == (0.0015, 2)
        assert 200e6 < metrics["memory"] < 300e6

    def test_counts_the_time_on_the_processor_and_not_that_asleep(self, run, forked):
        code = """
            import time
            while time.process_time() < 0.2:
                pass
            time.sleep(0.3)
        """
        done = run(code, forked=forked)
        assert 0.19 <= done.processor_seconds < dict(done.metrics)["wall"]

    def test_garbled_records_cost_no_more_than_themselves(self, run):
        code = """
            import os
            records = os.environ["BISECT_PROBE_RECORDS"]
            os.mkfifo(records + "/1.facts")
            os.symlink("/dev/zero", records + "/2.facts")
            open(records + "/3.facts", "w").write('{"torch": 5, "raised": {"frames": 1}, "imported_with": 3}')
            open(records + "/4.facts", "w").write("[" * 100_000)
            raise KeyError(1)
        """
        assert run(code).outcome.exception == "KeyError"


class TestAFork:
    def test_draws_its_own_numbers_from_a_parent_that_all_scenarios_share(self, run):
        code = "import random, torch; print(torch.rand(), random.random())"
        first, second = run(code, forked=True), run(code, forked=True)
        assert first.parent == second.parent != ""
        assert not set(first.outcome.stdout.split()) & set(second.outcome.stdout.split())

    def test_under_other_variables_has_another_parent(self, run):
        code, switch = "import os; print(os.environ.get('A'))", Switch("a", variables=(("A", "1"),))
        plain, switched = run(code, forked=True), run(code, [switch], forked=True)
        assert (plain.outcome.stdout, switched.outcome.stdout) == ("None\n", "1\n")
        assert "" != plain.parent != switched.parent != ""

    def test_is_refused_to_a_script_that_sets_variables(self, run):
        assert run("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", forked=True).parent == ""


class TestAnAttestation:
    def test_names_what_was_loaded(self, run, forked):
        attested = run("import torch", forked=forked).attestation
        assert (attested.cuda, attested.cudnn, attested.built_for_cuda) == ("12.4", "9.1.0", "12.4")
        assert attested.libraries == ("nvidia/cuda_runtime/lib/libcudart.so.12", "nvidia/cudnn/lib/libcudnn.so.9")
        assert (attested.strays, attested.used_gpu, attested.python[:5]) == ((), False, "3.11.")
        assert "sm_86" in attested.architectures

    def test_leaves_cuda_usable_in_forks(self, run, forked):
        code = """
            import os, torch
            if os.fork():
                os.wait()
            print(torch._C._cuda_isInBadFork(), flush=True)
        """
        assert run(code, forked=forked).outcome.stdout == "False\nFalse\n"

    def test_shows_another_torch_as_a_stray_and_one_that_breaks_as_failed(
        self, workshop, environment, backend, tmp_path
    ):
        scenario = workshop.script(tmp_path, "import torch")
        (tmp_path / "torch.py").write_text("__version__ = '9.9'\n")
        session = workshop.runtime(backend).open(environment, [scenario], None)
        attested = session.run(scenario, forked=True).attestation
        assert (attested.torch, attested.strays) == ("9.9", ("./torch.py",))
        (tmp_path / "torch.py").write_text("import ctypes; ctypes.string_at(0)\n")
        attested = session.run(scenario).attestation
        assert (attested.torch, attested.import_failed) == (None, True)


class TestACommand:
    @pytest.fixture
    def suite(self, workshop, session, folder, request):
        def run(code, *options):
            tests = folder / request.node.originalname
            tests.mkdir(exist_ok=True)
            (tests / "test_it.py").write_text("import pytest, torch\n" + textwrap.dedent(code))
            return session.run(workshop.command(folder, "python", "-m", "pytest", tests.name, *options), forked=True)

        return run

    def test_under_pytest_fails_as_its_first_failing_test(self, suite):
        done = suite("""
            def test_a(tmp_path): (tmp_path / "x").write_text("")
            def test_b(): torch.regressed()
            def test_c(): assert 1 == 2
            def test_d(): pytest.skip("not here")
        """)
        assert (done.outcome.exception, own_lines(done.outcome)) == (
            "RuntimeError",
            ["def test_b(): torch.regressed()"],
        )
        assert [(check.name[-6:], check.ending) for check in done.outcome.checks] == [
            ("test_a", Ending.PASSED),
            ("test_b", Ending.RAISED),
            ("test_c", Ending.RAISED),
            ("test_d", Ending.SKIPPED),
        ]
        assert (done.attestation.torch, bool(done.parent)) == ("2.5.1+cu124", True)
        assert "Warning" not in done.outcome.stdout

    def test_under_pytest_crashes_at_the_tests_line(self, suite):
        outcome = suite("def test_a(): torch.crashes()").outcome
        assert (outcome.signal, own_lines(outcome)) == ("SIGSEGV", ["def test_a(): torch.crashes()"])
        assert [check.ending for check in outcome.checks] == [Ending.CRASHED]

    def test_under_pytest_names_the_module_that_collection_missed(self, suite):
        outcome = suite("import absent").outcome
        assert (outcome.exception, outcome.message) == ("ModuleNotFoundError", "No module named 'absent'")

    @pytest.mark.parametrize("code", ["", "def test_a(): pytest.skip()"])
    def test_under_pytest_is_skipped_when_no_test_ran(self, suite, code):
        assert suite(code).outcome.ending is Ending.SKIPPED

    def test_in_a_shell_script_is_attested_even_with_its_own_pythonpath(self, workshop, session, folder):
        (folder / "step.py").write_text("import torch\ntorch.crashes()\n")
        (folder / "go.sh").write_text("#!/bin/sh\npython -c '1/0' || true\nPYTHONPATH=src python step.py\nexit $?\n")
        (folder / "go.sh").chmod(0o755)
        done = session.run(workshop.command(folder, "./go.sh"))
        assert (done.outcome.signal, own_lines(done.outcome)) == ("SIGSEGV", ["torch.crashes()"])
        assert done.attestation.torch == "2.5.1+cu124"

    def test_that_launches_workers_fails_as_the_first_of_them(self, run):
        code = """
            import subprocess, sys
            if sys.argv[1:]:
                import torch
                getattr(torch, sys.argv[1])()
            subprocess.run([sys.executable, __file__, "regressed"])
            subprocess.run([sys.executable, __file__, "broken"], check=True)
        """
        done = run(code)
        assert (done.outcome.message, done.attestation.cudnn) == ("planted regression", "9.1.0")

    def test_that_spawns_as_torch_does_fails_as_its_worker(self, run):
        code = """
            import multiprocessing, sys, torch

            class ProcessRaisedException(Exception): pass

            def wrapped():
                try:
                    torch.regressed()
                except Exception:
                    sys.exit(1)

            if __name__ == "__main__":
                worker = multiprocessing.get_context("spawn").Process(target=wrapped)
                worker.start()
                worker.join()
                raise ProcessRaisedException
        """
        assert own_lines(run(code).outcome) == ["torch.regressed()"]

    def test_that_does_not_exist_says_so(self, workshop, session, folder):
        outcome = session.run(workshop.command(folder, "absent")).outcome
        assert (outcome.exit_code, outcome.message) == (127, "absent: command not found")


def test_only_the_plain_files_that_a_setup_wrote_are_kept_and_given_on(run, tmp_path, forked):
    code = """
        import os
        os.makedirs("out/deep")
        unclosed = open("out/deep/model.pt", "w")
        unclosed.write("weights")
        os.symlink("/etc/passwd", "link")
        os.symlink("/etc", "folder")
        os.mkfifo("pipe")
    """
    run(code, keep=tmp_path, forked=forked)
    assert [os.path.relpath(path, tmp_path) for path in sorted(tmp_path.rglob("*"))] == [
        "out",
        "out/deep",
        "out/deep/model.pt",
    ]
    code = "print(open('out/deep/model.pt').read()); open('out/deep/model.pt', 'w')"
    assert [run(code, given=tmp_path, forked=forked).outcome.stdout for _ in range(2)] == ["weights\n"] * 2


def test_closing_from_another_thread_ends_the_trial_without_an_outcome(workshop, environment, backend, tmp_path):
    scenario = workshop.script(tmp_path, "import torch; torch.hangs()")
    runtime = workshop.runtime(backend)
    session = runtime.open(environment, [scenario], None)
    threading.Timer(0.3, runtime.close).start()
    began = time.monotonic()
    with pytest.raises(MachineryError, match="closed"):
        session.run(scenario)
    assert time.monotonic() - began < 30
    session.close()
