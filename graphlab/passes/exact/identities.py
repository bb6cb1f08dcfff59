"""Arithmetic and casts that change nothing. Every rule here is exact."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.arrays import exact_cast, is_float
from graphlab.graph import Const, Node
from graphlab.rewriting import NO_MATCH, AnyOf, Decline, Match, Op, Operand, Scalar, rule

_ZERO = AnyOf(0.0, -0.0)


def _is_real(x: Operand) -> Decline | None:
    # (inf + 1j) * 1 has a NaN part, so complex products are left alone.
    return NO_MATCH if jnp.issubdtype(x.dtype, jnp.complexfloating) else None


@rule(
    AnyOf(
        Op(("add", "add_any"), "x", _ZERO),
        Op("sub", "x", _ZERO),
        Op(("mul", "div"), "x", 1),
        Op("integer_pow", "x", y=1),
        Op("neg", Op("neg", "x")),
        Op("copy", "x"),
    ),
    where=_is_real,
)
def identity(x: Any) -> Any:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, -(-x) and a copy are x. As in XLA, -0 + 0 stays -0."""
    return x


def _is_integer(x: Operand, match: Match) -> Any:
    return {"shape": match.root.output.shape} if jnp.issubdtype(x.dtype, jnp.integer) else NO_MATCH


@rule(Op("mul", "x", 0), where=_is_integer, name="identity")
def integer_times_zero(x: Any, shape: tuple[int, ...]) -> Any:
    """An integer times 0 is 0."""
    return lax.full_like(x, 0, shape=shape)


def _taken_case(which: Any, select: Node, match: Match) -> Any:
    if not 0 <= which < len(select.inputs) - 1:
        return NO_MATCH
    value = select.inputs[1 + which]
    return {"case": Operand.of(match.graph, value)}


@rule(Op("select_n", Scalar("which"), "a", "b", name="select"), where=_taken_case, name="identity")
def known_selection(case: Any) -> Any:
    """A selection whose condition is the same constant everywhere is the chosen case."""
    return case


def _changes_nothing(x: Operand, cast: Node) -> Decline | None:
    return None if x.value.aval == cast.output.aval and not cast.params["sharding"] else NO_MATCH


@rule(Op("convert_element_type", "x", name="cast"), where=_changes_nothing)
def cast_elimination(x: Any) -> Any:
    """A cast to the type that x has is x."""
    return x


def holds_every(wide: Any, narrow: Any) -> bool:
    """Whether a cast from `narrow` to `wide` keeps every value, on every device."""
    if wide == narrow:
        return True
    if not all(isinstance(t, np.dtype) and t != jax.dtypes.float0 for t in (wide, narrow)):
        return False
    if narrow == np.bool_:
        return bool(jnp.issubdtype(wide, jnp.integer)) or (is_float(wide) and wide.itemsize > 1)
    if jnp.issubdtype(narrow, jnp.integer):
        limits = jnp.iinfo(narrow)
        if is_float(wide):
            return bool(wide.itemsize > 1 and limits.bits <= jnp.finfo(wide).nmant + 1)
        if jnp.issubdtype(wide, jnp.integer):
            return bool(jnp.iinfo(wide).min <= limits.min and limits.max <= jnp.iinfo(wide).max)
    return is_float(narrow) and is_float(wide) and 2 <= narrow.itemsize < wide.itemsize


def _is_lossless(x: Operand, there: Node, back: Node) -> Decline | None:
    if there.params["sharding"] or back.params["sharding"] or back.inputs[0] is not there.output:
        return NO_MATCH
    if there.output.dtype == x.dtype:
        return None
    if back.output.dtype != x.dtype:
        return NO_MATCH
    if holds_every(there.output.dtype, x.dtype):
        return None
    return Decline(f"{there.output.dtype} cannot hold every {x.dtype}")


@rule(
    Op("convert_element_type", Op("convert_element_type", "x", name="there"), name="back"),
    where=_is_lossless,
    name="cast_elimination",
)
def round_trip(x: Any, back: Node) -> Any:
    """A lossless cast there and back is x."""
    return x if x.dtype == back.output.dtype else back(x)


def _exact_literal(x: Operand, cast: Node) -> Any:
    if (
        not isinstance(x.value, Const)
        or x.shape
        or not x.value.is_numeric
        or cast.params["sharding"]
    ):
        return NO_MATCH
    number = exact_cast(x.value.numpy()[()], cast.output.dtype)
    return NO_MATCH if number is None else {"number": number}


@rule(Op("convert_element_type", "x", name="cast"), where=_exact_literal, name="cast_elimination")
def cast_literal(number: Any) -> Any:
    """A literal that fits its new type exactly is a literal of that type."""
    return number


def _is_known_size(size: Node) -> Decline | None:
    return NO_MATCH if jax.export.is_symbolic_dim(size.params["dim"]) else None


@rule(Op("dim_as_value", name="size"), where=_is_known_size)
def shape_to_constant(size: Node) -> Any:
    """A known size is a constant, so arithmetic on it folds. A symbolic size stays symbolic."""
    return np.asarray(size.params["dim"], size.output.dtype)


RULES = (
    identity,
    integer_times_zero,
    known_selection,
    cast_elimination,
    cast_literal,
    round_trip,
    shape_to_constant,
)
