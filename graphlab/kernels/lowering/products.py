"""Matrix products, and what convolutions share with them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node
from graphlab.kernels.functions import pairs
from graphlab.kernels.ir.expressions import BOOL, F32, I32
from graphlab.kernels.ir.program import Buffer, Index
from graphlab.kernels.lowering.elementwise import cast
from graphlab.kernels.lowering.reductions import reduced, reduction
from graphlab.kernels.lowering.table import Lowering, lowers
from graphlab.kernels.lowering.tensors import Element, Tensor, held_in, interleaved, without
from graphlab.kernels.lowering.words import OFFSET, Words, words_for


def has_plain_precision(node: Node) -> bool:
    """Whether a product treats its operands alike, by no algorithm, in a type that holds them."""
    precision, result = node.params["precision"], node.output.dtype
    given = precision if isinstance(precision, tuple) else (precision,)
    kinds = {jnp.issubdtype(value.dtype, jnp.inexact) for value in (*node.inputs, node.output)}
    widens = len(kinds) == 1 and all(v.dtype.itemsize <= result.itemsize for v in node.inputs)
    plain = all(p is None or isinstance(p, lax.Precision) for p in given) and len(set(given)) == 1
    return plain and widens and result != BOOL


def product(x: Element, y: Element, dtype: Any, words: Words | None = None) -> Element:
    """One term of a contraction whose result is a `dtype`."""
    if words:
        return words.term(x, y)
    x, y = (cast(factor, F32 if dtype == jnp.bfloat16 else dtype) for factor in (x, y))
    return pairs.multiply(x, y) if isinstance(x, pairs.Pair) else x * y


def less_the_offset(
    writer: Lowering,
    sums: Tensor,
    signed: Tensor,
    summed: Sequence[int],
    place: Callable[[Index], Sequence[Any]],
) -> Tensor:
    """`sums` less what shifting one operand has added, which depends on the `signed` one alone.

    `place` gives, for an element of `sums`, its index along that operand's other dimensions.
    """
    if signed.known is not None:
        data = np.asarray(signed.known.sum(tuple(summed), I32))
        totals = held_in([Buffer(data.shape, I32, data=data)])
    else:
        wide = signed.map(lambda element: cast(element, I32))
        totals = reduced(writer, "add", wide, tuple(sorted(summed)), I32)
    return Tensor(
        sums.shape,
        lambda at: sums.read(at) - totals.read(tuple(place(at))) * OFFSET,
        sums.depth + 1,
    )


@lowers("dot_general", when=has_plain_precision)
def _dot(writer: Lowering, node: Node, *operands: Tensor) -> Tensor:
    summed, batch = node.params["dimension_numbers"]
    shape, dtype = node.output.shape, node.output.dtype
    depths = [operands[0].shape[dim] for dim in summed[0]]
    factors = operands
    if words := words_for(writer, node, operands, math.prod(depths)):
        longest = depths.index(max(depths))
        if words.shifted:
            operands = tuple(map(writer.shared, operands))
        factors = tuple(
            words.packed(writer, x, value.dtype, summed[side][longest], side)
            for side, (x, value) in enumerate(zip(operands, node.inputs, strict=True))
        )
    extents = tuple(factors[0].shape[dim] for dim in summed[0])
    points = node.output.size * math.prod(extents)
    x, y = (writer.shared(t) if math.prod(t.shape) < points else t for t in factors)
    first_free, last_free = len(batch[0]), len(x.shape) - len(extents)

    def index(side: int, at: Index, over: Sequence[Any]) -> Index:
        free = at[last_free:] if side else at[first_free:last_free]
        return interleaved(free, (*batch[side], *summed[side]), (*at[:first_free], *over))

    def term(at: Index, over: Index) -> Element:
        return product(x.read(index(0, at, over)), y.read(index(1, at, over)), dtype, words)

    sums = reduction(writer, "add", shape, extents, term, dtype)
    if not (words and words.shifted):
        return sums
    side = 1 - words.unsigned
    return less_the_offset(
        writer,
        sums,
        operands[side],
        summed[side],
        lambda at: without(index(side, at, extents), summed[side]),
    )
