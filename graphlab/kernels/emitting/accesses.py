"""Loading and storing the lanes of a value, wherever in a buffer they lie."""

from typing import NamedTuple

import numpy as np

from graphlab.kernels.emitting.instructions import Instructions
from graphlab.kernels.emitting.llvm import Function, literal, type_of
from graphlab.kernels.ir.expressions import BOOL, I32, I64, DType

_BYTE = np.dtype("u1")
_WIDEST_SHUFFLE = 4
"""Lanes that are at most this far apart are loaded together, and then picked out."""


class Place(NamedTuple):
    """Lane k is `stride * k` elements from `pointer`, or as far as lane k of `offsets` says."""

    pointer: str
    dtype: DType
    stride: int = 0
    offsets: str | None = None


def memory_type(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


def _lane_pointer(code: Instructions, place: Place, lane: int) -> str:
    distance: str | int = place.stride * lane
    if place.offsets:
        distance = Instructions(code.function, 1, code.level).convert(
            code.lane(place.offsets, I32, lane), I32, I64
        )
    return code.function.offset(
        place.pointer, distance, type_of(memory_type(place.dtype)), code.level
    )


def load(code: Instructions, place: Place) -> str:
    dtype, lanes = memory_type(place.dtype), code.lanes

    def read(pointer: str, count: int) -> str:
        return code.value(f"load {type_of(dtype, count)}, ptr {pointer}, align {dtype.itemsize}")

    if lanes == 1 or (place.stride == 1 and not place.offsets):
        value = read(place.pointer, lanes)
    elif not place.offsets and 0 < abs(place.stride) <= _WIDEST_SHUFFLE:
        span = (lanes - 1) * abs(place.stride)
        first = span * (place.stride < 0)
        run = read(_lane_pointer(code, place, lanes - 1 if first else 0), span + 1)
        picks = [first + place.stride * lane for lane in range(lanes)]
        value = Instructions(code.function, span + 1, code.level).shuffle(run, dtype, picks)
    else:
        value = code.vector(
            [read(_lane_pointer(code, place, lane), 1) for lane in range(lanes)], dtype
        )
    if place.dtype != BOOL:
        return value
    return code.value(f"icmp ne {type_of(dtype, lanes)} {value}, {literal(0, dtype, lanes)}")


def prefetch(function: Function, place: Place) -> None:
    """Ask for the first lane to be brought to the second-level cache. No address can fault."""
    to_read, second_level, as_data = (("i32", number) for number in (0, 2, 1))
    arguments = [("ptr", place.pointer), to_read, second_level, as_data]
    function.call("void", "@llvm.prefetch.p0", arguments, external=True)


def load_transposed(code: Instructions, place: Place) -> list[str]:
    """The values at `place` and at the elements after it, as many as there are lanes."""
    lanes, dtype = code.lanes, place.dtype
    rows = [load(code, Place(_lane_pointer(code, place, lane), dtype, 1)) for lane in range(lanes)]
    block = lanes // 2
    while block:  # Swap the blocks on either side of the diagonal.
        kept = [k + (lanes - block) * bool(k & block) for k in range(lanes)]
        for first in (k for k in range(lanes) if not k & block):
            pair = rows[first], rows[first + block]
            for shift in 0, block:
                rows[first + shift] = code.shuffle(
                    pair[0], dtype, [k + shift for k in kept], pair[1]
                )
        block //= 2
    return rows


def store(
    code: Instructions, place: Place, value: str, combine: str | None, mask: str | None
) -> None:
    """Lanes that are not adjacent are stored one by one, in order, since they may be the same."""
    dtype, lanes = memory_type(place.dtype), code.lanes
    if lanes > 1 and (place.offsets or abs(place.stride) != 1):
        scalar = Instructions(code.function, 1, code.level)
        for lane in range(lanes):
            own = Place(_lane_pointer(code, place, lane), place.dtype)
            store(
                scalar,
                own,
                code.lane(value, place.dtype, lane),
                combine,
                mask and code.lane(mask, BOOL, lane),
            )
        return
    if combine or mask:
        old = load(code, place)
        value = code.operation(combine, place.dtype, old, value) if combine else value
        value = code.select(mask, place.dtype, value, old) if mask else value
    pointer, value = place.pointer, code.convert(value, place.dtype, dtype)
    if lanes > 1 and place.stride < 0:
        pointer = _lane_pointer(code, place, lanes - 1)
        value = code.shuffle(value, dtype, range(lanes)[::-1])
    code.function.do(
        f"store {type_of(dtype, lanes)} {value}, ptr {pointer}, align {dtype.itemsize}", code.level
    )
