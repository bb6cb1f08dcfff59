"""Inputs on which to compare two programs: ordinary ones first, then special values."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.graph import Value

_SPOILED_ARGUMENTS = 6


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact))


def are_finite(args: Sequence[Any]) -> bool:
    return all(np.isfinite(arg).all() for arg in args if is_inexact(arg))


def generate(value: Value, rng: np.random.Generator) -> Any:
    """A random array of a value's type. Integers are small, so that they can be indices."""
    if not value.is_array or value.is_symbolic:
        raise TypeError(f"No input can be made up for a {value}: pass the arguments yourself.")
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.key(rng.integers(2**31)), value.shape)
    numbers: Any = rng.standard_normal(value.shape)
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        numbers = numbers + 1j * rng.standard_normal(value.shape)
    elif not jnp.issubdtype(value.dtype, jnp.floating):
        numbers = rng.integers(0, 2 if value.dtype == np.bool_ else 4, value.shape)
    return np.asarray(numbers).astype(value.dtype)


def _like(array: Any, numbers: Any) -> Any:
    numbers = np.asarray(numbers).astype(jax.typeof(array).dtype)
    spread = isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
    return jax.device_put(numbers, array.sharding) if spread else numbers


def _change(args: Sequence[Any], change: Any) -> list[Any]:
    return [_like(arg, change(np.asarray(arg))) if is_inexact(arg) else arg for arg in args]


def ordinary(args: Sequence[Any], *, made_up: bool) -> Iterator[tuple[str, Sequence[Any]]]:
    """Finite inputs, on which a fault cannot hide behind a NaN; then the arguments as given."""
    if not are_finite(args):
        yield "the arguments made finite", _change(args, lambda x: np.where(np.isfinite(x), x, 0.5))
    yield "random inputs" if made_up else "the given arguments", args
    if made_up:  # Roots and logarithms of negative numbers would leave nothing to compare.
        yield "positive random inputs", _change(args, lambda x: np.abs(x) + 0.125)


def special(args: Sequence[Any], rng: np.random.Generator) -> Iterator[tuple[str, Sequence[Any]]]:
    """The arguments with zeros scattered in one, or with a single NaN or infinity in one."""
    floats = [i for i, arg in enumerate(args) if is_inexact(arg) and np.size(arg)]
    if len(floats) > _SPOILED_ARGUMENTS:  # Data usually comes first or last, around the weights.
        floats = [floats[int(i)] for i in np.linspace(0, len(floats) - 1, _SPOILED_ARGUMENTS)]
    for index in floats:
        for number in (0.0, np.nan, np.inf, -np.inf):
            numbers = np.array(args[index], jax.typeof(args[index]).dtype)
            count = 1 + numbers.size // 4 if number == 0 else 1
            numbers.flat[rng.integers(numbers.size, size=count)] = number
            spoiled = [*args[:index], _like(args[index], numbers), *args[index + 1 :]]
            yield f"inputs with {number} in argument {index}", spoiled


def nudged(args: Sequence[Any], rng: np.random.Generator, steps: int) -> list[Any]:
    """The arguments moved by about so many rounding steps."""
    return _change(
        args,
        lambda x: x * (1 + steps * float(jnp.finfo(x.dtype).eps) * rng.choice([-1, 1], x.shape)),
    )
