"""Layouts as axis orders: a value is held with its axes in the order that the layout lists."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
from jax import lax

from graphlab.analysis.axes import WINDOWED, axis_map, positions, softmax_call_axes
from graphlab.analysis.sizes import expected
from graphlab.analysis.views import is_reshape
from graphlab.graph import Graph, Node, Value
from graphlab.passes.layouts.regions import Layout, Layouts, Relayout
from graphlab.targets import xla_cpu
from graphlab.transforms.labelled import apply_in_order, held_labels
from graphlab.transforms.long_sums import is_long_and_thin

_ACCUMULATING = {"reduce_sum", "reduce_prod"}


class AxisOrders(Layouts):
    """A region gains when fewer bytes are transposed."""

    def plain(self, value: Value) -> Layout:
        return tuple(range(value.ndim))

    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        if held == wanted or self.graph.is_constant(value):
            return 0
        return (
            1
            if _long(value, held) == _long(value, wanted)
            else 1 + expected(value.size) * value.dtype.itemsize
        )

    def convert(self, value: Value, held: Layout, wanted: Layout, x: Any) -> Any:
        permutation = positions(wanted, held)
        moved = _long(x, permutation)
        if moved == sorted(moved):
            return lax.reshape(x, [x.shape[axis] for axis in permutation])
        return lax.transpose(x, permutation)

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        if node.op == "transpose":
            return self._transpose(node, held[0])
        if all(order == tuple(sorted(order)) for order in held):
            return None
        if node.op == "squeeze" or (node.op == "reshape" and not node.params["dimensions"]):
            return _reshape(node, held[0])
        if node.op in ("stack", "unstack") or softmax_call_axes(node) or not axis_map(node):
            return None
        rank = node.outputs[0].ndim
        if node.op == "dot_general":
            if is_long_and_thin(node):
                return None  # How many digits its sums keep depends on the layout.
            orders = self._left_factor(node, held[0]), held[1]
            held = [self._batch_first(node, *pair) for pair in enumerate(orders)]
            left, right = held_labels(node, held)
            batch = [label for label in left if label in right and label < rank]
            return in_order(
                node, held, (*batch, *(i for i in left + right if (i in left) != (i in right)))
            )
        # The largest operand decides, and of equally large ones any that is held transposed.
        lead = max(range(len(held)), key=lambda i: (expected(node.inputs[i].size), held[i]))
        order = held[lead]
        if order == self.plain(node.inputs[lead]) or not _may_reorder(node, order):
            return None
        held = [order if value.ndim else () for value in node.inputs]
        kept = [label for label in held_labels(node, held)[lead] if label < rank]
        return in_order(node, held, _completed(kept, rank))

    def _batch_first(self, node: Node, side: int, held: Layout) -> Layout:
        """XLA transposes an operand whose batch axes do not lead, so nothing would be saved."""
        batch = tuple(node.params["dimension_numbers"][1][side])
        return held if held[: len(batch)] == batch else self.plain(node.inputs[side])

    def _left_factor(self, node: Node, held: Layout) -> Layout:
        """A product is fastest when it sums over its left operand's last axis. XLA gives that up
        for a transpose that feeds the product directly, so only there is nothing lost."""
        left, summed = node.inputs[0], node.params["dimension_numbers"][0][0]
        producer = self.graph.producer(left)
        if left.ndim - 1 in summed and held[-1] not in summed:
            return held if producer and producer.op == "transpose" else self.plain(left)
        return held

    def _transpose(self, node: Node, held: Layout) -> Relayout | None:
        (x,), permutation = node.inputs, tuple(map(int, node.params["permutation"]))
        order, plain = positions(held, permutation), self.plain(x)
        before, after = (_last_length(node.output, axes) for axes in (order, plain))
        # A short last axis leaves vector lanes empty: such a transpose is worth its cost.
        if (
            before < xla_cpu.FLOAT_LANES <= after
            and expected(x.size) > xla_cpu.SMALLEST_LIBRARY_CALL
        ):
            return None
        return Relayout([held], order, lambda x: x, saves=self.cost(x, plain, permutation))


def in_order(node: Node, held: Sequence[Layout], order: Layout) -> Relayout:
    """A node whose operands have their axes in the orders `held`, and its results in `order`."""
    return Relayout(held, order, functools.partial(apply_in_order, node, held, order))


def _reshape(node: Node, held: Layout) -> Relayout | None:
    """Axes that are merged must lie next to each other, in their order."""
    (x,), y = node.inputs, node.output
    new_axes = _long(y, range(y.ndim))
    stored, old_axes = _long(x, held), _long(x, range(x.ndim))
    runs: dict[int, list[int]] = {}
    while old_axes:
        old, new = [old_axes.pop(0)], [new_axes.pop(0)]
        while (gap := math.prod(x.shape[a] for a in old) - math.prod(y.shape[a] for a in new)) != 0:
            if jax.export.is_symbolic_dim(gap):
                return None
            old.append(old_axes.pop(0)) if gap < 0 else new.append(new_axes.pop(0))
        start = stored.index(old[0])
        if stored[start : start + len(old)] != old:
            return None
        runs[start] = new
    order = _completed([axis for start in sorted(runs) for axis in runs[start]], y.ndim)
    return Relayout([held], order, lambda x: lax.reshape(x, [y.shape[axis] for axis in order]))


def _may_reorder(node: Node, order: Layout) -> bool:
    """Whether the node may visit its axes in this order: ties and 16-bit sums depend on it."""
    if node.op in WINDOWED:
        visited = [axis for axis in order if node.params["window_dimensions"][axis] > 1]
        return visited == sorted(visited)
    if any(value.ndim not in (0, len(order)) for value in node.inputs):
        return False
    return node.op not in _ACCUMULATING or node.inputs[0].dtype.itemsize >= 4


def _completed(axes: Sequence[int], ndim: int) -> Layout:
    """`axes`, with each missing axis right after its predecessor."""
    order = list(axes)
    for axis in range(ndim):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def _long(value: Value, axes: Iterable[int]) -> list[int]:
    return [axis for axis in axes if value.shape[axis] != 1]


def _last_length(value: Value, order: Layout) -> int:
    return next((expected(value.shape[axis]) for axis in reversed(_long(value, order))), 1)


def transposed_bytes(body: Graph, fixed: Collection[Value]) -> int:
    """What one step of a loop transposes, other than what comes from its `fixed` inputs alone."""
    varying, total = {value for value in body.inputs if value not in fixed}, 0
    for node in body.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            total += node.output.nbytes if node.op == "transpose" and not is_reshape(node) else 0
    return total
