"""How often the bodies in a kernel run, where the data decide that.

The profiler sees each trip of XLA's loops, but a kernel is one op to it. So a program whose
kernels hold `while` loops or branches is run once more, with a counter in each body.
"""

import collections
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.checking.stepping import running_bodies, running_nodes, watch
from graphlab.graph import Graph, Node, ops


def count_trips(graph: Graph, args: Sequence[Any]) -> dict[Graph, float]:
    """For each such body, how often it runs on average when its node runs once."""
    kernels = (node for node in running_nodes(graph) if node.op == ops.KERNEL)
    inside = (node for kernel in kernels for node in running_nodes(kernel.bodies[0]))
    owners: dict[Graph, set[Node]] = collections.defaultdict(set)
    for node in inside:
        for body in running_bodies(node) if node.op in ("while", "cond") else ():
            if body.nodes:
                owners[body].add(node)
    if not owners:
        return {}
    runs = _runs(graph, args, {n for body in owners for n in (body.nodes[0], *owners[body])})
    return {
        body: runs[body.nodes[0]] / max(1, sum(runs[node] for node in nodes))
        for body, nodes in owners.items()
    }


def _runs(graph: Graph, args: Sequence[Any], nodes: set[Node]) -> dict[Node, int]:
    index = {node: at for at, node in enumerate(nodes)}
    counts = jax.new_ref(jnp.zeros(len(index), jnp.uint32))

    def count(node: Node, *_: Any) -> bool:
        counts[index[node]] += 1
        return False

    watch(graph, args, index, count, compiled=True)
    return dict(zip(index, counts[...].tolist(), strict=True))
