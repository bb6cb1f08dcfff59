"""Whole regions of work on arrays with short minor axes, run along a long axis instead."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_wide_float
from graphlab.analysis.axes import lane_axis, minor_axis_size
from graphlab.analysis.elementwise import is_elementwise
from graphlab.analysis.extremes import fragile_operands
from graphlab.analysis.payoff import fits_cache
from graphlab.analysis.products import product_sizes
from graphlab.graph import Graph, Node, Value, current_target, everywhere
from graphlab.graph.nesting import is_users_own
from graphlab.passes.layouts.lanes import EDGE, LaneLast
from graphlab.passes.layouts.regions import Layout, Relayout, lay_out
from graphlab.rewriting import with_derivative_of
from graphlab.targets import xla_cpu
from graphlab.transforms.labelled import apply_labelled, arranged, held_labels, spread
from graphlab.transforms.short_sums import can_expand, expanded
from graphlab.transforms.storing import fence, stored

_SMALL_MATRICES, _FEW_COLUMNS, _FEW_CHOICES = 256, 16, 8


def short_axes(graph: Graph) -> Graph:
    """Store [n, 3] as [3, n] through a whole region, so that its loops vectorise. Sums move.

    >>> def distances(x):
    ...     return jnp.sum((x[:, None] - x[None]) ** 2, -1)
    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(distances)(jnp.ones((100, 3))))
    >>> moved = graphlab.pipeline([short_axes])(graph, device="cpu")
    >>> [node.output for node in moved.nodes if node.op == "sub"]
    [f32[100,3,100]]
    """
    if current_target().platform != "cpu" or current_target().sharded:
        return graph
    return everywhere(lambda body: lay_out(_ShortAxes(body), "short_axes"), graph, is_users_own)


class _ShortAxes(LaneLast):
    """Small products and lookups become elementwise work, so that they do not end a region."""

    least_gain = xla_cpu.SMALLEST_LIBRARY_CALL

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.fragile = set(fragile_operands(graph))
        self.charged: set[Value] = set()

    def convert(self, value: Value, held: Layout, wanted: Layout, x: Any) -> Any:
        x = arranged(x, held, wanted)
        # Unless it is stored, XLA repeats the transposing read wherever the value is used.
        return stored(x) if held == self.plain(value) and not self.graph.is_constant(value) else x

    def move(self, node: Node, held: Sequence[Layout]) -> Relayout | None:
        if not (move := super().move(node, held)):
            return None
        # An array that is not moved, though its lane axis is not last, is transposed in passing.
        crossing = {
            value
            for value in (*node.inputs, *node.outputs)
            if minor_axis_size(value)
            and not (self.is_moved(value) or self.graph.is_constant(value))
        } - self.charged
        self.charged |= crossing
        saves = move.saves - EDGE * sum(value.size for value in crossing)
        after = stored if node.outputs[0] in self.fragile else None
        return dataclasses.replace(move, saves=saves, after=after)

    def code(self, node: Node, held: Sequence[Layout], order: Layout) -> Callable[..., Any] | None:
        if node.op == "gather":
            return functools.partial(_lookup, node, held, order) if _is_short_lookup(node) else None
        if node.op == "dot_general" and _is_small_product(node):
            return functools.partial(expanded, node, held, order)
        if node.op == "dot_general":
            fits = self._has_constant_matrix(node)
            return functools.partial(_matrix_product, node, held, order) if fits else None
        code = super().code(node, held, order)
        return code and (lambda *operands: code(*(_fenced(x, node) for x in operands)))

    def gain(self, node: Node) -> int:
        if node.op == "dot_general" and not can_expand(node):
            return 2 * EDGE * sum(v.size for v in (*node.inputs, node.output) if self.is_moved(v))
        return super().gain(node)

    def _has_constant_matrix(self, node: Node) -> bool:
        if {value.ndim for value in (*node.inputs, node.output)} != {2}:
            return False
        few, matrix = sorted(node.inputs, key=lambda value: value.size)
        if any(node.params["dimension_numbers"][1]) or not self.graph.is_constant(matrix):
            return False
        # The library repacks a larger right operand at more cost than it gains.
        return few.size < matrix.size and fits_cache(matrix.nbytes)


def _fenced(x: Any, node: Node) -> Any:
    """An operand, such that the gradient's sum over its broadcast gets a kernel of its own.

    XLA in JAX 0.10 miscompiles some library kernels that hold two such sums.
    """
    spreads = is_elementwise(node) or node.op == "broadcast_in_dim"
    if not (spreads and is_wide_float(x.dtype) and 1 < x.size < node.outputs[0].size):
        return x
    return with_derivative_of(fence, lambda x: x, own_value=False)(x)


def _is_small_product(node: Node) -> bool:
    if lane_axis(node.output.shape) is None or not can_expand(node):
        return False
    sizes = product_sizes(node)
    long = math.prod(size for size in node.output.shape if lane_axis([size]) is not None)
    return sizes[1] <= _FEW_COLUMNS and math.prod(sizes) <= _SMALL_MATRICES * long


def _matrix_product(node: Node, held: Sequence[Layout], order: Layout, *operands: Any) -> Any:
    """A few rows times a constant matrix, which is transposed ahead of time if need be."""
    labels, wide = held_labels(node, held), int(node.inputs[1].size > node.inputs[0].size)
    rows, matrix = (1 - wide, 2), (2, wide)
    left = arranged(operands[1 - wide], labels[1 - wide], rows)
    right = arranged(operands[wide], labels[wide], matrix)
    return apply_labelled(node, (left, right), (rows, matrix), order, ())


def _is_short_lookup(node: Node) -> bool:
    """Whether a gather picks along one short axis, as a permutation of rows does."""
    (table, indices), numbers = node.inputs, node.params["dimension_numbers"]
    taken = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    whole = tuple(1 if axis in taken else size for axis, size in enumerate(table.shape))
    modes = lax.GatherScatterMode
    return (
        len(numbers.start_index_map) == 1
        and tuple(numbers.start_index_map) == tuple(numbers.collapsed_slice_dims)
        and table.shape[numbers.start_index_map[0]] <= _FEW_CHOICES
        and tuple(node.params["slice_sizes"]) == whole
        and node.params["mode"] in (modes.PROMISE_IN_BOUNDS, modes.CLIP)
        and indices.dtype in (jnp.int32, jnp.int64)
    )


def _lookup(node: Node, held: Sequence[Layout], order: Layout, table: Any, indices: Any) -> Any:
    """A short lookup as a chain of selects."""
    numbers, shape = node.params["dimension_numbers"], [node.output.shape[axis] for axis in order]
    (picked,) = numbers.start_index_map
    places = [axis for axis in range(len(order)) if axis not in numbers.offset_dims]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    labels = {own: places[theirs] for own, theirs in pairs}
    others = [axis for axis in range(table.ndim) if axis != picked and axis not in labels]
    labels.update(zip(others, numbers.offset_dims, strict=True))
    kept = [labels[axis] for axis in held[0] if axis != picked]
    rows = jnp.unstack(table, axis=held[0].index(picked))
    chosen, *later = (spread(row, kept, order, shape) for row in rows)
    indices = spread(indices, [(*places, -1)[axis] for axis in held[1]], order, shape)
    for number, row in enumerate(later, 1):
        chosen = lax.select(indices >= number, row, chosen)
    return chosen
