"""Joins this process's streams to a command in a container."""

import contextlib
import io
import os
import select
import signal
import socket
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.errors import APIError

from torchbisect.model.errors import MachineryError
from torchbisect.runtimes.wire import engine_frames, plain_frames

_BLOCK = 1 << 16
_BROKEN_PIPE = 128 + signal.SIGPIPE


def raw_socket(attached: Any) -> socket.socket:
    """docker-py gives a file over a Unix or TCP socket, and the socket itself over TLS."""
    if isinstance(attached, socket.SocketIO):
        connection: socket.socket = attached._sock.dup()  # type: ignore[attr-defined]
        attached._response.close()  # type: ignore[attr-defined]
        return connection
    return attached  # type: ignore[no-any-return]


def run(
    client: DockerClient, container: str, command: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> int:
    """With a terminal if this process is on one. Returns the command's exit status."""
    terminal = os.isatty(0) and os.isatty(1)
    variables = ({"TERM": os.environ.get("TERM", "xterm")} if terminal else {}) | dict(variables)
    # The shell says `not found` and exits 127, where the engine would give its own error on standard output.
    through_shell = ["sh", "-c", 'exec "$@"', "sh", *command]
    created = client.api.exec_create(
        container, through_shell, stdin=True, tty=terminal, environment=variables, workdir=str(folder)
    )["Id"]
    attached = client.api.exec_start(created, tty=terminal, socket=True)
    early = io.BytesIO(_read_with_the_headers(attached))
    with raw_socket(attached) as connection:
        connection.settimeout(None)

        def receive(size: int) -> bytes:
            return early.read(size) or connection.recv(size)

        def resize() -> None:
            with contextlib.suppress(APIError):  # The command has ended already.
                columns, lines = os.get_terminal_size(1)
                client.api.exec_resize(created, height=lines, width=columns)

        with _feeding(connection), _raw_terminal(resize) if terminal else contextlib.nullcontext():
            try:
                for stream, data in plain_frames(receive) if terminal else engine_frames(receive):
                    _write(stream, data)
            except BrokenPipeError:
                return _BROKEN_PIPE
    return _status(client, created)


def _read_with_the_headers(attached: Any) -> bytes:
    """A quick command's first output arrives with the engine's reply, and stays in a buffer that docker-py skips."""
    getattr(attached, "_sock", attached).settimeout(0)
    try:
        return bytes(attached._response.raw._fp.fp.read1(_BLOCK))
    except (OSError, AttributeError):  # TLS with nothing to read; SSH, which has no such buffer
        return b""


def _write(stream: int, data: bytes) -> None:
    while data:
        data = data[os.write(2 if stream == 2 else 1, data) :]


def _status(client: DockerClient, created: str) -> int:
    while (state := client.api.exec_inspect(created))["Running"]:
        time.sleep(0.05)
    if state["ExitCode"] is None:
        raise MachineryError("Docker did not say how the command ended.")
    return int(state["ExitCode"])


@contextlib.contextmanager
def _feeding(connection: socket.socket) -> Iterator[None]:
    """Pass standard input on, and stop reading it when the block ends."""
    stopped, stop = os.pipe()

    def feed() -> None:
        with contextlib.suppress(OSError):
            while stopped not in select.select([0, stopped], [], [])[0] and (data := os.read(0, _BLOCK)):
                connection.sendall(data)
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_WR)
        os.close(stopped)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield
    finally:
        os.close(stop)


@contextlib.contextmanager
def _raw_terminal(resize: Callable[[], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSANOW)
        resize()
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, lambda *_: resize()))
        yield
