"""Checks the options that several commands share, and turns them into values. Not public."""

import functools
import inspect
import os
import re
import typing
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from torchbisect.model.errors import InputError
from torchbisect.model.lock import Indexes
from torchbisect.model.scenario import Sandbox

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


def lists_checked(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """Refuse one string where a list belongs. Type checkers let it pass, and `packages="six"` would install `s`."""
    signature = inspect.signature(function)
    lists = [name for name, one in signature.parameters.items() if typing.get_origin(one.annotation) is Sequence]

    @functools.wraps(function)
    def checked(*arguments: _Given.args, **keywords: _Given.kwargs) -> _Result:
        given = signature.bind(*arguments, **keywords).arguments
        for name in lists:
            if isinstance(given.get(name), str | bytes | os.PathLike):
                raise InputError(f"`{name}` takes a list, also for one value.")
        return function(*arguments, **keywords)

    return checked


def indexes_of(index: Sequence[str], channel: Sequence[str], find_links: Sequence[str], offline: bool) -> Indexes:
    return Indexes(tuple(index), tuple(channel), tuple(find_links), offline)


def sandbox_of(
    variables: Sequence[str], mount: Sequence[str], network: bool, base_image: str | None, bake: bool
) -> Sandbox:
    return Sandbox(tuple(map(_variable, variables)), tuple(map(_mount, mount)), network, base_image, bake)


def _variable(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) or "\0" in value:
        raise InputError(f"-e takes KEY=VALUE, and {key!r} is not a variable's name.")
    if not equals and key not in os.environ:
        raise InputError(f"-e {key} passes this shell's {key} on, but it is not set.")
    return key, value if equals else os.environ[key]


def _mount(text: str) -> str:
    path = os.path.abspath(os.path.expanduser(text))
    if not os.path.exists(path):
        raise InputError(f"--mount {text} does not exist.")
    return path
