"""Whatever comes back from a container is untrusted. Here the test plays the container."""

import contextlib
import json
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from torchbisect.model.errors import InputError
from torchbisect.runtimes import transfer
from torchbisect.runtimes.replies import Done, Written
from torchbisect.runtimes.wire import Wire, WireError


@pytest.fixture
def wire():
    ours, theirs = socket.socketpair()

    def hearing(data, *, framed=False):
        def speak():
            with contextlib.suppress(OSError):
                theirs.sendall(data)

        threading.Thread(target=speak).start()
        return Wire(ours, framed=framed)

    with ours, theirs:
        yield hearing


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lambda: b"x" * (40 << 20), "more than a reply may hold"),
        (lambda: b"[" * 100_000 + b"\n", "no reply"),
        (lambda: b'{"size": "large"}\n', "no reply"),
        (lambda: b"\xff\n", "no reply"),
    ],
)
def test_what_is_no_reply_is_refused(wire, data, words):
    with pytest.raises(WireError, match=words):
        wire(data()).receive(Written)


def test_silence_ends_at_the_deadline(wire):
    with pytest.raises(WireError, match="stopped answering"):
        wire(b"{").receive(Done, seconds=0.1)


def test_the_engines_frames_are_joined_and_standard_error_is_kept_apart(wire):
    pieces = [(1, b'{"name"'), (2, b"oh dear"), (1, b': "a"}\n')]
    heard = wire(b"".join(struct.pack(">BxxxL", stream, len(data)) + data for stream, data in pieces), framed=True)
    assert (heard.receive(Written).name, heard.last_words) == ("a", b"oh dear")


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{root}/out", "a\0b"])
def test_a_kept_file_cannot_land_outside_its_folder(wire, tmp_path, name):
    reply = json.dumps({"name": name.format(root=tmp_path), "size": 1}).encode() + b"\nx{}\n"
    with pytest.raises(WireError, match="outside"):
        transfer.collect(wire(reply), Path("/work"), tmp_path / "keep")
    assert [path.name for path in tmp_path.rglob("*")] == ["keep"]


def test_a_setup_that_wrote_too_much_is_refused_before_it_is_copied(wire, tmp_path):
    reply = json.dumps({"name": "huge", "size": transfer.KEPT_BYTES + 1}).encode() + b"\n"
    with pytest.raises(InputError, match="more than"):
        transfer.collect(wire(reply), Path("/work"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_closing_keeps_the_descriptor_until_a_waiting_thread_has_left_it():
    entered, descriptors = threading.Event(), []

    class Slow(socket.socket):
        def recv(self, size):
            entered.set()
            time.sleep(0.3)
            descriptors.append(self.fileno())
            return super().recv(size)

    ours, theirs = socket.socketpair()
    with theirs, Slow(fileno=ours.detach()) as connection:
        wire, descriptor = Wire(connection, framed=False), connection.fileno()
        closer = threading.Thread(target=lambda: entered.wait() and wire.close())
        closer.start()
        with pytest.raises(WireError, match="ended"):
            wire.receive(dict)
        closer.join()
        assert (descriptors, connection.fileno()) == ([descriptor], -1)
