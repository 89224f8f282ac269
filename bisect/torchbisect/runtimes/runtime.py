"""The base class of the backends, such as Docker, which run trials.

A session is one sandbox in which a supervisor, bisect's process inside it, runs trials in turn. A scenario is the
user's script or command. A lock lists an environment's exact packages; a lean one has placeholders for NVIDIA's
libraries. Environments lie in the store, bisect's cache folder. To finish an environment is to run the steps of its
install that execute packages' own code, which must happen in a sandbox too.

An `env:PATH` is the user's own environment, whose path is in `lock.existing`. `sandbox` has the user's options for the
sandbox, such as `--mount` and `--network`.
"""

import ast
import os
import re
import shutil
import subprocess
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchbisect.environments.files.linking import site_packages
from torchbisect.environments.resolving.checkout import folders_to_install
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.shared_bytecode import TORCH, SharedBytecode
from torchbisect.environments.store.store import Store
from torchbisect.model.digest import digest, sha256_of
from torchbisect.model.environment import Environment
from torchbisect.model.errors import InputError, MachineryError, UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock
from torchbisect.model.options import Sandbox
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import NOTEBOOK, Scenario, Switch
from torchbisect.model.target import GLIBC, sysroot
from torchbisect.pytorch.lean.proof import FAILED_PROOF, PROOF_ATTEMPTS, TRAINING_STEP
from torchbisect.readers.requirements import split_checkout
from torchbisect.readers.script.traits import builds_native_code, compiles
from torchbisect.runtimes.compiling import compile_wanted
from torchbisect.runtimes.limits import Limits
from torchbisect.runtimes.paths import Layout, Setting
from torchbisect.runtimes.replies import LateImport, Report, plain
from torchbisect.runtimes.session import RUN_NOTEBOOK, Session
from torchbisect.runtimes.temporary import temporary_folder
from torchbisect.runtimes.visible_files import hidden_paths

# GCC 12 builds every torch's generated code, and needs no libstdc++ newer than an environment of 2022 has.
_COMPILER = ("gxx=12", "gcc=12", sysroot(GLIBC))
_SECONDS_TO_FINISH = 900.0
_SECONDS_TO_END = 30
_LAST_WORDS_BYTES = 2000
"""How much is kept of the end of a supervisor's standard error, to say why it ended."""
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
# Imports torch and the modules that the supervisor uses, so that their bytecode is written once for all sessions.
# Garbage collection is turned off because it would only slow the imports.
_FIRST_IMPORT = """\
import gc; gc.disable()
import array, ctypes, json, os, resource, select, signal, socket, threading, traceback, typing{torch}
getattr(gc, "freeze", int)()
"""
_EXIT_AT_ONCE = "os._exit(0)"
"""Skips the exit handlers. After a backward pass, torch 1.7.1 now and then hangs in its engine's destructor."""
_INTERACTIVE_SHELL = ("sh", "-c", "exec $(command -v bash || echo sh)")

SANDBOX_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo"}
"""What trials get in every sandbox. Gloo would look for an interface by the host's name."""


class UnavailableError(MachineryError):
    """A backend does not work on this machine. The message says why, and what would mend that."""


@dataclass(frozen=True)
class Equipment:
    """What every runtime is made from."""

    sandbox: Sandbox
    store: Store
    resolver: Resolver
    progress: Progress
    checkout: str | None = None
    """The user's project, as `--with .[test]` names it."""


@dataclass(frozen=True)
class SessionAccess:
    """What a session may reach besides its environment."""

    folders: tuple[Path, ...] = ()
    """The folders of the scenarios that the session will run."""
    gpu: Gpu | None = None
    compiler: Path | None = None
    finishing: bool = False
    """Whether it only finishes or checks an environment. It then gets nothing of the user's, and no network."""
    writable: tuple[Path, ...] = ()
    """The parts of the environment that are being finished."""
    models: Path | None = None
    """Where models are downloaded to. No other session sees it."""
    bare: bool = False
    """Whether the user's checkout is left out."""
    interactive: bool = False
    """Whether it is for `bisect shell`."""


class Runtime(ABC):
    """One backend, as one command uses it: it finishes environments, and opens sessions in them. Threads may share it.

    A subclass says how a session's supervisor is started, and how a shell gets into a session.
    """

    name: str
    """Its key in `RUNTIMES`."""
    limits: Limits | None = None
    """What each session may take, if that is enforced."""

    def __init__(self, equipment: Equipment) -> None:
        self._sandbox = equipment.sandbox
        self._store = equipment.store
        self._resolver = equipment.resolver
        self._progress = equipment.progress
        self._checkout: Path | None = None
        self._project_folders: tuple[str, ...] = (".",)
        if equipment.checkout:
            project, _extras = split_checkout(equipment.checkout)
            self._checkout = project.resolve()
            self._project_folders = folders_to_install(equipment.checkout)
        self._always_compiles = self._sandbox.compiler or bool(self._checkout and builds_native_code(self._checkout))
        self._sessions: list[Session] = []
        self._held = ExitStack()
        """Keeps the store from evicting the tools that sessions use, such as the compiler."""
        self._compiler: Path | None = None
        self._hidden_by_folders: dict[tuple[Path, ...], tuple[Path, ...]] = {}
        self._late_imports: dict[str, dict[str, tuple[LateImport, ...]]] = {}
        """By the lock's id, and then the scenario's."""
        self._guard = threading.Lock()
        self._fetching = threading.Lock()

    @property
    @abstractmethod
    def description(self) -> str:
        """Name what runs the trials, as in `Docker 28.5.2`."""

    @property
    def announcement(self) -> str:
        """Tell the user where trials run, and what is not bounded there."""
        if self.limits is None:
            return f"Running in {self.description}. It cannot limit memory or processes."
        return f"Running in {self.description}."

    def prove(self) -> None:  # noqa: B027
        """Raise MachineryError unless a program runs in this backend.

        By default this does nothing, since most backends check that in their constructor.
        """

    @abstractmethod
    def describe_passthrough(self, environment: Environment, gpu: Gpu) -> str:
        """Prove that a session in this environment can use the GPU, and say by which way it gets it."""

    @abstractmethod
    def _start(self, environment: Environment, access: SessionAccess) -> Session:
        """Return a session whose supervisor has been started, and not yet greeted."""

    @abstractmethod
    def _enter(
        self, session: Session, access: SessionAccess, command: Sequence[str], variables: Mapping[str, str]
    ) -> int:
        """Run a command in the session's working folder, on this process's streams. Return its exit status."""

    @abstractmethod
    def _uses_host_tools(self, lock: Lock) -> bool:
        """Tell whether this lock's trials see the host's programs, such as its compiler."""

    def prepare(self, lock: Lock, scenarios: Sequence[Scenario]) -> None:
        """Get what a session will need besides its environment, while that is being built."""
        self._compiler_for(lock, needed=any(scenario.compiles for scenario in scenarios))

    def finish(self, environment: Environment) -> None:
        """Do the part of an install that runs packages' own code: link scripts and the first import."""
        link_scripts = sorted((environment.prefix / "bin").glob(".*-post-link.sh"))
        if link_scripts:
            self._run_link_scripts(environment, link_scripts)
        shared = SharedBytecode(self._store.root, environment)
        compile_wanted(self._store, shared, self.finish, self._succeeds)
        offered = shared.offered()
        proof = proof_name(environment) if environment.lock.lean else ""
        lacks_bytecode = _lacks_bytecode(environment) and all(module.name != TORCH for module in offered)
        # For a lean environment the import also proves that it works, unless one with the same torch has shown that.
        imports = lacks_bytecode or bool(proof and not shared.is_proven(proof))
        for module in offered:
            module.give(writable=imports)
        if imports:
            self._import_first(environment)
            shared.want_the_environments_own()
            if proof:
                shared.note_proven(proof)

    def open(self, environment: Environment, scenarios: Sequence[Scenario], gpu: Gpu | None) -> Session:
        """Start a session that can run these scenarios. It ends with this runtime, unless it is closed before."""
        folders = tuple(dict.fromkeys(Path(scenario.folder) for scenario in scenarios))
        compiler = self._compiler_for(environment.lock, needed=any(scenario.compiles for scenario in scenarios))
        self._share_bytecode(environment)
        session = self._open(environment, SessionAccess(folders, gpu, compiler))
        session.on_compiled = SharedBytecode(self._store.root, environment).want
        return session

    def shell(
        self,
        environment: Environment,
        folder: Path,
        command: Sequence[str],
        gpu: Gpu | None,
        switches: Sequence[Switch] = (),
        given: Path | None = None,
    ) -> int:
        """Run a command, or a shell if it is empty, on this process's own streams. Return its exit status.

        It sees the files of `folder`, and those of the folder `given` in place of any of the same name. `switches` are
        run-time settings to apply, such as turning cuDNN off.
        """
        folder = folder.resolve()
        named_files = _named_files(folder, command)
        needs_compiler = self._always_compiles or command_compiles(folder, command)
        compiler = self._compiler_for(environment.lock, needed=needs_compiler)
        access = SessionAccess((folder,), gpu, compiler, interactive=True)
        with closing(self._open(environment, access)) as session:
            if failed := session.install_checkout():
                output = plain(failed.stderr.text).strip()
                raise InputError(f"{self._checkout} could not be installed: {failed.build_error}\n{output}")
            scripts = [name for name in named_files if name.endswith(".py")]
            script = scripts[0] if scripts else None
            # This nameless scenario only tells the session which files to send.
            session.lay_out(folder, Scenario("", "", str(folder), script, files=tuple(named_files)), given)
            if not command:
                command = _INTERACTIVE_SHELL
            elif command[0].endswith(NOTEBOOK):
                command = ["python", *RUN_NOTEBOOK, *command]
            access = replace(access, models=session.setting.models)
            return self._enter(session, access, command, session.variables(switches))

    def build(
        self, environment: Environment, archive: Path, variables: Mapping[str, str], keep: Path, *, compiles: bool
    ) -> Report:
        """Build a wheel of a source archive into `keep`, in a session that has none of the user's project."""
        access = SessionAccess(compiler=self._compiler_for(environment.lock, needed=compiles), bare=True)
        with closing(self._open(environment, access)) as session:
            return session.build(archive, variables, keep)

    def close_sessions_in(self, lock: Lock) -> None:
        """End the sessions in one environment, such as the one in which `finish` imports torch."""
        with self._guard:
            sessions = [session for session in self._sessions if session.setting.environment.lock == lock]
        for session in sessions:
            session.close()

    def close(self) -> None:
        """End every session, and let the store evict the tools that they used."""
        with self._guard:
            sessions = self._sessions
            self._sessions = []
        for session in sessions:
            session.close()
        self._held.close()
        self._compiler = None

    def _open(self, environment: Environment, access: SessionAccess) -> Session:
        """Start a session, wait until its supervisor is ready, and remember it so that `close` ends it."""
        with ExitStack() as resources:
            models = self._models_folder(access, resources)
            session = self._start(environment, replace(access, models=models))
            session.resources.push(resources.pop_all())
        with self._guard:
            self._sessions = [other for other in self._sessions if not other.closed]
            self._sessions.append(session)
        session.greet()
        return session

    def _run_link_scripts(self, environment: Environment, scripts: Sequence[Path]) -> None:
        """Run the scripts with which conda packages finish their own installation."""
        versions = {package.name: package.version for package in environment.lock.packages}
        with closing(self._open(environment, SessionAccess(finishing=True, writable=(environment.prefix,)))) as session:
            session.lay_out(None)
            for script in scripts:
                name = script.name.removeprefix(".").removesuffix("-post-link.sh")
                variables = session.variables()
                variables.update(PREFIX=str(environment.prefix), PKG_NAME=name, PKG_VERSION=versions.get(name, ""))
                report = session.execute(["bash", str(script)], variables, _SECONDS_TO_FINISH)
                _require_success(report, f"The link script of conda's {name} failed", "link-script")

    def _import_first(self, environment: Environment) -> None:
        """Import torch once, which compiles its bytecode. A lean environment must also pass a training step.

        In a full environment, an import that fails is left for the first trial to record.
        """
        lock = environment.lock
        code = first_import_code(lock)
        # The store remembers a lean environment's failure, so that must not be a fluke.
        attempts = PROOF_ATTEMPTS if lock.lean else 1
        with closing(
            self._open(environment, SessionAccess(finishing=True, writable=(environment.bytecode,)))
        ) as session:
            session.lay_out(None)
            variables = session.variables() | {"PYTHONPYCACHEPREFIX": str(environment.bytecode)}
            for hook in ("PYTHONPATH", "PYTHONUSERBASE"):  # These would load bisect's own hooks into the process.
                del variables[hook]
            for _ in range(attempts):
                report = session.execute([str(environment.python), "-c", code], variables, _SECONDS_TO_FINISH)
                if report.exit_code == 0 or report.timed_out:
                    break
        if lock.lean:
            _require_success(report, f"The lean form of torch {lock.torch} failed its proof", FAILED_PROOF)

    def _share_bytecode(self, environment: Environment) -> None:
        """Give a built environment the bytecode of the modules that other sandboxes have had to compile since."""
        shared = SharedBytecode(self._store.root, environment)
        compile_wanted(self._store, shared, self.finish, self._succeeds)
        if offered := shared.offered():
            with suppress(OSError), self._store.adding_to(environment.lock) as is_finished:
                if is_finished:
                    for module in offered:
                        module.give(writable=False)

    def _succeeds(self, environment: Environment, command: Sequence[str], writable: Path) -> bool:
        """Run a command in a sandbox that has nothing of the user's, and tell whether it succeeded."""
        with closing(self._open(environment, SessionAccess(finishing=True, writable=(writable,)))) as session:
            session.lay_out(None)
            return session.execute(command, session.variables(), _SECONDS_TO_FINISH).exit_code == 0

    def _compiler_for(self, lock: Lock, *, needed: bool) -> Path | None:
        """Return the prefix of conda-forge's compiler, unless none is needed or the host's will do.

        One prefix serves every environment, and is held until the runtime closes.
        """
        if not needed:
            return None
        # An `env:PATH` is tested with the host's system as it is. Any other takes the host's compiler only if there is
        # one.
        if self._uses_host_tools(lock) and (lock.existing or shutil.which("g++")):
            return None
        with self._fetching:
            if self._compiler is None:
                tools = self._resolver.tools(_COMPILER)
                if not self._store.has(tools):
                    self._progress.say("The scenario needs a C++ compiler. Fetching one, once: about 1 GB on disk.")
                self._compiler = self._held.enter_context(self._store.use(tools, None)).prefix
            return self._compiler

    def _setting(self, environment: Environment, access: SessionAccess, root: Path, own: Mapping[str, str]) -> Setting:
        """Describe a session whose files lie under `root`. `own` has the variables that the backend adds."""
        return Setting(
            environment=environment,
            layout=Layout(root, access.folders, self._sandbox.mount),
            variables={**own, **self._variables(access)},
            tools=(access.compiler / "bin",) if access.compiler else (),
            checkout=None if access.finishing or access.bare else self._checkout,
            project_folders=self._project_folders,
            models=access.models,
            mounts=tuple(map(Path, self._sandbox.mount)),
            hidden=self._hidden_paths(access),
            late_imports=self._late_imports.setdefault(environment.lock.id, {}),
        )

    def _variables(self, access: SessionAccess) -> dict[str, str]:
        """Return the variables that do not depend on the backend, with the user's own last."""
        if access.finishing:
            return {}
        variables = {}
        if access.compiler:
            variables["CC"] = str(access.compiler / "bin" / "gcc")
            variables["CXX"] = str(access.compiler / "bin" / "g++")
        if access.models:
            variables["HF_HOME"] = str(access.models / "huggingface")
            variables["TORCH_HOME"] = str(access.models / "torch")
        # `environment` has the variables that the user gave for trials.
        return variables | dict(self._sandbox.environment)

    def _hidden_paths(self, access: SessionAccess) -> tuple[Path, ...]:
        """List the credential files and folders that a session must not see. They are sought once."""
        if access.finishing:
            return ()
        # What lies in the store was sent to this cluster node by bisect's main process, which has already left out the
        # credentials.
        folders = tuple(folder for folder in access.folders if not folder.is_relative_to(self._store.root))
        if folders not in self._hidden_by_folders:
            self._hidden_by_folders[folders] = hidden_paths(folders, self._sandbox.mount)
        return tuple(path for path in self._hidden_by_folders[folders] if os.path.exists(path))

    def _models_folder(self, access: SessionAccess, resources: ExitStack) -> Path | None:
        """Make a folder for the models that one session downloads, if it has the network.

        Not even a download is shared: an environment that cannot fetch a model would pass with another's copy.
        """
        if access.finishing or not self._sandbox.network:
            return None
        area = self._store.root / "models"
        try:
            models = resources.enter_context(temporary_folder(area))
            models.mkdir()
        except OSError as error:
            raise MachineryError(f"{area} cannot be written: {error.strerror}.") from error
        return models


def end_supervisor(supervisor: "subprocess.Popen[bytes]") -> str:
    """Wait for a child whose input was closed, and kill it if it stays. Return the end of its standard error."""
    try:
        _, errors = supervisor.communicate(timeout=_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        supervisor.kill()
        supervisor.wait()
        return ""
    return errors[-_LAST_WORDS_BYTES:].decode(errors="replace")


def command_compiles(folder: Path, command: Sequence[str]) -> bool:
    """Tell whether the Python in a command, run in `folder`, will need a C++ compiler."""
    return compiles(_python_in(command, _named_files(folder, command)))


def _lacks_bytecode(environment: Environment) -> bool:
    """Tell whether a first import would add bytecode, which the store may have copied from a sibling already."""
    lock = environment.lock
    # Before 3.8, bytecode can only lie beside the sources, which stay read-only.
    if not lock.python or lock.python.startswith(("3.6", "3.7")):
        return False
    if lock.existing:
        return True
    # The bytecode folder repeats the sources' whole paths, as PYTHONPYCACHEPREFIX lays them out.
    mirror = environment.bytecode / environment.prefix.relative_to("/")
    module = "site-packages/torch/__init__" if lock.torch else "typing"
    return not any(mirror.glob(f"lib/python*/{module}.*.pyc"))


def _require_success(report: Report, failure: str, rule: str) -> None:
    """Raise an error unless a step of finishing an environment succeeded.

    A lack of time, memory or disk is a MachineryError, as another attempt may succeed. Any other failure is an
    UnbuildableError, which marks the environment as impossible to build, with `rule` as the reason's id.
    """
    if report.exit_code == 0:
        return
    reason = plain(report.stderr.text).strip().rpartition("\n")[2] or "it gave no reason"
    if report.timed_out or report.out_of_memory or _NO_ROOM.search(report.stderr.text):
        raise MachineryError(f"{failure}: {reason}. It ran out of time, memory or disk. The same command resumes.")
    raise UnbuildableError(f"{failure}: {reason}", rule)


def _named_files(folder: Path, command: Sequence[str]) -> dict[str, Path]:
    """Map each word of a command that names a file inside `folder` to that file."""
    return {word: folder / word for word in command if _is_file_inside(folder, word)}


def _is_file_inside(folder: Path, word: str) -> bool:
    return not os.path.isabs(word) and ".." not in Path(word).parts and os.path.isfile(folder / word)


def _python_in(command: Sequence[str], named_files: Mapping[str, Path]) -> Iterator[ast.Module]:
    """Parse the Python in a command: its scripts, and the text after `-c`."""
    for word in command:
        with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            if word in named_files and word.endswith(".py"):
                yield ast.parse(named_files[word].read_bytes())
            else:
                yield ast.parse(word)


def proof_name(environment: Environment) -> str:
    """Name the proof of a lean environment by all that it rests on, besides torch's wheel and Python.

    That is NVIDIA's packages, the placeholders and the check itself. Other packages are the same in the full form.
    """
    lock = environment.lock
    libraries = (site_packages(environment.prefix, lock.python) / "torch" / "lib").glob("*")
    # A file with one name is not linked to a wheel.
    placeholders = {path.name: sha256_of(path) for path in libraries if path.is_file() and path.stat().st_nlink == 1}
    nvidia = [package for package in lock.packages if package.nvidia]
    return f"proven-{digest(nvidia, placeholders, lock.members, first_import_code(lock))}"


def first_import_code(lock: Lock) -> str:
    """Return the Python that finishes an environment: the first import, and for a lean one a training step."""
    code = _FIRST_IMPORT.format(torch=", torch" if lock.torch else "")
    if lock.lean:
        code += TRAINING_STEP
    return code + _EXIT_AT_ONCE
