"""Repeated heads, and products that need not repeat them."""

from typing import Any, NamedTuple

import jax

from graphlab.analysis.named_axes import (
    Axes,
    AxisMismatch,
    NamedLayout,
    axes_in,
    fresh_layout,
    product_layouts,
    propagate_layout,
)
from graphlab.analysis.producers import ProducerView
from graphlab.graph import Node, Value, ops
from graphlab.rewriting import Found, Operand, Search, fusion, rule
from graphlab.transforms.named_arrays import NamedArray, arithmetic


class _Copies(NamedTuple):
    """`nodes` make copies of `source` along the axes `names`, laid out as `result`."""

    source: Value
    layout: NamedLayout
    names: Axes
    result: NamedLayout
    nodes: list[Node]


def _copies(producers: ProducerView, value: Value) -> _Copies | None:
    """The broadcast or tiling nearest to `value`, through the views that follow it."""
    views: list[Node] = []
    while node := producers.producer(value, "tile", *ops.VIEWS):
        value = node.inputs[0]
        if node.op in ("tile", "broadcast_in_dim") and value.size != node.output.size:
            break
        views.insert(0, node)
    if not node or node.output.size == 0 or producers.is_inner(value):
        return None
    layouts = {value: fresh_layout(value.shape, "source")}
    try:
        if node.op == "tile":
            own, added = layouts[value], fresh_layout(node.params["reps"], "copy")
        else:
            propagate_layout(node, layouts)
            own = layouts[node.output]
            sizes = zip(own, node.output.shape, strict=True)
            added = fresh_layout([1 if names else size for names, size in sizes], "copy")
        layouts[node.output] = tuple(a + b for a, b in zip(added, own, strict=True))
        for view in views:
            propagate_layout(view, layouts)
    except AxisMismatch:
        return None
    nodes = [node, *views]
    return _Copies(value, layouts[value], axes_in(added), layouts[nodes[-1].output], nodes)


def _find_repeat(producers: ProducerView, reshape: Node) -> Found | None:
    copies = _copies(producers, reshape.output)
    if not copies or len(copies.names) != 1 or axes_in(copies.layout) == ():
        return None
    (copy,) = copies.names
    kept = tuple(name for name in axes_in(copies.result) if name != copy)
    merged = [(axis, names) for axis, names in enumerate(copies.result) if len(names) > 1]
    if kept != axes_in(copies.layout) or [names[1:] for _, names in merged] != [(copy,)]:
        return None
    attributes = {"axis": merged[0][0], "repeats": copy.size}
    return Found(
        copies.nodes, {"x": Operand.of(producers.graph, copies.source), "attributes": attributes}
    )


repeat_interleave = fusion(
    "repeat_interleave",
    Search("reshape", _find_repeat, binds=("x", "attributes")),
    where=lambda attributes: attributes,
    kind="repeat",
    operands=["x"],
    doc="A broadcast and a reshape that repeat each element along an axis, as one op. Exact.",
)


def _find_groups(producers: ProducerView, product: Node) -> Found | None:
    batch = product.params["dimension_numbers"][1]
    for side in (1, 0) if batch[0] else ():
        copies = _copies(producers, product.inputs[side])
        if copies and set(copies.names) <= set(axes_in(copies.result[i] for i in batch[side])):
            other, result = product_layouts(product, side, copies.result, "other")
            factors = [(copies.source, copies.layout), (product.inputs[1 - side], other)]
            bound = {
                "product": product,
                "factors": [(Operand.of(producers.graph, x), layout) for x, layout in factors][
                    :: 1 - 2 * side
                ],
                "result": result,
            }
            return Found([product], bound, copies.nodes)
    return None


@rule(
    Search("dot_general", _find_groups, binds=("product", "factors", "result")),
    single_device=True,
    platform="cpu",
)
def grouped_query_matmul(product: Node, factors: Any, result: NamedLayout) -> jax.Array:
    """A product with repeated, tiled or broadcast heads is a product on the heads as they were.

    Each element is the same sum as before.
    """
    kept = axes_in(result)

    def ordered(x: NamedArray) -> NamedArray:
        """Transposing a small factor saves transposing the scores, in the gradient as well."""
        if x.array.size >= product.output.size:
            return x
        free = iter(name for name in kept if name in x.names and name not in shared)
        names = tuple(name if name in shared else next(free) for name in x.names)
        return NamedArray(x.along(names), names)

    left, right = (NamedArray.of(x, layout) for x, layout in factors)
    shared = set(left.names) & set(right.names)
    return ordered(left).dot(ordered(right), kept, **arithmetic(product)).laid_out(result)
