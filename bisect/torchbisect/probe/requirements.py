"""Writes down what each installed package requires, without importing any of them."""

import email.parser
import glob
import json
import os
import sys
from typing import Dict, List

from . import hook

REQUIREMENTS = "requirements"
"""The name of the file that goes back to bisect's main process."""


def write() -> None:
    """Write the `Requires-Dist` lines of each package, by its name. Of two with one name, Python finds the first."""
    requirements: Dict[str, List[str]] = {}
    for site in sys.path:
        for path in glob.glob(os.path.join(glob.escape(site), "*.dist-info", "METADATA")):
            with open(path, encoding="utf-8", errors="replace") as metadata:
                fields = email.parser.HeaderParser().parse(metadata)
            requirements.setdefault(fields.get("Name", ""), fields.get_all("Requires-Dist", []))
    with open(os.path.join(hook.exchange(), REQUIREMENTS), "w", encoding="utf-8") as file:
        json.dump(requirements, file)
