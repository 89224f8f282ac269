import pytest

from torchbisect.model.errors import InputError
from torchbisect.readers.durations import read_seconds


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5 min", 90), ("2D", 172800)]
)
def test_a_length_of_time_is_read(text, seconds):
    assert read_seconds(text, "--budget") == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "10 ms", "1,5h", "soon", "1:30", "1h30"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="--budget takes"):
        read_seconds(text, "--budget")
