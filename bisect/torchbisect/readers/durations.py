"""A length of time, such as `90`, `10m` or `1h30m`."""

import re

from torchbisect.model.errors import InputError

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s?(min|[smhd]|$)\s?", re.ASCII)
"""A number and its unit. Only the last number may lack one."""


def read_seconds(text: str, what: str) -> float:
    """Read a length of time as seconds. `what` names the option in an error."""
    plain = text.strip().lower()
    parts = _PART.findall(plain)
    seconds: float = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    has_other_text = bool(_PART.sub("", plain))
    units = [unit for _, unit in parts]
    lacks_last_unit = len(units) > 1 and not units[-1]  # Whoever types 1h30 does not mean seconds.
    if has_other_text or lacks_last_unit or seconds <= 0:
        raise InputError(f"{what} takes a length of time such as 90s, 10m or 1h30m, not {text!r}.")
    return seconds
