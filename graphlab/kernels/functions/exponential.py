"""Exponentials, logarithms, powers and the hyperbolic functions."""

import math

import numpy as np

from graphlab.kernels.functions import coefficients
from graphlab.kernels.functions.formulas import (
    Formula,
    from_library,
    polynomial,
    precision_of,
    sqrt,
    with_sign,
)
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, F64, Expr, clamp, equal, fma, select

LN2 = math.log(2)
# The first part is so short that its product with any exponent is exact.
_LN2_PARTS = {
    F32: (0.693359375, LN2 - 0.693359375),
    F64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_RANGE = {F32: 105.0, F64: 746.0}


def nearest(x: Expr, scale: float) -> tuple[Expr, Expr]:
    """The whole number nearest to x * scale, as a float and as an integer of the same width."""
    shift = ex.like(x, 1.5 * 2 ** np.finfo(x.dtype).nmant)
    shifted, integers = fma(x, scale, shift), ex.integer_type(x.dtype)
    return shifted - shift, ex.bitcast(shifted, integers) - ex.bitcast(shift, integers)


def _power_of_two(n: Expr) -> Expr:
    info = np.finfo(F32 if n.dtype == ex.I32 else F64)
    return ex.bitcast((n + (info.maxexp - 1)) << info.nmant, info.dtype)


def _scaled(x: Expr, n: Expr) -> Expr:
    """x * 2^n in two steps, each of which is in range."""
    half = n >> 1
    return x * _power_of_two(half) * _power_of_two(n - half)


def _near_zero(r: Expr, precision: str) -> Expr:
    return fma(r * r, polynomial(coefficients.EXP[precision], r), r)


def _reduced(x: Expr, precision: str | None = None) -> tuple[Expr, Expr]:
    """The q and n for which exp(x) = (1 + q) 2^n."""
    x = clamp(x, -_EXP_RANGE[x.dtype], _EXP_RANGE[x.dtype])
    whole, n = nearest(x, 1 / LN2)
    high, low = _LN2_PARTS[x.dtype]
    r = fma(whole, -low, fma(whole, -high, x))
    return _near_zero(r, precision or precision_of(x)), n


@Formula
def exp(x: Expr) -> Expr:
    """The exponent is added to the bits, which is right whenever the result is a normal number."""
    info, integers = np.finfo(x.dtype), ex.integer_type(x.dtype)
    whole, n = nearest(x, 1 / LN2)
    high, low = _LN2_PARTS[x.dtype]
    near_one = _near_zero(fma(whole, -low, fma(whole, -high, x)), precision_of(x)) + 1
    result = ex.bitcast(ex.bitcast(near_one, integers) + (n << info.nmant), x.dtype)
    least, most = (
        np.nextafter(x.dtype.type(math.log(end)), x.dtype.type(0)) for end in (info.tiny, info.max)
    )
    return select(x <= float(most), select(x < float(least), 0, result), x + math.inf)


@Formula
def exp2(x: Expr) -> Expr:
    x = clamp(x, -1.5 * _EXP_RANGE[x.dtype], 1.5 * _EXP_RANGE[x.dtype])
    whole, n = nearest(x, 1.0)
    return _scaled(_near_zero((x - whole) * LN2, precision_of(x)) + 1, n)


@Formula
def expm1(x: Expr) -> Expr:
    q, n = _reduced(select(x < -40, -40, x))
    one = _power_of_two(-ex.minimum(n, 64))
    return with_sign(_scaled(q + (1 - one), n), x)


@Formula
def logistic(x: Expr) -> Expr:
    return 1 / (1 + exp.inline(-x))


def _logarithm(x: Expr, precision: str) -> Expr:
    """The logarithm of a positive, finite x, from its exponent and the series of atanh."""
    integers, digits = ex.integer_type(x.dtype), np.finfo(x.dtype).nmant
    bits = ex.bitcast(x, integers)
    exponent = (bits - ex.bitcast(ex.like(x, math.sqrt(0.5)), integers)) >> digits
    f = ex.bitcast(bits - (exponent << digits), x.dtype) - 1
    n = ex.convert(ex.convert(exponent, ex.I32), x.dtype)
    s, half_square = f / (f + 2), f * f * 0.5
    series = s * s * polynomial(coefficients.LOG[precision], s * s)
    high, low = _LN2_PARTS[x.dtype]
    return fma(n, high, f - (half_square - fma(s, half_square + series, n * low)))


def _at_the_ends(x: Expr, inside: Expr) -> Expr:
    """The logarithm of x, given its value where x is positive and finite."""
    outside = select(equal(x, 0), -math.inf, ex.like(x, math.nan))
    return select(x > 0, select(x < math.inf, inside, x), outside)


@Formula
def log(x: Expr) -> Expr:
    return _at_the_ends(x, _logarithm(x, precision_of(x)))


@Formula
def log1p(x: Expr) -> Expr:
    total = x + 1
    lost = (x - (total - 1)) / total
    return _at_the_ends(total, with_sign(_logarithm(total, precision_of(x)) + lost, x))


@Formula
def power(x: Expr, y: Expr) -> Expr:
    if x.dtype == F64:
        return from_library("pow", x, y)
    # Computed in float64, since the logarithm's error is multiplied by y.
    product = _logarithm(ex.convert(abs(x), F64), "extended") * ex.convert(y, F64)
    q, n = _reduced(clamp(product, -110, 110), "extended")
    magnitude = ex.convert((q + 1) * _power_of_two(n), F32)
    limit = select((abs(x) > 1) ^ (y > 0), 0, ex.like(x, math.inf))
    ordinary = (abs(x) > 0) & (abs(x) < math.inf)
    magnitude = select(ordinary, magnitude, select(ex.is_nan(x) | ex.is_nan(y), math.nan, limit))
    magnitude = select(equal(abs(x), 1) & (abs(y) >= 0), 1, magnitude)
    whole = equal(ex.unary("trunc", y), y)
    odd = whole & ~equal(ex.unary("trunc", y * 0.5), y * 0.5)
    result = select(odd, with_sign(magnitude, x), magnitude)
    result = select((x < 0) & ordinary & ~whole, math.nan, result)
    return select(equal(y, 0) | equal(x, 1), 1, result)


@Formula
def cbrt(x: Expr) -> Expr:
    size = abs(x)
    guess = exp.inline(_logarithm(size, precision_of(x)) * (1 / 3))
    root = fma(size / (guess * guess) - guess, 1 / 3, guess)
    return select((size > 0) & (size < math.inf), with_sign(root, x), x)


def saturating_ratio(fit: tuple[tuple[float, ...], ...], x: Expr, limit: float) -> Expr:
    """An odd rational function that is 1 from `limit` on, and never more."""
    near = clamp(x, -limit, limit)
    above, below = (polynomial(side, near * near) for side in fit)
    return clamp(select(abs(x) >= limit, x, near * above / below), -1, 1)


@Formula
def tanh(x: Expr) -> Expr:
    if x.dtype == F32:
        return saturating_ratio(coefficients.TANH, x, 9.0)
    grown = expm1.inline(clamp(abs(x), 0, 20) * 2)
    return with_sign(grown / (grown + 2), x)


def _half_exp(x: Expr) -> Expr:
    q, n = _reduced(x)
    return _scaled(q + 1, n - 1)


@Formula
def sinh(x: Expr) -> Expr:
    grown = expm1.inline(abs(x))
    return with_sign(select(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(abs(x))), x)


@Formula
def cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return ex.maximum(half + 0.25 / half, 1)


def _log_of_twice_or(x: Expr, excess: Expr) -> Expr:
    """log1p(excess), except for an x so large that `excess` is 2x or has overflowed."""
    large = x > 2.0**28
    return log1p.inline(select(large, x - 1, excess)) + select(large, LN2, ex.like(x, 0))


@Formula
def asinh(x: Expr) -> Expr:
    size = abs(x)
    return with_sign(_log_of_twice_or(size, size + x * x / (1 + sqrt(fma(x, x, 1)))), x)


@Formula
def acosh(x: Expr) -> Expr:
    over = x - 1
    return select(x < 1, math.nan, _log_of_twice_or(x, over + sqrt(over * (x + 1))))


@Formula
def atanh(x: Expr) -> Expr:
    size = abs(x)
    return select(size > 1, math.nan, with_sign(log1p.inline((size + size) / (1 - size)) * 0.5, x))
