"""The one pattern for a login in an address."""

import re

LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
"""The `ada:hunter2@` of `https://ada:hunter2@host/`, or a token in the user's place. `ssh://git@host` has no secret."""


def without_login(text: str) -> str:
    """Return the text with the login taken out of each address in it."""
    return LOGIN.sub("", text)
