"""How far two lists of results are apart."""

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

    `fault` describes the first element beyond tolerance, and is empty if there is none.
    """

    output: str
    absolute: float
    relative: float
    compared: int
    fault: str = ""


def default_rtol(dtype: Any) -> float:
    bits = jnp.finfo(dtype).bits
    return {64: 1e-10, 32: 1e-4, 16: 2e-2}.get(bits, 0.25)


def largest(array: Any) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(np.asarray(array)).astype(float)
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def on_host(array: Any) -> Array:
    if jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array)


def compare_outputs(
    expected: Sequence[Any],
    actual: Sequence[Any],
    names: Sequence[str] = (),
    *,
    rtol: float | None = None,
    atol: float | None = None,
    noise: Sequence[float] = (),
) -> list[Difference]:
    """Compare two flat lists of results of the same types.

    Integers must be equal. A float may be off by `atol + rtol * |expected|`, plus its output's
    `noise`; `atol` is by default a tenth of `rtol` times the output's largest magnitude. NaN and
    infinities must stand in the same places, though one may have become the other.
    """
    return [
        _difference(
            names[i] if names else f"output {i}",
            on_host(want),
            on_host(got),
            rtol,
            atol,
            noise[i] if noise else 0.0,
        )
        for i, (want, got) in enumerate(zip(expected, actual, strict=True))
    ]


def drift(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """The largest difference in any result, relative to that result's largest magnitude.

    It is infinite if a NaN or an infinity has come or gone.

    >>> drift([np.array([1.0, 4.0])], [np.array([2.0, 4.0])])
    0.25
    """
    differences = compare_outputs(expected, actual, rtol=0.0, atol=math.inf)
    spoiled = (
        d.fault and jnp.issubdtype(y.dtype, jnp.inexact)
        for d, y in zip(differences, expected, strict=True)
    )
    return math.inf if any(spoiled) else max((d.relative for d in differences), default=0.0)


def _difference(
    name: str, want: Array, got: Array, rtol: float | None, atol: float | None, noise: float
) -> Difference:
    if want.dtype == jax.dtypes.float0:
        return Difference(name, 0.0, 0.0, 0)
    wide = np.complex128 if np.iscomplexobj(want) else np.float64
    a, b = want.astype(wide), got.astype(wide)
    finite = np.isfinite(a) & np.isfinite(b)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.where(finite, np.abs(a - b), 0.0)
    scale = largest(a)
    if jnp.issubdtype(want.dtype, jnp.inexact):
        rtol = default_rtol(want.dtype) if rtol is None else rtol
        atol = rtol / 10 * scale if atol is None else atol
        wrong = gap > atol + noise + rtol * np.where(finite, np.abs(a), 0.0)
        wrong |= (np.isfinite(a) != np.isfinite(b)) | (np.isinf(a) & (a == -b))
    else:
        wrong = want != got
    worst, fault = float(gap.max(initial=0)), ""
    if wrong.any():
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        where = f" at {list(map(int, at))}" if at else ""
        fault = (
            f"{got[at]!s}{where} where {want[at]!s} was expected "
            f"({wrong.sum()} of {wrong.size} elements differ)"
        )
    return Difference(name, worst, worst / (scale or 1.0), int(finite.sum()), fault)
