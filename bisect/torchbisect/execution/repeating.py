"""Which repeats of a trial may run side by side, when the user has not chosen a number with `--jobs`.

Trials that share a machine can slow each other into a timeout, or use up its memory. So only a trial that has been seen
to pass with plenty of room is repeated beside itself.
"""

import os
from dataclasses import dataclass

from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Observation
from torchbisect.runtimes.limits import Limits

_MOST_AT_ONCE = 4
_SHORTEST_SECONDS = 1.0
"""A quicker trial is over before a second sandbox has started."""
_MOST_BUSY_CORES = 1.15
"""A trial that keeps more busy computes in threads. OpenMP's spin while they wait for each other, so two such trials
that share the cores take several times as long as one after the other."""
_MARGIN = 4
"""Time and memory must fit this many times over, since a trial's peak is only that of its largest process."""


@dataclass(frozen=True)
class RoomForRepeats:
    """What a machine can spare for repeats that run at the same time."""

    at_once: int
    """The most repeats that may run at the same time."""
    memory: int
    """The bytes of memory that all the repeats together may use."""

    @classmethod
    def of_this_machine(cls) -> "RoomForRepeats":
        """Allow one repeat for each core that this process may use, up to four."""
        return cls(min(_MOST_AT_ONCE, len(os.sched_getaffinity(0))), Limits.of_this_machine().memory)

    def fits(self, observation: Observation, timeout: float) -> bool:
        """Tell whether a finished trial shows that its repeats can safely, and usefully, run side by side."""
        has_passed = observation.outcome.ending is Ending.PASSED
        is_worth_a_sandbox = observation.seconds >= _SHORTEST_SECONDS
        return has_passed and is_worth_a_sandbox and self.is_light(observation, timeout)

    def is_light(self, observation: Observation, timeout: float) -> bool:
        """Tell whether a finished trial used one core, and a small share of its time limit and of the memory."""
        has_time = observation.seconds <= timeout / (self.at_once * _MARGIN)
        uses_one_core = observation.processor_seconds <= _MOST_BUSY_CORES * observation.seconds
        return has_time and uses_one_core and self.has_memory_for(observation)

    def has_memory_for(self, observation: Observation) -> bool:
        """Tell whether `at_once` trials fit into memory, if each needs what this one did."""
        peak_memory = dict(observation.metrics).get("memory")
        return peak_memory is not None and peak_memory <= self.memory / (self.at_once * _MARGIN)


NO_ROOM = RoomForRepeats(at_once=1, memory=0)
