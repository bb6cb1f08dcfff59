"""The scalar factors around a product, gathered where they cost least."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from graphlab.analysis.arrays import is_float, scales_exactly
from graphlab.graph import Node
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Decline,
    Match,
    Maybe,
    Op,
    Operand,
    Pattern,
    Scalar,
    find,
    fused,
    rule,
)
from graphlab.rewriting.patterns import Like

MAX_SCALE = 2.0**20
"""A factor beyond this, or its reciprocal, is probably there to keep the product in range."""

_HEADROOM = 2.0**8
_PLACES = ("result", "a", "b")
_ANY_PRODUCT = Maybe("transpose", Op("dot_general", ...))


def _scaled(inner: Like, place: str) -> list[Pattern]:
    return [Op("mul", Scalar(f"{place}_times"), inner), Op("div", inner, Scalar(f"{place}_over"))]


def _operand(name: str) -> Pattern:
    return AnyOf(*_scaled(name, name), name)


_DOT = Op("dot_general", _operand("a"), _operand("b"), name="dot")


def _factors(match: Match) -> dict[str, float]:
    bound, factors = match.state.bound, {}
    for place in _PLACES:
        if f"{place}_times" in bound:
            factors[place] = bound[f"{place}_times"]
        elif f"{place}_over" in bound:
            factors[place] = 1 / divisor if (divisor := bound[f"{place}_over"]) else math.inf
    return factors


def _unsafe(factors: list[float], dtypes: set[Any]) -> Decline | None:
    if np.dtype(jnp.float16) in dtypes or any(dtype.itemsize < 2 for dtype in dtypes):
        return Decline("in so narrow a type, the scale may be what prevents an overflow")
    if not all(1 / MAX_SCALE <= abs(c) <= MAX_SCALE for c in (*factors, math.prod(factors))):
        return Decline("so large or small a scale may be what prevents an overflow")
    if np.dtype(jnp.bfloat16) in dtypes and not all(map(scales_exactly, factors)):
        return Decline("in bfloat16, only a power of two moves without more rounding")
    return None


def _cheapest(a: Operand, b: Operand, dot: Node, now: list[str]) -> str:
    """A constant operand, else the smallest array. On a tie the scale stays where it is."""
    sizes = {"result": dot.output.size, "a": a.size, "b": b.size}
    smallest = min(sizes, key=lambda place: (sizes[place], place not in now))
    for place, operand in sorted({"a": a, "b": b}.items(), key=lambda item: item[1].size):
        # A constant with other readers would be stored once more for each scale.
        if operand.is_constant and (len(a.graph.users(operand.value)) == 1 or place == smallest):
            return place
    return smallest


def _within_range(place: str, factors: dict[str, float]) -> str:
    """`place`, unless a factor would then shrink the product too late or enlarge it too early."""
    early = {name: abs(c) for name, c in factors.items() if name != "result"}
    if place == "result" and math.prod(early.values()) < 1 / _HEADROOM:
        return min(early, key=early.__getitem__)
    return "result" if abs(factors.get("result", 1)) > _HEADROOM else place


def _destination(a: Operand, b: Operand, dot: Node, turn: Node | None, match: Match) -> Any:
    factors, operands = _factors(match), {"a": a, "b": b}
    values = (*dot.inputs, dot.output)
    if not factors or not all(is_float(value.dtype) for value in values):
        return NO_MATCH
    if match.root.output.size != dot.output.size or match.graph.is_constant(dot.output):
        return NO_MATCH
    if (a.shape, b.shape) != tuple(value.shape for value in dot.inputs):
        return NO_MATCH
    if turn and turn.inputs[0] is not dot.output:
        return NO_MATCH
    if any(value.is_symbolic for value in values):
        constants = [name for name, operand in operands.items() if operand.is_constant]
        place = [*constants, *factors][0]
    else:
        place = _cheapest(a, b, dot, list(factors))
    folds = place in operands and operands[place].is_constant
    for name, operand in operands.items():
        # A scale between two products is the first one's, or they would pass it back and forth.
        passed_on = not folds and find(_ANY_PRODUCT, match.graph, operand.value) is not None
        if name in factors and (operand.is_constant or passed_on):
            return NO_MATCH
    place = _within_range(place, factors)
    if list(factors) == [place]:
        return NO_MATCH
    # An operand that was exact must stay so: differences of it would magnify its rounding.
    scale = math.prod(factors.values())
    exact = all(scales_exactly(c) for name, c in factors.items() if name != "result")
    settled = exact and not scales_exactly(scale) and place != "result"
    place = "result" if settled else place
    refusal = _unsafe(list(factors.values()), {value.dtype for value in values})
    shape = match.root.output.shape
    return refusal or {"place": place, "scale": scale, "shape": shape, "settled": settled}


@rule(AnyOf(*_scaled(Maybe("transpose", _DOT, name="turn"), "result"), _DOT), where=_destination)
def matmul_scale(
    a: Any,
    b: Any,
    dot: Node,
    turn: Node | None,
    place: str,
    scale: float,
    shape: tuple[int, ...],
    settled: bool,
) -> Any:
    """Constant factors of a product become one, in a constant or the smallest array. Rounds.

    A factor that would be the first to round an operand goes on the result.
    """

    def scaled(a: Any, b: Any) -> Any:
        result = dot(a * scale if place == "a" else a, b * scale if place == "b" else b)
        result = turn(result) if turn else result
        return (result * scale if place == "result" else result).reshape(shape)

    return fused("matmul_scale", scaled, a, b) if settled else scaled(a, b)
