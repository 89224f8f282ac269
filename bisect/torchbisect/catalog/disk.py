"""What to say when the store's disk is full, whichever part finds it so."""

from pathlib import Path

from torchbisect.model.errors import MachineryError


def disk_full(store: Path) -> MachineryError:
    return MachineryError(
        f"The disk of {store} is full. Free some space (`bisect cache prune`), "
        "or set BISECT_CACHE to a folder on another disk."
    )
