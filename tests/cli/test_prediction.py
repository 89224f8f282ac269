"""The prediction of a boundary in real trials. The faults are planted."""

import pytest

from standins.marks import slow
from standins.packages import wheel
from torchbisect.execution.files import FileStore
from torchbisect.execution.log import read_log
from torchbisect.model.records import Locked
from torchbisect.model.trial import Observation
from torchbisect.probe import tracing

INIT = "import atexit\nfrom web.urls import Url\natexit.register(lambda: None)\n"
OLD = "def quote(text):\n    return text\n\n\nclass Url:\n    def __init__(self, strict=False):\n        pass\n"
NEW = "class Url:\n    def __init__(self):\n        pass\n"


@pytest.mark.parametrize("script", ["import web\nweb.Url(strict=True)\n", slow("from web.urls import quote\n")])
def test_a_definition_that_a_package_changed_or_lost_leads_to_its_two_sides(bisect, own_index, tmp_path, script):
    for minor in range(20):
        files = {"web/__init__.py": INIT, "web/urls.py": OLD if minor < 4 else NEW}
        own_index.add(wheel("web", f"1.{minor}", files))
    (tmp_path / "repro.py").write_text(script)
    ends = ("--good", "web=1.0", "--bad", "web=1.19")
    done = bisect("run", "repro.py", *ends, "--no-explain", "--json", env=own_index.variables())
    assert (done.json["last_good"]["web"], done.json["first_bad"]["web"]) == ("1.3", "1.4"), done.stderr
    log = list(read_log(tmp_path / "results/runs/repro"))
    resolved = [record for record in log if isinstance(record, Locked)]
    assert {record.combination.value("web") for record in resolved} == {"1.3", "1.4", "1.19"}
    traced = next(record for record in log if isinstance(record, Observation) and record.written)
    trace = FileStore.beside(tmp_path / "results/runs/repro").read(dict(traced.written)[tracing.FUNCTIONS])
    assert b"web/__init__.py" not in trace, "an exit handler is no suspect"
    assert bisect("analyze", "results/runs/repro", "--json").json == done.json
