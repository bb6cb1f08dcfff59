"""Parts of arrays (slices and diagonals), and how an op computes just a part of its result."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.axes import Labels, axis_map
from graphlab.graph import Node, Value
from graphlab.transforms.labelled import apply_labelled, arranged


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


class PartPlan(NamedTuple):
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


def plan_part(node: Node, part: Part) -> PartPlan | None:
    """How to compute a part of a node's result from parts of its operands, if there is a way."""
    found = axis_map(node) if len(node.outputs) == 1 and is_plain(node) else None
    if not (found and found.aligned):
        return None
    if node.op == "iota":
        return _iota(node, part)
    behind = [
        _behind(*pair, node.output, part) for pair in zip(node.inputs, found.operands, strict=True)
    ]

    def compute(*operands: Any) -> Any:
        labels = [own for _, own in behind]
        return apply_labelled(node, operands, labels, distinct(part.labels), part.shape)

    return PartPlan([(v, own) for v, (own, _) in zip(node.inputs, behind, strict=True)], compute)


def _behind(value: Value, places: Labels, result: Value, part: Part) -> tuple[Part, Labels]:
    """The part of an operand whose axes become these of the result, and the labels of that part.

    An axis that is consumed or broadcast is read whole, and gets a label that the result lacks.
    """
    windows, labels = [], []
    for place, size in zip(places, value.shape, strict=True):
        follows = place < result.ndim and size == result.shape[place]
        windows.append(part.windows[place] if follows else range(size))
        labels.append(part.labels[place] if follows else -1 - place)
    return part_of(windows, labels), distinct(labels)


def _iota(node: Node, part: Part) -> PartPlan | None:
    axis, dtype = node.params["dimension"], node.output.dtype
    if part.windows[axis] != range(len(part.windows[axis])):
        return None
    return PartPlan([], lambda: lax.broadcasted_iota(dtype, part.shape, part.labels[axis]))
