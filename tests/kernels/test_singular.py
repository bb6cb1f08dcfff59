"""Matrices that are singular or not finite fail in a kernel as they do in LAPACK."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.kernels.support import as_kernel, integers, needs_kernels

pytestmark = needs_kernels


def spoiled(a):
    return a.at[::3, 1, 0].set(np.nan).at[1::5, 0, 2].set(np.inf).at[2::7, 2, 2].set(-np.inf)


def triangle(a):
    return jnp.triu(a + 40 * jnp.eye(4)).at[1::3, -1].set(0).at[2::5, 1, 1].set(0)


FAILURES = {
    "dependent columns": lambda a: jnp.linalg.inv(a.at[::2, :, 3].set(a[::2, :, 0] * 3)),
    "dependent rows": lambda a: jnp.linalg.inv(a.at[::2, 3].set(a[::2, 0] * 3)),
    "spoiled lu": lambda a: lax.linalg.lu(spoiled(a)),
    "semidefinite": lambda a: jnp.linalg.cholesky(a[..., :3] @ a[..., :3].mT),
    "spoiled cholesky": lambda a: jnp.linalg.cholesky(spoiled(a @ a.mT + jnp.eye(4))),
    "from the left": lambda a: lax.linalg.triangular_solve(triangle(a), a, left_side=True),
    "from the right": lambda a: lax.linalg.triangular_solve(triangle(a), a[:, :3]),
    "many sides": lambda a: lax.linalg.triangular_solve(triangle(a)[1], a.reshape(-1, 4)),
    "in a loop": lambda a: lax.map(jnp.linalg.inv, a.at[::2, 3].set(a[::2, 0] * 3)),
}


@pytest.mark.parametrize(("on", "dtype"), [("host", "float32"), ("tiled", "float64")])
@pytest.mark.parametrize("name", FAILURES)
def test_the_same_entries_are_spoiled(name, on, dtype):
    with jax.enable_x64(dtype == "float64"):
        a = integers(-9, 10, 90, 4, 4, dtype=dtype)
        expected = jax.tree.leaves(jax.jit(FAILURES[name])(a))
        found = jax.tree.leaves(as_kernel(FAILURES[name], a, on=on))
    assert 0 < np.isfinite(expected[0]).mean() < 1
    np.testing.assert_array_equal(np.isfinite(found[0]), np.isfinite(expected[0]))
    for theirs, ours in zip(expected[1:], found[1:], strict=True):
        np.testing.assert_array_equal(ours[::3], theirs[::3])
