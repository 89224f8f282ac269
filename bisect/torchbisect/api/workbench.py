"""The parts that the commands share, made from the options that they share. Not public.

The catalog knows what the package indexes offer. The resolver turns a combination of versions into a lock, the exact
list of its packages. The store installs locks in bisect's cache folder. The runtime runs trials in a sandbox, and the
executor schedules them. An end is `--good` or `--bad`. A scenario is the user's script or command, and a trial is one
run of it. An axis is something whose version a search varies, such as torch or Python. The checkout is the folder of
the user's own project.
"""

import dataclasses
import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.release import by_preference
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.http.addresses import local_path
from torchbisect.catalog.providers import check_providers
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.environments.store.store import Store, store_root
from torchbisect.execution.building.builder import Builder
from torchbisect.execution.building.source_packages import SourcePackages
from torchbisect.execution.executor import Assignment, Executor
from torchbisect.execution.locker import Locker
from torchbisect.execution.machine import MachineExecutor
from torchbisect.execution.repeating import NO_ROOM, RoomForRepeats
from torchbisect.execution.reuse.ids import Reuse, trials_by_backend
from torchbisect.execution.reuse.survey import Surveyor
from torchbisect.execution.setup import SetupWorker, run_setup
from torchbisect.execution.worker import Worker, hardware_of
from torchbisect.facts.packaging import WELL_KNOWN, projects_of
from torchbisect.investigation.planning.as_installed import (
    adapt_both_ends,
    locked_dependencies,
    within_its_constraints,
)
from torchbisect.investigation.planning.conda_as_wheels import unpin_wheels_that_do_not_resolve
from torchbisect.investigation.planning.days import Days
from torchbisect.investigation.planning.departures import MOST_NAMED, departures, short_note
from torchbisect.investigation.planning.ends import Ends, check_parts, selection_of
from torchbisect.investigation.planning.lacking import suspected_or_asked, without_what_no_index_has
from torchbisect.investigation.planning.scope import exact, pythons_of
from torchbisect.investigation.planning.wheel_python import with_python_of_their_wheels
from torchbisect.matrices.declared.published import read_published_library
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.declarations import Options
from torchbisect.model.digest import digest
from torchbisect.model.errors import InputError, MachineryError, UnbuildableError
from torchbisect.model.hardware import Gpu, Hardware
from torchbisect.model.library import Library
from torchbisect.model.lock import EnvironmentNeeds, Kind, Lock, Package
from torchbisect.model.options import MatrixOptions, SearchOptions, TrialOptions, nearby
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Record
from torchbisect.model.scenario import Scenario
from torchbisect.model.versions import minor
from torchbisect.pytorch.switches import switch as read_switch
from torchbisect.readers.environment_spec import Spec
from torchbisect.readers.project_settings import SETTINGS_FILES
from torchbisect.readers.requirements import IGNORED_PINS, read_packages, split_checkout
from torchbisect.readers.script.footprint import Footprint
from torchbisect.readers.script.inline import Inline
from torchbisect.readers.script.scenario import read_scenario
from torchbisect.readers.script.traits import builds_native_code
from torchbisect.readers.specs import read_spec
from torchbisect.runtimes.backends import check_platform, is_sandbox, sees_every_file
from torchbisect.runtimes.choice import backends_to_try, choose_runtime
from torchbisect.runtimes.gpus import choose_gpus
from torchbisect.runtimes.runtime import Equipment, Runtime

if TYPE_CHECKING:
    from torchbisect.execution.cluster.cluster import Cluster

_LONGEST_TIMEOUT = 1e7
"""In seconds, about four months. A longer `--timeout`, such as `inf`, is refused."""


class Workbench(ExitStack):
    """The catalog, the store, the runtime and the executor that one command's options call for.

    Each part is made when it is first used, so bad input is refused before an engine or an index is contacted. Use it
    in a `with` block, whose end stops whatever it started.
    """

    def __init__(self, options: Options, *, has_dated_end: bool = False) -> None:
        """`has_dated_end` says that a date chooses torch. The user's pins of torch are then kept, and not ignored."""
        super().__init__()
        self.options = options.only(SearchOptions)
        self._own_inputs: list[Path] = []
        """The files that say what bisect should run. Adding a release there must not run every trial again."""
        if isinstance(options, MatrixOptions) and options.file:
            self._own_inputs.append(Path(options.file))
        self.progress = self.options.progress or Progress()
        # The sandbox's options, with absolute paths and the shell's values, so that they mean the same on a cluster.
        self.sandbox = self.options.portable_sandbox()
        self.wanted = read_packages(self.options.packages, self.options.requirements)
        """What `--with` and `-r` ask for: requirements, packages to vary, and the checkout."""
        self._built: list[str] = []
        """Further requirements: packages built from an address, and the project's dependencies that both ends pin."""
        self._ends_lock_the_project = False
        """Whether `--good` and `--bad` are lock files of the user's own project."""
        check_platform()
        self.catalog = Catalog(self.options.indexes, store_root() / "catalog", self.progress)
        self.catalog.gpus = lambda: self.gpus
        self.resolver = Resolver(self.catalog, store_root() / "catalog")
        self.store = Store(store_root(), self.catalog, self.progress)
        self.equipment = Equipment(self.sandbox, self.store, self.resolver, self.progress, self.wanted.checkout)
        for note in self.wanted.notes:
            # The note that pins of torch are ignored would be false with a dated end.
            if not (has_dated_end and note.startswith(IGNORED_PINS)):
                self.progress.say(note)

    @cached_property
    def cluster(self) -> "Cluster | None":
        """Connect to the cluster of `--ray`, or return None without that option. Ray is imported only then."""
        if self.options.ray is None:
            return None
        from torchbisect.execution.cluster.connection import connected

        self.enter_context(connected(self.options.ray))
        from torchbisect.execution.cluster.cluster import Cluster

        return Cluster(self.options, self.wanted.checkout, self.progress)

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        """List the GPUs that trials get, here or on the cluster."""
        if self.cluster:
            return self.cluster.gpus
        return choose_gpus(self.options.device)

    @property
    def gpu_axis(self) -> tuple[str, ...]:
        """List the kinds of GPU that `--gpu` names."""
        if self.options.gpu is None:
            return ()
        if self.cluster is None:
            raise InputError("--gpu chooses among a cluster's GPUs, so it needs --ray. On this machine, use --device.")
        return self.cluster.kinds

    @property
    def hardware(self) -> tuple[Hardware, ...]:
        """List the different machines that trials may run on."""
        if self.cluster:
            return self.cluster.hardware
        if not self.gpus:
            return (hardware_of(None),)
        return tuple(dict.fromkeys(hardware_of(gpu) for gpu in self.gpus))

    @property
    def _first_gpu(self) -> Gpu | None:
        if not self.gpus:
            return None
        return self.gpus[0]

    @cached_property
    def _backends(self) -> list[str]:
        """List the backends that `--backend` allows, in the order in which they are tried."""
        return backends_to_try(self.options.backend, self.sandbox)

    @property
    def backend(self) -> str:
        """Name the backend that runs this command's trials. If several are allowed, this starts one to find out."""
        if len(self._backends) == 1:
            return self._backends[0]
        if self.cluster:
            return self.cluster.backend
        return self.runtime.name

    @cached_property
    def runtime(self) -> Runtime:
        """Start the first allowed backend that works on this machine. The whole command then uses that one."""
        runtime = choose_runtime(self._backends, self.equipment)
        self.callback(runtime.close)
        if self.gpus:
            self.progress.describe_machine(f"Trials get the GPU: {self.gpus[0].name}, driver {self.gpus[0].driver}.")
        else:
            self.progress.describe_machine("Trials run on the CPU.")
        return runtime

    @cached_property
    def builder(self) -> Builder:
        """Make the builder of wheels from source. It starts the backend only if it has to build a wheel."""

        def runtime() -> Runtime:
            if self.options.ray is not None:
                raise InputError("With --ray nothing is built from source. Run it once without, which keeps the wheel.")
            return self.runtime

        return Builder(self.catalog, self.resolver, self.store, runtime, nvidia=bool(self.gpus))

    def needs(self, *, nvidia: bool = False) -> EnvironmentNeeds:
        """Collect what every environment must have besides torch. `nvidia` says that an NVIDIA axis is in play."""
        requirements = (*self.wanted.requirements, *self._built)
        nvidia = nvidia or bool(self.gpus)
        return EnvironmentNeeds(
            requirements,
            checkout=self.wanted.checkout,
            nvidia=nvidia,
            constraints=self.wanted.constraints,
            ends_lock_the_checkout=self._ends_lock_the_project,
        )

    def add_library(self, requirement: str) -> Library:
        """Put the newest release of a library from an index into every environment, and return what it declares.

        It is pinned, or the resolver would fall back to an older release wherever the newest does not fit.
        """
        if self.wanted.checkout:
            raise InputError("A matrix tests one library: the file's `library`, or the project of --with, not both.")
        name = canonicalize_name(Requirement(requirement).name)
        if name in dict(self.wanted.axes):
            raise InputError(f"{name} is the library, which has one release. To try several, leave `library` out.")
        self._check_providers()
        library = read_published_library(requirement, self.catalog)
        self.wanted = replace(self.wanted, requirements=(*self.wanted.requirements, library.pin))
        return library

    def prepare_ends(
        self, ends: Ends, option_axes: Mapping[str, str], scenario: Scenario | None = None, inline: Inline | None = None
    ) -> Ends:
        """Make the good and the bad end ready to lock: build what has no wheel, and turn each date into its packages.

        `option_axes` has the axes that options such as `--torch` name.

        An end's `values` are the versions that it names, by axis or package. `origins` are the packages that come from
        an address, such as a git repository, and so must be built.
        """
        # The names of the project's dependencies if the ends are its lock files, and otherwise None.
        locked = locked_dependencies(self.wanted.checkout, ends)
        self._ends_lock_the_project = locked is not None
        # The checks of indexes come before any resolving, so that no private name is looked up on a public index.
        self._check_providers()
        # Refuse an end that needs a private index. Leave out any package that it takes from a URL of its own and no
        # allowed index has.
        open_ends = adapt_both_ends(ends, self.catalog)
        if "python" not in option_axes and option_axes.get("source") != "conda" and not self.wanted.checkout:
            uses_dynamo = bool(scenario and scenario.uses_dynamo)
            open_ends = list(with_python_of_their_wheels(open_ends, self.catalog, uses_dynamo=uses_dynamo))
        axes = dict(option_axes)
        for end in open_ends:
            if end:
                axes.update(end.values)
        source_packages = SourcePackages(self.builder, self.catalog, partial(self._combination_to_build_in, axes))
        self._built = source_packages.build_addresses(self.wanted.origins)
        open_ends = without_what_no_index_has(open_ends, self.needs().requirements, self.catalog)
        # With --source conda an end's packages come from the channel, unless it names one by its address.
        all_from_conda = option_axes.get("source") == "conda"
        inline = inline or Inline()
        imported = [project for module in inline.modules for project in projects_of(module)]
        must_stay = {*suspected_or_asked(open_ends, self.needs().requirements), *imported, *WELL_KNOWN}
        built_ends = []
        for end in open_ends:
            if end:
                if end.origins or not all_from_conda:
                    end = self._build_end(end, axes, must_stay, varies_python="python" in option_axes)
                # A file with `-c` lines becomes exact versions now, so that its constraints do not bind the other end.
                end = within_its_constraints(end, self.catalog)
            built_ends.append(end)
        # Require each dependency of the project that all ends pin. One that it takes from git then comes from each
        # end, at that end's own commit.
        if locked:
            pinned = [dict(end.values) for end in built_ends if end]
            self._built += [name for name in locked if all(name in values for values in pinned)]
        # Wheels are needed unless all comes from conda. `from-conda` marks an end that mixes conda's packages and
        # wheels.
        if axes.get("source") != "conda" or "from-conda" in axes:
            source_packages.build_requirements(self.needs())
        built_ends = unpin_wheels_that_do_not_resolve(built_ends, must_stay, self._refusal_of)
        # Last, resolve an end that is a date. It respects the pins of torch in the options and in the script's
        # metadata.
        torch_pins = (*self.wanted.torch_pins, *inline.torch_pins)
        days = Days(self.catalog, self.needs(), option_axes, torch_pins, scenario, inline.modules)
        good, bad = days.resolve(built_ends)
        return good, bad

    def _refusal_of(self, end: Spec) -> str:
        """Return why a file's own packages do not resolve, or "" if they do or there is no telling."""
        values = {"torch": ABSENT} | dict(end.values)
        needs = EnvironmentNeeds(end.unpinned, nvidia=bool(self.gpus))
        try:
            self.resolver.lock(exact(self.catalog, values, needs.nvidia, stated=True), needs, self._first_gpu)
        except UnbuildableError as error:
            return str(error)
        except (InputError, MachineryError):  # Locking the end will meet the same fault, and report it.
            pass
        return ""

    def _combination_to_build_in(self, axes: Mapping[str, str]) -> Combination:
        """Return the torch and the Python that these axes come to, for a build from source."""
        values: dict[str, str] = {axis: axes[axis] for axis in ("torch", "source", "python") if axis in axes}
        combination = exact(self.catalog, values, bool(self.gpus))
        if combination.python:
            return combination
        pythons = by_preference(pythons_of(self.catalog, combination, bool(self.gpus)))
        return combination.at("python", pythons[0]) if pythons else combination

    def _build_end(
        self, end: Spec, axes: Mapping[str, str], must_stay: Collection[str], *, varies_python: bool
    ) -> Spec:
        """Build what an end has no wheel of, for its own torch and Python."""
        first = partial(self._combination_to_build_in, {**axes, **dict(end.values)})
        python = None
        if end.from_file and not end.partial and not varies_python:
            with suppress(InputError):  # No index has its torch. The resolver gives the reason.
                python = minor(dict(end.values).get("python") or first().python or "") or None
        return SourcePackages(self.builder, self.catalog, first).build_end(end, python, must_stay)

    def _check_providers(self) -> None:
        """Refuse a file of the user that takes packages from an index which this command may not use."""
        # A provider is an index or a channel that a file names, and its `where` is that file.
        providers = self.wanted.providers
        if self._ends_lock_the_project:
            # The lock files say where each package comes from, more exactly than the project's list of indexes does.
            providers = tuple(provider for provider in providers if not provider.where.endswith(SETTINGS_FILES))
        check_providers(providers, self.catalog.index)

    def locker(self, needs: EnvironmentNeeds) -> Locker:
        """Make the locker, which turns a search's combinations into locks."""
        return Locker(self.resolver, needs, self.gpus, self.builder)

    def lock(self, spec: str) -> tuple[Combination, Lock]:
        """Lock the one combination that a SPEC, such as `torch=2.5.1,python=3.12`, names, with the user's packages."""
        # The selection is the extras and groups to take from a lock file. One that the file lacks is refused.
        selection = selection_of(self.options)
        as_read = read_spec(spec, selection)
        check_parts(selection, [as_read])
        end, _ = self.prepare_ends((as_read, None), dict(self.wanted.axes))
        assert end is not None
        for note in end.notes:
            self.progress.say(note)
        # `unpinned` are a file's requirements without an exact version. A `partial` file lists only some packages.
        needs = replace(self.needs(), requirements=(*self.needs().requirements, *end.unpinned))
        needs = replace(needs, adds_numpy=not end.lists_everything)
        values = {}
        if end.from_file and not end.partial:  # A file that lists a whole environment has torch only if it says so.
            values["torch"] = ABSENT
        values |= dict(self.wanted.axes) | dict(end.values)
        # Each range becomes its newest value. The builder then builds any source package for this Python and torch.
        combination = exact(self.catalog, values, needs.nvidia, stated=end.from_file)
        lock = self.resolver.lock(combination, needs, self._first_gpu)
        lock = self.builder.complete(lock, combination)
        self._say_departures(spec, departures(end, lock, self.catalog))
        return combination, lock

    def _say_departures(self, file: str, found: Sequence[str]) -> None:
        """Say in one line how a lock differs from its file. A list that is too long for that goes into the store."""
        if not found:
            return
        listing = self.catalog.cache / "departures" / f"{digest(found)}.txt"
        if len(found) > MOST_NAMED:
            listing.parent.mkdir(parents=True, exist_ok=True)
            listing.write_text("".join(f"{departure}\n" for departure in found), "utf-8")
        self.progress.say(short_note(file, found, str(listing)))

    def local_files(self, lock: Lock) -> dict[Package, Path]:
        """Find the locked files that lie on this machine, where a Docker build cannot reach them."""
        files = {}
        for package in lock.packages:
            if package.kind is not Kind.EXISTING:
                path = local_path(self.catalog.locate(package))
                if path:
                    files[package] = path
        return files

    @property
    def compiles(self) -> bool:
        """Tell whether every trial needs a compiler: `--compiler` says so, or the user's project has native code."""
        if self.sandbox.compiler:
            return True
        checkout = self.wanted.checkout
        if not checkout:
            return False
        folder, _extras = split_checkout(checkout)
        return builds_native_code(folder)

    def set_up(self, line: str, good: Locked, folder: Path, *, lean: bool | None) -> tuple[Path, str]:
        """Run `line`, the shell command of `--setup`, at the good end. Return its files' folder and their digest."""
        try:
            shlex.split(line)
        except ValueError as error:
            raise InputError(f"--setup is not a command: {error}.") from None
        scenario, _ = read_scenario(None, ["sh", "-c", line])
        command = self.with_timeout_and_id(scenario, self.options.timeout)
        switches = tuple(sorted({read_switch(name).name for name in self.options.switch}))
        setup = replace(command, name="the setup")
        return run_setup(setup, switches, good, folder, self.worker, self.store, self.surveyor, lean=lean)

    @cached_property
    def surveyor(self) -> Surveyor:
        """Make the surveyor, which finds out whether the files that trials could read have changed."""
        project = None
        if self.wanted.checkout:
            folder, _extras = split_checkout(self.wanted.checkout)
            project = folder.resolve()
        return Surveyor(self.sandbox.mount, project, [self.store.root, *self._own_inputs])

    def with_timeout_and_id(
        self, scenario: Scenario, timeout: float | None, *more: object, timed: bool = False
    ) -> Scenario:
        """Give a scenario its time limit, and an id that also covers the options that could change an outcome.

        `more` is anything else that the id must cover. Logs hold such ids, so what goes into one must not change.
        """
        if timeout is not None and not 0 < timeout < _LONGEST_TIMEOUT:
            raise InputError(f"--timeout takes a positive number of seconds, not {timeout:g}.")
        timeout = timeout or scenario.timeout
        checkout = {}
        if self.wanted.checkout:
            folder, _extras = split_checkout(self.wanted.checkout)
            footprint = Footprint(folder)  # The project's files, so that an edit to one changes the id.
            footprint.add_project()
            checkout = footprint.fingerprints()
        if timed:  # Untimed trials must not be reused for timing: they may have been forked, or shared the machine.
            more = (*more, "timed")
        # Encoded here, since `digest` would sort its keys, and so give other ids than those in stored logs.
        sandbox = msgspec.Raw(msgspec.json.encode(self.sandbox.identity))
        identity = digest(scenario.id, timeout, sandbox, sees_every_file(self.options.backend), checkout, more)
        return replace(scenario, id=identity, timeout=timeout, compiles=scenario.compiles or self.compiles)

    def prefer_logged_sandbox(self, earlier: Sequence[Record]) -> None:
        """Try the sandbox that ran most of a log's trials first, so that they still count."""
        trials = trials_by_backend(earlier)
        # Most trials first. The sort is stable, so a backend that is no sandbox is never moved forward.
        self._backends.sort(key=lambda name: -trials[name] if is_sandbox(name) else 0)

    def resume(self, scenarios: Sequence[Scenario], earlier: Sequence[Record]) -> tuple[Scenario, ...]:
        """Give each scenario the id of the log's trials that still count for it, or else a new one.

        The scenarios must come from `with_timeout_and_id`.
        """
        self.prefer_logged_sandbox(earlier)
        return Reuse(earlier, self.backend, self.surveyor).resume(scenarios, self.progress)

    def shell_options(self, needs: EnvironmentNeeds, *left_out: str, ends: Ends = (None, None)) -> tuple[str, ...]:
        """Write the options with which `bisect shell` gives a trial's environment, without those in `left_out`.

        The user's packages are pinned to the versions that the search held them at. A package that comes from an
        address, such as a git repository, is named by that address, be it from `--with` or from one of `ends`.
        """
        held_versions = dict(needs.held)
        packages = [_pinned(text, held_versions) for text in needs.requirements if text not in self._built]
        if needs.checkout:
            folder, extras = split_checkout(needs.checkout)
            path = nearby(folder)
            if not path.startswith((".", "/")):  # It would be read as a package's name.
                path = f"./{path}"
            packages.append(path + extras)
        # Pairs of a package's name, which may be empty, and its address.
        origins = list(self.wanted.origins)
        for end in ends:
            if end:
                origins += end.origins
        for name, address in origins:
            if name:
                packages.append(f"{name} @ {address}")
            else:
                packages.append(address)

        options = dataclasses.replace(self.options.only(TrialOptions), packages=tuple(dict.fromkeys(packages)))
        left_out = ("extra", "group", *left_out)  # A trial's SPEC lists their packages.
        if not needs.constraints:  # `packages` replaces -r, unless its files have constraints, which only -r can give.
            left_out = ("requirements", *left_out)
        return tuple(options.to_argv(omit=left_out))

    def worker(self, assignment: Assignment) -> SetupWorker:
        """Make a single worker, here or on the cluster, as `--setup` needs."""
        if self.cluster:
            return self.cluster.worker(assignment)
        return Worker(self.store, self.runtime, assignment, self._first_gpu, self.progress)

    def executor(self, locker: Locker, assignment: Assignment, jobs: int | None) -> Executor:
        """Make the executor that runs a search's trials, here or on the cluster. Closing the workbench cancels it."""
        if self.cluster:
            executor = self.cluster.executor(locker, assignment, jobs)
        else:
            room = self._room_for_repeats(assignment, jobs)
            executor = MachineExecutor(
                locker, self.store, self.runtime, assignment, self.gpus, jobs, self.progress, room
            )
        self.callback(executor.cancel)
        return executor

    def _room_for_repeats(self, assignment: Assignment, jobs: int | None) -> RoomForRepeats:
        """Decide whether repeats of a trial may run at the same time.

        They may not if the user gave `--jobs`, if they are timed, or if they would share a GPU or network ports.
        """
        shares_ports = self.sandbox.network or not is_sandbox(self.runtime.name)
        if jobs or self.gpus or assignment.exclusive or shares_ports:
            return NO_ROOM
        return RoomForRepeats.of_this_machine()


def _pinned(text: str, versions: Mapping[str, str]) -> str:
    """Return a requirement with its package's version from `versions`, if that has one."""
    requirement = Requirement(text)
    version = versions.get(canonicalize_name(requirement.name))
    if version:
        requirement.specifier = SpecifierSet(f"=={version}")
    return str(requirement)
