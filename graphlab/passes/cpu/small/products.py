"""Products too thin for a matrix library, as multiplications and a short sum."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from jax import lax

from graphlab.graph import Node
from graphlab.passes.algebra.labels import Labels, arranged, contract, is_plain, operand_labels
from graphlab.passes.cpu.kernels import SMALLEST_LIBRARY_CALL, fused_sum, is_wide_float
from graphlab.passes.long_sums import in_short_sums, is_long_and_thin
from graphlab.rewriting import NO_MATCH, Decline, Op, alternatives, with_derivative_of

_PRODUCT = Op("dot_general", "a", "b", name="product")
_MOST_TERMS = 16


def sizes(product: Node) -> tuple[int, int, int, int]:
    """A product's batch size, its two free sizes (the smaller first) and its contracted size."""
    (summed, _), (shared, _) = product.params["dimension_numbers"]
    shape = product.inputs[0].shape
    terms, batch = (math.prod(shape[axis] for axis in axes) for axes in (summed, shared))
    narrow, wide = sorted(value.size // (terms * batch) for value in product.inputs)
    return batch, narrow, wide, terms


def can_expand(product: Node) -> bool:
    """Whether a product sums a few terms, in the type of its operands and by no set algorithm."""
    return (
        is_plain(product)
        and is_wide_float(product.output.dtype)
        and all(value.dtype == product.output.dtype for value in product.inputs)
        and sizes(product)[3] <= _MOST_TERMS
    )


def expanded(
    product: Node, operands: Sequence[Any], stored: Sequence[Labels], order: Sequence[int]
) -> Any:
    """`product`, with its axes in `order`, of operands whose axes are in the orders `stored`."""
    rank = product.output.ndim
    labels = operand_labels(product, range(rank), itertools.count(rank))
    summed = [label for label in labels[0] if label >= rank]
    left, right = (tuple(own[i] for i in axes) for own, axes in zip(labels, stored, strict=True))
    wanted = [*summed, *order]

    def lined_up(x: Any, own: Labels) -> Any:
        x = arranged(x, own, [label for label in wanted if label in own])
        return lax.expand_dims(x, [axis for axis, label in enumerate(wanted) if label not in own])

    def fast(a: Any, b: Any) -> Any:
        terms = lax.mul(lined_up(a, left), lined_up(b, right))
        return fused_sum(terms, range(len(summed))) if summed else terms

    def original(a: Any, b: Any) -> Any:
        return arranged(*contract(product, a, left, b, right, order), order)

    # The derivative of `fast` sums one broadcast along two axes, which XLA in JAX 0.10 gets wrong.
    return with_derivative_of(original, fast)(*operands)


def _multiplied(a: Any, b: Any, product: Node) -> Any:
    stored = [tuple(range(x.ndim)) for x in (a, b)]
    return expanded(product, (a, b), stored, range(product.output.ndim))


def _is_thin(product: Node) -> Decline | None:
    large = can_expand(product) and math.prod(sizes(product)) >= SMALLEST_LIBRARY_CALL
    return None if large else NO_MATCH


@alternatives(_PRODUCT, {"multiply": _multiplied}, where=_is_thin, platform="cpu")
def thin_product(product: Node) -> str | Decline:
    """A batch of tiny products is a multiplication and a short sum. Floats move."""
    batch, narrow, wide, terms = sizes(product)
    if batch > 1 and (max(wide, terms) <= 6 or (narrow == 1 and (terms <= 8 or wide == 1))):
        return "multiply"
    return Decline("a matrix library is faster at this size")


def _sums_leading_axes(product: Node) -> Decline | None:
    (left, right), (batch, _) = product.params["dimension_numbers"]
    leading = tuple(range(len(left)))
    fits = len(left) > 1 and tuple(left) == tuple(right) == leading and not batch
    return None if fits and is_plain(product) and sizes(product)[1] > 1 else NO_MATCH


def _as_matrices(a: Any, b: Any, product: Node) -> Any:
    terms = sizes(product)[3]
    numbers = ((0,), (0,)), ((), ())
    result = in_short_sums(product, a.reshape(terms, -1), b.reshape(terms, -1), numbers)
    return result.reshape(product.output.shape)


@alternatives(
    _PRODUCT,
    {"matrices": _as_matrices},
    where=_sums_leading_axes,
    platform="cpu",
    single_device=True,
)
def leading_contraction(product: Node) -> str | Decline:
    """A product over several leading axes is one over a single axis. Floats may move.

    XLA would first copy one operand into its transpose.
    """
    if is_long_and_thin(product):
        return Decline("summing so long and thin a product in blocks costs what the copy does")
    large = min(value.size for value in product.inputs) >= SMALLEST_LIBRARY_CALL
    return "matrices" if large else NO_MATCH


RULES = (thin_product, leading_contraction)
