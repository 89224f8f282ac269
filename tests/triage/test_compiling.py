"""The reporter's Python is not used where `torch.compile` would refuse it."""

import pytest

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.facts.failures import Nature, nature_of
from torchbisect.model.combination import Source
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import plan_attempts
from torchbisect.triage.case import Case
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.published import none_known
from torchbisect.triage.reproduction import nearest_reproduction

TORCHES = [
    TorchRelease(version, Source.PIP, ("3.10", "3.11"), None, 0) for version in ("1.13.1", "2.0.1", "2.1.0", "2.2.0")
]
COMPILES = "import torch\ntorch.compile(abs)(torch.ones(1))"
REFUSAL = "RuntimeError: Python 3.11+ not yet supported for torch.compile"


@pytest.mark.parametrize(
    ("good", "bad", "script", "error", "keeps_python"),
    [
        ("2.0.1", "2.1.0", COMPILES, "", False),
        ("1.13.1", "2.0.1", COMPILES, "", False),
        ("2.0.1", "2.1.0", "from torch import compile as fast\nfast(abs)(1)", "", False),
        ("2.1.0", "2.2.0", COMPILES, "", True),
        ("2.0.1", "2.1.0", "import torch\ntorch.ones(1)", "", True),
        ("1.13.1", "2.0.1", COMPILES, REFUSAL, True),
    ],
)
def test_a_python_that_a_named_release_cannot_compile_on_is_left_out(good, bad, script, error, keeps_python):
    text = f"It works with torch {good}, and fails on torch {bad}.\nPython: 3.11\n\n```python\n{script}\n```\n{error}"
    case = Case(read_report(text), Fingerprint())
    attempts = plan_attempts(case, TORCHES, none_known, has_gpu=False)
    assert [attempt.rest.python for attempt in attempts] == ([None, "3.11"] if keeps_python else [None])
    search = nearest_reproduction(case.probable, TORCHES, variants=False)
    spec = "torch={},python=3.11" if keeps_python else "{}"
    assert (search.good, search.bad) == (spec.format(good), spec.format(bad))


@pytest.mark.parametrize(
    "refusal",
    [
        REFUSAL,
        "RuntimeError: Dynamo is not supported on Python 3.12+",
        "RuntimeError: torch.compile is not supported on Python 3.14+",
    ],
)
def test_a_refusal_to_compile_on_a_python_is_classed_as_unsupported(refusal):
    assert nature_of(refusal) == (Nature.UNSUPPORTED, "")
