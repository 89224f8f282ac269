"""Turns round a script that passes where the bug is, so that it fails there.

That is a script which ought to raise an error and does not, or a test that expects the very error which is the bug.
"""

import ast
import re
from collections.abc import Iterator

from torchbisect.readers.report.expectations import says_nothing_is_raised
from torchbisect.readers.report.statements import BugReport, Wish
from torchbisect.readers.report.syntax import syntax_error_line, tree_of
from torchbisect.triage.caught import can_swallow_errors

NO_ERROR = "no error was raised"
"""The message with which an inverted script fails."""
_CANNOT_RUN = ("ImportError", "NameError", "SyntaxError")
_PROBABLY_CANNOT_RUN = {"AttributeError": "AttributeError", "OSError": "(?:OS|IO|FileNotFound|Permission)Error"}
"""Further errors that are no pass, each with the names by which a report may yet ask for it."""
_ENDING = """\
except ({unfit}):
    raise  # This release cannot run the script.
except Exception as error:
    if any(words in str(error) for words in ("unexpected keyword", "positional argument", "is not available")):
        raise  # Nor can this one.
else:
    raise AssertionError("{message}")
"""
_RAISES = re.compile(r"(?:\w+\.)*(?:raises|assertRaises(?:Regexp?)?|assert_raises(?:_regex)?)")
_ENDS_BY_ITSELF = re.compile(r"\b(?:exit|quit|(?:unittest|pytest)\.main|run_tests)\(")
_CALLS_IT_A_BUG = re.compile(
    r"(?<![a-z])(?:bug(?:gy)?|wrongly|incorrectly|unexpectedly|should(?:n't| not) (?:raise|fail|throw))(?![a-z])",
    re.IGNORECASE,
)
_TEST_FAILS = re.compile(r"\btests? (?:\w+ ){0,2}fail|\bfailing test", re.IGNORECASE)
_INDENT = "    "


def failing_without_an_error(script: str, report: BugReport) -> str:
    """Make a script pass if its calls raise an error and fail if they do not, where the report asks for that error.

    A script that judges for itself stays as it is: one that asserts, expects or catches an error, or exits.
    """
    if report.expectation.wish is not Wish.AN_ERROR or syntax_error_line(script):
        return script
    tree = tree_of(script)
    judges = any(isinstance(node, ast.Assert) or _is_raises(node) for node in ast.walk(tree))
    if judges or can_swallow_errors(script) or _ENDS_BY_ITSELF.search(script) or re.search(r"\bassert\w+\(", script):
        return script
    first = next((node for node in tree.body if not _is_preamble(node)), None)
    if first is None:
        return script
    start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])])
    rows = script.rstrip("\n").split("\n")
    in_strings = _rows_inside_strings(tree)
    body = [
        row if number in in_strings or not row else _INDENT + row for number, row in enumerate(rows[start - 1 :], start)
    ]
    text = "\n".join(line.text for line in report.lines)
    unfit = [*_CANNOT_RUN, *(name for name, asked in _PROBABLY_CANNOT_RUN.items() if not re.search(asked, text))]
    ending = _ENDING.format(unfit=", ".join(unfit), message=NO_ERROR)
    inverted = "\n".join([*rows[: start - 1], "try:", *body, ending])
    return script if syntax_error_line(inverted) else inverted


def without_expecting_the_bug(script: str, report: BugReport) -> tuple[str, tuple[str, ...]]:
    """Take away each `raises` or `assertRaises` that expects the error which the report complains of.

    Return the script, and the calls that were taken away.
    """
    if report.expectation.wish is not Wish.NONE or syntax_error_line(script):
        return script, ()
    tree = tree_of(script)
    rows = script.split("\n")
    in_strings = _rows_inside_strings(tree)
    removed = []
    edits: dict[int, list[str]] = {}  # By a row's number, the rows that take its place.
    for statement, call in _expectations(tree):
        if not _expects_the_bug(statement, call, tree, rows, report):
            continue
        removed.append(ast.unparse(call))
        edits |= _unwrapped(statement, call, rows, in_strings)
        for reader in _readers_of_the_error(statement, tree):
            edits |= _replaced(reader, "pass", rows)
    changed = "\n".join(new for number, row in enumerate(rows, 1) for new in edits.get(number, [row]))
    if syntax_error_line(changed):
        return script, ()
    return changed, tuple(dict.fromkeys(removed))


def is_expected_as_the_bug(signature: str, report: BugReport) -> bool:
    """Tell whether a trial's error is one that a `raises` of the report expected, before that was taken away."""
    for script in report.scripts:
        _, removed = without_expecting_the_bug(script.text, report)
        calls = (node for source in removed for node in ast.walk(tree_of(source)) if isinstance(node, ast.Call))
        if any(_is_raises(call) and _describes(call, signature) for call in calls):
            return True
    return False


def _describes(call: ast.Call, error: str) -> bool:
    """Tell whether an error's text has the class that a `raises` names, and the words of its pattern."""
    classes = re.findall(r"(\w+)(?![\w.])", ast.unparse(call.args[0]))
    has_the_class = any(re.search(rf"\b{name}\b", error) for name in classes)
    return has_the_class and all(word in error for word in _words_of_pattern(call))


def _words_of_pattern(call: ast.Call) -> list[str]:
    """Return the words that a `raises` looks for. The pattern is never run: a stranger's may take for ever."""
    patterns = [keyword.value for keyword in call.keywords if keyword.arg == "match"]
    patterns += call.args[1 : _own_arguments(call)]
    if not patterns or not isinstance(patterns[0], ast.Constant):
        return []
    return re.findall(r"[A-Za-z_]{3,}", re.sub(r"\\.", " ", str(patterns[0].value)))


def _is_preamble(node: ast.stmt) -> bool:
    is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_a_docstring or isinstance(node, ast.Import | ast.ImportFrom)


def _is_raises(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_RAISES.fullmatch(ast.unparse(node.func)))


def _span(node: ast.stmt | ast.expr) -> range:
    """Return the numbers of a node's rows."""
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _rows_inside_strings(tree: ast.Module) -> set[int]:
    """Return the numbers of the rows that go on with a string, whose indentation may be part of its value."""
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    return {number for string in strings for number in _span(string)[1:]}


def _expectations(tree: ast.Module) -> Iterator[tuple[ast.With | ast.Expr, ast.Call]]:
    """Yield each `with raises(Error):` and each `raises(Error, function, ...)`, with that call."""
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and len(node.items) == 1:
            call = node.items[0].context_expr
            if isinstance(call, ast.Call) and _is_raises(call) and call.args:
                yield node, call
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            call = node.value
            if _is_raises(call) and len(call.args) > _own_arguments(call):
                yield node, call


def _own_arguments(call: ast.Call) -> int:
    """Count the positional arguments that describe the error: its class, and perhaps a pattern."""
    return 2 if "regex" in ast.unparse(call.func).lower() else 1


def _expects_the_bug(
    statement: ast.With | ast.Expr, call: ast.Call, tree: ast.Module, rows: list[str], report: BugReport
) -> bool:
    """Tell whether the report quotes the expected error as its own, or quotes none and the test calls it a bug."""
    own = [line for line in report.lines if line.number not in report.bystanders]
    # Then the test may be right as it is, and fail where the bug is.
    if any(says_nothing_is_raised(line.text.lstrip("# ")) or "not raised" in line.text for line in own):
        return False
    is_called_a_bug = bool(_CALLS_IT_A_BUG.search(_remarks_on(statement, tree, rows)))
    error = report.failing.error or report.probable.error
    if not error or error.line.text in (row.strip() for row in rows):
        return is_called_a_bug and not any(_TEST_FAILS.search(line.text) for line in own if not line.fenced)
    if not _describes(call, error.line.text):
        return False
    if _words_of_pattern(call):
        return True
    # The class alone is not enough: a test may rightly expect a ValueError of one call, and get one from another.
    inside = {rows[node.lineno - 1].strip() for node in statement.body} if isinstance(statement, ast.With) else set()
    is_in_the_traceback = any(sum(line.text.endswith(row) for line in own) > 1 for row in inside)
    return is_called_a_bug or is_in_the_traceback


def _remarks_on(statement: ast.stmt, tree: ast.Module, rows: list[str]) -> str:
    """Return the comments in and just above a statement, and its function's name and docstring if it is alone there."""
    nearby = rows[statement.lineno - 1 : statement.end_lineno]
    if statement.lineno > 1 and rows[statement.lineno - 2].lstrip().startswith("#"):
        nearby.append(rows[statement.lineno - 2])
    remarks = [row.partition("#")[2] for row in nearby]
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef) or statement.lineno not in _span(node):
            continue
        if sum(map(_is_raises, ast.walk(node))) == 1:
            remarks += [node.name, ast.get_docstring(node) or ""]
    return "\n".join(remarks)


def _unwrapped(
    statement: ast.With | ast.Expr, call: ast.Call, rows: list[str], in_strings: set[int]
) -> dict[int, list[str]]:
    """Return the edits that leave only the code which was expected to raise."""
    if isinstance(statement, ast.Expr):
        function, *arguments = call.args[_own_arguments(call) :]
        return _replaced(statement, ast.unparse(ast.Call(function, arguments, call.keywords)), rows)
    first = statement.body[0]
    if rows[first.lineno - 1][: first.col_offset].strip():  # The body stands behind the colon.
        return _replaced(statement, "; ".join(map(ast.unparse, statement.body)), rows)
    edits: dict[int, list[str]] = {}
    for number in _span(statement):
        row = rows[number - 1]
        if number < first.lineno:
            edits[number] = []
        elif number not in in_strings and row[: first.col_offset].isspace():
            edits[number] = [row[: statement.col_offset] + row[first.col_offset :]]
    return edits


def _replaced(statement: ast.stmt, code: str, rows: list[str]) -> dict[int, list[str]]:
    """Return the edits that put one row of code in a statement's place."""
    edits: dict[int, list[str]] = {number: [] for number in _span(statement)}
    edits[statement.lineno] = [rows[statement.lineno - 1][: statement.col_offset] + code]
    return edits


def _readers_of_the_error(statement: ast.With | ast.Expr, tree: ast.Module) -> Iterator[ast.stmt]:
    """Yield the statements that look at the `info` of `with raises(...) as info`, until that name is bound again."""
    target = statement.items[0].optional_vars if isinstance(statement, ast.With) else None
    if not isinstance(target, ast.Name):
        return
    blocks = (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse", "finalbody"))
    block = next(block for block in blocks if isinstance(block, list) and statement in block)
    tainted = {target.id}
    for later in block[block.index(statement) + 1 :]:
        names = [node for node in ast.walk(later) if isinstance(node, ast.Name)]
        bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if target.id in bound:
            return
        if any(name.id in tainted for name in names):
            tainted |= bound
            yield later
