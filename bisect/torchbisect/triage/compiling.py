"""Tells where a report's Python would stop its script before it can show the bug.

A release of torch often has wheels for a Python on which `torch.compile` refuses to run, as 2.0 has for 3.11.
"""

import re

from torchbisect.pytorch.causes.table import known_causes
from torchbisect.pytorch.dynamo import dynamo_refuses
from torchbisect.readers.report.statements import BugReport
from torchbisect.readers.report.syntax import tree_of
from torchbisect.readers.script.traits import uses_dynamo


def python_hides_the_bug(report: BugReport, torch: str, python: str) -> bool:
    """Tell whether the reported code compiles, and this torch refuses that on this Python.

    A report that quotes the refusal is about it, and needs that Python.
    """
    if not dynamo_refuses(torch, python):
        return False
    own_text = " ".join(line.text for line in report.lines if line.number not in report.bystanders)
    if any(re.search(refusal, own_text) for refusal in known_causes()["compile-unsupported"].states):
        return False
    return "torch.compile" in own_text or uses_dynamo(tree_of(script.text) for script in report.scripts)
