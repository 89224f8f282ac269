"""The room that the bytecode of an unpacked wheel takes in the store.

The wheel's seal cannot tell, since the bytecode comes later. Every build asks for the size of every wheel's, which is
thousands of files, so it is noted whenever some is added.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchbisect.environments.files.tree import BYTECODE, Tree

_NOTE = "size"


def bytecode_size(wheel: Path) -> int:
    """Return the bytes of the bytecode in a wheel's folder. They are measured if no note has them."""
    with suppress(OSError, ValueError):
        return int((wheel / BYTECODE / _NOTE).read_bytes())
    try:
        return Tree.read(wheel / BYTECODE).size(shared=True)
    except OSError:
        return 0


@contextmanager
def adding_bytecode(wheels: Collection[Path]) -> Iterator[None]:
    """Note the size of these wheels' bytecode after the block. One that is interrupted leaves no outdated note."""
    for wheel in wheels:
        (wheel / BYTECODE / _NOTE).unlink(missing_ok=True)
    yield
    for wheel in wheels:
        size = bytecode_size(wheel)
        (wheel / BYTECODE / _NOTE).write_text(str(size))
