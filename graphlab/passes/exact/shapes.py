"""Chains of reshapes, transposes, broadcasts and slices, as one step or none. All exact."""

from typing import Any

from jax import lax

from graphlab.analysis.views import RESHAPES, is_reshape
from graphlab.graph import Node, ops
from graphlab.rewriting import NO_MATCH, AnyOf, Decline, Match, Op, Operand, Scalar, rule


def _follows(outer: tuple[str, ...] | str, inner: tuple[str, ...] | str, **options: Any) -> Op:
    return Op(outer, Op(inner, "x", name="inner", **options), name="outer", **options)


def _adjacent(inner: Node, outer: Node) -> Decline | None:
    plain = not (
        inner.inputs[0].is_partitioned or inner.output.is_partitioned or outer.output.is_partitioned
    )
    return None if plain and outer.inputs[0] is inner.output else NO_MATCH


def _is_no_step(node: Node) -> bool:
    if node.inputs[0].aval != node.output.aval:
        return False
    if node.op == "rev":
        return all(node.output.shape[axis] == 1 for axis in node.params["dimensions"])
    if node.op == "pad":
        return not any(map(any, node.params["padding_config"]))
    return is_reshape(node) or (node.op not in RESHAPES and len(node.inputs) == 1)


def _first_operand(step: Node, match: Match) -> dict[str, Operand]:
    return {"x": Operand.of(match.graph, step.inputs[0])}


@rule(
    Op((*RESHAPES, "slice", "rev", "pad", "concatenate"), ..., name="step", test=_is_no_step),
    where=_first_operand,
)
def no_op_shape(x: Any) -> Any:
    """A reshape, transpose, broadcast, slice or padding that moves nothing is x."""
    return x


@rule(_follows(RESHAPES, RESHAPES, test=is_reshape), where=_adjacent)
def merge_reshapes(x: Any, outer: Node) -> Any:
    """Two steps that keep the order of the elements are one reshape."""
    return lax.reshape(x, outer.output.shape)


@rule(_follows("transpose", "transpose"), where=_adjacent)
def merge_transposes(x: Any, inner: Node, outer: Node) -> Any:
    """Two transposes are one."""
    return lax.transpose(x, [inner.params["permutation"][i] for i in outer.params["permutation"]])


def _placed_axes(inner: Node) -> list[int]:
    return list(inner.params["broadcast_dimensions"])


@rule(_follows("broadcast_in_dim", "broadcast_in_dim"), where=_adjacent)
def merge_broadcasts(x: Any, inner: Node, outer: Node) -> Any:
    """Two broadcasts are one."""
    axes = [outer.params["broadcast_dimensions"][axis] for axis in _placed_axes(inner)]
    return lax.broadcast_in_dim(x, outer.output.shape, axes)


def _spreads_one_element(x: Operand, inner: Node, outer: Node) -> Decline | None:
    return _adjacent(inner, outer) if x.size == 1 else NO_MATCH


@rule(
    _follows(("reshape", "squeeze", "transpose", "slice", "rev"), "broadcast_in_dim"),
    where=_spreads_one_element,
    name="merge_broadcasts",
)
def reshape_uniform(x: Any, outer: Node) -> Any:
    """Any rearrangement of one broadcast element is that element broadcast."""
    return lax.broadcast(x.reshape(()), outer.output.shape)


@rule(_follows("transpose", "broadcast_in_dim"), where=_adjacent, name="merge_broadcasts")
def transpose_broadcast(x: Any, inner: Node, outer: Node) -> Any:
    """A transpose that keeps the order of a broadcast's own axes is another broadcast."""
    axes = [outer.params["permutation"].index(axis) for axis in _placed_axes(inner)]
    return lax.broadcast_in_dim(x, outer.output.shape, axes) if axes == sorted(axes) else NO_MATCH


def _windows(node: Node) -> list[range]:
    starts, limits = node.params["start_indices"], node.params["limit_indices"]
    strides = node.params["strides"] or [1] * len(starts)
    return [range(*bounds) for bounds in zip(starts, limits, strides, strict=True)]


def _take(x: Any, windows: list[range]) -> Any:
    starts = [window[0] if window else 0 for window in windows]
    limits = [window[-1] + 1 if window else 0 for window in windows]
    strides = [window.step for window in windows]
    return lax.slice(x, starts, limits, strides if set(strides) - {1} else None)


@rule(_follows("slice", "slice"), where=_adjacent)
def merge_slices(x: Any, inner: Node, outer: Node) -> Any:
    """A slice of a slice is one slice."""
    pairs = zip(_windows(inner), _windows(outer), strict=True)
    return _take(x, [first[then.start : then.stop : then.step] for first, then in pairs])


@rule(_follows("slice", "broadcast_in_dim"), where=_adjacent)
def slice_broadcast(x: Any, inner: Node, outer: Node) -> Any:
    """A slice of a broadcast is a broadcast of a slice."""
    windows, axes = _windows(outer), _placed_axes(inner)
    own = [range(1) if size == 1 else windows[a] for size, a in zip(x.shape, axes, strict=True)]
    return lax.broadcast_in_dim(_take(x, own), outer.output.shape, axes)


def _spread_operands(node: Node, match: Match) -> Any:
    elements = []
    for value in node.inputs:
        maker = match.graph.producer(value)
        element = maker.inputs[0] if maker and maker.op == "broadcast_in_dim" else value
        if element.size != 1:
            return NO_MATCH
        elements.append(Operand.of(match.graph, element))
    plain = node.output.size not in (0, 1) and not node.output.placement
    return {"elements": elements} if plain else NO_MATCH


@rule(
    AnyOf(*(Op(ops.ELEMENTWISE, *map(Scalar, names), name="node") for names in ("a", "ab", "abc"))),
    where=_spread_operands,
)
def compute_before_broadcast(elements: list[Any], node: Node) -> Any:
    """Elementwise work on broadcast scalars is done once, and then broadcast."""
    return lax.broadcast(node(*(element.reshape(()) for element in elements)), node.output.shape)


RULES = (
    no_op_shape,
    merge_transposes,
    merge_broadcasts,
    reshape_uniform,
    transpose_broadcast,
    merge_reshapes,
    merge_slices,
    slice_broadcast,
    compute_before_broadcast,
)
