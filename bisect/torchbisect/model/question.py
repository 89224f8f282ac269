"""What was asked."""

from itertools import takewhile

from msgspec import Struct

from torchbisect.model.hardware import Hardware
from torchbisect.model.scenario import Scenario


class Criterion(Struct, frozen=True, omit_defaults=True):
    """What the bug looks like. With nothing set, it is the failure at the bad end."""

    match: str | None = None
    compare: bool = False
    rtol: float | None = None
    """The relative change in a printed number or a metric that does not count."""
    metric: str | None = None
    atol: float = 0.0
    """The absolute change that does not count."""


class Question(Struct, frozen=True, omit_defaults=True, tag="question", tag_field="record"):
    """Opens each command's part of a log. The plans that follow it hold the candidates."""

    scenarios: tuple[Scenario, ...]
    """One for `run`, any number for `matrix`."""
    command: tuple[str, ...] = ()
    """The arguments that ask it again, without secrets or addresses."""
    options: tuple[str, ...] = ()
    """The part of them that `bisect shell` needs to give a trial's environment."""
    criterion: Criterion = Criterion()
    confidence: float = 0.95
    switches: tuple[str, ...] = ()
    scout_lean: bool = False
    """Whether lean trials may guide a search."""
    trust_lean: bool = False
    """Whether lean trials may confirm a boundary."""
    title: str = ""
    hardware: tuple[Hardware, ...] = ()
    """What its trials run on. Observations from other hardware are no evidence for it; empty admits all."""
    lowest_rate: float | None = None
    """The failure rate that cheap forks try to rule out on the good side of a boundary."""
    repeat_seconds: float = 0.0
    """How long the good side may be repeated to rule that rate out. Older logs have 0, and do not weigh the repeats."""
    forks_commands: bool = False
    """Whether a command is asked for forks, as a script is. In older logs it is not."""
    hang_factor: int = 0
    """The longest limit, as a multiple of the usual one, that tells a hang from a slow run. Older logs have 0."""
    patience: float = 120.0
    """The seconds of trials after which a bad hint that only passes is left alone."""
    notes: tuple[str, ...] = ()
    """Sentences about the input, such as a line of a file that could not be used."""

    @property
    def explains(self) -> bool:
        """Whether the culprit was asked for."""
        return "--no-explain" not in takewhile(lambda word: word != "--", self.command)
