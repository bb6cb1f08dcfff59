"""Reciprocals and small powers in one form, `integer_pow`, `sqrt` or `rsqrt`, for later rules."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_float
from graphlab.analysis.views import Producers, uniform
from graphlab.graph import Value, compat, current_target, ops
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Decline,
    Named,
    Op,
    Operand,
    Pattern,
    Scalar,
    rule,
    with_derivative_of,
)
from graphlab.rewriting.patterns import Like

MAX_EXPONENT = 4.5
"""Each factor adds a rounding, where `pow` has one in all."""

_ONE_STEP = (-1, -0.5, 0.5, 1, 2)
_KEEPS_SIGN = ops.VIEWS | {"add", "mul", "div", "reduce_sum", "sqrt", "convert_element_type"}
_SIGN_SEARCH = 8
_MOST_STORED = 12 * 2**20


def _is_float(x: Operand) -> Decline | None:
    return None if is_float(x.dtype) else NO_MATCH


@rule(lambda x: 1 / lax.sqrt(x), where=_is_float, name="reciprocal")
def reciprocal_root(x: Any) -> Any:
    """1 / sqrt(x) is rsqrt(x), to rounding."""
    return lax.rsqrt(x)


@rule(lambda x: lax.sqrt(x) ** -1, where=_is_float, name="reciprocal")
def inverse_root(x: Any) -> Any:
    """So is sqrt(x) ** -1."""
    return lax.rsqrt(x)


@rule(lambda x: 1 / x, where=_is_float)
def reciprocal(x: Any) -> Any:
    """1 / x is x ** -1. Exact."""
    return lax.integer_pow(x, -1)


def is_unsigned(graph: Producers, value: Value, depth: int = _SIGN_SEARCH) -> bool:
    """Whether every element is sure to be +0, positive or NaN."""
    number, node = uniform(graph, value)[0], graph.producer(value)
    if not is_float(value.dtype):
        return False
    if number is not None:
        return math.copysign(1, number) > 0
    if node is None or not depth:
        return False
    if node.op in ("square", "abs", "exp", "logistic"):
        return True
    if node.op == "integer_pow":
        return bool(node.params["y"] % 2 == 0)
    if node.op == "mul" and node.inputs[0] is node.inputs[1]:
        return True
    return node.op in _KEEPS_SIGN and all(is_unsigned(graph, v, depth - 1) for v in node.inputs)


def _is_offset(graph: Producers, value: Value) -> bool:
    """Whether `value` is a sum with a positive constant, which keeps an unsigned one off zero."""
    node = graph.producer(value)
    terms = node.inputs if node and node.op == "add" else ()
    return any((uniform(graph, term)[0] or 0) >= jnp.finfo(value.dtype).tiny for term in terms)


def _must_stay_fused(x: Operand) -> bool:
    """Whether `x` is far larger than the program's arguments, as all their pairs are."""
    if not compat.XLA_STORES_SHARED_OPERANDS or current_target().platform != "cpu":
        return False
    if x.value.is_symbolic or x.value.nbytes <= _MOST_STORED:
        return False
    return all(4 * value.size < x.size for value in x.graph.inputs if not value.is_symbolic)


def _small_exponent(x: Operand, c: Any) -> Any:
    if not is_float(x.dtype) or not 0 < abs(c) <= MAX_EXPONENT or 2 * c % 1:
        return NO_MATCH
    if x.dtype.itemsize < 4 and c not in _ONE_STEP:
        return Decline(f"in {x.dtype}, repeated products would round more, and could overflow")
    if c not in _ONE_STEP and _must_stay_fused(x):
        return Decline("XLA would keep so large a base in memory if it were read several times")
    unsigned = is_unsigned(x.graph, x.value)
    return {"unsigned": unsigned, "positive": unsigned and _is_offset(x.graph, x.value)}


def _as_base(x: Any) -> Any:
    # A half power takes -0 for +0 and -inf for +inf; a square root does neither.
    return lax.select((x == 0) | (x == -jnp.inf), lax.abs(x), x)


def base(inner: Like) -> Pattern:
    """`inner`, as `small_power` hands it to a square root."""
    special = Op("or", Op("eq", "_base", 0), Op("eq", "_base", -math.inf))
    return AnyOf(inner, Op("select_n", special, Named("_base", inner), Op("abs", "_base")))


@rule(Op("pow", "x", Scalar("c")), where=_small_exponent, name="reciprocal")
def small_power(x: Any, c: Any, unsigned: bool, positive: bool) -> Any:
    """x ** c, for a small whole or half c, is a product of x or of its root, to rounding."""
    if c % 1 == 0:
        return lax.integer_pow(x, int(c))

    def by_root(x: Any) -> Any:
        root = (lax.sqrt if c > 0 else lax.rsqrt)(x if unsigned else _as_base(x))
        return root if abs(c) == 0.5 else lax.integer_pow(root, int(2 * abs(c)))

    # At 0 the chain rule would multiply the root's infinite slope by zero.
    smooth = c < 1 or positive
    return by_root(x) if smooth else with_derivative_of(lambda x: x**c, by_root)(x)


RULES = (reciprocal_root, inverse_root, reciprocal, small_power)
