"""Reads a file that describes an environment, and returns its pinned versions, with notes on the other lines.

The file is a lock file, a list of packages such as `pip freeze` prints, or a bug report. This module tells which.
"""

import re
from pathlib import Path

from msgspec.structs import replace

from torchbisect.model.errors import InputError
from torchbisect.readers.environment_spec import Spec
from torchbisect.readers.listed_names import has_pips_torch, under_pips_names, under_pypi_names
from torchbisect.readers.listing import ReadFile, is_listing, quoted_entries, read_listing
from torchbisect.readers.locks.reading import LOCK_FILES, read_lock
from torchbisect.readers.locks.selection import Selection
from torchbisect.readers.report.reading import failing_lines
from torchbisect.readers.spec_builder import PIP_BUILDS, SpecBuilder

_NOT_OF_A_REPORT = re.compile(r"(?i).*\.(toml|ya?ml|json|lock|cfg|ini|py|ipynb)|pipfile|dockerfile")
"""The name of a tool's file, such as `setup.cfg`. Read as a bug report, it would give a few versions at random."""
_START_OF_SETTINGS = re.compile(
    r"""(?:#.*\n|\s)*+(?:\{\s*"|\[(?:project|build-system|tool\.[\w.-]+|\[source])]$)""", re.M
)
"""The start of JSON, of a pyproject.toml or of a Pipfile."""


def read_pins(path: Path, read: ReadFile, selection: Selection | None = None) -> Spec:
    """Read a lock, a list of packages or a report. `selection` decides what the file itself leaves open."""
    selection = selection or Selection()
    text = read(path)
    builder = SpecBuilder()
    if lock := read_lock(path, text, read, selection):
        builder.add_lock(path, lock, read, selection)
        return replace(builder.spec(), parts=tuple(lock.offered), project=lock.project, tool=lock.tool)
    has_other_format = bool(_START_OF_SETTINGS.match(text) or _NOT_OF_A_REPORT.fullmatch(path.name))
    # Rye calls a list of requirements `requirements.lock`, and an old uv writes one to `-o pylock.toml`.
    has_name_of_a_lock = path.suffix == ".lock" or path.name.startswith("pylock.")
    if (not has_other_format or has_name_of_a_lock) and is_listing(text):
        entries = read_listing(path, text, read)
        # Only a row of `conda list` has a build string, which also tells if pip installed that package.
        conda = [entry for entry in entries if entry.build and entry.build not in PIP_BUILDS]
        wheels = under_pips_names([entry for entry in entries if not entry.build or entry.build in PIP_BUILDS])
        # Beside pip's torch everything is installed as a wheel, so conda's packages need their names on PyPI.
        if conda and has_pips_torch(conda, wheels):
            conda = under_pypi_names(conda)
        builder.add_list(conda, wheels, selection)
        builder.choose_sources(conda, wheels)
        if wheels:
            builder.add_indexes_beside(path, read)
        return replace(builder.spec(), tool="conda" if conda else "pip")
    if has_other_format and text.strip():
        raise InputError(
            f"{path.name} is not a kind of file that bisect reads as an environment. Give one of "
            f"{', '.join(LOCK_FILES)} or environment.yml, or the output of `pip freeze` or `conda list`."
        )
    builder.add_report(text, quoted_entries(path.name, failing_lines(text)))
    return builder.spec()
