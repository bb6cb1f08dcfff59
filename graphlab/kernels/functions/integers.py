"""Work on bits: integer arithmetic and conversions as XLA defines them, and the Threefry hash."""

import math

import numpy as np

from graphlab.kernels.functions.formulas import Formula
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import U32, U64, DType, Expr, equal, select

# From Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _safe_divisor(x: Expr, y: Expr) -> Expr:
    """`y`, or 1 where dividing by it would trap."""
    traps = equal(y, 0)
    if x.dtype.kind == "i":
        traps |= equal(y, -1) & equal(x, ex.limits(x.dtype)[0])
    return select(traps, 1, y)


def quotient(x: Expr, y: Expr) -> Expr:
    if x.dtype == ex.I32 and x.low >= 0 and y.op == "const" and y.attr > 0:
        return x // int(y.attr)
    return select(equal(y, 0), -1, ex.binary("div", x, _safe_divisor(x, y)))


def remainder(x: Expr, y: Expr) -> Expr:
    if x.dtype == ex.I32 and x.low >= 0 and y.op == "const" and y.attr > 0:
        return x % int(y.attr)
    return select(equal(y, 0), x, ex.binary("rem", x, _safe_divisor(x, y)))


def shift(x: Expr, by: Expr, *, left: bool = False, arithmetic: bool = False) -> Expr:
    """A shift by the whole width or more leaves only zeros, or copies of the sign."""
    last = 8 * x.dtype.itemsize - 1
    dtype = ex.integer_type(x.dtype, "i" if arithmetic else "u")
    by = ex.convert(by, ex.integer_type(x.dtype, "u"))
    bits, amount = ex.convert(x, dtype), ex.convert(ex.minimum(by, last), dtype)
    moved = bits << amount if left else bits >> amount
    return ex.convert(moved if arithmetic else select(by > last, 0, moved), x.dtype)


def saturated(x: Expr, dtype: DType) -> Expr:
    """A float as an integer: the nearest end of the range if it lies beyond, and 0 for NaN."""
    low, high = ex.limits(dtype)
    largest = math.floor(np.nextafter(x.dtype.type(high + 1), x.dtype.type(0)))
    inside = ex.convert(ex.clamp(select(ex.is_nan(x), 0, x), low, largest), dtype)
    return select(x >= high + 1, high, inside)


@Formula
def rounded_result(x: Expr) -> Expr:
    """The bfloat16 nearest to a value computed from others, whose NaN has no low bits to carry."""
    bits = ex.bitcast(x, U32)
    return ex.bitcast((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000, x.dtype)


def rounded_to_bfloat16(x: Expr) -> Expr:
    return select(equal(x, x), rounded_result(x), math.nan)


def _threefry(first: Expr, second: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    words = first, second, first ^ second ^ _PARITY
    a, b = a + first, b + second
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            a += b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + words[group % 3], b + (words[(group + 1) % 3] + group)
    return a, b


@Formula
def threefry_64(first: Expr, second: Expr, a: Expr, b: Expr) -> Expr:
    """The hash of the counter (a, b) under a key of two words, with its first word on top."""
    high, low = _threefry(first, second, a, b)
    return (ex.convert(high, U64) << 32) | ex.convert(low, U64)


@Formula
def threefry_32(first: Expr, second: Expr, a: Expr, b: Expr) -> Expr:
    high, low = _threefry(first, second, a, b)
    return high ^ low


def words(x: Expr) -> tuple[Expr, Expr]:
    """The high and the low half of 64 bits."""
    return ex.convert(x >> 32, U32), ex.convert(x, U32)
