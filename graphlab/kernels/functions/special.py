"""The error function, the gamma function and their kin."""

import math

import numpy as np

from graphlab.graph import compat
from graphlab.kernels.functions import coefficients
from graphlab.kernels.functions.exponential import exp, log, log1p, saturating_ratio
from graphlab.kernels.functions.formulas import Formula, from_library, polynomial, sqrt, with_sign
from graphlab.kernels.functions.trigonometric import cospi, sinpi
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, F64, Expr, equal, fma, select

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ROOT_OF_DIGAMMA = 1.4616321449683622, 9.549995429965697e-17  # As a sum of two floats.
_ASYMPTOTIC = 8
"""From here on, Stirling's series is as accurate as a float."""


def _tail(z: Expr) -> Expr:
    """erfc of a z that is not negative."""
    z = ex.clamp(z, 0, 10.4 if z.dtype == F32 else 27.8)
    t = 2 / (2 + z)
    # The square of the leading half of z is exact, and the rest of z^2 is small.
    spare = np.finfo(z.dtype).nmant // 2 + 1
    head = ex.bitcast(ex.bitcast(z, ex.integer_type(z.dtype)) & -(2**spare), z.dtype)
    correction = polynomial((1 / 24, 1 / 6, 0.5, 1, 1), (head - z) * (head + z))
    return exp.inline(-(head * head)) * (correction * t * polynomial(coefficients.ERFC, t - 0.5))


@Formula
def erfc(x: Expr) -> Expr:
    tail = ex.clamp(_tail(abs(x)), 0, 1)
    return select(x < 0, 2 - tail, select(equal(x, 0), 1, tail))


@Formula
def erf(x: Expr) -> Expr:
    if x.dtype == F32:
        return saturating_ratio(coefficients.ERF_RATIO, x, 3.85)
    return select(
        abs(x) < 1, x * polynomial(coefficients.ERF, x * x), with_sign(1 - _tail(abs(x)), x)
    )


@Formula
def erf_inv(x: Expr) -> Expr:
    w = -log.inline((1 - x) * (1 + x))
    centre = polynomial(coefficients.ERF_INV_CENTRE, w - 3)
    tail = polynomial(coefficients.ERF_INV_TAIL, sqrt(w) - 4)
    return x * select(equal(abs(x), 1), math.inf, select(w < 6.25, centre, tail))


def _stirling(x: Expr, divisor: int) -> Expr:
    """The sum over k from 1 of B(2k) / (2k (2k - 1)^divisor) / x^(2k - 2)."""
    count = 3 if x.dtype == F32 else len(_BERNOULLI)
    series = [b / (2 * k * (2 * k - 1) ** divisor) for k, b in enumerate(_BERNOULLI[:count], 1)]
    return polynomial(series[::-1], 1 / (x * x))


@Formula
def lgamma(x: Expr) -> Expr:
    """A small operand is brought between 1 and 2, where the result has its two zeros."""
    y, product = x, ex.like(x, 1)
    for _ in range(_ASYMPTOTIC - 2):
        above = y > 2
        y = select(above, y - 1, y)
        product = select(above, product * y, product)
    small, large = x < 1, x >= _ASYMPTOTIC
    logarithm = log.inline(select(small | large, x, product))
    past_one, past_two = select(small, x, y - 1), select(small, x - 1, y - 2)
    near = past_one * past_two * polynomial(coefficients.LGAMMA, past_one - 0.5)
    near += select(small, -logarithm, logarithm)
    far = fma(x - 0.5, logarithm - 1, _stirling(x, 1) / x + (math.log(2 * math.pi) - 1) / 2)
    return from_library("lgamma", x, where=x < 0, otherwise=select(large, far, near))


@Formula
def digamma(x: Expr) -> Expr:
    if x.dtype == F32:  # Its terms cancel near each of its zeros.
        return ex.convert(digamma.inline(ex.convert(x, F64)), F32)
    y = select(x < 0, 1 - x, x)
    # A small y is moved up by the recurrence. Each term is taken less its value at the root.
    root, far_root = _ROOT_OF_DIGAMMA[0], _ROOT_OF_DIGAMMA[0] + _ASYMPTOTIC
    above, below = ex.like(x, 0), ex.like(x, 1)  # The sum of 1 / (y + k)(root + k), as a ratio.
    for k in range(1, _ASYMPTOTIC):
        above, below = fma(above, y + k, below * (1 / (root + k))), below * (y + k)
    near, step = y < _ASYMPTOTIC, select(x < 0, (1 - root) - x, x - root) - _ROOT_OF_DIGAMMA[1]
    z = select(near, y + _ASYMPTOTIC, y)
    series, at_root = (_stirling(at, 0) / (at * at) for at in (z, ex.like(x, far_root)))
    slope = above / below + (1 / root) / y + (0.5 / far_root) / z
    rest = select(near, fma(step, slope, at_root - series), -(0.5 / z + series))
    value = log1p.inline(select(near, step * (1 / far_root), y - 1)) + rest
    turned = math.pi * cospi.inline(x) / sinpi.inline(x)
    reflected = select(equal(x, ex.unary("roundeven", x)), math.nan, value - turned)
    pole = math.nan if compat.XLA_DIGAMMA_OF_ZERO_IS_NAN else -1 / x
    return select(equal(x, 0), pole, select(x < 0, reflected, value))


def log_add_exp(x: Expr, y: Expr) -> Expr:
    gap = x - y
    return select(ex.is_nan(gap), x + y, ex.maximum(x, y) + log1p(exp(-abs(gap))))
