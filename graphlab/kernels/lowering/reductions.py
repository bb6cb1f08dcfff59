"""Reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from graphlab.graph import Node
from graphlab.kernels.functions import special
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, F32, F64, I32, Expr
from graphlab.kernels.ir.program import Index, identity, loop_axes, point, reduce
from graphlab.kernels.lowering.elementwise import cast
from graphlab.kernels.lowering.table import is_real, lowers
from graphlab.kernels.lowering.tensors import (
    Element,
    Shape,
    Tensor,
    filled,
    interleaved,
    parts,
    scalar_types,
    whole,
    without,
)
from graphlab.kernels.lowering.views import row
from graphlab.kernels.lowering.writer import Writer, stores

_KINDS = {"sum": "add", "prod": "mul"}
_OF_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_LONGEST_NARROW_TOTAL = 32
_MOST_FACTORS_IN_ANY_ORDER = 8
"""So many float32 numbers cannot leave the range of float64."""


def reduction(
    writer: Writer,
    kind: str,
    shape: Shape,
    extents: Shape,
    term: Callable[[Index, Index], Element],
    dtype: Any,
) -> Tensor:
    """The array whose element `at` combines `term(at, over)` for all `over` within `extents`."""
    over = point(extents, "r")
    axes, types = loop_axes(over), scalar_types(dtype)
    kind = _OF_BOOLS.get(kind, kind) if dtype == BOOL else kind
    if not math.prod(extents):
        return filled(shape, whole([identity(kind, part) for part in types]))

    def read(at: Index) -> Element:
        terms = parts(term(at, over))
        total = whole([reduce(kind, x, axes) for x in terms])
        return cast(total, dtype) if dtype == jnp.bfloat16 else total

    return writer.compute(shape, read, over) if axes else Tensor(shape, read, 1)


def reduced(writer: Writer, kind: str, x: Tensor, dims: Shape, dtype: Any) -> Tensor:
    """`x` with the dimensions `dims` reduced away."""
    shape, extents = without(x.shape, dims), tuple(x.shape[dim] for dim in dims)
    return reduction(
        writer, kind, shape, extents, lambda at, over: x.read(interleaved(at, dims, over)), dtype
    )


def _product(writer: Writer, x: Tensor, dims: Shape, dtype: Any) -> Tensor:
    """Floats are multiplied in order, and in float64.

    A lane that took every other factor could overflow although no run of adjacent ones does.
    """
    x = x.map(lambda factor: ex.convert(factor, F64))
    if math.prod(x.shape[dim] for dim in dims) <= (
        2 if dtype == F64 else _MOST_FACTORS_IN_ANY_ORDER
    ):
        return reduced(writer, "mul", x, dims, F64).map(lambda total: cast(total, dtype))
    for dim in reversed(dims):
        at, step = point(shape := without(x.shape, [dim])), ex.axis("r0", x.shape[dim])
        factor = x.read(interleaved(at, [dim], [step]))
        total = reduce("mul", factor, (step,), ex.const(step.extent))
        x = writer.new(shape, [F64])
        writer.update(at, stores(x, at, total), reduced=(step,))
    return x.map(lambda total: cast(total, dtype))


@lowers(
    "reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor",
    when=lambda node: is_real(node) or node.op == "reduce_sum",
)
def _reduce(writer: Writer, node: Node, x: Tensor) -> Tensor:
    kind = node.op.removeprefix("reduce_")
    dims = tuple(sorted(map(int, node.params["axes"])))
    if kind == "prod" and jnp.issubdtype(node.output.dtype, jnp.floating):
        return _product(writer, x, dims, node.output.dtype)
    return reduced(writer, _KINDS.get(kind, kind), x, dims, node.output.dtype)


@lowers("argmax argmin", when=is_real)
def _search(writer: Writer, node: Node, x: Tensor) -> Tensor:
    """The first place that holds the extreme, or a NaN."""
    x, dims = writer.shared(x), (int(node.params["axes"][0]),)
    best = writer.shared(reduced(writer, node.op[3:], x, dims, node.inputs[0].dtype))

    def place(at: Index) -> Expr:
        element = x.read(at)
        found = ex.equal(element, best.read(without(at, dims))) | ex.is_nan(element)
        return ex.select(found, at[dims[0]], x.shape[dims[0]] - 1)

    first = reduced(writer, "min", Tensor(x.shape, place), dims, I32)
    return first.map(lambda at: ex.convert(at, node.output.dtype))


_RUNNING: dict[str, tuple[str, Callable[[Expr, Expr], Expr]]] = {
    "cumsum": ("add", lambda x, y: x + y),
    "cumprod": ("mul", lambda x, y: x * y),
    "cummax": ("max", ex.maximum),
    "cummin": ("min", ex.minimum),
    "cumlogsumexp": ("max", special.log_add_exp),
}


@lowers(" ".join(_RUNNING), when=lambda node: is_real(node) and node.output.dtype != BOOL)
def _running_total(writer: Writer, node: Node, x: Tensor) -> Tensor:
    """A long float32 total is kept in float64, to be as accurate as XLA's tree of partial ones."""
    dim = node.params["axis"]
    (dtype,) = scalar_types(node.output.dtype)
    (kind, combine) = _RUNNING[node.op]
    length, x = x.shape[dim], writer.shared(x)
    rounds = node.op not in ("cummax", "cummin") and length > _LONGEST_NARROW_TOTAL
    wide = F64 if dtype == F32 and rounds else dtype
    result = writer.new(x.shape, [dtype])
    total = writer.copy(filled(without(x.shape, [dim]), identity(kind, wide)))
    with writer.loop(length) as step:
        step, at = length - 1 - step if node.params["reverse"] else step, point(total.shape)
        value = combine(total.read(at), ex.convert(row(x, dim, step).read(at), wide))
        narrow = cast(ex.convert(value, dtype), node.output.dtype)
        writer.update(
            at, [*stores(total, at, value), *stores(result, interleaved(at, [dim], [step]), narrow)]
        )
    return result
