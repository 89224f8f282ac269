"""Signals that ask a command to stop."""

import signal
from types import SimpleNamespace

from torchbisect.cli import interrupts


def test_a_signal_that_follows_at_once_is_the_same_interruption(monkeypatch):
    moments = iter([10.0, 10.01, 12.0])
    monkeypatch.setattr(interrupts, "time", SimpleNamespace(monotonic=lambda: next(moments)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupted = []
    try:
        with interrupts.interruptible():
            for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
                try:
                    signal.raise_signal(number)
                except KeyboardInterrupt:
                    interrupted.append(number)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert interrupted == [signal.SIGINT, signal.SIGTERM]
