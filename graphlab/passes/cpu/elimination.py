"""Factorisations and substitution for many tiny matrices at once.

A matrix is `[row, column, *batch]`, so each step is vector arithmetic along the batch.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.transforms.short_sums import unrolled_sum
from graphlab.transforms.storing import stored

_UNROLLED = 2


def _steps(count: int, size: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """A loop compiles once and keeps its state in memory, where XLA would recompute it."""
    if size > _UNROLLED:
        return lax.fori_loop(np.int32(0), np.int32(count), step, state)
    for k in range(count):
        state = step(k, state)
    return state


def _numbers(size: int, axis: int, rank: int) -> Any:
    return np.arange(size, dtype=np.int32).reshape([-1 if i == axis else 1 for i in range(rank)])


def _at(x: Any, k: Any, axis: int = 0) -> Any:
    if isinstance(k, int):
        return lax.index_in_dim(x, k, axis)
    return lax.dynamic_index_in_dim(x, k, axis, allow_negative_indices=False)


def lu(a: Any) -> tuple[Any, Any, Any]:
    """The factors, pivots and permutation of `lax.linalg.lu`, by partial pivoting."""
    n = len(a)
    rows, columns = _numbers(n, 0, a.ndim), _numbers(n, 1, a.ndim)

    def step(k: Any, state: Any) -> Any:
        a, pivots, permutation = state
        best = lax.argmax(jnp.where(rows >= k, abs(_at(a, k, 1)), -1), 0, np.int32)[None]

        def swapped(x: Any) -> tuple[Any, Any]:
            # Unless it is stored, the row would be looked up again for every row.
            top = stored(unrolled_sum(jnp.where(rows == best, x, np.array(-0.0, x.dtype)), [0]))[
                None
            ]
            return top, jnp.where(rows == k, top, jnp.where(rows == best, _at(x, k), x))

        top, a = swapped(a)
        pivot = _at(top, k, 1)
        # Like LAPACK, leave a column of zeros as it is.
        ratios = _at(a, k, 1) / jnp.where(pivot == 0, 1, pivot)
        reduced = jnp.where(columns == k, ratios, a - ratios * top)
        a = jnp.where((rows > k) & (columns >= k), reduced, a)
        return a, jnp.where(rows == k, best, pivots), swapped(permutation)[1]

    unmoved = jnp.broadcast_to(rows, (n, 1, *a.shape[2:]))
    factors, pivots, permutation = _steps(n - 1, n, step, (a, unmoved, unmoved))
    return factors, pivots[:, 0], permutation[:, 0]


def substitute(a: Any, b: Any, *, lower: bool, unit_diagonal: bool) -> Any:
    """The x with a x = b, for a triangular a. A column of `a` must broadcast against `b`."""
    n = len(a)
    rows = _numbers(n, 0, b.ndim)

    def step(i: Any, b: Any) -> Any:
        k = i if lower else n - 1 - i
        column = _at(a, k, 1)[:, 0]
        known = _at(b, k) if unit_diagonal else _at(b, k) / _at(column, k)
        unsolved = rows > k if lower else rows < k
        return jnp.where(rows == k, known, jnp.where(unsolved, b - column * known, b))

    return _steps(n - unit_diagonal, n, step, b)


def cholesky(a: Any) -> Any:
    """The lower factor, with `a` left above the diagonal. NaN appears if there is none."""
    n = len(a)
    rows, columns = _numbers(n, 0, a.ndim), _numbers(n, 1, a.ndim)

    def step(k: Any, a: Any) -> Any:
        column = _at(a, k, 1)
        column = column / lax.sqrt(_at(column, k))
        reduced = jnp.where(columns == k, column, a - column * column.swapaxes(0, 1))
        return jnp.where((columns >= k) & (rows >= columns), reduced, a)

    return _steps(n, n, step, a)
