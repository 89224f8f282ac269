"""The record of a snippet: the scenario, shrunk to a few lines that show its bug by themselves."""

from datetime import date
from enum import StrEnum

from msgspec import Struct


class SnippetState(StrEnum):
    """How far the shrinking has come."""

    BEGUN = "begun"
    OUT_OF_TIME = "out-of-time"
    """The next command goes on from here."""
    FINISHED = "finished"


class Snippet(Struct, frozen=True, omit_defaults=True, tag="snippet", tag_field="record"):
    """What shrinking has found. It is reported only if the trials that it names ran its text, and confirm it."""

    sought: str
    """A digest of the scenario, its two sides and the guilty code. A later record with the same replaces this one."""
    state: SnippetState = SnippetState.BEGUN
    script: str = ""
    failing: tuple[str, ...] = ()
    passing: tuple[str, ...] = ()
    patched: tuple[str, ...] = ()
    """The ids of its fresh trials: on the bad side, on the good side, and on the bad side with `patch.py`."""
    carries_data: bool = False
    """Whether its text holds values that the scenario read or computed."""
    problem: str = ""
    """Why there is no script, as the rest of a sentence."""
    user_packages: tuple[str, ...] = ()
    """The names of the packages that the user asked for. The snippet lists those of them that it loads."""
    uploads: tuple[tuple[str, date], ...] = ()
    """The day on which each of the bad side's packages was uploaded, if that side is dated."""
