"""A graph in which every node carries a label that survives XLA's compilation.

The label takes the place of the node's scopes. A compiled op thus leads back to the very nodes
that it came from, and no user's name has to be read out of XLA's text.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from graphlab.analysis.bodies import running_bodies, trips_of
from graphlab.graph import Graph, Node, Value, calls, ops

_LABEL = re.compile(r"graphlab\.node(\d+)")


@dataclasses.dataclass(eq=False)
class Placed:
    """A node at one place in a program. A body that two nodes share has two places.

    Attributes:
        reads: Its operands, as the values outside any body that they stand for.
        writes: Its results, and the values outside that they become.
        trips: How often it runs in one call.
        is_counted: Whether `trips` is known. In XLA's `while` loops and branches it is a guess.
        kernel: The kernel that holds it, if any.
        inside: Everything in its bodies, at any depth.
    """

    node: Node
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    trips: float = 1
    is_counted: bool = True
    kernel: Node | None = None
    inside: Sequence["Placed"] = ()


class Labelled:
    """`graph` computes what the given graph does, and `places` has its nodes in order.

    `trips` has the counts of `count_trips`.
    """

    def __init__(self, graph: Graph, trips: Mapping[Graph, float]) -> None:
        self._trips = trips
        self.places: list[Placed] = []
        self.graph = self._label(graph, None, {}, graph.outputs)
        self.returned = frozenset(graph.outputs)

    def named_in(self, path: str) -> list[Placed]:
        """The nodes in an HLO op's name. XLA joins the names of ops that it merges with `;`."""
        labels = (_LABEL.findall(name) for name in path.split(";"))
        return [self.places[int(nested[-1])] for nested in labels if nested]

    def _label(
        self,
        graph: Graph,
        outer: Placed | None,
        outside: dict[Value, Value],
        results: Sequence[Value],
    ) -> Graph:
        """`outside` and `results` say what the graph's inputs and outputs stand for."""
        leaving = dict(zip(graph.outputs, results, strict=False))
        outside = {**leaving, **outside}
        nodes = []
        for node in graph.nodes:
            reads, writes = (
                tuple([outside.get(v, v) for v in values]) for values in (node.inputs, node.outputs)
            )
            place = Placed(node, reads, writes)
            if outer:
                op = outer.node.op
                is_known = graph in self._trips or not _depends_on_data(outer.node)
                place.trips = outer.trips * self._trips.get(graph, trips_of(outer.node))
                place.is_counted = outer.is_counted and is_known
                place.kernel = outer.kernel or (outer.node if op == ops.KERNEL else None)
            stack = node.source_info.name_stack[:0].extend(f"graphlab.node{len(self.places)}")
            self.places.append(place)
            info = node.source_info.replace(name_stack=stack)
            nodes.append(node.replace(source_info=info, bodies=self._bodies(place)))
        return graph.replace(nodes=tuple(nodes))

    def _bodies(self, place: Placed) -> tuple[Graph, ...]:
        node, start, bodies = place.node, len(self.places), []
        for index, body in enumerate(node.bodies):
            if body in running_bodies(node):
                results = () if node.op == "while" and index == 0 else place.writes
                body = self._label(body, place, _operands(place, index), results)
            bodies.append(body)
        place.inside = self.places[start:]
        # A kernel's plan is kept for its very body, and XLA sees none of its nodes anyway.
        return node.bodies if node.op == ops.KERNEL else tuple(bodies)


def _depends_on_data(node: Node) -> bool:
    return node.op == "while" or (node.op == "cond" and len(running_bodies(node)) > 1)


def _operands(place: Placed, index: int) -> dict[Value, Value]:
    """The operand behind each input of a body, but for a loop's carries, which change."""
    node, inputs = place.node, place.node.bodies[index].inputs
    if node.op not in calls.CONTROL:
        return dict(zip(inputs, place.reads, strict=False)) if len(node.bodies) == 1 else {}
    fixed = set(calls.invariant_operands(node))
    if node.op == "scan":
        fixed.update(range(node.params["num_consts"] + node.params["num_carry"], len(node.inputs)))
    behind = zip(inputs, calls.body_operands(node)[index], strict=True)
    return {value: place.reads[operand] for value, operand in behind if operand in fixed}
