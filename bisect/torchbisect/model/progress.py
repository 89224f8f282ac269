"""How long work tells a person what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Receives messages while a command works. This class drops them; a subclass shows them.

    Every method may be called from any thread.
    """

    def say(self, sentence: str) -> None:
        """Show a sentence that stays on the screen."""

    def describe_machine(self, sentence: str) -> None:
        """Say where trials run, which holds for every search of a command."""
        self.say(sentence)

    def describe_earlier_run(self, sentence: str) -> None:
        """Say what becomes of the trials that the log held when a search began."""
        self.say(sentence)

    def outlook(self, sentence: str) -> None:
        """Show how much work is left, in place of the last such sentence."""

    def pause(self) -> None:
        """Leave the terminal to another program."""

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        """Show an activity for as long as the `with` block runs."""
        yield
