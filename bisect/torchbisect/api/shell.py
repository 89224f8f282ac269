"""Implements `bisect shell`, which runs a command in the sandbox and the environment that a trial would have.

A lock is the exact list of an environment's packages. A lean environment leaves out the GPU's code, to save downloads.
A switch is a run-time setting, such as turning cuDNN off. `bench` is the `Workbench`, which holds what all commands
share: its store installs environments, and its runtime is the sandbox.
"""

import dataclasses
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torchbisect.api.signatures import taking
from torchbisect.api.workbench import Workbench
from torchbisect.execution.forms import check_lean
from torchbisect.model.environment import Environment
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Lock
from torchbisect.model.options import ShellOptions
from torchbisect.model.records import Locked
from torchbisect.model.scenario import NOTEBOOK
from torchbisect.pytorch.lean.form import lean as lean_form
from torchbisect.pytorch.lean.stand_ins import EXIT_STATUS
from torchbisect.pytorch.switches import switch as read_switch
from torchbisect.runtimes.runtime import command_compiles


@taking(ShellOptions)
def shell(options: ShellOptions) -> int:
    """Run a command, or a shell, inside one combination, beside the working folder's files. Returns its exit status."""
    switches = [read_switch(name) for name in options.switch]
    if (options.setup is None) != (options.good is None):
        raise InputError("--setup runs under --good, so each needs the other.")
    folder = Path(options.folder or ".").resolve()
    if not folder.is_dir():
        raise InputError(f"--folder {options.folder} is not a folder.")
    if options.command and options.command[0].endswith(NOTEBOOK):
        # IPython is what runs a notebook's cells.
        options = dataclasses.replace(options, packages=("ipython", *options.packages))
    with Workbench(options) as bench, ExitStack() as cleanup:
        combination, lock = bench.lock(options.spec)
        if combination.switch:
            switches.append(read_switch(combination.switch))
        setup_files = _run_setup(options, bench, cleanup)
        environment = None
        if options.lean:
            # The SPEC may name CUDA and cuDNN, as a lock does whose failure a search has seen in the lean form.
            check_lean((), bench.gpus)
            # A command that compiles code needs more of torch's files, even in a lean environment.
            compiles = bench.compiles or command_compiles(folder, options.command)
            environment = _use_lean(lock, bench, cleanup, compiles=compiles)
        if environment is None:
            # `finish` is an installation's last step, its first `import torch`, which runs in the sandbox.
            environment = cleanup.enter_context(bench.store.use(lock, bench.runtime.finish))
        bench.progress.pause()
        gpu = bench.gpus[0] if bench.gpus else None
        status = bench.runtime.shell(environment, folder, options.command, gpu, switches, setup_files)
        # The stubs that replace the GPU's code in a lean environment exit with this status when they are called.
        if environment.lock.lean and status == EXIT_STATUS:
            bench.progress.say("That is the status of a call into the GPU's code. Run it again without --lean.")
        return status


def _run_setup(options: ShellOptions, bench: Workbench, cleanup: ExitStack) -> Path | None:
    """Run `--setup` at the good end, if it is given. Returns the folder of its files, which lasts until `cleanup`."""
    if options.setup is None or options.good is None:
        return None
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="bisect-")))
    good = Locked(*bench.lock(options.good))
    files, _ = bench.set_up(options.setup, good, folder, lean=bool(options.lean))
    return files


def _use_lean(lock: Lock, bench: Workbench, cleanup: ExitStack, *, compiles: bool) -> Environment | None:
    """Install the lock without the GPU's code, and hold it until `cleanup`. Returns None if it has no such form."""
    with suppress(UnbuildableError):
        lean_lock = lean_form(lock, compiles)
        if lean_lock:
            return cleanup.enter_context(bench.store.use(lean_lock, bench.runtime.finish))
    return None
