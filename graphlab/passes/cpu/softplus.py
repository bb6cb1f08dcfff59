"""Softplus and its slope in float32 without a logarithm, which XLA runs slowly."""

import functools
import math
from typing import Any

import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.payoff import is_worth_a_form
from graphlab.graph import Node
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Custom,
    Decline,
    Named,
    Op,
    Pattern,
    alternatives,
    rule,
    with_derivative_of,
)
from graphlab.rewriting.patterns import Like

# log(1 + e) / e on [0, 1], with the least relative error: below 6e-8.
_LOG1P = (0.00523262407, -0.0295049575, 0.0782254938, -0.136632069, 0.191059885, -0.248429775,
          0.333190962, -0.499994931, 0.99999997)  # fmt: skip


def _is_float32(node: Node) -> Decline | None:
    return None if node.output.dtype == np.float32 and is_plain(node, symbolic=True) else NO_MATCH


def _log1p(e: Any) -> Any:
    # Plain primitives, since each operator of `jax.numpy` is a call to trace and then inline.
    terms: list[Any] = list(map(np.float32, _LOG1P))
    return lax.mul(e, functools.reduce(lambda total, c: lax.add(lax.mul(total, e), c), terms))


@alternatives(
    Op("log1p", Named("x", Op("exp", Op("neg", Op("abs", "_")))), name="node"),
    {"polynomial": lambda node, x: with_derivative_of(node, _log1p)(x)},
    where=_is_float32,
    platform="cpu",
    shares=True,
)
def cheap_softplus(node: Node) -> str | Decline:
    """log1p(exp(-|x|)), as in softplus and logaddexp, needs no logarithm. Floats move."""
    return "polynomial" if is_worth_a_form(node) else NO_MATCH


def _less_infinity(x: Like, name: str) -> Pattern:
    return Op("select_n", Op("eq", Named(name, x), math.inf), name, 0)


_SOFTPLUS = AnyOf(Custom("logaddexp", 0, "x"), Custom("logaddexp", "x", 0))


@rule(
    Op("exp", Op("sub", _less_infinity("x", "_x"), _less_infinity(_SOFTPLUS, "_y")), name="node"),
    where=_is_float32,
    shares=True,
)
def softplus_slope(x: Any) -> Any:
    """exp(x - softplus(x)), as some versions of JAX write its slope, is sigmoid(x). Floats move."""
    # As in the original, no tangent gets through at infinity.
    return lax.logistic(lax.select(x == math.inf, lax.full_like(x, math.inf), x))
