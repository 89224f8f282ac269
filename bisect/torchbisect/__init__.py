"""Find the change of environment that broke a PyTorch script.

What this module exports is the public API. The other modules may change between releases.
"""

import importlib
import sysconfig
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchbisect.api.analyze import analyze
    from torchbisect.api.answer import Answer
    from torchbisect.api.matrix import matrix
    from torchbisect.api.publish import publish
    from torchbisect.api.run import run
    from torchbisect.api.table import table
    from torchbisect.model.errors import BisectError, InputError, MachineryError
    from torchbisect.model.progress import Progress
    from torchbisect.reports.tables.result import MatrixResult
    from torchbisect.reports.tables.table import Table

__all__ = [
    "Answer",
    "BisectError",
    "InputError",
    "MachineryError",
    "MatrixResult",
    "Progress",
    "Table",
    "analyze",
    "matrix",
    "publish",
    "run",
    "table",
]

_HOMES = {
    "Answer": "api.answer",
    "BisectError": "model.errors",
    "InputError": "model.errors",
    "MachineryError": "model.errors",
    "MatrixResult": "reports.tables.result",
    "Progress": "model.progress",
    "Table": "reports.tables.table",
}

# Python 3.11 fills these on first use without a lock, and a second thread then reads None. uv, packaging and zoneinfo
# all ask for them, from whichever thread comes first.
sysconfig.get_config_vars()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `bisect --help` need not wait for pandas."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, f'api.{name}')}"), name)
