"""How far two results are apart."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = np.ndarray[Any, Any]


@dataclasses.dataclass(frozen=True)
class Difference:
    """One output's largest finite difference, also relative to the output's largest magnitude.

    `compared` counts the elements that are finite on both sides.
    """

    output: str
    absolute: float
    relative: float
    compared: int


def default_rtol(dtype: Any) -> float:
    bits = jnp.finfo(dtype).bits
    return {64: 1e-10, 32: 1e-4, 16: 2e-2}.get(bits, 0.25)


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact))


def on_host(array: Any) -> Array:
    """Plain numbers for any result, a key or the gradient of an integer included."""
    dtype = jax.typeof(array).dtype
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.zeros(array.shape, bool) if dtype == jax.dtypes.float0 else np.asarray(array)


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def largest(array: Array) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(widened(array))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def gaps(want: Array, got: Array) -> Array:
    """The distance at each element.

    It is infinite where a NaN or an infinity has come or gone, or an infinity has changed its
    sign. A NaN may have become an infinity, and the reverse.

    >>> gaps(np.array([1.0, np.nan, np.inf, 2.0]), np.array([1.5, np.inf, -np.inf, np.nan]))
    array([0.5, 0. , inf, inf])
    """
    a, b = widened(want), widened(got)
    with np.errstate(invalid="ignore", over="ignore"):
        found = np.asarray(np.abs(a - b))
    if not jnp.issubdtype(want.dtype, jnp.inexact):  # A float64 cannot tell all integers apart.
        return np.asarray(np.maximum(found, want != got))
    if np.isfinite(found).all():
        return found
    alike = ~np.isfinite(a) & ~np.isfinite(b) & (a != -b)
    return np.where(alike, 0.0, np.where(np.isfinite(found), found, np.inf))


def difference(name: str, want: Array, apart: Array) -> Difference:
    """The summary of an output whose elements have moved by `apart`."""
    finite = np.isfinite(want) & np.isfinite(apart)
    worst = float(apart.max(initial=0, where=finite))
    return Difference(name, worst, worst and worst / (largest(want) or 1.0), int(finite.sum()))


def drift(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """The largest difference in any result, relative to that result's largest magnitude.

    It is infinite if a NaN or an infinity has come or gone.

    >>> drift([np.array([1.0, 4.0])], [np.array([2.0, 4.0])])
    0.25
    """
    worst = 0.0
    for want, got in zip(map(on_host, expected), map(on_host, actual), strict=True):
        apart = gaps(want, got)
        if np.isinf(apart).any():
            return math.inf
        worst = max(worst, difference("", want, apart).relative)
    return worst
