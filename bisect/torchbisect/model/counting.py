"""Numbers and lists in a sentence."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Put a number before a noun with a regular plural: `1 trial`, `1,200 trials`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def listed(items: Sequence[str], word: str = "and") -> str:
    """Join items as a sentence does: `a, b and c`."""
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} {word} {items[-1]}"
