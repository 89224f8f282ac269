"""Which of a cluster's nodes a command uses."""

from collections import Counter
from collections.abc import Sequence

from torchbisect.execution.cluster.node import Node
from torchbisect.model.errors import InputError
from torchbisect.model.versions import numbers


def choose_nodes(nodes: Sequence[Node], device: str, names: str | None) -> list[Node]:
    """The nodes that `--device` and `--gpu` mean, kind by kind.

    Without `--gpu` they have one kind of GPU or none, or the GPU would be a hidden axis. Within a kind the oldest
    driver comes first: locks are resolved for the first, and must run on all.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"With --ray, --device takes auto, cpu or cuda, not {device!r}. --gpu chooses among GPUs.")
    if device == "cpu" and names is not None:
        raise InputError("--gpu cannot go with --device cpu.")
    counts: Counter[str] = Counter()
    for node in sorted(nodes, key=lambda node: node.kind or ""):
        counts.update({node.kind: node.room} if node.kind else {})
    if not counts and (names is not None or device == "cuda"):
        raise InputError(f"{'--device cuda' if names is None else '--gpu'} needs a GPU, and no node has one.")
    if not counts or device == "cpu":
        return [node.without_gpu() for node in nodes]
    if names is None:
        kinds = [counts.most_common(1)[0][0]]
    elif names.strip().lower() == "all":
        kinds = list(counts)
    else:
        kinds = list(dict.fromkeys(kind for name in names.split(",") for kind in _kinds_named(name.strip(), nodes)))
    by_driver = sorted(nodes, key=lambda node: numbers(node.hardware.gpu.driver) if node.hardware.gpu else ())
    return [node for kind in kinds for node in by_driver if node.kind == kind]


def of_one_backend(nodes: Sequence[Node], backends: Sequence[str]) -> list[Node]:
    """Keep the nodes that have the best of the `backends` that any has. Otherwise it would be a hidden axis."""
    best = min((node.backend for node in nodes), key=backends.index)
    kept = [node for node in nodes if node.backend == best]
    kept_kinds = {node.kind for node in kept}
    for node in nodes:
        if node.kind not in kept_kinds:
            advice = f"Pass --backend {node.backend} to use that on every node."
            raise InputError(f"Some nodes have {best}, and none with {node.kind} does. {advice}")
    return kept


def _kinds_named(name: str, nodes: Sequence[Node]) -> list[str]:
    """One of Ray's types may cover several kinds, as `A100` covers two sizes of memory."""
    known = sorted({(node.kind, node.accelerator) for node in nodes if node.kind})
    if kinds := [kind for kind, short in known if name and name.lower() in (kind.lower(), short.lower())]:
        return kinds
    listing = ", ".join(f"{kind} ({short})" if short else kind for kind, short in known)
    raise InputError(f"No node has a GPU called {name!r}. The cluster has: {listing}.")
