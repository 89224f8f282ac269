"""Makes whole scripts of a bug report's pieces of Python, and puts the likeliest to show the bug first.

A bystander is anyone in the thread but the reporter.

A block is one piece of Python, with the positions of its `start` and `end` among the report's lines.
"""

import ast
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from torchbisect.readers.report import cues, prose
from torchbisect.readers.report.blocks import CodeBlock, find_blocks
from torchbisect.readers.report.imports import lacking_imports
from torchbisect.readers.report.script_blocks import without_script_blocks
from torchbisect.readers.report.statements import ReportLine, ReportScript
from torchbisect.readers.report.syntax import (
    defined_names,
    imported_modules,
    syntax_error_line,
    tree_of,
    undefined_names,
)

_ASKS_FOR_VERSIONS = re.compile(r"__version__|\.version\b|is_available")
_REMEDY = re.compile(r"work.?around|\bfix\b|\bpatch|\bsolution|\binstead\b|\bexpected\b|\bsource\b", re.IGNORECASE)
"""Words that lead up to code other than the one that fails."""
_ERROR = re.compile(r"Traceback|\w(?:Error|Exception)\b|Segmentation fault")
_LINES_TO_ERROR = 8
"""How far below its script an error may begin."""
_LINES_OF_INTRODUCTION = 3
"""How far above a block the sentence that introduces it may stand."""
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Doubts(NamedTuple):
    """The reasons to think that a script is not the one that shows the bug, the weightiest first."""

    is_incomplete: bool
    only_imports: bool
    is_a_bystanders: bool
    is_said_to_work: bool
    shows_no_error: bool
    is_part_of_another: bool


def find_scripts(lines: Sequence[ReportLine], bystanders: Collection[int]) -> tuple[ReportScript, ...]:
    """Return the report's scripts, the likeliest first. `bystanders` has the numbers of other people's lines."""
    blocks = find_blocks(lines)
    parts_by_block = [_with_what_it_needs(block, blocks[:index]) for index, block in enumerate(blocks)]
    # The blocks that a later block builds on. The last of the parts is the block itself.
    needed = {part for parts in parts_by_block for part in parts[:-1]}
    doubted: dict[str, tuple[_Doubts, ReportScript]] = {}
    for block, parts in zip(blocks, parts_by_block, strict=True):
        script = _completed(parts, lines[block.start].number)
        if script is None:
            continue
        nearby = lines[block.start : block.end + _LINES_TO_ERROR]
        doubts = _Doubts(
            is_incomplete=bool(script.undefined),
            only_imports=not _does_work(script.text),
            is_a_bystanders=script.line in bystanders,
            is_said_to_work=_is_said_to_work(lines, block),
            shows_no_error=not any(_ERROR.search(line.text) for line in nearby),
            is_part_of_another=block in needed,
        )
        if script.text not in doubted or doubts < doubted[script.text][0]:
            doubted[script.text] = (doubts, script)
    return tuple(script for _, script in sorted(doubted.values(), key=lambda pair: pair[0]))


def _with_what_it_needs(block: CodeBlock, earlier: Sequence[CodeBlock]) -> list[CodeBlock]:
    """Return a block, after the earlier ones that define its names, and the steps between that work on those.

    Of an earlier block it may need only the imports.
    """
    parts = [block]
    lacking = undefined_names(block.code)
    for other in reversed(earlier):
        wanted = lacking & defined_names(other.code)
        if not wanted and not _is_a_step(other, lacking):
            continue
        imports = _imports_of(other.code)
        if wanted and wanted <= defined_names(imports):
            other = other._replace(code=imports)
        parts.insert(0, other)
        lacking = (lacking - defined_names(other.code)) | undefined_names(other.code)
    return parts


def _is_a_step(block: CodeBlock, names: set[str]) -> bool:
    """Tell whether a block changes an object with one of these names, as `metric.update(x)` does."""
    # A usual name such as `np` or `torch` is a module, and a call of it is no step.
    imports = "\n".join(lacking_imports(block.code))
    objects = (names & undefined_names(block.code)) - defined_names(imports)
    return any(re.search(rf"^\s*{name}\.\w", block.code, re.MULTILINE) for name in objects)


def _imports_of(code: str) -> str:
    imports = [node for node in tree_of(code).body if isinstance(node, ast.Import | ast.ImportFrom)]
    return "".join(f"{ast.unparse(node)}\n" for node in imports)


def _completed(parts: Sequence[CodeBlock], line: int) -> ReportScript | None:
    """Join blocks, and add the usual imports and the call of a lone test. Return None if that gives no script."""
    code = "".join(without_script_blocks(part.code) for part in parts)
    if syntax_error_line(code):
        return None
    imports = lacking_imports(code)
    calls = _lacking_calls(code)
    text = "".join(f"{row}\n" for row in imports) + code + "".join(f"{row}\n" for row in calls)
    if syntax_error_line(text):
        return None
    undefined = undefined_names(text)
    if "import *" in text:  # That may define any name.
        undefined = set()
    modules = imported_modules(text)
    is_fragment = bool(undefined) and not imported_modules(code)
    # A failing import needs no more than itself, unless it is torch's own, which is a fault of the install.
    # `_imports_of` gives one line for each import, so equal counts mean that the block has no other statement.
    last_block = parts[-1].code
    is_failing_import = _imports_of(last_block).count("\n") == len(tree_of(last_block).body)
    is_failing_import = is_failing_import and last_block.strip() != "import torch"
    if not modules or is_fragment or not (_does_work(last_block) or calls or is_failing_import):
        return None
    return ReportScript(text, line, (*imports, *calls), tuple(sorted(undefined)))


def _lacking_calls(code: str) -> list[str]:
    """Return a call of each function without parameters, if nothing calls it and it is a test or all that there is."""
    calls = []
    for node in tree_of(code).body:
        if not isinstance(node, ast.FunctionDef) or node.args.args:
            continue
        is_unused = len(re.findall(rf"\b{node.name}\b", code)) == 1
        if is_unused and (node.name.startswith("test") or not _does_work(code)):
            calls.append(f"{node.name}()")
    return calls


def _does_work(code: str) -> bool:
    """Tell whether code does more than import, define and ask about the install."""
    for node in tree_of(code).body:
        is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        source = ast.get_source_segment(code, node) or ""
        asks_for_versions = isinstance(node, ast.Expr) and _only_asks_for_versions(source)
        if not (isinstance(node, _DEFINITIONS) or is_constant or asks_for_versions):
            return True
    return False


def _only_asks_for_versions(statement: str) -> bool:
    """Tell whether a statement shows a version or the like, and calls nothing else but `print`."""
    called = set(re.findall(r"(\w+)\(", statement))
    return bool(_ASKS_FOR_VERSIONS.search(statement)) and called <= {"print", "format", "version", "is_available"}


def _is_said_to_work(lines: Sequence[ReportLine], block: CodeBlock) -> bool:
    """Tell whether the sentence above a block introduces code that works, or a remedy."""
    above = lines[max(block.start - _LINES_OF_INTRODUCTION, 0) : block.start]
    sentences = [sentence for line in above if not line.fenced for sentence in prose.sentences(line.text)]
    if not sentences or cues.FAILS.search(cues.WORKS.sub("", sentences[-1])):
        return False
    return bool(cues.WORKS.search(sentences[-1]) or _REMEDY.search(sentences[-1]))
