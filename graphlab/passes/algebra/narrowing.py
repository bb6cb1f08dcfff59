"""Computing only the rows, or the diagonal, that the program goes on to read."""

import functools
from collections.abc import Collection

from graphlab.graph import (
    Builder,
    Graph,
    Hit,
    Node,
    Value,
    current_target,
    drop_unused,
    ops,
    recursive,
)
from graphlab.graph.scratch import within_memory
from graphlab.passes.algebra.parts import Part, PartPlan, plan_part, take, whole
from graphlab.passes.algebra.readers import reader

_EXPENSIVE = ops.REDUCTIONS | {"dot_general"}
"""XLA cuts elementwise work down by itself, but not these."""


@recursive
def narrow(graph: Graph) -> Graph:
    """diag(a b) = sum(a * b.T, 1), and (a b)[:k] = a[:k] b, through whole regions. Floats move.

    >>> jaxpr = jax.make_jaxpr(lambda a, b: jnp.tanh(a @ b)[:2])(*jnp.ones((2, 8, 8)))
    >>> [node.output for node in narrow(Graph.from_jaxpr(jaxpr)).nodes]
    [f32[2,8], f32[2,8], f32[2,8]]
    """
    if graph.ops.isdisjoint(_EXPENSIVE) or current_target().sharded:
        return graph
    readers = {node: found for node in graph.nodes if (found := reader(graph, node))}

    def narrowed(chosen: Collection[Node]) -> Graph:
        refused = sites.keys() - chosen
        return _narrowed(graph, {n: found for n, found in readers.items() if n not in refused})

    plans = _worthwhile(graph, _demanded(graph, readers)) if readers else {}
    sites = {
        node: _rule(found.reads[0][1])
        for node, found in readers.items()
        if graph.producer(found.reads[0][0]) in plans
    }
    return within_memory(graph, sites, narrowed)


def _rule(part: Part) -> str:
    return "diagonal_of_product" if part.is_diagonal else "slice_of_product"


def _narrowed(graph: Graph, readers: dict[Node, PartPlan]) -> Graph:
    if not readers:
        return graph
    plans = _worthwhile(graph, _demanded(graph, readers))
    builder = Builder(graph)
    parts: dict[tuple[Value, Part], Value] = {}

    def follow(steps: PartPlan, at: Node) -> Value:
        for value, part in steps.reads:
            if (value, part) not in parts:
                cut = functools.partial(take, part)
                entire = part == whole(value)
                parts[value, part] = value if entire else builder.emit(cut, [value], at)[0]
        return builder.emit(steps.compute, [parts[read] for read in steps.reads], at)[0]

    # The whole arrays stay until the end, so a plan can waste work but never lose a value.
    start = 0
    for node in graph.nodes:
        source, part = readers[node].reads[0] if node in readers else (None, None)
        producer = graph.producer(source) if source else None
        if part and producer in plans:
            builder.replace(node.outputs, [follow(readers[node], node)], node)
            after = tuple(builder.nodes[start:])
            builder.notes.append(Hit(_rule(part), node, (producer, node), after))
            continue
        builder.keep(node)
        if node in plans:
            part, steps = plans[node]
            start = len(builder.nodes)
            parts[node.output, part] = follow(steps, node)
        elif part and part.is_diagonal and source and producer and producer.op == "dot_general":
            other = next((n for n in graph.users(source) if n is not node), None)
            by = f"read by `{other.op}` at {other.source}" if other else "an output"
            builder.decline("diagonal_of_product", node, f"the product is also {by}")
    return drop_unused(builder.finish()) if plans else builder.finish()


def _demanded(graph: Graph, readers: dict[Node, PartPlan]) -> dict[Node, tuple[Part, PartPlan]]:
    """The nodes of whose result every user reads the same part, with how to compute that."""
    wanted: dict[Value, Part | None] = dict.fromkeys(graph.outputs)
    plans = {}
    for node in reversed(graph.nodes):
        if wanted.keys().isdisjoint(node.outputs) and not node.has_effects:
            continue
        steps = readers.get(node)
        part = wanted.get(node.outputs[0]) if node.outputs else None
        if not steps and part and part != whole(node.outputs[0]):
            if steps := plan_part(node, part):
                plans[node] = part, steps
        for value, own in steps.reads if steps else [(value, None) for value in node.inputs]:
            wanted[value] = own if wanted.get(value, own) == own else None
    return plans


def _worthwhile(
    graph: Graph, plans: dict[Node, tuple[Part, PartPlan]]
) -> dict[Node, tuple[Part, PartPlan]]:
    """The plans that lead to or from a product or a reduction."""
    kept: set[Node | None] = set()
    for node in reversed(plans):
        expensive = node.op in _EXPENSIVE and not graph.is_constant(node.output)
        if expensive or not kept.isdisjoint(map(graph.producer, node.inputs)):
            kept.add(node)
    for node in plans:
        if kept.issuperset(graph.users(node.output)):
            kept.add(node)
    return {node: plan for node, plan in plans.items() if node in kept}
