"""Writes a build context that installs a lock with nothing but Docker."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchbisect.model.combination import Source
from torchbisect.model.errors import InputError
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.shipped import shipped
from torchbisect.runtimes.docker.baking.layers import PREFIX

_MARK = "# Written by bisect"


def write_context(
    lock: Lock, folder: Path, local: Mapping[Package, Path] | None = None, command: Sequence[str] = ()
) -> None:
    """Write a Dockerfile and its lists into `folder`. The files in `local` are on no index, so they are copied in."""
    if lock.existing:
        raise InputError(
            f"A Dockerfile cannot install env:{lock.existing}. `bisect build` alone copies it to an image."
        )
    try:
        _check_ours(folder)
        for part in ("lock", "local"):
            shutil.rmtree(folder / part, ignore_errors=True)
        for name, text in _files(lock, bool(local), command).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        for package, source in (local or {}).items():
            target = folder / "local" / package.subdir / package.filename
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    except OSError as error:
        raise InputError(f"The build context cannot be written to {folder}: {error.strerror}.") from error


def _check_ours(folder: Path) -> None:
    dockerfile = folder / "Dockerfile"
    if dockerfile.is_file() and dockerfile.read_bytes().startswith(_MARK.encode()):
        return
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that bisect did not write. Name a new or empty folder.")


def _files(lock: Lock, has_local: bool, command: Sequence[str]) -> dict[str, str]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    lists: dict[str, list[str]] = {}
    for package in sorted(lock.packages, key=lambda package: package.name):
        first = package.nvidia and (package.kind is Kind.WHEEL) == (lock.source is Source.PIP)
        lists.setdefault(f"{package.kind}-nvidia" if first else str(package.kind), []).append(_line(package))
    templates = Environment(
        loader=FileSystemLoader(shipped("images")),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    dockerfile = templates.get_template(f"{lock.source}.Dockerfile.j2").render(
        mark=_MARK,
        lock=lock,
        prefix=PREFIX,
        lists=lists,
        has_local=has_local,
        command=json.dumps([*command] or ["python"]),
    )
    return {
        "Dockerfile": dockerfile,
        "install-conda.sh": (shipped("images") / "install-conda.sh").read_text(encoding="utf-8"),
        **{f"lock/{name}.txt": "".join(f"{line}\n" for line in lines) for name, lines in lists.items()},
    }


def _line(package: Package) -> str:
    if package.kind is Kind.CONDA:
        return f"{package.subdir}/{package.filename}#sha256:{package.sha256}"
    return f"{package.name}=={package.version} --hash=sha256:{package.sha256}"
