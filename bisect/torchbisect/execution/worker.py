"""Runs trials one after another, and keeps the latest sessions open for the trials that follow.

A lock lists the exact packages of an environment. A session is a running sandbox in one environment. A payload is what
bisect adds to a trial in order to investigate, such as a patch or a script of its own. A lean environment leaves out
torch's GPU code.
"""

import json
import platform
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from torchbisect.environments.files.slots import raise_if_cancelled
from torchbisect.environments.store.store import Store
from torchbisect.execution.executor import Assignment
from torchbisect.execution.files import FILES_FOLDER
from torchbisect.execution.waiting import waiting_variables
from torchbisect.model.digest import digest
from torchbisect.model.environment import Environment
from torchbisect.model.errors import FetchError, MachineryError
from torchbisect.model.hardware import Gpu, Hardware
from torchbisect.model.lock import Lock
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import Scenario, Switch
from torchbisect.model.trial import Observation, Payload, Trial
from torchbisect.probe.pytest_plugin import ONLY_TESTS
from torchbisect.pytorch.switches import switch
from torchbisect.runtimes.gpus import cpu_name
from torchbisect.runtimes.runtime import Runtime
from torchbisect.runtimes.session import Exchange, Session
from torchbisect.runtimes.temporary import temporary_folder
from torchbisect.runtimes.transfer import files_under

_OPEN_SESSIONS = 3
"""How many sessions one worker keeps open."""
_OPEN_LEAN_SESSIONS = 6
"""How many it keeps if all are lean, which take a tenth of the store's room. Both sides of a boundary then keep the
process that has imported torch while other releases are tried."""
_SECONDS_BEFORE_RETRIES = (1.0, 4.0)
_SECONDS_BETWEEN_POLLS = 0.05


def hardware_of(gpu: Gpu | None) -> Hardware:
    """Describe this machine's CPU and one of its GPUs.

    The GPU's index and UUID are left out, so that two GPUs of one model compare as equal.
    """
    return Hardware(cpu_name(), replace(gpu, index=0, uuid="") if gpu else None)


def _script_alone(script: str, files: Mapping[str, Path], scenario: Scenario, folder: Path) -> Scenario:
    """Copy a payload's files into an empty folder, and return a scenario that runs one of them there."""
    try:
        for name, path in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
    except OSError as error:
        raise MachineryError(f"Cannot write to {folder}: {error.strerror}.") from error
    return replace(scenario, name=script, folder=str(folder), script=script, arguments=(), files=())


@dataclass
class _OpenSession:
    """A session that a worker keeps for the next trial in the same environment."""

    session: Session
    resources: ExitStack
    """Closing them ends the session, and lets the store evict its environment."""
    has_forked: bool = False


class Worker:
    """Runs one trial at a time: builds its environment, opens a session there, and describes what happened.

    One thread runs its trials; any other may call `prepare`, `prepare_unless_stopped` and `close`.
    """

    def __init__(
        self,
        store: Store,
        runtime: Runtime,
        assignment: Assignment,
        gpu: Gpu | None,
        progress: Progress,
        unreported: dict[str, Environment] | None = None,
    ) -> None:
        """`unreported` holds, by lock id, the new environments whose build time no observation has reported yet.

        Workers share it, so that the first trial in an environment reports the build, whichever worker built it.
        """
        self._store = store
        self._runtime = runtime
        self._gpu = gpu
        self._progress = progress
        self._assignment = assignment
        self._scenarios = {scenario.id: scenario for scenario in assignment.scenarios}
        self._hardware = hardware_of(gpu)
        self._node = digest(platform.node(), store.root)[:8]
        """An anonymous name for this machine and its store."""
        self._open: dict[str, _OpenSession] = {}
        """By their locks' ids, the least recently used first."""
        self._unreported = {} if unreported is None else unreported
        self._closed = threading.Event()

    def is_warm(self, lock: Lock, *, forked: bool = False) -> bool:
        """Tell whether a session is open in the lock's environment.

        With `forked`, the session must also have a process that has imported torch, from which trials are forked.
        """
        opened = self._open.get(lock.id)
        return opened is not None and (opened.has_forked or not forked)

    def prepare(self, lock: Lock) -> None:
        """Build an environment ahead of its trial."""
        with ExitStack() as resources:
            self._use_environment(lock, resources)

    def prepare_unless_stopped(self, lock: Lock, stop: threading.Event) -> None:
        """Build an environment that may not be needed. Once `stop` is set, remove it and raise MachineryError."""
        with self._store.use(lock, lambda built: self._finish_unless_stopped(built, stop), stop) as environment:
            if environment.built:
                self._unreported[lock.id] = environment

    def _finish_unless_stopped(self, environment: Environment, stop: threading.Event) -> None:
        """Run the last step of a build, and end its sandbox once `stop` is set."""
        with ThreadPoolExecutor(1) as thread:
            finishing = thread.submit(self._runtime.finish, environment)
            while not wait([finishing], _SECONDS_BETWEEN_POLLS).done:
                if stop.is_set():
                    self._runtime.close_sessions_in(environment.lock)
        # This goes first, or the store would remember an import that was cut short as a failure of the lean form.
        raise_if_cancelled(stop)
        finishing.result()

    def run(self, trial: Trial, lock: Lock, keep: Path | None = None) -> Observation:
        """Run a trial. If `keep` names a folder, the files that the trial writes in its working folder go there.

        A MachineryError, such as a sandbox that does not start, says nothing about the trial. So the trial is tried
        twice more before the error is raised.
        """
        for pause in _SECONDS_BEFORE_RETRIES:
            try:
                return self._run(trial, lock, keep)
            except MachineryError as error:
                self._close_sessions(keep=0)
                # A download has had its own retries. The wait returns True if the worker is closed meanwhile.
                if isinstance(error, FetchError) or self._closed.wait(pause):
                    raise
        return self._run(trial, lock, keep)

    def _run(self, trial: Trial, lock: Lock, keep: Path | None) -> Observation:
        """Make one attempt at a trial, with its payload if it has one."""
        scenario = self._scenarios[trial.scenario]
        if trial.payload is None:
            return self._observe(trial, lock, scenario, keep, None)
        with temporary_folder(self._store.root / FILES_FOLDER) as folder:
            return self._run_with_payload(trial, trial.payload, lock, scenario, folder)

    def _run_with_payload(
        self, trial: Trial, payload: Payload, lock: Lock, scenario: Scenario, folder: Path
    ) -> Observation:
        """Hand a trial its files, and store those that it writes back. `folder` is scratch space for both."""
        store = self._assignment.files
        files = {name: store.require(content_hash) for name, content_hash in payload.files}
        if payload.script:
            scenario = _script_alone(payload.script, files, scenario, folder / "script")
        if payload.timeout is not None:
            scenario = replace(scenario, timeout=payload.timeout)
        exchange = Exchange(payload, files, folder / "written", trial.scenario)
        observation = self._observe(trial, lock, scenario, None, exchange)
        written = []
        for path in files_under(exchange.written):
            name = str(path.relative_to(exchange.written))
            written.append((name, store.move_in(path, private=payload.private)))
        # A payload's own script sees none of the user's files, so no edit to those files can outdate its trial.
        opened = () if payload.script else observation.opened
        return replace(observation, written=tuple(written), opened=opened)

    def _observe(
        self, trial: Trial, lock: Lock, scenario: Scenario, keep: Path | None, exchange: Exchange | None
    ) -> Observation:
        """Run a scenario once, in the lock's session, and describe what happened."""
        opened = self._session(lock)
        given = self._assignment.given  # The folder of the files that `--setup` wrote, which the trial starts with.
        if trial.payload and trial.payload.script:
            # The sandbox was started without the script's folder mounted, so the folder's files are sent in.
            given = Path(scenario.folder)
        switches = [switch(name) for name in trial.switches]
        if trial.only_tests:
            switches.append(Switch("only some tests", variables=((ONLY_TESTS, json.dumps(trial.only_tests)),)))
        started = time.monotonic()
        with self._progress.doing(f"running {scenario.name} on {' '.join((lock.label, *trial.switches))}"):
            execution = opened.session.run(
                scenario,
                switches,
                forked=trial.forked,
                # With `preload`, the process that trials are forked from runs the scenario's imports too. It could then
                # serve no other scenario.
                preload=len(self._scenarios) == 1,
                given=given,
                keep=keep,
                exchange=exchange,
            )
        if self._closed.is_set():
            raise MachineryError("The trial was cancelled.")
        if execution.parent:
            opened.has_forked = True
        attested = execution.attestation  # What the trial really loaded.
        is_script_alone = trial.payload is not None and trial.payload.script and not trial.forked
        if lock.torch and not trial.combination.packages and not is_script_alone:
            # The imported packages are logged only to check pinned ones against, and to say what a snippet needs.
            attested = replace(attested, packages=())
        build = self._unreported.pop(lock.id, None)
        return Observation(
            id=uuid.uuid4().hex[:16],
            trial=replace(trial, lean=lock.lean),
            lock=lock.id,
            outcome=execution.outcome,
            attestation=attested,
            hardware=self._hardware,
            metrics=execution.metrics,
            parent=execution.parent,
            node=self._node,
            backend=self._runtime.name,
            image=opened.session.image,
            seconds=round(max(time.monotonic() - started - execution.preparation_seconds, 0.001), 3),
            processor_seconds=round(execution.processor_seconds, 3),
            built=build is not None,
            build_seconds=round(build.build_seconds, 3) if build else 0.0,
            downloaded_bytes=build.downloaded_bytes if build else 0,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            # Each file's fingerprint is filled in when the observation is logged.
            opened=tuple((name, "") for name in execution.opened),
        )

    def _session(self, lock: Lock) -> _OpenSession:
        """Return the open session for a lock. If there is none, open one in place of the least recently used."""
        opened = self._open.pop(lock.id, None)
        if opened is None:
            # An open session keeps its environment from eviction.
            self._close_sessions(keep=self._most_sessions(lock) - 1)
            with ExitStack() as resources:
                session = self._runtime.open(
                    self._use_environment(lock, resources), self._assignment.scenarios, self._gpu
                )
                resources.callback(session.close)
                session.default_variables = waiting_variables(self._assignment, session.setting.variables)
                opened = _OpenSession(session, resources.pop_all())
        self._open[lock.id] = opened
        if self._closed.is_set():
            self._close_sessions(keep=0)
            raise MachineryError("The trial was cancelled.")
        return opened

    def _most_sessions(self, new: Lock) -> int:
        """Return how many sessions may be open, once there is one for this lock too."""
        locks = [opened.session.setting.environment.lock for opened in list(self._open.values())]
        if all(lock.lean for lock in (new, *locks)):
            return _OPEN_LEAN_SESSIONS
        return _OPEN_SESSIONS

    def _use_environment(self, lock: Lock, resources: ExitStack) -> Environment:
        """Build an environment if need be, and hold it in `resources`. The runtime fetches its image meanwhile."""
        with ThreadPoolExecutor(1) as meanwhile:
            if not self._store.has(lock):  # If this fails, the session tries again and says why.
                meanwhile.submit(self._runtime.prepare, lock, self._assignment.scenarios)
            try:
                environment = resources.enter_context(self._store.use(lock, self._runtime.finish))
            except KeyboardInterrupt:
                # Leaving the block waits for the other thread, so first stop any build that it is doing.
                self._store.cancel()
                raise
        if environment.built:
            self._unreported[lock.id] = environment
        return environment

    def _close_sessions(self, keep: int) -> None:
        """Close all but the `keep` most recently used. Another thread may be closing them too."""
        lock_ids = list(self._open)
        for lock_id in lock_ids[: max(0, len(lock_ids) - keep)]:
            opened = self._open.pop(lock_id, None)
            if opened is not None:
                opened.resources.close()

    def close(self) -> None:
        """End the worker's sessions, and with them any trial that is running. The worker runs no trial after this."""
        self._closed.set()
        self._close_sessions(keep=0)
