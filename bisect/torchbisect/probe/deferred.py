"""Checks that the torch which a fork inherits is the one that its own `import torch` would have given.

torch and numpy read variables such as `OMP_NUM_THREADS` while they are imported. A script, a `conftest.py` or a
package may set one first, and a fork would then miss it. So a fork starts with both taken out of `sys.modules`. Its
first import of either puts them back, if the variables and the package's file are still the parent's. If not, the fork
ends, and bisect's main process runs the trial again in a fresh process.

A fork is a trial whose process was forked from a parent that had already imported torch, to save the import.
"""

import ctypes
import importlib.machinery
import os
import sys
from typing import Any, Dict, Iterable, Optional, Set

from . import hook, late, records

PACKAGES = ("torch", "numpy")
UNFAITHFUL = "unfaithful"
"""The name of the file that a fork creates when it ends because it would not behave as a fresh process does."""


class DeferredImports:
    """A finder and loader that gives a fork its parent's modules at the moment when it imports them."""

    def __init__(self, packages: Iterable[str]) -> None:
        """Hide those of `packages` that are loaded, with their submodules."""
        self._packages = [package for package in packages if package in sys.modules]
        names = [name for name in sys.modules if name.partition(".")[0] in self._packages]
        self._hidden: Dict[str, Any] = {name: sys.modules.pop(name) for name in names}
        self._variables = variables()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        """Describe a hidden package as Python would find it now, but with this as its loader."""
        if name not in self._packages:
            return None
        spec = self._ask_other_finders(name)
        if spec is None or spec.origin != self._hidden[name].__file__:
            # A fresh process would find another copy of the package, or none.
            give_up()
        else:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def _ask_other_finders(self, name: str) -> Optional[importlib.machinery.ModuleSpec]:
        # Skip bisect's own finders: they find nothing themselves, and would call this finder again.
        for finder in sys.meta_path:
            if hasattr(finder, "find_spec") and not type(finder).__module__.startswith(f"{__package__}."):
                spec = finder.find_spec(name, None)
                if spec is not None:
                    return spec
        return None

    def create_module(self, spec: Any) -> None:
        """Leave it to Python to make the module, which `exec_module` then replaces."""

    def exec_module(self, module: Any) -> None:
        """Complete the import. Python returns whatever `sys.modules` holds afterwards."""
        if variables() != self._variables:
            give_up()
        # torch imports numpy, but numpy leaves torch to be checked later.
        self.restore(["numpy"] if module.__name__ == "numpy" else PACKAGES)

    def restore(self, packages: Iterable[str] = PACKAGES) -> None:
        """Put these packages back into `sys.modules`."""
        self._packages = [package for package in self._packages if package not in packages]
        for name in list(self._hidden):
            if name.partition(".")[0] not in self._packages:
                sys.modules[name] = self._hidden.pop(name)


def variables() -> Set[bytes]:
    """Return each `NAME=value` as C code sees it. `os.environ` misses what `putenv` has set."""
    environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    if not environ:
        return set()
    found = set()
    index = 0
    while environ[index]:  # The array ends with a null pointer.
        if not environ[index].startswith(late.HARMLESS_VARIABLES):
            found.add(environ[index])
        index += 1
    return found


def give_up() -> None:
    """End this fork, and leave the file which says that the trial must run in a fresh process."""
    os.close(os.open(os.path.join(records.FOLDER, UNFAITHFUL), os.O_WRONLY | os.O_CREAT, 0o600))
    hook.exit_now(1)
