"""Bisecting a matrix's log, on simulated logs."""

import itertools

import pytest

import torchbisect
from simulated_logs import PASSED, SKIPPED, Simulated, raised
from torchbisect.matrices.rules.summary import summarize
from torchbisect.model.combination import Combination
from torchbisect.reports.tables.words import range_words

OUTCOMES = {".": [PASSED], "x": [raised()], "i": [PASSED, raised()], "?": [SKIPPED], " ": []}


def along_torch(pattern):
    versions = [f"2.{minor}.0" for minor in range(7, 7 + len(pattern))]
    log = Simulated().plan(*versions)
    for version, mark in zip(versions, pattern, strict=True):
        log.run(version, *OUTCOMES[mark])
    return log


def boundaries(log):
    (finding,) = summarize(log.records).findings
    return [range_words(failing_range) for failing_range in finding.ranges]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("...xx", ["torch 2.9.0 passes (1 trial), 2.10.0 fails (1 of 1)"]),
        (".ix", ["torch 2.7.0 passes (1 trial), 2.8.0 fails (1 of 2)"]),
        (".? x", ["torch 2.7.0 passes (1 trial), no result for 2.8.0, 2.9.0, 2.10.0 fails (1 of 1)"]),
        ("x?x.", ["torch 2.7.0 fails (1 of 1), 2.9.0 still fails, 2.10.0 passes"]),
        (
            ".x.x",
            [
                "torch 2.7.0 passes (1 trial), 2.8.0 fails (1 of 1), 2.9.0 passes",
                "torch 2.9.0 passes (1 trial), 2.10.0 fails (1 of 1)",
            ],
        ),
        ("?xx", []),
    ],
)
def test_each_run_of_failures_is_bounded_by_measured_passes_only(pattern, expected):
    assert boundaries(along_torch(pattern)) == expected


def test_each_axis_is_bisected_with_the_others_held_still():
    log = Simulated()
    for torch, numpy in itertools.product(["2.0.0", "2.1.0"], ["1.26", "2.0"]):
        fails = (torch, numpy) == ("2.1.0", "2.0")
        log.run(Combination(torch, packages=(("numpy", numpy),)), raised() if fails else PASSED)
    assert boundaries(log) == [
        "torch 2.0.0 passes (1 trial), 2.1.0 fails (1 of 1); with numpy 2.0",
        "numpy 1.26 passes (1 trial), 2.0 fails (1 of 1); with torch 2.1.0",
    ]


def test_one_scenarios_pass_is_no_side_of_anothers_boundary():
    log = Simulated("a", "b").run("2.0.0", raised(), name="a").run("2.1.0", PASSED, name="a")
    log.run("2.0.0", raised(), name="b").run("2.1.0", raised(), name="b")
    assert [len(finding.ranges) for finding in summarize(log.records).findings] == [1, 0]


def test_analyze_says_what_else_changed_what_has_no_result_and_what_one_pass_proves(tmp_path):
    log = Simulated().plan("2.0.0", "2.1.0", "2.2.0").refuse("2.1.0")
    log.lock("2.0.0", cudnn="8.9.2").run("2.0.0", PASSED).lock("2.2.0", cudnn="9.1.0").run("2.2.0", raised())
    answer = torchbisect.analyze(log.save(tmp_path))
    (boundary,) = answer.json["findings"][0]["boundaries"]
    assert [boundary[side]["torch"] for side in ("last_good", "first_bad")] == ["2.0.0", "2.2.0"]
    assert [(cell["combination"]["torch"], cell["status"]) for cell in boundary["gap"]] == [
        ("2.1.0", "cannot-be-built")
    ]
    assert (boundary["also_changes"], boundary["rate_ruled_out"]) == (["cudnn"], pytest.approx(0.95))
    assert f"  Boundary   {boundary['text']}" in str(answer)
    assert "only a failure rate of 0.95 or more" in str(answer)
