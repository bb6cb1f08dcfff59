"""What several passes ask about a `dot_general`."""

import math

from graphlab.graph import Node


def free_axes(product: Node, side: int) -> list[int]:
    """The axes of an operand that are neither contracted nor batched."""
    paired = [axis for axes in product.params["dimension_numbers"] for axis in axes[side]]
    return [axis for axis in range(product.inputs[side].ndim) if axis not in paired]


def free_size(product: Node, side: int) -> int:
    """The number of rows or columns that an operand brings to each product of the batch."""
    return math.prod(product.inputs[side].shape[axis] for axis in free_axes(product, side))


def depth(product: Node) -> int:
    """The number of terms in each element of the result."""
    (contracted, _), _ = product.params["dimension_numbers"]
    return math.prod(product.inputs[0].shape[axis] for axis in contracted)


def product_sizes(product: Node) -> tuple[int, int, int, int]:
    """A product's batch size, its two free sizes (the smaller first) and its `depth`."""
    _, (shared, _) = product.params["dimension_numbers"]
    batch = math.prod(product.inputs[0].shape[axis] for axis in shared)
    narrow, wide = sorted(free_size(product, side) for side in (0, 1))
    return batch, narrow, wide, depth(product)
