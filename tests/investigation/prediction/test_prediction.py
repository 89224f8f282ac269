"""The prediction of a boundary, from wheels on a local index and simulated trials. Every fault is planted."""

import contextlib
import itertools
import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from simulated_code import FILE, Library, LibraryMachine
from simulation import BUG, PASS, asked, line_of, raised, stated
from standins.packages import wheel
from torchbisect.catalog.catalog import Catalog
from torchbisect.execution.files import open_files
from torchbisect.execution.loop import Journal, OutOfTimeError, run_search
from torchbisect.investigation.planning.scope import Scope
from torchbisect.investigation.prediction import search as text_search
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.lock import Indexes
from torchbisect.model.outcome import Ending, Frame, Outcome
from torchbisect.model.plans import Guess
from torchbisect.model.progress import Progress
from torchbisect.probe import sources, tracing

VERSIONS = [f"3.{minor}.{patch}" for minor in range(8) for patch in range(2)]
GUILTY = "f7"
_PUT_BACK = re.compile(r"(?s)define\('torch.parts', '(\w+)', .*?return '([\d.]+)'")


class History(Library):
    """Every release changes each function. The bug is in the text of one of them, or in compiled code."""

    first_bad = "3.5.0"
    text_fails_from = "3.5.0"
    """The first release whose text of the guilty function keeps the bug. None of them cures it if this is empty."""
    failure = BUG
    unfit_before = ""
    """A text that is older than this gives another failure when it is put back."""

    def run(self, release, patch, given):
        if "sources.copy" in patch:
            return super().run(release, patch, given)
        _, written = super().run(release, patch.replace("watch_failure", "watch_functions"), given)
        texts = dict(_PUT_BACK.findall(patch))
        if any(text < self.unfit_before for text in texts.values()):
            return raised("TypeError", "takes other arguments"), written
        fails = texts[GUILTY] >= self.text_fails_from if GUILTY in texts else release >= self.first_bad
        return (self.failure if fails and self.rng.random() < self.rate else PASS), written


def history(**facts):
    library = History(functions=10)
    vars(library).update(facts)
    return library


@pytest.fixture
def clock(monkeypatch):
    """The prediction's time stands still, unless a test moves it."""
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(text_search, "time", clock)
    return clock


@pytest.fixture
def search(own_index, standins, clock, tmp_path):
    """Runs a search along VERSIONS. Given the machine of an earlier one, it resumes that."""
    with contextlib.ExitStack() as stack:

        def search(library, machine=None, *, explain=False, good=0, **options):
            own_index.wheels = [wheel("torch", version, {FILE: library.text(version)}) for version in VERSIONS]
            catalog = Catalog(Indexes((own_index.url,)), tmp_path / "cache", Progress())
            catalog.metadata = lambda *_: None
            files = stack.enter_context(open_files(tmp_path / "out", tmp_path))
            machine = machine or LibraryMachine(library, files, **options)
            machine.files = files
            line = line_of(VERSIONS, good=good, bad=len(VERSIONS) - 1)
            planner = SimpleNamespace(catalog=catalog, scope=Scope(sources=("pip",)))
            tools = Tools(planner, line, SimpleNamespace(gpu=lambda _: None), SimpleNamespace(has=lambda lock: False))
            journal = Journal(SimpleNamespace(earlier=list(machine.log), append=machine.log.append))
            question = asked(explain=explain)
            journal.append(question)
            run_search(Investigation(question, tools, journal, Progress(), files), machine, journal, Progress())
            return machine

        yield search


def built(machine):
    return {combination.torch for combination, _ in machine.built}


def patched(machine):
    return [observation for observation in machine.observations if observation.trial.payload]


def verdict(machine):
    answer = stated(machine.log).json
    return answer["status"], answer["last_good"]["torch"], answer["first_bad"]["torch"], answer["confidence"] >= 0.95


FOUND = ("found", "3.4.1", "3.5.0", True)


@pytest.mark.parametrize("good", [0, None])
def test_only_the_bad_end_and_the_two_sides_are_built_and_no_wheel_is_fetched_whole(search, own_index, good):
    machine = search(history(), good=good)
    assert verdict(machine) == FOUND
    assert built(machine) == {"3.7.1", "3.4.1", "3.5.0"}
    assert own_index.downloads() == []


def test_no_other_release_is_offered_for_fetching_meanwhile(search, monkeypatch):
    offered = set()
    submit = LibraryMachine.submit

    def note(machine, trials, **options):
        offered.update(trial.combination.torch for trial in trials)
        submit(machine, trials, **options)

    monkeypatch.setattr(LibraryMachine, "submit", note)
    search(history())
    assert offered == {"3.7.1", "3.4.1", "3.5.0"}


def test_a_release_is_built_on_a_guess_only_if_the_prediction_has_given_up(search):
    assert not search(history()).expected
    assert search(history(text_fails_from="")).expected


def test_the_good_sides_repeats_are_offered_while_the_bad_side_is_built_and_none_is_wasted(search, monkeypatch):
    offers = []
    submit = LibraryMachine.submit

    def note(machine, trials, **options):
        offers.append([(trial.combination.torch, trial.forked) for trial in trials])
        submit(machine, trials, **options)

    monkeypatch.setattr(LibraryMachine, "submit", note)
    machine = search(history())
    assert [("3.5.0", False), *[("3.4.1", False)] * 3] in offers
    fresh = [seen.trial.combination.torch for seen in machine.observations if not seen.trial.forked]
    assert fresh.count("3.4.1") >= 4


def test_texts_that_are_too_old_to_fit_give_way_to_newer_ones(search):
    assert built(search(history(unfit_before="3.2.0"))) == {"3.7.1", "3.4.1", "3.5.0"}


@pytest.mark.parametrize("text_fails_from", ["3.1.0", "3.4.1", "3.5.1", "3.7.0"])
def test_a_wrong_prediction_still_ends_at_the_true_boundary_with_the_full_confidence(search, text_fails_from):
    machine = search(history(text_fails_from=text_fails_from))
    [*_, guess] = (record for record in machine.log if isinstance(record, Guess))
    assert guess.predicted.first_bad.torch == text_fails_from
    assert verdict(machine) == FOUND


def test_a_prediction_whose_sides_were_not_run_is_no_answer(search, monkeypatch):
    run = LibraryMachine.run
    logs = []

    def stop_at_another_release(machine, trial):
        logs.append(machine.log)
        if trial.combination.torch != "3.7.1":
            raise OutOfTimeError
        return run(machine, trial)

    monkeypatch.setattr(LibraryMachine, "run", stop_at_another_release)
    with pytest.raises(OutOfTimeError):
        search(history())
    assert logs[0][-1].predicted
    answer = stated(logs[0]).json
    assert (answer["status"], answer["last_good"]) == ("inconclusive", None)


def test_a_cause_in_compiled_code_costs_a_trace_and_one_patch(search):
    machine = search(history(text_fails_from=""))
    assert verdict(machine) == FOUND
    assert len(patched(machine)) == 2


@pytest.mark.parametrize(
    ("facts", "options"),
    [
        ({"failure": Outcome(Ending.CRASHED, -11, signal="SIGSEGV")}, {}),
        ({"rate": 0.5}, {}),
        ({}, {"fresh": 8.0, "fork": 5.0}),
        ({}, {"can_fork": False}),
    ],
    ids=["crash", "intermittent", "slow", "no forks"],
)
def test_no_patch_is_tried_where_quick_forks_cannot_judge_it(search, facts, options):
    machine = search(history(**facts), **options)
    assert stated(machine.log).json["first_bad"]["torch"] == "3.5.0"
    assert patched(machine) == []


def test_it_gives_up_when_its_seconds_are_spent(search, clock):
    clock.monotonic = itertools.count(step=3.0).__next__
    machine = search(history())
    assert verdict(machine) == FOUND
    assert [observation.trial.payload.label for observation in patched(machine)] == ["tracing its functions"]


@pytest.mark.parametrize("fault", ["no ranges", "gone"])
def test_wheels_that_cannot_be_read_in_parts_leave_the_search_to_bisection(search, own_index, fault):
    if fault == "gone":
        own_index.fail(404, "3.0.0")
    else:
        own_index.ranges = False
    assert verdict(search(history())) == FOUND


def test_a_trace_that_makes_no_sense_leaves_the_search_to_bisection(search):
    garbled = {tracing.FUNCTIONS: "../../x.py 1\ntorch/gone.py 1\ntorch/parts.py 999999\n\0", sources.FILE: ""}
    assert verdict(search(history(garbled=garbled))) == FOUND


@pytest.mark.parametrize("text_fails_from", ["3.5.0", ""], ids=["predicted", "abandoned"])
def test_a_resumed_search_does_not_predict_again(search, own_index, text_fails_from):
    library = history(text_fails_from=text_fails_from)
    machine = search(library)
    end = next(index for index, record in enumerate(machine.log) if getattr(record, "trying", 1) is None and index > 2)
    del machine.log[end + 1 :]
    machine.built.clear()
    patches = patched(machine)
    own_index.requests.clear()
    search(library, machine)
    assert verdict(machine) == FOUND
    assert (patched(machine), own_index.requests) == (patches, [])


def test_the_predicted_function_is_the_first_that_is_put_back_at_the_boundary(search):
    # The frame has the guilty function's line, and not its name, so only the prediction can single it out.
    through_it = replace(BUG, frames=(*BUG.frames, Frame(FILE, 16, "renamed")))
    machine = search(history(failure=through_it), explain=True)
    assert stated(machine.log).json["code"]["definitions"] == [f"torch.parts.{GUILTY}"]
    labels = [trial.trial.payload.label for trial in patched(machine)]
    assert [label for label in labels if "definition" in label and "put back" in label] == ["1 definition put back"]
