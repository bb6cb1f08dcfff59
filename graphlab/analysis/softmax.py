"""Recognising a softmax, whatever views and casts lie among its steps."""

import dataclasses
import math

from graphlab.analysis.arrays import holds_floats
from graphlab.analysis.named_axes import (
    AxisMismatch,
    NamedLayout,
    axes_in,
    fresh_layout,
    operand_layout,
    propagate_layout,
    size_of,
)
from graphlab.analysis.producers import ProducerView, is_where
from graphlab.graph import Node, Value


@dataclasses.dataclass(frozen=True)
class Softmax:
    """`nodes` compute the softmax of `input` over its `axes`.

    With `softmax(where=)`, `mask` is the select that first puts -inf in the hidden places.
    """

    input: Value
    axes: tuple[int, ...]
    shifted: bool
    mask: Node | None
    total: Node
    nodes: tuple[Node, ...]


def find_softmax(producers: ProducerView, result: Value) -> Softmax | None:
    """The softmax whose division gives `result`, directly or as a copy."""
    values = producers.copies(result)
    if not holds_floats(result) or not (quotient := _quotient(producers, values[-1])):
        return None
    above, below = quotient
    if not (total := producers.producer(below[-1], "reduce_sum")):
        return None
    summed, selects = producers.path(total.inputs[0]), []
    if select := filled(producers, summed[-1], 0.0):
        summed += producers.path(select.inputs[2])
        selects.append(select)
    if not (power := producers.producer(above[-1], "exp")) or summed[-1] is not above[-1]:
        return None
    shift = _shift(producers, power.inputs[0], masked=bool(selects))
    if selects and not shift:
        return None
    shifting, peak, masks = shift or ([power.inputs[0]], None, [])
    start = shifting[-1]
    nodes = producers.between(start, result, [*values, *above, *below, *summed, *shifting])

    layouts = {start: fresh_layout(start.shape, "input")}
    try:
        for node in nodes:
            propagate_layout(node, layouts)
        conditions = {condition(producers, node, layouts) for node in (*selects, *masks)}
    except AxisMismatch:
        return None
    reduced = {
        frozenset(axes_in(layouts[node.inputs[0]][i] for i in node.params["axes"]))
        for node in (total, peak or total)
    }
    if len(reduced) > 1 or len(conditions) > 1 or size_of(axes_in(layouts[result])) != result.size:
        return None
    (names,) = reduced
    axes = tuple(i for i, held in enumerate(layouts[start]) if names.intersection(held))
    return Softmax(start, axes, bool(shift), masks[0] if masks else None, total, tuple(nodes))


def condition(
    producers: ProducerView, select: Node, layouts: dict[Value, NamedLayout]
) -> tuple[Value, NamedLayout]:
    """Equal for selects that hide the same elements."""
    mask = select.inputs[0]
    return producers.origin(mask, operand_layout(select, mask, layouts[select.output]))


def filled(producers: ProducerView, value: Value, fill: float) -> Node | None:
    """The node that computes `value` as `where(mask, x, fill)`."""
    node = producers.producer(value, "select_n")
    plain = node and is_where(node) and producers.number(node.inputs[1]) == fill
    return node if plain else None


def _quotient(producers: ProducerView, value: Value) -> tuple[list[Value], list[Value]] | None:
    """The paths to the numerator and the denominator of `a / b` or `a * (1 / b)`."""
    if node := producers.producer(value, "div"):
        return producers.path(node.inputs[0]), producers.path(node.inputs[1])
    if node := producers.producer(value, "mul"):
        for above, factor in (node.inputs, node.inputs[::-1]):
            below = producers.path(factor)
            if (inverse := producers.producer(below[-1], "div", "integer_pow")) and (
                inverse.params.get("y") == -1 or producers.number(inverse.inputs[0]) == 1
            ):
                return producers.path(above), below + producers.path(inverse.inputs[-1])
    return None


def _shift(
    producers: ProducerView, value: Value, *, masked: bool
) -> tuple[list[Value], Node, list[Node]] | None:
    """For `x - max(x)`: the values on the way with `x` last, the reduction, and any masks."""
    values = producers.path(value)
    if not (difference := producers.producer(values[-1], "sub")):
        return None
    values += producers.path(difference.inputs[1], "stop_gradient")
    if initial := producers.producer(values[-1], "max"):
        rest = [x for x in initial.inputs if producers.number(x) != -math.inf]
        if len(rest) == 1:
            values += producers.path(rest[0], "stop_gradient")
    if not (peak := producers.producer(values[-1], "reduce_max")):
        return None
    paths = [producers.path(difference.inputs[0]), producers.path(peak.inputs[0], "stop_gradient")]
    masks = []
    for i in (0, 1) if masked else ():
        if not (mask := filled(producers, paths[i][-1], -math.inf)):
            return None
        values += paths[i]
        paths[i] = producers.path(mask.inputs[2])
        masks.append(mask)
    shared = _meet(*paths)
    return (values + shared, peak, masks) if shared else None


def _meet(first: list[Value], second: list[Value]) -> list[Value]:
    """Two paths as far as their first common value, which comes last."""
    for index, value in enumerate(first):
        if value in second:
            return [*first[:index], *second[: second.index(value) + 1]]
    return []


def nan_test(producers: ProducerView, select: Node) -> Node | None:
    """The comparison, if `select` is `where(isnan(x), other, x)`."""
    test = producers.producer(select.inputs[0], "ne")
    return test if test and set(test.inputs) == {select.inputs[1]} else None
