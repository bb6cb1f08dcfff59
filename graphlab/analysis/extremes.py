"""Maxima and minima, which XLA handles in ways that depend on the code around them."""

import heapq

from graphlab.analysis.arrays import is_float
from graphlab.analysis.views import elementwise_producers, origin
from graphlab.graph import Graph, Node, Value, ops

_SPREADS_NAN = ops.VIEWS | {
    "abs",
    "add",
    "add_any",
    "div",
    "integer_pow",
    "log",
    "mul",
    "neg",
    "sub",
}


def fragile_operands(graph: Graph) -> list[Value]:
    """The results of multiply-adds of which a maximum is taken, other than to shift them.

    A gradient looks for the elements that equal the maximum. If XLA computes them again in another
    kernel, it may round them differently and find none.
    """

    def is_only_shifted(x: Value) -> bool:
        return {reader.op for reader in graph.users(x)} & {"sub", "eq"} == {"sub"}

    operands = (node.inputs[0] for node in graph.nodes if is_extreme(node))
    return [x for x in operands if _may_be_contracted(graph, x) and not is_only_shifted(x)]


def _may_be_contracted(graph: Graph, value: Value) -> bool:
    """Whether a product leads up to `value`, or a form whose sums XLA fuses with their terms."""
    nodes = elementwise_producers(graph, value)
    sources = (origin(graph, x) for x in (value, *(x for node in nodes for x in node.inputs)))
    forms = (node.bodies[0] for node in sources if node and node.is_replacement)
    return any(node.op == "mul" for node in nodes) or any("add" in form.ops for form in forms)


def is_extreme(node: Node) -> bool:
    return node.op in ("reduce_max", "reduce_min") and is_float(node.output.dtype)


def is_softmax_shift(graph: Graph, peak: Node) -> bool:
    """Whether a maximum may drop a NaN unnoticed, as the one in a softmax or a logsumexp may.

    That is so if all that depends on it is combined with sum(exp(x - max)), which the NaN spoils.

    >>> def shifts(fn):
    ...     graph = passes.normalise(Graph.from_jaxpr(jax.make_jaxpr(fn)(jnp.ones(3))))
    ...     return any(is_softmax_shift(graph, node) for node in graph.nodes)
    >>> shifts(jax.nn.log_softmax), shifts(lambda x: (jnp.exp(x - x.max()), x))
    (True, False)
    """
    if peak.op != "reduce_max":
        return False

    def sums_rows(node: Node) -> bool:
        return node.op == "reduce_sum" and node.params["axes"] == peak.params["axes"]

    def is_total(node: Node) -> bool:
        power = graph.producer(node.inputs[0]) if sums_rows(node) else None
        shift = graph.producer(power.inputs[0]) if power and power.op == "exp" else None
        return bool(shift and shift.op == "sub" and shift.inputs[0] is peak.inputs[0])

    exposed, spoiled = {peak.output}, set[Value]()
    pending = sorted(map(graph.position.__getitem__, graph.users(peak.output)))
    unread = set(pending)  # The readers of exposed values that are still to come.
    while unread:
        node = graph.nodes[position := heapq.heappop(pending)]
        if pending[:1] == [position]:
            continue
        if (
            is_total(node)
            or (node.op in _SPREADS_NAN and not spoiled.isdisjoint(node.inputs))
            or (node.op == "select_n" and spoiled.issuperset(node.inputs[1:]))
        ):
            spoiled.add(node.output)
        elif position not in unread:
            continue
        elif node.op in ops.ELEMENTWISE or node.op in ops.VIEWS or sums_rows(node):
            exposed.add(node.output)
            unread.update(map(graph.position.__getitem__, graph.users(node.output)))
        else:
            return False
        unread.discard(position)
        if node.output in exposed or node.op in ops.VIEWS or node.output.size == peak.output.size:
            for reader in graph.users(node.output):
                heapq.heappush(pending, graph.position[reader])
    return not any(map(graph.returns, exposed))
