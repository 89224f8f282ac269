"""Environments that are built on a guess, in real trials. The fault is planted."""

import os

import pytest

from standins.packages import wheel
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a guess needs a spare core")
def test_a_release_that_was_guessed_wrongly_is_fetched_and_not_run(bisect, own_index, tmp_path):
    for minor in range(16):
        own_index.add(wheel("web", f"1.{minor}", {"web/__init__.py": f"MINOR = {minor}\n"}))
    # A crash is not predicted, and the pause gives each guess time to be fetched.
    (tmp_path / "repro.py").write_text("import os, time, web\ntime.sleep(1)\nif web.MINOR >= 5:\n    os.abort()\n")
    options = ("--good", "web=1.0", "--bad", "web=1.15", "--no-explain", "--backend", "bubblewrap", "--json")
    done = bisect("run", "repro.py", *options, env=own_index.variables())
    assert (done.json["last_good"]["web"], done.json["first_bad"]["web"]) == ("1.4", "1.5"), done.stderr
    log = read_log(tmp_path / "results/runs/repro")
    tried = {record.trial.combination.value("web") for record in log if isinstance(record, Observation)}
    fetched = {f"1.{minor}" for minor in range(16) if f"web-1.{minor}-" in str(own_index.downloads())}
    assert fetched > tried
