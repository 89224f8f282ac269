"""A recording comes from the scenario's process, and its words go into a script that people run."""

import math

import pytest

from torchbisect.probe import calls, differences

TENSOR = {"size": [2], "stride": [1], "dtype": "float32", "device": "cpu", "fill": 1.0}
CALL = {"function": "torch.mul", "args": [TENSOR, 2], "kwargs": {}}


def test_a_call_becomes_source():
    source = calls.source(CALL, str)
    assert [*source.inputs, *source.call] == [
        "x0 = torch.full([2], 1.0, dtype=torch.float32)",
        "out = torch.mul(x0, 2)",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"function": "print"},
        {"function": "torch.load"},
        {"kwargs": {"a=print(), b": 1}},
        {"args": [TENSOR | {"dtype": "float32, print()"}]},
        {"args": [{"torch": "float32, print()"}]},
        {"autocast": ["cpu", "half): print()"]},
    ],
)
def test_what_is_no_name_is_refused(change):
    with pytest.raises(ValueError, match=r"no operator|not a name"):
        calls.source(CALL | change, str)


@pytest.mark.parametrize("name", ["add_", "__iadd__", "__imod__", "__ifloordiv__", "__ilshift__", "__irshift__"])
def test_an_operator_in_place_is_known_by_its_name(name):
    assert calls.changes_its_input(f"torch.Tensor.{name}")


@pytest.mark.parametrize("name", ["add", "__mod__", "__invert__"])
def test_other_operators_leave_their_input(name):
    assert not calls.changes_its_input(f"torch.Tensor.{name}")


def test_a_pack_can_be_added_to_after_a_writer_was_killed(tmp_path):
    file = tmp_path / "pack"
    file.write_bytes(calls.pack_entry(b"whole") + calls.pack_entry(b"cut short")[:-4])
    pack = calls.Pack(str(file))
    pack.drop_torn_end()
    name = pack.add(b"later")
    for reader in (pack, calls.Pack(str(file))):
        assert reader[calls.name_of(b"whole")] == b"whole"
        assert reader[name] == b"later"


def test_a_tensor_that_is_passed_twice_is_one_variable_with_one_gradient():
    arguments = [TENSOR, TENSOR | {"grad": True}, {"same": 1}]
    source = calls.source(CALL | {"args": arguments, "kwargs": {"out": {"same": 0}}, "back": TENSOR}, str)
    assert (len(source.inputs), source.gradients) == (2, ["x1.grad"])
    assert source.call == ["out = torch.mul(x0, x1, x1, out=x0)"]


@pytest.mark.parametrize("number", [-1, 1])
def test_a_repeat_of_no_earlier_tensor_is_refused(number):
    with pytest.raises(ValueError, match="no such tensor"):
        calls.source(CALL | {"args": [TENSOR, {"same": number}]}, str)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (True, False, False),
        (10**9, 10**9 + 1, False),
        (0.1, 0.10000001, True),
        (0.1, 0.11, False),
        (math.nan, math.nan, True),
        (math.nan, 1.0, False),
        (math.inf, math.inf, True),
    ],
)
def test_only_floats_may_differ_by_rounding(first, second, same):
    assert differences.same_number(first, second) is same
