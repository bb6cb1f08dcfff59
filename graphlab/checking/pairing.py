"""Which nodes of two graphs stand for each other.

Nodes with equal labels are paired in two ways, and the one with fewer changes wins. Following the
wires pays no heed to the order of statements. Following the order tells a new node from a
neighbour that looks just like it.
"""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.graph import Captured, Graph, Node, Value, ops

Labels = Mapping[Node, int]
ConstantKey = Callable[[Captured], Hashable]

_MAX_TABLE = 2**22


def best_pairing(old: Graph, new: Graph, labels: Labels, key: ConstantKey) -> "Pairing":
    """`key` is equal for equal constants."""

    def changes(pairing: Pairing) -> int:
        is_rewired = not pairing.agree(old.outputs, new.outputs)
        return len(pairing.removed) + len(pairing.added) + is_rewired

    by_wires = Pairing(old, new, labels, key, order_first=False)
    if changes(by_wires) == abs(len(old.nodes) - len(new.nodes)):
        return by_wires
    by_order = Pairing(old, new, labels, key, order_first=True)
    return min(by_wires, by_order, key=changes)


def types_of(values: Iterable[Value]) -> tuple[Hashable, ...]:
    return tuple([(value.shape, value.dtype) for value in values])


def _orders(node: Node) -> list[tuple[Value, ...]]:
    return [node.inputs, node.inputs[::-1]] if node.op in ops.COMMUTATIVE else [node.inputs]


class Pairing:
    """The `partner` in `old` of each node of `new` that has one.

    `removed` and `added` are the nodes with none, and the pairs that read different values.
    """

    def __init__(
        self, old: Graph, new: Graph, labels: Labels, key: ConstantKey, *, order_first: bool
    ) -> None:
        self.old, self.new, self._labels, self._key = old, new, labels, key
        self.partner: dict[Node, Node] = {}
        self._taken: set[Node] = set()
        same_inputs = types_of(old.inputs) == types_of(new.inputs)
        self._twin = dict(zip(new.inputs, old.inputs, strict=True)) if same_inputs else {}
        self._spare_inputs = set() if same_inputs else {*old.inputs, *new.inputs}
        if order_first:
            self._in_order()
        self._downward(every_operand=True)
        self._upward()
        self._downward(every_operand=False)
        self._in_order()
        self.removed = [node for node in old.nodes if node not in self._taken]
        self.added = [node for node in new.nodes if node not in self.partner]
        for node, partner in self.partner.items():
            is_resized = node.bodies and len(node.inputs) != len(partner.inputs)  # Its body tells.
            if not is_resized and not any(self.agree(way, node.inputs) for way in _orders(partner)):
                self.removed.append(partner)
                self.added.append(node)

    def agree(self, olds: Sequence[Value], news: Sequence[Value]) -> bool:
        """Whether a reader of `olds` that now reads `news` is unchanged but for other changes."""
        return len(olds) == len(news) and all(map(self._agrees, olds, news))

    def _agrees(self, old: Value, new: Value) -> bool:
        if isinstance(old, Captured) and isinstance(new, Captured):
            return self._key(old) == self._key(new)
        if {old, new} <= self._spare_inputs:
            self._twin.setdefault(new, old)
        made, gone = self.new.producer(new), self.old.producer(old)
        return (
            self._twin.get(new) is old
            or (made is not None and made not in self.partner)
            or (gone is not None and gone not in self._taken)
        )

    def _fits(self, old: Node, new: Node) -> bool:
        is_free = old not in self._taken and new not in self.partner
        return is_free and self._labels[old] == self._labels[new]

    def _pair(self, old: Node, new: Node) -> None:
        self.partner[new] = old
        self._taken.add(old)
        self._twin.update(zip(new.outputs, old.outputs, strict=False))

    def _shared(self, old: Node, new: Node) -> int:
        """How many operands the two have in common."""
        twins = [self._twin.get(value) for value in new.inputs]
        return max(sum(a is b for a, b in zip(way, twins, strict=False)) for way in _orders(old))

    def _downward(self, *, every_operand: bool) -> None:
        """Pair the nodes that read the same values, or else that alone share any."""
        sources = collections.defaultdict(list)
        for node in self.old.nodes:
            if all(isinstance(value, Captured) for value in node.inputs):
                sources[self._labels[node]].append(node)
        for node in (node for node in self.new.nodes if node not in self.partner):
            read = [value for value in node.inputs if not isinstance(value, Captured)]
            known = [self.old.users(self._twin[value]) for value in read if value in self._twin]
            if every_operand and len(known) < len(read):
                continue
            needed = len(read) if every_operand or not read else 1
            for group in sorted(known, key=len) if read else [sources[self._labels[node]]]:
                alike = (
                    n for n in group if self._fits(n, node) and self._shared(n, node) >= needed
                )
                found = list(itertools.islice(alike, 2))
                # Look-alikes are told apart by their readers, on the way up, or by their order.
                if len(found) == 1 or (found and every_operand and read):
                    self._pair(found[0], node)
                if found or every_operand:
                    break

    def _upward(self) -> None:
        """Pair the producers of the outputs, and of the operands of the nodes so paired."""
        pending = list(zip(self.old.outputs, self.new.outputs, strict=False))
        while pending:
            old_value, new_value = pending.pop()
            old, new = self.old.producer(old_value), self.new.producer(new_value)
            if old and new and self._fits(old, new):
                self._pair(old, new)
                ways = [list(zip(way, new.inputs, strict=False)) for way in _orders(old)]
                pending += max(ways, key=lambda pairs: sum(self._likeness(*p) for p in pairs))

    def _likeness(self, old: Value, new: Value) -> int:
        made, gone = self.new.producer(new), self.old.producer(old)
        return 2 * (self._twin.get(new) is old) + bool(made and gone and self._fits(gone, made))

    def _in_order(self) -> None:
        olds = [node for node in self.old.nodes if node not in self._taken]
        news = [node for node in self.new.nodes if node not in self.partner]
        if olds and news:
            ours, theirs = (_traits(graph, self._labels) for graph in (self.old, self.new))
            rows = np.array([ours[n] for n in olds]), np.array([theirs[n] for n in news])
            for old, new in _aligned(*rows):
                self._pair(olds[old], news[new])


def _traits(graph: Graph, labels: Labels) -> dict[Node, tuple[int, ...]]:
    """Each node's label, then hashes of its operands, readers, ancestors and descendants."""
    inputs = {value: index for index, value in enumerate(graph.inputs)}
    sources = {n: [*filter(None, map(graph.producer, n.inputs))] for n in graph.nodes}
    readers = {n: [user for v in n.outputs for user in graph.users(v)] for n in graph.nodes}
    above: dict[Node, int] = {}
    below: dict[Node, int] = {}

    def of(nodes: Iterable[Node], table: Labels) -> int:
        return hash(tuple(sorted(table[node] for node in nodes)))

    for node in graph.nodes:
        own = [inputs[value] for value in node.inputs if value in inputs]
        above[node] = hash((labels[node], of(sources[node], above), *own))
    for node in reversed(graph.nodes):
        returned = any(map(graph.returns, node.outputs))
        below[node] = hash((labels[node], of(readers[node], below), returned))
    return {
        n: (labels[n], of(sources[n], labels), of(readers[n], labels), above[n], below[n])
        for n in graph.nodes
    }


def _aligned(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Iterator[tuple[int, int]]:
    """A longest common subsequence of the first columns; among those, the most alike in the rest.

    `difflib` takes the longest block first, which pairs a repeated layer with the wrong repeat.
    Very long lists go by halves.
    """
    i, j = len(a), len(b)
    if i * j > _MAX_TABLE:
        i, j = i // 2, j // 2
        yield from ((i + x, j + y) for x, y in _aligned(a[i:], b[j:]))
        yield from _aligned(a[:i], b[:j])
        return
    scores = np.zeros((i + 1, j + 1), np.int32)
    for row, traits in enumerate(a):
        same = b == traits
        paired = np.where(same[:, 0], scores[row, :-1] + 4 * len(a) + same.sum(1), 0)
        scores[row + 1, 1:] = np.maximum.accumulate(np.maximum(paired, scores[row, 1:]))
    while i and j:
        if scores[i, j] == scores[i - 1, j]:
            i -= 1
        elif scores[i, j] == scores[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            yield i, j
