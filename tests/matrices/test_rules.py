"""On simulated logs: the faults are planted, after causes that forum threads found on GPUs that CI lacks."""

import itertools
import random
import subprocess
import sys

import pytest

from scaling import tenfold_cost
from simulated_logs import P6000, PASSED, RTX2080, V100, Simulated, every_status, large, raised
from torchbisect.matrices.rules.summary import summarize
from torchbisect.model.combination import Combination, Source

RELEASES = ["1.7.0", "1.7.1", "1.8.0", "1.8.1", "1.9.0", "1.9.1", "1.10.0", "1.10.1", "1.11.0"]


def machines(combinations, fails):
    logs = [Simulated(gpu=gpu).plan(*combinations) for gpu in (P6000, V100, RTX2080)]
    for log, where in itertools.product(logs, combinations):
        log.run(where, raised() if fails(where, log.hardware.gpu) else PASSED)
    (finding,) = summarize(*(log.records for log in logs)).findings
    return finding


def along_torch(pattern):
    log = Simulated(gpu=V100)
    for minor, mark in enumerate(pattern):
        log.lock(f"2.{minor}.0", cudnn=f"9.{minor // 2}.0").run(f"2.{minor}.0", raised() if mark == "x" else PASSED)
    (finding,) = summarize(log.records).findings
    return finding


def pip_on_pascal(where, gpu):
    return where.source is Source.PIP and gpu is P6000 and RELEASES.index(where.torch) >= 2


BOTH_SOURCES = [Combination(release, source) for release in RELEASES for source in Source]


def test_simulated_pip_fails_only_on_sm_61():
    finding = machines(BOTH_SOURCES, pip_on_pascal)
    assert str(finding.rule) == "source = pip and gpu = sm_61 and torch >= 1.8.0"
    assert not finding.exceptions
    assert not finding.rule.confounded
    assert finding.first_failing.combination == Combination("1.8.0")


def test_simulated_cuda_9_fails_only_on_sm_75():
    builds = {"1.0.0": "8.0 9.0 10.0", "1.0.1": "8.0 9.0 10.0", "1.1.0": "9.0 10.0", "1.2.0": "10.0"}
    combinations = [Combination(torch, cuda=cuda) for torch, cudas in builds.items() for cuda in cudas.split()]
    finding = machines(combinations, lambda where, gpu: where.cuda == "9.0" and gpu is RTX2080)
    assert (str(finding.rule), finding.exceptions) == ("gpu = sm_75 and cuda = 9.0", ())


def test_stray_cells_are_exceptions_and_do_not_bend_the_rule():
    strays = {(Combination("1.7.0", Source.CONDA), V100), (Combination("1.9.1"), P6000)}
    finding = machines(BOTH_SOURCES, lambda where, gpu: pip_on_pascal(where, gpu) != ((where, gpu) in strays))
    assert str(finding.rule) == "source = pip and gpu = sm_61 and torch >= 1.8.0"
    assert [(cell.combination.torch, cell.status) for cell in finding.exceptions] == [
        ("1.7.0", "fail"),
        ("1.9.1", "pass"),
    ]


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        ("....xxxx", "torch >= 2.4.0"),
        ("...x....", "torch = 2.3.0"),
        ("..xx....", "torch >= 2.2.0 and torch <= 2.3.0"),
        ("xxxx...xxxx", "torch <= 2.3.0 or torch >= 2.7.0"),
        ("xxx...xx..", "torch <= 2.2.0 or (torch >= 2.6.0 and torch <= 2.7.0)"),
        ("xxx", "always"),
        ("x", "always"),
    ],
)
def test_windows_are_rules_on_torch_and_not_on_what_ships_with_it(pattern, rule):
    finding = along_torch(pattern)
    assert (str(finding.rule), finding.exceptions) == (rule, ())


def test_an_axis_that_moves_with_the_rule_is_named_as_a_rival():
    assert [tuple(map(str, pair)) for pair in along_torch("....xxxx").rule.confounded] == [
        ("torch >= 2.4.0", "cudnn >= 9.2.0")
    ]
    assert not along_torch("...xxxxx").rule.confounded


@pytest.mark.parametrize(("gpu", "rivals"), [(None, ["python"]), (V100, ["cuda", "cudnn", "python"])])
def test_cuda_and_cudnn_are_rivals_only_on_a_gpu(gpu, rivals):
    log = Simulated(gpu=gpu)
    old, new = Combination("2.0.0", python="3.10"), Combination("2.4.0", python="3.11")
    log.lock(old, cuda="11.7", cudnn="8.5.0").run(old, PASSED)
    log.lock(new, cuda="12.1", cudnn="9.1.0").run(new, raised())
    (finding,) = summarize(log.records).findings
    assert [rival.axis for _, rival in finding.rule.confounded] == rivals


def test_cells_without_a_result_are_neither_for_nor_against_a_rule():
    (finding,) = summarize(every_status().records).findings
    assert (str(finding.rule), finding.failing, finding.measured) == ("torch >= 2.1.0", 2, 3)
    assert [failure.first.reason for failure in finding.signatures] == [
        "RuntimeError: bad shape",
        "RuntimeError: now and then",
    ]


@pytest.mark.parametrize("seed", range(25))
def test_a_planted_conjunction_is_found_exactly(seed):
    dice = random.Random(seed)
    low, high = sorted(dice.choices(range(len(RELEASES)), k=2))
    sources, gpus = (
        dice.sample(list(Source), dice.randint(1, 2)),
        dice.sample([P6000, V100, RTX2080], dice.randint(1, 3)),
    )
    finding = machines(
        BOTH_SOURCES, lambda c, gpu: c.torch in RELEASES[low : high + 1] and c.source in sources and gpu in gpus
    )
    if gpus not in ([P6000, RTX2080], [RTX2080, P6000]):
        assert len(finding.rule.clauses) == 1
    assert len(finding.exceptions) <= (finding.failing == 2)


def test_nothing_measured_is_not_a_pass():
    assert summarize(Simulated().plan("2.0.0").records).status == "inconclusive"
    assert summarize([]).status == "inconclusive"


@pytest.mark.slow
def test_ten_times_the_cells_cost_at_most_twelve_times_the_time():
    logs = {size: large(size, 50).records for size in (200, 2000)}
    assert tenfold_cost(lambda size: lambda: summarize(logs[size]), 200) < 12


@pytest.mark.slow
def test_a_hundred_thousand_observations_are_published_in_under_a_gigabyte(tmp_path):
    large(2000, 50).save(tmp_path / "log")
    program = (
        "from torchbisect.api.publish import publish; publish('log', output='site');"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True).stdout
    assert int(peak) * 1024 < 10**9
