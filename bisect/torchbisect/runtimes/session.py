"""Runs trials in one sandbox, by sending requests to its supervisor over a socket (the wire).

The supervisor is bisect's process inside the sandbox, and is part of the probe, the code that bisect sends there. A
scenario is the user's script or command. A switch is a setting to try, given as variables or a line of code. A payload
is what bisect adds to a trial in order to examine it: files, variables, or a command around the scenario. A lean
environment leaves out torch's GPU code.

The `layout` has the paths of the session's folders. The checkout is the user's project, which is installed from a copy.
`lock.existing` is the path of an environment that is the user's own.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from torchbisect.environments.files.linking import site_packages
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.outcome import Attestation, Ending, Execution, Outcome
from torchbisect.model.scenario import Scenario, Switch
from torchbisect.model.trial import EXCHANGE_FOLDER, Payload
from torchbisect.model.versions import minor, parsed
from torchbisect.probe.hook import AFTER, COPY_ON_WRITE, PATCH, SWITCHES
from torchbisect.probe.touching import LEAN
from torchbisect.readers.script.leading import Import
from torchbisect.runtimes import landlock, transfer
from torchbisect.runtimes.attestations import read_attestation, read_metrics
from torchbisect.runtimes.forking import parents_imports
from torchbisect.runtimes.opened import users_files
from torchbisect.runtimes.outcomes import read_outcome
from torchbisect.runtimes.paths import Naming, Setting
from torchbisect.runtimes.project_version import version_variables
from torchbisect.runtimes.replies import Done, LateImport, Listed, Ready, Report, Written, plain
from torchbisect.runtimes.streaming import OutputExaminer
from torchbisect.runtimes.visible_files import is_withheld, is_world_readable, shared_names
from torchbisect.runtimes.wire import PATIENCE, Wire, WireError, probe_sources

RUN_NOTEBOOK = ("-c", "__import__('_bisect_probe.notebook').notebook.main()")
"""Python's arguments that run the notebook whose name follows them."""
_SECONDS_TO_INSTALL = 1800.0
_PARENT_NAME_LENGTH = 32
_SETUPTOOLS_THAT_SHARES_LIBRARIES = 71
_PIP = ("-m", "pip", "--isolated")
_OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


class Exchange(NamedTuple):
    """A trial's payload, with the places of its files on this machine."""

    payload: Payload
    files: Mapping[str, Path]
    """The path on this machine of each file to send, by the name that it gets in the trial's exchange folder."""
    written: Path
    """The folder on this machine that receives the files which the trial writes to its exchange folder."""
    scenario: str
    """The id of the user's scenario, even if the payload's script runs in its place."""


class Session:
    """One container, or one supervisor on this machine, that runs trials in turn. Any thread may close it."""

    def __init__(self, wire: Wire, setting: Setting, image: str, end: Callable[[], str]) -> None:
        """Wrap a started supervisor. `image` is the name of its Docker image, or "" for the other backends.

        `end` stops the supervisor. It returns the end of its standard error, or "" where that comes over the wire.
        """
        self.image = image
        self.setting = setting
        self._wire = wire
        self._end = end
        self._layout = setting.layout
        self._programs = [setting.environment.python.parent, *setting.tools]
        # PATH has no way to hold a colon, so a prefix with one is reached through a link.
        awkward = [folder.parent for folder in self._programs if os.pathsep in str(folder)]
        self._aliases = {prefix: self._layout.root / f"prefix{index}" for index, prefix in enumerate(awkward)}
        """The link that stands for each prefix with a colon in its path."""
        self._turn = threading.RLock()
        """Held for one request and its reply."""
        self._closing = threading.Lock()
        self.closed = False
        self.resources = ExitStack()
        """Released when it closes."""
        self.default_variables: dict[str, str] = {}
        """The variables that a trial gets unless its image, the user or a switch sets them."""
        self.on_compiled: Callable[[Sequence[str]], None] | None = None
        """Is told, after the first trial, what bytecode that wrote for installed packages. The paths are untrusted."""
        self._last_words = ""
        self._ready = Ready("", {})
        self._install: Report | None = None
        self._linked = False
        """Whether the working folder has links to the user's files, which must become copies when written to."""
        self._copies = self._layout.scratch / "copies"
        self._unforkable: set[Scenario] = set()
        """The scenarios whose forks turned out not to behave as a fresh process does."""
        self._without_suite_imports: set[Scenario] = set()
        """The scenarios whose forks differed while their parent had imported what their tests need."""

    def greet(self) -> None:
        """Send the probe to the new supervisor, and wait until it is ready."""
        with self._talking():
            self._wire.send(**probe_sources())
            self._ready = self._wire.receive(Ready)
            # Have it make a writable folder of links to the environment's read-only bytecode.
            self._wire.send(do="bytecode", source=self.setting.environment.bytecode, target=self._layout.bytecode)

    def run(
        self,
        scenario: Scenario,
        switches: Sequence[Switch] = (),
        *,
        forked: bool = False,
        preload: bool = False,
        given: Path | None = None,
        keep: Path | None = None,
        exchange: Exchange | None = None,
    ) -> Execution:
        """Run one trial in a new working folder, which starts with the files of the folder `given`.

        The files that the trial wrote are copied to the folder `keep`. With `forked`, the trial is forked from a parent
        process that has imported torch already, unless a fork would behave differently from a new process. With
        `preload` too, the parent serves this scenario alone, and has also run the imports that the scenario begins
        with, and those that its first trial in this environment made later on.
        """
        environment = self.setting.environment
        folder = Path(scenario.folder)
        naming = Naming(self._layout, environment, folder)
        with self._talking():
            began = time.monotonic()
            if failed := self.install_checkout():
                return _not_installed(failed, self._ready.python, naming)
            preparation_seconds = time.monotonic() - began
            fork = forked and scenario not in self._unforkable
            examiner = OutputExaminer(scenario, naming)
            report = self._attempt(scenario, switches, given, exchange, examiner, fork=fork, preload=preload)
            while report.unfaithful and fork:  # The fork found that it differs from a fresh process, and gave up.
                # First try again without the test suite's imports in the parent. Only then give up forking.
                if preload and self._parents_imports(scenario) != parents_imports(scenario, of_suite=False):
                    self._without_suite_imports.add(scenario)
                else:
                    self._unforkable.add(scenario)
                    fork = False
                preparation_seconds = time.monotonic() - began
                examiner = OutputExaminer(scenario, naming)
                report = self._attempt(scenario, switches, given, exchange, examiner, fork=fork, preload=preload)
            self._report_compiled()
            if keep:
                transfer.collect(self._wire, self._layout.work, keep)
            if exchange:
                transfer.collect_what_fits(self._wire, self._layout.exchange, exchange.written)
        if not switches and not exchange:
            self.setting.late_imports.setdefault(scenario.id, report.late_imports)
        processes = report.sound_processes()
        outcome, worker = read_outcome(report, processes, naming)
        return Execution(
            outcome=examiner.completed(outcome),
            attestation=read_attestation(report, processes, worker, self._ready.python, environment.lock, naming),
            metrics=read_metrics(report, processes, naming),
            parent=naming.text(report.parent, _PARENT_NAME_LENGTH),
            opened=users_files(report.opened, self.setting, folder),
            preparation_seconds=preparation_seconds + report.parent_seconds,
            processor_seconds=report.processor_seconds,
        )

    def _attempt(
        self,
        scenario: Scenario,
        switches: Sequence[Switch],
        given: Path | None,
        exchange: Exchange | None,
        examiner: OutputExaminer,
        *,
        fork: bool,
        preload: bool,
    ) -> Report:
        """Lay out a new working folder, and run the scenario in it once."""
        lock = self.setting.environment.lock
        self.lay_out(Path(scenario.folder), scenario, given)
        variables = self.variables(switches)
        # These tell the probe where to record, and what to note besides: the files opened in the user's own
        # environment, which may be edited; each import, where no torch is attested; and questions that a lean
        # environment may answer wrongly.
        variables["BISECT_PROBE_RECORDS"] = str(self._layout.records)
        if lock.existing:
            variables["BISECT_PROBE_OWN_ENVIRONMENT"] = "1"
        if not lock.torch:
            variables["BISECT_PROBE_PACKAGES"] = "1"
        if lock.lean and not scenario.compiles:  # Compiling always touches the dispatcher's tables.
            variables[LEAN] = "1"
        wrapper: list[str] = []
        if exchange:
            variables |= self._deliver(exchange)
            wrapper = [self._with_exchange_folder(word) for word in exchange.payload.wrapper]
        # A wrapper, such as a sanitizer, must start the scenario's process itself.
        fork = fork and not wrapper
        imports: Sequence[Import] = ()
        late_imports: Sequence[LateImport] = ()
        # A switch's code has to run before whatever is imported after torch.
        if fork and preload and SWITCHES not in variables:
            imports = self._parents_imports(scenario)
            # A payload's script is forked only if it was shrunk from the scenario, and so imports much the same.
            late_imports = self.setting.late_imports.get(exchange.scenario if exchange else scenario.id, ())
        command = [*wrapper, *self._command(scenario)]
        # `--match` and `--compare` need all of the output, and a report keeps only its two ends.
        listener = examiner.add if scenario.match or scenario.compare else None
        return self.execute(
            command,
            variables,
            scenario.timeout,
            fork=fork,
            imports=imports,
            late_imports=late_imports,
            listener=listener,
        )

    def _report_compiled(self) -> None:
        """Call `on_compiled`, unless that has been done."""
        if self.on_compiled:
            site = site_packages(self.setting.environment.prefix, self._ready.python)
            self._wire.send(do="list", folder=f"{self._layout.bytecode}{site}")
            self.on_compiled(self._wire.receive(Listed).names)
            self.on_compiled = None

    def _parents_imports(self, scenario: Scenario) -> Sequence[Import]:
        """Return what the parent of a scenario's forks is to import, less what has proved to change them."""
        return parents_imports(scenario, of_suite=scenario not in self._without_suite_imports)

    def _command(self, scenario: Scenario) -> Sequence[str]:
        """Return the command line that runs a scenario: its own command, or Python with its script."""
        if scenario.script is None:
            return scenario.arguments
        command = [str(self.setting.environment.python)]
        if scenario.is_notebook:
            command += RUN_NOTEBOOK
        # A name that starts with a dash would be read as an option.
        script = scenario.script
        if script.startswith("-"):
            script = f"./{script}"
        return [*command, script, *scenario.arguments]

    def _deliver(self, exchange: Exchange) -> dict[str, str]:
        """Put a payload's files into the exchange folder, and return the variables that its trial needs."""
        for name, path in exchange.files.items():
            transfer.put(self._wire, path, self._layout.exchange / name)
        variables = {name: self._with_exchange_folder(value) for name, value in exchange.payload.variables}
        if PATCH in exchange.files:
            # The probe runs the patch once the module named here has been imported.
            variables[AFTER] = exchange.payload.after
        return variables

    def _with_exchange_folder(self, text: str) -> str:
        return text.replace(EXCHANGE_FOLDER, str(self._layout.exchange))

    def build(self, archive: Path, variables: Mapping[str, str], keep: Path) -> Report:
        """Build a wheel of a source archive, into `keep`."""
        work = self._layout.work
        python = str(self.setting.environment.python)
        with self._talking():
            self.lay_out(None)
            transfer.put(self._wire, archive, work / archive.name)
            command = [python, *_PIP, "wheel", *_OFFLINE, f"./{archive.name}"]
            report = self.execute(command, self.variables() | dict(variables), _SECONDS_TO_INSTALL)
            transfer.collect(self._wire, work, keep)
        return report

    def close(self) -> None:
        """End the supervisor, and release `resources`. Calling it again does nothing."""
        with self._closing:
            if not self.closed:
                self.closed = True
                self._wire.close()
                with self.resources:
                    self._last_words = self._end()

    def lay_out(self, folder: Path | None, scenario: Scenario | None = None, given: Path | None = None) -> None:
        """Make a new working folder that shows the files of `folder`, or an empty one if that is None.

        The files of the folder `given` are added, and replace those of the same name.
        """
        layout = self._layout
        setting = self.setting
        with self._talking():
            self._clear()
            if folder is None:
                return
            names = shared_names(folder, as_nobody=setting.as_nobody)
            if scenario:
                for name in self._files_to_send(folder, scenario, names):
                    transfer.put(self._wire, folder / name, layout.work / name)
            if given:
                transfer.put_all(self._wire, transfer.files_under(given), given, layout.work)
            if setting.checkout and folder.is_relative_to(setting.checkout):
                # The copy comes first, since the build adds to it: a version file, an extension.
                self._mirror(layout.checkout / folder.relative_to(setting.checkout), None, originals=False)
            # The sandbox can read the user's folder. A remote one cannot, and has only the files sent above.
            if setting.sees_host:
                self._mirror(folder, names)
            for mount in setting.mounts:
                self._place(mount, folder)

    def _clear(self) -> None:
        """Remove what the last trial left. Only installed packages' bytecode stays, and the installed project."""
        layout = self._layout
        renewed = [layout.work, layout.home, layout.temporary, layout.exchange]
        emptied = [layout.scratch]
        if self.setting.models:
            emptied.append(self.setting.models)
        self._wire.send(
            do="clear",
            empty=emptied,
            spare=[layout.scratch, layout.bytecode, layout.checkout, layout.installed, self._copies],
            # The bytecode of the user's files. Its paths repeat those of the sources, below `layout.bytecode`.
            remove=[f"{layout.bytecode}{folder}" for folder in (*renewed, layout.above)],
            make=renewed,
            links={str(alias): prefix for prefix, alias in self._aliases.items()},
        )
        self._wire.receive(Done)
        self._linked = False

    def variables(self, switches: Sequence[Switch] = ()) -> dict[str, str]:
        """Return all the variables of a process in this session."""
        layout = self._layout
        setting = self.setting
        own = {
            "PATH": self._search_path(),
            "HOME": str(layout.home),
            "USER": "bisect",
            "LANG": "C.UTF-8",
            # Python finds the probe through this too, in case a command sets its own PYTHONPATH.
            "PYTHONUSERBASE": str(layout.probe),
            "PYTHONPYCACHEPREFIX": str(layout.bytecode),
            "PYTHONUNBUFFERED": "1",  # or a crash would lose the last lines
        }
        if setting.checkout:
            site = layout.installed / "lib" / f"python{minor(self._ready.python)}" / "site-packages"
            # The probe adds this folder, where the project is installed, to Python's path.
            own["BISECT_PROBE_SITE"] = str(site)
        if self._linked:
            own[COPY_ON_WRITE] = str(layout.scratch)
        variables = self.default_variables | self._ready.variables | own | dict(setting.variables)
        variables |= {name: value for switch in switches for name, value in switch.variables}
        code = [switch.code for switch in switches if switch.code]
        if code:
            variables[SWITCHES] = "\n".join(code)
        python_path = [str(layout.probe)]
        if variables.get("PYTHONPATH"):
            python_path.append(variables["PYTHONPATH"])
        variables["PYTHONPATH"] = os.pathsep.join(python_path)
        return variables

    def _search_path(self) -> str:
        """Return PATH: the environment's programs, the project's, the system's, and last the backend's tools."""
        own, *tools = (self._aliases.get(folder.parent, folder.parent) / folder.name for folder in self._programs)
        project = [self._layout.installed / "bin"] if self.setting.checkout else []
        system = self._ready.variables.get("PATH", os.defpath)
        return os.pathsep.join(map(str, [own, *project, system, *tools]))

    def execute(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        timeout: float,
        *,
        fork: bool = False,
        imports: Sequence[Import] = (),
        late_imports: Sequence[LateImport] = (),
        listener: Callable[[str, bytes], None] | None = None,
    ) -> Report:
        """Run a command in the working folder as it stands. `listener` gets each piece of `stdout` and `stderr`."""
        with self._talking():
            self._wire.send(
                do="run",
                command=list(command),
                folder=self._layout.work,
                records=self._layout.records,
                variables=dict(variables),
                timeout=timeout,
                fork=fork,
                imports=imports,
                late_imports=late_imports,
                stream=listener is not None,
            )
            # A fork may wait for four parents: with the scenario's leading imports and without, and then with all of
            # its late imports and with some.
            deadline = time.monotonic() + timeout * (5 if fork else 1) + PATIENCE
            while listener:
                output = self._wire.receive(Written, deadline - time.monotonic())
                if not output.name:
                    break
                for data in self._wire.read(output.size, deadline):
                    listener(output.name, data)
            return self._wire.receive(Report, deadline - time.monotonic())

    def install_checkout(self) -> Report | None:
        """Install a copy of the user's project, once. Return the installer's report if it failed."""
        if self.setting.checkout is None:
            return None
        if self._install is None:
            with self._talking():
                self._install = self._install_copy(self.setting.checkout)
                # A trial can write into the installed project, as a compiler's cache does.
                project = [self._layout.checkout, self._layout.installed]
                self._wire.send(do="snapshot", folders=project, into=self._copies / "project")
                self._wire.receive(Done)
        if self._install.exit_code == 0:
            return None
        return self._install

    def _install_copy(self, project: Path) -> Report:
        """Send a project's files, and install it after the projects in its subfolders that it depends on."""
        layout = self._layout
        self.lay_out(None)
        transfer.put_all(self._wire, transfer.project_to_send(project, self.setting.mounts), project, layout.checkout)
        variables = version_variables(project) | self.variables()
        variables["PYTHONPATH"] = os.pathsep.join([variables["PYTHONPATH"], *self._libraries_of_setuptools()])
        for folder in self.setting.project_folders:
            report = self._install_folder(layout.checkout / folder, variables)
            if report.exit_code != 0:
                break
        return report

    def _libraries_of_setuptools(self) -> list[str]:
        """Return the folder of setuptools' own copies of `packaging` and its other libraries, if a build needs it.

        Since release 71, setuptools prefers the environment's copies, which a user's lock may hold too old for it.
        """
        environment = self.setting.environment
        setuptools = parsed(environment.lock.version("setuptools") or "")
        if setuptools is None or setuptools.major < _SETUPTOOLS_THAT_SHARES_LIBRARIES:
            return []
        site = environment.prefix / "lib" / f"python{minor(self._ready.python)}" / "site-packages"
        return [str(site / "setuptools" / "_vendor")]

    def _install_folder(self, folder: Path, variables: Mapping[str, str]) -> Report:
        """Install one project in the sandbox: as editable if its build can do that, and else plainly."""
        layout = self._layout
        python = str(self.setting.environment.python)
        pip = [python, *_PIP, "install", *_OFFLINE, "--ignore-installed", "--prefix", str(layout.installed)]
        report = self.execute([*pip, "--editable", str(folder)], variables, _SECONDS_TO_INSTALL)
        if report.exit_code == 0 or report.timed_out:
            return report
        return self.execute([*pip, str(folder)], variables, _SECONDS_TO_INSTALL)

    def _files_to_send(self, folder: Path, scenario: Scenario, names: Sequence[str] | None) -> list[str]:
        """List the scenario's files that must be copied into the session, since the trial cannot read them by a link.

        The script is always copied: Python follows a link to a script, and would import from the user's real folder.
        `names` are the entries of `folder` that the session sees, or None for all of them.
        """

        def reachable(name: str) -> bool:
            """Tell whether the trial can read a file where it is: it is shown, is behind no link, and its user may."""
            path = folder / name
            shown = self.setting.sees_host and (names is None or Path(name).parts[0] in names)
            if not shown or path.resolve() != path:
                return False
            steps = [path, *(folder / step for step in Path(name).parents[:-1])]
            return not self.setting.as_nobody or all(map(is_world_readable, steps))

        files = [name for name in scenario.files if (folder / name).is_file() and not reachable(name)]
        # A file that holds credentials is withheld, unless `--mount` names it.
        files = [name for name in files if not is_withheld(folder / name, folder, self.setting.mounts)]
        if scenario.script:
            files.insert(0, scenario.script)
        return list(dict.fromkeys(files))

    def _mirror(
        self, source: Path, names: Sequence[str] | None, target: Path | None = None, *, originals: bool = True
    ) -> None:
        """Show the named entries of `source`, or all, in `target` or else in the working folder.

        `originals` says that they are the user's own files, which no write may reach.
        """
        self._wire.send(
            do="mirror",
            source=source,
            names=names,
            target=target or self._layout.work,
            # Only the working folder gets copies of small files. Elsewhere all are links.
            copying=target is None,
            originals=originals,
            hidden=self.setting.hidden,
            copies=self._copies / "inputs",
        )
        done = self._wire.receive(Done)
        self._linked |= done.linked
        # A sandbox mounts the originals read-only. Without one (`sees_all`), only Landlock could still protect them.
        if done.uncopied and self.setting.sees_all and not landlock.version():
            raise InputError(
                f"Use a sandbox, or move {plain(done.uncopied[0])} away from the scenario. It is too large to copy, "
                "and this kernel gives the local backend no other way to keep a trial from changing it."
            )

    def _place(self, mount: Path, folder: Path) -> None:
        """Show a mount where a relative path from the scenario's folder looks for it."""
        place = Path(os.path.normpath(self._layout.work / os.path.relpath(mount, folder)))
        # `above` stands for the folder that holds both. A mount inside the scenario's folder is shown with it already.
        if not place.is_relative_to(self._layout.above) or mount.is_relative_to(folder):
            return
        if mount.is_dir():
            self._mirror(mount, None, place)
        else:
            self._mirror(mount.parent, [mount.name], place.parent)

    def _explain(self, error: WireError) -> str:
        """Say that the supervisor has failed, with the last line of its standard error."""
        if self.image:
            message = f"Docker's container {error}. Once Docker runs, the same command resumes."
        else:
            message = f"The trial's supervisor {error}. The same command resumes."
        words = plain(self._wire.last_words.decode(errors="replace") + self._last_words).strip()
        if words:
            message += f" Its last words: {words.splitlines()[-1]}"
        return message

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Reserve the wire for one request and its reply.

        If an error cuts that short, the supervisor's state is unknown, so the session is closed.
        """
        with self._turn:
            try:
                yield
            except WireError as error:
                if self.closed:
                    raise MachineryError("The session was closed.") from None
                self.close()
                raise MachineryError(self._explain(error)) from error
            except BaseException:
                self.close()
                raise


def _not_installed(report: Report, python: str, naming: Naming) -> Execution:
    """Turn a failed install of the project into an outcome, since whether it builds depends on the environment."""
    outcome = Outcome(
        Ending.RAISED,
        report.exit_code,
        exception="InstallError",
        message=f"the checkout could not be installed: {naming.text(report.build_error)}",
        traceback=naming.text(report.stderr.text),
        stdout=naming.text(report.stdout.text),
        stderr=naming.text(report.stderr.text),
    )
    return Execution(outcome, Attestation(python=python))
