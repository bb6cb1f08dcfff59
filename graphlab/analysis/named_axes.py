"""Naming axes, so that a computation reads the same however its arrays are laid out.

An array's layout gives each of its axes a tuple of names: several where a reshape merged axes,
none where the size is one or the array is only broadcast.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from graphlab.analysis.axes import Labels, axis_map
from graphlab.analysis.views import keeps_long_axes
from graphlab.graph import Node, Value


@dataclasses.dataclass(frozen=True)
class Axis:
    """A name, and the size of what it names."""

    label: str
    size: int


NamedLayout = tuple[tuple[Axis, ...], ...]
Axes = tuple[Axis, ...]


class AxisMismatch(Exception):
    """An operation splits a named axis, or pairs two different ones."""


def fresh_layout(shape: Sequence[int], prefix: str) -> NamedLayout:
    """A new name for each axis, given a `prefix` that no other name in use has."""
    return tuple(() if n == 1 else (Axis(f"{prefix}.{i}", n),) for i, n in enumerate(shape))


def axes_in(layout: Iterable[Iterable[Axis]]) -> Axes:
    return tuple(name for names in layout for name in names)


def size_of(names: Iterable[Axis]) -> int:
    return math.prod(name.size for name in names)


def _labels(node: Node) -> tuple[Labels, ...]:
    found = axis_map(node)
    if not (found and found.aligned):
        raise AxisMismatch
    return found.operands


def _is_reshape(node: Node) -> bool:
    """Whether a node splits or merges axes, and moves no element."""
    return node.op == "reshape" and node.params["dimensions"] is None and not keeps_long_axes(node)


def propagate_layout(node: Node, layouts: dict[Value, NamedLayout]) -> None:
    """Name the result of a view, reduction or elementwise op after its named operands."""
    result = node.output
    if _is_reshape(node):
        layouts[result] = _reshaped(layouts[node.inputs[0]], result.shape)
        return
    known: dict[int, Axes] = {}
    for value, labels in zip(node.inputs, _labels(node), strict=True):
        for label, names, size in zip(labels, layouts.get(value, ()), value.shape, strict=False):
            sums_copies = label >= result.ndim and size_of(names) != size
            if sums_copies or (names and known.setdefault(label, names) != names):
                raise AxisMismatch
    layouts[result] = tuple(known.get(axis, ()) for axis in range(result.ndim))


def operand_layout(node: Node, operand: Value, layout: NamedLayout) -> NamedLayout:
    """The layout of an operand of a view or elementwise op, given that of the result."""
    if _is_reshape(node):
        return _reshaped(layout, operand.shape)
    pairs = list(zip(_labels(node)[node.inputs.index(operand)], operand.shape, strict=True))
    only_moves = node.op in ("transpose", "reshape", "squeeze")
    for label, size in pairs:
        if (
            size != 1
            and not only_moves
            and (label >= len(layout) or size != size_of(layout[label]))
        ):
            raise AxisMismatch
    return tuple(() if size == 1 else layout[label] for label, size in pairs)


def _reshaped(layout: NamedLayout, new_shape: Sequence[int]) -> NamedLayout:
    remaining, groups = list(axes_in(layout)), []
    for size in new_shape:
        names: Axes = ()
        while size_of(names) != size:
            if not remaining:
                raise AxisMismatch
            names += (remaining.pop(0),)
        groups.append(names)
    return tuple(groups)


def product_layouts(
    node: Node, side: int, known: NamedLayout, prefix: str
) -> tuple[NamedLayout, NamedLayout]:
    """The layouts of a product's other operand and of its result, given that of one operand."""
    if size_of(axes_in(known)) != node.inputs[side].size:
        raise AxisMismatch
    labels = _labels(node)
    names = dict(
        zip(labels[1 - side], fresh_layout(node.inputs[1 - side].shape, prefix), strict=True)
    )
    names.update(zip(labels[side], known, strict=True))
    return tuple(map(names.__getitem__, labels[1 - side])), tuple(
        names[axis] for axis in range(node.output.ndim)
    )


def factor_layouts(node: Node, result: NamedLayout, prefix: str) -> tuple[NamedLayout, NamedLayout]:
    """The layouts of a product's operands, given that of its result."""
    (contracted, _), _ = node.params["dimension_numbers"]
    names = (*result, *fresh_layout([node.inputs[0].shape[i] for i in contracted], prefix))
    left, right = (tuple(names[label] for label in own) for own in _labels(node))
    return left, right
