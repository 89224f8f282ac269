"""What a library declares beside what was measured, on simulated logs."""

import json

import pytest
from msgspec.structs import replace

from simulated_logs import PASSED, SKIPPED, Simulated, raised, two_libraries
from torchbisect.api.table import table
from torchbisect.matrices.gate import Gate
from torchbisect.matrices.rules.summary import summarize
from torchbisect.model.combination import Combination
from torchbisect.model.library import Library
from torchbisect.reports.tables.declared import declared_sentences

RELEASES = ["2.3.1", "2.4.1", "2.5.0", "2.5.1", "2.7.1"]
OUTCOMES = {"P": PASSED, "F": raised(), "?": SKIPPED}
CONFLICT = (
    "The packages do not resolve with torch {0} on Python 3.11: Because only helper-kit<=0.2 is available and "
    "helper-kit>=0.1.12 depends on torch>=2.5, we can conclude that helper-kit>=0.1.12 depends on torch>=2.5. "
    "And because other==1.0 depends on torch>=1.9 and you require torch==={0}, your requirements are unsatisfiable."
)


def measured(results, *requirements):
    """A letter for each release: it Passes, Fails, is Blocked by a package, has no Wheel, is skipped, or is not run."""
    log = Simulated().plan(*RELEASES)
    log.records[-1] = replace(log.records[-1], library=Library("mylib", requirements))
    for release, letter in zip(RELEASES, results, strict=True):
        if letter == "B":
            log.refuse(release, CONFLICT.format(release), "conflict")
        elif letter == "W":
            log.refuse(release)
        elif letter in OUTCOMES:
            log.run(release, OUTCOMES[letter])
    return log


def objections(log):
    question, grid, *_ = log.records
    return [cell.combination.torch for cell in Gate("declared", ()).objections(summarize(log.records), question, grid)]


@pytest.mark.parametrize(
    ("results", "declared", "corrected", "objected"),
    [
        ("PPPPP", "torch>=2.3", None, []),
        ("BBPPP", "torch>=2.0,<3", "torch>=2.5.0,<3", ["2.3.1", "2.4.1"]),
        ("FPPPF", "torch", "torch>=2.4.1,<2.6", ["2.3.1", "2.7.1"]),
        ("PPPFF", "torch>=2.0", "torch>=2.0,<2.5.1", ["2.5.1", "2.7.1"]),
        ("PFFPP", "torch>=2.0", "torch>=2.0,!=2.4.*,!=2.5.0", ["2.4.1", "2.5.0"]),
        ("WPPPP", "torch>=2.0", None, []),
        ("FFFFF", "torch>=2.0", None, RELEASES),
        ("FP?PP", "torch>=2.0", None, ["2.3.1", "2.5.0"]),
        ("FP.PP", "torch>=2.0", None, ["2.3.1", "2.5.0"]),
    ],
)
def test_the_corrected_requirement_allows_only_what_passed(results, declared, corrected, objected):
    log = measured(results, declared)
    assert summarize(log.records).libraries[0].corrected == corrected
    assert objections(log) == objected


@pytest.mark.parametrize(
    ("results", "declared", "words"),
    [
        (
            "BBPPF",
            "torch>=2.0",
            "installs from 2.5.0 because of helper-kit, passes 2.5.0 to 2.5.1, fails 2.7.1. "
            "Corrected: torch>=2.5.0,<2.6.",
        ),
        ("PPPPP", "torch>=2.0", "passes 2.3.1 to 2.7.1. Nothing older than 2.3.1 was measured."),
        ("PPPPP", "torch>=2.3", "passes 2.3.1 to 2.7.1."),
    ],
)
def test_one_sentence_sets_the_declared_beside_the_measured(results, declared, words):
    summary = summarize(measured(results, declared).records)
    assert declared_sentences(summary) == [f"mylib declares {declared}, {words}"]


def test_a_failure_under_one_python_is_not_cured_by_a_bound_on_torch():
    log = measured("PPPPP", "torch>=2.0").run(Combination("2.7.1", python="3.12"), raised())
    summary = summarize(log.records)
    assert summary.libraries[0].corrected is None
    assert "fails in some environments of 2.7.1" in declared_sentences(summary)[0]


def test_only_the_lines_for_this_platform_count():
    log = measured("PPPPP", "torch>=2.5; sys_platform == 'darwin'", "Torch>=2.3", "torch<3")
    assert summarize(log.records).libraries[0].declared == "torch>=2.3,<3"
    assert summarize(measured("PPPPP", "numpy").records).libraries == ()


def test_merged_logs_set_each_librarys_requirement_beside_its_own_cells(tmp_path):
    results = table(*two_libraries(tmp_path), rows=["scenario"], columns=["torch"])
    lines = [" ".join(line.split()) for line in results.render().splitlines()]
    assert "| scenario | release | declares | 2.3.1 | 2.4.1 |" in lines
    assert "| loose | 0.9 | no torch | **FAIL** [1] | pass |" in lines
    assert "| strict | 2.0 | torch\\>=2.4 | excluded [2] | pass |" in lines
    assert "- `loose 0.9` declares no torch, fails 2.3.1, passes 2.4.1. Corrected: `torch>=2.4.1`." in lines
    assert "- `strict[torch] 2.0` declares `torch>=2.4`, passes 2.4.1." in lines
    assert "It supports" not in results.render()
    document = json.loads(results.render("json"))
    assert document["declared"] is None
    assert [(each["library"], each["version"], each["requirement"]) for each in document["libraries"]] == [
        ("loose", "0.9", None),
        ("strict", "2.0", "torch>=2.4"),
    ]
