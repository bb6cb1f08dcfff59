"""Primitives that move elements: most are only another way to index their operand."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Buffer, Index, point
from graphlab.kernels.lowering.elementwise import cast
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import (
    Element,
    Shape,
    Tensor,
    choose,
    constant,
    filled,
    flattened,
    held_in,
    interleaved,
    is_key,
    parts,
    put,
    scalar_types,
    without,
)
from graphlab.kernels.lowering.writer import Writer, stores

_THIN, _LONG_ROW = 4, 32


@lowers("iota")
def _iota(writer: Writer, node: Node) -> Tensor:
    dim, dtype = node.params["dimension"], node.output.dtype
    return Tensor(node.output.shape, lambda at: cast(at[dim], dtype))


@lowers("empty empty2", when=lambda node: not is_key(node.output.dtype))
def _empty(writer: Writer, node: Node) -> Tensor:
    return filled(node.output.shape, constant(0, node.output.dtype))


@lowers("broadcast_in_dim")
def _broadcast(writer: Writer, node: Node, x: Tensor) -> Tensor:
    if node.output.size > node.inputs[0].size:
        x = writer.shared(x)
    zero, dims = ex.const(0), list(zip(node.params["broadcast_dimensions"], x.shape, strict=True))
    return x.view(node.output.shape, lambda at: [zero if n == 1 else at[d] for d, n in dims])


def transposed(x: Tensor, permutation: Sequence[int]) -> Tensor:
    places = np.argsort(permutation)
    return x.view([x.shape[d] for d in permutation], lambda at: [at[d] for d in places])


@lowers("transpose")
def _transpose(writer: Writer, node: Node, x: Tensor) -> Tensor:
    return transposed(x, node.params["permutation"])


@lowers("rev")
def _reverse(writer: Writer, node: Node, x: Tensor) -> Tensor:
    dims, shape = node.params["dimensions"], x.shape
    return x.view(
        shape, lambda at: [shape[d] - 1 - i if d in dims else i for d, i in enumerate(at)]
    )


def window(
    x: Tensor, shape: Shape, starts: Sequence[Expr | int], steps: Sequence[int] | None = None
) -> Tensor:
    moves = list(zip(starts, steps or [1] * len(shape), strict=True))
    return x.view(
        shape,
        lambda at: [i * int(step) + start for i, (start, step) in zip(at, moves, strict=True)],
    )


@lowers("slice")
def _slice(writer: Writer, node: Node, x: Tensor) -> Tensor:
    return window(x, node.output.shape, node.params["start_indices"], node.params["strides"])


@lowers("split")
def _split(writer: Writer, node: Node, x: Tensor) -> list[Tensor]:
    starts = itertools.accumulate(node.params["sizes"], initial=0)
    x, origin = writer.shared(x), [0] * len(x.shape)
    pieces = zip(node.outputs, starts, strict=False)
    return [window(x, y.shape, put(origin, node.params["axis"], start)) for y, start in pieces]


def row(x: Tensor, dim: int, number: Expr) -> Tensor:
    return x.view(without(x.shape, [dim]), lambda at: interleaved(at, [dim], [number]))


@lowers("unstack")
def _unstack(writer: Writer, node: Node, x: Tensor) -> list[Tensor]:
    x, dim = writer.shared(x), node.params["axis"]
    return [row(x, dim, ex.const(number)) for number in range(x.shape[dim])]


def _runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements, less those of size 1."""
    left, right = ([dim for dim, n in enumerate(shape) if n != 1] for shape in (old, new))
    while left:
        before, after = [left.pop(0)], [right.pop(0)]
        while gap := math.prod(old[d] for d in before) - math.prod(new[d] for d in after):
            after.append(right.pop(0)) if gap > 0 else before.append(left.pop(0))
        yield before, after


def _split_into(x: Tensor, shape: Shape) -> Tensor:
    runs = list(_runs(x.shape, shape))

    def source(at: Index) -> list[Expr]:
        index = [ex.const(0)] * len(x.shape)
        for (dim,), after in runs:
            index[dim] = flattened([at[d] for d in after], [shape[d] for d in after])
        return index

    return x.view(shape, source)


def reshaped(writer: Writer, x: Tensor, shape: Shape) -> Tensor:
    """Splitting a dimension is a view. Merging some is a store, so that no index needs division."""
    if x.shape == shape or not math.prod(shape):
        return x if x.shape == shape else filled(shape, x.read(point(x.shape)))
    if x.buffers and all(b.operand is not None for b in x.buffers):
        return held_in([Buffer(shape, b.dtype, b.operand) for b in x.buffers])
    runs = [before for before, _ in _runs(x.shape, shape)]
    if any(len(run) > 1 for run in runs):
        at, sizes = point(x.shape), [[x.shape[dim] for dim in run] for run in runs]
        element = x.read(at)
        merged = tuple(map(math.prod, sizes))
        if not any(part.axes.intersection(at) for part in parts(element)) and not x.depth:
            return filled(shape, element)
        to = tuple(flattened([at[d] for d in run], n) for run, n in zip(runs, sizes, strict=True))
        x = writer.new(merged, [part.dtype for part in parts(element)])
        writer.define(at, x, to, element)
    return x if x.shape == shape else _split_into(x, shape)


@lowers("reshape squeeze")
def _reshape(writer: Writer, node: Node, x: Tensor) -> Tensor:
    if node.op == "reshape" and node.params["dimensions"] is not None:
        x = transposed(x, node.params["dimensions"])
    return reshaped(writer, x, node.output.shape)


@lowers("tile")
def _tile(writer: Writer, node: Node, x: Tensor) -> Tensor:
    pairs = [n for pair in zip(node.params["reps"], x.shape, strict=True) for n in pair]
    return reshaped(writer, writer.shared(x).view(pairs, lambda at: at[1::2]), node.output.shape)


def _place(writer: Writer, target: Tensor, piece: Tensor, starts: Sequence[int]) -> None:
    at = point(piece.shape)
    writer.define(at, target, tuple(i + n for i, n in zip(at, starts, strict=True)), piece.read(at))


def _has_long_rows(node: Node, changed: Sequence[int]) -> bool:
    """Whether rows that fill vectors stay whole, so that choosing a row's source costs little."""
    return node.output.ndim - 1 not in changed and node.output.shape[-1] >= _LONG_ROW


def _overlaid(below: Tensor, starts: Sequence[int], above: Tensor, shape: Shape) -> Tensor:
    """`above` from `starts` on, and `below` elsewhere. Both are read, at the nearest place."""

    def nearest(x: Tensor, at: Sequence[Expr]) -> Element:
        return x.read(tuple(ex.clamp(i, 0, n - 1) for i, n in zip(at, x.shape, strict=True)))

    def read(at: Index) -> Element:
        inner = [i - start for i, start in zip(at, starts, strict=True)]
        tests = [(i >= 0) & (i < n) for i, n in zip(inner, above.shape, strict=True)]
        return choose(
            functools.reduce(operator.and_, tests), nearest(above, inner), nearest(below, at)
        )

    return Tensor(shape, read, 1)


@lowers("concatenate stack")
def _concatenate(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    """Each piece is computed into its place. An index that picks a thin one reads that instead."""
    dim = node.params["axis" if node.op == "stack" else "dimension"]
    if node.op == "concatenate" and len(operands) == 2 and _has_long_rows(node, [dim]):
        first, second = operands
        if not (first.depth or second.depth) and first.shape[dim] and second.shape[dim]:
            return _overlaid(
                first, put([0] * len(first.shape), dim, first.shape[dim]), second, node.output.shape
            )
    target = writer.new(node.output.shape, scalar_types(node.output.dtype))
    thin: dict[int, tuple[Tensor, int]] = {}
    start = 0
    for piece in operands:
        if node.op == "stack":
            piece = _split_into(piece, put(target.shape, dim, 1))
        if piece.shape[dim] <= _THIN:
            piece = writer.shared(piece)
            thin.update((start + k, (piece, k)) for k in range(piece.shape[dim]))
        _place(writer, target, piece, put([0] * len(target.shape), dim, start))
        start += piece.shape[dim]

    def read(at: Index) -> Element:
        if at[dim].op == "const" and at[dim].attr in thin:
            piece, k = thin[at[dim].attr]
            return piece.read(put(at, dim, ex.const(k)))
        return target.read(at)

    return Tensor(target.shape, read, 0, target.buffers)


def padded(writer: Writer, x: Tensor, fill: Element, config: Sequence[Sequence[int]]) -> Tensor:
    """`lax.pad`: `config` has the padding before, after and between the elements of each axis."""
    shape, kept, skipped, starts, steps = [], [], [], [], []
    for size, (low, high, between) in zip(x.shape, config, strict=True):
        step = int(between) + 1
        length = int(low + high) + max(0, (size - 1) * step + 1)
        first, end = max(0, -(low // step)), min(size, -((low - length) // step))
        shape.append(length)
        kept.append(max(0, int(end - first)))
        skipped.append(int(first))
        starts.append(int(low + first * step))
        steps.append(step)
    if not math.prod(kept):
        return filled(shape, fill)
    x = x if tuple(kept) == x.shape else window(x, tuple(kept), skipped)
    if x.shape == tuple(shape):
        return x
    at = point(x.shape)
    to = tuple(i * step + start for i, step, start in zip(at, steps, starts, strict=True))
    if max(steps) > 1:
        target = writer.copy(filled(shape, fill))
        writer.update(at, stores(target, to, x.read(at)))
        return target
    target = writer.new(shape, [part.dtype for part in parts(fill)])
    is_constant = all(part.op == "const" for part in parts(fill))
    for dim, (start, size) in enumerate(zip(starts, kept, strict=True)):
        for begin, end in (0, start), (start + size, shape[dim]):
            border = filled((*kept[:dim], end - begin, *shape[dim + 1 :]), fill)
            with writer.outside_loops() if is_constant else contextlib.nullcontext():
                _place(
                    writer, target, border, (*starts[:dim], begin, *[0] * (len(shape) - dim - 1))
                )
    writer.define(at, target, to, x.read(at))
    return target


@lowers("pad")
def _pad(writer: Writer, node: Node, x: Tensor, fill: Tensor) -> Tensor:
    element = writer.shared(fill).read(())
    config = node.params["padding_config"]
    shape = node.output.shape
    changed = [dim for dim, amounts in enumerate(config) if any(amounts)]
    if (
        changed
        and node.inputs[0].size
        and _has_long_rows(node, changed)
        and not any(between for *_, between in config)
    ):
        if not x.depth or 2 * node.inputs[0].size < node.output.size:
            return _overlaid(
                filled(shape, element), [int(low) for low, *_ in config], writer.shared(x), shape
            )
    return padded(writer, x, element, config)
