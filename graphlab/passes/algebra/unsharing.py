"""A product with several readers, none of which needs all of it."""

import math

from graphlab.graph import Builder, Graph, Node, Value, current_target, recursive
from graphlab.graph.editing import rewire
from graphlab.passes.algebra.chains import share_after_ordering
from graphlab.passes.algebra.readers import reader

_MOST_READERS = 4
_WORTH = 0.6


@recursive
def unshare_products(graph: Graph) -> Graph:
    """Give each reader its own copy of a product, if each can then do without most of it. Exact.

    >>> def leverage(a, b, y):
    ...     return jnp.trace(hat := a @ b), hat @ y
    >>> a = jnp.ones((32, 32))
    >>> graph = passes.normalise(Graph.from_jaxpr(jax.make_jaxpr(leverage)(a, a, a[0])))
    >>> [node.op for node in unshare_products(graph).nodes].count("dot_general")
    3
    """
    if "dot_general" not in graph.ops or current_target().sharded:
        return graph
    shared = {node.output: node for node in graph.nodes if _is_avoidable(graph, node)}
    if not shared:
        return graph
    builder = Builder(graph)
    for node in graph.nodes:
        copies = {value: Value(value.aval) for value in node.inputs if value in shared}
        for value, copy in copies.items():
            builder.keep(shared[value].replace(outputs=(copy,)))
        if not any(shared.get(value) is node for value in node.outputs):
            builder.keep(rewire(node, copies))
    return builder.finish()


def _is_avoidable(graph: Graph, node: Node) -> bool:
    if node.op != "dot_general" or graph.returns(node.output) or graph.is_constant(node.output):
        return False
    users = graph.users(node.output)
    # Copies of copies could multiply without bound.
    makers = filter(None, map(graph.producer, node.inputs))
    if any(maker.op == node.op and len(graph.users(maker.output)) > 1 for maker in makers):
        return False
    total = 0.0
    for user in users if 1 < len(users) <= _MOST_READERS else ():
        total += _share_needed(graph, node.output, user)
        if total > _WORTH:
            break
    return 0 < total <= _WORTH


def _share_needed(graph: Graph, product: Value, user: Node) -> float:
    """How much of the work on a product would be left if `user` alone read it."""
    ends = graph.users(user.output) if user.op == "select_n" else (user,)
    found = reader(graph, ends[0]) if len(ends) == 1 else None
    if found and found.reads[0][0] is product:
        return math.prod(found.reads[0][1].shape) / product.size
    return share_after_ordering(graph, user) if user.op in ("dot_general", "reduce_sum") else 1.0
