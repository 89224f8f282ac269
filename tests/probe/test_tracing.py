"""The trace of functions has all that a scenario calls, and nothing that only an import calls."""

import os
import subprocess
import sys

import pytest

from torchbisect.probe import tracing

FILES = {
    "work.py": "def at_import(): pass\ndef wanted(): pass\n",
    "imported.py": "import work\nwork.at_import()\n",
    "broken.py": "import imported\nraise ImportError\n",
    "program.py": "import imported, work\nwork.wanted()\n",
    "waiting.py": "import __main__\n__main__.began.set()\n__main__.called.wait()\n",
}
BESIDE_AN_IMPORT = """\
began, called = threading.Event(), threading.Event()
threading.Thread(target=__import__, args=['waiting']).start()
began.wait()
work.wanted()
called.set()
"""


@pytest.mark.parametrize(
    "scenario",
    [
        "runpy._run_module_as_main('program')",
        "runpy.run_module('program', run_name='__mp_main__')",
        "runpy.run_path(work.__file__.replace('work.py', 'program.py'))",
        "try: import broken\nexcept ImportError: work.wanted()",
        BESIDE_AN_IMPORT,
    ],
    ids=["python -m", "a spawned worker", "by its path", "after a failed import", "beside another thread's import"],
)
def test_a_call_is_traced_unless_an_import_makes_it(tmp_path, scenario):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    for name, text in FILES.items():
        (installed / name).write_text(text)
    start = "import runpy, threading, work\nfrom torchbisect.probe import hook, tracing\n"
    start += "hook.exchange = lambda: '.'\ntracing.watch_functions()\n"
    variables = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.run([sys.executable, "-c", start + scenario], cwd=tmp_path, env=variables, check=True)
    trace = (tmp_path / tracing.FUNCTIONS).read_text().splitlines()
    assert [line for line in trace if line.startswith("work.py")] == ["work.py 2"]
