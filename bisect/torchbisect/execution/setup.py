"""Runs the command of `--setup` once, and keeps the files that it writes, which every trial then starts with.

It runs at the good end: the versions that the user says work. A lean environment leaves out the GPU's code.

A fingerprint is a short text that changes when a file does, and a survey is a walk over all that the setup could read.
"""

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
from torchbisect.execution.forms import LeanChooser, note_what_lean_lacked
from torchbisect.execution.own_files import OwnFiles, write_atomically
from torchbisect.execution.reuse.fingerprints import Fingerprints, is_private
from torchbisect.execution.reuse.survey import Survey, Surveyor
from torchbisect.model.digest import digest, sha256_of
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending
from torchbisect.model.records import Locked
from torchbisect.model.scenario import FolderState, Scenario
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.transfer import files_under


class SetupWorker(Protocol):
    """A worker on this machine or on a node."""

    def run(self, trial: Trial, lock: Lock, keep: Path) -> Observation:
        """Run a trial, and put the files that it writes into `keep`."""

    def close(self) -> None:
        """End whatever is still running."""


class _SetupInputs(msgspec.Struct, frozen=True):
    """What a setup could read when it ran."""

    opened: dict[str, str]
    """The fingerprint of each file that it was seen to open."""
    folder_state: FolderState
    seconds: float
    """How long the setup ran. Checking its files for changes is given up once it takes longer than that."""

    def have_changed(self, fingerprints: Fingerprints, survey: Survey) -> bool:
        """Tell whether the setup might now write other files."""
        if any(fingerprints.of(name) != fingerprint for name, fingerprint in self.opened.items()):
            return True
        return bool(survey.change_since(self.folder_state, patience=self.seconds))


def run_setup(
    setup: Scenario,
    switches: tuple[str, ...],
    good: Locked,
    results: Path,
    make_worker: Callable[[Assignment], SetupWorker],
    store: Store,
    surveyor: Surveyor,
    *,
    lean: bool | None,
) -> tuple[Path, str]:
    """Run the setup, and return the folder of its files and their digest.

    The files of an earlier run are reused, unless something that the setup could read has changed.

    `lean` is True for `--lean`, False where the search keeps to full environments, and otherwise None. Raise InputError
    if the setup does not pass.
    """
    folder = results / f"setup-{digest(setup.id, switches, good.lock.id)}"
    inputs_file = folder.with_suffix(".json")
    earlier = _read_inputs(inputs_file)
    fingerprints = Fingerprints(setup.folder, surveyor.mounts)
    survey = surveyor.survey(Path(setup.folder), [earlier.folder_state] if earlier else [])
    own_files = OwnFiles(results, "setup")
    if folder.is_dir() and (earlier is None or earlier.have_changed(fingerprints, survey)):
        own_files.vacate(folder.name)  # Deletes its files, but moves aside any that the user edited or added.
    if not folder.is_dir():
        partial = folder.with_suffix(".partial")
        assignment = Assignment((setup,), lean_only=bool(lean))
        trial = Trial(setup.id, good.combination, switches, lean=lean is not False)
        lock = LeanChooser(store, assignment).choose(trial, good.lock)
        worker = make_worker(assignment)
        try:
            observation = None
            if lock.lean:
                observation = _try_lean(worker, trial, lock, partial, trusted=bool(lean))
            if observation is None:
                observation = _run_in_empty_folder(worker, trial, good.lock, partial)
            if observation.outcome.ending is not Ending.PASSED:
                # Only a run that skipped itself, with the status 125, has no failure to name.
                reason = signature_of(observation.outcome) or "exit 125"
                raise InputError(f"--setup failed at the good end, {good.combination.spec()}: {reason}")
            names = [fingerprints.name(name) for name, _ in observation.opened]
            opened = {name: fingerprints.of(name) for name in names if name}
            write_atomically(inputs_file, msgspec.json.encode(_SetupInputs(opened, survey.state, observation.seconds)))
            own_files.record(folder.name, _hashes(partial))
            partial.rename(folder)
        finally:
            worker.close()
            shutil.rmtree(partial, ignore_errors=True)
    return folder, digest_of_files(folder)


def digest_of_files(folder: Path) -> str:
    """Return the digest of a setup's files, which goes into the log. A private file counts by its size and time."""
    fingerprints = []
    for path in files_under(folder):
        if is_private(str(path), str(folder)):
            status = path.stat()
            fingerprint = digest(status.st_size, status.st_mtime_ns)
        else:
            fingerprint = sha256_of(path)
        fingerprints.append((str(path.relative_to(folder)), fingerprint))
    return digest(fingerprints)


def _hashes(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file below a folder, by its name there."""
    return {str(path.relative_to(folder)): sha256_of(path) for path in files_under(folder)}


def _try_lean(worker: SetupWorker, trial: Trial, lock: Lock, keep: Path, *, trusted: bool) -> Observation | None:
    """Run the setup in a lean environment, and return None if it has to run again in the full one.

    That is so if the lean one cannot be built, if the setup needed something that was left out, or if the setup failed
    at all and the lean environment is not `trusted`, which it is only with `--lean`.
    """
    with suppress(UnbuildableError):
        observation = note_what_lean_lacked(_run_in_empty_folder(worker, trial, lock, keep), lock)
        # `placeholder` now names what the setup needed and the lean environment lacks, if there was such a thing.
        if not observation.attestation.placeholder and (trusted or observation.outcome.ending is Ending.PASSED):
            return observation
    return None


def _run_in_empty_folder(worker: SetupWorker, trial: Trial, lock: Lock, keep: Path) -> Observation:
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


def _read_inputs(file: Path) -> _SetupInputs | None:
    """Return what an earlier setup could read, or None if there is no readable record of it."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=_SetupInputs)
    return None
