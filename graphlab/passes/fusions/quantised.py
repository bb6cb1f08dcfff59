"""Products of widened 8-bit integers, computed in 8 bits with a 32-bit sum."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_float
from graphlab.analysis.products import depth, free_axes
from graphlab.graph import Node, ops
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Constant,
    Decline,
    Match,
    Maybe,
    Op,
    Operand,
    Pattern,
    Var,
    alternatives,
    fused,
)
from graphlab.rewriting.operands import extents

_NAME = "matmul_integer_to_float"
_BYTE = 256
_THIN, _LARGE = 32, 2**16


def _is_byte(x: Operand) -> bool:
    return x.dtype in (np.int8, np.uint8)


def _widened(name: str) -> Pattern:
    """(x - zero point) * scale, where x has 8 bits. A constant may have been widened already."""
    wide = Op(ops.CAST, Var(name, test=_is_byte))
    shifted = Maybe("sub", wide, f"{name}_zero")
    return AnyOf(Maybe("mul", Maybe(ops.CAST, shifted), f"{name}_scale"), Constant(name))


def _whole_range(x: Operand) -> tuple[int, int] | None:
    """The least and greatest value that `x` can hold, if they are known and all are whole."""
    if (data := x.unbroadcast().constant) is not None:
        real = data.size and not np.iscomplexobj(data) and np.isfinite(data).all()
        return (int(data.min()), int(data.max())) if real and not (data % 1).any() else None
    source, node = x.unbroadcast().value, x.unbroadcast().producer
    if node and node.op == ops.CAST and not _is_byte(x):
        source = node.inputs[0]
    return {"int8": (-128, 127), "uint8": (0, 255)}.get(str(source.dtype))


class _Side(NamedTuple):
    """One operand of the product, as (data - offset - zero) * scale, with data - offset an int8."""

    offset: int
    zero: Operand | None
    scale: Operand | None
    largest: float


def _side(name: str, axes: tuple[int, ...], bound: Mapping[str, Any]) -> _Side | Decline:
    data = bound[name]
    limits = _whole_range(data)
    if limits is None or limits[1] - limits[0] >= _BYTE or max(map(abs, limits)) > _BYTE:
        return NO_MATCH
    parts = []
    for part, what in (("zero", "zero point"), ("scale", "scale")):
        found = bound.get(f"{name}_{part}")
        sizes = extents(found, data.ndim) if found else ()
        if found and any(sizes[axis] != 1 for axis in axes):
            return Decline(f"the {what} varies along the contracted axis")
        parts.append(found and Operand(found.graph, found.unbroadcast().value, sizes))
    zero, scale = parts
    if scale and not is_float(scale.dtype):
        return NO_MATCH
    zeros = _whole_range(zero) if zero else (0, 0)
    largest = max(abs(x - z) for x in limits for z in zeros) if zeros else math.inf
    offset = 0 if -128 <= limits[0] and limits[1] < 128 else limits[0] + 128
    return _Side(offset, zero, scale, largest)


def _is_exact(a: Operand, b: Operand, dot: Node, to: Node | None, match: Match) -> Any:
    if not (_is_byte(a) or _is_byte(b)) or match.graph.is_constant(dot.output):
        return NO_MATCH
    if (a.shape, b.shape) != tuple(v.shape for v in dot.inputs) or 0 in (a.size, b.size):
        return NO_MATCH
    if match.root.output.shape != dot.output.shape:
        return NO_MATCH
    contracted, _ = dot.params["dimension_numbers"]
    left, right = (_side(n, c, match.state.bound) for n, c in zip("ab", contracted, strict=True))
    if isinstance(left, Decline) or isinstance(right, Decline):
        return left if isinstance(left, Decline) else right
    feeding = [node for node in match.state.nodes if node not in (to, match.root)]
    types = {str(node.output.dtype) for node in (*feeding, dot)}
    if (
        not types <= {"int16", "int32", "int64", "float32", "float64"}
        or dot.output.dtype == "int16"
    ):
        return NO_MATCH
    # int32 arithmetic wraps alike in any order. In any other type, nothing may wrap.
    terms = depth(dot)
    fits = max(left.largest, right.largest) < 2**15 and terms * left.largest * right.largest < 2**31
    if types != {"int32"} and not fits:
        return Decline("the sum might not be a whole number that fits in 32 bits")
    return {
        "offsets": (left.offset, right.offset),
        "zeros": [left.zero, right.zero],
        "scales": [left.scale, right.scale],
    }


def _in_result(x: Any, side: int, dot: Node) -> Any:
    """`x`, shaped like an operand with size 1 along its contracted axes, lined up with a @ b."""
    contracted, batch = (axes[side] for axes in dot.params["dimension_numbers"])
    free = free_axes(dot, side)
    others = [1] * (dot.output.ndim - len(batch) - len(free))
    own = [x.shape[axis] for axis in free]
    shape = [x.shape[axis] for axis in batch] + (others + own if side else own + others)
    return x.transpose(*batch, *free, *contracted).reshape(shape)


def _int8_product(a: Any, b: Any, numbers: Any) -> Any:
    def in_type(dtype: Any) -> Callable[..., Any]:
        return lambda a, b: lax.dot_general(
            a.astype(dtype), b.astype(dtype), numbers, preferred_element_type=np.int32
        )

    # On a GPU, XLA's int8 product gives wrong sums for some shapes.
    return lax.platform_dependent(a, b, cpu=in_type(np.int8), default=in_type(np.int32))


def _product(
    arrays: list[Any], offsets: tuple[int, int], zeros: list[Any], scales: list[Any], dot: Node
) -> Any:
    """(a - p) @ (b - q) = a @ b - p * sum(b) - (sum(a) - n * p) * q."""
    narrow, shifts = [], []
    for side, (x, offset, zero) in enumerate(zip(arrays, offsets, zeros, strict=True)):
        narrow.append((x.astype(np.int32) - offset if offset else x).astype(np.int8))
        given = 0 if zero is None else _in_result(zero.astype(np.int32), side, dot)
        shifts.append(None if zero is None and not offset else given - offset)
    numbers = dot.params["dimension_numbers"]
    result = _int8_product(narrow[0], narrow[1], numbers)

    def total(side: int) -> Any:
        summed = jnp.sum(narrow[side], numbers[0][side], np.int32, keepdims=True)
        return _in_result(summed, side, dot)

    p, q = shifts
    terms = depth(dot)
    if p is not None:
        result -= p * total(1)
    if q is not None:
        result -= (total(0) if p is None else total(0) - terms * jnp.int32(p)) * q
    result = result.astype(dot.output.dtype)
    for side, scale in enumerate(scales):
        if scale is not None:
            result *= _in_result(scale, side, dot).astype(result.dtype)
    return result


def _eight_bit(
    a: Any, b: Any, offsets: Any, zeros: Any, scales: Any, dot: Node, to: Node | None, scale: Any
) -> Any:
    def body(a: Any, b: Any, zeros: Any, scales: Any, scale: Any) -> Any:
        result = _product([a, b], offsets, zeros, scales, dot)
        result = result.astype(to.output.dtype) if to else result
        return result if scale is None else result * scale

    return fused(_NAME, body, a, b, zeros, scales, scale)


_DOT = Op("dot_general", _widened("a"), _widened("b"), name="dot")
_TO_FLOAT = Op(ops.CAST, _DOT, name="to", test=lambda cast: is_float(cast.output.dtype))


@alternatives(
    AnyOf(Maybe("mul", _TO_FLOAT, "scale"), _DOT),
    {"int8": _eight_bit},
    where=_is_exact,
    platform="cpu",
)
def matmul_integer_to_float(a: Operand, b: Operand, offsets: Any, zeros: Any, dot: Node) -> Any:
    """On a CPU, widened 8-bit operands are multiplied as int8 and summed in int32. Exact."""
    if dot.output.is_symbolic:
        return "int8"
    terms = depth(dot)
    for other, offset, zero in zip((b, a), offsets, zeros, strict=True):
        # A zero point costs one more pass over the other operand.
        reuse = terms * dot.output.size // other.size
        if (offset or zero) and not other.is_constant and other.size >= _LARGE and reuse < _THIN:
            return Decline(
                "with so few rows, correcting for the zero point costs more than it saves"
            )
    return "int8"
