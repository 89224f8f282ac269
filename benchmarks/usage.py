"""Reads what the whole machine has used, so that containers and the engine count too."""

import os
import time
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """The machine's counters at one moment, or what they grew by between two."""

    seconds: float
    processor_seconds: float
    gigabytes: float
    """What the machine received, on all interfaces but loopback."""

    @classmethod
    def now(cls) -> "Usage":
        """Read the counters."""
        user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
        busy = (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")
        counters = Path("/sys/class/net").glob("*/statistics/rx_bytes")
        received = sum(int(counter.read_text()) for counter in counters if counter.parts[-3] != "lo")
        return cls(time.monotonic(), busy, received / 1e9)

    def since(self, earlier: "Usage") -> "Usage":
        """Return what was used between an earlier reading and this one."""
        return Usage(*(mine - theirs for mine, theirs in zip(self, earlier, strict=True)))

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.processor_seconds:.1f} s of processor time, {self.gigabytes:.2f} GB"
