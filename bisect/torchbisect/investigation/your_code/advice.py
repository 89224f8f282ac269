"""What the last good release's warnings, and the two releases' signatures, say about the user's line.

The culprit is the package whose release brought the bug. Warnings and signatures come back from trials,
so they are checked as they are read.
"""

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from torchbisect.facts.packaging import project_of
from torchbisect.investigation.culprit.own_code import OwnLine

_LONGEST_ADVICE = 300
_OF_A_COMING_CHANGE = re.compile(r"deprecat|future|removed", re.IGNORECASE)
_CATCH_ALLS = {"VAR_POSITIONAL", "VAR_KEYWORD"}
_BY_POSITION = {"POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"}
"""Kinds of parameter, as `inspect` names them. The catch-alls are `*args` and `**kwargs`."""
_NO_CONSTANT = "..."
"""What a trial writes for a default that is no plain constant."""


class _SeenWarning(Struct):
    """A warning that a trial recorded, with the line of the user's file that led to it."""

    line: int
    category: str
    message: str
    modules: list[str]
    """The top-level modules between the user's line and the warning."""


class Parameter(Struct):
    """One parameter of a callable, as the probe describes it."""

    name: str
    kind: str
    default: str | None
    """Its source text, `...` if it is no plain constant, or None if there is no default."""


class ParameterChange(NamedTuple):
    """How a callable's signature changed in a way that concerns one call."""

    sentence: str
    call: ast.Call
    old_name: str = ""
    """A keyword of the call that is gone."""
    new_name: str = ""
    """The keyword that took its place, if one did."""
    old_default: str = ""
    """A `name=value` that keeps a default as it was."""

    @property
    def parameter(self) -> str:
        """The keyword that is gone, or whose default changed. It is empty for any other change."""
        return self.old_name or self.old_default.partition("=")[0]


def deprecation_at(line: OwnLine, culprit: str, error: str, written: bytes) -> str:
    """Return the culprit's deprecation warning that concerns the user's failing line, or "" if there is none.

    A warning concerns the line if it was given there, or if it names something that both the line and `error` name.
    One that names something which the line uses comes first, and at an import no other counts, since an import runs
    whole modules. `written` has the warnings that a trial addressed to the user's file, one JSON object a line.
    """
    warnings = _read_warnings(written)
    # The full names that the line takes from the culprit, such as `numpy.linalg.norm`. Then those of their last words
    # that the error has too.
    culprits_names = [name for name in line.imported_names if project_of(name.partition(".")[0]) == culprit]
    failing_names = _words(error) & {name.rpartition(".")[2] for name in culprits_names if "." in name}

    is_import = any(isinstance(node, ast.Import | ast.ImportFrom) for node in line.nodes)
    naming, others = [], []
    on_the_line_first = sorted(warnings, key=lambda warning: warning.line != line.number)
    for warning in on_the_line_first:
        if not _OF_A_COMING_CHANGE.search(f"{warning.category} {warning.message}"):
            continue
        # A warning from compiled code leaves no frame of its package.
        is_the_culprits = culprit in map(project_of, warning.modules) or (culprits_names and not warning.modules)
        names = _names_used(line) if warning.line == line.number else failing_names
        if is_the_culprits and names & _words(warning.message):
            naming.append(warning.message)
        elif is_the_culprits and warning.line == line.number and not is_import:
            others.append(warning.message)
    messages = naming or others
    return textwrap.shorten(messages[0], _LONGEST_ADVICE, placeholder=" …") if messages else ""


def names_what_is_used(warning: str, line: OwnLine) -> bool:
    """Whether a warning names something that a line uses."""
    return bool(_names_used(line) & _words(warning))


def _names_used(line: OwnLine) -> set[str]:
    """Return the modules, functions, attributes and keywords that a line uses. A package counts only if imported."""
    names = {word for name in line.imported_names for word in name.split(".")[1:]}
    for node in line.nodes:
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names.update(name.partition(".")[0] for name in line.imported_names)
        elif isinstance(node, ast.Call):
            names.update(keyword.arg for keyword in node.keywords if keyword.arg)
    return names


def is_about_any(warning: str, changes: Sequence[ParameterChange]) -> bool:
    """Whether a warning names one of the parameters that changed."""
    return any(change.parameter in _words(warning) for change in changes)


def _read_warnings(written: bytes) -> list[_SeenWarning]:
    """Decode the warnings that a trial wrote, and skip any line that is malformed."""
    warnings = []
    for text in written.splitlines():
        try:
            warnings.append(msgspec.json.decode(text, type=_SeenWarning))
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return warnings


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def read_signatures(written: bytes) -> dict[str, list[Parameter]]:
    """Decode the signatures that a trial wrote, by full name. There are none if that is malformed."""
    try:
        return msgspec.json.decode(written, type=dict[str, list[Parameter]])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def parameter_changes(
    name: str, call: ast.Call, before: Sequence[Parameter], after: Sequence[Parameter]
) -> list[ParameterChange]:
    """List the changes that affect a call: a keyword that is gone, one that is now required, and changed defaults.

    `name` is the callable's full name, and `before` and `after` are its parameters in the good and the bad release.
    """
    old = {parameter.name: parameter for parameter in before if parameter.kind not in _CATCH_ALLS}
    new = {parameter.name: parameter for parameter in after if parameter.kind not in _CATCH_ALLS}
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg]
    positional = [parameter.name for parameter in after if parameter.kind in _BY_POSITION]
    passed = {*keywords, *positional[: len(call.args)]}
    return _lost_keywords(name, call, old, new) + _changed_defaults(name, call, old, new, passed)


def _lost_keywords(
    name: str, call: ast.Call, old: Mapping[str, Parameter], new: Mapping[str, Parameter]
) -> list[ParameterChange]:
    """List the call's keywords that the new signature lacks, each with its successor if it seems to be renamed."""
    added = [parameter for parameter in new if parameter not in old and parameter.isidentifier()]
    removed = [parameter for parameter in old if parameter not in new]
    changes = []
    for keyword in (keyword.arg for keyword in call.keywords if keyword.arg):
        if keyword not in removed:
            continue
        # As many new parameters as lost ones are taken to be renamings, in the same order.
        if len(added) == len(removed):
            successor = added[removed.index(keyword)]
            changes.append(ParameterChange(f"{name} has {successor} in place of {keyword}.", call, keyword, successor))
        else:
            changes.append(ParameterChange(f"{name} no longer has the parameter {keyword}.", call, keyword))
    return changes


def _changed_defaults(
    name: str, call: ast.Call, old: Mapping[str, Parameter], new: Mapping[str, Parameter], passed: set[str]
) -> list[ParameterChange]:
    """List the parameters that the call does not pass, and that are now required or have another default.

    A name comes from a trial, so one that is no identifier is skipped.
    """
    changes = []
    for parameter in new.values():
        if parameter.name in passed or not parameter.name.isidentifier():
            continue
        was = old.get(parameter.name)
        was_required = was is not None and was.default is None
        if parameter.default is None and not was_required:
            changes.append(ParameterChange(f"{name} now requires the argument {parameter.name}.", call))
        elif was and was.default != parameter.default and _is_constant(was.default):
            now = f"is {parameter.default}" if _is_constant(parameter.default) else "has changed"
            sentence = f"The default of {parameter.name} in {name} was {was.default}, and {now}."
            changes.append(ParameterChange(sentence, call, old_default=f"{parameter.name}={was.default}"))
    return changes


def _is_constant(text: str | None) -> bool:
    """Whether some text is one short literal, and so is safe to put into the user's file."""
    if text is None or text == _NO_CONSTANT or len(text) > _LONGEST_ADVICE or not text.isprintable():
        return False
    try:
        return repr(ast.literal_eval(text)) == text
    except (ValueError, SyntaxError, TypeError):
        return False
