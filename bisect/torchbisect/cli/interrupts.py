"""Turns the signals that ask a command to stop into one KeyboardInterrupt."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_SECONDS_OF_ONE_INTERRUPTION = 0.5


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, and signals that follow each other at once as one.

    A supervisor such as `timeout` signals both its child and the child's group. The second signal would cut short the
    cleaning up and the partial answer that the first began.
    """
    interrupted_at = -math.inf

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        nonlocal interrupted_at
        now = time.monotonic()
        if now - interrupted_at >= _SECONDS_OF_ONE_INTERRUPTION:
            interrupted_at = now
            raise KeyboardInterrupt

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A job in the background goes on ignoring it.
        numbers.append(signal.SIGINT)
    with ExitStack() as restoring:
        for number in numbers:
            restoring.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
