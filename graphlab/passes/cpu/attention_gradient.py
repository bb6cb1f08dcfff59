"""Attention's backward pass a few heads at a time, from scores that are computed again.

In a gradient the weights of every layer wait in memory for the backward pass. Here the nodes that
read them, as far as the products that leave nothing of the scores' size, are replayed in a loop.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from graphlab.analysis.arrays import holds_floats
from graphlab.analysis.attention import Attention, find_attention
from graphlab.analysis.named_axes import (
    Axes,
    AxisMismatch,
    NamedLayout,
    axes_in,
    factor_layouts,
    operand_layout,
    product_layouts,
    propagate_layout,
    size_of,
)
from graphlab.analysis.producers import ProducerView
from graphlab.graph import Node, Value, compat, ops
from graphlab.passes.cpu.blocks import block_sizes, by_blocks
from graphlab.rewriting import Decline, Found, Operand, Search, alternatives
from graphlab.transforms.named_arrays import NamedArray, arithmetic

_LINKS = ops.VIEWS | {"convert_element_type", "mul", "div", "select_n"}
_MOST_NODES = 96
_WORTH_A_LOOK = 2**14
_FEWEST_SCORES = 2**22 if compat.XLA_TILES_ATTENTION else 2**20


class _Region:
    """The nodes around an attention's scores, each with the layouts of its operands."""

    def __init__(self, producers: ProducerView, attention: Attention) -> None:
        self.producers, self.attention = producers, attention
        self.layouts = dict(attention.layouts)
        self.operands: dict[Node, Sequence[NamedLayout]] = {}
        self.exits: list[Node] = []
        *forward, self.last = attention.nodes
        for node in forward:
            self._add(node)

    def grow(self) -> None:
        """Take in the scores' readers, in order. Raises `AxisMismatch` if one does not fit."""
        graph = self.producers.graph
        seen = set(self.producers.owners(self.attention.nodes))
        pending: list[int] = []

        def await_readers(value: Value) -> None:
            if graph.returns(value):
                raise AxisMismatch
            for reader in graph.users(value):
                if reader not in seen:
                    seen.add(reader)
                    heapq.heappush(pending, graph.position[reader])

        for node in self.operands:
            await_readers(node.output)
        while pending:
            node = graph.nodes[heapq.heappop(pending)]
            if len(seen) > _MOST_NODES or node.bodies or len(node.outputs) != 1:
                raise AxisMismatch
            if node.op == "dot_general":
                self._leave_through(node)
                continue
            self._name(node)
            self._add(node)
            await_readers(node.output)

    def _add(self, node: Node) -> None:
        result = self.layouts[node.output]
        if node.op == "dot_general":
            self.operands[node] = factor_layouts(node, result, f"depth{len(self.operands)}")
            if any(value in self.layouts for value in node.inputs):
                raise AxisMismatch
        else:
            self.operands[node] = [
                self.layouts[x] if x in self.layouts else operand_layout(node, x, result)
                for x in node.inputs
            ]

    def _name(self, node: Node) -> None:
        """Name a reader's result, and take in the product that gives the weights' cotangent."""
        propagate_layout(node, self.layouts)
        layout, keys = self.layouts[node.output], self.attention.keys
        if node.op in ops.REDUCTIONS and not set(self.attention.heads) <= set(axes_in(layout)):
            raise AxisMismatch
        for value in node.inputs:
            if value in self.layouts or not (links := self._from_product(value)):
                continue
            if keys not in axes_in(layout):  # A row's sum meets the cotangent.
                sizes = zip(layout, value.shape, strict=True)
                layout = tuple((keys,) if not names and n != 1 else names for names, n in sizes)
            if Counter(axes_in(layout)) != Counter(self.attention.order):
                raise AxisMismatch
            self.layouts[node.output], reader = layout, node
            for link in links:
                self.layouts[link.output] = operand_layout(
                    reader, link.output, self.layouts[reader.output]
                )
                reader = link
            for link in reversed(links):
                self._add(link)

    def _from_product(self, value: Value, steps: int = 6) -> list[Node]:
        """The nodes that lead back from a value of the scores' size to a product, if some do."""
        node = self.producers.graph.producer(value)
        if not node or not steps or value in self.layouts:
            return []
        if value.size != size_of(self.attention.order) or not holds_floats(value):
            return []
        if node.op == "dot_general":
            return [node]
        ways = (self._from_product(x, steps - 1) for x in node.inputs if node.op in _LINKS)
        return next(([node, *way] for way in ways if way), [])

    def _leave_through(self, product: Node) -> None:
        inside = [side for side in (0, 1) if product.inputs[side] in self.layouts]
        if len(inside) != 1:
            raise AxisMismatch
        known = self.layouts[product.inputs[inside[0]]]
        other, result = product_layouts(product, inside[0], known, f"width{len(self.operands)}")
        self.layouts[product.output] = result
        self.operands[product] = (known, other) if inside == [0] else (other, known)
        self.exits.append(product)


class _Line(NamedTuple):
    """A node to replay. It reads earlier results, which are numbered after the region's inputs."""

    node: Node
    reads: tuple[int, ...]
    names: Axes


def _find(producers: ProducerView, product: Node) -> Found | None:
    if any(x.is_symbolic for x in product.inputs):
        return None
    if max(x.size for x in product.inputs) < _WORTH_A_LOOK:
        return None
    if not (attention := find_attention(producers, product)):
        return None
    try:
        region = _Region(producers, attention)
        region.grow()
    except AxisMismatch:
        return None
    exits = region.exits
    heads = tuple(
        name
        for name in attention.heads
        if all(name in axes_in(region.layouts[node.output]) for node in exits)
    )
    if not exits or not heads:
        return None

    results = {node.output for node in region.operands if node not in exits}
    inputs: dict[tuple[Value, NamedLayout], int] = {}
    reads: dict[Node, list[Any]] = {}
    views: list[Node] = []
    for node, layouts in region.operands.items():
        reads[node] = []
        for value, layout in zip(node.inputs, layouts, strict=True):
            if value in results:
                reads[node].append(value)
                continue
            source = producers.origin(value, layout)
            if node.op == "dot_general" and source[0].size != value.size:
                source = value, layout  # A product needs every axis that it sums or keeps.
            views += producers.views(value, source[0])
            reads[node].append(inputs.setdefault(source, len(inputs)))
    outside = [value for value, _ in inputs]
    if any(map(producers.is_inner, outside)) or any(value in region.layouts for value in outside):
        return None
    numbers = {node.output: len(inputs) + i for i, node in enumerate(region.operands)}
    bound = {
        "arrays": [Operand.of(producers.graph, value) for value in outside],
        "inputs": tuple(layout for _, layout in inputs),
        "lines": [
            tuple(
                _Line(
                    node, tuple(numbers.get(x, x) for x in xs), axes_in(region.layouts[node.output])
                )
            )
            for node, xs in reads.items()
        ],
        "outputs": tuple((numbers[node.output], region.layouts[node.output]) for node in exits),
        "order": attention.order,
        "heads": heads,
    }
    return Found(list(region.operands), bound, views, exits)


def _replay(line: _Line, operands: list[NamedArray], order: Axes) -> NamedArray:
    """A node's result, computed with all axes in the scores' `order`. Views then do nothing."""
    node = line.node
    if node.op in ops.VIEWS:
        return operands[0]
    if node.op == "dot_general":
        # XLA's fast product sums over the last axis of its left operand.
        operands = [
            x if set(order) <= set(x.names) else _arranged(x, line, order) for x in operands
        ]
        left, right = sorted(
            operands, key=lambda x: order[-1] in x.names and order[-1] in line.names
        )
        if order[-1] not in line.names and not set(order) <= set(left.names):
            left, right = right, left
        return left.dot(right, line.names, **arithmetic(node))
    if node.op in ops.REDUCTIONS:
        (x,) = operands
        axes = tuple(i for i, name in enumerate(x.names) if name not in line.names)
        return NamedArray(node(x.array, axes=axes), tuple(n for n in x.names if n in line.names))
    names = tuple(name for name in order if any(name in x.names for x in operands))
    return NamedArray(node(*jnp.broadcast_arrays(*(x.along(names) for x in operands))), names)


def _arranged(x: NamedArray, product: _Line, order: Axes) -> NamedArray:
    """A factor with the heads first and the axes that its product sums over last."""
    ranks = (*order, *x.names)
    names = tuple(sorted(x.names, key=lambda name: (name not in product.names, ranks.index(name))))
    return NamedArray(x.along(names), names)


def _form(block_bytes: int) -> Callable[..., Any]:
    def replacement(
        arrays: list[jax.Array], inputs: Any, lines: Any, outputs: Any, order: Axes, heads: Axes
    ) -> list[jax.Array]:
        program = [_Line(*line) for line in lines]

        def compute(*known: NamedArray) -> list[NamedArray]:
            for line in program:
                known += (_replay(line, [known[i] for i in line.reads], order),)
            return [known[number] for number, _ in outputs]

        # In a loop of one trip XLA would merge the scores with those of the forward pass.
        fitting = block_bytes * size_of(heads) // (4 * size_of(order))
        block = block_sizes(heads, min(fitting, size_of(heads) // 2))
        results = by_blocks(compute, list(map(NamedArray.of, arrays, inputs)), block)
        return [x.laid_out(layout) for x, (_, layout) in zip(results, outputs, strict=True)]

    return replacement


@alternatives(
    Search("dot_general", _find, binds=("arrays", "inputs", "lines", "outputs", "order", "heads")),
    {"blocks": _form(2**23), "small_blocks": _form(2**21)},
    shares=True,
    single_device=True,
    platform="cpu",
)
def attention_gradient(order: Axes) -> str | Decline:
    """Attention's gradient a few heads at a time, computing the weights again from q and k.

    Results move by rounding.
    """
    if size_of(order) < _FEWEST_SCORES:
        return Decline("the weights are small enough to keep")
    return "blocks"
