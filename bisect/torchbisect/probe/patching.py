"""Puts definitions into modules that are loaded already. Each `patch.py` begins with this text."""

import __future__

import contextlib
import functools
import importlib
import inspect
import sys
import textwrap
import types
from typing import Any, Dict, Iterator, Tuple

_DEEPEST_WRAPPING = 4
"""How many layers of decorators are searched for the function inside them."""


def require(package: str, module: str, release: str) -> None:
    """Raise ImportError unless the package is installed in this release, or in a build of it such as 2.0.0.post1."""
    installed = getattr(importlib.import_module(module), "__version__", None)
    installed = str(installed or importlib.import_module("importlib.metadata").version(package))
    if not (installed.partition("+")[0] + ".").startswith(release + "."):
        raise ImportError(f"This patch is for {package} {release}, and {installed} is installed.")


def create(module: str, package: str) -> None:
    """Make an empty module, for helpers whose own file this release lacks. Relative imports start from `package`."""
    created = types.ModuleType(module)
    created.__file__ = f"<{module}>"
    created.__package__ = package
    sys.modules.setdefault(module, created)


def provide(module: str, text: str) -> None:
    """Run an import or a helper's definition in a module. Errors are ignored, since the patch may never need it."""
    with contextlib.suppress(Exception):
        names = vars(importlib.import_module(module))
        _run(text, names, names)


def mangled(name: str) -> str:
    """Return the attribute that holds the last part of a dotted name: `b` for `A.b`, but `_A__b` for `A.__b`."""
    *classes, last = name.split(".")
    prefix = classes[-1].lstrip("_") if classes else ""
    if prefix and last.startswith("__") and not last.endswith("__"):
        return f"_{prefix}{last}"
    return last


def remove(module: str, name: str) -> None:
    """Delete a function or variable. Here and below, `name` may lie in a class, as `Subset.__getitems__` does."""
    with _changing(module, name) as (_, owner, attribute):
        delattr(owner, attribute)


def assign(module: str, name: str, text: str) -> None:
    """Give a variable the value that some statements compute."""
    with _changing(module, name) as (names, owner, attribute):
        if "." in name:
            # Only the class's body is run. Making a class of it would act on `__slots__` and on descriptors.
            statement = _compile(_in_class(name, text), names)
            body = next(constant for constant in statement.co_consts if inspect.iscode(constant))
            scope = dict(vars(owner))
            exec(body, names, scope)
        else:
            scope = names
            _run(text, names, scope)
        setattr(owner, attribute, scope[attribute])


def define(module: str, name: str, text: str) -> None:
    """Replace a function with the one that `text` defines.

    If possible only its code is swapped, so that every existing reference to the function gets the change too.
    """
    with _changing(module, name) as (names, owner, attribute):
        old = vars(owner).get(attribute)
        new = _build_aside(names, owner, name, text)
        if not _swap_code(old, new, name, names["__file__"]):
            _replace(names, owner, name, text, old)


def _build_aside(names: Dict[str, Any], owner: Any, name: str, text: str) -> Any:
    """Return the function that a text defines, and change neither its module nor its class.

    Here and below, `names` are the module's globals, and `owner` is the module or class that holds `name`.
    """
    if not inspect.isclass(owner):
        return _build(dict(names), owner, name, text)
    # Decorators may name the class's members.
    members = {key: value for key, value in vars(owner).items() if key == mangled(name) or not key.startswith("__")}
    indent = text[: len(text) - len(text.lstrip())]
    return _build(dict(names, _members=members), owner, name, f"{indent}locals().update(_members)\n{text}")


def _build(names: Dict[str, Any], owner: Any, name: str, text: str) -> Any:
    """Return the function that a text defines, with `names` as its globals."""
    scope: Dict[str, Any] = {}
    if not inspect.isclass(owner):
        _run(text, names, scope)
        return scope[mangled(name)]
    _run(_in_class(name, text), names, scope)
    return vars(scope[name.split(".")[-2]])[mangled(name)]


def _in_class(name: str, text: str) -> str:
    """Put a member's text in a class named as in the source, where `super()` and `self.__x` compile as they should."""
    if not text[0].isspace():
        text = textwrap.indent(text, "    ")
    return f"class {name.split('.')[-2]}:\n{text}"


def _swap_code(old: Any, new: Any, name: str, file: str) -> bool:
    """Move the new function's code into the old one. Return False if their decorators or closures differ."""
    old_functions = list(_plain_functions(old, name, file))
    new_functions = list(_plain_functions(new, name, file))
    old_closures = [function.__code__.co_freevars for function in old_functions]
    new_closures = [function.__code__.co_freevars for function in new_functions]
    if not old_functions or old_closures != new_closures or _wrappers(old) != _wrappers(new):
        return False
    for index, function in enumerate(old_functions):
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(function, part, getattr(new_functions[index], part))
    return True


def _replace(names: Dict[str, Any], owner: Any, name: str, text: str, old: Any) -> None:
    """Put a new function in the old one's place, and wherever else in its package that was imported."""
    attribute = mangled(name)
    new = _build(names, owner, name, text)
    for function in _plain_functions(new, name, names["__file__"]):
        if "__class__" in function.__code__.co_freevars:  # which `super()` reads
            function.__closure__[function.__code__.co_freevars.index("__class__")].cell_contents = owner
    setattr(owner, attribute, new)
    if old is None or inspect.isclass(owner):
        return
    package = names["__name__"].partition(".")[0]
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == package and getattr(module, "__dict__", {}).get(attribute) is old:
            setattr(module, attribute, new)


def _plain_functions(value: Any, name: str, file: str, depth: int = 0) -> Iterator[Any]:
    """Yield the functions of that name and file inside whatever decorates them. A property may hold two."""
    as_written = name.rpartition(".")[2]  # The name of a function's code is never mangled.
    if inspect.isfunction(value) and (value.__code__.co_name, value.__code__.co_filename) == (as_written, file):
        yield value
    elif depth < _DEEPEST_WRAPPING and value is not None:
        # Where a method, a property, a partial and `functools.wraps` keep what they wrap. Failing that, a closure does.
        wrapped = [getattr(value, part, None) for part in ("__func__", "fget", "fset", "func", "__wrapped__")]
        if inspect.isfunction(value) and not any(wrapped):
            wrapped = [cell.cell_contents for cell in value.__closure__ or () if callable(cell.cell_contents)]
        for inner in {id(inner): inner for inner in wrapped}.values():
            yield from _plain_functions(inner, name, file, depth + 1)


def _wrappers(value: Any) -> Tuple[Any, ...]:
    """Return the type and the name of each layer of a decorated function, outermost first."""
    layer = (type(value), getattr(getattr(value, "__code__", None), "co_name", ""))
    inner = getattr(value, "__func__", None) or getattr(value, "__wrapped__", None)
    if not inner:
        return layer
    return layer + _wrappers(inner)


def _run(text: str, names: Dict[str, Any], scope: Dict[str, Any]) -> None:
    """Run code as part of the module whose globals are `names`."""
    exec(_compile(text, names), names, scope)


def _compile(text: str, names: Dict[str, Any]) -> types.CodeType:
    """Compile code as part of a module's file. Its annotations will not be evaluated."""
    if text[0].isspace():
        text = "if True:\n" + text  # Indented text compiles only inside a block.
    flags = getattr(getattr(__future__, "annotations", None), "compiler_flag", 0)
    code: types.CodeType = compile(text, names["__file__"], "exec", flags)
    return code


@contextlib.contextmanager
def _changing(module: str, name: str) -> Iterator[Tuple[Dict[str, Any], Any, str]]:
    """Yield a module's globals, the module or class that holds `name`, and its attribute there.

    Any error in the block becomes an ImportError that says what could not be changed.
    """
    try:
        loaded = importlib.import_module(module)
        parts = name.split(".")
        *classes, attribute = (mangled(".".join(parts[: index + 1])) for index in range(len(parts)))
        yield vars(loaded), functools.reduce(getattr, classes, loaded), attribute
    except Exception as error:
        raise ImportError(f"This patch cannot change {module}.{name}: {error!r}") from None
