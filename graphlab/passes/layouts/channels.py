"""Axis orders for a network: each convolution asks for the one that the device runs it in."""

import functools
from collections.abc import Sequence

import jax
from jax import lax

from graphlab.analysis.axes import positions
from graphlab.analysis.convolution import Convolution
from graphlab.graph import Node, current_target
from graphlab.passes.layouts.orders import AxisOrders
from graphlab.passes.layouts.regions import Layout, Relayout


class ChannelsLast(AxisOrders):
    """Also counts the transposes that XLA puts around a convolution in any other layout."""

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        if node.op == "conv_general_dilated":
            return self._convolution(node)
        return super().move(node, held)

    def _convolution(self, node: Node) -> Relayout | None:
        lhs, rhs, out = numbers = node.params["dimension_numbers"]
        if not 3 <= len(lhs) <= 5:
            return None
        if node.inputs[1].is_symbolic or any(
            jax.export.is_symbolic_dim(node.inputs[0].shape[axis]) for axis in lhs[1:]
        ):
            return None
        conv = Convolution.of(node)
        if conv.is_kernel_gradient:
            # The same arrays as in the forward pass, with batch and channels in swapped roles.
            orders = [(lhs[1], *lhs[2:], lhs[0]), (rhs[1], *rhs[2:], rhs[0]), (*out[2:], *out[:2])]
        elif conv.g * max(conv.i, conv.o) <= 4:
            return None  # A stencil is fastest with a spatial axis last.
        else:
            on_gpu = current_target().platform == "gpu"
            kernel = (rhs[0], *rhs[2:], rhs[1]) if on_gpu else (*rhs[2:], rhs[1], rhs[0])
            orders = [(lhs[0], *lhs[2:], lhs[1]), kernel, (out[0], *out[2:], out[1])]
        pairs = list(zip((*node.inputs, node.output), orders, strict=True))
        if all(order == self.plain(value) for value, order in pairs):
            return None
        saves = sum(self.cost(value, self.plain(value), order) for value, order in pairs)
        if self.graph.is_constant(node.inputs[1]) and orders[1] != self.plain(node.inputs[1]):
            saves += node.inputs[1].nbytes  # It is laid out once, ahead of time.
        relaid = lax.ConvDimensionNumbers(*map(positions, numbers, orders))
        code = functools.partial(node, dimension_numbers=relaid)
        return Relayout(orders[:2], orders[2], code, saves)
