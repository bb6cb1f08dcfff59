"""Sums of a few terms, written out so that they run in one loop with their producers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_plain, is_wide_float
from graphlab.analysis.axes import Labels
from graphlab.analysis.products import depth
from graphlab.graph import Node
from graphlab.rewriting import with_derivative_of
from graphlab.transforms.labelled import apply_in_order, held_labels, lined_up

MOST_TERMS = 16


def unrolled_sum(x: Any, axes: Iterable[int]) -> Any:
    """The sum along short axes, term by term.

    >>> unrolled_sum(jnp.ones((2, 3)), [1])
    Array([3., 3.], dtype=float32)
    """
    for axis in sorted(axes, reverse=True):
        x = functools.reduce(lax.add, jnp.unstack(x, axis=axis))
    return x


def can_expand(product: Node) -> bool:
    """Whether a product sums a few terms, in the type of its operands and by no set algorithm."""
    return (
        is_plain(product)
        and is_wide_float(product.output.dtype)
        and all(value.dtype == product.output.dtype for value in product.inputs)
        and depth(product) <= MOST_TERMS
    )


def expanded(product: Node, held: Sequence[Labels], order: Labels, *operands: Any) -> Any:
    """`apply_in_order` for a product, as multiplications and an `unrolled_sum`."""
    labels = held_labels(product, held)
    summed = sorted(label for label in labels[0] if label not in order)

    def fast(*factors: Any) -> Any:
        pairs = zip(factors, labels, strict=True)
        terms = lax.mul(*(lined_up(x, own, [*summed, *order]) for x, own in pairs))
        return unrolled_sum(terms, range(len(summed)))

    # The derivative of `fast` sums one broadcast along two axes, which XLA in JAX 0.10 gets wrong.
    original = functools.partial(apply_in_order, product, held, order)
    return with_derivative_of(original, fast)(*operands)
