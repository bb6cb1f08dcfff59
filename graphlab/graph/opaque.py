"""The nodes that graphlab cannot see into, such as an exported call or a callback."""

import functools
from collections.abc import Iterable

from graphlab.graph import compat
from graphlab.graph.node import Node


class OpaqueWarning(UserWarning):
    """A figure rests on nodes that graphlab cannot see into."""


def describe_opaque(nodes: Iterable[Node]) -> str:
    """A sentence that names the nodes; empty if there is none."""
    places = list(dict.fromkeys(f"`{node.op}` at {node.source}" for node in nodes))
    places[4:] = [f"{len(places) - 4} more"] * (len(places) > 4)
    return f"graphlab cannot see into {', '.join(places)}." if places else ""


def least_flops(node: Node) -> int:
    """An opaque node at least reads its operands and writes its results."""
    return max(1, sum(v.size for v in (*node.inputs, *node.outputs) if not v.is_symbolic))


@functools.lru_cache(64)
def flops_by_xla(node: Node) -> int:
    """XLA's own count for one node, in which a loop runs once; 0 if it has none."""
    try:
        with compat.plain_jit():
            lowered = compat.jit(lambda *xs: node(*xs)).lower(*(v.aval for v in node.inputs))
        return max(0, int((lowered.cost_analysis() or {}).get("flops", 0)))
    except Exception:  # It is for another platform, or XLA cannot see into it either.
        return 0
