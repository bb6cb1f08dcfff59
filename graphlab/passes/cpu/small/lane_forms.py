"""Ops on arrays that are stored with a long axis, the lane axis, moved behind the short ones.

Each form takes its operands, and gives its results, with their axes in `order(shape)`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.graph import Graph, Node, Value, ops
from graphlab.passes.algebra.labels import Labels, arranged, contract, is_plain, operand_labels
from graphlab.passes.cpu.kernels import fence, is_wide_float
from graphlab.passes.cpu.small.products import can_expand, expanded, sizes
from graphlab.passes.layouts.elementwise import is_elementwise, reapply
from graphlab.rewriting import with_derivative_of

Shape = tuple[int, ...]
_LONG, _SHORT = 48, 12
_SMALL_MATRICES, _FEW_COLUMNS = 256, 16
_CACHED = 2**18
"""Elements. The library repacks a larger right operand at more cost than it gains."""
_SOFT: dict[str | None, Callable[..., Any]] = {
    "_softmax": jax.nn.softmax,
    "_logsumexp_impl": functools.partial(jax.nn.logsumexp, keepdims=True),
}
_BEFORE_A_SHIFT, _SHIFT_STEPS = ops.VIEWS | {"max", "select_n", "stop_gradient"}, 6
_AXIS_PARAMS = ("axis", "dimension")
_PER_AXIS_PARAMS = ("start_indices", "limit_indices", "strides", "padding_config", "shape")


def lane(shape: Shape) -> int | None:
    """The last long axis."""
    return max((axis for axis, size in enumerate(shape) if size >= _LONG), default=None)


def lane_last(shape: Shape) -> Labels:
    axis = lane(shape)
    return tuple(sorted(range(len(shape)), key=lambda other: other == axis))


@functools.lru_cache(4096)
def trails(shape: Shape) -> int:
    """The size of the innermost axis behind the lane axis; 0 if there is none."""
    axis = lane(shape)
    behind = [] if axis is None else [size for size in shape[axis + 1 :] if size != 1]
    return behind[-1] if behind else 0


def is_moved(value: Value) -> bool:
    """Whether an array ends in an axis too short for vector arithmetic."""
    return value.is_array and not value.is_symbolic and 0 < trails(value.shape) <= _SHORT


def order(value: Value) -> Labels:
    return lane_last(value.shape) if is_moved(value) else tuple(range(value.ndim))


def largest(node: Node) -> Value:
    """The array whose order a node's loops follow."""
    return max((*node.outputs, *node.inputs), key=lambda value: value.size)


def _fenced(x: Any, node: Node) -> Any:
    """An operand, such that the gradient's sum over its broadcast gets a kernel of its own.

    XLA in JAX 0.10 miscompiles some library kernels that hold two such sums.
    """
    spreads = is_elementwise(node) or node.op == "broadcast_in_dim"
    if not (spreads and is_wide_float(x.dtype) and 1 < x.size < node.outputs[0].size):
        return x
    return with_derivative_of(fence, lambda x: x, own_value=False)(x)


def _axis_by_axis(node: Node, *operands: Any) -> Any:
    """An op that keeps the rank: elementwise, a slice, a padding, a concatenation."""
    axes = order(largest(node))
    params: dict[str, Any] = {}
    for name, given in node.params.items():
        if name in _AXIS_PARAMS:
            params[name] = axes.index(given)
        elif name in _PER_AXIS_PARAMS and given is not None:
            params[name] = tuple(given[axis] for axis in axes)
        elif name == "dimensions":
            params[name] = tuple(map(axes.index, given))
    pairs = zip(operands, node.inputs, strict=True)
    lined_up = [_fenced(arranged(x, order(v), axes), node) if v.ndim else x for x, v in pairs]
    results = reapply(node, *lined_up) if node.bodies else node(*lined_up, **params)
    results = results if len(node.outputs) > 1 else [results]
    return [arranged(y, axes, order(v)) for y, v in zip(results, node.outputs, strict=True)]


def _spread(x: Any, labels: Sequence[int], result: Value) -> Any:
    """`x`, whose axes are these axes of `result`, broadcast to all of it."""
    axes = order(result)
    present = [axis for axis in axes if axis in labels]
    shape = [result.shape[axis] for axis in axes]
    return lax.broadcast_in_dim(arranged(x, labels, present), shape, [*map(axes.index, present)])


def _broadcast(node: Node, x: Any) -> Any:
    places = node.params["broadcast_dimensions"]
    labels = [places[axis] for axis in order(node.inputs[0])]
    return _spread(_fenced(x, node), labels, node.output)


def _transpose(node: Node, x: Any) -> Any:
    permutation = node.params["permutation"]
    return arranged(x, order(node.inputs[0]), [permutation[axis] for axis in order(node.output)])


def _keeps_lane(node: Node) -> bool:
    def around_lane(shape: Shape) -> tuple[int, int] | None:
        axis = lane(shape)
        return None if axis is None else (math.prod(shape[:axis]), shape[axis])

    reorders = node.op == "reshape" and node.params["dimensions"] is not None
    return not reorders and around_lane(node.inputs[0].shape) == around_lane(node.output.shape)


def _reshaped(x: Any, source: Value, shape: Shape, wanted: Sequence[int]) -> Any:
    x, axes = arranged(x, order(source), lane_last(source.shape)), lane_last(shape)
    return arranged(x.reshape([shape[axis] for axis in axes]), axes, wanted)


def _reshape(node: Node, x: Any) -> Any:
    return _reshaped(x, node.inputs[0], node.output.shape, order(node.output))


def _reduction(node: Node, x: Any) -> Any:
    axes, gone = order(node.inputs[0]), node.params["axes"]
    return _reduced(node(x, axes=tuple(sorted(map(axes.index, gone)))), node, gone)


def _reduced(y: Any, node: Node, gone: Sequence[int]) -> Any:
    """The result `y`, which has the operand's order less the axes `gone`, in its own order."""
    kept = [axis for axis in order(node.inputs[0]) if axis not in gone]
    left = [axis - sum(other < axis for other in gone) for axis in kept]
    return arranged(y, left, order(node.output))


def _takes_any_order(node: Node) -> bool:
    dtype = node.inputs[0].dtype
    # Whether XLA's library keeps a NaN in a maximum depends on how the array is laid out.
    fragile = dtype.itemsize < 4 or node.op in ("reduce_max", "reduce_min")
    return not (fragile and jnp.issubdtype(dtype, jnp.floating))


def _shifts_a_sum(graph: Graph, peak: Node) -> bool:
    """Whether this is the maximum in sum(exp(x - max(x))), where a NaN spoils the sum anyway."""
    (x,) = peak.inputs

    def readers(nodes: Iterable[Node], wanted: Collection[str]) -> list[Node]:
        return [reader for n in nodes for reader in graph.users(n.output) if reader.op in wanted]

    reached, shifts = [peak], []
    for _ in range(_SHIFT_STEPS):
        shifts += [node for node in readers(reached, {"sub"}) if node.inputs[0] is x]
        reached = readers(reached, _BEFORE_A_SHIFT)
    sums = readers(readers(shifts, {"exp"}), {"reduce_sum"})
    wide = peak.op == "reduce_max" and is_wide_float(x.dtype)
    return wide and any(total.params["axes"] == peak.params["axes"] for total in sums)


def softmax_axes(node: Node) -> tuple[int, ...] | None:
    """The axes of a plain softmax or logsumexp, where JAX gives these a derivative rule."""
    if node.jax_function not in _SOFT or len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    (body,), (x,) = node.bodies, node.inputs
    peaks = [reader for reader in body.users(body.inputs[0]) if reader.op == "reduce_max"]
    if not peaks or not is_wide_float(x.dtype) or body.nested or "transpose" in body.ops:
        return None
    # Under `vmap` such a function keeps its name, but may put the batch elsewhere in its result.
    axes: tuple[int, ...] = peaks[0].params["axes"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    shapes = [x.shape] if node.jax_function == "_softmax" else [kept, peaks[0].output.shape]
    return axes if node.output.shape in shapes else None


def _soft(node: Node, x: Any) -> Any:
    """A derivative rule is tied to the axes that it was traced with, so this calls JAX afresh."""
    axes, gone = order(node.inputs[0]), softmax_axes(node) or ()
    y = _SOFT[node.jax_function](x, tuple(map(axes.index, gone)))
    if node.output.ndim == x.ndim:
        return arranged(y, axes, order(node.output))
    return _reduced(jnp.squeeze(y, tuple(map(axes.index, gone))), node, gone)


def _stack(node: Node, *operands: Any) -> Any:
    new, axes = node.params["axis"], order(node.output)
    labels = [axis + (axis >= new) for axis in order(node.inputs[0])]
    rest = [axis for axis in axes if axis != new]
    return jnp.stack([arranged(x, labels, rest) for x in operands], axes.index(new))


def _unstack(node: Node, x: Any) -> Any:
    gone, axes = node.params["axis"], order(node.inputs[0])
    labels = [axis - (axis > gone) for axis in axes if axis != gone]
    parts = jnp.unstack(x, axis=axes.index(gone))
    return [arranged(part, labels, order(node.outputs[0])) for part in parts]


def _product(node: Node, *operands: Any) -> Any:
    return expanded(node, operands, [*map(order, node.inputs)], order(node.output))


def _is_small_product(node: Node) -> bool:
    axis = lane(node.output.shape)
    if axis is None or not can_expand(node) or sizes(node)[1] > _FEW_COLUMNS:
        return False
    long = math.prod(size for size in node.output.shape if size >= _LONG)
    return math.prod(sizes(node)) <= _SMALL_MATRICES * long


def _matrix_product(node: Node, *operands: Any) -> Any:
    """A few rows times a constant matrix, which is transposed ahead of time if need be."""
    labels = operand_labels(node, (0, 1), itertools.count(2))
    pairs = zip(labels, node.inputs, strict=True)
    stored = [tuple(own[axis] for axis in order(value)) for own, value in pairs]
    wide = int(node.inputs[1].size > node.inputs[0].size)
    rows, matrix = (1 - wide, 2), (2, wide)
    left = arranged(operands[1 - wide], stored[1 - wide], rows)
    right = arranged(operands[wide], stored[wide], matrix)
    return arranged(*contract(node, left, rows, right, matrix, (0, 1)), order(node.output))


def _has_constant_matrix(graph: Graph, node: Node) -> bool:
    if {value.ndim for value in (*node.inputs, node.output)} != {2}:
        return False
    few, matrix = sorted(node.inputs, key=lambda value: value.size)
    batched = any(node.params["dimension_numbers"][1])
    return not batched and few.size < matrix.size <= _CACHED and graph.is_constant(matrix)


def _is_short_lookup(node: Node) -> bool:
    """Whether a gather picks along one short axis, as a permutation of rows does."""
    (table, indices), numbers = node.inputs, node.params["dimension_numbers"]
    taken = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    whole = tuple(1 if axis in taken else size for axis, size in enumerate(table.shape))
    modes = lax.GatherScatterMode
    return (
        len(numbers.start_index_map) == 1
        and tuple(numbers.start_index_map) == tuple(numbers.collapsed_slice_dims)
        and table.shape[numbers.start_index_map[0]] <= 8
        and tuple(node.params["slice_sizes"]) == whole
        and node.params["mode"] in (modes.PROMISE_IN_BOUNDS, modes.CLIP)
        and indices.dtype in (jnp.int32, jnp.int64)
    )


def _lookup(node: Node, table: Any, indices: Any) -> Any:
    numbers, result = node.params["dimension_numbers"], node.output
    (picked,), stored = numbers.start_index_map, order(node.inputs[0])
    places = [axis for axis in range(result.ndim) if axis not in numbers.offset_dims]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    labels = {own: places[theirs] for own, theirs in pairs}
    others = [axis for axis in range(table.ndim) if axis != picked and axis not in labels]
    labels.update(zip(others, numbers.offset_dims, strict=True))
    kept = [labels[axis] for axis in stored if axis != picked]
    rows = [_spread(row, kept, result) for row in jnp.unstack(table, axis=stored.index(picked))]
    axes = order(node.inputs[1])
    indices = lax.squeeze(indices, [axes.index(len(places))])
    indices = _spread(indices, [places[axis] for axis in axes if axis != len(places)], result)
    chosen = rows[0]
    for number, row in enumerate(rows[1:], 1):
        chosen = lax.select(indices >= number, row, chosen)
    return chosen


_SAME_RANK = ops.ELEMENTWISE | {"one_minus_square", "slice", "pad", "rev", "concatenate", "split"}
_FORMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*_SAME_RANK, "iota"), _axis_by_axis),
    **dict.fromkeys((*ops.REDUCTIONS, "argmin", "argmax"), _reduction),
    "broadcast_in_dim": _broadcast,
    "dot_general": _product,
    "gather": _lookup,
    "reshape": _reshape,
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": _transpose,
    "unstack": _unstack,
}
_CONDITIONS: dict[Callable[..., Any], Callable[[Node], bool]] = {
    _product: _is_small_product,
    _lookup: _is_short_lookup,
    _reshape: _keeps_lane,
    _reduction: _takes_any_order,
}


def form(graph: Graph, node: Node) -> Callable[..., Any] | None:
    """The node's form, `form(node, *operands)`, if it has one and touches a moved array."""
    found, values = _FORMS.get(node.op), (*node.inputs, *node.outputs)
    if node.op == "custom_jvp_call":
        found = _axis_by_axis if is_elementwise(node) else _soft if softmax_axes(node) else None
    if not found or not any(map(is_moved, values)) or not is_plain(node):
        return None
    if not all(jnp.issubdtype(v.dtype, jnp.number) or v.dtype == jnp.bool_ for v in values):
        return None
    if _CONDITIONS.get(found, bool)(node) or (found is _reduction and _shifts_a_sum(graph, node)):
        return found
    return _matrix_product if found is _product and _has_constant_matrix(graph, node) else None
