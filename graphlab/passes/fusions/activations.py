"""Activation functions, each as one op, and a pattern for any of them."""

import math
from typing import Any

from graphlab.analysis.arrays import is_float
from graphlab.graph import Node
from graphlab.passes.fusions.spellings import squared, times
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Custom,
    Named,
    Op,
    Operand,
    Pattern,
    Rule,
    Scalar,
    fusion,
)
from graphlab.rewriting.patterns import Like

_CUSTOM = ("relu", "relu6")
_SMOOTH = ("silu", "swish", "gelu", "approx_gelu", "tanh", "logistic")


def _is_rectifier(node: Node) -> bool:
    return node.jax_function in _CUSTOM


def relu(inner: Like) -> Pattern:
    """A ReLU of `inner`, plain, capped or leaky. Binds its last node, `activation`, and its
    operand, `activated`.

    Each spelling has its own slope at 0, so a rule must keep the matched nodes.

    >>> sorted(relu("x").roots())
    ['custom_jvp_call', 'max', 'min', 'select_n']
    """
    z, last = Named("activated", inner), "activation"
    positive = AnyOf(Op(("gt", "ge"), "activated", 0), Op(("lt", "le"), 0, "activated"))
    leak = AnyOf(0, Op("mul", "activated", Scalar("leak")))
    return AnyOf(
        Op("custom_jvp_call", z, name=last, test=_is_rectifier),
        Op("min", Op("max", z, 0), Scalar("ceiling"), name=last),
        Op("max", z, 0, name=last),
        Op("select_n", positive, leak, z, name=last),
    )


def smooth_activation(inner: Like) -> Pattern:
    """Any other activation of `inner`. Binds what `relu` binds."""
    return Op(_SMOOTH, Named("activated", inner), name="activation")


def activation_name(activation: Node, leak: float | None = None) -> str:
    """What to call the function that ends in this node."""
    spelled = {"max": "relu", "min": "capped_relu", "select_n": "leaky_relu" if leak else "relu"}
    return activation.jax_function or spelled.get(activation.op, activation.op)


def _is_real(x: Operand) -> Any:
    return None if is_float(x.dtype) else NO_MATCH


def _fusion(name: str, pattern: Pattern, doc: str, where: Any = _is_real) -> Rule:
    return fusion(name, pattern, where=where, operands=("x",), regroup=True, doc=doc)


def _gated(z: Like, minus_z: Like) -> Pattern:
    """x * sigmoid(z)."""
    denominator = Op("add", 1, Op("exp", minus_z))
    sigmoid = AnyOf(Op("logistic", z), Op("integer_pow", denominator, y=-1))
    return AnyOf(Op("mul", sigmoid, "x"), Op("div", "x", denominator))


def _swish_slope(x: Operand, beta: float | None, minus_beta: float) -> Any:
    return _is_real(x) or {"beta": -minus_beta if beta is None else beta}


_BETA_X = Op("mul", Scalar("beta"), "x")
_MINUS_BETA_X = AnyOf(
    Op("neg", _BETA_X),
    Op("mul", Scalar("beta"), Op("neg", "x")),
    Op("mul", Scalar("minus_beta"), "x"),
)

silu = _fusion("silu", _gated("x", Op("neg", "x")), "x * sigmoid(x) is one op. Exact.")
swish = _fusion(
    "swish", _gated(_BETA_X, _MINUS_BETA_X), "x * sigmoid(c * x) is one op. Exact.", _swish_slope
)


def _averaged(odd: Pattern, *gates: Pattern) -> Pattern:
    """x * (1 + odd) / 2, where any of `gates` may stand for the sum."""
    gate = AnyOf(Op("add", 1, odd), *gates)
    return AnyOf(times(0.5, gate, "x"), Op("mul", Op("add", 0.5, times(0.5, odd)), "x"))


def _exact_gelu() -> Pattern:
    scale = math.sqrt(0.5)
    z = times(scale, "x")
    minus_z = AnyOf(times(scale, Op("neg", "x")), times(-scale, "x"), Op("neg", z))
    erf, size = Op("erf", z), Op("abs", z)
    tail = Op("erfc", size)
    # The normal distribution function of `jax.scipy`, which picks the more accurate formula.
    tails = Op("select_n", Op("gt", z, 0), tail, Op("sub", 2, tail))
    piecewise = Op("select_n", Op("lt", size, scale), tails, Op("add", 1, erf))
    normal = Op("mul", Custom("_ndtr", "x"), "x")
    return AnyOf(_averaged(erf, Op("erfc", minus_z), piecewise), normal)


def _tanh_gelu() -> Pattern:
    cubic, square = 0.044715, squared("x", "_x")

    def by_square(c: float) -> Pattern:
        return AnyOf(Op("mul", c, square), Op("mul", c, "x", "x"))

    def by_cube(c: float) -> Pattern:
        cube = AnyOf(Op("integer_pow", "x", y=3), Op("pow", "x", 3))
        return AnyOf(Op("mul", c, cube), Op("mul", c, square, "x"), Op("mul", c, "x", "x", "x"))

    def polynomial(scale: float) -> Pattern:
        return AnyOf(
            times(scale, Op("add", by_cube(cubic), "x")),
            Op("mul", scale, Op("add", 1, by_square(cubic)), "x"),
            Op("mul", Op("add", scale, by_square(scale * cubic)), "x"),
            Op("add", by_cube(scale * cubic), Op("mul", scale, "x")),
        )

    scale = math.sqrt(2 / math.pi)
    logistic = Op("mul", Op("logistic", polynomial(2 * scale)), "x")
    return AnyOf(_averaged(Op("tanh", polynomial(scale))), logistic)


gelu = _fusion("gelu", _exact_gelu(), "x * (1 + erf(x / sqrt 2)) / 2 is one op. Exact.")
approx_gelu = _fusion(
    "approx_gelu", _tanh_gelu(), "The tanh form of GELU is one op, and stays that form. Exact."
)

RULES = (silu, swish, gelu, approx_gelu)
