"""Sorting, searching and running totals."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node
from graphlab.passes.algebra.labels import is_plain
from graphlab.passes.cpu.blocks import apart
from graphlab.passes.cpu.kernels import LONGEST_LOOP, if_all, is_wide_float, materialised
from graphlab.passes.layouts.elementwise import producers
from graphlab.rewriting import (
    NO_MATCH,
    Decline,
    Match,
    Op,
    Operand,
    alternatives,
    with_derivative_of,
)

_ON_CPU: dict[str, Any] = {"platform": "cpu", "single_device": True}
_MANY = 8192
_LONGEST_RUN = 2048
"""A total taken one term at a time gathers more rounding than XLA's tree of partial totals."""


def _bits(x: Any) -> Any:
    return lax.bitcast_convert_type(x, np.int32)


def _orders_as_bits(x: Any) -> Any:
    """JAX sorts NaN last, and -0 and subnormal numbers as equal to 0; their bits do not."""
    return (lax.abs(x) >= np.finfo(np.float32).tiny) | (_bits(x) == 0)


def _by_float32(sort: Node) -> bool:
    return is_plain(sort) and sort.params["num_keys"] == 1 and sort.inputs[0].dtype == np.float32


def _as_integers(node: Node, x: Any) -> Any:
    def mirrored(bits: Any) -> Any:
        return bits ^ ((bits >> 31) & np.int32(2**31 - 1))

    def by_bits(x: Any) -> Any:
        return lax.bitcast_convert_type(mirrored(node(mirrored(_bits(x)))), np.float32)

    return with_derivative_of(
        node, lambda x: if_all(_orders_as_bits(x), by_bits, node, x), own_value=False
    )(x)


@alternatives(Op("sort", "x", name="node", test=_by_float32), {"integers": _as_integers}, **_ON_CPU)
def integer_sort(node: Node) -> str | Decline:
    """Floats are sorted by their bits, which XLA compares without a call. Exact."""
    return "integers" if node.output.size >= _MANY else NO_MATCH


def _head_length(sort: Node, reader: Node) -> int | None:
    """How far along the sorted axis a node reads."""
    return (
        reader.params["limit_indices"][sort.params["dimension"]] if reader.op == "slice" else None
    )


def _reads_head(cut: Node, match: Match) -> Any:
    graph = match.graph
    sort = graph.producer(cut.inputs[0])
    if sort is None or sort.op != "sort" or len(sort.inputs) > 2 or not _by_float32(sort):
        return NO_MATCH
    x, axis = sort.inputs[0], sort.params["dimension"]
    for counter in map(graph.producer, sort.inputs[1:]):
        counts = counter and counter.op == "iota" and counter.params["dimension"] == axis
        if not counts or not sort.params["is_stable"]:
            return NO_MATCH
    lengths = [_head_length(sort, n) for value in sort.outputs for n in graph.users(value)]
    if None in lengths or any(map(graph.returns, sort.outputs)) or not is_plain(cut):
        return NO_MATCH
    return {
        "sort": sort,
        "x": Operand.of(graph, x),
        "k": max(filter(None, lengths)),
        "result": sort.outputs.index(cut.inputs[0]),
    }


def _smallest(cut: Node, sort: Node, x: Any, k: int, result: int) -> Any:
    axis, dtype = sort.params["dimension"], cut.output.dtype

    def by_sorting(x: Any) -> Any:
        others = [lax.broadcasted_iota(v.dtype, x.shape, axis) for v in sort.inputs[1:]]
        return cut(sort(x, *others)[result] if others else sort(x))

    def by_selecting(x: Any) -> Any:
        values, places = lax.top_k(-jnp.moveaxis(x, axis, -1), k)
        return cut(jnp.moveaxis(places.astype(dtype) if result else -values, -1, axis))

    def fast(x: Any) -> Any:
        return if_all(_orders_as_bits(x), by_selecting, by_sorting, x)

    return with_derivative_of(by_sorting, fast, own_value=False)(x)


@alternatives(Op("slice", ..., name="cut"), {"top_k": _smallest}, where=_reads_head, **_ON_CPU)
def partial_sort(sort: Node, x: Operand, k: int) -> str | Decline:
    """The first few of a `sort` or an `argsort` are found by `top_k`. Exact."""
    few = 8 * k <= x.shape[sort.params["dimension"]]
    return "top_k" if few and x.size >= _MANY else NO_MATCH


def _is_large_search(node: Node) -> Decline | None:
    x = node.inputs[0]
    return None if is_plain(node) and is_wide_float(x.dtype) and x.size >= _MANY else NO_MATCH


def _in_two_passes(node: Node, x: Any) -> Any:
    (axis,), sign = node.params["axes"], 1 if node.op == "argmin" else -1
    length = x.shape[axis]

    def search(x: Any) -> Any:
        # Stored, so that both passes see the very same numbers.
        x = materialised(sign * x)
        least = lax.reduce(x, np.array(np.inf, x.dtype), lambda a, b: -lax.max(-a, -b), [axis])
        places = lax.broadcasted_iota(np.int32, x.shape, axis)
        found = (x == lax.expand_dims(least, [axis])) | (x != x)
        return jnp.where(found, places, length).min(axis).astype(node.output.dtype)

    return with_derivative_of(node, search, own_value=False)(x)


@alternatives(
    Op(("argmin", "argmax"), "x", name="node"),
    {
        "two_passes": _in_two_passes,
        "apart": lambda node, x: with_derivative_of(node, apart(node), own_value=False)(x),
    },
    where=_is_large_search,
    **_ON_CPU,
)
def stored_search(node: Node, match: Match) -> str | Decline:
    """argmin and argmax read a stored operand: fused in, its producers would not vectorise."""
    (x,), (axis,) = node.inputs, node.params["axes"]
    if x.shape[axis] <= LONGEST_LOOP and math.prod(x.shape[axis + 1 :]) >= 64:
        return "two_passes"
    work = producers(match.graph, x)
    sources = map(match.graph.producer, [x, *(value for step in work for value in step.inputs)])
    sums = [source for source in sources if source and source.op == "reduce_sum"]
    fused = any(s.inputs[0].size <= LONGEST_LOOP * s.output.size for s in sums)
    spread = any(1 < value.size < x.size for step in work for value in step.inputs)
    return "apart" if fused or spread or len(work) > 2 else NO_MATCH


def _can_run(node: Node) -> Decline | None:
    x = node.output
    if not is_plain(node) or not (is_wide_float(x.dtype) or x.dtype == np.int32):
        return NO_MATCH
    return None if x.dtype == np.int32 or x.shape[node.params["axis"]] <= _LONGEST_RUN else NO_MATCH


def _row_by_row(node: Node, x: Any) -> Any:
    axis = node.params["axis"]
    combine, neutral = (lax.add, 0) if node.op == "cumsum" else (lax.mul, 1)

    def fast(x: Any) -> Any:
        rows = jnp.moveaxis(x, axis, 0)
        start = jnp.full(rows.shape[1:], neutral, x.dtype)
        _, totals = lax.scan(
            lambda total, row: (combine(total, row),) * 2,
            start,
            rows,
            reverse=node.params["reverse"],
        )
        return jnp.moveaxis(totals, 0, axis)

    return with_derivative_of(node, fast, own_value=False)(x)


@alternatives(
    Op(("cumsum", "cumprod"), "x", name="node"), {"scan": _row_by_row}, where=_can_run, **_ON_CPU
)
def running_total(node: Node) -> str | Decline:
    """Many cumulative sums or products advance together, a step at a time. Floats move."""
    x = node.output
    length = x.shape[node.params["axis"]]
    return "scan" if x.size >= 2 * _MANY and 16 <= length <= x.size // 64 else NO_MATCH


RULES = (partial_sort, integer_sort, running_total)
