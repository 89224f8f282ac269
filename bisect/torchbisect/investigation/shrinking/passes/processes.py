"""The pass that does the work of a script's other processes in the script's own.

A spawned process imports its libraries anew, which takes many times as long as most candidates do.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, which map each node to what takes its place:
`()` deletes it. `script.names.statement` has every node as a key.
"""

import ast
from collections.abc import Iterator, Sequence

from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import called_name

_Changes = dict[ast.AST, ast.AST | Sequence[ast.AST]]

_LAUNCHERS = {"spawn", "start_processes"}
_LAUNCHERS_PARAMETERS = ("fn", "args", "nprocs")
_COUNTS_WORKERS = {"num_workers", "n_jobs"}
_NEEDS_WORKERS = {"persistent_workers", "prefetch_factor", "multiprocessing_context"}


def run_in_one_process(script: Script) -> Iterator[Rewrite]:
    """Call the function that torch would spawn, as rank 0 of 1. Or drop the workers of all loaders and estimators."""
    calls = [node for node in script.names.statement if isinstance(node, ast.Call)]
    for call in calls:
        if called_name(call) in _LAUNCHERS:
            yield Rewrite(script.place(call), _called_directly(call, script))
    options = [
        keyword for call in calls for keyword in call.keywords if keyword.arg in _COUNTS_WORKERS | _NEEDS_WORKERS
    ]
    yield Rewrite("workers", dict.fromkeys(options, ()))


def _called_directly(launch: ast.Call, script: Script) -> _Changes:
    """Return the changes that make `work(0, path)` of `spawn(work, args=(path,), nprocs=2)`, in a world of one."""
    given: dict[str | None, ast.expr] = dict(zip(_LAUNCHERS_PARAMETERS, launch.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in launch.keywords}
    if "fn" not in given:
        return {}
    packed = given.get("args", ast.Tuple([], ast.Load()))
    arguments = packed.elts if isinstance(packed, ast.Tuple | ast.List) else [ast.Starred(packed, ast.Load())]
    changes: _Changes = {launch: ast.Call(given["fn"], [ast.Constant(0), *arguments], [])}
    if "nprocs" in given:
        changes.update(dict.fromkeys(_world_sizes(given["nprocs"], arguments, script), ast.Constant(1)))
    return changes


def _world_sizes(count: ast.expr, arguments: Sequence[ast.expr], script: Script) -> list[ast.expr]:
    """Return the expressions that repeat the number of processes. A bare number counts only where it is passed so."""
    nodes = script.names.statement
    if isinstance(count, ast.Constant):
        places = [
            *arguments,
            *(node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "world_size"),
        ]
    else:
        places = [node for node in nodes if isinstance(node, type(count))]
    # A dump tells a read of a name from an assignment to it.
    return [node for node in places if ast.dump(node) == ast.dump(count)]
