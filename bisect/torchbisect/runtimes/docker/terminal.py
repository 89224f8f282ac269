"""Joins this process's standard streams to a command in a container, for `bisect shell`."""

import contextlib
import io
import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.errors import APIError

from torchbisect.model.errors import MachineryError
from torchbisect.runtimes import terminal
from torchbisect.runtimes.wire import engine_frames, plain_frames

_STANDARD_ERROR = 2
_POLL_SECONDS = 0.05


def raw_socket(attached: Any) -> socket.socket:
    """Return the socket of an attached stream.

    docker-py gives a file over a Unix or TCP socket, and the socket itself over TLS.
    """
    if isinstance(attached, socket.SocketIO):
        connection: socket.socket = attached._sock.dup()  # type: ignore[attr-defined]
        attached._response.close()  # type: ignore[attr-defined]
        return connection
    return attached  # type: ignore[no-any-return]


def run(
    client: DockerClient, container: str, command: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> int:
    """Run a command in a container, with a terminal if this process is on one. Return its exit status."""
    on_terminal = terminal.on_terminal()
    # The shell says `not found` and exits 127, where the engine would give its own error on standard output.
    through_shell = ["sh", "-c", 'exec "$@"', "sh", *command]
    variables = terminal.terminal_variables() | dict(variables)
    execution = client.api.exec_create(
        container, through_shell, stdin=True, tty=on_terminal, environment=variables, workdir=str(folder)
    )["Id"]
    attached = client.api.exec_start(execution, tty=on_terminal, socket=True)
    early_output = io.BytesIO(_read_with_the_headers(attached))

    with raw_socket(attached) as connection, contextlib.ExitStack() as relaying:
        connection.settimeout(None)

        def receive(size: int) -> bytes:
            return early_output.read(size) or connection.recv(size)

        def end_input() -> None:
            socket.socket.shutdown(connection, socket.SHUT_WR)  # SSLSocket's own would end the output too.

        relaying.enter_context(terminal.passing_input(connection.sendall, end_input))
        if on_terminal:
            relaying.enter_context(terminal.raw_terminal(lambda: _resize(client, execution)))
        frames = plain_frames(receive) if on_terminal else engine_frames(receive)
        try:
            for stream, data in frames:
                terminal.write_all(2 if stream == _STANDARD_ERROR else 1, data)
        except BrokenPipeError:
            return terminal.BROKEN_PIPE
    return _exit_status(client, execution)


def _resize(client: DockerClient, execution: str) -> None:
    with contextlib.suppress(APIError):  # The command has ended already.
        columns, lines = os.get_terminal_size(1)
        client.api.exec_resize(execution, height=lines, width=columns)


def _read_with_the_headers(attached: Any) -> bytes:
    """Return the output that arrived with the engine's reply. It stays in a buffer that docker-py skips."""
    getattr(attached, "_sock", attached).settimeout(0)
    try:
        return bytes(attached._response.raw._fp.fp.read1(terminal.BLOCK))
    except (OSError, AttributeError):  # TLS with nothing to read; SSH, which has no such buffer
        return b""


def _exit_status(client: DockerClient, execution: str) -> int:
    state = client.api.exec_inspect(execution)
    while state["Running"]:
        time.sleep(_POLL_SECONDS)
        state = client.api.exec_inspect(execution)
    if state["ExitCode"] is None:
        raise MachineryError("Docker did not say how the command ended.")
    return int(state["ExitCode"])
