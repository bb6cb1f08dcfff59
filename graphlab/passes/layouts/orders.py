"""Layouts as axis orders: a value is held with its axes in the order that the layout lists."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax import lax

from graphlab.graph import Graph, Node, Value, ops
from graphlab.passes.layouts.elementwise import is_elementwise, reapply
from graphlab.passes.layouts.regions import Layout, Move
from graphlab.passes.long_sums import is_long_and_thin

_WINDOWED = {
    "reduce_window_max",
    "reduce_window_min",
    "reduce_window_sum",
    "select_and_scatter_add",
}
_RUNNING = {"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"}
_KEEP_RANK = _WINDOWED | _RUNNING | {"pad", "slice", "rev", "concatenate", "split"}
_REDUCING = ops.REDUCTIONS | {"argmax", "argmin"}
_ACCUMULATING = {"reduce_sum", "reduce_prod"}
_ENTRY_PER_AXIS = {
    "padding_config", "start_indices", "limit_indices", "strides", "padding",
    "window_dimensions", "window_strides", "base_dilation", "window_dilation",
}  # fmt: skip
_LANES = 8


class AxisOrders:
    """A region gains when fewer bytes are transposed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def plain(self, value: Value) -> Layout:
        return tuple(range(value.ndim))

    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        if held == wanted or self.graph.is_constant(value):
            return 0
        return (
            1
            if _long(value, held) == _long(value, wanted)
            else 1 + _size(value) * value.dtype.itemsize
        )

    def convert(self, x: Any, held: Layout, wanted: Layout) -> Any:
        permutation = positions(wanted, held)
        moved = _long(x, permutation)
        if moved == sorted(moved):
            return lax.reshape(x, [x.shape[axis] for axis in permutation])
        return lax.transpose(x, permutation)

    def move(self, node: Node, held: Sequence[Layout]) -> Move | None:
        if node.op == "transpose":
            return self._transpose(node, held[0])
        if all(order == tuple(sorted(order)) for order in held):
            return None
        if node.op == "dot_general":
            if is_long_and_thin(node):
                return None  # How many digits its sums keep depends on the layout.
            orders = self._left_factor(node, held[0]), held[1]
            return _product(node, *(self._batch_first(node, *pair) for pair in enumerate(orders)))
        if node.op in ("reshape", "squeeze") and (
            node.op == "squeeze" or not node.params["dimensions"]
        ):
            return _reshape(node, held[0])
        if node.op == "broadcast_in_dim":
            return _broadcast(node, held[0])
        # The largest operand decides, and of equally large ones any that is held transposed.
        lead, order = max(
            zip(node.inputs, held, strict=True), key=lambda pair: (_size(pair[0]), pair[1])
        )
        wanted = [order if value.ndim else () for value in node.inputs]
        if order == self.plain(lead) or any(v.ndim not in (0, lead.ndim) for v in node.inputs):
            return None
        if is_elementwise(node) and all(v.ndim == lead.ndim for v in node.outputs):
            return Move(wanted, order, functools.partial(reapply, node))
        if node.op not in _KEEP_RANK | _REDUCING or not _may_reorder(node, order):
            return None
        params = {name: _param(name, param, order) for name, param in node.params.items()}
        if node.op in _REDUCING:
            order = _ranks([axis for axis in order if axis not in node.params["axes"]])
        return Move(wanted, order, functools.partial(node, **params))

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

    def _transpose(self, node: Node, held: Layout) -> Move | None:
        (x,), permutation = node.inputs, tuple(map(int, node.params["permutation"]))
        order, plain = positions(held, permutation), self.plain(x)
        before, after = (_last_length(node.output, axes) for axes in (order, plain))
        # A short last axis leaves vector lanes empty: such a transpose is worth its cost.
        if before < _LANES <= after and _size(x) > 4096:
            return None
        return Move([held], order, lambda x: x, saves=self.cost(x, plain, permutation))


def _product(node: Node, left: Layout, right: Layout) -> Move:
    contracted, batch = node.params["dimension_numbers"]
    numbers = tuple(tuple(map(positions, axes, (left, right))) for axes in (contracted, batch))
    order = list(range(len(batch[0])))
    for side, held in enumerate((left, right)):
        free = [axis for axis in held if axis not in (*contracted[side], *batch[side])]
        order += [len(order) + rank for rank in _ranks(free)]
    return Move((left, right), tuple(order), functools.partial(node, dimension_numbers=numbers))


def _broadcast(node: Node, held: Layout) -> Move:
    kept = [int(node.params["broadcast_dimensions"][axis]) for axis in held]
    order = _completed(kept, node.output.ndim)
    shape = [node.output.shape[axis] for axis in order]
    return Move([held], order, lambda x: lax.broadcast_in_dim(x, shape, positions(kept, order)))


def _reshape(node: Node, held: Layout) -> Move | None:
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
    return Move([held], order, lambda x: lax.reshape(x, [y.shape[axis] for axis in order]))


def _may_reorder(node: Node, order: Layout) -> bool:
    """Whether the node may visit its axes in this order: ties and 16-bit sums depend on it."""
    if node.op in _WINDOWED:
        visited = [axis for axis in order if node.params["window_dimensions"][axis] > 1]
        return visited == sorted(visited)
    return node.op not in _ACCUMULATING or node.inputs[0].dtype.itemsize >= 4


def _param(name: str, param: Any, order: Layout) -> Any:
    if name in _ENTRY_PER_AXIS and param is not None:
        return tuple(param[axis] for axis in order)
    if name in ("axes", "dimensions"):
        return tuple(sorted(positions(param, order)))
    return order.index(param) if name in ("axis", "dimension") else param


def positions(axes: Iterable[int], order: Layout) -> Layout:
    """Where each of `axes` is in `order`."""
    return tuple(order.index(axis) for axis in axes)


def _ranks(axes: Sequence[int]) -> Layout:
    """`axes` renumbered from zero, as they are once all other axes are gone."""
    return positions(axes, tuple(sorted(axes)))


def _completed(axes: Sequence[int], ndim: int) -> Layout:
    """`axes`, with each missing axis right after its predecessor."""
    order = list(axes)
    for axis in range(ndim):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def _long(value: Value, axes: Iterable[int]) -> list[int]:
    return [axis for axis in axes if value.shape[axis] != 1]


def _length(n: int) -> int:
    """A length for weighing costs, where a symbolic one counts as a modest batch."""
    return _LANES if jax.export.is_symbolic_dim(n) else n


def _size(value: Value) -> int:
    return math.prod(map(_length, value.shape))


def _last_length(value: Value, order: Layout) -> int:
    return next((_length(value.shape[axis]) for axis in reversed(_long(value, order))), 1)
