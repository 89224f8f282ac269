"""Copies the Python files of installed packages out of an environment, without importing any of them."""

import glob
import json
import os
import re
import sys
from typing import Dict, List

from . import hook

FILE = "sources"
_LARGEST_FILE = 4 << 20


def copy(packages: List[str]) -> None:
    """Write the packages' top-level modules, and the text of each file in them by its path under site-packages."""
    sites = [folder for folder in sys.path if folder.endswith("-packages")]
    modules = [module for package in packages for module in _modules_of(package, sites)]
    texts: Dict[str, str] = {}
    for site in sites:
        for module in modules:
            for path in _python_files(site, module):
                name = os.path.relpath(path, site)
                if name not in texts and os.path.isfile(path) and os.path.getsize(path) < _LARGEST_FILE:
                    with open(path, encoding="utf-8", errors="replace") as source:
                        texts[name] = source.read()
    with open(os.path.join(hook.exchange(), FILE), "w", encoding="utf-8") as file:
        file.write(json.dumps({"modules": modules, "texts": texts}, sort_keys=True))


def _python_files(site: str, module: str) -> List[str]:
    """List the paths at which a top-level module may have Python files: `MODULE.py`, and all under `MODULE/`."""
    paths = [os.path.join(site, module + ".py")]
    for folder, _, names in os.walk(os.path.join(site, module)):
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return paths


def _modules_of(package: str, sites: List[str]) -> List[str]:
    """Return the top-level modules of an installed package, by the paths in its wheel's RECORD."""
    paths = []
    for site in sites:
        for record in glob.glob(os.path.join(glob.escape(site), "*.dist-info", "RECORD")):
            distribution = os.path.basename(os.path.dirname(record)).partition("-")[0]
            if re.sub(r"[_.]+", "-", distribution).lower() == package:
                with open(record, encoding="utf-8", errors="replace") as file:
                    paths += [line.partition(",")[0] for line in file]
    return top_modules(package, paths)


def top_modules(package: str, paths: List[str]) -> List[str]:
    """Return the top-level modules among a package's files: the one of its own name first, and private ones last."""
    own = package.replace("-", "_")
    if package == "torch":
        return [own]  # Its wheel also holds generators of code, which no scenario runs.
    tops = {path[: -len(".py")].partition("/")[0] for path in paths if path.endswith(".py")}
    modules = [top for top in tops if top.isidentifier()]
    return sorted(modules, key=lambda name: (name != own, name.startswith("_"), name)) or [own]
