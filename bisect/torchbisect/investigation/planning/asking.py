"""Checks the options of `bisect run`, and turns them into a question and its scope.

The question is the logged record of what counts as the bug and how sure to be. The scope is the versions that may be
tried. A SPEC names an environment on the command line: by versions, or by a file such as a lock.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from torchbisect.evidence.statistics.rates import LOWEST_RATE
from torchbisect.investigation.planning.ends import check_parts, read_ends, selection_of
from torchbisect.investigation.planning.scope import Scope
from torchbisect.model.combination import MODIFIERS
from torchbisect.model.errors import InputError
from torchbisect.model.options import RunOptions, nearby
from torchbisect.model.question import Criterion, Question
from torchbisect.pytorch.switches import switch as read_switch
from torchbisect.readers.durations import read_seconds
from torchbisect.readers.environment_spec import Spec
from torchbisect.readers.ranges import read_sources
from torchbisect.readers.requirements import UserPackages
from torchbisect.readers.specs import is_spec, read_spec

_HANG_FACTOR = 5
"""A trial that times out may be repeated with up to this many times its limit, to tell a hang from a slow run."""
_REPEAT_SECONDS = 60.0
"""The seconds that may go into repeating the last passing release, unless `--budget` allows more."""
_SHARE_OF_BUDGET_FOR_REPEATS = 0.25
_SHRINK_SECONDS = 60.0
_NO_TIME = re.compile(r"0+(\.0+)?\s?(s|m|min|h|d)?")
_UNLIMITED_SECONDS = 1e9
"""Stands for no limit, since the log's JSON cannot hold an infinity."""


def question_of(options: RunOptions) -> Question:
    """Check the options and build the Question. `run` adds the scenario and hardware once it knows them."""
    if options.confidence is not None and not 0.5 <= options.confidence <= 0.99999:
        raise InputError(f"--confidence takes a probability from 0.5 to 0.99999, not {options.confidence:g}.")
    question = Question(
        (),
        criterion=_criterion(options),
        switches=tuple(sorted({read_switch(name).name for name in options.switch})),
        trust_lean=bool(options.lean),
        lowest_rate=LOWEST_RATE,
        repeat_seconds=_repeat_seconds(options),
        forks_commands=True,
        focuses_suites=True,
        hang_factor=_HANG_FACTOR,
        stops_at_missing_module=True,
        allows_for_flakiness=True,
        keeps_other_lean_trials=True,
        explains=options.explain,
        shrink_seconds=_shrink_seconds(options),
        network=options.network,
        mounts=tuple(nearby(mount) for mount in options.mount),
    )
    # Patience is the seconds spent on repeating a `--bad` that has only passed. It may take half of the budget.
    patience = max(question.patience, (budget_of(options) or 0) / 2)
    return replace(question, confidence=options.confidence or question.confidence, patience=patience)


def _repeat_seconds(options: RunOptions) -> float:
    """Return the seconds that may go into repeating the last passing release, in case it fails rarely.

    There is no limit if `--confidence` was given, and is at least the default.
    """
    default_confidence = Question(()).confidence
    if options.confidence is not None and options.confidence >= default_confidence:
        return _UNLIMITED_SECONDS
    budget_seconds = budget_of(options) or 0
    return max(_REPEAT_SECONDS, budget_seconds * _SHARE_OF_BUDGET_FOR_REPEATS)


def _shrink_seconds(options: RunOptions) -> float:
    """Return `--shrink` in seconds. Unlike other lengths of time, it may be 0."""
    if options.shrink is None:
        return _SHRINK_SECONDS
    if _NO_TIME.fullmatch(options.shrink.strip()):
        return 0.0
    return read_seconds(options.shrink, "--shrink")


def budget_of(options: RunOptions) -> float | None:
    """Return `--budget` in seconds, or None if there is none."""
    if options.budget is None:
        return None
    return read_seconds(options.budget, "--budget")


def _criterion(options: RunOptions) -> Criterion:
    """Check the options that say what the bug is, and gather them."""
    chosen = [f"--{name}" for name in ("match", "compare", "metric") if getattr(options, name)]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} each say what the bug is. Choose one.")
    for flag, tolerance in (("--rtol", options.rtol), ("--atol", options.atol)):
        if tolerance is not None and not (options.compare or options.metric):
            raise InputError(f"{flag} goes with --compare or --metric.")
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(f"{flag} takes a number that is not negative, not {tolerance:g}.")
    try:
        if options.match is not None and re.search(options.match, ""):
            raise InputError(f"--match {options.match!r} fits any output, even none.")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--match {options.match!r} is not a regular expression: {error}.") from None
    return Criterion(options.match, options.compare, options.rtol, options.metric, options.atol or 0.0)


class NamedSpecs(NamedTuple):
    """The SPECs of a search. Each is read once, since it may be a pipe."""

    good: Spec | None
    bad: Spec | None
    torch: Spec | None
    """The SPEC of `--torch`, or None if that option is absent or only a range."""


def read_specs(options: RunOptions, modules: Sequence[str]) -> NamedSpecs:
    """Read the SPECs that the options name.

    Of a lock file, the extras that hold the scenario's `modules` are read too.
    """
    selection = selection_of(options, options.python, modules)
    torch = None
    if options.torch and is_spec(options.torch):
        torch = read_spec(options.torch, selection)
    specs = NamedSpecs(*read_ends(options.good, options.bad, selection), torch)
    check_parts(selection, specs)
    return specs


def scope_of(
    options: RunOptions, specs: NamedSpecs, wanted: UserPackages, gpus: tuple[str, ...], requires_python: str | None
) -> Scope:
    """Gather the range of each axis, from the options and the user's packages.

    `wanted.axes` are the ranges of the packages that the user gave to search over. MODIFIERS, such as `date`, are the
    keys of a SPEC that are no axis.
    """
    typed = {"torch": options.torch, "cuda": options.cuda, "cudnn": options.cudnn, "python": options.python}
    ranges = {axis: text for axis, text in typed.items() if text is not None}
    if specs.torch:
        # `--torch` may name a whole combination. The other options overrule its values.
        del ranges["torch"]
        ranges = dict(specs.torch.values) | ranges
    ranges |= dict(wanted.axes)
    source_in_spec = ranges.pop("source", "")
    gpu_in_spec = ranges.pop("gpu", None)
    if gpu_in_spec and not gpus:
        gpus = (gpu_in_spec,)
    dated = "dated" in ranges
    ranges = {axis: text for axis, text in ranges.items() if axis not in MODIFIERS}
    sources = tuple(map(str, read_sources(options.source or source_in_spec)))
    return Scope(ranges, sources, gpus, specs.good, specs.bad, requires_python, dated=dated)


def scouts_lean(options: RunOptions, *, nvidia: bool) -> bool:
    """Whether lean environments (without torch's GPU code) may guide the search.

    By default they do, unless it needs NVIDIA's libraries, bakes images, or measures a metric. Raise InputError for
    `--lean` with a GPU or an NVIDIA axis.
    """
    if options.lean and nvidia:
        raise InputError("--lean leaves out the GPU's code, so it cannot go with a GPU, or an axis of CUDA or cuDNN.")
    if options.lean is not None:
        return options.lean
    return not (nvidia or options.bake or options.metric)
