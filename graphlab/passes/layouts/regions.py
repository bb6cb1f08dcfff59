"""Keeping values in another layout until a consumer needs the original one, where that pays.

One sweep plans: each node runs on its operands as they are held, if it can, and otherwise has them
converted back. Nodes that share such values form a region. A second sweep rewrites the regions that
save more than their conversions cost.
"""

import abc
import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from graphlab.graph import Builder, Graph, Hit, Node, Value, trace
from graphlab.graph.partition import Partition
from graphlab.graph.scratch import within_memory

Layout = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Relayout:
    """A node as `code` on operands in other layouts, and what that saves.

    The code must follow from the node and the layouts alone. If `after` is given, it is applied to
    each result.
    """

    operands: Sequence[Layout]
    result: Layout
    code: Callable[..., Any]
    saves: int = 0
    after: Callable[[Any], Any] | None = None


class Layouts(abc.ABC):
    """A family of layouts for one graph. A region must gain more than `least_gain`."""

    least_gain = 0

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abc.abstractmethod
    def plain(self, value: Value) -> Layout:
        """The layout that the program gave `value`."""

    @abc.abstractmethod
    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        """How `node` would run, given the layouts that its operands are held in."""

    @abc.abstractmethod
    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        """What converting `value` costs."""

    @abc.abstractmethod
    def convert(self, value: Value, held: Layout, wanted: Layout, x: Any) -> Any:
        """The conversion as JAX code."""


def lay_out(layouts: Layouts, rule: str) -> Graph:
    """Rewrite the regions that gain, each as one hit of `rule`."""
    graph = layouts.graph
    moves, regions = _plan(graph, layouts)

    def applied(chosen: Collection[Node]) -> Graph:
        return _apply(graph, layouts, moves, [r for r in regions if r[0] in chosen], rule)

    return within_memory(graph, {r[0]: rule for r in regions}, applied) if regions else graph


def _plan(graph: Graph, layouts: Layouts) -> tuple[dict[Node, Relayout], list[tuple[Node, ...]]]:
    moves: dict[Node, Relayout] = {}
    regions = Partition()
    conversions: list[tuple[Node, Value, Layout]] = []
    held: dict[Value, Layout] = {}
    first_reader: dict[tuple[Value, Layout], Node] = {}

    def convert_back(values: Sequence[Value]) -> None:
        for value in values:
            if value in held and (producer := graph.producer(value)):
                conversions.append((producer, value, layouts.plain(value)))

    for node in graph.nodes:
        move = None
        if _is_movable(node) and not all(map(graph.is_constant, node.outputs)):
            move = layouts.move(node, [held.get(v) or layouts.plain(v) for v in node.inputs])
        if move is None:
            convert_back(node.inputs)
            continue
        moves[node] = move
        for value, wanted in zip(node.inputs, move.operands, strict=True):
            conversions.append((node, value, wanted))
            if value in held and (producer := graph.producer(value)):
                regions.join(producer, node)
            elif wanted != layouts.plain(value) and not graph.is_constant(value):
                regions.join(first_reader.setdefault((value, wanted), node), node)
        held.update((v, move.result) for v in node.outputs if move.result != layouts.plain(v))
    convert_back(graph.outputs)

    leader = regions.leader
    members: dict[Node, list[Node]] = {}
    totals: collections.Counter[Node] = collections.Counter()
    for node, move in moves.items():
        members.setdefault(leader(node), []).append(node)
        totals[leader(node)] += move.saves
    for region, value, wanted in {(leader(node), v, wanted) for node, v, wanted in conversions}:
        totals[region] -= layouts.cost(value, held.get(value) or layouts.plain(value), wanted)
    return moves, [
        tuple(nodes) for region, nodes in members.items() if totals[region] > layouts.least_gain
    ]


def _is_movable(node: Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return (
        node.is_pure
        and all(v.is_array and not v.placement and 0 not in v.shape for v in values)
        and node.params.get("sharding") is None
        and node.params.get("out_sharding") is None
    )


def _apply(
    graph: Graph,
    layouts: Layouts,
    moves: dict[Node, Relayout],
    regions: Sequence[tuple[Node, ...]],
    rule: str,
) -> Graph:
    builder = Builder(graph)
    made: dict[tuple[Node, ...], list[Node]] = {region: [] for region in regions}
    made_for = {node: nodes for region, nodes in made.items() for node in region}
    held: dict[Value, tuple[Layout, Value, Node]] = {}
    converted: dict[tuple[Value, Layout], Value] = {}
    traced: dict[Hashable, Graph] = {}

    def emit(key: Hashable, code: Callable[..., Any], operands: Sequence[Value], at: Node) -> Any:
        """Code with the same key is traced once for operands of the same types."""
        start, avals = len(builder.nodes), tuple(value.aval for value in operands)
        if (key, avals, at.ctx) not in traced:
            traced[key, avals, at.ctx] = trace(code, avals, at)
        results = builder.splice(traced[key, avals, at.ctx], operands, at)
        made_for[at] += builder.nodes[start:]
        return results

    def read(value: Value, wanted: Layout, at: Node) -> Value:
        layout, stored, _ = held.get(value, (layouts.plain(value), value, at))
        if layout != wanted and (value, wanted) not in converted:
            code = functools.partial(layouts.convert, value, layout, wanted)
            key = layout, wanted, graph.is_constant(value)
            (converted[value, wanted],) = emit(key, code, [stored], at)
        return converted.get((value, wanted), stored)

    def convert_back(values: Sequence[Value]) -> None:
        for value in values:
            if value in held and value not in builder.renamed:
                producer = held[value][2]
                builder.replace([value], [read(value, layouts.plain(value), producer)], producer)

    for node in graph.nodes:
        if node not in made_for:
            convert_back(node.inputs)
            builder.keep(node)
            continue
        move = moves[node]
        operands = [read(*pair, node) for pair in zip(node.inputs, move.operands, strict=True)]
        key = node.key, tuple(move.operands), move.result, tuple(v.shape for v in node.inputs)
        for value, result in zip(node.outputs, emit(key, move.code, operands, node), strict=True):
            if move.after:
                (result,) = emit(move.after, move.after, [result], node)
            if move.result == layouts.plain(value):
                builder.replace([value], [result], node)
            else:
                held[value] = (move.result, result, node)
    convert_back(graph.outputs)
    builder.notes += [Hit(rule, old[0], old, tuple(new)) for old, new in made.items()]
    return builder.finish()
