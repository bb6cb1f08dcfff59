"""Running an op on arrays whose axes are in any order, told apart by labels as in `einsum`."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.axes import REDUCING, Labels, operand_labels, positions, softmax_call_axes
from graphlab.analysis.elementwise import is_elementwise, reapply
from graphlab.graph import Node, ops
from graphlab.transforms.long_sums import in_short_sums

Label = TypeVar("Label", bound=Hashable)

_ENTRY_PER_AXIS = frozenset(
    """base_dilation limit_indices padding padding_config shape start_indices strides
    window_dilation window_dimensions window_strides""".split()
)


def arranged(x: Any, labels: Sequence[Label], wanted: Sequence[Label]) -> Any:
    """`x` with its axes in the order of `wanted`."""
    return lax.transpose(x, [labels.index(label) for label in wanted])


def lined_up(x: Any, labels: Sequence[Label], wanted: Sequence[Label]) -> Any:
    """`arranged`, where the labels that only one side has stand for axes of size 1."""
    x = lax.squeeze(x, [axis for axis, label in enumerate(labels) if label not in wanted])
    own = [label for label in labels if label in wanted]
    x = arranged(x, own, [label for label in wanted if label in own])
    return lax.expand_dims(x, [axis for axis, label in enumerate(wanted) if label not in own])


def spread(x: Any, labels: Sequence[int], wanted: Sequence[int], shape: Sequence[int]) -> Any:
    """`x` broadcast to `shape`, whose axes have the labels `wanted`."""
    present = [label for label in wanted if label in labels]
    return lax.broadcast_in_dim(lined_up(x, labels, present), shape, positions(present, wanted))


def contract(
    like: Callable[..., Any],
    x: Any,
    left: Sequence[Label],
    y: Any,
    right: Sequence[Label],
    kept: Sequence[Label],
) -> tuple[Any, tuple[Label, ...]]:
    """The product, at the precision of `like`, that sums the shared labels that are not `kept`."""
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    numbers = tuple(
        tuple(tuple(map(side.index, group)) for side in (left, right)) for group in (summed, batch)
    )
    free = [label for label in (*left, *right) if label not in shared]
    return like(x, y, dimension_numbers=numbers), (*batch, *free)


def held_labels(node: Node, held: Sequence[Labels]) -> list[Labels]:
    """The labels of a known op's operands, when those have their axes in the orders `held`."""
    labels = operand_labels(
        node, range(node.outputs[0].ndim), itertools.count(node.outputs[0].ndim)
    )
    return [tuple(own[axis] for axis in order) for own, order in zip(labels, held, strict=True)]


def apply_in_order(node: Node, held: Sequence[Labels], order: Labels, *operands: Any) -> Any:
    """A node's results with their axes in `order`, from operands with theirs in the orders `held`.

    >>> (node,) = Graph.from_jaxpr(jax.make_jaxpr(lambda x: x[:1])(jnp.ones((2, 3)))).nodes
    >>> apply_in_order(node, [(1, 0)], (1, 0), jnp.ones((3, 2))).shape
    (3, 1)
    """
    shape = [node.outputs[0].shape[axis] for axis in order]
    return apply_labelled(node, operands, held_labels(node, held), order, shape)


def apply_labelled(
    node: Node,
    operands: Sequence[Any],
    labels: Sequence[Labels],
    wanted: Labels,
    shape: Sequence[int],
) -> Any:
    """Run an op that `axis_map` knows. Its results have the labels `wanted`, and this shape.

    An aligned op takes any labels and sizes. For the others, the labels are `axis_map`'s own.
    """
    op, pairs = node.op, list(zip(operands, labels, strict=True))
    if is_elementwise(node):
        return reapply(node, *(lined_up(x, own, wanted) if own else x for x, own in pairs))
    if op in ops.VIEWS:
        return spread(*pairs[0], wanted, shape)
    if op == "dot_general":
        product = functools.partial(in_short_sums, node)
        return arranged(*contract(product, *pairs[0], *pairs[1], wanted), wanted)
    if op == "stack":
        rest = [label for label in wanted if label != node.params["axis"]]
        return jnp.stack([arranged(*p, rest) for p in pairs], wanted.index(node.params["axis"]))
    if op in REDUCING or op == "unstack" or node.bodies:
        return _along_axes(node, *pairs[0], wanted)
    params = {name: _param(name, param, wanted) for name, param in node.params.items()}
    return node(*(arranged(x, own, wanted) if own else x for x, own in pairs), **params)


def _along_axes(node: Node, x: Any, labels: Labels, wanted: Labels) -> Any:
    """A reduction, an `unstack`, or one of JAX's own softmax functions."""
    gone = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
    kept = [label for label in labels if label in wanted]
    if node.op == "unstack":
        return [arranged(part, kept, wanted) for part in jnp.unstack(x, axis=gone[0])]
    if not node.bodies:
        return arranged(node(x, axes=gone), kept, wanted)
    # A derivative rule is tied to the axes that it was traced with, so this calls JAX afresh.
    axes = gone or positions(softmax_call_axes(node) or (), labels)
    if node.jax_function == "_softmax":
        return arranged(jax.nn.softmax(x, axes), kept, wanted)
    return arranged(jax.nn.logsumexp(x, axes, keepdims=not gone), kept, wanted)


def _param(name: str, param: Any, order: Labels) -> Any:
    if name in _ENTRY_PER_AXIS and param is not None:
        return tuple(param[axis] for axis in order)
    if name == "dimensions":
        return tuple(sorted(positions(param, order)))
    return order.index(param) if name in ("axis", "dimension") else param
