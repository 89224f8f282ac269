"""The user's files on their way to a node."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from torchbisect.execution.executor import Assignment
from torchbisect.execution.files import FileStore, open_files
from torchbisect.model.errors import InputError
from torchbisect.readers.requirements import split_checkout
from torchbisect.runtimes.temporary import temporary_folder
from torchbisect.runtimes.transfer import files_under, project_to_send
from torchbisect.runtimes.visible_files import is_withheld


@dataclass(frozen=True)
class File:
    name: str
    """Relative to the folder that it was read under."""
    data: bytes
    executable: bool


@dataclass(frozen=True)
class Parcel:
    """Its files are named by their whole paths, so that a scenario inside a checkout is still inside it on arrival."""

    assignment: Assignment
    checkout: str | None
    files: tuple[File, ...]


def pack(assignment: Assignment, checkout: str | None, mounts: Sequence[str] = ()) -> Parcel:
    """Read the files that a node needs. Credential files stay here, unless one of the `mounts` names them."""
    given = assignment.given and assignment.given.resolve()
    paths = []
    for scenario in assignment.scenarios:
        folder = Path(scenario.folder)
        paths += [folder / name for name in scenario.files if not is_withheld(folder / name, folder, mounts)]
    paths += files_under(given) if given else ()
    paths += project_to_send(split_checkout(checkout)[0], mounts) if checkout else ()
    try:
        files = tuple(read_file(path, Path("/")) for path in dict.fromkeys(paths))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    return Parcel(replace(assignment, given=given, files=FileStore()), checkout, files)


@contextmanager
def unpacked(parcel: Parcel, store: Path) -> Iterator[tuple[Assignment, str | None]]:
    """The assignment and the checkout, with their paths on this node.

    They lie in the store, which is the one place that the node's Docker engine is known to see.
    """
    with temporary_folder(store / "parcels") as root, open_files(None, store) as files:

        def here(path: str | Path) -> Path:
            return root / Path(path).relative_to("/")

        sent = parcel.assignment
        scenarios = tuple(structs.replace(one, folder=str(here(one.folder))) for one in sent.scenarios)
        given = sent.given and here(sent.given)
        for folder in [*(Path(one.folder) for one in scenarios), *filter(None, [given])]:
            folder.mkdir(parents=True, exist_ok=True)
        write_files(parcel.files, root)
        yield (
            replace(sent, scenarios=scenarios, given=given, files=files),
            parcel.checkout and str(here(parcel.checkout)),
        )


def read_file(path: Path, root: Path) -> File:
    return File(str(path.relative_to(root)), path.read_bytes(), bool(path.stat().st_mode & 0o100))


def write_files(files: tuple[File, ...], root: Path) -> None:
    for file in files:
        path = root / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)
    # A container's user is not the node's, whatever the node's umask.
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)
