"""Special functions in float32 as short vector code, accurate to a few units in the last place.

Each polynomial minimises the largest relative error, which is below 6e-8, on its interval.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node, compat
from graphlab.passes.algebra.labels import is_plain
from graphlab.passes.cpu.kernels import if_all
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

_MANY = 4096

# erfc(z) exp(z^2) / t in t - 1/2, where t = 2 / (2 + z) and z is in [0, 10.1].
_ERFC = (-0.0590979196, 0.0483248941, 0.0953287294, -0.103000593, -0.171868054, 0.145740905,
         0.55893924, 0.687160972, 0.510791372)  # fmt: skip
# log(1 + e) / e on [0, 1].
_LOG1P = (0.00523262407, -0.0295049575, 0.0782254938, -0.136632069, 0.191059885, -0.248429775,
          0.333190962, -0.499994931, 0.99999997)  # fmt: skip
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for r up to 0.8; the first also of atan, for
# r up to 1.
_SINE = (-0.00019503078, 0.00833207095, -0.166666532)
_COSINE = (2.43677115e-05, -0.00138865101, 0.0416666148, -0.5)
_ARCTANGENT = (-0.00242271776, 0.0136523241, -0.0361095977, 0.0627062713, -0.0866664438,
               0.110363021, -0.142788935, 0.199997551, -0.333333318)  # fmt: skip
# Pieces of pi so short that their products with a count of quarter turns are exact.
_PI = (3.140625, 0.0009670257568359375, 6.277114152908325e-07, 1.2154201256553421e-10)
_LARGEST_ANGLE = 8192


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    # Plain primitives, since each operator of `jax.numpy` is a call to trace and then inline.
    terms: list[Any] = list(map(np.float32, coefficients))
    return functools.reduce(lambda total, c: lax.add(lax.mul(total, x), c), terms)


def _is_float32(node: Node) -> Decline | None:
    exact = node.params.get("accuracy") is None and node.output.dtype == np.float32
    return None if exact and is_plain(node) else NO_MATCH


def _if_large(node: Node, least: int = _MANY) -> str | Decline:
    return "polynomial" if node.output.size >= least else NO_MATCH


def _form(fast: Callable[[Any], Any]) -> dict[str, Callable[..., Any]]:
    return {"polynomial": lambda node, x: with_derivative_of(node, fast)(x)}


def _erfc(x: Any) -> Any:
    z = lax.abs(x)
    t = 2 / (2 + z)
    tail = lax.exp(-z * z) * (t * _polynomial(_ERFC, t - 0.5))
    tail = jnp.where((z == 0) | (tail > 1), 1, tail)
    return lax.select(x < 0, 2 - tail, tail)


@alternatives(Op("erfc", "x", name="node"), _form(_erfc), where=_is_float32, platform="cpu")
def cheap_erfc(node: Node) -> str | Decline:
    """erfc, as in the exact GELU, by one formula instead of three. Its tail keeps its digits."""
    return _if_large(node)


@alternatives(
    Op("log1p", Named("x", Op("exp", Op("neg", Op("abs", "_")))), name="node"),
    _form(lambda e: e * _polynomial(_LOG1P, e)),
    where=_is_float32,
    platform="cpu",
    shares=True,
)
def cheap_softplus(node: Node) -> str | Decline:
    """log1p(exp(-|x|)), as in softplus and logaddexp, needs no logarithm. Floats move."""
    return _if_large(node)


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


def _near_zero(x: Any, cosine: bool) -> Any:
    """Near a peak the result is 1 less a small term, so it never leaves [-1, 1]."""
    quarters = lax.round(x * (2 / math.pi), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = functools.reduce(lambda rest, piece: rest - quarters * (piece / 2), _PI, x)
    quadrant, square = quarters.astype(np.int32) + int(cosine), r * r
    near_peak = 1 + square * _polynomial(_COSINE, square)
    y = lax.select(quadrant & 1 == 1, near_peak, r + r * square * _polynomial(_SINE, square))
    y = lax.select(quadrant & 2 == 2, -y, y)
    return y if cosine else lax.select(x == 0, x, y)


def _wave(node: Node, x: Any) -> Any:
    def fast(x: Any) -> Any:
        # NaN gives NaN either way, so it does not matter whether the maximum keeps one.
        near = jnp.max(lax.abs(x)) < _LARGEST_ANGLE
        return if_all(near, functools.partial(_near_zero, cosine=node.op == "cos"), node, x)

    return with_derivative_of(node, fast)(x)


@alternatives(
    Op(("sin", "cos"), "x", name="node"),
    {"polynomial": _wave},
    where=_is_float32,
    platform="cpu",
    single_device=True,
)
def cheap_sine(node: Node) -> str | Decline:
    """sin and cos as vector code, unless an angle turns out to be large. Floats move."""
    # The angles and the results are stored, which must not cost much memory.
    worth = not compat.XLA_VECTORISES_SINES and node.output.nbytes <= 2**24
    return _if_large(node, 8 * _MANY) if worth else NO_MATCH


def _atan2(y: Any, x: Any) -> Any:
    rise, run = lax.abs(y), lax.abs(x)
    steep = rise > run
    r = jnp.where(steep, run, rise) / jnp.where(steep, rise, run)
    r = jnp.where(rise == run, jnp.sign(rise), r)  # Also for 0 / 0 and inf / inf.
    angle = jnp.where(r == 1, math.pi / 4, r + r * (r * r) * _polynomial(_ARCTANGENT, r * r))
    angle = jnp.where(steep, math.pi / 2 - angle, angle)
    angle = jnp.where(jnp.signbit(x), math.pi - angle, angle)
    return jnp.where(jnp.signbit(y), -angle, angle)


@alternatives(
    Op("atan2", "y", "x", name="node"),
    {"polynomial": lambda node, y, x: with_derivative_of(node, _atan2)(y, x)},
    where=_is_float32,
    platform="cpu",
)
def cheap_atan2(node: Node) -> str | Decline:
    """atan2 as vector code, with its signed zeros and infinities. Floats move."""
    return _if_large(node)


RULES = (cheap_erfc, cheap_softplus, cheap_sine, cheap_atan2)
