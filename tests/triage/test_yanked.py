"""A yanked release still installs by its exact pin, so triage keeps the one that a report names."""

import pytest

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.model.combination import Source
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import plan_attempts
from torchbisect.triage.case import Case
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.published import none_known
from torchbisect.triage.reproduction import nearest_reproduction

YANKED = ("2.2.0", "2.3.1")
TORCHES = [
    TorchRelease(version, Source.PIP, ("3.11",), None, 0, yanked=version in YANKED)
    for version in ("2.1.0", "2.2.0", "2.2.1", "2.3.0", "2.3.1")
]


def case_of(prose, script="import torch\ntorch.ones(1)"):
    return Case(read_report(f"{prose}\n\n```python\n{script}\n```\n"), Fingerprint())


@pytest.mark.parametrize(("reported", "run"), [("2.2.0", "2.2.0"), ("2.3.1", "2.3.1"), ("2.2", "2.2.1")])
def test_a_yanked_torch_is_run_only_where_the_report_names_it(reported, run):
    case = case_of(f"It fails on torch {reported}.")
    attempt = plan_attempts(case, TORCHES, none_known, has_gpu=False)[0]
    assert (attempt.bad, attempt.newest, attempt.remarks) == (run, "2.3.0", ())
    suggested = nearest_reproduction(case.probable, TORCHES, variants=False)
    assert (suggested.bad.removeprefix("torch="), suggested.remarks) == (run, ())


def test_a_librarys_release_after_the_last_listed_is_not_said_to_be_uninstallable():
    case = case_of("It works with timm 1.0.1 but fails with timm 1.0.2.", "import timm\ntimm.list_models()")
    attempt = plan_attempts(case, TORCHES, lambda _: {"1.0.1": None}, has_gpu=False)[0]
    assert attempt.remarks == ("timm 1.0.2 has no wheel on PyPI or was yanked, so 1.0.1 stands for it.",)
    assert attempt.rest.torch == "2.3.0"
