"""Moving invariant work out of a loop, such as the rearranging of its weights."""

from collections.abc import Callable, Collection, Sequence

from graphlab.analysis.arrays import is_local
from graphlab.analysis.loops import fixed_inputs, invariants
from graphlab.graph import Builder, Graph, Node, Value, current_target, drop_unused, subgraph
from graphlab.graph.editing import substitute

_FEWEST_STEPS = 16
_MOST_BYTES = 8 * 2**20

Edit = Callable[[Graph, Collection[Value]], Graph]
"""Rewrites a loop's body, given its invariant values."""


def hoist(builder: Builder, loop: Node, index: int, values: Sequence[Value]) -> Node:
    """Emit the invariant `values` of the loop's body `index`; return a loop that takes them."""
    body, fixed = loop.bodies[index], fixed_inputs(loop, index)
    early = subgraph(body.ancestors(values), list(fixed), values)
    results = builder.splice(early, list(fixed.values()), loop)
    inputs = tuple(Value(value.aval) for value in values)
    body = drop_unused(substitute(body, dict(zip(values, inputs, strict=True))))
    count = "num_consts" if loop.op == "scan" else ("cond_nconsts", "body_nconsts")[index]
    at = loop.params["cond_nconsts"] if index else 0
    bodies = list(loop.bodies)
    bodies[index] = body.replace(inputs=(*inputs, *body.inputs))
    return loop.replace(
        params={**loop.params, count: loop.params[count] + len(values)},
        inputs=(*loop.inputs[:at], *results, *loop.inputs[at:]),
        bodies=tuple(bodies),
    )


def rearrange_weights(graph: Graph, edit: Edit) -> Graph:
    """Apply `edit` to the body of each long loop, and hoist the copies of weights that it makes."""
    if graph.ops.isdisjoint(("scan", "while")) or current_target().sharded:
        return graph
    builder = Builder(graph)
    for node in graph.nodes:
        if node.op in ("scan", "while") and _is_worth_copies(node):
            index, body = len(node.bodies) - 1, node.bodies[-1]
            fixed = list(fixed_inputs(node, index))
            before = invariants(body, fixed)
            edited = edit(body, before)
            builder.notes += edited.notes
            if not edited.same_as(body):
                node = node.replace(bodies=(*node.bodies[:-1], edited.with_notes(())))
                steady = invariants(edited, fixed)
                read = (v for n in edited.nodes if n.op == "dot_general" for v in n.inputs)
                new = dict.fromkeys(v for v in read if v in steady and v not in before)
                if copies := [v for v in new if edited.producer(v) and not edited.is_constant(v)]:
                    node = hoist(builder, node, index, copies)
        builder.keep(node)
    return builder.finish()


def _is_worth_copies(loop: Node) -> bool:
    body = loop.bodies[-1]
    if "dot_general" not in body.ops or not all(map(is_local, (loop, *body.nodes))):
        return False
    length = loop.params.get("length", _FEWEST_STEPS)
    weights = sum(value.nbytes for value in fixed_inputs(loop, len(loop.bodies) - 1))
    return isinstance(length, int) and length >= _FEWEST_STEPS and weights <= _MOST_BYTES
