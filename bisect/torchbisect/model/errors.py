"""The errors that reach a user. Each message says what happened and what to do."""

import difflib
from collections.abc import Collection
from pathlib import Path

INTERRUPTED = "Interrupted. The same command resumes."
EXIT_INTERRUPTED = 130
"""What a shell reports after Ctrl-C: 128 plus the number of SIGINT."""


class BisectError(Exception):
    """Anything that bisect refuses or cannot finish."""

    exit_code = 3


class InputError(BisectError):
    """An option, a file or a value is wrong."""

    exit_code = 2


class MachineryError(BisectError):
    """The network, the disk or the sandbox failed. That says nothing about the user's code, so it is never logged."""


class FetchError(MachineryError):
    """A package index or a conda channel failed, and the request has already been retried."""


class NoRangesError(FetchError):
    """The server does not honour HTTP range requests, which ask for a part of a file."""


class UnbuildableError(BisectError):
    """A combination cannot exist, for a reason that trying again will not change."""

    exit_code = 2

    def __init__(self, reason: str, rule: str = "") -> None:
        """Give the reason as a sentence, and as `rule` its kind, such as `driver`, `architecture` or `conflict`."""
        super().__init__(reason)
        self.rule = rule


def disk_full(store: Path) -> MachineryError:
    """Make the error for a store whose disk has no room left."""
    return MachineryError(
        f"The disk of {store} is full. Free some space (`bisect cache prune`), "
        "or set BISECT_CACHE to a folder on another disk."
    )


def hint(word: str, known: Collection[str], opening: str) -> str:
    """Help with a mistyped word: suggest the nearest known one, or else list them all after `opening`."""
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"{opening} {', '.join(known)}."
