import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from tests.support import assert_close, check, normal, run_on

SMALL = graphlab.stages([passes.normalise, passes.cpu_vectorize, passes.normalise])


def needing_pivots(n, batch=(64,)):
    """Well conditioned, with a zero where the first pivot would be."""
    return (0.1 * normal(*batch, n, n) + 2 * np.roll(np.eye(n), 1, 0)).at[..., 0, 0].set(0)


def positive(n):
    a = normal(64, n, n)
    return a @ a.mT + np.eye(n, dtype=np.float32)


@pytest.mark.parametrize("n", [2, 3])
def test_solves_pivot(n):
    run = check(SMALL, jnp.linalg.solve, needing_pivots(n, (256,)), normal(256, n, 2))
    assert run.hits["tiny_lu"] == 1
    assert run.hits["tiny_triangular_solve"] >= 2


def test_factors_and_pivots_are_lapacks():
    a = normal(4, 16, 5, 5).at[0, 0, :, 0].set(0).at[0, 1, :, 0].set(1)
    assert check(SMALL, lax.linalg.lu, a, grad=False).hits["tiny_lu"] == 1


def test_determinants():
    assert check(SMALL, jnp.linalg.det, needing_pivots(4), grad=False).hits["tiny_lu"] == 1


def test_a_singular_or_nan_matrix_spoils_only_itself():
    a = needing_pivots(3).at[1].set(0).at[2, 1, 2].set(np.nan)
    assert check(SMALL, jnp.linalg.inv, a, grad=False).hits["tiny_lu"] == 1


@pytest.mark.parametrize(("batch", "n", "m"), [(64, 2, 3), (2, 3, 512)])
def test_every_kind_of_triangular_solve(batch, n, m):
    def fn(a, b):
        return [
            lax.linalg.triangular_solve(
                a,
                b if left else b.mT,
                left_side=left,
                lower=lower,
                transpose_a=flip,
                unit_diagonal=lower and flip,
            )
            for left, lower, flip in itertools.product((True, False), repeat=3)
        ]

    a = 0.2 * normal(batch, n, n) + 2 * np.eye(n)
    hits = check(SMALL, fn, a, normal(batch, n, m), grad=n == 2).hits
    assert hits["tiny_triangular_solve"] == 8


def test_cholesky_and_its_failures():
    def fn(a):
        return lax.linalg.cholesky(a, symmetrize_input=False)

    a = positive(3)
    assert check(SMALL, fn, a).hits["tiny_cholesky"] == 1
    fast = graphlab.optimize(fn, pipeline=SMALL, device="cpu")
    for bad in (-1, 0, np.nan, np.inf):
        spoiled = a.at[3, 1, 1].set(bad)
        assert_close(fn(spoiled), fast(spoiled))
    both = jnp.stack([a, a.at[0, 0, 0].set(-1)])
    assert_close(fn(both), jax.vmap(fast)(both))


@pytest.mark.parametrize(
    ("a", "reason"), [(normal(4, 3, 3), "too few"), (normal(64, 9, 9), "LAPACK is faster")]
)
def test_other_sizes_stay_with_lapack(a, reason):
    run = run_on(SMALL, lax.linalg.lu, a)
    assert "tiny_lu" not in run.hits
    assert reason in run.declined[0].reason


def test_complex_matrices_stay_with_lapack():
    assert "tiny_lu" not in run_on(SMALL, lax.linalg.lu, normal(64, 3, 3) * 1j).hits


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_non_finite_entry_spoils_what_it_does_under_lapack(number):
    a = np.array(normal(72, 3, 3))
    a.reshape(72, 9)[np.arange(72), np.arange(72) % 9] = number

    def solves(a):
        return lax.linalg.lu(a), lax.linalg.triangular_solve(a, jnp.ones_like(a), left_side=True)

    check(graphlab.O3, solves, a, grad=False, tolerance=1e-4)
    hits = check(graphlab.O3.without("compile_kernels"), solves, a, grad=False, tolerance=1e-4).hits
    assert (hits["tiny_lu"], hits["tiny_triangular_solve"]) == (1, 1)
