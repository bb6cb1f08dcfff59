"""Work that is the same in every step of a loop, done once before it."""

import functools
from collections.abc import Collection, Sequence

from graphlab.analysis.loops import FREE_OPS, fixed_inputs, invariants, is_cheap
from graphlab.analysis.views import is_reshape
from graphlab.graph import (
    Builder,
    Graph,
    Hit,
    Node,
    Value,
    ops,
    recursive,
)
from graphlab.graph.scratch import within_memory
from graphlab.transforms.hoisting import hoist

_BUDGET = 32 * 2**20


@recursive
def hoist_invariants(graph: Graph) -> Graph:
    """Compute before a `scan` or `while` whatever is the same in every step. Exact.

    Broadcasts and cheap arithmetic that would enlarge an array stay inside.

    >>> def decay(rate, xs):
    ...     return lax.scan(lambda h, x: (jnp.exp(rate) * h + x, None), xs[0], xs)[0]
    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(decay)(jnp.ones(3), jnp.ones((5, 3))))
    >>> [node.op for node in hoist_invariants(graph).nodes][-2:]
    ['exp', 'scan']
    """
    if graph.ops.isdisjoint(("scan", "while")):
        return graph
    loops = [
        node
        for node in graph.nested
        if node.op == "while" or (node.op == "scan" and node.params["length"] not in (0, 1))
    ]
    sites = dict.fromkeys(loops, "hoist_invariants")
    return within_memory(graph, sites, functools.partial(_hoisted, graph))


def _hoisted(graph: Graph, loops: Collection[Node]) -> Graph:
    builder = Builder(graph)
    for node in graph.nodes:
        loop, start = node, len(builder.nodes)
        if node in loops:
            for index in range(len(node.bodies)):
                if values := _affordable(builder, loop, index):
                    loop = hoist(builder, loop, index, values)
        builder.keep(loop)
        if loop is not node:
            after = tuple(builder.nodes[start:])
            builder.notes.append(Hit("hoist_invariants", node, (node,), after))
    return builder.finish()


def _affordable(builder: Builder, loop: Node, index: int) -> list[Value]:
    """The values to hoist, as far as memory allows: they all live as long as the loop runs."""
    body, fixed = loop.bodies[index], fixed_inputs(loop, index)
    if not fixed or any(value.is_symbolic for value in fixed):
        return []
    room = max(_BUDGET, sum(value.nbytes for value in fixed) // 3)
    values = []
    for node, value in _worth_storing(body, list(fixed)):
        if value.nbytes <= room:
            room -= value.nbytes
            values.append(value)
        else:
            reason = f"keeping its {value.nbytes:,} bytes for the whole loop takes too much memory"
            builder.decline("hoist_invariants", node, reason)
    return values


def _worth_storing(body: Graph, fixed: Sequence[Value]) -> list[tuple[Node, Value]]:
    sources = invariants(body, fixed)
    needed, found = set(body.outputs), []
    for node in reversed(body.nodes):
        results = [value for value in node.outputs if value in needed]
        if results and results[0] in sources and _saves_work(body, node, sources[results[0]]):
            found += [(node, value) for value in results]
        elif results or node.has_effects:
            needed.update(node.inputs)
    return found[::-1]


def _saves_work(body: Graph, node: Node, source_bytes: int) -> bool:
    if body.is_constant(node.outputs[0]):  # It folds where it is.
        return False
    if not is_cheap(node):
        return True
    # A product reads its operands from memory, in either order of their axes.
    multiplied = any(user.op in ops.PRODUCTS for user in body.users(node.output))
    grows = node.output.nbytes > source_bytes
    if node.op == "transpose":
        return not (multiplied or grows or is_reshape(node))
    return node.op not in FREE_OPS and (multiplied or not grows)
