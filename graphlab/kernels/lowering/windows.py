"""Convolutions and pooling, as reductions over windows of a padded operand."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Index, identity, point
from graphlab.kernels.lowering.elementwise import cast
from graphlab.kernels.lowering.nonfinite_weights import (
    spoil_features,
    unless_finite,
    xla_skips_zeros,
)
from graphlab.kernels.lowering.products import has_plain_precision, less_the_offset, product
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import Lowering, is_real, lowers
from graphlab.kernels.lowering.tensors import (
    Element,
    Tensor,
    choose,
    constant,
    filled,
    flattened,
    interleaved,
    scalar_types,
)
from graphlab.kernels.lowering.views import padded, window
from graphlab.kernels.lowering.words import words_for
from graphlab.kernels.lowering.writer import Writer, stores

_MOST_SELECTED_TAPS = 32


class _Phases(NamedTuple):
    """Outputs between two elements of a dilated operand that have equally many taps."""

    first: int
    width: int
    taps: int


class _Dimension(NamedTuple):
    """A spatial dimension of a convolution.

    The holes of a dilated operand are never multiplied. Its outputs are computed in `blocks` of
    `spread` phases, of which the first `skipped` outputs are dropped. Phase p of block q reads the
    operand from q on, with every `spread`-th tap of the kernel from `spread - 1 - p`.
    """

    spread: int
    stride: int
    dilation: int
    taps: int
    blocks: int
    skipped: int
    padding: tuple[int, int, int]

    @staticmethod
    def of(
        size: int, taps: int, outputs: int, stride: int, low: int, spread: int, dilation: int
    ) -> "_Dimension":
        skipped = -(low + 1) % spread
        blocks, before = -(-(outputs + skipped) // spread), (low + 1 + skipped) // spread - 1
        reach = (blocks - 1) * stride + (-(-taps // spread) - 1) * dilation + 1
        return _Dimension(
            spread, stride, dilation, taps, blocks, skipped, (before, reach - before - size, 0)
        )

    def phases(self) -> list[_Phases]:
        taps, longer = divmod(self.taps, self.spread)
        shorter = self.spread - longer
        return [
            p for p in (_Phases(0, shorter, taps), _Phases(shorter, longer, taps + 1)) if p.width
        ]


def _is_plain_convolution(node: Node) -> bool:
    steps = zip(
        *(node.params[name] for name in ("lhs_dilation", "window_strides", "rhs_dilation")),
        strict=True,
    )
    simple = all(spread == 1 or stride == dilation == 1 for spread, stride, dilation in steps)
    return simple and has_plain_precision(node) and all(v.size for v in (*node.inputs, node.output))


@lowers("conv_general_dilated", when=_is_plain_convolution)
def _convolve(writer: Lowering, node: Node, x: Tensor, kernel: Tensor) -> Tensor:
    params, shape, dtype = node.params, node.output.shape, node.output.dtype
    x_dims, kernel_dims, out_dims = params["dimension_numbers"]
    dims = [
        _Dimension.of(x.shape[a], kernel.shape[b], shape[c], *map(int, (stride, low, *spreads)))
        for a, b, c, stride, (low, _), *spreads in zip(
            x_dims[2:], kernel_dims[2:], out_dims[2:], params["window_strides"], params["padding"],
            params["lhs_dilation"], params["rhs_dilation"], strict=True,
        )
    ]  # fmt: skip
    padding = interleaved([], x_dims, [(0, 0, 0), (0, 0, 0), *(dim.padding for dim in dims)])
    spatial_sizes = [x.shape[dim] for dim in x_dims[2:]]
    by_feature, by_batch = params["feature_group_count"], params["batch_group_count"]
    groups, zero, words = by_feature * by_batch, constant(0, node.inputs[0].dtype), None
    signed = kernel = writer.shared(kernel)
    if groups == 1 and kernel.shape[kernel_dims[1]] > 1 and all(d.spread == 1 for d in dims):
        terms = math.prod(kernel.shape) // shape[out_dims[1]]
        words = words_for(writer, node, (x, kernel), terms)
    if words:
        words = words._replace(unsigned=0) if words.shifted else words
        x, zero = words.packed(writer, x, node.inputs[0].dtype, x_dims[1], 0), words.zero(0)
        kernel = writer.shared(
            words.packed(writer, kernel, node.inputs[1].dtype, kernel_dims[1], 1)
        )
    x = writer.shared(padded(writer, x, zero, padding))
    batch, depth = shape[out_dims[0]], kernel.shape[kernel_dims[1]]
    width = shape[out_dims[1]] // groups

    def paired(pairs: Sequence[tuple[object, object]]) -> tuple:  # type: ignore[type-arg]
        """Each dimension of the result is two: (batch, 1), (group, feature) or (block, phase)."""
        return tuple(itertools.chain(*interleaved([], out_dims, pairs)))

    whole = interleaved([], out_dims, [batch, groups * width, *(d.blocks * d.spread for d in dims)])
    result = writer.new(whole, scalar_types(dtype))

    def compute(phases: Sequence[_Phases], skipping: bool) -> None:
        def split(at: Index) -> tuple[Expr, Expr, Expr, list[tuple[_Dimension, Expr, Expr]]]:
            (n, _), (group, feature), *spatial = (at[2 * d : 2 * d + 2] for d in out_dims)
            return (
                n,
                group,
                feature,
                [
                    (d, q, p + own.first)
                    for d, own, (q, p) in zip(dims, phases, spatial, strict=True)
                ],
            )

        def term(at: Index, over: Index) -> Element:
            (n, group, feature, spatial), (*taps, channel) = split(at), over
            reads = [
                q * d.stride + t * d.dilation for (d, q, _), t in zip(spatial, taps, strict=True)
            ]
            weights = [
                t * d.spread + (d.spread - 1 - p)
                for (d, _, p), t in zip(spatial, taps, strict=True)
            ]
            source = (n + group * batch, channel) if by_batch > 1 else (n, group * depth + channel)
            left = x.read(interleaved([], x_dims, [*source, *reads]))
            right = kernel.read(
                interleaved([], kernel_dims, [group * width + feature, channel, *weights])
            )
            total = product(left, right, dtype, words)
            for d, i, size in zip(dims, reads, spatial_sizes, strict=True) if skipping else ():
                inside = (i >= d.padding[0]) & (i < d.padding[0] + size)
                total = choose(inside, total, constant(0, dtype))
            return total

        sizes = paired(
            [
                (batch, 1),
                (groups, width),
                *((d.blocks, p.width) for d, p in zip(dims, phases, strict=True)),
            ]
        )
        sums = reduction(writer, "add", sizes, (*(p.taps for p in phases), depth), term, dtype)
        n, group, feature, spatial = split(at := point(sizes))
        to = [n, group * width + feature, *(q * d.spread + p for d, q, p in spatial)]
        changes = stores(result, interleaved([], out_dims, to), sums.read(at))
        writer.update(at, changes) if skipping else writer.define_all(at, changes)

    every = list(itertools.product(*(dim.phases() for dim in dims)))
    for phases in every:
        compute(phases, skipping=False)
    known = signed.known is not None and np.isfinite(signed.known).all()
    if jnp.issubdtype(dtype, jnp.inexact) and not known:
        if not xla_skips_zeros(node):
            if any(dim.spread > 1 for dim in dims):
                with unless_finite(writer, kernel):
                    spoil_features(writer, node, result, kernel)
        elif not words and any(max(dim.padding) > 0 for dim in dims):
            with unless_finite(writer, min(kernel, result, key=lambda t: math.prod(t.shape))):
                for phases in every:
                    compute(phases, skipping=True)
    if words and words.shifted:
        return less_the_offset(
            writer, result, signed, kernel_dims[1:], lambda at: [at[out_dims[1]]]
        )
    skipped = interleaved([], out_dims, [0, 0, *(dim.skipped for dim in dims)])
    return result if whole == shape else window(result, shape, skipped)


def _windows(writer: Writer, node: Node, x: Tensor, fill: Expr) -> Tensor:
    """The padded operand, indexed by an output and then by a tap."""
    params, rank = node.params, len(x.shape)
    x = padded(writer, x, fill, [(low, high, 0) for low, high in params["padding"]])
    strides, dilations = params["window_strides"], params.get("window_dilation", [1] * rank)
    if any(
        size > stride for size, stride in zip(params["window_dimensions"], strides, strict=True)
    ):
        x = writer.shared(x)
    steps = list(zip(map(int, strides), map(int, dilations), strict=True))
    return x.view(
        (),
        lambda at: [at[d] * stride + at[rank + d] * gap for d, (stride, gap) in enumerate(steps)],
    )


def _is_plain_pool(node: Node) -> bool:
    return (
        is_real(node) and set(node.params.get("base_dilation", ())) <= {1} and node.output.size > 0
    )


@lowers("reduce_window_sum reduce_window_max reduce_window_min", when=_is_plain_pool)
def _pool(writer: Writer, node: Node, x: Tensor) -> Tensor:
    kind, dtype = node.op[-3:].replace("sum", "add"), node.output.dtype
    taps = _windows(writer, node, x, identity(kind, *scalar_types(dtype)))
    extents = tuple(node.params["window_dimensions"])
    return reduction(
        writer, kind, node.output.shape, extents, lambda at, over: taps.read((*at, *over)), dtype
    )


def _is_small_selection(node: Node) -> bool:
    few = math.prod(node.params["window_dimensions"]) <= _MOST_SELECTED_TAPS
    return few and _is_plain_pool(node) and node.params["select_prim"].name in ("ge", "le")


@lowers("select_and_scatter_add", when=_is_small_selection)
def _unpool(writer: Writer, node: Node, source: Tensor, x: Tensor) -> Tensor:
    """The gradient of max pooling. The first of a window's equal elements is chosen."""
    params, (dtype,) = node.params, scalar_types(node.output.dtype)
    largest, extents = params["select_prim"].name == "ge", tuple(params["window_dimensions"])
    taps = _windows(writer, node, x, identity("max" if largest else "min", dtype))
    offsets = [tuple(map(ex.const, offset)) for offset in np.ndindex(*extents)]

    def chosen(at: Index) -> Expr:
        best, number = taps.read((*at, *offsets[0])), ex.const(0)
        for count, offset in enumerate(offsets[1:], 1):
            element = taps.read((*at, *offset))
            stays = best >= element if largest else best <= element
            best, number = ex.select(stays, best, element), ex.select(stays, number, count)
        return number

    numbers, source = writer.compute(source.shape, chosen), writer.shared(source)
    lows = [int(low) for low, _ in params["padding"]]
    total = writer.copy(
        filled(
            [n + sum(pad) for n, pad in zip(x.shape, params["padding"], strict=True)],
            ex.const(0, dtype),
        )
    )
    pairs = point([n for pair in zip(source.shape, extents, strict=True) for n in pair])
    at, tap = pairs[::2], pairs[1::2]
    share = ex.select(ex.equal(numbers.read(at), flattened(tap, extents)), source.read(at), 0)
    to = [
        i * int(stride) + t for i, stride, t in zip(at, params["window_strides"], tap, strict=True)
    ]
    writer.update(pairs, stores(total, to, share, "add"), ordered=True)
    result = total if total.shape == x.shape else window(total, x.shape, lows)
    return (
        result if dtype == node.output.dtype else result.map(lambda y: cast(y, node.output.dtype))
    )
