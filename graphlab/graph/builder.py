"""Building a graph from another in one forward sweep."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax import lax

from graphlab.graph.editing import in_layers_of, in_scope, sink_constants
from graphlab.graph.graph import Graph
from graphlab.graph.node import Group, Node
from graphlab.graph.notes import Declined, Hit, Note
from graphlab.graph.source import UNPLACED
from graphlab.graph.tracing import trace
from graphlab.graph.values import Const, Value


class Builder:
    """Copies a graph node by node; the pass keeps each node or emits something in its place.

    Every method takes old values as well as new ones.

    >>> def cosines(graph):
    ...     builder = Builder(graph)
    ...     for node in graph.nodes:
    ...         if node.op == "sin":
    ...             builder.rewrite("cosine", node, jnp.cos)
    ...         else:
    ...             builder.keep(node)
    ...     return builder.finish()
    >>> cosines(Graph.from_jaxpr(jax.make_jaxpr(jnp.sin)(0.0))).nodes
    (<cos(f32[]) -> f32[]>,)
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.notes: list[Note] = list(graph.notes)
        self.renamed: dict[Value, Value] = {}

    def read(self, value: Value) -> Value:
        """What stands for `value` in the new graph."""
        while value in self.renamed:
            value = self.renamed[value]
        return value

    def keep(self, node: Node) -> Node:
        if not self.renamed.keys().isdisjoint(node.inputs):
            node = sink_constants(node.replace(inputs=tuple(map(self.read, node.inputs))))
        self.nodes.append(node)
        return node

    def emit(self, fn: Callable[..., Any], operands: Sequence[Value], at: Node) -> list[Value]:
        """Append the JAX code `fn(*operands)`, with the line and scope of `at`."""
        return self.splice(trace(fn, [value.aval for value in operands], at), operands, at)

    def splice(
        self, graph: Graph, operands: Sequence[Value], at: Node, group: Group | None = None
    ) -> list[Value]:
        """Append a copy of `graph` applied to `operands`, with its plain calls inlined."""
        frames = [self._enter(graph, [self.read(value) for value in operands], at)]
        while True:
            nodes, names, body, call = frames[-1]
            for node in nodes:
                inputs = tuple([names.get(value, value) for value in node.inputs])
                node = _placed(node, call)
                if node.is_plain_call:
                    frames.append(self._enter(node.bodies[0], inputs, node))
                    break
                outputs = tuple([Value(value.aval) for value in node.outputs])
                names.update(zip(node.outputs, outputs, strict=True))
                tag = at.group or group or node.group  # The outermost fused op gives the name.
                self.nodes.append(
                    sink_constants(node.replace(inputs=inputs, outputs=outputs, group=tag))
                )
            else:
                results = [names.get(value, value) for value in body.outputs]
                frames.pop()
                if not frames:
                    return results
                for old, new in zip(call.outputs, results, strict=True):
                    frames[-1][1][old] = self._typed_like(new, old, call)

    def replace(self, old: Sequence[Value], new: Sequence[Value], at: Node) -> None:
        """Let later nodes read `new` instead of `old`. Weak types are kept; others must agree."""
        if [(v.shape, v.dtype) for v in old] != [(v.shape, v.dtype) for v in new]:
            raise TypeError(
                f"The replacement for `{at.op}` at {at.source} gives {list(new)} where the graph "
                f"needs {list(old)}."
            )
        for before, after in zip(old, new, strict=True):
            if (after := self.read(after)) is not before:
                self.renamed[before] = self._typed_like(after, before, at)

    def rewrite(
        self,
        rule: str,
        node: Node,
        fn: Callable[..., Any],
        operands: Sequence[Value] | None = None,
    ) -> None:
        """Emit `fn(*operands)`, by default on the node's own, in place of `node`; note a hit."""
        start = len(self.nodes)
        results = self.emit(fn, node.inputs if operands is None else operands, node)
        self.replace(node.outputs, results, node)
        self.notes.append(Hit(rule, node, (node,), tuple(self.nodes[start:])))

    def share_scopes(self, start: int, at: Node, replaced: Sequence[Node]) -> None:
        """Mend the scopes of the nodes from `start` on, which were emitted `at` one of `replaced`.

        Each goes to the layer in which the replaced nodes had its op. So a product and its bias
        stay out of the layer of the activation that followed them.
        """
        self.nodes[start:] = in_layers_of(replaced, self.nodes[start:], at)

    def decline(self, rule: str, node: Node, reason: str) -> None:
        self.notes.append(Declined(rule, node, reason))

    def finish(self) -> Graph:
        """The new graph with its notes; it holds the very same nodes if nothing was changed."""
        nodes, outputs = tuple(self.nodes), tuple(map(self.read, self.graph.outputs))
        if (nodes, outputs) == (self.graph.nodes, self.graph.outputs):
            return self.graph.with_notes(self.notes)
        return self.graph.replace(nodes=nodes, outputs=outputs, notes=tuple(self.notes))

    def _enter(
        self, body: Graph, operands: Sequence[Value], call: Node
    ) -> tuple[Iterator[Node], dict[Value, Value], Graph, Node]:
        pairs = zip(body.inputs, operands, strict=True)
        names = {inner: self._typed_like(outer, inner, call) for inner, outer in pairs}
        return iter(body.nodes), names, body, call

    def _typed_like(self, value: Value, model: Value, at: Node) -> Value:
        if not value.is_array or value.aval.weak_type == model.aval.weak_type:
            return value
        aval = value.aval.update(weak_type=model.aval.weak_type)
        if isinstance(value, Const):
            return value.retyped(aval)
        params = {"new_dtype": aval.dtype, "weak_type": aval.weak_type, "sharding": None}
        cast, result = lax.convert_element_type_p, Value(aval)
        node = Node(cast.name, cast, params, (value,), (result,), at.source_info, at.ctx)
        self.nodes.append(node.replace(group=at.group, outer=at.outer))
        return result


def _placed(node: Node, at: Node) -> Node:
    """`node` under the scope of `at`, and on its line too if it has none of its own."""
    outer = at.source_info
    if node.source_info.traceback is UNPLACED:
        node = _on_line(node, outer.traceback)
    if not (outer.name_stack or at.outer or node.outer):
        return node
    return in_scope(node, at.outer, outer.name_stack + node.source_info.name_stack)


def _on_line(node: Node, traceback: Any) -> Node:
    if node.source_info.traceback is not UNPLACED:
        return node
    bodies = tuple(
        body.replace(nodes=tuple([_on_line(inner, traceback) for inner in body.nodes]))
        for body in node.bodies
    )
    return node.replace(source_info=node.source_info.replace(traceback=traceback), bodies=bodies)


def inline_calls(graph: Graph, also: Callable[[Node], bool] | None = None) -> Graph:
    """Put the bodies of this graph's plain calls, and of the nodes that `also` picks, in place."""
    builder = Builder(graph)
    for node in graph.nodes:
        if node.bodies and (node.is_plain_call or (also and also(node))):
            builder.replace(node.outputs, builder.splice(node.bodies[0], node.inputs, node), node)
        else:
            builder.keep(node)
    return builder.finish()
