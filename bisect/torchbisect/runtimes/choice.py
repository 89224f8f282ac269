"""Turns `--backend` into a started runtime: the first backend, such as Docker, that works on this machine."""

from collections.abc import Sequence

from torchbisect.model.errors import InputError, MachineryError, hint
from torchbisect.model.options import Sandbox
from torchbisect.runtimes.backends import RUNTIMES, is_sandbox
from torchbisect.runtimes.runtime import Equipment, Runtime, UnavailableError

AUTO = "auto"


def backends_to_try(option: str, sandbox: Sandbox) -> list[str]:
    """Turn the value of `--backend` into the names of the backends that it allows, best first.

    It is a name or a comma list of names, where `auto` stands for every sandbox.
    """
    names = []
    for word in option.split(","):
        if word == AUTO:
            names += [name for name in RUNTIMES if is_sandbox(name)]
        elif word in RUNTIMES:
            names.append(word)
        else:
            raise InputError(f"There is no backend {word!r}. {hint(word, [AUTO, *RUNTIMES], 'Choose from')}")
    if sandbox.bake or sandbox.base_image:
        names = [name for name in names if RUNTIMES[name].has_images]
        if not names:
            flag = "--bake" if sandbox.bake else "--base-image"
            raise InputError(f"{flag} needs Docker, so it cannot go with --backend {option}.")
    return list(dict.fromkeys(names))


def choose_runtime(names: Sequence[str], equipment: Equipment) -> Runtime:
    """Start the first of these backends that works, and tell the user which that is."""
    runtime = first_that_works(names, equipment)
    equipment.progress.describe_machine(runtime.announcement)
    return runtime


def first_that_works(names: Sequence[str], equipment: Equipment) -> Runtime:
    """Start the first of these backends in which a program runs. If there is none, say what is wrong with each."""
    # With nothing to fall back on, the check is spared, and the backend's own error reaches the user.
    if len(names) == 1:
        return RUNTIMES[names[0]].start(equipment)
    reasons = []
    for name in names:
        try:
            return _start_and_check(name, equipment)
        except MachineryError as error:
            reasons.append(f"  {name}: {error}")
    advice = "Mend one of these. To run code that you trust without a sandbox, pass --backend local."
    raise UnavailableError("\n".join([f"No sandbox works on this machine, so nothing was run. {advice}", *reasons]))


def _start_and_check(name: str, equipment: Equipment) -> Runtime:
    """Start a backend, and raise MachineryError unless a program really runs in it."""
    runtime = RUNTIMES[name].start(equipment)
    try:
        runtime.prove()
    except BaseException:
        runtime.close()
        raise
    return runtime
