"""Inference batch norm after a convolution or a product: any run of steps per channel."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.graph import Graph, Node, Value, ops
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Decline,
    Match,
    Maybe,
    Named,
    Op,
    Operand,
    Pattern,
)

_MOST_STEPS = 6  # A bias, the mean, the deviation, the gain and the offset, with one to spare.
_SCALING = ("mul", "div")
_STEPS: dict[str, Callable[..., jax.Array]] = {
    "add": lax.add,
    "sub": lax.sub,
    "mul": lax.mul,
    "div": lax.div,
}


def _has_vector_operand(node: Node) -> bool:
    return any(sum(n != 1 for n in value.shape) == 1 for value in node.inputs)


def _pattern() -> Pattern:
    product = Op(("conv_general_dilated", "dot_general"), "left", "right", name="product")
    start = Named("raw", Maybe("transpose", product, name="turn"))
    pattern: Pattern = start
    for k in range(_MOST_STEPS):
        inner = AnyOf(pattern, start) if k else start
        pattern = Op(tuple(_STEPS), inner, f"by{k}", name=f"step{k}", test=_has_vector_operand)
    return pattern


BATCH_NORM = _pattern()
"""A convolution or product, then sums and products with vectors. `analyse` is its guard."""


@dataclasses.dataclass(frozen=True)
class Norm:
    """A norm's steps, and where its channel lies in the product's result."""

    steps: tuple[str, ...]
    axis: int
    shape: tuple[int, ...]


def analyse(match: Match) -> Decline | dict[str, Any]:
    """Check that the steps are one scale and shift per output channel, from parameters alone."""
    bound = match.state.bound
    product, turn, raw = bound["product"], bound.get("turn"), bound["raw"]
    present = [k for k in range(_MOST_STEPS) if f"step{k}" in bound]
    steps = tuple(bound[f"step{k}"].op for k in present)
    vectors: list[Operand] = [bound[f"by{k}"] for k in present]
    # A bias and a gain are a layer's own; a norm centres before its scale, or shifts after it.
    scaled = [k for k, step in enumerate(steps) if step in _SCALING]
    if (
        raw.size != match.root.output.size
        or all(vectors[k].unbroadcast().size == 1 for k in scaled)  # As in a moving average.
        or not (steps[-1] not in _SCALING or "sub" in steps[: scaled[-1]])
    ):
        return NO_MATCH
    axis = channel_of((turn or product).output, raw, vectors)
    if axis is None:
        return NO_MATCH
    is_channel = _is_channel(product, turn.params["permutation"][axis] if turn else axis)
    if not is_channel or not jnp.issubdtype(raw.dtype, jnp.floating):
        return NO_MATCH
    if not all(_is_parameter(match.graph, vector.value) for vector in vectors):
        if raw.size == vectors[0].size:
            return NO_MATCH  # Gates, which are vectors only because the batch is one.
        return Decline("its statistics are computed from the data, as in training mode")
    if raw.dtype.itemsize < 4:
        return Decline(f"a folded scale would be rounded to {raw.dtype}")
    norm = Norm(steps, axis, bound[f"step{present[-1]}"].output.shape)
    return {"norm": norm, "arrays": [bound["left"], bound["right"], *vectors]}


def channel_of(result: Value, raw: Operand, vectors: Sequence[Operand]) -> int | None:
    """The one axis of `result`, lined up as `raw`, along which all of the vectors vary."""
    if raw.size != result.size:
        return None
    varying = {axis - v.ndim for v in vectors for axis, n in enumerate(v.shape) if n != 1}
    lined_up = [axis - raw.ndim for axis, n in enumerate(raw.shape) if n != 1]
    own = [axis for axis, n in enumerate(result.shape) if n != 1]
    return dict(zip(lined_up, own, strict=True)).get(*varying) if len(varying) == 1 else None


def _is_channel(product: Node, axis: int) -> bool:
    """Whether one operand alone gives the product's result this axis, as weights do."""
    numbers = product.params["dimension_numbers"]
    if product.op == "conv_general_dilated":
        return bool(axis == numbers.out_spec[1])
    return axis >= len(numbers[1][0])


def _is_parameter(graph: Graph, value: Value) -> bool:
    """Whether `value` comes from constants and inputs by a few cheap steps."""
    pending = [value]
    for _ in range(32):
        if not pending:
            return True
        node = None if graph.is_constant(value := pending.pop()) else graph.producer(value)
        if node and node.op not in ops.ELEMENTWISE | ops.VIEWS | {"slice"}:
            return False
        pending += node.inputs if node else ()
    return False


def folded(
    arrays: Sequence[jax.Array], norm: Norm, product: Node, turn: Node | None
) -> tuple[Callable[..., jax.Array], list[jax.Array]]:
    """The product and its norm as a function, and the arguments to apply it to.

    Adjacent scales become one. No scale moves ahead of a shift or into the weights, since a
    difference of rounded terms could cancel where the original's did not.
    """

    def along(vector: jax.Array, axis: int) -> jax.Array:
        return vector.reshape([vector.size if a == axis else 1 for a in range(product.output.ndim)])

    steps: list[str] = []
    vectors: list[jax.Array] = []
    for step, array in zip(norm.steps, arrays[2:], strict=True):
        vector = along(array, norm.axis)
        if step in _SCALING and steps[-1:] == ["mul"]:
            vectors[-1] = _STEPS[step](vectors[-1], vector)
        else:
            steps.append("mul" if step == "div" else step)
            vectors.append(lax.reciprocal(vector) if step == "div" else vector)

    def normed(left: jax.Array, right: jax.Array, *vectors: jax.Array) -> jax.Array:
        y: jax.Array = turn(product(left, right)) if turn else product(left, right)
        for step, vector in zip(steps, vectors, strict=True):
            y = _STEPS[step](y, vector)
        return y.reshape(norm.shape)

    return normed, [*arrays[:2], *vectors]
