"""A stream's head and tail, and the numbers and warnings printed anywhere in it."""

import re
from typing import Any, Dict

_NUMBER = rb"([-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?)(?!\.?\d)"
_UNREADABLE = rb"[-+]?(?:(?i:nan|inf|infinity)\b|\d{1,3},\d{3}(?!\d))"
_METRIC = re.compile(rb"(?<![\w./-])([A-Za-z_][\w./-]{0,63})=(?:" + _UNREADABLE + b"|" + _NUMBER + b")")
_METRICS = 64
_LINE = 4096
_WARNING = re.compile(rb"[Ww]arn|WARN|\[W\d* ")
_WARNINGS, _WARNING_BYTES = 64, 1000


class Output:
    def __init__(self, limit: int, *, warnings: bool = False) -> None:
        """Keeps `limit` bytes at each end, and if asked the warnings between them, which `--match` may look for."""
        self._limit = limit
        self._head = b""
        self._tail = b""
        self._size = 0
        self._line = b""
        self._metrics: Dict[str, float] = {}
        self._warnings: Dict[bytes, bytes] = {}
        self._most_warnings = _WARNINGS if warnings else 0

    def add(self, data: bytes) -> None:
        room = self._limit - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._limit :]
        self._size += len(data)
        lines, _, rest = (self._line + data).rpartition(b"\n")
        self._line = rest[-_LINE:]
        self._scan(lines)
        if self._size > self._limit:
            self._note_warnings(lines)

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped} bytes left out]\n".encode() if dropped else b""
        if dropped:
            ends = self._head + b"\n" + self._tail
            gap += b"".join(line + b"\n" for line in self._warnings.values() if line not in ends)
        return (self._head + gap + self._tail).decode("utf-8", "replace")

    def report(self) -> Dict[str, Any]:
        self._scan(self._line)
        return {"text": self.text(), "truncated": self._size > 2 * self._limit, "metrics": self._metrics}

    def _note_warnings(self, lines: bytes) -> None:
        if len(self._warnings) < self._most_warnings and _WARNING.search(lines):
            for line in filter(_WARNING.search, lines.splitlines()):
                if len(self._warnings) < self._most_warnings:
                    # One that is repeated with a step or a time must not crowd out the others.
                    self._warnings.setdefault(re.sub(rb"\d+", b"", line[:_WARNING_BYTES]), line[:_WARNING_BYTES])

    def _scan(self, lines: bytes) -> None:
        if b"=" not in lines:
            return
        for name, value in _METRIC.findall(re.sub(rb"\x1b\[[0-9;]*m", b"", lines)):
            if not value:  # A loss that diverged must not keep its last finite value.
                self._metrics.pop(name.decode(), None)
            elif len(self._metrics) < _METRICS or name.decode() in self._metrics:
                self._metrics[name.decode()] = float(value)
