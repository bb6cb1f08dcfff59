"""Stable sorts: a sorting network across many short rows, and a radix sort for long ones."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, I32, Expr
from graphlab.kernels.ir.program import Buffer, Index, load, point
from graphlab.kernels.lowering.elementwise import in_total_order
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import (
    Tensor,
    filled,
    interleaved,
    put,
    scalar_types,
    without,
)
from graphlab.kernels.lowering.writer import Writer, stores

_SHORT, _SHORT_IF_MANY, _MANY = 32, 512, 8


def _as_key(x: Expr) -> Expr:
    """A signed integer in JAX's order, where zeros are equal and every NaN comes last."""
    if x.dtype.kind == "f":
        return in_total_order(ex.select(ex.equal(x, 0), 0, ex.select(ex.is_nan(x), math.nan, x)))
    if x.dtype.itemsize < 4:
        return ex.convert(x, I32)
    signed = ex.convert(x, ex.integer_type(x.dtype))
    return signed if x.dtype.kind == "i" else signed ^ ex.limits(signed.dtype)[0]


@functools.cache
def _network(length: int) -> np.ndarray:  # type: ignore[type-arg]
    """The pairs that Batcher's odd-even merge sort compares."""
    powers = [2**k for k in range((length - 1).bit_length())]
    pairs = [
        (i, i + gap)
        for run in powers
        for gap in (gap for gap in reversed(powers) if gap <= run)
        for start in range(gap % run, length - gap, 2 * gap)
        for i in range(start, min(start + gap, length - gap))
        if i // (2 * run) == (i + gap) // (2 * run)
    ]
    return np.array(pairs, np.int16)


def _by_network(writer: Writer, keys: Sequence[Tensor], order: Tensor, dim: int) -> Tensor:
    """Each element's first position is its last key, which makes the sort stable."""
    arrays = [writer.copy(x) for x in (*keys, order)]
    pairs, rows = _network(order.shape[dim]), point(without(order.shape, [dim]))
    table = Buffer(pairs.shape, pairs.dtype, data=pairs)
    with writer.loop(len(pairs)) as step:
        low, high = (
            interleaved(rows, [dim], [ex.convert(load(table, (step, ex.const(k))), I32)])
            for k in (0, 1)
        )
        swap = ex.const(False, BOOL)
        for x in reversed(arrays):
            swap = (x.read(high) < x.read(low)) | (ex.equal(x.read(high), x.read(low)) & swap)
        writer.update(
            rows,
            [
                store
                for x in arrays
                for to, other in ((low, high), (high, low))
                for store in stores(x, to, ex.select(swap, x.read(other), x.read(to)))
            ],
        )
    return arrays[-1]


def _by_digit(
    writer: Writer, key: Tensor, order: Tensor, dim: int, shift: int, bits: int
) -> tuple[Tensor, Tensor]:
    """One pass of counting sort, on some bits of an unsigned key."""
    shape, rows = key.shape, point(without(key.shape, [dim]))

    def digit(at: Index) -> Expr:
        return ex.convert((key.read(at) >> shift) & (2**bits - 1), I32)

    starts = writer.copy(filled((*without(shape, [dim]), 2**bits), ex.const(0)))
    with writer.loop(shape[dim]) as i:
        bucket = (*rows, digit(interleaved(rows, [dim], [i])))
        writer.update(rows, stores(starts, bucket, starts.read(bucket) + 1))
    total = writer.copy(filled(without(shape, [dim]), ex.const(0)))
    with writer.loop(2**bits) as d:
        before = total.read(rows)
        writer.update(
            rows,
            [
                *stores(starts, (*rows, d), before),
                *stores(total, rows, before + starts.read((*rows, d))),
            ],
        )
    moved = writer.new(shape, [key.buffers[0].dtype]), writer.new(shape, [I32])
    with writer.loop(shape[dim]) as i:
        at = interleaved(rows, [dim], [i])
        place = starts.read(bucket := (*rows, digit(at)))
        moves = [
            s
            for old, new in zip((key, order), moved, strict=True)
            for s in stores(new, put(at, dim, place), old.read(at))
        ]
        writer.update(rows, [*moves, *stores(starts, bucket, place + 1)])
    return moved


def _permuted(x: Tensor, order: Tensor, dim: int) -> Tensor:
    return Tensor(order.shape, lambda at: x.read(put(at, dim, order.read(at))), 1)


def _unsigned(key: Expr) -> Expr:
    return ex.convert(key ^ ex.limits(key.dtype)[0], ex.integer_type(key.dtype, "u"))


def sorting_order(writer: Writer, keys: Sequence[Tensor], dim: int) -> Tensor:
    """The stable permutation that sorts rows of signed keys, of which the first counts most."""
    shape, length = keys[0].shape, keys[0].shape[dim]
    order = Tensor(shape, lambda at: at[dim])
    if length <= 1 or not math.prod(shape):
        return order
    if length <= (_SHORT_IF_MANY if math.prod(shape) >= _MANY * length else _SHORT):
        return _by_network(writer, keys, order, dim)
    bits = 11 if length >= 2**12 else 8 if length >= 2**7 else 6
    for key in reversed(keys):
        key = writer.stored(_permuted(key, order, dim).map(_unsigned))
        for shift in range(0, 8 * key.buffers[0].dtype.itemsize, bits):
            key, order = _by_digit(writer, key, order, dim, shift, bits)
    return order


def _has_real_keys(node: Node) -> bool:
    return all(
        len(scalar_types(v.dtype)) == 1 for v in node.inputs[: node.params.get("num_keys", 1)]
    )


@lowers("sort", when=_has_real_keys)
def _sort(writer: Writer, node: Node, *operands: Tensor) -> list[Tensor]:
    arrays, dim = [writer.shared(x) for x in operands], node.params["dimension"]
    order = sorting_order(writer, [x.map(_as_key) for x in arrays[: node.params["num_keys"]]], dim)
    return [_permuted(x, order, dim) for x in arrays]


def _is_short_selection(node: Node) -> bool:
    return _has_real_keys(node) and node.inputs[0].shape[node.params.get("axis", -1)] <= 4 * _SHORT


@lowers("top_k", when=_is_short_selection)
def _top_k(writer: Writer, node: Node, x: Tensor) -> list[Tensor]:
    """Unlike `sort`, it puts floats in their total order."""
    x, dim = writer.shared(x), node.params.get("axis", -1) % len(x.shape)
    order = sorting_order(writer, [x.map(lambda element: ~_as_key(in_total_order(element)))], dim)
    head = order.view(node.outputs[0].shape, lambda at: at)
    return [_permuted(x, head, dim), head]
