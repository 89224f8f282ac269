"""The DataFrame of observations, on simulated trials."""

import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import torchbisect
from simulation import BUG, PASS, SCENARIO, TOO_OLD, Machine, asked, line_of, raised
from torchbisect.analysis.search import SearchAnalysis
from torchbisect.evidence.counting import PlainCounting
from torchbisect.evidence.metric import evidence_for
from torchbisect.evidence.samples import Samples
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.question import Criterion
from torchbisect.model.trial import Trial, Variant

LINE = line_of(["2.0.0", "2.1.0", "2.2.0"], good=0, bad=2)
OUTCOMES = [PASS, PASS, BUG, BUG, TOO_OLD, raised("RuntimeError", "in other words"), Outcome(Ending.SKIPPED, 125)]
SWITCHES = [(), ("cudnn-off",)]
TRIALS = st.tuples(
    st.sampled_from(LINE.candidates),
    st.sampled_from([(), *SWITCHES]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(OUTCOMES),
    st.sampled_from([1.0, 1.1, 9.0]),
)
CRITERIA = [Criterion(), Criterion(), Criterion("planted"), Criterion(compare=True), Criterion(metric="wall")]


@settings(max_examples=100, deadline=None)
@given(st.lists(TRIALS, max_size=40), st.sampled_from(CRITERIA), st.booleans())
def test_the_loops_plain_counts_equal_those_of_the_frame(trials, criterion, trust_lean):
    samples, machine = Samples(asked(criterion=criterion, trust_lean=trust_lean)), Machine(lambda trial: PASS)
    for combination, switches, forked, lean, outcome, value in trials:
        *locks, seen = machine.run(Trial(SCENARIO.id, combination, switches, forked, lean))
        for result in (*locks, replace(seen, outcome=replace(outcome, stdout=str(value)), metrics=(("wall", value),))):
            samples.tell(result)
    plain = evidence_for(LINE, samples)
    framed = SearchAnalysis(samples, [LINE]).main_evidence
    variants = [Variant(combination, switches) for combination in LINE.candidates for switches in SWITCHES]
    assert list(map(plain.tally, variants)) == list(map(framed.tally, variants))


@settings(max_examples=50, deadline=None)
@given(st.dictionaries(st.integers(0, 12), st.sampled_from(Verdict), min_size=1))
def test_the_loop_finds_the_same_bad_runs_as_the_frame(verdicts):
    samples = Samples(asked())
    plain = evidence_for(LINE, samples).counting
    framed = SearchAnalysis(samples, [LINE]).main_evidence.counting
    assert plain.bad_runs(verdicts) == framed.bad_runs(verdicts)


def test_an_answer_owes_nothing_to_the_loops_plain_counts(monkeypatch):
    monkeypatch.delattr(PlainCounting, "tally")
    monkeypatch.delattr(PlainCounting, "bad_runs")
    answer = torchbisect.analyze(Path(__file__).parents[1] / "contract/log-1.jsonl").json
    assert (answer["last_good"]["torch"], answer["first_bad"]["torch"], answer["failure_rate"]) == ("2.4.1", "2.5.0", 1)


def test_an_answer_has_a_row_for_each_trial_and_its_table_adds_them_up():
    log = Path(__file__).parents[1] / "contract/log-1.jsonl"
    answer = torchbisect.analyze(log)
    logged = [record["id"] for record in map(json.loads, log.read_text().splitlines()) if "trial" in record]
    assert list(answer.trials.index) == logged
    failures = answer.trials[answer.trials["verdict"] == "bad"]
    assert answer.json["first_bad"]["torch"] in set(failures["torch"])
    assert len(failures) == answer.table["bad"].sum() > 0
