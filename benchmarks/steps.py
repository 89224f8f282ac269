"""Runs `bisect run` with these arguments, and says on standard error where its time and its bytes went.

    python benchmarks/steps.py module_children_reorder --good 2.3.1 --bad 2.6.0

A step is an activity that the command shows as progress. Steps overlap, so what the machine used at each moment is
shared evenly among the threads that were in one, and goes to each thread's innermost.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest import mock

from usage import Usage

from torchbisect.model.progress import Progress

BETWEEN_STEPS = "(starting, choosing, opening sandboxes, answering)"
SHORTEST_LISTED_SECONDS = 0.25


class StepRecorder(Progress):
    """Reads the machine's counters whenever a step starts or ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._first = self._latest = Usage.now()
        self._open: defaultdict[int, list[str]] = defaultdict(list)
        """The steps that each thread is in, the innermost last."""
        self._shares: defaultdict[str, list[Usage]] = defaultdict(list)
        """By the kind of step, which is its first word."""
        self._timeline: list[tuple[float, float, str]] = []

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        with self._lock:
            started = self._share_out()
            steps = self._open[threading.get_ident()]
            steps.append(activity.split()[0].lower())
        try:
            yield
        finally:
            with self._lock:
                self._timeline.append((started, self._share_out(), activity))
                steps.pop()

    def _share_out(self) -> float:
        """Give what was used since the last reading to the open steps. Return the seconds since the start."""
        now = Usage.now()
        used = now.since(self._latest)
        self._latest = now
        kinds = [steps[-1] for steps in self._open.values() if steps] or [BETWEEN_STEPS]
        for kind in kinds:
            self._shares[kind].append(Usage(*(amount / len(kinds) for amount in used)))
        return now.seconds - self._first.seconds

    def report(self) -> Iterator[str]:
        """List the longer steps in the order of their starts, and then the sum for each kind."""
        self._share_out()
        for started, ended, activity in sorted(self._timeline):
            if ended - started >= SHORTEST_LISTED_SECONDS:
                yield f"{started:6.1f} to {ended:5.1f} s  {activity}"
        for kind, shares in self._shares.items():
            yield f"{kind}: {Usage(*map(sum, zip(*shares, strict=True)))}"
        yield f"in all: {self._latest.since(self._first)}"


def main() -> None:
    recorder = StepRecorder()
    from torchbisect.cli.main import main as bisect

    try:
        with mock.patch("torchbisect.cli.answers.display", return_value=nullcontext(recorder)):
            bisect(["run", *sys.argv[1:]])
    finally:
        print(*recorder.report(), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
