"""What of the user's data gets into `minimal.py`."""

import contextlib
import re
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from torchbisect.investigation.code.discrepancy import Discrepancy
from torchbisect.investigation.code.recordings import LoadedCall, calls_file, read_calls
from torchbisect.investigation.code.reproducer import write_reproducer
from torchbisect.investigation.code.simplifying import simpler_calls
from torchbisect.probe import calls

RAISES = Discrepancy("aten::embedding", "error", error="IndexError: planted")
TOKEN_IDS = np.arange(31000, 31500, dtype=np.int64)


def call_on(*arrays, arguments=()):
    data = {calls.name_of(array.tobytes()): array.tobytes() for array in arrays}
    tensors = [
        {"size": [array.size], "stride": [1], "dtype": str(array.dtype), "device": "cpu"}
        | {"data": calls.name_of(array.tobytes())}
        for array in arrays
    ]
    return LoadedCall({"function": "torch.embedding", "args": [*tensors, *arguments], "kwargs": {}}, data)


def written(loaded):
    return write_reproducer(loaded, RAISES, "A heading.", hangs=False)


def test_the_first_simpler_call_has_seeded_random_integers_in_place_of_token_ids():
    reproducer = written(simpler_calls(call_on(TOKEN_IDS), RAISES)[0])
    assert "torch.manual_seed(0)\nx0 = torch.randint(31000, 31500, [500])" in reproducer.script
    assert (reproducer.data, reproducer.carries_data) == (b"", False)


def test_values_that_are_needed_and_too_many_to_read_go_into_the_data_file():
    reproducer = written(call_on(TOKEN_IDS[:3], TOKEN_IDS[100:]))
    assert re.findall(r"31\d{3}\b", reproducer.script) == ["31000", "31001", "31002"]
    assert max(map(len, reproducer.script.splitlines())) < 100
    assert "x1 = stored(0, 3200, torch.int64)" in reproducer.script
    assert zlib.decompress(reproducer.data) == TOKEN_IDS[100:].tobytes()


def test_many_small_tensors_do_not_add_up_to_unreadable_data():
    reproducer = written(call_on(*np.split(TOKEN_IDS, 50)))
    assert len(re.findall(r"31\d{3}\b", reproducer.script)) == 60


def test_a_long_list_among_the_arguments_is_not_written_out():
    assert written(call_on(arguments=[TOKEN_IDS.tolist()])) is None


@pytest.mark.parametrize(("kind", "fails_if_it_returns"), [("error", False), ("unchecked", True)])
def test_a_call_that_the_good_side_refuses_passes_there(monkeypatch, kind, fails_if_it_returns):
    discrepancy = Discrepancy("aten::embedding", kind, refusal="ValueError")
    script = write_reproducer(call_on(arguments=["text"]), discrepancy, "A heading.", hangs=False).script
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(embedding=int))
    exec(script, {})
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(embedding=str))
    with pytest.raises(AssertionError) if fails_if_it_returns else contextlib.nullcontext():
        exec(script, {})


@pytest.mark.parametrize(
    "change",
    [
        {"of": "out\nprint()"},
        {"kind": "dtype", "dtype": "x'; print()"},
        {"expected": "print()"},
        {"kind": "other"},
        {"kind": "number", "numbers": ["print()", "1"]},
        {"refusal": "Error: print()"},
    ],
)
def test_a_difference_that_could_put_code_into_the_script_is_not_read(change):
    compared = {"operator": "aten::mul", "difference": {"kind": "value", "expected": 1.0, "got": 2.0}}
    assert Discrepancy.read(compared, {}, timed=False)
    assert Discrepancy.read(compared | {"difference": compared["difference"] | change}, {}, timed=False) is None


@pytest.mark.parametrize(
    ("good", "bad"), [(False, True), (-3, 4), (0.25, 1e-07), (float("nan"), 0.0), (0.0, float("inf"))]
)
def test_a_call_that_returns_another_number_fails_only_on_the_bad_side(monkeypatch, good, bad):
    compared = {"operator": "aten::embedding", "difference": {"kind": "number", "numbers": [repr(good), repr(bad)]}}
    discrepancy = Discrepancy.read(compared, {}, timed=False)
    script = write_reproducer(call_on(), discrepancy, "A heading.", hangs=False).script
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(embedding=lambda: good))
    exec(script, {})
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(embedding=lambda: bad))
    with pytest.raises(AssertionError):
        exec(script, {})


def test_a_nan_among_the_users_values_can_stand_for_them_all():
    loaded = call_on(np.array([*range(99), np.nan], np.float32), arguments=[{"same": 0}])
    scripts = [written(simpler).script for simpler in simpler_calls(loaded, RAISES)]
    assert "x0 = torch.full([100], float('nan'), dtype=torch.float32)\nout = torch.embedding(x0, x0)" in scripts[0]


@pytest.mark.parametrize(("same", "is_read"), [(0, True), (1, False), ("0", False)])
def test_a_recorded_repeat_must_name_an_earlier_tensor(tmp_path, same, is_read):
    settings = {"key": "k", "states": {}, "threads": 0, "autocast": None, "flags": {}}
    call = call_on(TOKEN_IDS, arguments=[{"same": same}]).call | settings
    (tmp_path / "calls").write_text(calls_file([call]))
    assert read_calls(tmp_path / "calls") == ([call] if is_read else [])
