"""Patterns whose match is found by code, for shapes of graph that no fixed tree describes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphlab.analysis.producers import ProducerView
from graphlab.graph import Node
from graphlab.rewriting.matcher import State
from graphlab.rewriting.patterns import Op


class Found(NamedTuple):
    """The matched nodes, the views that feed them, and the names that the rule gets."""

    nodes: Sequence[Node]
    bound: Mapping[str, Any]
    views: Sequence[Node] = ()
    roots: Sequence[Node] = ()


class Search(Op):
    """A pattern whose match `find(producers, node)` looks for, at each node with one of these ops.

    `binds` are the names that it gives the rule.
    """

    def __init__(
        self,
        op: str | tuple[str, ...],
        find: Callable[[ProducerView, Node], Found | None],
        *,
        binds: Sequence[str],
    ) -> None:
        super().__init__(op, ...)
        self.find, self.binds = find, binds

    def names(self) -> list[str]:
        return list(self.binds)

    def matches(self, graph: Any, node: Node) -> Iterator[tuple[State, tuple[Node, ...]]]:
        producers = ProducerView(graph)
        if len(node.outputs) == 1 and (found := self.find(producers, node)):
            nodes, views = (tuple(producers.owners(some)) for some in (found.nodes, found.views))
            yield State(found.bound, nodes, views), tuple(found.roots or [node])
