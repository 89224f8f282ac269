"""Adapts a report's script to what trials can do: run it without a GPU, and compare what it prints."""

import ast
import re

from torchbisect.readers.report.syntax import syntax_error_line, tree_of

_ONTO_THE_CPU = (
    (r"""(["'])(?:cuda|mps|xpu)(?::\d)?\1""", r"\1cpu\1"),
    (r"\.(?:cuda|xpu)\([^()]*\)", ".cpu()"),
    (r"torch\.(?:cuda|mps|xpu)\.(?:synchronize|empty_cache|set_device|manual_seed\w*)\([^()]*\)", "None"),
    (r"torch\.cuda\.(\w+Tensor)", r"torch.\1"),
    (r"\bdevice=0\b", 'device="cpu"'),
)
"""Each way to name a GPU, and what takes its place."""
_DRAWS_AT_RANDOM = re.compile(r"rand|normal|uniform|nn\.[A-Z]|Model|shuffle")
"""A sign of random numbers. A layer's weights are random too."""
_LISTS_VERSIONS = (
    r"(?:(?:show|print)_(?:versions?|config|runtime|env(?:ironment)?(?:_info)?)|sys_info|session_info\.show)"
)
"""The functions with which libraries print what is installed, such as `pd.show_versions`."""
_SHOWS_A_VERSION = re.compile(rf"__version__|\.version\b|__file__|__config__|collect_env|\b{_LISTS_VERSIONS}\(")
_NESTED_LISTING = re.compile(rf"(?P<margin>\s+)(?:print\()?[\w.]*\b{_LISTS_VERSIONS}\([^()]*\)\)?\s*(?:#.*)?")
"""A call of one of those as a row of its own, in a function or under an `if`."""
_ONLY_PRINTS_A_VERSION = re.compile(r"print\((?:f?[\"'][\w :]*(?:[\"'], |\{))?\w+\.__version__(?:\}[\"'])?\)")
"""`print(torch.__version__)`, perhaps with a label."""
_PRINTS = re.compile(r"\bp?print\w*\(|stdout")


def on_the_cpu(script: str) -> str:
    """Put the CPU in place of a GPU. A script that asks whether there is one can do without, and stays as it is."""
    if "is_available" in script:
        return script
    for pattern, replacement in _ONTO_THE_CPU:
        script = re.sub(pattern, replacement, script)
    return script


def draws_at_random(script: str) -> bool:
    """Tell whether a script seems to work on random numbers."""
    return bool(_DRAWS_AT_RANDOM.search(script))


def comparable(script: str, *, has_torch: bool = True) -> str:
    """Make a script print the same in two releases that behave alike, and print its result if it does not yet.

    It prints no version any more, and its random numbers get a seed. `has_torch` says whether torch is installed.
    """
    rows = [_without_version(row) for row in script.split("\n")]
    if syntax_error_line("\n".join(rows)):
        return script
    prints_results = bool(_PRINTS.search("\n".join(row for row in rows if not _SHOWS_A_VERSION.search(row))))
    statements = tree_of("\n".join(rows)).body
    for node in reversed(statements):  # From the end, so that the earlier rows keep their numbers.
        changed = _comparable_statement(node, shows_value=not prints_results, is_last=node is statements[-1])
        # Whole rows are replaced, which would lose the other statement of `a; b`.
        shares_a_row = any(other is not node and other.lineno == node.lineno for other in statements)
        if changed is not None and not shares_a_row:
            rows[node.lineno - 1 : node.end_lineno] = changed
    if draws_at_random(script):
        rows = [*_lacking_seeds(script, has_torch), *rows]
    adapted = "\n".join(rows)
    if syntax_error_line(adapted):
        return script
    return adapted


def _without_version(row: str) -> str:
    """Put None in place of a version that a row prints beside a result. A row that prints nothing else goes later."""
    if listing := _NESTED_LISTING.fullmatch(row):
        return f"{listing['margin']}pass"
    if _ONLY_PRINTS_A_VERSION.fullmatch(row.rstrip()) or "print(" not in row:
        return row
    return re.sub(r"\b\w+\.__version__\b(?![.\[])", "None", row)


def _comparable_statement(node: ast.stmt, *, shows_value: bool, is_last: bool) -> list[str] | None:
    """Return the rows that take a top-level statement's place, or None if it stays.

    One that shows a version is dropped, and a result that nothing prints gets a `print`. `shows_value` says that the
    script prints no result of its own, so that the values of its calls, and of a final assignment, are printed too.
    """
    source = ast.unparse(node)
    if isinstance(node, ast.Expr) and _SHOWS_A_VERSION.search(source):
        return []
    if isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant) and not _PRINTS.search(source):
        # A notebook shows its last expression, and any other that is no call stands there only to be looked at.
        # A call that sets a seed gives no result: torch's returns a generator, which prints as its address.
        is_shown = is_last or not isinstance(node.value, ast.Call) or (shows_value and "seed" not in source)
        return [f"print({source})"] if is_shown else None
    if shows_value and is_last and isinstance(node, ast.Assign):
        return [source, f"print({ast.unparse(node.targets[0])})"]
    return None


def _lacking_seeds(script: str, has_torch: bool) -> list[str]:
    """Return the rows that seed the generators of torch and numpy, as far as the script uses them and sets none."""
    rows = []
    if has_torch and "manual_seed" not in script:
        rows += ["import torch", "torch.manual_seed(0)"]
    if re.search(r"(?:np|numpy)\.random\.", script) and "random.seed" not in script:
        rows += ["import numpy", "numpy.random.seed(0)"]
    return rows
