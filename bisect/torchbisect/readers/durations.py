"""A length of time, such as `90`, `10m` or `1h30m`."""

import re

from torchbisect.model.errors import InputError

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s?(min|[smhd]|$)\s?", re.ASCII)


def read_seconds(text: str, what: str) -> float:
    plain = text.strip().lower()
    parts = _PART.findall(plain)
    seconds: float = sum(float(number) * _UNITS[unit] for number, unit in parts)
    # Whoever types 1h30 does not mean seconds.
    if _PART.sub("", plain) or seconds <= 0 or (len(parts) > 1 and not parts[-1][1]):
        raise InputError(f"{what} takes a length of time such as 90s, 10m or 1h30m, not {text!r}.")
    return seconds
