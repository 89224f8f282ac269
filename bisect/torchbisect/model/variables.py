"""The environment variables that bisect reads, each declared once. The manual's reference is made from this list."""

import os
from typing import NamedTuple


class Variable(NamedTuple):
    """One of bisect's own environment variables."""

    name: str
    help: str

    def read(self) -> str:
        """Return its value in this process, which is empty if it is not set."""
        return os.environ.get(self.name, "")


CACHE = Variable("BISECT_CACHE", "The folder of the store. Default: `bisect` in your cache folder, `~/.cache/bisect`.")
CACHE_LIMIT = Variable("BISECT_CACHE_LIMIT", "The most that the store may hold, such as `45GB`.")
PYTORCH_INDEX = Variable("BISECT_PYTORCH_INDEX", "The root of a mirror of PyTorch's own indexes.")

OWN_VARIABLES = (CACHE, CACHE_LIMIT, PYTORCH_INDEX)
