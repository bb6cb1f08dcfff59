"""Elements that take two scalars: complex numbers, and the two words of a random key."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphlab.graph import compat
from graphlab.kernels.functions import exponential, trigonometric
from graphlab.kernels.functions.formulas import sqrt
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr, equal, fma, select


class Pair(NamedTuple):
    real: Expr
    imag: Expr


def add(x: Pair, y: Pair) -> Pair:
    return Pair(x.real + y.real, x.imag + y.imag)


def subtract(x: Pair, y: Pair) -> Pair:
    return Pair(x.real - y.real, x.imag - y.imag)


def multiply(x: Pair, y: Pair) -> Pair:
    return Pair(fma(x.real, y.real, -x.imag * y.imag), fma(x.real, y.imag, x.imag * y.real))


def _is_infinite(x: Expr) -> Expr:
    return equal(abs(x), math.inf)


def divide(x: Pair, y: Pair) -> Pair:
    """Smith's division, with C99's results where it would give NaN for zeros and infinities."""
    (a, b), (c, d) = x, y
    tall = abs(c) < abs(d)
    small, large = select(tall, c, d), select(tall, d, c)
    ratio = small / large
    below = fma(small, ratio, large)
    real = select(tall, fma(a, ratio, b), fma(b, ratio, a)) / below
    imag = select(tall, fma(b, ratio, -a), fma(-a, ratio, b)) / below

    def signs(z: Pair) -> list[Expr]:
        return [ex.binary("copysign", ex.convert(_is_infinite(p), p.dtype), p) for p in z]

    def scaled(by: float, a: Expr, b: Expr, c: Expr, d: Expr) -> Pair:
        return Pair((a * c + b * d) * by, (b * c - a * d) * by)

    finite = [(abs(z.real) < math.inf) & (abs(z.imag) < math.inf) for z in (x, y)]
    huge = [_is_infinite(z.real) | _is_infinite(z.imag) for z in (x, y)]
    pole = ex.binary("copysign", ex.like(c, math.inf), c)
    cases = [
        (huge[1] & finite[0], scaled(0, a, b, *signs(y))),
        (huge[0] & finite[1], scaled(math.inf, *signs(x), c, d)),  # type: ignore[call-arg]
        (equal(c, 0) & equal(d, 0) & ~(ex.is_nan(a) & ex.is_nan(b)), Pair(pole * a, pole * b)),
    ]
    lost = ex.is_nan(real) & ex.is_nan(imag)
    for holds, value in cases:
        real, imag = select(lost & holds, value.real, real), select(lost & holds, value.imag, imag)
    return Pair(real, imag)


def magnitude(x: Pair) -> Expr:
    large, small = (pick(abs(x.real), abs(x.imag)) for pick in (ex.maximum, ex.minimum))
    ratio = small / large
    length = large * sqrt(fma(ratio, ratio, 1))
    return select(ex.is_nan(length), small, length)


def exp(x: Pair) -> Pair:
    whole, half = exponential.exp(x.real), exponential.exp(x.real * 0.5)
    real, imag = (
        select(_is_infinite(whole), half * wave * half, whole * wave)
        for wave in (trigonometric.cos(x.imag), trigonometric.sin(x.imag))
    )
    vanishes = equal(x.real, -math.inf) & compat.XLA_EXP_IGNORES_ANGLE_OF_ZERO
    return Pair(select(vanishes, 0, real), select(vanishes | equal(x.imag, 0), 0, imag))
