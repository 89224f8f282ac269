"""Starts the command of `bisect shell` in a sandbox without a daemon.

The command never gets the user's own terminal or files, which it could type into or reopen for writing. It gets a new
terminal or new pipes, and the driver gets their other ends and copies between the two.
"""

import array
import fcntl
import os
import socket
import termios
from typing import Sequence

from . import processes


def main(line: int, on_terminal: bool, command: Sequence[str]) -> None:
    """Send the driver its ends over the socket `line`, wait until it is ready, and become the command."""
    if on_terminal:
        controller, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        streams = [terminal, terminal, terminal]
        other_ends = [controller]
    else:
        stdin, to_stdin = os.pipe()
        from_stdout, stdout = os.pipe()
        from_stderr, stderr = os.pipe()
        streams = [stdin, stdout, stderr]
        other_ends = [to_stdin, from_stdout, from_stderr]

    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, line) as driver:
        driver.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", other_ends))])
        driver.recv(1)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    processes.become(command, dict(os.environ))
