"""Patterns for the several ways to write one small thing, shared by the fusions."""

from collections.abc import Mapping
from typing import Any

from graphlab.analysis.views import origin
from graphlab.graph import Value, ops
from graphlab.rewriting import AnyOf, Named, Op, Pattern
from graphlab.rewriting.patterns import Like


def cast(inner: Like) -> Pattern:
    """`inner`, as it is or in another dtype."""
    return AnyOf(inner, Op(ops.CAST, inner))


def squared(inner: Like, name: str) -> Pattern:
    """`inner ** 2`. `name` is any that the rule has no other use for."""
    return AnyOf(
        Op("square", inner), Op("integer_pow", inner, y=2), Op("mul", Named(name, inner), name)
    )


def times(factor: float, *terms: Like) -> Pattern:
    """The product of `terms` and a number, which may also be written as a divisor."""
    divided = [
        Op("mul", Op("div", term, 1 / factor), *terms[:i], *terms[i + 1 :])
        for i, term in enumerate(terms)
        if len(terms) > 1
    ]
    product = Op("mul", *terms) if len(terms) > 1 else terms[0]
    return AnyOf(Op("mul", factor, *terms), Op("div", product, 1 / factor), *divided)


def parameter(name: str) -> Pattern:
    """A weight, bound to `name`, with the step that lines it up, whose result is `name_in_place`.

    A guard must ask `is_parameter`, since two fused ops cannot both hold that step.
    """
    return Named(f"{name}_in_place", AnyOf(Op(("broadcast_in_dim", "reshape"), name), name))


def is_parameter(bound: Mapping[str, Any], name: str, result: Value) -> bool:
    """Whether what `parameter` matched is a weight of the layer that gives `result`, not data
    such as a residual, and whether the step that lines it up serves this match alone."""
    weight, in_place = bound[name], bound[f"{name}_in_place"]
    graph, value = in_place.graph, in_place.value
    if weight.value is not value and (len(graph.users(value)) > 1 or graph.returns(value)):
        return False
    if in_place.unbroadcast().size != result.size or weight.is_constant:
        return True
    # For a single row, a weight is as large as the data. It is an argument with one kind of use.
    value = weight.value
    uses = {reader.op for reader in graph.users(value)}
    return origin(graph, value, ops.VIEWS | {"slice", ops.CAST}) is None and len(uses) == 1
