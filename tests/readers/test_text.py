import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbisect.model.errors import InputError
from torchbisect.readers.text import decode, read_text

TEXT = "torch==2.5.1  # café\nnumpy<2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_way_to_save_a_text_reads_the_same(encoding, ending):
    assert decode(TEXT.replace("\n", ending).encode(encoding), "file") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["numpy~=0.4", "a<2", "six\n", "# für José\nsix\n", "# © 2024 £5\nsix==1\n", "é"])
def test_a_short_file_is_not_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding), "file") == text


def test_utf_8_that_would_also_read_as_cp1252_is_utf_8():
    text = 'title = "环境"\nscenarios = [{ command = ["环境"] }]\nrepeats = 1\npython = 3.7\n# command = 1'
    assert decode(text.encode(), "file") == text


def test_a_log_with_colours_bars_and_a_stray_nul_is_text():
    log = "\x1b[31m环境\x1b[0m |████▌  | 3/9 ≥ ✓\n" * 200
    assert decode(f"\0{log}".encode(), "file") == log


@pytest.mark.parametrize("data", [gzip.compress(TEXT.encode() * 9, mtime=0), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_binary_data_is_refused(data):
    with pytest.raises(InputError, match="picture is not a text file"):
        decode(data, "picture")


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "does not exist"), (".", "is a folder"), ("large", "limit of 1 KiB")]
)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, name, cause):
    (tmp_path / "large").write_text("x" * 1025)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / name, 1024)


def test_an_endless_file_is_refused_at_the_limit():
    with pytest.raises(InputError, match="limit"):
        read_text("/dev/zero", 1000)


@given(st.binary())
def test_any_bytes_give_clean_text_or_a_refusal(data):
    try:
        text = decode(data, "file")
    except InputError:
        return
    assert not set(text.encode().decode()) & set("\r\0\ufeff")
