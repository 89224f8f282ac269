import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbisect.model.errors import InputError
from torchbisect.readers.text import decode, read_text

TEXT = "torch==2.5.1  # café\nnumpy<2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_way_to_save_a_text_reads_the_same(encoding, ending):
    assert decode(TEXT.replace("\n", ending).encode(encoding), "file") == TEXT


def test_one_bad_byte_does_not_spoil_the_rest():
    assert decode("环境 ".encode() + b"\xff", "file") == "环境 \ufffd"


def test_a_stray_nul_does_not_make_a_log_binary_but_half_a_file_in_utf_16_does():
    assert decode(b"loss \0\n" + TEXT.encode(), "file") == f"loss \ufffd\n{TEXT}"
    with pytest.raises(InputError, match="not a text file"):
        decode(TEXT.encode() * 200 + TEXT.encode("utf-16"), "file")


@pytest.mark.parametrize(
    "data", [gzip.compress(TEXT.encode() * 9, mtime=0), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(100)]
)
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
