"""Layouts as shapes: a value is held as it was before a reshape."""

import functools
from collections.abc import Sequence
from typing import Any

from jax import lax

from graphlab.analysis.elementwise import is_elementwise, reapply
from graphlab.analysis.views import keeps_long_axes
from graphlab.graph import Node, Value
from graphlab.passes.layouts.regions import Layout, Layouts, Relayout


class Shapes(Layouts):
    """A reshape moves no data, so a region gains when it has fewer of them."""

    def plain(self, value: Value) -> Layout:
        return value.shape

    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        return int(held != wanted)

    def convert(self, value: Value, held: Layout, wanted: Layout, x: Any) -> Any:
        return lax.reshape(x, wanted)

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        if node.op == "reshape" and node.params["dimensions"] is None:
            # Adding size-1 axes only lines an operand up; no region is worth starting for that.
            starts = not keeps_long_axes(node) or held[0] != node.inputs[0].shape
            return Relayout(held, held[0], lambda x: x, saves=1) if starts else None
        others = [shape for v, shape in zip(node.inputs, held, strict=True) if shape != v.shape]
        if not others or not is_elementwise(node):
            return None
        if any(v.shape not in ((), node.outputs[0].shape) for v in (*node.inputs, *node.outputs)):
            return None
        wanted = [others[0] if v.ndim else () for v in node.inputs]
        return Relayout(wanted, others[0], functools.partial(reapply, node))
