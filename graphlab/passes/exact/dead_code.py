"""Dead code elimination."""

from collections.abc import Sequence
from itertools import compress

from graphlab.graph import Graph, Node, Value, calls
from graphlab.graph.editing import keep_operands
from graphlab.graph.nesting import require_graph


def dce(graph: Graph) -> Graph:
    """Remove nodes, constants, loop carries and body outputs that nothing needs. Exact.

    The graph's inputs and all effects stay.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: [jnp.sin(x), jnp.cos(x)][1])(1.0))
    >>> [node.op for node in passes.dce(graph).nodes]
    ['cos']
    """
    require_graph(graph)
    return _Pruner().prune(graph, (True,) * len(graph.outputs))[0]


class _Pruner:
    def __init__(self) -> None:
        self.done: dict[tuple[Graph, tuple[bool, ...]], tuple[Graph, list[bool]]] = {}

    def prune(self, graph: Graph, wanted: Sequence[bool]) -> tuple[Graph, list[bool]]:
        """`graph` computing only the wanted outputs, and which of its inputs it still reads."""
        key = graph, tuple(wanted)
        if key not in self.done:
            outputs = tuple(compress(graph.outputs, wanted))
            live: set[Value] = set(outputs)
            kept = []
            for node in reversed(graph.nodes):
                if live.isdisjoint(node.outputs) and not node.has_effects:
                    continue
                if node.bodies and not node.fused:
                    node = self.narrow(node, [value in live for value in node.outputs])
                live.update(node.inputs)
                kept.append(node)
            nodes = tuple(reversed(kept))
            if (nodes, outputs) != (graph.nodes, graph.outputs):
                graph = graph.replace(nodes=nodes, outputs=outputs)
            self.done[key] = graph, [value in live for value in graph.inputs]
        return self.done[key]

    def narrow(self, node: Node, results: list[bool]) -> Node:
        """`node` with pruned bodies and, where its kind allows, fewer operands and results."""
        if node.op not in calls.CONTROL:
            bodies = tuple([self.prune(b, [True] * len(b.outputs))[0] for b in node.bodies])
            return node if bodies == node.bodies else node.replace(bodies=bodies)
        carries = _carries(node)
        while True:
            tests = [[True]] * (node.op == "while")
            masks = tests + [results] * (len(node.bodies) - len(tests))
            pruned = [self.prune(*pair) for pair in zip(node.bodies, masks, strict=True)]
            operands = [node.op == "cond" and i == 0 for i in range(len(node.inputs))]
            for (_, read), behind in zip(pruned, calls.body_operands(node), strict=True):
                for index in compress(behind, read):
                    operands[index] = True
            # A carry lives if the next trip reads it, or if it is a result after no trips.
            revived = [k for k, index in enumerate(carries) if operands[index] and not results[k]]
            if not revived:
                break
            for k in revived:
                results[k] = True
        for k, index in enumerate(carries):
            operands[index] = results[k]
        bodies = tuple([body for body, _ in pruned])
        if bodies == node.bodies and all(operands) and all(results):
            return node
        return keep_operands(node.replace(bodies=bodies), operands, results)


def _carries(node: Node) -> range:
    """The operands that a loop carries; they are also its first results."""
    start = len(calls.invariant_operands(node))
    if node.op == "scan":
        return range(start, start + node.params["num_carry"])
    return range(start, len(node.inputs)) if node.op == "while" else range(0)
