"""An order of nodes in which a replacement with several results can stand.

It needs all its operands first, and all the readers of its results after. So the program's own
statements may have to move. Those that are not pure keep their order among themselves.
"""

import itertools
from collections.abc import Iterable, Sequence

from graphlab.graph import Graph, Node, Value
from graphlab.graph.cached import cached


class Dependences:
    """What each node of `graph` waits for, as groups of nodes are joined into one each."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._leader: dict[Node, Node] = {}
        self._needs: dict[Node, list[Node]] = {}
        self._spans: list[tuple[int, int]] = []

    def join(self, roots: Sequence[Node], operands: Iterable[Value]) -> None:
        """Let `roots` run as one node, the first of them, that reads `operands`."""
        needs = self._needs[roots[0]] = self._sources(roots, operands)
        self._leader.update(dict.fromkeys(roots, roots[0]))
        if len(roots) > 1:
            places = [self.graph.position[node] for node in (*roots, *needs)]
            self._spans.append((min(places[: len(roots)]), max(places)))

    def cycle(self, roots: Sequence[Node], operands: Iterable[Value]) -> Node | None:
        """One of `roots` that `operands` themselves wait for, so that they cannot be joined."""
        position = self.graph.position
        floor = min(position[root] for root in roots)
        for first, last in sorted(self._spans, reverse=True):  # A group may wait for later nodes.
            floor = first if first < floor <= last else floor
        pending, seen = self._sources(roots, operands), set()
        while pending:
            node = pending.pop()
            if node in roots:
                return node
            if node not in seen and position[node] >= floor:
                seen.add(node)
                pending += self._waits_for(self._leader.get(node, node))
        return None

    def order(self) -> Sequence[Node]:
        """The nodes, with a group as its first root. None moves but to come before a reader."""
        done: dict[Node, None] = {}
        for first in self.graph.nodes:
            pending = [self._leader.get(first, first)]
            while pending:
                needs = (self._leader.get(node, node) for node in self._waits_for(pending[-1]))
                if missing := [node for node in needs if node not in done]:
                    pending += sorted(missing, key=self.graph.position.__getitem__, reverse=True)
                else:
                    done[pending.pop()] = None
        return list(done)

    def _waits_for(self, node: Node) -> list[Node]:
        return self._needs[node] if node in self._needs else self._sources([node], node.inputs)

    def _sources(self, roots: Sequence[Node], operands: Iterable[Value]) -> list[Node]:
        earlier = (self._impure_before.get(root) for root in roots)
        in_line = [node for node in earlier if node and node not in roots]
        return [*filter(None, map(self.graph.producer, operands)), *in_line]

    @cached
    def _impure_before(self) -> dict[Node, Node]:
        impure = (node for node in self.graph.nodes if not node.is_pure)
        return {later: earlier for earlier, later in itertools.pairwise(impure)}
