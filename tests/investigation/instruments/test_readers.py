"""Each instrument's reader, on what the real tool wrote."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from torchbisect.evidence.failures.signature import signature_of
from torchbisect.investigation.instruments import readers
from torchbisect.model.outcome import Ending, Frame, Outcome
from torchbisect.model.readings import InvalidAccess, Race, StreamAccess
from torchbisect.probe.instruments import copies, sanitizers

RECORDED = Path(__file__).parent / "recorded"
NOT_SUPPORTED = (
    "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input."
)


def recorded(name):
    return (RECORDED / name).read_text()


def raised(message, source="", **fields):
    frames = (Frame("train.py", 9, "<module>", source, own=True),)
    return Outcome(Ending.RAISED, 1, exception="RuntimeError", message=message, frames=frames, **fields)


def test_cudnn_is_quoted_from_its_last_entry_and_not_from_the_harmless_ones_before():
    log = recorded("cudnn_long_sequence.txt")
    assert "!canRunSemiPersist" in log
    assert readers.read_cudnn_log(log, NOT_SUPPORTED) == "maxSeqLength > (0x7fff * 2 + 1)"


def test_of_an_entry_with_several_reasons_the_first_is_quoted():
    reason = readers.read_cudnn_log(recorded("cudnn_no_memory.txt"), "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
    assert reason == "cudaStreamCreateWithFlags(&ctx->streamPool[0][i], 0x01) != cudaSuccess"


@pytest.mark.parametrize("message", ["CUDA error: device-side assert triggered", "cuDNN error: CUDNN_STATUS_BAD_PARAM"])
def test_cudnn_is_not_quoted_for_an_error_that_it_did_not_log(message):
    assert readers.read_cudnn_log(recorded("cudnn_long_sequence.txt"), message) == ""


def test_a_race_has_the_users_line_of_each_access():
    name = "prefetch_stream_race.py"
    assert readers.read_race(recorded("stream_sanitizer.txt"), (name,)) == Race(
        earlier=StreamAccess("aten::sub_", True, name, 13), later=StreamAccess("aten::convolution", False, name, 24)
    )


def test_an_invalid_access_has_its_kernels_line_and_the_line_that_launched_it():
    access = readers.read_invalid_access(recorded("compute_sanitizer.txt"), ("kernels/triton_overrun.py",))
    name = "kernels/triton_overrun.py"
    assert access == InvalidAccess("add_noise", True, 16, "out of bounds", name, 15, name, 19, is_users_kernel=True)


@pytest.mark.parametrize(
    ("place", "file"),
    [
        ("fill(float *, long)+0xb0 in demo.cu:6", "demo.cu"),
        ("fill():0x160 in demo.cu:6", "demo.cu"),
        ("0x90 in fill(int*)", ""),
    ],
)
def test_a_kernel_in_cuda_c_is_read_in_each_form_of_its_place(place, file):
    log = recorded("compute_sanitizer.txt").replace("add_noise+0x55c0 in triton_overrun.py:15", place)
    access = readers.read_invalid_access(log, ("triton_overrun.py",))
    assert (access.kernel, access.file, access.launch_line, access.is_users_kernel) == ("fill", file, 19, False)


def test_a_sanitizer_that_never_attached_counts_as_missing_and_not_as_a_clean_run():
    trial = SimpleNamespace(id="1", outcome=Outcome(Ending.RAISED))
    log = "========= COMPUTE-SANITIZER\n"
    log += "========= Error: Target application terminated before first instrumented API call\n"
    assert readers.read(trial, {sanitizers.MEMORY_ERRORS: log}, ()).tool_is_missing
    assert not readers.read(trial, {sanitizers.MEMORY_ERRORS: recorded("compute_sanitizer.txt")}, ()).tool_is_missing


def test_the_lines_of_non_blocking_copies_are_listed():
    trial = SimpleNamespace(id="1", outcome=Outcome(Ending.PASSED))
    reading = readers.read(trial, {copies.REPORT: recorded("non_blocking_copies.txt")}, ())
    assert reading.non_blocking_copies == ("offload_without_waiting.py:16",)


def test_the_compilers_steps_keep_their_order():
    steps = readers.read_compiler_steps(recorded("compiler_steps.txt") * 2 + "lowerings: '); import os #\n")
    assert steps[-4:] == ("lowerings: add", "lowerings: cumsum", "lowerings: sigmoid", "lowerings: mul")
    assert "post_grad_passes: reinplace_inplaceable_ops" in steps


@pytest.mark.parametrize("text", ["", "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n", "\0" * 9999])
def test_a_report_with_no_finding_gives_none(text):
    assert readers.read_race(text, ()) is None
    assert readers.read_invalid_access(text, ()) is None
    assert readers.read_watched([text], "", raised("x")) is None


def test_an_error_that_the_scenario_caught_is_not_its_failure():
    report = recorded("long_lstm.watched.json")
    assert readers.read_watched([report], "", raised(NOT_SUPPORTED)).failure.call.operator == "aten::lstm"
    assert readers.read_watched([report], "", raised("the accuracy is too low")).failure is None


def test_a_value_that_is_not_finite_counts_only_if_the_failure_is_about_it():
    report = json.dumps(json.loads(recorded("overflow.watched.json")) | {"calls_since": 500})
    assert readers.read_watched([report], "", raised("Loss is nan")).not_finite.module == "stem.0"
    assert readers.read_watched([report], "", raised("", "assert loss.isfinite()")).not_finite.visits == 5
    assert readers.read_watched([report], "", raised("no such information")).not_finite is None


def test_a_vague_fault_is_an_assertion_if_a_kernel_printed_one():
    vague = "CUDA error: unspecified launch failure"
    report = recorded("bad_label.watched.json").replace("CUDA error: device-side assert triggered", vague)
    printed = "Loss.cu:91: operator(): block: [0,0,0], thread: [0,0,0] Assertion `target_val <= one` failed."
    assert "device-side assert" in readers.read_watched([report], "", raised(vague, stderr=printed)).failure.error
    assert vague in readers.read_watched([report], "", raised(vague)).failure.error


@pytest.mark.parametrize(
    "forged",
    [
        {"function": "torch.ones(1); import os; os.remove"},
        {"arguments": [{"text": "__import__('os')"}]},
        {"arguments": [{"text": "1\nimport os"}]},
        {"arguments": [{"tensor": 99}]},
        {"settings": ["import os"]},
        {"autocast": "float16): import os #"},
    ],
)
def test_a_trial_cannot_put_code_of_its_own_into_a_snippet(forged):
    report = json.loads(recorded("long_lstm.watched.json"))
    report["failures"][0]["call"] |= forged
    assert readers.read_watched([json.dumps(report)], "", raised(NOT_SUPPORTED)) is None


def test_the_failure_of_a_graph_capture_is_the_first_error_of_its_chain():
    traceback = recorded("capture_traceback.txt")
    message = traceback.rpartition("torch.AcceleratorError: ")[2].strip()
    signature = signature_of(
        Outcome(Ending.RAISED, 1, exception="AcceleratorError", message=message, traceback=traceback)
    )
    assert signature.shown == "CUDA error: operation not permitted when stream is capturing"
    assert signature.chain[-1][:2] == ("graph_capture_sync.py", 15)
