"""Reads from the two releases' sources where a name that the failure misses was defined, and that it is gone.

The good side is the release that passes, and the bad side the one that fails. Nothing here is run.
"""

from typing import NamedTuple

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.facts.failures import missing_global
from torchbisect.investigation.code.definitions import Module, SourceTree
from torchbisect.investigation.code.sources import InstalledPackage
from torchbisect.model.counting import listed
from torchbisect.model.outcome import Outcome

_MOST_FILES = 3
"""A name that more files define is too common for them to say which one was meant."""


class Removal(NamedTuple):
    """A name that the failure misses, and that the bad side no longer defines where the good side did."""

    sentence: str
    is_beyond_a_patch: bool
    """Whether it is a class that is gone, and that no function of the package asked for or could hand out."""


def find_removal(failure: Outcome, good: InstalledPackage, bad: InstalledPackage, *, at_fix: bool) -> Removal | None:
    """Return what the sources show of the name that a failure misses in one of the package's modules, if anything.

    With `at_fix` the good side is the later release, so the name was added.
    """
    error = errors_of(failure)[-1]
    missing = missing_global(error.message)
    # The sources may also hold a companion's modules, whose versions are not those of `good` and `bad`.
    if missing is None or missing.package != good.modules[0]:
        return None
    home = good.files.file_of(missing.module)
    if home is None:
        return None
    name = missing.name
    before = _modules_defining(name, good.files)
    after = _modules_defining(name, bad.files)
    if before is None or after is None:
        return None
    if home in before:
        before = {home: before[home]}
    if not before or before.keys() & after.keys() or max(len(before), len(after)) > _MOST_FILES:
        return None
    sentence = f"{good.name} {good.version} defines {name} in {listed(list(before))}"
    if after:
        sentence += f". {bad.name} {bad.version} defines that name only in {listed(list(after))}."
        return Removal(sentence, is_beyond_a_patch=False)
    sentence += f", and no Python file of {bad.version} does."
    if any(module.binds(name) for module in filter(None, map(bad.files.module, bad.files.spelling(name)))):
        return Removal(sentence, is_beyond_a_patch=False)  # It is imported, from compiled code or another package.
    is_class = all(name in module.classes for module in before.values())
    is_on_the_stack = any(frame.file.partition("/")[0].removesuffix(".py") in bad.modules for frame in error.frames)
    is_handed_out = good.files.definition(home, "__getattr__") is not None
    sentence = f"{name} was {'added' if at_fix else 'removed'}: {sentence}"
    return Removal(sentence, is_beyond_a_patch=is_class and not is_on_the_stack and not is_handed_out)


def _modules_defining(name: str, files: SourceTree) -> dict[str, Module] | None:
    """Return by file the modules that define a global name. None if a file that spells it cannot be parsed."""
    modules = {}
    for file in files.spelling(name):
        module = files.module(file)
        if module is None:
            return None
        if name in module.classes or name in module.definitions:
            modules[file] = module
    return modules
