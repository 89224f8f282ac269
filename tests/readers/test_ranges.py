import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbisect.model.errors import InputError
from torchbisect.readers.ranges import holds, is_single, select

TORCH = ("1.0.1", "1.0.1.post2", "2.0.0", "2.0.1", "2.1.0", "2.4.0", "2.4.1", "2.5.0rc1", "2.5.0", "2.5.1", "2.10.0")
FINAL = tuple(version for version in TORCH if "rc" not in version)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.4.0", "2.4.0"),
        ("2.4", "2.4.1"),
        ("2.1", "2.1.0"),
        ("==2.4", "2.4.1"),
        (" v2.4.0 ", "2.4.0"),
        ("1.0.1", "1.0.1"),
        ("1.0", "1.0.1.post2"),
        ("2.4.*", "2.4.0 2.4.1"),
        ("2.4.x", "2.4.0 2.4.1"),
        ("2.1..2.5", "2.1.0 2.4.0 2.4.1 2.5.0 2.5.1"),
        ("2.4.1 .. 2.5.0", "2.4.1 2.5.0"),
        ("2.4.1..2.4", "2.4.1"),
        ("2.5..", "2.5.0 2.5.1 2.10.0"),
        ("..1.0.1", "1.0.1 1.0.1.post2"),
        (">=2.1, <2.5", "2.1.0 2.4.0 2.4.1"),
        ("2.5.1,2.0,", "2.0.1 2.5.1"),
        ("2.0..2.4,!=2.1.0,>2.0.0", "2.0.1 2.4.0 2.4.1"),
        ("2.5.0rc1", "2.5.0rc1"),
        ("2.5.0rc1..2.5.0", "2.5.0rc1 2.5.0"),
        ("all", " ".join(FINAL)),
    ],
)
def test_a_range_names_its_releases(text, expected):
    assert select(text, TORCH, "torch") == tuple(expected.split())


def test_a_short_version_means_the_newest_that_it_fits():
    assert select("9.1.0", ["9.1.0.70", "9.1.1.17", "9.10.2.21"], "cudnn") == ("9.1.0.70",)
    assert select("9.1", ["9.1.0.70", "9.1.1.17", "9.10.2.21"], "cudnn") == ("9.1.1.17",)


@pytest.mark.parametrize(("text", "expected"), [("1.1", "1.1"), ("1.1.0", "1.1"), ("1", "1.2.post1"), ("1.2", "1.2")])
def test_a_releases_own_name_is_not_short_for_a_later_one(text, expected):
    assert select(text, ["1.0", "1.1", "1.1.1", "1.2", "1.2.post1"], "sympy") == (expected,)


def test_a_suffix_keeps_a_range_to_one_build():
    builds = ["2.1.0+cpu", "2.1.0+cu118", "2.1.1+cpu", "2.1.1+cu118"]
    assert select("2.1.0+cu118..2.1.1", builds, "torch") == ("2.1.0+cu118", "2.1.1+cu118")


def test_nightlies_span_days():
    days = [f"2.8.0.dev2025040{day}+cpu" for day in range(1, 6)]
    assert select("2.8.0.dev20250402..2.8.0.dev20250404", days, "torch") == tuple(days[1:4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.4.7", "torch 2.4.7 does not exist. Nearest releases: 2.4.1, 2.5.0."),
        ("2.2..2.3", "No torch release is in 2.2..2.3. Nearest releases: 2.1.0, 2.4.0."),
        (">3", "Releases run from 1.0.1 to 2.10.0."),
        ("2.6..2.1", "runs backwards. Write 2.1..2.6."),
        ("2.1-2.6", "is not a torch version"),
        ("1-2", "is not a torch version"),
        (" , ", "range is empty"),
        ("2.4," * 1001, "longer than 4,000 characters"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_range_says_what_there_is(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        select(text, TORCH, "torch")


@given(st.lists(st.sampled_from(FINAL[2:]), min_size=2, max_size=2), st.permutations(TORCH))
def test_a_span_is_all_between_its_ends_in_the_given_order(ends, shuffled):
    first, last = sorted(map(FINAL.index, ends))
    expected = tuple(version for version in shuffled if version in FINAL[first : last + 1])
    assert select(f"{FINAL[first]}..{FINAL[last]}", shuffled, "torch") == expected


PIECES = st.sampled_from([*"0125.,*<>=!~+ x-", "..", "2.4", "all", "rc1", ".dev1"])


@given(st.text() | st.lists(PIECES, max_size=8).map("".join))
def test_any_text_gives_releases_or_a_refusal(text):
    try:
        chosen = select(text, TORCH, "torch")
    except InputError:
        return
    assert chosen
    assert set(chosen) <= set(TORCH)
    assert len(chosen) == 1 or not is_single(text)


RELEASES = st.sampled_from(FINAL[2:])


@given(
    st.lists(RELEASES | RELEASES.map("{}..".format) | RELEASES.map("..{}".format), max_size=3),
    st.lists(st.builds(str.__add__, st.sampled_from(["<", "<=", ">", ">=", "!="]), RELEASES), max_size=2),
)
def test_a_range_holds_exactly_the_releases_that_it_selects(named, comparisons):
    text = ",".join([*named, *comparisons])
    try:
        chosen = select(text, FINAL, "torch")
    except InputError:
        chosen = ()
    assert tuple(version for version in FINAL if holds(text, version, "torch")) == chosen
