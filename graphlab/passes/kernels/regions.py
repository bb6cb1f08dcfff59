"""Cutting a graph into the largest regions that a kernel can hold.

Nodes are numbered by phase: a node that XLA must run starts a new phase for whatever reads it.
The other nodes of a phase are a region, which nothing outside it can have to run in the middle of.
"""

import collections
from collections.abc import Callable
from typing import NamedTuple

from graphlab.graph import Graph, Node, Value, ops

_VIEWS = ops.VIEWS | {"iota", "slice", "stop_gradient"}


class Region(NamedTuple):
    """`nodes` are in order. They include copies of the views that it reads, which cost nothing."""

    nodes: tuple[Node, ...]
    own: tuple[Node, ...]
    outputs: tuple[Value, ...]


def _shared_views(graph: Graph, held: set[Node]) -> set[Node]:
    """Views that each reader makes for itself: broadcasts, and those of what no region computes."""
    views: set[Node] = set()
    for node in graph.nodes:
        if node in held and node.op in _VIEWS:
            source = graph.producer(node.inputs[0]) if node.inputs else None
            if source not in held or source in views or node.output.size > node.inputs[0].size:
                views.add(node)
    return views


def _phases(graph: Graph, inside: set[Node], views: set[Node]) -> dict[Node, int]:
    """Regions have even phases, and the nodes between them odd ones."""
    phases: dict[Node, int] = {}
    last_impure = 0
    for node in graph.nodes:
        phase = max([phases.get(graph.producer(value), 0) for value in node.inputs], default=0)  # type: ignore[arg-type]
        if node in inside:
            phase += phase % 2
        elif node not in views:
            phase = (phase if node.is_pure else max(phase, last_impure)) | 1
            last_impure = last_impure if node.is_pure else phase
        phases[node] = phase

    # Work whose results are no smaller than its operands is best done where they are read.
    needed: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        readers = [needed[user] for value in node.outputs for user in graph.users(value)]
        returned = any(map(graph.returns, node.outputs))
        latest = phases[node] if returned or not readers else min(readers)
        if node in inside:
            sources = [
                x
                for x in set(node.inputs)
                if (maker := graph.producer(x))
                and maker in inside
                and phases[maker] == phases[node]
            ]
            if sum(x.nbytes for x in sources) <= sum(y.nbytes for y in node.outputs):
                phases[node] = latest - latest % 2
        needed[node] = latest if node in views else phases[node]
    for node in filter(views.__contains__, graph.nodes):
        phases[node] = max(
            [phases.get(maker, 0) for x in node.inputs if (maker := graph.producer(x))], default=0
        )
    return phases


def partition(graph: Graph, can_hold: Callable[[Node], bool]) -> list[Region | Node]:
    """The regions and the other nodes, in an order in which they can run."""
    held = set(filter(can_hold, graph.nodes))
    views = _shared_views(graph, held)
    inside = held - views
    phases = _phases(graph, inside, views)
    by_phase: dict[int, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        by_phase[phases[node]].append(node)
    parts: list[Region | Node] = []
    for phase in sorted(by_phase):
        if own := [node for node in by_phase[phase] if node in inside]:
            parts.append(_region(graph, own, views))
        parts += [node for node in by_phase[phase] if node not in inside]
    return parts


def _region(graph: Graph, own: list[Node], views: set[Node]) -> Region:
    members, pending = set(own), list(own)
    for node in pending:
        for source in map(graph.producer, node.inputs):
            if source in views and source not in members:
                members.add(source)
                pending.append(source)
    only_here = set(own)

    def escapes(value: Value) -> bool:
        return graph.returns(value) or any(
            escapes(user.output) if user in views else user not in only_here
            for user in graph.users(value)
        )

    outputs = tuple(value for node in own for value in node.outputs if escapes(value))
    return Region(tuple(sorted(members, key=graph.position.__getitem__)), tuple(own), outputs)
