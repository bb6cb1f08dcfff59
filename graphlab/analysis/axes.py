"""How the axes of each op's operands become those of its results, in the terms of `einsum`.

This is the one table of its kind. Layouts, named axes, contraction orders and partial results all
read it, and `transforms.labelled` runs an op by it.
"""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlab.analysis.arrays import is_wide_float
from graphlab.analysis.elementwise import is_elementwise
from graphlab.analysis.views import keeps_long_axes
from graphlab.graph import Node, Value, ops
from graphlab.targets import xla_cpu

Labels = tuple[int, ...]

WINDOWED = frozenset(
    {"reduce_window_max", "reduce_window_min", "reduce_window_sum", "select_and_scatter_add"}
)
RUNNING = frozenset({"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"})
REDUCING = ops.REDUCTIONS | {"argmax", "argmin"}
SLICING = frozenset({"pad", "slice", "rev", "concatenate", "split"})


class AxisMap(NamedTuple):
    """A label for each axis of each operand.

    The results' axes are labelled 0, 1, 2 and so on. An operand's axis has the label of the axis
    that it becomes, or a higher one if the op consumes it. `aligned` says that an index along a
    result's axis reads the same index of the operands, or the only one: not so for a slice.
    """

    operands: tuple[Labels, ...]
    aligned: bool = True


def axis_map(node: Node) -> AxisMap | None:
    """The labels of a node's axes; None if it splits or merges axes, or is not in the table.

    >>> jaxpr = jax.make_jaxpr(lambda a, b: a.T @ b)(jnp.ones((2, 3)), jnp.ones((2, 4)))
    >>> [axis_map(node).operands for node in Graph.from_jaxpr(jaxpr).nodes]
    [((1, 0),), ((0, 2), (2, 1))]
    """
    op, params = node.op, node.params
    own = tuple(tuple(range(value.ndim)) for value in node.inputs)
    if op == "iota" or is_elementwise(node):
        return AxisMap(own)
    if op == "transpose":
        return AxisMap((positions(own[0], params["permutation"]),))
    if op == "broadcast_in_dim":
        return AxisMap((tuple(map(int, params["broadcast_dimensions"])),))
    if keeps_long_axes(node):
        long = [axis for axis, size in enumerate(node.output.shape) if size != 1]
        units = [axis for axis, size in enumerate(node.inputs[0].shape) if size == 1]
        return AxisMap((_consuming(node, units, long),))
    if op in REDUCING:
        return AxisMap((_consuming(node, params["axes"]),))
    if op == "dot_general":
        return AxisMap(_factors(node))
    if op in SLICING or op in RUNNING or op in WINDOWED:
        return AxisMap(own, aligned=False)
    if op == "stack":
        spread = tuple(axis + (axis >= params["axis"]) for axis in own[0])
        return AxisMap((spread,) * len(own), aligned=False)
    if op == "unstack":
        return AxisMap((_consuming(node, [params["axis"]]),), aligned=False)
    if axes := softmax_call_axes(node):
        same_rank = node.output.ndim == node.inputs[0].ndim
        return AxisMap(own if same_rank else (_consuming(node, axes),), aligned=False)
    return None


def _consuming(node: Node, gone: Collection[int], kept: Iterable[int] | None = None) -> Labels:
    """The labels of a first operand that loses the axes `gone`. The others become `kept`."""
    rank = node.outputs[0].ndim
    others, consumed = iter(range(rank) if kept is None else kept), itertools.count(rank)
    return tuple(next(consumed if axis in gone else others) for axis in range(node.inputs[0].ndim))


def _factors(product: Node) -> tuple[Labels, ...]:
    contracted, batch = product.params["dimension_numbers"]
    free, factors = itertools.count(len(batch[0])), []
    for operand, summed, shared in zip(product.inputs, contracted, batch, strict=True):
        known = {axis: label for label, axis in enumerate(shared)}
        known |= {axis: label for label, axis in enumerate(summed, product.output.ndim)}
        factors.append(tuple(known[i] if i in known else next(free) for i in range(operand.ndim)))
    return tuple(factors)


def operand_labels(node: Node, result: Sequence[int], fresh: Iterator[int]) -> list[Labels]:
    """The labels of a known op's operands, given its result's. Consumed axes get `fresh` ones."""
    found = axis_map(node)
    assert found, node
    names = collections.defaultdict(fresh.__next__, enumerate(result))
    return [tuple(names[label] for label in own) for own in found.operands]


def positions(axes: Iterable[int], order: Sequence[int]) -> Labels:
    """Where each of `axes` is in `order`."""
    return tuple(order.index(axis) for axis in axes)


def softmax_call_axes(node: Node) -> Labels | None:
    """The axes of a plain softmax or logsumexp, where JAX gives these a derivative rule."""
    if node.jax_function not in ("_softmax", "_logsumexp_impl"):
        return None
    if len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    (body,), (x,) = node.bodies, node.inputs
    peaks = [reader for reader in body.users(body.inputs[0]) if reader.op == "reduce_max"]
    if not peaks or not is_wide_float(x.dtype) or body.nested or "transpose" in body.ops:
        return None
    # Under `vmap` such a function keeps its name, but may put the batch elsewhere in its result.
    axes: Labels = peaks[0].params["axes"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    shapes = [x.shape] if node.jax_function == "_softmax" else [kept, peaks[0].output.shape]
    return axes if node.output.shape in shapes else None


def lane_axis(shape: Sequence[int]) -> int | None:
    """The last axis that is long enough to vectorise along."""
    long = [axis for axis, size in enumerate(shape) if size >= 6 * xla_cpu.FLOAT_LANES]
    return max(long, default=None)


def minor_axis_size(value: Value) -> int:
    """The size of the innermost axis behind the lane axis; 0 if there is none."""
    axis = lane_axis(value.shape) if value.is_array and not value.is_symbolic else None
    behind = [] if axis is None else [size for size in value.shape[axis + 1 :] if size != 1]
    return behind[-1] if behind else 0


def has_short_minor_axis(value: Value, longest: int = 12) -> bool:
    """Whether an array has a long axis, but ends in one that is too short for vectors."""
    return 0 < minor_axis_size(value) <= longest
