"""Where a search that has seen no pass stops going back."""

import pytest
from msgspec.structs import replace

from simulation import BUG, PASS, Machine, line_of, raised, search, stated
from torchbisect.investigation.replay import replay
from torchbisect.model.outcome import Frame

VERSIONS = [f"2.{minor}.0" for minor in range(16)]


def on_line(number, outcome, *inner):
    return replace(outcome, frames=(Frame("simulated.py", number, "<module>", "step()", own=True), *inner))


NO_NAME = on_line(2, raised("AttributeError", "module 'torch' has no attribute 'novel'"))
NO_MODULE = on_line(1, raised("ModuleNotFoundError", "No module named 'torch.novel'"))
OTHER = raised("TypeError", "another planted fault", "other()")


def searched(picture, lacking=NO_NAME, slots=1):
    """Return the machine of a search from the last `X`, and the positions that it ran."""
    outcomes = {".": PASS, "X": BUG, "?": OTHER, "-": lacking, "m": NO_MODULE}
    machine = Machine(lambda trial: outcomes[picture[VERSIONS.index(trial.combination.torch)]], slots=slots)
    search(line_of(VERSIONS, bad=picture.rindex("X")), machine)
    return machine, {VERSIONS.index(seen.trial.combination.torch) for seen in machine.observations}


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize(("newest", "status"), [("XXX", "always-fails"), ("XX.", "found")])
def test_it_stops_below_two_releases_that_lack_a_name_and_names_what_it_left_out(newest, status, slots):
    machine, ran = searched("m" * 9 + "---?" + newest, slots=slots)
    assert {11, 12, 13} <= ran
    assert 2 <= len(ran & set(range(12))) <= 6
    statement = stated(machine.log)
    assert statement.json["status"] == status
    [note] = [note for note in statement.json["notes"] if "stopped going back: torch 2.11.0" in note]
    named = note.partition("did not run ")[2].rstrip(".").replace(" and", ",").split(", ")
    assert named == [VERSIONS[position] for position in range(12) if position not in ran]
    assert set(replay([machine.log]).main.candidates.tallies) == ran


@pytest.mark.parametrize("picture", [".???????????-XXX", "--------.???XXXX", "-----..?XXXXXXXX"])
def test_a_pass_is_still_found_where_no_two_releases_above_it_lack_a_name(picture):
    machine, _ = searched(picture)
    assert replay([machine.log]).boundary.good.torch == VERSIONS[picture.rindex(".")]


@pytest.mark.parametrize(
    "lacking",
    [
        pytest.param(on_line(9, NO_NAME), id="the-bad-end-never-gets-there"),
        pytest.param(on_line(2, NO_NAME, Frame("other/core.py", 7, "load", "torch.novel")), id="a-package-asks"),
        pytest.param(raised("ModuleNotFoundError", "No module named 'torchvision.novel'"), id="not-of-torch"),
    ],
)
def test_other_missing_names_do_not_stop_it(lacking):
    machine, _ = searched("." + "-" * 13 + "XX", lacking)
    assert replay([machine.log]).boundary.good.torch == "2.0.0"


@pytest.mark.parametrize(
    ("exception", "message", "stops"),
    [
        ("AttributeError", "module 'torch.nn' has no attribute 'Novel'", True),
        ("ImportError", "cannot import name 'novel' from 'torch' (/site/torch/__init__.py)", True),
        ("ModuleNotFoundError", "No module named 'torch.novel'", True),
        ("ModuleNotFoundError", "No module named 'torch'", False),
        ("ImportError", "cannot import name 'torch' from 'torchvision'", False),
        ("AttributeError", "'Tensor' object has no attribute 'novel'", False),
    ],
)
def test_only_what_a_module_of_torch_lacks_stops_it(exception, message, stops):
    machine, _ = searched("-" * 14 + "XX", on_line(2, raised(exception, message)))
    assert any("stopped going back" in note for note in stated(machine.log).json["notes"]) is stops
