"""`--setup`: one command at the good end, whose files every trial starts with."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from torchbisect.environments.store.store import Store
from torchbisect.evidence.failures.signature import signature_of
from torchbisect.execution.executor import Assignment
from torchbisect.execution.forms import Forms, naming_what_lacked
from torchbisect.execution.own_files import OwnFiles, write_atomically
from torchbisect.execution.reuse.fingerprints import Fingerprints
from torchbisect.model.digest import digest, sha256_of
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending
from torchbisect.model.records import Locked
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.transfer import files_under


class SetupWorker(Protocol):
    """A worker on this machine or on a node."""

    def run(self, trial: Trial, lock: Lock, keep: Path) -> Observation: ...

    def close(self) -> None: ...


def run_setup(
    setup: Scenario,
    switches: tuple[str, ...],
    good: Locked,
    results: Path,
    hire: Callable[[Assignment], SetupWorker],
    store: Store,
    *,
    lean: bool | None,
) -> tuple[Path, str]:
    """The folder of the files that it wrote, and a digest of them. It runs again only if what it opened has changed.

    `lean` is True for `--lean`, False where the search keeps to full environments, and otherwise None.
    """
    folder = results / f"setup-{digest(setup.id, switches, good.lock.id)}"
    opened = folder.with_suffix(".json")
    fingerprints = Fingerprints(setup.folder)
    own_files = OwnFiles(results, "setup")
    if folder.is_dir() and any(fingerprints.of(name) != was for name, was in _read(opened).items()):
        own_files.vacate(folder.name)
    if not folder.is_dir():
        partial = folder.with_suffix(".partial")
        assignment = Assignment((setup,), lean_only=bool(lean))
        trial = Trial(setup.id, good.combination, switches, lean=lean is not False)
        worker, lock = hire(assignment), Forms(store, assignment).choose(trial, good.lock)
        try:
            observation = _try_lean(worker, trial, lock, partial, trusted=bool(lean)) if lock.lean else None
            observation = observation or _run(worker, trial, good.lock, partial)
            if (outcome := observation.outcome).ending is not Ending.PASSED:
                reason = signature_of(outcome) or "exit 125"
                raise InputError(f"--setup failed at the good end, {good.combination.spec()}: {reason}")
            names = filter(None, (fingerprints.name(name) for name, _ in observation.opened))
            write_atomically(opened, msgspec.json.encode({name: fingerprints.of(name) for name in names}))
            own_files.record(folder.name, _hashes(partial))
            partial.rename(folder)
        finally:
            worker.close()
            shutil.rmtree(partial, ignore_errors=True)
    return folder, digest(list(_hashes(folder).items()))


def _hashes(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file below a folder, by its name there."""
    return {str(path.relative_to(folder)): sha256_of(path) for path in files_under(folder)}


def _try_lean(worker: SetupWorker, trial: Trial, lock: Lock, keep: Path, *, trusted: bool) -> Observation | None:
    """None if it takes the full environment to tell."""
    with suppress(UnbuildableError):
        observation = naming_what_lacked(_run(worker, trial, lock, keep), lock)
        if not observation.attestation.placeholder and (trusted or observation.outcome.ending is Ending.PASSED):
            return observation
    return None


def _run(worker: SetupWorker, trial: Trial, lock: Lock, keep: Path) -> Observation:
    shutil.rmtree(keep, ignore_errors=True)
    keep.mkdir()
    return worker.run(trial, lock, keep)


def forget_setups(results: Path) -> None:
    """Remove the files that earlier setups wrote. One that the user edited or added is moved aside."""
    own_files = OwnFiles(results, "setup")
    for folder in results.glob("setup-*"):
        if re.fullmatch(r"setup-[0-9a-f]{16}", folder.name):
            own_files.vacate(folder.name)
            folder.with_suffix(".json").unlink(missing_ok=True)


def _read(opened: Path) -> dict[str, str]:
    """The files that a setup opened, with their fingerprints then."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(opened.read_bytes(), type=dict[str, str])
    return {}
