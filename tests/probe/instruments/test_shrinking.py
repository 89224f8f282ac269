"""The snippet of a call, and its shrinking, against made-up kernels that judge a call by its facts."""

import ast
import json
import math

import pytest

from torchbisect.probe.instruments import shrinking, snippets
from torchbisect.probe.instruments.attempts import PASSED, is_same_error
from torchbisect.probe.instruments.tensors import shortest

ERROR = "RuntimeError: refused"


def tensor(*shape, **facts):
    return {
        "shape": list(shape),
        "stride": snippets.contiguous_strides(shape),
        "dtype": "float32",
        "device": "cpu",
    } | facts


def call_of(*inputs, **facts):
    arguments = [{"tensor": position} for position in range(len(inputs))]
    return {"function": "torch.op", "arguments": arguments, "inputs": list(inputs)} | facts


@pytest.fixture
def shrink(monkeypatch):
    """`shrink(call, kernel)` gives the report. The kernel takes the inputs' facts, and returns an error or PASSED."""
    monkeypatch.setattr(snippets, "write", json.dumps)

    def shrink(call, kernel):
        shrinker = shrinking.Shrinker(call, ERROR, lambda source, *_: kernel(*json.loads(source)["inputs"]))
        shrinker.shrink()
        return shrinker.report

    return shrink


@pytest.mark.parametrize("most", [65535, 65536, 40000, 256])
def test_the_limit_of_one_size_is_found_and_the_other_sizes_go(shrink, most):
    report = shrink(call_of(tensor(66150, 8, 48)), lambda x: ERROR if x["shape"][0] > most else PASSED)
    assert report["limit"] == {"input": 0, "passes": most, "fails": most + 1, "axis": 0}
    assert report["call"]["inputs"][0]["shape"] == [most + 1, 1, 1]


def test_where_several_sizes_matter_the_limit_is_in_elements(shrink):
    limit = shrink(call_of(tensor(64, 3000, 11600)), lambda x: ERROR if math.prod(x["shape"]) >= 2**31 else PASSED)[
        "limit"
    ]
    assert "axis" not in limit
    assert limit["passes"] < 2**31 <= limit["fails"] == limit["passes"] + 64 * 3000


def test_a_size_that_only_chooses_the_kernel_is_no_part_of_the_limit(shrink):
    def kernel(x):
        heads, width = x["shape"]
        return ERROR if heads > 65535 and width % 4 == 0 else PASSED

    assert shrink(call_of(tensor(76800, 16)), kernel)["limit"] == {
        "input": 0,
        "passes": 65535,
        "fails": 65536,
        "axis": 0,
    }


def test_a_failure_at_unaligned_sizes_has_no_limit(shrink):
    def kernel(x):
        return ERROR if x["shape"][0] > 100 and x["shape"][0] % 8 else PASSED

    assert "limit" not in shrink(call_of(tensor(1001)), kernel)


def test_sizes_stay_valid_behind_an_error_that_is_raised_before_they_are_checked(shrink):
    def kernel(x, weight):
        if x["shape"][0] > 1000:
            return ERROR
        return PASSED if weight["shape"][0] == 4 * x["shape"][1] else "RuntimeError: the weight does not fit"

    report = shrink(call_of(tensor(5000, 4), tensor(16)), kernel)
    assert [x["shape"] for x in report["call"]["inputs"]] == [[1001, 4], [16]]


def test_one_bad_index_is_found_at_the_end_of_its_range(shrink):
    indices = tensor(32, dtype="int64", low=0, high=100)
    report = shrink(
        call_of(tensor(100, 8, low=-1.0, high=1.0), indices), lambda _, x: ERROR if x["low"] == 100 else PASSED
    )
    assert report["cures"] == [{"change": "values", "input": 1}]
    assert [(x["low"], x["high"]) for x in report["call"]["inputs"]] == [(None, None), (100, 100)]


def test_of_two_misaligned_inputs_the_first_is_named(shrink):
    call = call_of(tensor(64, offset=0), tensor(64, offset=158517), tensor(64, offset=7))
    report = shrink(call, lambda *inputs: ERROR if any(x["offset"] % 2 for x in inputs) else PASSED)
    assert report["cures"] == [{"change": "offset", "input": 1}]
    assert [x["offset"] for x in report["call"]["inputs"]] == [0, 1, 0]


def test_a_call_that_fails_in_another_way_is_not_kept(shrink):
    assert shrink(call_of(tensor(8)), lambda x: "TypeError: something else") == {"cures": []}


def test_a_snippet_has_the_layout_the_settings_and_the_backward_pass_of_its_call():
    view = tensor(2, 3, stride=[1, 4], offset=5, low=-1.0, high=1.100000023841858, requires_grad=True, device="cuda")
    call = call_of(view, backward="OpBackward0", makes="NaN", autocast="float16")
    call["arguments"].append({"keyword": "pad", "members": [{"text": "1"}]})
    source = snippets.write(call | {"settings": ["torch.backends.cudnn.benchmark = True"]})
    assert source.splitlines() == [
        "import torch",
        "torch.manual_seed(0)",
        "torch.backends.cudnn.benchmark = True",
        'x0 = torch.empty((15,), device="cuda").uniform_(-1.0, 1.1).as_strided((2, 3), (1, 4), 5).requires_grad_()',
        'with torch.autocast("cuda", torch.float16):',
        "    out = torch.op(x0, pad=(1,))",
        "out.backward(torch.randn_like(out))",
        'assert x0.grad.isfinite().all(), "a value is not finite"',
    ]
    ast.parse(source)


def test_a_call_with_an_argument_that_has_no_source_has_no_snippet():
    assert snippets.can_be_written(call_of(tensor(2)))
    assert not snippets.can_be_written(call_of(tensor(2), arguments=[{"members": [{}]}]))


def test_a_value_keeps_the_digits_that_put_it_out_of_range():
    assert (shortest(1.100000023841858), shortest(1.0000001192092896), shortest(1e300)) == (1.1, 1.0000001, 1e300)


def test_errors_differ_in_their_words_and_not_in_their_sizes():
    assert is_same_error("RuntimeError: size 70000 is too large", "RuntimeError: size 65536 is too large")
    assert is_same_error("E: CUDA error: unspecified launch failure", "E: CUDA error: device-side assert triggered")
    assert not is_same_error("E: CUDA error: misaligned address", "E: CUDA error: device-side assert triggered")
    assert not is_same_error("E: CUDA error: unspecified launch failure", PASSED)
