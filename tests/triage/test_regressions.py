"""Reports of regressions, one for each way in which triage can misread them. The labels are model-labelled.

`command` must match the suggested command, `says` the first cause, and `never` nothing in the reply.
"""

import json
import re
from pathlib import Path

import pytest

from torchbisect.readers.report.issue import text_of_issue
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.case import Case
from torchbisect.triage.diagnosis import diagnose
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.reproduction import nearest_reproduction

REPORTS = sorted(Path(__file__).with_name("regressions").glob("*.txt"))
FINGERPRINTS = {"two_environments_taken_for_wrong_install": Fingerprint(("1.10.0",), checked=("1.10.0", "1.13.0"))}


def diagnosis_of(text, fingerprint=None):
    case = Case(read_report(text_of_issue(text, "report")), fingerprint or Fingerprint()).with_guess_corrected()
    return diagnose(case, nearest_reproduction(case.probable, (), variants=True))


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_report_gets_its_fields_its_command_and_its_cause(path):
    label = json.loads(path.with_suffix(".json").read_text())
    diagnosis = diagnosis_of(path.read_text(), FINGERPRINTS.get(path.stem))
    read = diagnosis.probable | diagnosis.environment
    for key in label.keys() & {"torch", "python", "os", "works_on"}:
        assert read[key] == label[key]
    assert ("works_on" in read) == ("works_on" in label)
    assert label.get("error", "") in read.get("error", "")
    assert ("error" in read) == ("error" in label)
    assert re.search(label.get("command", ""), diagnosis.command)
    if "says" in label:
        assert re.search(label["says"], next(one.message for one in diagnosis.findings if one.kind == "cause"))
    if "never" in label:
        assert not re.search(label["never"], diagnosis.reply)
    if "command" in label:
        assert not re.search("last work|ever work|complete script", diagnosis.reply)


@pytest.mark.parametrize(
    ("prose", "fitting", "failing"),
    [
        ("I stored outputs with PyTorch 1.13.\n\nLater I checked them where there is PyTorch 1.10.", "1.10.0", "1.10"),
        ("I stored outputs with PyTorch 1.13.\n\nLater I checked them where there is PyTorch 1.10.", "1.13.0", "1.13"),
        ("I stored outputs with PyTorch 1.10.\n\nLater I checked them where there is PyTorch 1.13.", "1.13.0", "1.13"),
        ("I stored outputs with PyTorch 1.13.\n\nIt works with PyTorch 1.10.", "1.10.0", "1.13"),
        ("It fails on PyTorch 1.13.\n\nThere is also PyTorch 1.10.", "1.10.0", "1.13"),
    ],
)
def test_the_traceback_picks_the_failing_one_of_two_releases_unless_the_reporter_does(prose, fitting, failing):
    fingerprint = Fingerprint((fitting,), checked=("1.10.0", "1.13.0"))
    diagnosis = diagnosis_of(f"{prose}\n\nAssertionError: Tensor-likes are not close!", fingerprint)
    assert (diagnosis.probable | diagnosis.environment)["torch"] == failing
    assert re.search(rf"--bad (torch=)?{failing}", diagnosis.command)


@pytest.mark.parametrize(("card", "is_ruled_out"), [("Jetson Orin NX", False), ("RTX 3090", True)])
def test_pypis_wheels_do_not_rule_out_a_jetsons_torch(card, is_ruled_out):
    fingerprint = Fingerprint(("2.3.1",), checked=("2.3.1", "2.4.0"))
    diagnosis = diagnosis_of(f"It crashes on my {card}.\ntorch: 2.4\n\nRuntimeError: no engine", fingerprint)
    assert ("other-torch-ran" in [finding.id for finding in diagnosis.findings]) == is_ruled_out


def test_a_bare_cudnn_status_gets_no_certain_cause():
    diagnosis = diagnosis_of((Path(__file__).with_name("reports") / "prose_glued.txt").read_text())
    assert [finding.certain for finding in diagnosis.findings if finding.kind == "cause"] == [False] * 3
    assert "This rests on the error alone." in diagnosis.reply
    assert "in a new environment, since a damaged install can give such an error too" in diagnosis.reply


def test_a_wish_gets_no_reply_and_no_label():
    diagnosis = diagnosis_of('{"title": "Add a sparse mode", "body": "It would be nice to have one."}')
    assert (diagnosis.reply, diagnosis.questions, diagnosis.labels) == ("", (), ())


def test_an_older_glibc_refutes_the_cause_that_names_a_newer_one():
    error = "ImportError: a.so: cannot enable executable stack as shared object requires: Invalid argument\n"
    assert "glibc 2.41" in diagnosis_of(error).reply
    assert "glibc 2.41" not in diagnosis_of(f"{error}Libc version: glibc-2.31").reply


def test_a_card_that_has_trained_is_not_too_new_and_the_first_experiment_parts_the_causes():
    reply = diagnosis_of("I use torch 1.9.0. After 3 epochs:\n\nRuntimeError: CUDNN_STATUS_EXECUTION_FAILED").reply
    assert "The GPU may be newer" not in reply
    assert reply.index("cudnn.enabled = False") < reply.index("\n1. ")
