"""Rewrites that are right only for finite data, since 0 * inf and inf - inf are NaN."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node, ops
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Constant,
    Match,
    Maybe,
    Named,
    Op,
    Operand,
    Var,
    rule,
)
from graphlab.rewriting.operands import counts_along, extents

_ZERO = Var("zeros", test=lambda x: bool(x.scalar == 0))


def _result(match: Match) -> dict[str, Node]:
    return {"root": match.root}


@rule(
    AnyOf(Op("mul", _ZERO, "x"), Op("dot_general", _ZERO, "x"), Op("dot_general", "x", _ZERO)),
    where=_result,
)
def times_zero(root: Node) -> Any:
    """A finite x times zeros is +0, elementwise or as matrices."""
    return jnp.zeros(root.output.shape, root.output.dtype)


@rule(lambda x: x - x)
def self_difference(x: Any) -> Any:
    """x - x is 0 for a finite x."""
    return jnp.zeros_like(x)


@rule(lambda x: -x + x, name="self_difference", shares=True)
def opposite_terms(x: Any) -> Any:
    """So is -x + x."""
    return jnp.zeros_like(x)


# An array with at most one nonzero along an axis: a one-hot or diagonal matrix, times weights.
_MASK = AnyOf(Op("eq", "counter", "index"), Constant("stored"))
_ONES = AnyOf(Op(ops.CAST, Op("eq", "counter", "index")), Constant("stored"))
_SPARSE = Named(
    "sparse", AnyOf(Maybe("mul", _ONES, "weights"), Op("select_n", _MASK, _ZERO, "weights"))
)
_MATRIX = Maybe("transpose", _SPARSE, name="turn")


def _lined_up(x: Operand | None, rank: int) -> Operand | None:
    return x and Operand(x.graph, x.unbroadcast().value, extents(x, rank))


def _selection(axis: int, match: Match) -> dict[str, Any] | None:
    """What `_nonzeros` needs, if the matched array has at most one nonzero along `axis`."""
    bound = match.state.bound
    shape, stored = bound["sparse"].shape, bound.get("stored")
    rank = len(shape)
    square = rank == 2 and shape[0] == shape[1]
    index = None
    if 0 in shape:
        return None
    if stored:
        if stored.constant is None or stored.shape != shape:
            return None
        nonzero = stored.constant != 0
        if nonzero.sum(axis).max() > 1:
            return None
        diagonal = square and nonzero.sum() == np.trace(nonzero)
    else:
        counter, index = bound["counter"], _lined_up(bound["index"], rank)
        if counts_along(counter, rank) != axis or index is None:
            return None
        diagonal = square and counts_along(index, rank) == 1 - axis
        if not diagonal and index.shape[axis] != 1:
            return None
    weights = _lined_up(bound.get("weights"), rank)
    plain = stored and not weights and diagonal and (np.diagonal(stored.constant) == 1).all()
    factors = [] if plain else [factor for factor in (stored, weights) if factor]
    return {"parts": [shape, axis, None if diagonal else index or stored, bool(stored), factors]}


def _nonzeros(parts: list[Any]) -> tuple[Any, list[Any], Any]:
    """For each position along the other axes: where the nonzero is (None on the diagonal), the
    factors of its value, and whether there is one (None if always)."""
    shape, axis, index, stored, factors = parts
    if index is None:
        step = shape[0] + 1
        return None, [f.ravel()[:: step if min(f.shape) > 1 else 1] for f in factors], None
    present = None
    if stored:
        index = jnp.argmax(index != 0, axis, keepdims=True)
    else:
        present = ((index >= 0) & (index < shape[axis])).squeeze(axis)
    rest = (*shape[:axis], 1, *shape[axis + 1 :])
    index = jnp.broadcast_to(jnp.clip(index, 0, shape[axis] - 1), rest)
    values = [
        jnp.take_along_axis(f, index, axis, mode="clip") if f.shape[axis] > 1 else f
        for f in factors
    ]
    return index.squeeze(axis), [value.squeeze(axis) for value in values], present


def _weighted(x: Any, values: list[Any], present: Any) -> Any:
    for value in values:
        x = x * value.astype(x.dtype)
    return x if present is None else jnp.where(present, x, jnp.zeros_like(x))


def _selects_rows(match: Match, *, diagonal: bool) -> Any:
    bound = match.state.bound
    dot, turn, shape = bound["dot"], bound.get("turn"), bound["sparse"].shape
    side = int("left" in bound)
    contracted, (batch, _) = dot.params["dimension_numbers"]
    if batch or len(contracted[0]) != 1 or dot.output.dtype == np.bool_:
        return NO_MATCH
    (axis,) = contracted[side]
    read = turn.inputs[0] if turn else dot.inputs[side]
    if match.graph.is_constant(dot.output) or shape != read.shape:
        return NO_MATCH
    if turn and (len(shape) != 2 or turn.output is not dot.inputs[side]):
        return NO_MATCH
    found = _selection(turn.params["permutation"][axis] if turn else axis, match)
    return found if found and (found["parts"][2] is None) == diagonal else NO_MATCH


def _rows(left: Any, right: Any, dot: Node, parts: list[Any]) -> Any:
    side = 0 if left is not None else 1
    (axis,) = dot.params["dimension_numbers"][0][side]
    x = jnp.moveaxis(right if side else left, axis, 0).astype(dot.output.dtype)
    index, values, present = _nonzeros(parts)
    rows = x if index is None else jnp.take(x, index, 0, mode="clip")
    count = len(parts[0]) - 1

    def per_row(value: Any) -> Any:
        return lax.expand_dims(value, range(count, rows.ndim))

    rows = _weighted(rows, [*map(per_row, values)], None if present is None else per_row(present))
    return rows if side else rows.transpose(*range(count, rows.ndim), *range(count))


_PRODUCT = AnyOf(
    Op("dot_general", _MATRIX, "right", name="dot"), Op("dot_general", "left", _MATRIX, name="dot")
)


@rule(_PRODUCT, where=partial(_selects_rows, diagonal=True), shares=True)
def diagonal_product(left: Any, right: Any, dot: Node, parts: list[Any]) -> Any:
    """A product with a diagonal matrix scales a finite x, and one with the identity is x."""
    return _rows(left, right, dot, parts)


@rule(_PRODUCT, where=partial(_selects_rows, diagonal=False), shares=True, single_device=True)
def one_hot_product(left: Any, right: Any, dot: Node, parts: list[Any]) -> Any:
    """A product with a one-hot matrix gathers rows of a finite x; zeros for an index outside."""
    return _rows(left, right, dot, parts)


def _selects_terms(sparse: Operand, weights: Any, total: Node, match: Match) -> Any:
    axes = total.params["axes"]
    if not weights or len(axes) != 1 or sparse.shape != total.inputs[0].shape:
        return NO_MATCH
    return _selection(int(axes[0]), match) or NO_MATCH


@rule(Op("reduce_sum", _SPARSE, name="total"), where=_selects_terms, single_device=True)
def one_hot_sum(total: Node, parts: list[Any]) -> Any:
    """sum(one_hot(i) * x) is x[i] for a finite x, and 0 for an index outside."""
    _, values, present = _nonzeros(parts)
    return _weighted(jnp.ones(total.output.shape, total.output.dtype), values, present)


RULES = (
    times_zero,
    self_difference,
    opposite_terms,
    diagonal_product,
    one_hot_product,
    one_hot_sum,
)
