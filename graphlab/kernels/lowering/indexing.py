"""Reading and writing at computed places. Starts are clamped, or dropped, as JAX specifies."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, I32, Expr
from graphlab.kernels.ir.program import Index, point
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import is_real, lowers
from graphlab.kernels.lowering.tensors import (
    Element,
    Shape,
    Tensor,
    choose,
    constant,
    filled,
    interleaved,
    is_key,
    put,
    without,
)
from graphlab.kernels.lowering.views import window
from graphlab.kernels.lowering.writer import Writer, stores

_MANY_UPDATES = 2**12
_MODE = lax.GatherScatterMode
_COMBINERS = {"scatter": None, "scatter-add": "add", "scatter-sub": "sub", "scatter-mul": "mul",
              "scatter-min": "min", "scatter-max": "max"}  # fmt: skip


def clamped_start(given: Expr, last: int) -> tuple[Expr, Expr]:
    """An index of any integer type clamped to at most `last`, and whether it was in range."""
    if given.dtype.itemsize < 4:
        given = ex.convert(given, I32)
    return ex.convert(ex.clamp(given, 0, last), I32), (given >= 0) & (given <= last)


def _scalar_starts(
    writer: Writer, whole: Shape, part: Shape, starts: Sequence[Tensor]
) -> list[Expr]:
    given = [writer.shared(start).read(()) for start in starts]
    return [clamped_start(i, n - size)[0] for i, n, size in zip(given, whole, part, strict=True)]


@lowers("dynamic_slice")
def _dynamic_slice(writer: Writer, node: Node, x: Tensor, *starts: Tensor) -> Tensor:
    shape = node.output.shape
    return window(x, shape, _scalar_starts(writer, x.shape, shape, starts))


@lowers("dynamic_update_slice")
def _dynamic_update(writer: Writer, node: Node, x: Tensor, new: Tensor, *starts: Tensor) -> Tensor:
    origin, at = _scalar_starts(writer, x.shape, new.shape, starts), point(new.shape)
    new = _detached(writer, new)
    result = writer.copy(x)
    writer.update(
        at, stores(result, [i + start for i, start in zip(at, origin, strict=True)], new.read(at))
    )
    return result


def _detached(writer: Writer, new: Tensor) -> Tensor:
    """An update that avoids reading the old array, so that it can be changed in place."""
    return writer.stored(new) if new.depth or len(new.shape) else new


def _place(
    whole: Shape,
    sizes: Shape,
    offsets: Index,
    indices: Tensor,
    batch: Index,
    indexed: Sequence[int],
    paired: Sequence[tuple[int, int]],
) -> tuple[list[Expr], Expr]:
    """Where an element of a window lies, and whether all of the window is inside the array.

    The row `batch` of `indices` has the starts of the `indexed` dimensions. Each pair in `paired`
    is a dimension of the array, and the one of `batch` that runs along with it.
    """
    index, inside = list(offsets), ex.const(True, BOOL)
    for column, dim in enumerate(indexed):
        start, fits = clamped_start(
            indices.read((*batch, ex.const(column))), whole[dim] - sizes[dim]
        )
        index[dim], inside = index[dim] + start, inside & fits
    for dim, source in paired:
        index[dim] = batch[source]
    return index, inside


def _has_known_mode(node: Node) -> bool:
    fills_keys = (
        node.op == "gather"
        and is_key(node.output.dtype)
        and node.params["mode"] == _MODE.FILL_OR_DROP
    )
    known = node.params["mode"] in (_MODE.CLIP, _MODE.FILL_OR_DROP, _MODE.PROMISE_IN_BOUNDS)
    return known and not fills_keys and node.inputs[0].size > 0


@lowers("gather", when=_has_known_mode)
def _gather(writer: Writer, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    numbers, sizes = node.params["dimension_numbers"], node.params["slice_sizes"]
    x = writer.shared(x)
    indices = (
        writer.shared(indices)
        if math.prod(sizes) > 1 or len(numbers.start_index_map) > 1
        else indices
    )
    absent = sorted((*numbers.collapsed_slice_dims, *numbers.operand_batching_dims))
    paired = list(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )

    def read(at: Index) -> Element:
        offsets = interleaved(
            [at[d] for d in numbers.offset_dims], absent, [ex.const(0)] * len(absent)
        )
        batch = without(at, numbers.offset_dims)
        index, inside = _place(
            x.shape, sizes, offsets, indices, batch, numbers.start_index_map, paired
        )
        element = x.read(tuple(index))
        if node.params["mode"] != _MODE.FILL_OR_DROP:
            return element
        fill = jnp.dtype(node.output.dtype).type(node.params["fill_value"])
        return choose(inside, element, constant(fill, node.output.dtype))

    return Tensor(node.output.shape, read, 1 + indices.depth)


def _is_plain_scatter(node: Node) -> bool:
    if node.op == "scatter":
        return _has_known_mode(node) and node.params["update_jaxpr"] is None
    linear = is_real(node) or node.op in ("scatter-add", "scatter-sub")
    return _has_known_mode(node) and linear and node.output.dtype not in (BOOL, jnp.bfloat16)


@lowers(" ".join(_COMBINERS), when=_is_plain_scatter)
def _scatter(writer: Writer, node: Node, x: Tensor, indices: Tensor, new: Tensor) -> Tensor:
    """The windows are written one after another, so the last of equal indices wins, as in XLA."""
    numbers = node.params["dimension_numbers"]
    dims = numbers.update_window_dims
    absent = sorted((*numbers.inserted_window_dims, *numbers.operand_batching_dims))
    paired = list(
        zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    extents, rows = [new.shape[dim] for dim in dims], indices.shape[:-1]
    shares = _shares(node, rows) if not paired else 1
    share, *at = every = point(
        (shares, *(put(rows, 0, rows[0] // shares) if rows else ()), *extents)
    )
    batch, within = at[: len(rows)], at[len(rows) :]
    batch[:1] = [i + share * (rows[0] // shares) for i in batch[:1]]
    indices = writer.shared(indices)
    if math.prod(new.shape) < math.prod(x.shape):
        new = _detached(writer, new)
    sizes = interleaved(extents, absent, [1] * len(absent))
    offsets = interleaved(within, absent, [ex.const(0)] * len(absent))
    index, inside = _place(
        x.shape, sizes, offsets, indices, tuple(batch), numbers.scatter_dims_to_operand_dims, paired
    )
    mask = None if node.params["mode"] == _MODE.CLIP or inside.low else inside
    element, combine = new.read(interleaved(batch, dims, within)), _COMBINERS[node.op]
    if shares == 1:
        result = writer.copy(x)
        writer.update(every, stores(result, index, element, combine, mask), ordered=True)
        return result
    dtype = node.output.dtype
    totals = writer.copy(filled((shares, *x.shape), constant(0, dtype)))
    writer.update(every, stores(totals, (share, *index), element, combine, mask), ordered=True)
    total = reduction(
        writer, "add", x.shape, (shares,), lambda at, over: totals.read((*over, *at)), dtype
    )
    return Tensor(x.shape, lambda at: x.read(at) + total.read(at), 1 + x.depth)


def _shares(node: Node, rows: Shape) -> int:
    """Many updates to a small array are summed in several copies of it, which threads can share."""
    updates, size = node.inputs[2].size, node.output.size
    if node.op != "scatter-add" or not rows or not is_real(node) or updates < _MANY_UPDATES:
        return 1
    return next((n for n in (8, 4, 6, 2, 5, 3) if not rows[0] % n and n * size <= updates), 1)
