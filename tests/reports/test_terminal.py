from torchbisect.reports.answer.terminal import _as_one_line


def test_a_long_note_is_cut_after_a_whole_sentence():
    first = "word " * 30 + "end."
    assert _as_one_line(f"{first} {'more ' * 40}") == f"{first} …"


def test_a_short_first_sentence_is_not_all_that_is_left_of_a_note():
    assert _as_one_line("It changed. At the bad end " + "more " * 60).startswith("It changed. At the bad end more")
