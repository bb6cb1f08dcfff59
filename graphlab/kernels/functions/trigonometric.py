"""The circular functions and their inverses, and the remainder of floats."""

import math

from graphlab.kernels.functions import coefficients
from graphlab.kernels.functions.exponential import nearest
from graphlab.kernels.functions.formulas import Formula, from_library, polynomial, sqrt, with_sign
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, F64, Expr, equal, fma, select

# Parts of pi / 2 whose products with a count of quarter turns are exact, and what is left over.
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_LARGEST_ANGLE = 2.0**19


def _quadrant(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The count of quarter turns nearest to x, and the sine and cosine of what is left."""
    whole, turns = nearest(x, 2 / math.pi)
    rest, whole = ex.convert(x, F64), ex.convert(whole, F64)
    first, *others = _QUARTER_TURN
    for part in (first, sum(others)) if x.dtype == F32 else _QUARTER_TURN:
        rest = fma(whole, -part, rest)
    sine, cosine = _near_zero(ex.convert(rest, x.dtype))
    return turns, select(equal(x, 0), x, sine), cosine


def _near_zero(r: Expr) -> tuple[Expr, Expr]:
    square = r * r
    sine = with_sign(fma(r * square, polynomial(coefficients.SIN, square), r), r)
    cosine = fma(square, fma(square, polynomial(coefficients.COS, square), -0.5), 1)
    return sine, cosine


def _turned(turns: Expr, sine: Expr, cosine: Expr) -> Expr:
    """The sine of an angle that is some quarter turns further on."""
    value = select(equal(turns & 1, 0), sine, cosine)
    return select(equal(turns & 2, 0), value, -value)


def _wave(x: Expr, name: str, lead: int) -> Expr:
    turns, sine, cosine = _quadrant(x)
    return _unless_large(x, name, _turned(turns + lead, sine, cosine))


def _wave_of_half_turns(x: Expr, lead: int) -> Expr:
    rest = x - 2 * ex.unary("roundeven", x * 0.5)  # Both reductions are exact.
    whole, turns = nearest(rest, 2.0)
    return _turned(turns + lead, *_near_zero(fma(whole, -0.5, rest) * math.pi))


@Formula
def sinpi(x: Expr) -> Expr:
    value = _wave_of_half_turns(x, 0)
    return select(equal(value, 0), with_sign(value, x), value)


@Formula
def cospi(x: Expr) -> Expr:
    value = _wave_of_half_turns(x, 1)
    return select(equal(value, 0), 0, value)


def _unless_large(x: Expr, name: str, value: Expr) -> Expr:
    # The count of turns is estimated in x's own type, which must leave little over.
    largest = _LARGEST_ANGLE if x.dtype == F64 else _LARGEST_ANGLE / 8
    return from_library(name, x, where=abs(x) > largest, otherwise=value)


@Formula
def sin(x: Expr) -> Expr:
    return _wave(x, "sin", 0)


@Formula
def cos(x: Expr) -> Expr:
    return _wave(x, "cos", 1)


@Formula
def tan(x: Expr) -> Expr:
    turns, sine, cosine = _quadrant(x)
    even = equal(turns & 1, 0)
    return _unless_large(x, "tan", select(even, sine, -cosine) / select(even, cosine, sine))


@Formula
def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    steep = rise > run
    r = select(steep, run, rise) / select(steep, rise, run)
    r = select(equal(rise, run), ex.convert(rise > 0, x.dtype), r)  # Also for 0 / 0 and inf / inf.
    angle = fma(r * (r * r), polynomial(coefficients.ATAN, r * r), r)
    angle = select(steep, math.pi / 2 - angle, angle)
    backwards = ex.bitcast(x, ex.integer_type(x.dtype)) < 0
    return with_sign(select(backwards, math.pi - angle, angle), y)


def atan(x: Expr) -> Expr:
    return atan2(x, ex.like(x, 1))


def asin(x: Expr) -> Expr:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Expr) -> Expr:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@Formula
def remainder(x: Expr, y: Expr) -> Expr:
    """C's `fmod`. In float64, a float32 remainder with a short quotient is exact."""
    if x.dtype == F64:
        return from_library("fmod", x, y)
    size, step = ex.convert(abs(x), F64), ex.convert(abs(y), F64)
    rest = ex.convert(fma(-ex.unary("trunc", size / step), step, size), F32)
    short = (abs(x) < abs(y) * 2.0**24) & (abs(y) < math.inf)
    return from_library("fmod", x, y, where=~short, otherwise=with_sign(rest, x))
