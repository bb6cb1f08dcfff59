"""How data flows between repeated blocks of nodes, and so whether they are steps of one loop."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import jax.numpy as jnp

from graphlab.analysis.arrays import is_local
from graphlab.graph import Graph, Node, Value
from graphlab.graph.cached import cached
from graphlab.passes.control.rolling.repeats import Repeat

_LONGEST_LAG = 4

Slot = tuple[int, int]
"""A node's position in its block, and the index of one of its operands or results."""


class Link(NamedTuple):
    """An operand that is the result `source` of the block `lag` steps earlier."""

    source: Slot
    lag: int


def window(node: Node) -> tuple[int, ...] | None:
    """Where a plain slice reads or a plain padding writes. It may move from block to block."""
    if node.op == "slice" and set(node.params["strides"] or ()) <= {1}:
        return tuple(node.params["start_indices"])
    if node.op == "pad" and all(min(c) >= 0 == c[2] for c in node.params["padding_config"]):
        return tuple(low for low, _, _ in node.params["padding_config"])
    return None


def tokens(graph: Graph) -> list[int]:
    """A number for each node, the same for nodes that one node of a loop's body can stand for."""
    numbers: dict[Hashable, int] = {}
    found: list[int] = []
    for node in graph.nodes:
        what = node.key if window(node) is None else (node.op, node.ctx)
        key = what, tuple([value.aval for value in (*node.inputs, *node.outputs)])
        if key not in numbers:
            numbers[key] = len(numbers) if node.is_pure and is_local(node) else -1
        found.append(numbers[key] if numbers[key] >= 0 else -1 - len(found))
    return found


class Flow:
    """Where each of a graph's values is computed, and where it is last read."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.origin = {
            value: (position, index)
            for position, node in enumerate(graph.nodes)
            for index, value in enumerate(node.outputs)
        }
        self.last_read = {v: position for position, n in enumerate(graph.nodes) for v in n.inputs}
        self.last_read.update(dict.fromkeys(graph.outputs, len(graph.nodes)))

    def position(self, value: Value) -> int:
        return self.origin.get(value, (-1, 0))[0]


@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """Repeated blocks, in which the operands in `links` come from the same or an earlier block."""

    flow: Flow
    repeat: Repeat
    links: dict[Slot, Link]

    def nodes(self, position: int) -> tuple[Node, ...]:
        """The node at one position of every block."""
        return self.flow.nodes[self.repeat.start + position : self.repeat.stop : self.repeat.period]

    def node(self, block: int, position: int) -> Node:
        return self.flow.nodes[self.repeat.start + block * self.repeat.period + position]

    def operands(self, block: int) -> Iterator[tuple[Slot, Value]]:
        for position in range(self.repeat.period):
            for index, value in enumerate(self.node(block, position).inputs):
                yield (position, index), value

    def link_to(self, value: Value, block: int) -> Link | None:
        """How `block` would refer to `value`, if a block computes it."""
        position, index = self.flow.origin.get(value, (-1, 0))
        source, offset = divmod(position - self.repeat.start, self.repeat.period)
        return Link((offset, index), block - source) if source >= 0 else None

    def part(self, first: int, last: int) -> "Blocks":
        return Blocks(self.flow, self.repeat.part(first, last), self.links)

    @cached
    def carries(self) -> dict[Link, Value] | None:
        """What the first block finds in each carry; None if the blocks do not agree on that."""
        found: dict[Link, Value] = {}
        for (position, index), link in self.links.items():
            for block in range(link.lag):
                value = self.node(block, position).inputs[index]
                first = found.setdefault(Link(link.source, link.lag - block), value)
                if first is not value or self.flow.position(value) >= self.repeat.start:
                    return None
        return found

    @cached
    def columns(self) -> dict[Slot, tuple[Value, ...]]:
        """For each operand that comes from outside, its value in every block."""
        return {
            (position, index): tuple([node.inputs[index] for node in self.nodes(position)])
            for (position, index), _ in self.operands(0)
            if (position, index) not in self.links
        }

    @cached
    def escaping(self) -> dict[Slot, list[int]]:
        """For each result that is read after the last block, the blocks whose result that is."""
        found: dict[Slot, list[int]] = {}
        last_read, stop = self.flow.last_read, self.repeat.stop
        for position in range(self.repeat.period):
            for block, node in enumerate(self.nodes(position)):
                for index, value in enumerate(node.outputs):
                    if last_read.get(value, 0) >= stop:
                        found.setdefault((position, index), []).append(block)
        return found

    @cached
    def stacked(self) -> dict[Slot, list[int]]:
        """The escaping results that the last carry does not hold."""
        carries, times = self.carries or {}, self.repeat.times
        return {
            slot: blocks
            for slot, blocks in self.escaping.items()
            if Link(slot, times - blocks[0]) not in carries
        }


def as_steps(flow: Flow, repeat: Repeat, fewest: int) -> Blocks | None:
    """The blocks around the middle one that are steps of one loop, if there are `fewest`."""
    middle = (repeat.times - 1) // 2
    blocks = Blocks(flow, repeat, {})
    for (slot, value), (_, later) in zip(*map(blocks.operands, (middle, middle + 1)), strict=True):
        link = blocks.link_to(value, middle)
        if link and link.lag <= _LONGEST_LAG and link == blocks.link_to(later, middle + 1):
            blocks.links[slot] = link
    first, last = _regular_range(blocks, middle)
    # The first block often reads values that have no derivative. In a loop they would get a zero
    # tangent instead, and that times an infinite slope is NaN. So that block stays outside.
    carried = [blocks.node(0, p).inputs[i] for (p, i), link in blocks.links.items() if link.lag]
    if any(jnp.issubdtype(value.dtype, jnp.inexact) for value in carried):
        first = max(first, 1)
    for start in range(first, min(first + _LONGEST_LAG, last - fewest) + 1):
        steps = blocks.part(start, last)
        if last - start < max((link.lag for link in blocks.links.values()), default=0):
            break
        if steps.carries is not None:
            # Rather than stack a result for the sake of the last block, leave that block outside.
            ends = [found[0] for found in steps.stacked.values() if len(found) == 1]
            spare = last - start - 1 in ends and last - start > max(fewest, _LONGEST_LAG)
            return blocks.part(start, last - 1) if spare else steps
    return None


def _regular_range(blocks: Blocks, middle: int) -> tuple[int, int]:
    """The widest range of blocks around `middle` in which only the first steps break a link."""

    def earliest(block: int) -> int:
        """The lowest block with which a loop that includes `block` can start."""
        bound = 0
        for slot, value in blocks.operands(block):
            wanted, found = blocks.links.get(slot), blocks.link_to(value, block)
            if broken := (wanted or found) if wanted != found else None:
                bound = max(bound, block - broken.lag + 1)
        return bound

    first, block = 0, middle
    while block >= first:
        first, block = max(first, earliest(block)), block - 1
    last = middle + 1
    while last < blocks.repeat.times and earliest(last) <= first:
        last += 1
    return first, last
