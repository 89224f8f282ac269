import random

import msgspec
import pytest

from torchbisect.evidence import long_outputs, outputs
from torchbisect.evidence.outputs import Stdout
from torchbisect.model.outcome import WholeOutput
from torchbisect.probe.output import Output


class Reference(outputs.Reference):
    """Takes plain texts, as an outcome with no more than its `stdout` gives them."""

    def __init__(self, texts, rtol):
        super().__init__([Stdout(text) for text in texts], rtol)

    def difference(self, text):
        return super().difference(Stdout(text))


def test_the_first_line_that_differs_is_shown():
    difference = Reference(["a=1\nb=2\nc=3\n"], 1e-6).difference("a=1\nb=5\nc=4\n")
    assert str(difference) == "line 2 of the output is 'b=5', not 'b=2'"


def test_numbers_are_compared_with_the_tolerance():
    assert Reference(["loss 1.000"], 1e-2).difference("loss 1.004") is None
    assert Reference(["loss 1.000"], 1e-3).difference("loss 1.004")
    assert Reference(["loss 1.000"], 1e-2).difference("loss nan")


def test_a_value_that_differs_at_the_good_end_is_noise_and_its_neighbours_are_not():
    reference = Reference(["loss=0.5 took 1.2s", "loss=0.5 took 1.9s"], 1e-6)
    assert reference.noisy_lines == (1,)
    assert reference.difference("loss=0.5 took 7.0s") is None
    assert reference.difference("loss=0.6 took 1.2s")


def test_a_missing_or_added_line_differs():
    reference = Reference(["a\nb"], 1e-6)
    assert reference.difference("a").line == 2
    assert reference.difference("a\nb\nc").line == 3


def test_output_of_varying_length_cannot_be_a_reference():
    assert not Reference(["a", "a\nb"], 1e-6).usable


def test_an_objects_address_is_ignored_and_a_checksum_is_not():
    assert Reference(["<Net at 0x7f01>"], 1e-6).difference("<Net at 0x7f99>") is None
    assert Reference(["crc 0xdeadbeef"], 1e-6).difference("crc 0x12345678")


def test_a_long_output_of_which_a_log_holds_only_the_ends_is_compared_there():
    def printed(first, last):
        output = Output(100)
        output.add("".join([f"loss {first}\n", *(f"step {n} ok\n" for n in range(500)), f"loss {last}\n"]).encode())
        return output.text()

    reference = Reference([printed("0.90000001", "0.30000001")], 1e-6)
    assert reference.difference(printed("0.9", "0.3")) is None
    assert reference.difference(printed("0.8", "0.3")).line == 1
    assert str(reference.difference(printed("0.9", "0.4"))).startswith(
        "line 1 from the end of the output is 'loss 0.4'"
    )
    assert reference.difference("loss 0.9")


STEPS = 3000


def training(changed=None, jitter=0.0, seed=0, piece=1000):
    """What an outcome holds of a long run. Its time is noise on one line in fifty; `changed` replaces some losses."""
    noise = random.Random(seed)
    lines = [
        f"step {step} loss {(changed or {}).get(step, (1 + jitter) / (step + 1))} took {1 + (noise.random() < 0.02)}\n"
        for step in range(STEPS)
    ]
    text = "".join(lines)
    ends, keeper = Output(200), long_outputs.OutputKeeper()
    ends.add(text.encode())
    for start in range(0, len(text), piece):
        keeper.add(text[start : start + piece])
    return Stdout(ends.text(), msgspec.json.decode(msgspec.json.encode(keeper.result()), type=WholeOutput))


@pytest.fixture
def only_forms(monkeypatch):
    monkeypatch.setattr(long_outputs, "MOST_TEXT_BYTES", 10_000)


def long_reference(rtol=1e-6, atol=0.0):
    return outputs.Reference([training(seed=1), training(seed=2)], rtol, atol)


def test_a_change_in_the_middle_of_a_long_output_is_found_among_its_noise():
    reference = long_reference()
    assert reference.difference(training(seed=3)) is None
    assert reference.difference(training({1500: "nan"}, seed=3)).line == 1501
    assert [drift.line for drift in reference.drifts(training({1500: 1.00001 / 1501}, seed=3))] == [1501]


def test_the_tolerances_hold_in_the_middle_of_a_long_output():
    changed = training({1500: 1.005 / 1501}, jitter=1e-8, seed=3)
    assert long_reference(rtol=1e-3).difference(changed).line == 1501
    assert long_reference(rtol=1e-2).difference(changed) is None
    assert long_reference(atol=1e-5).difference(changed) is None


def test_an_output_too_long_to_keep_is_bounded_and_the_same_however_it_arrived(only_forms):
    whole = training().whole
    assert len(msgspec.json.encode(whole)) < 500
    assert whole == training(piece=77).whole


@pytest.mark.parametrize(
    ("changed", "said"),
    [({1500: "nan"}, "lines like line 1 has other words"), ({1500: 0.5}, "number 2 of"), ({1500: "1\n"}, "3001 lines")],
)
def test_the_forms_of_an_output_too_long_to_keep_show_a_change_in_its_middle(only_forms, changed, said):
    reference = long_reference()
    assert (reference.difference(training(seed=3)), reference.doubt(training(seed=3))) == (None, "")
    assert said in str(reference.difference(training(changed, seed=3)))


def test_a_change_that_the_forms_cannot_measure_is_never_called_the_same(only_forms):
    slight = training({1500: 1.001 / 1501}, seed=3)
    assert long_reference().difference(slight) is None
    assert "too long" in long_reference().doubt(slight)


def test_a_printed_hash_sign_does_not_hide_the_numbers_of_later_lines():
    assert long_outputs.forms_of("step #\nstep 1\n") != long_outputs.forms_of("step #\nstep 2\n")


@pytest.mark.parametrize(
    "stamps",
    [
        ("2025-12-31 23:59:57,101", "2025-12-31 23:59:57,902", "2026-01-01 00:00:03,004"),
        ("2025-12-31T23:59:57.1Z", "2025-12-31T23:59:58.2Z", "2026-01-01T00:00:03.3Z"),
        ("[12/31/2025 23:59:57]", "[12/31/2025 23:59:58]", "[01/01/2026 00:00:03]"),
        ("9:59:57", "9:59:58", "10:00:03"),
    ],
)
def test_a_clock_that_ticks_on_is_no_difference(stamps):
    first, second, later = (f"{stamp} INFO loss 1\n" for stamp in stamps)
    reference = Reference([first, second], 1e-6)
    assert reference.difference(later) is None
    assert reference.difference(later.replace("loss 1", "loss 2")).line == 1
    assert long_outputs.form_of(first) == long_outputs.form_of(later)


def test_a_time_that_the_script_computes_is_compared():
    reference = Reference(["2024-03-10 02:30:00\n"] * 3, 1e-6)
    assert reference.difference("2024-03-10 03:30:00\n").line == 1
