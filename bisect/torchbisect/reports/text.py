"""Keeps a scenario's words from being read as terminal codes or as Markdown."""

import re

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@!]")


def printable(text: str) -> str:
    return CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)


def escaped(text: str) -> str:
    """For running Markdown text or a table's cell. GitHub pings @names even after a backslash, so part those."""
    return _MARKUP.sub(
        lambda found: "@\u200b" if found[0] == "@" else f"\\{found[0]}", " ".join(printable(text).split())
    )


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall(r"`+", text))])


def code(text: str) -> str:
    text = " ".join(printable(text).splitlines())
    padding = " " * ("`" in text)
    return f"{_ticks(text, 1)}{padding}{text}{padding}{_ticks(text, 1)}"


def fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{printable(text).rstrip()}\n{_ticks(text, 3)}"
