"""Which failures of a shrunk script count as the scenario's."""

from types import SimpleNamespace

import pytest

from torchbisect.evidence.failures.signature import signature_of
from torchbisect.investigation.shrinking.sameness import SameFailure
from torchbisect.model.outcome import Ending, Frame, Outcome


def failure(exception, message, source="step()", library=""):
    frames = [Frame("train.py", 3, "<module>", source, own=True)]
    if library:
        frames.append(Frame("torch/serialization.py", 9, library))
    return signature_of(Outcome(Ending.RAISED, 1, exception=exception, message=message, frames=tuple(frames)))


def is_same(wanted, found, *, is_exact=False, untestable=""):
    return SameFailure(wanted, is_exact).shown_by(
        SimpleNamespace(signature=found, untestable=untestable, matched=False)
    )


LOAD = failure("UnpicklingError", "Unsupported global 'model.Net' was refused", library="load")
SHAPES = failure("RuntimeError", "mat1 and mat2 shapes cannot be multiplied (4 by 30 and 32 by 5)")


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (failure("UnpicklingError", "Unsupported global '__main__.Net' was refused", "other()", "load"), True),
        (failure("UnpicklingError", "Unsupported global 'model.Net' was refused", library="_legacy_load"), False),
        (failure("RuntimeError", "Unsupported global 'model.Net' was refused", library="load"), False),
        (failure("UnpicklingError", "invalid load key", library="load"), False),
        (None, False),
    ],
)
def test_a_librarys_error_may_move_but_not_change(found, expected):
    assert is_same(LOAD, found) is expected


def test_a_trial_that_cannot_be_trusted_shows_nothing():
    assert not is_same(LOAD, LOAD, untestable="loaded torch 2.4, not 2.6")


@pytest.mark.parametrize("other_shapes", ["(1 by 30 and 32 by 5)", "(4 by 1 and 32 by 5)"])
def test_other_numbers_are_another_bug_only_where_nothing_passes(other_shapes):
    found = failure("RuntimeError", f"mat1 and mat2 shapes cannot be multiplied {other_shapes}")
    assert is_same(SHAPES, found)
    assert not is_same(SHAPES, found, is_exact=True)


def test_shapes_that_are_joined_by_an_x_count_as_numbers_too():
    wanted, found = (failure("RuntimeError", f"shapes cannot be multiplied (4x{n} and 32x5)") for n in (30, 1))
    assert not is_same(wanted, found, is_exact=True)


def test_an_assertion_is_known_by_the_users_words_and_not_by_pytests():
    learns = failure("AssertionError", "the model no longer learns")
    assert not is_same(learns, failure("AssertionError", "the file is missing"))
    assert is_same(failure("AssertionError", "assert tensor(0.2) > 0.8"), failure("AssertionError", ""))
    assert not is_same(learns, failure("AssertionError", "the model no longer learns", library="load"))


def raised_through(*places):
    frames = [Frame(f"{function}.py", line, function, own=function == "user") for function, line in places]
    return Outcome(Ending.RAISED, 1, exception="ValueError", message="upside down", frames=tuple(frames))


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("user", 1), ("wrapper", 5), ("draw", 40), ("check", 9)], True),
        ([("user", 1), ("draw", 40), ("check", 9)], True),
        ([("user", 1), ("other_wrapper", 2), ("draw", 40), ("check", 9)], True),
        ([("user", 1), ("fit", 71), ("user", 2), ("draw", 40), ("check", 9)], True),
        ([("user", 1), ("wrapper", 5), ("draw", 12), ("check", 9)], False),
        ([("user", 1), ("wrapper", 5), ("draw", 40), ("check", 3)], False),
    ],
)
def test_the_same_words_from_another_line_of_the_library_are_another_bug(places, expected):
    first = raised_through(("user", 60), ("fit", 70), ("user", 30), ("wrapper", 5), ("draw", 40), ("check", 9))
    assert SameFailure(signature_of(first)).comes_the_same_way(first, raised_through(*places)) is expected


def raised_in(stack, exception="TypeError", message="no mean"):
    places = [place.split(":") for place in stack.split()]
    frames = tuple(Frame(f"{file}.py", 1, function, own=file == "user") for file, function in places)
    return Outcome(Ending.RAISED, 1, exception=exception, message=message, frames=frames)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param("user:main groupby:mean generic:mean", "user:main generic:mean", False, id="sibling"),
        pytest.param("user:main groupby:mean", "user:main groupby:median", False, id="another method"),
        pytest.param("user:main groupby:mean generic:mean", "user:main groupby:mean", True, id="another inner way"),
        pytest.param("user:main trainer:fit user:step frame:mean", "user:main frame:mean", True, id="call by itself"),
        pytest.param(
            "user:main module:_call_impl container:forward module:_call_impl linear:forward",
            "user:main module:_call_impl linear:forward",
            True,
            id="layer for its container",
        ),
        pytest.param(
            "user:main transforms:__call__ module:_wrapped_call_impl transforms:forward",
            "user:main module:_wrapped_call_impl transforms:forward",
            True,
            id="transform for its composition",
        ),
        pytest.param(
            "user:main module:_call_impl user:forward linear:forward",
            "user:main module:_call_impl linear:forward",
            True,
            id="base for its class",
        ),
        pytest.param("runpy:run tool:main", "user:main tool:main", True, id="no line of the user's"),
    ],
)
def test_the_library_function_that_the_user_called_must_stay(before, after, expected):
    first, later = raised_in(f"{before} nanops:sum"), raised_in(f"{after} nanops:sum")
    assert SameFailure(signature_of(first)).goes_through_the_same_call(first, later) is expected


def test_the_function_that_spawn_starts_may_be_called_directly():
    quoted = """

-- Process 0 terminated with the following error:
Traceback (most recent call last):
  File "/env/lib/python3.11/site-packages/torch/multiprocessing/spawn.py", line 90, in _wrap
    fn(i, *args)
  File "./user.py", line 1, in work
    gather(x)
  File "/env/lib/python3.11/site-packages/c10d.py", line 1, in gather
    check(x)
TypeError: no mean
"""
    first = raised_in("user:main torch/multiprocessing/spawn:spawn", "ProcessRaisedException", quoted)
    same = SameFailure(signature_of(first))
    assert same.goes_through_the_same_call(first, raised_in("user:main user:work c10d:gather"))
    assert not same.goes_through_the_same_call(first, raised_in("user:main user:work c10d:scatter"))
