"""What the table of known causes adds to an answer, in simulated histories."""

import pytest
from msgspec.structs import replace

from simulation import PASS, SCENARIO, Machine, asked, investigate, line_of, prepare, raised, stated
from torchbisect.execution.files import FileStore
from torchbisect.execution.loop import run_search
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Frame
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.progress import Progress

VERSIONS = ["2.5.0", "2.5.1", "2.6.0", "2.7.0"]
LOADS = "state = torch.load('last.pt')"
REFUSED = replace(
    raised("UnpicklingError", "Weights only load failed."),
    frames=(Frame("train.py", 2, "<module>", LOADS, own=True), Frame("torch/serialization.py", 1470, "load")),
)


@pytest.mark.parametrize("edit_cures", [True, False])
def test_weights_only_is_offered_as_an_edit_only_if_it_passes_on_both_sides(tmp_path, edit_cures):
    (tmp_path / "train.py").write_text(f"import torch\n{LOADS}\n")
    files = FileStore(tmp_path / "kept", tmp_path / "scratch")
    edited_on = set()

    def behave(trial):
        contents = [files.read(content_hash) for _, content_hash in trial.payload.files] if trial.payload else []
        is_edited = b"import torch\nstate = torch.load('last.pt', weights_only=False)\n" in contents
        if is_edited:
            edited_on.add(trial.combination.torch)
        return PASS if trial.combination.torch < "2.6" or (is_edited and edit_cures) else REFUSED

    machine = Machine(behave)
    question = replace(asked(explain=True), scenarios=(replace(SCENARIO, place=str(tmp_path)),))
    search, journal = prepare(line_of(VERSIONS, good=0, bad=3), machine, question, {"torch": VERSIONS}, files=files)
    run_search(search, machine, journal, Progress())
    statement = stated(machine.log)

    your_code = statement.json["your_code"]
    assert (your_code["line"], your_code["from"], your_code["tested"]) == (2, "cause", edit_cures)
    diffs = [file.content for file in statement.files if file.name == "edit.diff"]
    if edit_cures:
        assert edited_on == {"2.5.1", "2.6.0"}
        assert "+state = torch.load('last.pt', weights_only=False)" in diffs[0]
        assert "only if you trust the file" in statement.details[0].lines[-1]
    else:
        assert diffs == []


def test_an_edit_covers_each_call_that_fails_in_turn_and_no_other(tmp_path):
    texts = {
        "train.py": f"import torch\n{LOADS}\ntorch.load('plain.pt')\n{LOADS}\n",
        "more.py": f"import torch\n{LOADS}\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    files = FileStore(tmp_path / "kept", tmp_path / "scratch")

    def behave(trial):
        payload = trial.payload
        edited = [files.read(content_hash).decode() for _, content_hash in payload.files] if payload else []
        in_trial = texts | dict(zip(payload.wrapper[4::5] if payload else (), edited, strict=False))
        for name, text in in_trial.items():
            if LOADS in text and trial.combination.torch >= "2.6":
                frame = Frame(name, text.splitlines().index(LOADS) + 1, "<module>", LOADS, own=True)
                return replace(REFUSED, frames=(frame, REFUSED.frames[1]))
        return PASS

    machine = Machine(behave)
    question = replace(asked(explain=True), scenarios=(replace(SCENARIO, place=str(tmp_path)),))
    search, journal = prepare(line_of(VERSIONS, good=0, bad=3), machine, question, {"torch": VERSIONS}, files=files)
    run_search(search, machine, journal, Progress())

    [diff] = [file.content for file in stated(machine.log).files if file.name == "edit.diff"]
    assert diff.count("+state = torch.load('last.pt', weights_only=False)") == 3
    assert "more.py" in diff
    assert "plain.pt" not in diff


@pytest.mark.parametrize(("axis", "is_quoted"), [("torch", True), ("loader", False)])
def test_a_known_cause_is_dropped_if_the_package_that_it_blames_did_not_change(axis, is_quoted):
    candidates = tuple(Combination("2.6.0").at(axis, version) for version in VERSIONS)
    machine = Machine(lambda trial: PASS if trial.combination.value(axis) < "2.6" else REFUSED)
    statement = stated(investigate(Line(Purpose.BOUNDARY, axis, candidates, good=0, bad=3), machine, explain=False))
    assert statement.json["first_bad"][axis] == "2.6.0"
    assert any("weights_only" in note for note in statement.json["notes"]) == is_quoted
