"""Writes report.md, and a build context for each side of the boundary."""

import copy
import functools
import operator
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as replace_fields

from torchbisect.catalog.sources import is_built
from torchbisect.investigation.answer.statement import Statement
from torchbisect.model.combination import ENV_PREFIX
from torchbisect.model.errors import MachineryError
from torchbisect.model.lock import Lock, Package
from torchbisect.model.options import nearby
from torchbisect.readers.specs import SPEC_FILE
from torchbisect.reports.answer.markdown import render_markdown
from torchbisect.reports.scrub import scrub_command, scrubber
from torchbisect.runtimes.docker.baking.context import write_context

_LONGEST_SPEC = 120
_SPEC = f"bad{SPEC_FILE}"
_FILES = {"patch": "patch.py", "reproducer": "minimal.py"}
_OURS = (b"# Makes ", b"# Passes on ", b"torch=")


def clear_report(folder: Path) -> None:
    """Remove what an earlier answer left. Files that the user put beside it stay."""
    try:
        (folder / "report.md").unlink(missing_ok=True)
        for file in (folder / name for name in (_SPEC, *_FILES.values())):
            if file.is_file() and file.read_bytes().startswith(_OURS):
                file.unlink()
        for context in (folder / "images" / "good", folder / "images" / "bad"):
            dockerfile = context / "Dockerfile"
            if dockerfile.is_file() and dockerfile.read_bytes().startswith(b"# Written by bisect"):
                for part in ("lock", "local"):
                    shutil.rmtree(context / part, ignore_errors=True)
                (context / "install-conda.sh").unlink(missing_ok=True)
                if [*context.iterdir()] == [dockerfile]:
                    shutil.rmtree(context)
                else:
                    # The mark lets a later answer write here again.
                    dockerfile.write_text("# Written by bisect. The last answer has no such side.\n", encoding="utf-8")
    except OSError as error:
        raise MachineryError(f"Cannot remove the earlier report in {folder}: {error.strerror}.") from error
    with suppress(OSError):
        (folder / "images").rmdir()


def with_files(statement: Statement, folder: Path, *, write: bool) -> Statement:
    """The statement with the paths of the files that go with it, where they are to be written or are there already."""

    def path(name: str, content: str | bytes) -> str | None:
        with suppress(OSError, UnicodeError):
            data = content.encode() if isinstance(content, str) else content
            if write:
                (folder / name).write_bytes(data)
            if (folder / name).read_bytes() == data:
                return nearby(folder / name)
        return None

    json = copy.deepcopy(statement.json)
    paths = {}
    for file in statement.files:
        written = path(file.name, file.content)
        if written is not None:
            paths[file.name] = written
        if file.key:
            *outer_keys, last_key = file.key
            functools.reduce(operator.getitem, outer_keys, json)[last_key] = written
    statement = replace(statement, json=json, paths=paths)
    words = statement.reproduce
    if words and len(words[2]) > _LONGEST_SPEC and ENV_PREFIX not in words[2]:
        spec = path(_SPEC, words[2].replace(",", "\n") + "\n") or words[2]
        statement = replace(statement, reproduce=[*words[:2], spec, *words[3:]])
    return statement


def write_report(
    statement: Statement, folder: Path, source: str, local: Callable[[Lock], Mapping[Package, Path]] | None = None
) -> Path:
    """`local` gives the files of a lock that no index has."""
    dockerfiles = {}
    for side, lock in statement.locks.items():
        if not lock.existing:
            built = local(replace_fields(lock, packages=tuple(filter(is_built, lock.packages)))) if local else None
            scenario = statement.question.scenarios[0]
            command = ("ipython", *scenario.command) if scenario.is_notebook else scenario.command
            write_context(lock, folder / "images" / side, built, scrub_command(command, scrubber()))
            dockerfiles[side] = f"images/{side}/Dockerfile"
    report = folder / "report.md"
    try:
        report.write_text(render_markdown(statement, dockerfiles, source), encoding="utf-8")
    except OSError as error:
        raise MachineryError(f"Cannot write {report}: {error.strerror}.") from error
    return report
