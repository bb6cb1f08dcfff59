"""Scalar expressions. Equal expressions are one object, and integers know their bounds.

An `int32` sum that cannot overflow is kept as an affine form. That is what lets the scheduler
read strides off an index, and what lets an access skip its clamp.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

DType = np.dtype[Any]
BOOL, I32, I64, U32, U64, F32, F64 = map(np.dtype, "? i4 i8 u4 u8 f4 f8".split())

_NO_AXES: frozenset[Expr] = frozenset()
_state = threading.local()


class Expr:
    """One operation on `args`, with `attr` as its constant part.

    `axes` are the loop variables that its value depends on. An integer or a bool lies between
    `low` and `high`. Operators take Python numbers too, and `//` and `%` are for indices.
    """

    __slots__ = ("args", "attr", "axes", "dtype", "high", "low", "op", "serial")
    __array_ufunc__ = None
    op: str
    dtype: DType
    args: tuple[Expr, ...]
    attr: Any
    axes: frozenset[Expr]
    low: int
    high: int
    serial: int

    @property
    def extent(self) -> int:
        """The number of values that an axis takes."""
        return self.high + 1

    def __add__(self, other: Any) -> Expr:
        return add(self, like(self, other))

    def __sub__(self, other: Any) -> Expr:
        return add(self, like(self, other), -1)

    def __rsub__(self, other: Any) -> Expr:
        return like(self, other) - self

    def __mul__(self, other: Any) -> Expr:
        return _multiply(self, like(self, other))

    def __truediv__(self, other: Any) -> Expr:
        return binary("div", self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return like(self, other) / self

    def __floordiv__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[1]

    def __neg__(self) -> Expr:
        return unary("neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Expr:
        return unary("abs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __and__(self, other: Any) -> Expr:
        return _bitwise("and", self, like(self, other))

    def __or__(self, other: Any) -> Expr:
        return _bitwise("or", self, like(self, other))

    def __xor__(self, other: Any) -> Expr:
        return _bitwise("xor", self, like(self, other))

    def __invert__(self) -> Expr:
        return self ^ (-1 if self.dtype.kind == "i" else limits(self.dtype)[1])

    def __lshift__(self, bits: Any) -> Expr:
        return binary("shl", self, bits)

    def __rshift__(self, bits: Any) -> Expr:
        return binary("shr", self, bits)

    def __lt__(self, other: Any) -> Expr:
        return _compare("lt", self, like(self, other))

    def __le__(self, other: Any) -> Expr:
        return _compare("le", self, like(self, other))

    def __gt__(self, other: Any) -> Expr:
        return like(self, other) < self

    def __ge__(self, other: Any) -> Expr:
        return like(self, other) <= self

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError("An expression has no value until its kernel runs: use select.")

    def __repr__(self) -> str:
        if self.op in ("const", "axis"):
            return str(self.attr) if self.op == "const" else f"i{self.attr[0]}:{self.extent}"
        return f"{self.op}({', '.join(map(repr, self.args))})"


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """Expressions can be made only in this block, and share nothing with those from another."""
    outer, _state.table = getattr(_state, "table", None), {}
    try:
        yield
    finally:
        _state.table = outer


@functools.cache
def limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return 0, 1


def make(
    op: str,
    dtype: DType,
    args: tuple[Expr, ...] = (),
    attr: Any = None,
    bounds: tuple[int, int] | None = None,
    axes: frozenset[Expr] | None = None,
) -> Expr:
    """The expression with these parts, without any simplification."""
    table, key = _state.table, (op, dtype, args, attr)
    found: Expr | None = table.get(key)
    if found is None:
        found = table[key] = Expr()
        found.op, found.dtype, found.args, found.attr = key
        found.low, found.high = bounds or limits(dtype)
        found.serial = len(table)
        found.axes = axes_of(args) if axes is None else axes
    return found


def axes_of(exprs: Iterable[Expr]) -> frozenset[Expr]:
    axes = _NO_AXES
    for expr in exprs:
        if not expr.axes <= axes:
            axes = expr.axes if axes <= expr.axes else axes | expr.axes
    return axes


def const(value: Any, dtype: DType = I32) -> Expr:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            # As text, so that 0.0 is not -0.0 and NaN is itself.
            return make("const", dtype, (), repr(float(dtype.type(value))))
    low, high = limits(dtype)
    value = (int(value) - low) % (high - low + 1) + low
    return make("const", dtype, (), value, (value, value))


def like(model: Expr, value: Any) -> Expr:
    return value if isinstance(value, Expr) else const(value, model.dtype)


def axis(name: Any, extent: int) -> Expr:
    """A loop variable that counts from zero."""
    variable = make("axis", I32, (), (name, extent), (0, extent - 1))
    variable.axes = frozenset([variable])
    return variable


def unary(op: str, x: Expr) -> Expr:
    return make(op, x.dtype, (x,))


def binary(op: str, x: Expr, y: Any, bounds: tuple[int, int] | None = None) -> Expr:
    return make(op, x.dtype, (x, like(x, y)), None, bounds)


def fma(x: Expr, y: Any, z: Any) -> Expr:
    """x * y + z, rounded once where the machine can."""
    if x.dtype.kind != "f":
        exact: Expr = x * y + z
        return exact
    return make("fma", x.dtype, (x, like(x, y), like(x, z)))


def terms(x: Expr) -> tuple[dict[Expr, int], int]:
    """`x` as a sum of multiples of atoms, and a constant."""
    if x.op == "affine":
        return dict(zip(x.args, x.attr[0], strict=True)), x.attr[1]
    return ({}, x.attr) if x.op == "const" else ({x: 1}, 0)


def _affine(multiples: Mapping[Expr, int], offset: int) -> Expr | None:
    """The sum, or None if it could overflow."""
    atoms = tuple(sorted((a for a in multiples if multiples[a]), key=lambda a: a.serial))
    factors = tuple([multiples[atom] for atom in atoms])
    if not atoms:
        return const(offset)
    if factors == (1,) and not offset:
        return atoms[0]
    low = high = offset
    for atom, factor in zip(atoms, factors, strict=True):
        low += factor * (atom.low if factor > 0 else atom.high)
        high += factor * (atom.high if factor > 0 else atom.low)
    if low < -(2**31) or high >= 2**31:
        return None
    return make("affine", I32, atoms, (factors, offset), (low, high))


def add(x: Expr, y: Expr, sign: int = 1) -> Expr:
    if x.dtype.kind != "f" and y.op == "const":
        if not y.attr or x.op == "const":
            return const(x.attr + sign * y.attr, x.dtype) if y.attr else x
    if x.dtype == I32:
        (multiples, offset), (more, other_offset) = terms(x), terms(y)
        for atom, factor in more.items():
            multiples[atom] = multiples.get(atom, 0) + sign * factor
        if (total := _affine(multiples, offset + sign * other_offset)) is not None:
            return total
    return binary("add" if sign > 0 else "sub", x, y)


def _multiply(x: Expr, y: Expr) -> Expr:
    if x.dtype == I32 and "const" in (x.op, y.op):
        (multiples, offset), by = (terms(x), y.attr) if y.op == "const" else (terms(y), x.attr)
        scaled = _affine({atom: factor * by for atom, factor in multiples.items()}, offset * by)
        if scaled is not None:
            return scaled
    return binary("mul", x, y)


def _divide(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    """The quotient and the remainder of an index that is not negative."""
    multiples, offset = terms(x)
    whole = _affine(
        {a: f // divisor for a, f in multiples.items() if not f % divisor}, offset // divisor
    )
    rest = _affine({a: f for a, f in multiples.items() if f % divisor}, offset % divisor)
    if whole is None or rest is None or rest.low < 0:
        whole, rest = const(0), maximum(x, 0)
    if rest.high < divisor:
        return whole, rest
    quotient = binary("div", rest, divisor, (rest.low // divisor, rest.high // divisor))
    return whole + quotient, binary("rem", rest, divisor, (0, divisor - 1))


def _bitwise(op: str, x: Expr, y: Expr) -> Expr:
    if x.op == "const":
        x, y = y, x
    if x.op == "const":
        return const(getattr(x.attr, f"__{op}__")(y.attr), x.dtype)
    if y.op == "const" and op != "xor" and x.dtype == BOOL:
        return x if y.attr == (op == "and") else y
    return binary(op, x, y, (0, y.high) if op == "and" and y.low >= 0 else None)


def _compare(op: str, x: Expr, y: Expr) -> Expr:
    if x.dtype.kind != "f":
        strict = op == "lt"
        if x.high + strict <= y.low or x.low + strict > y.high:
            return const(x.high + strict <= y.low, BOOL)
    return make(op, BOOL, (x, y))


def equal(x: Expr, y: Any) -> Expr:
    y = like(x, y)
    if x.dtype.kind != "f" and (x is y or x.high < y.low or x.low > y.high):
        return const(x is y, BOOL)
    return make("eq", BOOL, (x, y))


def is_nan(x: Expr) -> Expr:
    return ~equal(x, x)


def select(test: Expr, yes: Any, no: Any) -> Expr:
    yes, no = (yes, like(yes, no)) if isinstance(yes, Expr) else (like(no, yes), no)
    if test.op == "const" or yes is no:
        return yes if test.attr else no  # type: ignore[no-any-return]
    bounds = min(yes.low, no.low), max(yes.high, no.high)
    return make("select", yes.dtype, (test, yes, no), None, bounds)


def _with_bound(x: Expr, y: Expr) -> tuple[Expr, Expr] | None:
    """A float and then a constant, if their extreme is a plain selection, which is quicker."""
    x, y = (y, x) if x.op == "const" else (x, y)
    plain = x.dtype.kind == "f" and y.op == "const" and y.attr not in ("nan", "-0.0")
    return (x, y) if plain else None


def maximum(x: Expr, y: Any) -> Expr:
    """The larger operand; NaN if either is."""
    y = like(x, y)
    if x.dtype.kind != "f" and (x.low >= y.high or y.low >= x.high):
        return x if x.low >= y.high else y  # type: ignore[no-any-return]
    if bounded := _with_bound(x, y):
        x, y = bounded
        return select(x <= y if y.attr == "0.0" else x < y, y, x)
    return binary("max", x, y, (max(x.low, y.low), max(x.high, y.high)))


def minimum(x: Expr, y: Any) -> Expr:
    """The smaller operand; NaN if either is."""
    y = like(x, y)
    if x.dtype.kind != "f" and (x.high <= y.low or y.high <= x.low):
        return x if x.high <= y.low else y  # type: ignore[no-any-return]
    if bounded := _with_bound(x, y):
        x, y = bounded
        return select(y < x, y, x)
    return binary("min", x, y, (min(x.low, y.low), min(x.high, y.high)))


def clamp(x: Expr, low: float, high: float) -> Expr:
    if x.dtype.kind != "f":
        return x if low <= x.low and x.high <= high else minimum(maximum(x, low), high)
    x = select(x < low, low, x)  # Each is one instruction, and lets a NaN through.
    return select(x > high, high, x)


def convert(x: Expr, dtype: DType) -> Expr:
    """The machine's conversion. A float must be within the range of an integer type."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ~equal(x, 0)
    if x.op == "const" and x.dtype.kind != "f" and abs(x.attr) < 2**53:
        return const(x.attr, dtype)
    low, high = limits(dtype)
    fits = "f" not in (x.dtype.kind, dtype.kind) and low <= x.low and x.high <= high
    if fits and x.op == "convert" and x.args[0].dtype == dtype and x.low == x.args[0].low:
        return x.args[0] if x.high == x.args[0].high else make("convert", dtype, (x,))
    return make("convert", dtype, (x,), None, (x.low, x.high) if fits else None)


def bitcast(x: Expr, dtype: DType) -> Expr:
    if "f" not in (x.dtype.kind, dtype.kind) or x.dtype == dtype:
        return convert(x, dtype)
    return make("bitcast", dtype, (x,))


def integer_type(dtype: DType, kind: str = "i") -> DType:
    """The signed ("i") or unsigned ("u") integers that are as wide as `dtype`."""
    return np.dtype(f"{kind}{dtype.itemsize}")


def in_order(roots: Iterable[Expr], *, leaves: tuple[str, ...] = ()) -> list[Expr]:
    """Every expression under `roots`, operands first, without entering the ops in `leaves`."""
    ordered: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        expr = pending[-1]
        if expr.op not in leaves and expr not in ordered:
            waiting = [arg for arg in reversed(expr.args) if arg not in ordered]
            if waiting:
                pending += waiting
                continue
        ordered[pending.pop()] = None
    return list(ordered)
