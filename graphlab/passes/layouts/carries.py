"""A loop's state with its short last axis moved inward, so that vector lanes stay full."""

from collections.abc import Collection, Sequence
from typing import Any

from jax import lax

from graphlab.analysis.axes import has_short_minor_axis
from graphlab.analysis.loops import Loop
from graphlab.graph import Graph, Node, Value, drop_unused, trace
from graphlab.passes.layouts.lanes import LaneLast
from graphlab.passes.layouts.orders import transposed_bytes
from graphlab.passes.layouts.regions import Layout, lay_out
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, alternatives
from graphlab.targets import xla_cpu

_FEWEST_STEPS = 8


def _is_lopsided(value: Value) -> bool:
    short = has_short_minor_axis(value, 4 * xla_cpu.FLOAT_LANES)
    return short and value.shape[-1] > 1 and value.shape[-2] >= 4 * value.shape[-1]


class _LikeTheState(LaneLast):
    """Moves the arrays of a loop's body that have the shape of one of its lopsided carries."""

    def __init__(self, graph: Graph, shapes: Collection[tuple[int, ...]]) -> None:
        super().__init__(graph)
        self.shapes = shapes

    def is_moved(self, value: Value) -> bool:
        return value.shape in self.shapes

    def cost(self, value: Value, held: Layout, wanted: Layout) -> int:
        return 0  # The guard counts the transposes that are left.


def _swap(carries: Sequence[Value], arrays: Sequence[Any]) -> list[Any]:
    return [x.mT if _is_lopsided(v) else x for v, x in zip(carries, arrays, strict=True)]


def _swapped_body(scan: Node, match: Match) -> dict[str, Any] | Decline:
    """The body for swapped carries, if that needs no transpose of their size in each step."""
    loop = Loop(scan)
    state = [value for value in loop.carried if _is_lopsided(value)]
    if not state or not loop.is_plain:
        return NO_MATCH
    shapes = {value.shape for value in state}
    plain = _LikeTheState(loop.body, shapes)
    if not all(plain.move(node, ()) for value in state for node in loop.body.users(value)):
        return NO_MATCH

    def step(*inputs: Any) -> list[Any]:
        fixed, carry, row = loop.parts(inputs)
        results = loop.body(*fixed, *_swap(loop.carried, carry), *row)
        return [*_swap(loop.carried, results[: len(carry)]), *results[len(carry) :]]

    avals = [
        v.aval.update(shape=(*v.shape[:-2], *v.shape[:-3:-1])) if v in state else v.aval
        for v in loop.body.inputs
    ]
    body = trace(step, avals, scan)
    body = drop_unused(lay_out(_LikeTheState(body, shapes), "long_axis_last")).with_notes(())
    if transposed_bytes(body, loop.parts(body.inputs)[0]) >= min(v.nbytes for v in state):
        return NO_MATCH
    mixed = any(plain.gain(node) for node in loop.body.nodes if plain.move(node, ()))
    return {"loop": loop, "body": body, "mixed": mixed, "operands": match.root_operands}


def _swapped(loop: Loop, body: Graph, operands: Any) -> Any:
    def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = body(*fixed, *carry, *row)
        return results[: len(carry)], results[len(carry) :]

    fixed, carry, xs = loop.parts(operands)
    carry, ys = lax.scan(step, _swap(loop.carried, carry), xs, **loop.options)
    return [*_swap(loop.carried, carry), *ys]


@alternatives(
    Op("scan", ..., name="scan"),
    {"swapped": _swapped},
    where=_swapped_body,
    single_device=True,
    platform="cpu",
)
def long_axis_last(loop: Loop, mixed: bool) -> str | Decline:
    """A scan's state with a short last axis is kept with that axis swapped inward."""
    if loop.length < _FEWEST_STEPS:
        return Decline("the loop is too short to repay two transposes")
    return "swapped" if mixed else Decline("the state is only read element by element")
