"""Giving a replacement the derivative of what it replaces."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from graphlab.graph.node import OriginalDerivative


def with_derivative_of(
    original: Callable[..., Any], fast: Callable[..., Any], *, own_value: bool = True
) -> Callable[..., Any]:
    """`fast`, differentiated as `original` is: for ties, kinks, or a slow derivative.

    Both take the same arrays by position. Only perturbed arguments are differentiated, since a
    zero tangent times an infinite slope would be NaN. Under a derivative the value still comes
    from `fast`; with `own_value=False` it comes from `original`, and `fast` does not run.

    >>> step = with_derivative_of(lambda x: x, jnp.round)
    >>> [float(y) for y in jax.value_and_grad(step)(1.4)]
    [1.0, 1.0]
    """

    @jax.custom_jvp
    def replacement(*args: Any) -> Any:
        return fast(*args)

    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def partly(*moved: Any) -> Any:
            given = dict(zip(moving, moved, strict=True))
            return original(*(given.get(i, primal) for i, primal in enumerate(primals)))

        value, slope = jax.jvp(partly, [primals[i] for i in moving], [tangents[i] for i in moving])
        return replacement(*primals) if own_value else value, slope

    replacement.defjvp(OriginalDerivative(derivative), symbolic_zeros=True)
    return replacement
