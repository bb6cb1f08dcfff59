"""`Graph.extract`: the part of a graph under a layer's path."""

import difflib
from collections.abc import Iterator

from graphlab.graph import calls, scopes
from graphlab.graph.builder import Builder, inline_calls
from graphlab.graph.editing import free_values, in_scope, subgraph
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.values import Value

_RUN_OTHERWISE = frozenset({"scan", "while", "cond", "custom_linear_solve", "shard_map"})
"""Their bodies do not simply run once, so they cannot be put in their place."""


class Cut:
    """The nodes under `scope`, as `part`. They are those of `whole`, which means what `graph` does.

    `readers` has, for each input of the part, a node of `whole` that reads it and the operand.
    """

    def __init__(self, graph: Graph, scope: str) -> None:
        if not isinstance(scope, str):
            raise TypeError(f'A scope is a path, such as "blocks/0", not {scope!r}.')
        self.scope = scope.strip("/")
        self.whole = self._opened(graph)
        nodes: list[Node] = []
        outputs: list[Value] = []
        for body, own in self._pieces(self.whole):
            inside = set(own)
            for value in (value for node in own for value in node.outputs):
                if body.returns(value) or not inside.issuperset(body.users(value)):
                    outputs.append(value)
            constants = body.ancestors(filter(body.is_constant, free_values(own)))
            nodes += sorted({*constants, *own}, key=body.position.__getitem__)
        if not nodes:
            near = difflib.get_close_matches(self.scope, graph.scopes, n=1)
            known = ", ".join(graph.scopes[:12]) + (" and more" if graph.scopes[12:] else "")
            fix = f"Did you mean {near[0]!r}?" if near else f"Its scopes are {known}."
            if not known:
                fix = "It has no scopes: name its parts with jax.named_scope."
            raise ValueError(f"The graph has no node under {scope!r}. {fix}")
        inputs = free_values(nodes)
        places = {v: (node, i) for node in reversed(nodes) for i, v in enumerate(node.inputs)}
        self.readers = [places[value] for value in inputs]
        on_top = [in_scope(node, scopes.TOP, node.name_stack) for node in nodes]
        self.part = subgraph(on_top, inputs, outputs or nodes[-1].outputs)

    def _holds(self, node: Node) -> set[bool]:
        """Whether a node's operations lie under the scope: both answers, if only some do."""
        leaves = [inner for body in node.bodies for inner in body.walk() if not inner.bodies]
        return {scopes.is_under(leaf.scope, self.scope) for leaf in leaves or [node]}

    def _is_split(self, node: Node) -> bool:
        return bool(node.bodies) and len(self._holds(node)) > 1

    def _opened(self, graph: Graph) -> Graph:
        """`graph` with the calls and fused ops that the cut goes through put in their place."""

        def opens(node: Node) -> bool:
            return node.op not in _RUN_OTHERWISE and self._is_split(node)

        while any(map(opens, graph.nested)):
            graph = inline_calls(graph, opens)
        split = {node for node in graph.nested if self._is_split(node)}
        for node in split:
            if node.op == "shard_map":
                raise ValueError(
                    f"{self.scope!r} lies inside the `shard_map` at {node.source}, where each "
                    "device has its own values. Extract a scope around it."
                )
        nodes = [
            node.replace(bodies=tuple([self._opened(_copy(body, node)) for body in node.bodies]))
            if node in split
            else node
            for node in graph.nodes
        ]
        return graph.replace(nodes=tuple(nodes)) if split else graph

    def _pieces(self, graph: Graph) -> Iterator[tuple[Graph, list[Node]]]:
        """Each body that has nodes under the scope, with those nodes."""
        if own := [node for node in graph.nodes if self._holds(node) == {True}]:
            yield graph, own
        for node in filter(self._is_split, graph.nested):
            is_solve = node.op == "custom_linear_solve"
            for body in [calls.solving_body(node)] if is_solve else node.bodies:
                yield from self._pieces(body)


def _copy(body: Graph, owner: Node) -> Graph:
    """`body` with values of its own, since two loops may share one."""
    builder, inputs = Builder(body), tuple([Value(value.aval) for value in body.inputs])
    outputs = builder.splice(body, inputs, in_scope(owner, owner.name_stack, scopes.TOP))
    return body.replace(inputs=inputs, nodes=tuple(builder.nodes), outputs=tuple(outputs))
