"""A trial, which is one run of the user's scenario: what is asked for, and the observation of what happened.

A combination is one choice of versions, and a switch is a run-time setting, such as turning cuDNN off.
"""

from msgspec import Struct

from torchbisect.model.combination import Combination
from torchbisect.model.hardware import Hardware
from torchbisect.model.outcome import Attestation, Outcome

Files = tuple[tuple[str, str], ...]
"""Files by content: the name of each, and the hash under which a `FileStore` holds it."""

EXCHANGE_FOLDER = "{exchange}"
"""Stands, in a payload's variables and wrapper, for the folder that holds its files inside the trial."""


class Payload(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a stage adds to a trial: a patch, another script in the scenario's place, or an instrument.

    The files are put into the trial's exchange folder. What the trial writes there comes back in `Observation.written`.
    """

    label: str
    """What it does, in a few words, for the progress messages."""
    files: Files = ()
    """One named `patch.py` runs inside the trial, right after the module `after` is imported."""
    after: str = "torch"
    script: str = ""
    """The name of one of the files. It runs in place of the scenario, in a folder with these files and no others."""
    variables: tuple[tuple[str, str], ...] = ()
    wrapper: tuple[str, ...] = ()
    """The words of a program that starts the scenario's command, such as a sanitizer. Such a trial is never forked."""
    timeout: float | None = None
    """In seconds, in place of the scenario's time limit."""
    private: bool = False
    """Whether what the trial writes may hold the user's data, and so must stay out of the results folder."""


class Variant(Struct, frozen=True, cache_hash=True):
    """One way to run the scenario. Evidence is gathered about a variant, from repeated trials of it."""

    combination: Combination
    switches: tuple[str, ...] = ()
    """The switches that it has besides those that the user gave every trial."""
    payload: Payload | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it runs the scenario as the user wrote it, with no patch, other script or instrument."""
        return self.payload is None


class Trial(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One execution that a search asks for."""

    scenario: str
    """A scenario's id."""
    combination: Combination
    switches: tuple[str, ...] = ()
    forked: bool = False
    """Whether to fork it from a process that has imported torch. Where that is impossible, it starts afresh."""
    lean: bool = False
    """Whether it may run in a lean environment, without the GPU's code. In an observation, whether it did."""
    payload: Payload | None = None
    patch: str = ""
    """The digest of a patch that ran in it. Older logs have this in place of a payload."""
    only_tests: tuple[str, ...] = ()
    """The tests of a pytest suite that it is limited to. If empty, it runs them all."""

    @property
    def is_plain(self) -> bool:
        """Whether it runs the scenario as the user wrote it. No other trial says if a release passes or fails."""
        return self.payload is None and not self.patch

    @property
    def is_whole(self) -> bool:
        """Whether it is plain, and leaves out no test."""
        return self.is_plain and not self.only_tests


class Observation(Struct, frozen=True, omit_defaults=True, tag="observation", tag_field="record"):
    """A finished trial, as the log holds it: what was asked for, where it ran, and what happened."""

    id: str
    """Unique, so that logs can be merged without counting a trial twice."""
    trial: Trial
    lock: str
    """The id of the lock, the list of exact packages, that it ran with."""
    outcome: Outcome
    attestation: Attestation
    hardware: Hardware = Hardware()
    metrics: tuple[tuple[str, float], ...] = ()
    parent: str = ""
    """Names the process that it was forked from; empty for a fresh process."""
    node: str = ""
    """An opaque name for the machine. Metrics are compared only within one."""
    backend: str = ""
    image: str = ""
    seconds: float = 0.0
    processor_seconds: float = 0.0
    """The time that its processes and threads spent on all cores together."""
    built: bool = False
    """Whether the environment was built for this trial."""
    build_seconds: float = 0.0
    downloaded_bytes: int = 0
    finished: str = ""
    """An ISO 8601 time in UTC."""
    opened: tuple[tuple[str, str], ...] = ()
    """The user's files that it opened, each with a fingerprint, less those that its command has logged already."""
    written: Files = ()
    """What a trial with a payload wrote to its exchange folder."""
