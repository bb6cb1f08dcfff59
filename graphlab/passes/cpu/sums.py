"""Sums that XLA's library runs slowly: over short axes, or of broadcast arithmetic.

A sum that is written out term by term stays out of that library, and fuses with its producers.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from graphlab.analysis.arrays import is_plain, is_wide_float
from graphlab.analysis.payoff import target_cpu
from graphlab.analysis.products import product_sizes
from graphlab.analysis.sizes import expected
from graphlab.analysis.views import elementwise_producers
from graphlab.graph import Graph, Node, Value
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, alternatives, with_derivative_of
from graphlab.targets import xla_cpu
from graphlab.transforms.short_sums import MOST_TERMS, can_expand, expanded, unrolled_sum

_SUM = Op("reduce_sum", "x", name="reduction")
_ON_CPU: dict[str, Any] = {"platform": "cpu", "single_device": True}
_FOLDS = (8, 10, 12, 7, 9, 6, 11, 13, 5, 4)


def _is_float_sum(reduction: Node) -> bool:
    (x,) = reduction.inputs
    if any(jax.export.is_symbolic_dim(x.shape[axis]) for axis in reduction.params["axes"]):
        return False
    return is_plain(reduction, symbolic=True) and is_wide_float(x.dtype)


def _terms(reduction: Node) -> int:
    return math.prod(reduction.inputs[0].shape[axis] for axis in reduction.params["axes"])


def _is_pairwise(graph: Graph, value: Value) -> bool:
    """Whether `value` comes of arithmetic between two much smaller arrays."""
    return any(
        all(8 * expected(operand.size) <= expected(value.size) for operand in node.inputs)
        for node in elementwise_producers(graph, value)
    )


def _unrolled(x: Any, axes: Sequence[int]) -> Any:
    return with_derivative_of(lambda x: lax.reduce_sum(x, axes), lambda x: unrolled_sum(x, axes))(x)


def _is_short(reduction: Node) -> Decline | None:
    return None if _is_float_sum(reduction) and _terms(reduction) <= 2 * MOST_TERMS else NO_MATCH


def _in_a_loop(reduction: Node, x: Any) -> Any:
    if _terms(reduction) == 1:
        return x.reshape(reduction.output.shape)
    return _unrolled(x, reduction.params["axes"])


@alternatives(_SUM, {"loop": _in_a_loop}, where=_is_short, **_ON_CPU)
def short_sum(reduction: Node, match: Match) -> str | Decline:
    """A sum of a few terms runs in one loop with their producers. Floats move."""
    (x,) = reduction.inputs
    if expected(x.size) < xla_cpu.SMALLEST_LIBRARY_CALL:
        return NO_MATCH
    if _terms(reduction) <= MOST_TERMS or _is_pairwise(match.graph, x):
        return "loop"
    return Decline("XLA's own reduction is as fast at this length")


def _can_fold(reduction: Node) -> Any:
    (x,) = reduction.inputs
    if not _is_float_sum(reduction) or _terms(reduction) <= 2 * MOST_TERMS:
        return NO_MATCH
    axis = int(max(reduction.params["axes"], key=x.shape.__getitem__))
    length, inner = x.shape[axis], expected(math.prod(x.shape[axis + 1 :]))
    # What is left of a last axis must still fill the vector registers.
    lanes = 2 * xla_cpu.FLOAT_LANES
    folds = [
        k for k in _FOLDS if length % k == 0 and (inner if inner > 1 else length // k) >= lanes
    ]
    return {"axis": axis, "fold": folds[0], "last": inner == 1} if folds else NO_MATCH


def _folded(reduction: Node, x: Any, axis: int, fold: int, last: bool) -> Any:
    rest = x.shape[axis] // fold
    parts = (fold, rest) if last else (rest, fold)
    x = x.reshape(*x.shape[:axis], *parts, *x.shape[axis + 1 :])
    return reduction(_unrolled(x, [axis if last else axis + 1]))


@alternatives(_SUM, {"folded": _folded}, where=_can_fold, **_ON_CPU)
def folded_sum(reduction: Node, last: bool, match: Match) -> str | Decline:
    """A long sum first adds a few terms at a time, in one loop with their producers. Floats move.

    The terms then never reach memory.
    """
    (x,) = reduction.inputs
    if expected(x.size) < MOST_TERMS * xla_cpu.SMALLEST_LIBRARY_CALL:
        return NO_MATCH
    if _is_pairwise(match.graph, x):
        cached = expected(x.nbytes) <= target_cpu().l3_bytes
        return (
            Decline("XLA's own reduction is faster on pairs that fit the cache")
            if cached
            else "folded"
        )
    if last or not elementwise_producers(match.graph, x):
        return NO_MATCH
    if len(match.graph.users(x)) > 1:
        return Decline("its loop would repeat work whose result is stored anyway")
    return "folded"


def _multiplied(a: Any, b: Any, product: Node) -> Any:
    held = [tuple(range(x.ndim)) for x in (a, b)]
    return expanded(product, held, tuple(range(product.output.ndim)), a, b)


@alternatives(
    Op("dot_general", "a", "b", name="product", test=can_expand),
    {"multiply": _multiplied},
    **_ON_CPU,
)
def thin_product(product: Node) -> str | Decline:
    """A batch of tiny products is a multiplication and a short sum. Floats move."""
    batch, narrow, wide, terms = sizes = product_sizes(product)
    if math.prod(sizes) < xla_cpu.SMALLEST_LIBRARY_CALL:
        return NO_MATCH
    if batch > 1 and (max(wide, terms) <= 6 or (narrow == 1 and (terms <= 8 or wide == 1))):
        return "multiply"
    return Decline("a matrix library is faster at this size")
