"""Seeing through fused ops.

A fused op names a computation and does not hide it: XLA and the kernel compiler work on its body.
So do the passes that lay out or lower a program. They get a *flat* graph, in which each node of a
fused op carries a `Group`, and what they make of those nodes is the op's new body.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from graphlab.graph import ops
from graphlab.graph.builder import Builder
from graphlab.graph.editing import fuse_nodes, rewire
from graphlab.graph.graph import Graph
from graphlab.graph.nesting import everywhere
from graphlab.graph.node import Group, Node
from graphlab.graph.target import current_target
from graphlab.graph.values import Value

_AXIS_ATTRIBUTES = ("axes", "axis")


class FlatView:
    """A graph in two forms: `flat` for passes, and `fused` for the record.

    A node or a fused op that no pass has touched stays the very same node in both.

    >>> fused = passes.fuse(Graph.from_jaxpr(jax.make_jaxpr(jax.nn.silu)(1.0)))
    >>> view = FlatView(fused)
    >>> [node.op for node in view.flat.nodes], view.update(view.flat).same_as(fused)
    (['logistic', 'mul'], True)
    """

    def __init__(self, fused: Graph, opens: Callable[[Node], bool] | None = None) -> None:
        self._opens = opens or _is_inlined
        self._known: dict[Hashable, Node] = {}
        self.fused = fused
        self.flat = everywhere(self._flatten, fused)

    def update(self, flat: Graph) -> Graph:
        """Take a pass's result as the flat form, and return the fused one."""
        self.flat, self.fused = flat, self._fuse(flat)
        return self.fused

    def _flatten(self, graph: Graph) -> Graph:
        def is_opened(node: Node) -> bool:
            return node.fused and self._opens(node)

        if not any(map(is_opened, graph.nested)):
            return graph
        builder = Builder(graph)
        for node in graph.nodes:
            if not is_opened(node):
                builder.keep(node)
                continue
            start, body = len(builder.nodes), everywhere(self._flatten, node.bodies[0])
            results = builder.splice(body, node.inputs, node, Group(node))
            made = builder.nodes[start:]
            computed = {value for inner in made for value in inner.outputs}
            pairs = zip(results, node.outputs, strict=True)
            own = {new: old for new, old in pairs if new in computed and new.aval == old.aval}
            builder.nodes[start:] = made = [_renamed(inner, own) for inner in made]
            builder.replace(node.outputs, [own.get(value, value) for value in results], node)
            if len(own) == len(results) and builder.renamed.keys().isdisjoint(node.inputs):
                self._known[tuple(made), node.outputs] = node
        return builder.finish()

    def _fuse(self, graph: Graph) -> Graph:
        runs = [(key, tuple(run)) for key, run in itertools.groupby(graph.nodes, lambda n: n.group)]
        # A pass may have moved some of an op's nodes away. The name goes to the largest run.
        main: dict[Group, tuple[Node, ...]] = {}
        for group, run in runs:
            if group and (group not in main or _weight(run) > _weight(main[group])):
                main[group] = run
        nodes: list[Node] = []
        for group, run in runs:
            outputs = _results(graph, run) if group and main[group] is run else ()
            if group and outputs and not any(node.has_effects for node in run):
                nodes += self._fused_op(graph, group, run, outputs)
            else:
                nodes += map(self._unmarked, run)
        return graph if tuple(nodes) == graph.nodes else graph.replace(nodes=tuple(nodes))

    def _fused_op(
        self, graph: Graph, group: Group, run: tuple[Node, ...], outputs: tuple[Value, ...]
    ) -> list[Node]:
        if (run, outputs) in self._known:
            return [self._known[run, outputs]]
        # Arithmetic on weights stays outside, where it can be folded.
        ahead = [node for node in run if graph.is_constant(node.outputs[0])]
        if ahead:
            run = tuple(node for node in run if not graph.is_constant(node.outputs[0]))
            outputs = _results(graph, run)
        nodes = list(map(self._unmarked, ahead))
        if (len(run) == 1 and run[0].fused) or not outputs:
            return [*nodes, *map(self._unmarked, run)]
        if (run, outputs) not in self._known:
            inside = {value: Value(value.aval) for value in outputs}
            body = [_renamed(self._unmarked(node), inside) for node in run]
            attributes = _attributes(group.fused_op, body)
            node = fuse_nodes(group.kind, body, [*inside.values()], attributes=attributes)
            self._known[run, outputs] = node.replace(outputs=outputs)
        return [*nodes, self._known[run, outputs]]

    def _unmarked(self, node: Node) -> Node:
        if not (node.group or (node.bodies and not node.fused)):
            return node
        if node not in self._known:
            bodies = node.bodies if node.fused else tuple(map(self._fuse, node.bodies))
            same = bodies == node.bodies and not node.group
            self._known[node] = node if same else node.replace(group=None, bodies=bodies)
        return self._known[node]


def _is_inlined(node: Node) -> bool:
    """Only a kernel is compiled apart from its surroundings, and only for a local CPU."""
    target = current_target()
    return node.op != ops.KERNEL or target.platform != "cpu" or target.sharded or target.exported


def with_fused_ops(flat: Graph) -> Graph:
    """A part of a flat graph, such as a kernel's region, with its fused ops whole again."""
    return FlatView(flat, lambda node: False).update(flat)


def _renamed(node: Node, names: dict[Value, Value]) -> Node:
    """`node`, reading and giving the renamed values."""
    node = rewire(node, names)
    if names.keys().isdisjoint(node.outputs):
        return node
    return node.replace(outputs=tuple([names.get(value, value) for value in node.outputs]))


def _results(graph: Graph, run: Sequence[Node]) -> tuple[Value, ...]:
    """What the rest of the graph needs of these nodes."""
    inside = set(run)
    return tuple(
        value
        for node in run
        for value in node.outputs
        if graph.returns(value) or not inside.issuperset(graph.users(value))
    )


def _weight(run: Sequence[Node]) -> tuple[bool, int]:
    return any(node.op in ops.PRODUCTS or node.bodies for node in run), len(run)


def _attributes(original: Node, body: Sequence[Node]) -> dict[str, Any]:
    """The op's attributes, less those that name axes which its new body may have moved."""

    def axes(nodes: Sequence[Node]) -> Hashable:
        every = Graph((), tuple(nodes), ()).walk()
        reduced = {(n.inputs[0].shape, n.params["axes"]) for n in every if n.op in ops.REDUCTIONS}
        return frozenset(reduced) or nodes[-1].outputs[0].shape

    if original.op == ops.KERNEL:  # Its schedule was for the old body.
        return {}
    moved = axes(body) != axes(original.bodies[0].nodes)
    return {k: v for k, v in original.params.items() if not (moved and k in _AXIS_ATTRIBUTES)}
