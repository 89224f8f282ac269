"""Collects what the user should know about the lines of a list of packages, and words it as notes."""

from collections.abc import Sequence

from torchbisect.readers.listing import ListEntry

_MOST_NAMED = 8
"""How many lines or packages a note names before it says how many are left."""


class Remarks:
    """The remarks on the lines of a file and of those that it includes."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[ListEntry]] = {}
        """The entries that each remark is about, by (file, remark)."""

    def add(self, remark: str, *entries: ListEntry) -> None:
        """Record a remark for the user about these entries."""
        for entry in entries:
            self._entries.setdefault((entry.file, remark), []).append(entry)

    def notes(self) -> tuple[str, ...]:
        """Return a sentence for each remark. The lines of one file that share a remark share a sentence."""
        return tuple(f"{file}{_name_lines(entries)}: {remark}." for (file, remark), entries in self._entries.items())


def _name_lines(entries: Sequence[ListEntry]) -> str:
    """Say which entries a note is about: `, lines 2 (six), 5`, or `, six` if they have no numbers."""
    numbered = sorted((entry for entry in entries if entry.line), key=lambda entry: entry.line)
    if numbered:
        places = [f"{entry.line} ({entry.name})" if entry.name else str(entry.line) for entry in numbered]
        start = ", lines " if len(places) > 1 else ", line "
    else:
        places = list(dict.fromkeys(filter(None, (entry.name or entry.label for entry in entries))))
        start = ", "
    if not places:
        return ""
    if len(places) > _MOST_NAMED:
        return f"{start}{', '.join(places[:_MOST_NAMED])} and {len(places) - _MOST_NAMED} more"
    return start + ", ".join(places)
