"""Common subexpression elimination."""

from collections.abc import Hashable

import numpy as np

from graphlab.graph import Builder, Captured, Const, Graph, Node, Value, ops, recursive
from graphlab.graph.keys import value_key
from graphlab.graph.values import SMALL_CONSTANT


@recursive
def cse(graph: Graph) -> Graph:
    """Compute equal pure nodes once and store equal constants once. Exact.

    Operands of commutative ops may be swapped. Checkpoints are never merged or looked into from
    outside, so what they recompute is still recomputed. Nor are calls of a `custom_vjp` function.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x, y: (x + y) * (y + x))(1.0, 2.0))
    >>> [node.op for node in passes.cse(graph).nodes]
    ['add', 'mul']
    """
    builder = Builder(graph)
    builder.renamed.update(_repeated_constants(graph))
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes:
        node = builder.keep(node)
        if node.is_pure and not (node.bodies and _must_stay_apart(node)):
            keys = [value_key(value) for value in node.inputs]
            operands = frozenset(keys) if _commutes(node) else tuple(keys)
            first = seen.setdefault((node.op, operands, node.key), node)
            if first is not node:
                builder.nodes.pop()
                builder.replace(node.outputs, first.outputs, node)
    return builder.finish()


def _commutes(node: Node) -> bool:
    # Which zero `max(0.0, -0.0)` gives may depend on the order.
    return node.op in ops.COMMUTATIVE and (
        node.op not in ("max", "min") or node.output.dtype.kind in "biu"
    )


def _must_stay_apart(node: Node) -> bool:
    """A backward rule need not be linear, so each call must get its own cotangent."""
    nodes = (node, *(inner for body in node.bodies for inner in body.walk()))
    return any(inner.op in ("remat2", "custom_vjp_call") for inner in nodes)


def _repeated_constants(graph: Graph) -> dict[Value, Value]:
    """Each array constant that equals an earlier one. Only look-alikes are read in full."""
    values = dict.fromkeys(
        v for node in graph.nodes for v in node.inputs if isinstance(v, Captured)
    )
    arrays = [v for v in values if isinstance(v, Const) and v.is_numeric and v.shape]
    by_type: dict[Hashable, list[Const]] = {}
    for value in arrays:
        by_type.setdefault(value.aval, []).append(value)
    repeats: dict[Value, Value] = {}
    for group in (group for group in by_type.values() if len(group) > 1):
        alike: dict[bytes, list[Const]] = {}
        for value in group:
            earlier = alike.setdefault(value.sample, [])
            small = value.size <= SMALL_CONSTANT
            same = next((other for other in earlier if small or _equal(value, other)), None)
            if same is None:
                earlier.append(value)
            else:
                repeats[value] = same
    return repeats


def _equal(a: Const, b: Const) -> bool:
    bits = np.dtype((np.void, a.dtype.itemsize)) if a.dtype.itemsize > 8 else f"u{a.dtype.itemsize}"
    return a.data is b.data or np.array_equal(a.numpy().view(bits), b.numpy().view(bits))
