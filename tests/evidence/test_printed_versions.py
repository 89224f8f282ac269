import pytest

from torchbisect.evidence.outputs import Reference, Stdout
from torchbisect.evidence.printed_versions import versions_in
from torchbisect.model.combination import Source
from torchbisect.model.lock import Lock


def printed(text, torch):
    return Stdout(text, versions=versions_in(text, Lock(torch, Source.PIP, "3.11", ())))


def compared(good, bad):
    reference = Reference([printed(good, "2.4.1")], 1e-6)
    output = printed(bad, "2.5.0")
    return reference.difference(output), reference.drifts(output)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("torch: 2.4.1, loss 3", "torch: 2.5.0, loss 3"),
        ("2.4.1+cu121", "2.5.0+cu124"),
        ("This is v2.4.1.", "This is v2.5.0."),
        ("2.4.1\nformat 2.5.0", "2.5.0\nformat 2.5.0"),
    ],
)
def test_a_printed_version_is_no_difference(good, bad):
    assert compared(good, bad) == (None, [])


def test_a_change_beside_it_is_one_and_is_quoted_as_printed():
    difference, drifts = compared("2.4.1 loss 3", "2.5.0 loss 4")
    assert (difference.expected, difference.printed) == ("2.4.1 loss 3", "2.5.0 loss 4")
    assert [(drift.expected, drift.printed) for drift in drifts] == [("3", "4")]


@pytest.mark.parametrize(("good", "bad"), [("2.4.1", "2.5.1"), ("2.4.0", "2.5.0"), ("12.4.1", "12.5.0")])
def test_a_number_that_is_not_the_installed_version_on_both_sides_is_one(good, bad):
    assert compared(good, bad)[0] is not None
