"""Axis orders that fill a CPU's vector lanes: a long axis, the lane axis, behind the short ones.

Costs are counted in operations that vectorise badly.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.analysis.arrays import is_float, is_plain
from graphlab.analysis.axes import (
    REDUCING,
    RUNNING,
    SLICING,
    WINDOWED,
    axis_map,
    has_short_minor_axis,
    lane_axis,
    minor_axis_size,
    softmax_call_axes,
)
from graphlab.analysis.elementwise import is_elementwise
from graphlab.analysis.extremes import is_extreme, is_softmax_shift
from graphlab.analysis.products import product_sizes
from graphlab.graph import Node, Value
from graphlab.passes.layouts.orders import AxisOrders
from graphlab.passes.layouts.regions import Layout, Relayout
from graphlab.targets import xla_cpu
from graphlab.transforms.labelled import apply_in_order, arranged

EDGE = 2
"""What it costs to move one element into or out of a region."""
_SOFTMAX_STEPS = 5


def lane_last(shape: Sequence[int]) -> Layout:
    axis = lane_axis(shape)
    return tuple(sorted(range(len(shape)), key=lambda other: other == axis))


def largest(node: Node) -> Value:
    """The array whose order a node's loops follow."""
    return max((*node.outputs, *node.inputs), key=lambda value: value.size)


class LaneLast(AxisOrders):
    """Every array whose minor axis is short has its lane axis last."""

    def is_moved(self, value: Value) -> bool:
        return has_short_minor_axis(value)

    def order(self, value: Value) -> Layout:
        return lane_last(value.shape) if self.is_moved(value) else self.plain(value)

    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        return EDGE * value.size if super().cost(value, held, wanted) > 1 else 0

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        values = (*node.inputs, *node.outputs)
        if not any(map(self.is_moved, values)) or not is_plain(node):
            return None
        if not all(jnp.issubdtype(v.dtype, jnp.number) or v.dtype == jnp.bool_ for v in values):
            return None
        order = self.order(max(node.outputs, key=lambda value: value.size))
        held = [self.order(value) for value in node.inputs]
        code = self.code(node, held, order)
        return code and Relayout(held, order, code, self.gain(node))

    def code(self, node: Node, held: Sequence[Layout], order: Layout) -> Callable[..., Any] | None:
        """The node as JAX code on operands in the orders `held`, if there is a way."""
        if node.op in ("reshape", "squeeze"):
            return functools.partial(_reshape, node, held[0], order) if _keeps_lane(node) else None
        if not axis_map(node) or node.op in RUNNING | WINDOWED or not self._takes_any_order(node):
            return None
        if node.op not in SLICING and not is_elementwise(node):
            return functools.partial(apply_in_order, node, held, order)
        inner = self.order(largest(node))

        def along_the_largest(*operands: Any) -> Any:
            results = apply_in_order(node, held, inner, *operands)
            return [arranged(y, inner, order) for y in jax.tree.leaves(results)]

        return along_the_largest

    def gain(self, node: Node) -> int:
        """How many operations of a node vectorise badly while a short axis is last."""
        x, summed = largest(node), node.params.get("axes", ())
        if node.op == "dot_general" and x is not node.output:
            summed = node.params["dimension_numbers"][0][x is node.inputs[1]]
        # Such an axis fills a vector register, which is poor only for a sum along it.
        fills = minor_axis_size(x) == xla_cpu.FLOAT_LANES and x.ndim - 1 not in summed
        return self._operations(node) // (4 if fills else 1)

    def _operations(self, node: Node) -> int:
        result, is_moved = node.outputs[0], self.is_moved
        if node.op == "dot_general":
            arrays = (result, *filter(is_moved, node.inputs))
            lanes = [value.shape[lane_axis(value.shape) or 0] for value in arrays if value.ndim]
            return math.prod(product_sizes(node)) * (is_moved(result) or lanes[0] in lanes[1:])
        if node.op == "transpose":
            return EDGE * result.size * (is_moved(result) != is_moved(node.inputs[0]))
        if not is_moved(largest(node)) or node.op in ("reshape", "squeeze", "iota"):
            return 0
        if softmax_call_axes(node):
            return _SOFTMAX_STEPS * node.inputs[0].size
        if is_elementwise(node) or node.op == "broadcast_in_dim":
            return result.size * any(1 < value.size < result.size for value in node.inputs)
        if node.op == "gather":
            return 2 * EDGE * result.size
        return node.inputs[0].size if node.op in REDUCING else sum(v.size for v in node.outputs)

    def _takes_any_order(self, node: Node) -> bool:
        if node.op not in REDUCING or not is_float(dtype := node.inputs[0].dtype):
            return True
        # Whether XLA's library keeps a NaN in a maximum depends on how the array is laid out.
        return dtype.itemsize >= 4 and (not is_extreme(node) or is_softmax_shift(self.graph, node))


def _keeps_lane(node: Node) -> bool:
    def around_lane(shape: Sequence[int]) -> tuple[int, int] | None:
        axis = lane_axis(shape)
        return None if axis is None else (math.prod(shape[:axis]), shape[axis])

    reorders = node.op == "reshape" and node.params["dimensions"] is not None
    return not reorders and around_lane(node.inputs[0].shape) == around_lane(node.output.shape)


def _reshape(node: Node, held: Layout, order: Layout, x: Any) -> Any:
    shape = node.output.shape
    x, axes = arranged(x, held, lane_last(node.inputs[0].shape)), lane_last(shape)
    return arranged(x.reshape([shape[axis] for axis in axes]), axes, order)
