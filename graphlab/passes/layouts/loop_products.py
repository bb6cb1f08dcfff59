"""A loop's products with weights, as `rows @ weights`: the form that XLA runs fastest on a CPU.

A left operand that is contracted along its first axis goes to a slower library. Weights that are
contracted along their last are transposed again in every step, which matters for a few rows.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from graphlab.graph import Builder, Graph, Node, Value, current_target, drop_unused, recursive
from graphlab.passes.layouts.orders import AxisOrders, transposed_bytes
from graphlab.passes.layouts.regions import Layout, Relayout, lay_out
from graphlab.transforms.hoisting import rearrange_weights
from graphlab.transforms.long_sums import is_long_and_thin

_RULE = "rows_times_weights"
_FEW_ROWS = 64


@recursive
def turn_loop_products(graph: Graph) -> Graph:
    """In a long loop, a product with weights is `rows @ weights`. Floats may move by rounding."""
    on_cpu = current_target().platform == "cpu"
    return rearrange_weights(graph, _rows_times_weights) if on_cpu else graph


class _AroundProducts(AxisOrders):
    """Transposes cancel across elementwise work, but products stay as they are."""

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        return None if node.op == "dot_general" else super().move(node, held)


def _rows_times_weights(body: Graph, fixed: Collection[Value]) -> Graph:
    """Turn the products of a loop's body, as far as that leaves no new transpose in it."""
    turned = _turn(body, fixed, freely=True)
    if "transpose" in turned.ops and not turned.same_as(body):
        turned = drop_unused(lay_out(_AroundProducts(turned), _RULE))
    if transposed_bytes(turned, fixed) > transposed_bytes(body, fixed):
        return _turn(body, fixed, freely=False)
    return turned


def _may_turn(product: Node) -> bool:
    return not product.fixes_arithmetic and not is_long_and_thin(product)


def _turn(body: Graph, fixed: Collection[Value], *, freely: bool) -> Graph:
    """Unless `freely`, only weights are transposed, and neither rows nor results."""
    builder = Builder(body)
    for node in body.nodes:
        steady = [value in fixed or body.is_constant(value) for value in node.inputs]
        if node.op == "dot_general" and steady.count(True) == 1 and _may_turn(node):
            side = steady.index(True)
            weights, x = node.inputs[side], node.inputs[1 - side]
            contracted, (batch, _) = node.params["dimension_numbers"]
            if weights.ndim == 2 and len(contracted[0]) == 1 and not batch:
                (axis,), (x_axis,) = contracted[side], contracted[1 - side]
                rows = x.size // max(x.shape[x_axis], 1)
                placed = side == 1 and x_axis == x.ndim - 1
                flip = axis == 1 and rows <= _FEW_ROWS
                if rows > 1 and (flip if placed else freely):
                    builder.rewrite(_RULE, node, functools.partial(_turned, node, side, flip))
                    continue
        builder.keep(node)
    return builder.finish()


def _turned(product: Node, side: int, flip: bool, *operands: Any) -> Any:
    contracted, _ = product.params["dimension_numbers"]
    weights, x = operands[side], operands[1 - side]
    (axis,), (x_axis,) = contracted[side], contracted[1 - side]
    x = x.transpose(*(a for a in range(x.ndim) if a != x_axis), x_axis)
    numbers = ((x.ndim - 1,), (0 if flip else axis,)), ((), ())
    y = product(x, weights.T if flip else weights, dimension_numbers=numbers)
    return y if side else y.transpose(-1, *range(y.ndim - 1))
