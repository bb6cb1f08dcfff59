"""Sums of many terms, taken a block at a time so that they keep their digits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node, current_target
from graphlab.rewriting import with_derivative_of

SHORT_SUM = 1024
"""This many float32 terms, added one by one, keep about five digits at the worst."""
LONG_SUM = 4 * SHORT_SUM
_CACHED = 2**18
_THIN = 4


def running_sum(term: Callable[[Any], Any], count: int, zeros: Any) -> Any:
    """The sum of `term(i)` for i below `count`. A long one carries its rounding error along.

    >>> float(running_sum(lambda i: jnp.float32(0.1), 100_000, jnp.float32(0)))
    10000.0
    """
    indices = lax.iota(np.int32, count)
    if count <= SHORT_SUM or not jnp.issubdtype(zeros.dtype, jnp.inexact):
        return lax.scan(lambda total, index: (total + term(index), None), zeros, indices)[0]

    def add(state: tuple[Any, Any], index: Any) -> tuple[tuple[Any, Any], None]:
        total, excess = state
        corrected = term(index) - excess
        larger = total + corrected
        excess = (larger - total) - corrected
        return (larger, jnp.where(jnp.isfinite(larger), excess, 0)), None

    return lax.scan(add, (zeros, zeros), indices)[0][0]


def blockwise(
    fn: Callable[..., Any],
    operands: Sequence[Any],
    axes: Sequence[int | None],
    size: int,
    joined_along: int | None = None,
) -> Any:
    """`fn` on blocks of `size` along an axis of each operand (None for one that stays whole).

    The results are joined along the given axis, or else summed.
    """
    pairs = list(zip(operands, axes, strict=True))
    length = next(x.shape[axis] for x, axis in pairs if axis is not None)
    count, spare = divmod(length, size)

    def block(index: Any, extent: int = size) -> Any:
        def cut(x: Any, axis: int) -> Any:
            start = index * np.int32(size)
            return lax.dynamic_slice_in_dim(x, start, extent, axis, allow_negative_indices=False)

        return fn(*(x if axis is None else cut(x, axis) for x, axis in pairs))

    rest = [block(np.int32(count), spare)] if spare else []
    if joined_along is None:
        part = jax.eval_shape(block, np.int32(0))
        return sum(rest, running_sum(block, count, jnp.zeros(part.shape, part.dtype)))
    rows = jnp.moveaxis(lax.map(block, lax.iota(np.int32, count)), 0, joined_along)
    return lax.concatenate(
        [lax.collapse(rows, joined_along, joined_along + 2), *rest], joined_along
    )


def is_long_and_thin(product: Node) -> bool:
    """Whether XLA's CPU kernels may add up this product's many terms one by one."""
    return _adds_one_by_one(
        product.inputs[0], product.inputs[1], product.params["dimension_numbers"]
    )


def _adds_one_by_one(x: Any, y: Any, numbers: Any) -> bool:
    if any(map(jax.export.is_symbolic_dim, (*x.shape, *y.shape))):
        return False
    terms, batch = (math.prod(x.shape[axis] for axis in left) for left, _ in numbers)
    return (
        current_target().platform == "cpu"
        and x.dtype == y.dtype
        and x.dtype in (np.float32, np.complex64)
        and terms > LONG_SUM
        and 0 < min(x.size, y.size) < _THIN * terms * batch
    )


def in_short_sums(product: Callable[..., Any], x: Any, y: Any, dimension_numbers: Any) -> Any:
    """A `product` that is called as `lax.dot_general` is, in blocks if it is long and thin."""
    numbers = dimension_numbers

    def whole(x: Any, y: Any) -> Any:
        return product(x, y, dimension_numbers=numbers)

    def in_blocks(x: Any, y: Any) -> Any:
        terms = math.prod(x.shape[axis] for axis in numbers[0][0])
        if terms <= SHORT_SUM:
            return whole(x, y)
        axes = max(zip(*numbers[0], strict=True), key=lambda pair: x.shape[pair[0]])
        length = x.shape[axes[0]]
        size = max(1, SHORT_SUM * length // terms)
        # As many blocks as stay in the cache are one batch.
        count = min(length // size, max(1, _CACHED * length // (size * max(x.size, y.size))))
        if count * size < length:
            return blockwise(in_blocks, (x, y), axes, count * size)
        pairs = zip((x, y), axes, strict=True)
        cut = [z.reshape(*z.shape[:a], count, size, *z.shape[a + 1 :]) for z, a in pairs]
        return jax.vmap(in_blocks, axes)(*cut).sum(0)

    if not _adds_one_by_one(x, y, numbers):
        return whole(x, y)
    return with_derivative_of(whole, in_blocks)(x, y)
