"""Products as `einsum` sees them: one label for each axis of each array."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax import lax

from graphlab.graph import Node

Labels = tuple[int, ...]


def operand_labels(product: Node, result: Sequence[int], fresh: Iterator[int]) -> list[Labels]:
    """The labels of a `dot_general`'s operands, given its result's. Summed axes get fresh ones."""
    contracted, batch = product.params["dimension_numbers"]
    summed = [next(fresh) for _ in contracted[0]]
    free = iter(result[len(batch[0]) :])
    labelled = []
    for operand, own, shared in zip(product.inputs, contracted, batch, strict=True):
        known = dict(zip(own, summed, strict=True)) | dict(zip(shared, result, strict=False))
        labelled.append(tuple(known[i] if i in known else next(free) for i in range(operand.ndim)))
    return labelled


def contract(
    like: Callable[..., Any], x: Any, left: Labels, y: Any, right: Labels, kept: Sequence[int]
) -> tuple[Any, Labels]:
    """The product, at the precision of `like`, that sums the shared labels that are not `kept`."""
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    numbers = tuple(
        tuple(tuple(map(side.index, group)) for side in (left, right)) for group in (summed, batch)
    )
    free = [label for label in (*left, *right) if label not in shared]
    return like(x, y, dimension_numbers=numbers), (*batch, *free)


def arranged(x: Any, labels: Sequence[int], wanted: Sequence[int]) -> Any:
    """`x` with its axes in the order of `wanted`."""
    return lax.transpose(x, [labels.index(label) for label in wanted])


def is_plain(node: Node) -> bool:
    """Whether a node works on whole, non-empty arrays of known size, in their own types."""
    if node.fixes_arithmetic or node.params.get("out_sharding") is not None:
        return False
    return all(
        value.is_array and not value.is_symbolic and not value.placement and value.size
        for value in (*node.inputs, *node.outputs)
    )
