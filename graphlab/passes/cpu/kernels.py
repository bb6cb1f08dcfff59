"""JAX code that steers how XLA's CPU backend cuts a program into kernels.

XLA hands a plain reduction, and the elementwise work before it, to a library that is slow on short
axes and that forces shared operands into memory. A reduction that it does not recognise becomes
an ordinary fused loop instead, provided that no reduced axis is longer than `LONGEST_LOOP`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import current_target
from graphlab.rewriting import with_derivative_of

LONGEST_LOOP = 32
SMALLEST_LIBRARY_CALL = 4096
"""Elements. XLA keeps smaller reductions for itself."""


def is_wide_float(dtype: Any) -> bool:
    return dtype in (np.float32, np.float64)


def disguised_sum(x: Any, axes: Sequence[int], start: float = 0.0) -> Any:
    """A sum that XLA does not recognise. It cannot run across devices."""
    return lax.reduce(x, np.array(start, x.dtype), lambda a, b: lax.sub(a, lax.neg(b)), [*axes])


def fused_sum(x: Any, axes: Sequence[int]) -> Any:
    """`loop_sum` for code that is never differentiated.

    An axis may be sharded, in an export too, and an all-reduce needs a sum that XLA recognises.
    """
    target = current_target()
    if target.sharded:
        return lax.reduce_sum(x, tuple(axes))
    if not target.exported:
        return disguised_sum(x, axes)
    for axis in sorted(axes, reverse=True):
        x = functools.reduce(lax.add, jnp.unstack(x, axis=axis))
    return x


def loop_sum(x: Any, axes: Sequence[int]) -> Any:
    """A sum of floats that runs in one loop with their producers.

    >>> loop_sum(jnp.ones((2, 3)), [1])
    Array([3., 3.], dtype=float32)
    """
    axes = tuple(map(int, axes))
    return with_derivative_of(lambda x: lax.reduce_sum(x, axes), lambda x: fused_sum(x, axes))(x)


def materialised(x: Any, *, in_derivatives: bool = False) -> Any:
    """`x`, computed once and stored in row-major order if its elements are read more than once.

    XLA never repeats a reduction. A barrier would not do: some versions drop it before fusing.

    >>> materialised(jnp.arange(3))
    Array([0, 1, 2], dtype=int32)
    """

    def summed_with_zero(x: Any) -> Any:
        pair = lax.pad(x[None], np.array(-0.0, x.dtype), [(0, 1, 0)] + [(0, 0, 0)] * x.ndim)
        return disguised_sum(pair, (0,), -0.0)

    if is_wide_float(x.dtype):
        return with_derivative_of(lambda x: x, summed_with_zero, own_value=in_derivatives)(x)
    return summed_with_zero(x) if jnp.issubdtype(x.dtype, jnp.integer) else x


def fence(x: Any) -> Any:
    """`x`, rounded to its own type. That changes nothing, but ends a kernel of XLA's library."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, exponent_bits=info.nexp, mantissa_bits=info.nmant)


@jax.custom_batching.custom_vmap
def _all(flags: Any) -> Any:
    return jnp.all(flags)


@_all.def_vmap
def _all_of_the_batch(size: int, batched: Any, flags: Any) -> tuple[Any, bool]:
    # One answer for the whole batch keeps a branch a branch; `vmap` would run both sides.
    return _all(flags), False


def if_all(flags: Any, fast: Callable[..., Any], general: Callable[..., Any], *args: Any) -> Any:
    """`fast(*args)` if every flag is set, else `general(*args)`, which is right in any case.

    >>> if_all(jnp.array([True, False]), lambda x: x + 1, lambda x: x - 1, jnp.int32(0))
    Array(-1, dtype=int32)
    """
    return lax.cond(_all(flags), fast, general, *args)
