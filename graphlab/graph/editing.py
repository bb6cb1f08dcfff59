"""Small structural edits: substituting values, cutting out and dropping nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from jax.extend.core import primitives

from graphlab.graph import calls, ops, scopes
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.values import Const, Value


def rewire(node: Node, renamed: Mapping[Value, Value]) -> Node:
    """`node` reading the renamed values; the node itself if it reads none."""
    for value in node.inputs:
        if value in renamed:
            return sink_constants(
                node.replace(inputs=tuple([renamed.get(v, v) for v in node.inputs]))
            )
    return node


def substitute(graph: Graph, renamed: Mapping[Value, Value]) -> Graph:
    return graph.replace(
        nodes=tuple([rewire(node, renamed) for node in graph.nodes]),
        outputs=tuple([renamed.get(value, value) for value in graph.outputs]),
    )


def sink_constants(node: Node) -> Node:
    """Let the bodies of a control op read its constant operands directly."""
    if node.op not in calls.CONTROL:
        return node
    constant = {
        i: value
        for i in calls.invariant_operands(node)
        if isinstance(value := node.inputs[i], Const)
    }
    if not constant:
        return node
    bodies = []
    for body, operands in zip(node.bodies, calls.body_operands(node), strict=True):
        pairs = zip(body.inputs, operands, strict=True)
        inside = {value: constant[i].retyped(value.aval) for value, i in pairs if i in constant}
        bodies.append(substitute(body, inside))
    kept = [i not in constant for i in range(len(node.inputs))]
    return keep_operands(node.replace(bodies=tuple(bodies)), kept, [True] * len(node.outputs))


def keep_operands(node: Node, operands: Sequence[bool], results: Sequence[bool]) -> Node:
    """Drop operands that a control op's bodies do not read, and results that they do not return."""
    bodies = tuple(
        body.replace(inputs=tuple(compress(body.inputs, (operands[i] for i in behind))))
        for body, behind in zip(node.bodies, calls.body_operands(node), strict=True)
    )
    return node.replace(
        params=calls.params_keeping(node, operands, results),
        inputs=tuple(compress(node.inputs, operands)),
        outputs=tuple(compress(node.outputs, results)),
        bodies=bodies,
    )


def drop_unused(graph: Graph, candidates: Collection[Node] | None = None) -> Graph:
    """Remove nodes (all, or among `candidates`) that reach neither an output nor an effect."""
    live, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        fixed = candidates is not None and node not in candidates
        if fixed or not live.isdisjoint(node.outputs) or node.has_effects:
            live.update(node.inputs)
            kept.append(node)
    return graph if len(kept) == len(graph.nodes) else graph.replace(nodes=tuple(reversed(kept)))


def free_values(nodes: Iterable[Node]) -> list[Value]:
    """What `nodes` read but do not compute, in order of first use and less constants."""
    computed: set[Value] = set()
    free: dict[Value, None] = {}
    for node in nodes:
        free.update(
            (v, None) for v in node.inputs if v not in computed and not isinstance(v, Const)
        )
        computed.update(node.outputs)
    return list(free)


def subgraph(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """`nodes` as a graph of their own, a function of `inputs`."""
    fresh = tuple(Value(value.aval) for value in inputs)
    renamed = dict(zip(inputs, fresh, strict=True))
    return substitute(Graph(fresh, tuple(nodes), tuple(outputs)), renamed)


def in_scope(node: Node, outer: scopes.NameStack, own: scopes.NameStack) -> Node:
    """`node` with the name stack `own`, in a body whose whole stack is `outer`."""
    info = node.source_info
    if own != info.name_stack:
        info = info.replace(name_stack=own)
    bodies = tuple([with_outer(body, outer + own) for body in node.bodies])
    if info is node.source_info and outer == node.outer and bodies == node.bodies:
        return node
    return node.replace(source_info=info, outer=outer, bodies=bodies)


def standing_for(nodes: Sequence[Node]) -> Node:
    """The first of some nodes, in the scope that holds them all: where their replacement goes."""
    stack = scopes.shared_stack(node.source_info.name_stack for node in nodes)
    return in_scope(nodes[0], nodes[0].outer, stack)


def in_layers_of(old: Sequence[Node], new: Sequence[Node], at: Node) -> Sequence[Node]:
    """`new`, which was emitted `at` one of `old`, with each op in the scope that it had there."""
    stacks: dict[str, list[scopes.NameStack]] = {}
    for node in _unfused(old):
        stacks.setdefault(_role(node), []).append(node.name_stack[len(at.outer) :])
    here = at.source_info.name_stack
    homes = {role: scopes.shared_stack(found) for role, found in stacks.items()}
    if all(home == here for home in homes.values()):
        return new

    def moved(node: Node) -> Node:
        """`node` with a name stack that starts from the body in which `at` stands."""
        own = node.name_stack[len(at.name_stack) :]
        if not node.fused:
            home = here if scopes.names(own) else homes.get(_role(node), here)
            return in_scope(node, at.outer, home + own)
        inside = [moved(inner) for inner in node.bodies[0].nodes]
        shared = scopes.shared_stack(inner.source_info.name_stack for inner in inside or [at])
        body = node.bodies[0].replace(nodes=_below(shared, inside))
        info = node.source_info.replace(name_stack=shared)
        return node.replace(source_info=info, outer=at.outer, bodies=(body,))

    return [moved(node) for node in new]


def _unfused(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from _unfused(node.bodies[0].nodes) if node.fused else [node]


def _role(node: Node) -> str:
    """A node's op. Every kind of product, and any call or loop around one, counts as the same."""
    inside = (inner.op for body in node.bodies for inner in body.walk())
    return "product" if not ops.PRODUCTS.isdisjoint([node.op, *inside]) else node.op


def _below(shared: scopes.NameStack, nodes: Sequence[Node]) -> tuple[Node, ...]:
    """`nodes` for the body of a node that takes over the `shared` start of their name stacks."""
    return tuple(
        in_scope(node, node.outer + shared, node.source_info.name_stack[len(shared) :])
        for node in nodes
    )


def with_outer(body: Graph, outer: scopes.NameStack) -> Graph:
    """`body`, whose nodes know that it stands at `outer`."""
    if not body.nodes or body.nodes[0].outer == outer:
        return body
    nodes = [in_scope(node, outer, node.source_info.name_stack) for node in body.nodes]
    return body.replace(nodes=tuple(nodes))


def fuse_nodes(
    kind: str,
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    *,
    operands: Sequence[Value] = (),
    attributes: Mapping[str, Any] | None = None,
) -> Node:
    """One fused op whose body is `nodes`, verbatim. It reads `operands`, then whatever else."""
    named = set(operands)
    inputs = (*operands, *(value for value in free_values(nodes) if value not in named))
    # A scope is relative to its body, so the part that the nodes share moves to the fused op.
    shared = scopes.shared_stack(node.source_info.name_stack for node in nodes)
    info, outer = nodes[-1].source_info, nodes[-1].outer
    if info.name_stack:
        info = info.replace(name_stack=shared)
    if shared:
        nodes = _below(shared, nodes)
    return Node(
        kind,
        primitives.jit_p,
        dict(attributes or {}),
        inputs,
        tuple(Value(value.aval) for value in outputs),
        info,
        nodes[-1].ctx,
        bodies=(subgraph(nodes, inputs, outputs),),
        fused=True,
        outer=outer,
    )
