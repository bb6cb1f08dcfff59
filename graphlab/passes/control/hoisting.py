"""Work that is the same in every step of a loop, done once before it."""

import functools
from collections.abc import Collection, Sequence

from graphlab.graph import (
    Builder,
    Captured,
    Graph,
    Hit,
    Node,
    Value,
    calls,
    drop_unused,
    ops,
    recursive,
    subgraph,
)
from graphlab.graph.editing import substitute
from graphlab.graph.scratch import within_memory
from graphlab.passes.control.loop import DEAR
from graphlab.passes.shapes import is_reshape

_BUDGET = 32 * 2**20
_FREE = ops.VIEWS | {"iota", "stop_gradient"}
_PRODUCTS = ("dot_general", "conv_general_dilated")
# These may never end, are meant to be recomputed, or need each step's cotangent on its own.
_STAYING = frozenset({"while", "remat2", "custom_vjp_call", "custom_vmap_call", "pvary"})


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


def fixed_inputs(loop: Node, index: int) -> dict[Value, Value]:
    """The operand behind each input of a body that never changes."""
    pairs = zip(loop.bodies[index].inputs, calls.body_operands(loop)[index], strict=True)
    unchanging = calls.invariant_operands(loop)
    return {value: loop.inputs[i] for value, i in pairs if i in unchanging}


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


def invariants(body: Graph, fixed: Sequence[Value]) -> dict[Value, int]:
    """Each invariant value, with the size of the largest stored array that it comes from."""
    sizes = {value: value.nbytes for value in fixed}
    for node in body.nodes:
        if all(v in sizes or isinstance(v, Captured) for v in node.inputs) and _is_movable(node):
            largest = max((sizes.get(value, value.nbytes) for value in node.inputs), default=0)
            sizes.update((v, largest if _is_cheap(node) else v.nbytes) for v in node.outputs)
    return sizes


def _is_movable(node: Node) -> bool:
    nodes = (node, *(inner for body in node.bodies for inner in body.walk()))
    symbolic = any(value.is_symbolic for value in (*node.inputs, *node.outputs))
    return node.is_pure and not symbolic and _STAYING.isdisjoint(inner.op for inner in nodes)


def _is_cheap(node: Node) -> bool:
    return node.op in _FREE or (node.op in ops.ELEMENTWISE and node.op not in DEAR)


def _saves_work(body: Graph, node: Node, source_bytes: int) -> bool:
    if body.is_constant(node.outputs[0]):  # It folds where it is.
        return False
    if not _is_cheap(node):
        return True
    # A product reads its operands from memory, in either order of their axes.
    multiplied = any(user.op in _PRODUCTS for user in body.users(node.output))
    grows = node.output.nbytes > source_bytes
    if node.op == "transpose":
        return not (multiplied or grows or is_reshape(node))
    return node.op not in _FREE and (multiplied or not grows)
