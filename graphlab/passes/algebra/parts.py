"""Parts of arrays (slices and diagonals), and how an op computes just a part of its result."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jax import lax

from graphlab.graph import Node, Value, ops
from graphlab.passes.algebra.labels import Labels, arranged, contract, is_plain, operand_labels
from graphlab.passes.layouts.elementwise import is_elementwise, reapply
from graphlab.passes.long_sums import in_short_sums


class Part(NamedTuple):
    """A window on each axis of an array. Two axes with one label step together: a diagonal.

    Labels count up from 0 in order of appearance, and are the axes of the part itself.
    """

    windows: tuple[range, ...]
    labels: Labels

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dict(zip(self.labels, map(len, self.windows), strict=True)).values())

    @property
    def is_diagonal(self) -> bool:
        return len(self.shape) < len(self.labels)


class Recipe(NamedTuple):
    """`compute` gives some result from these parts of these values."""

    reads: Sequence[tuple[Value, Part]]
    compute: Callable[..., Any]


def distinct(labels: Iterable[int]) -> Labels:
    return tuple(dict.fromkeys(labels))


def part_of(windows: Iterable[range], labels: Sequence[int]) -> Part:
    return Part(tuple(windows), tuple(map(distinct(labels).index, labels)))


def whole(value: Value) -> Part:
    return part_of(map(range, value.shape), range(value.ndim))


def take(part: Part, x: Any) -> Any:
    """That part of the array `x`."""
    windows = part.windows
    if tuple(map(len, windows)) != x.shape:
        bounds = [w[0] for w in windows], [w[-1] + 1 for w in windows], [w.step for w in windows]
        x = lax.slice(x, *bounds)
    if not part.is_diagonal:
        return x
    twice = next(label for label in part.labels if part.labels.count(label) > 1)
    order = sorted(range(x.ndim), key=lambda axis: part.labels[axis] == twice)
    x, size = lax.transpose(x, order), part.shape[twice]
    x = lax.slice_in_dim(x.reshape(*x.shape[:-2], size * size), 0, None, size + 1, axis=-1)
    return arranged(x, [part.labels[axis] for axis in order[:-1]], distinct(part.labels))


def recipe(node: Node, part: Part) -> Recipe | None:
    """How to compute a part of a node's result from parts of its operands, if there is a way."""
    if len(node.outputs) != 1 or not is_plain(node):
        return None
    if is_elementwise(node) or node.op == "one_minus_square":
        return _elementwise(node, part, functools.partial(reapply, node))
    maker = _reduction if node.op in ops.REDUCTIONS else _MAKERS.get(node.op)
    return maker(node, part) if maker else None


def _spread(value: Value, axes: Sequence[int], part: Part) -> tuple[Part, Callable[[Any], Any]]:
    """The part of `value`, whose axes lie along `axes` of a result, and how to line it up."""
    varies = [size != 1 for size in value.shape]
    windows = [part.windows[a] if v else range(1) for a, v in zip(axes, varies, strict=True)]
    labels = [part.labels[a] if v else -1 - a for a, v in zip(axes, varies, strict=True)]
    own = [label for label in distinct(labels) if label >= 0]

    def lined_up(x: Any) -> Any:
        x = arranged(x.reshape([part.shape[label] for label in own]), own, sorted(own))
        return x.reshape([n if label in own else 1 for label, n in enumerate(part.shape)])

    return part_of(windows, labels), lined_up if value.ndim else lambda x: x


def _elementwise(node: Node, part: Part, apply: Callable[..., Any]) -> Recipe:
    spreads = [_spread(value, range(value.ndim), part) for value in node.inputs]

    def compute(*operands: Any) -> Any:
        return apply(*(line_up(x) for x, (_, line_up) in zip(operands, spreads, strict=True)))

    return Recipe([(v, own) for v, (own, _) in zip(node.inputs, spreads, strict=True)], compute)


def _broadcast(node: Node, part: Part, axes: Sequence[int] | None = None) -> Recipe:
    own, line_up = _spread(node.inputs[0], axes or node.params["broadcast_dimensions"], part)

    def compute(x: Any) -> Any:
        x = line_up(x)
        return lax.broadcast_in_dim(x, part.shape, range(x.ndim))

    return Recipe([(node.inputs[0], own)], compute)


def _reshape(node: Node, part: Part) -> Recipe | None:
    """Only for a reshape that adds or drops axes of size 1."""
    (source,), result = node.inputs, node.output
    if node.op == "reshape" and node.params["dimensions"] is not None:
        return None
    if [n for n in source.shape if n != 1] != [n for n in result.shape if n != 1]:
        return None
    places = (axis for axis, size in enumerate(result.shape) if size != 1)
    axes = [result.ndim + i if n == 1 else next(places) for i, n in enumerate(source.shape)]
    return _broadcast(node, part, axes) if axes else None


def _transpose(node: Node, part: Part) -> Recipe:
    places = [node.params["permutation"].index(axis) for axis in range(node.output.ndim)]
    labels = [part.labels[place] for place in places]
    own = part_of([part.windows[place] for place in places], labels)
    return Recipe(
        [(node.inputs[0], own)], lambda x: arranged(x, distinct(labels), distinct(part.labels))
    )


def _behind(value: Value, places: Sequence[int], part: Part) -> tuple[Part, Labels]:
    """The part of an operand whose axes become these of the result; others are read whole."""
    rank = len(part.labels)
    pairs = zip(places, value.shape, strict=True)
    windows = [part.windows[place] if place < rank else range(size) for place, size in pairs]
    labels = [part.labels[place] if place < rank else place for place in places]
    return part_of(windows, labels), distinct(labels)


def _reduction(node: Node, part: Part) -> Recipe:
    rank, (source,) = node.output.ndim, node.inputs
    kept, gone = iter(range(rank)), itertools.count(rank)
    places = [next(gone if i in node.params["axes"] else kept) for i in range(source.ndim)]
    own, labels = _behind(source, places, part)
    axes = tuple(axis for axis, label in enumerate(labels) if label >= rank)
    return Recipe([(source, own)], lambda x: node(x, axes=axes))


def _product(node: Node, part: Part) -> Recipe | None:
    rank, kept = node.output.ndim, distinct(part.labels)
    places = operand_labels(node, range(rank), itertools.count(rank))
    (first, left), (second, right) = map(_behind, node.inputs, places, [part] * 2)

    def compute(x: Any, y: Any) -> Any:
        product = functools.partial(in_short_sums, node)
        return arranged(*contract(product, x, left, y, right, kept), kept)

    return Recipe([(node.inputs[0], first), (node.inputs[1], second)], compute)


def _iota(node: Node, part: Part) -> Recipe | None:
    axis, dtype = node.params["dimension"], node.output.dtype
    if part.windows[axis] != range(len(part.windows[axis])):
        return None
    return Recipe([], lambda: lax.broadcasted_iota(dtype, part.shape, part.labels[axis]))


_MAKERS: dict[str, Callable[[Node, Part], Recipe | None]] = {
    "broadcast_in_dim": _broadcast,
    "dot_general": _product,
    "iota": _iota,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
}
