import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab import passes
from tests.support import check, normal, run_on

SMALL = graphlab.stages([passes.normalise, passes.cpu_vectorize, passes.normalise])
SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-30, -3e38])
GRID = normal(128, 128)


def fast(fn):
    return graphlab.optimize(fn, pipeline=SMALL, device="cpu")


def assert_same_bits(expected, actual):
    for want, got in zip(jax.tree.leaves(expected), jax.tree.leaves(actual), strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got)[want == want], np.signbit(want)[want == want])


def test_softplus_keeps_its_digits():
    x, fn = np.float32(80 * np.linspace(-1, 1, 100_001) ** 3), jax.nn.softplus
    assert check(SMALL, fn, x).hits["cheap_softplus"] == 1
    np.testing.assert_allclose(fast(fn)(x), np.logaddexp(0, np.float64(x)), rtol=5e-7)
    odd = np.resize(SPECIAL, x.shape)
    np.testing.assert_allclose(fast(fn)(odd), fn(odd), rtol=5e-7, atol=1e-37)


def test_the_slope_of_softplus():
    def slope(x, other=0):
        y = jnp.logaddexp(other, x)
        return jnp.exp(jnp.where(x == np.inf, 0, x) - jnp.where(y == np.inf, 0, y))

    assert check(SMALL, slope, GRID[1]).hits["softplus_slope"] == 1
    check(SMALL, slope, np.resize(SPECIAL, 128), grad=False)
    assert "softplus_slope" not in run_on(SMALL, lambda x: slope(x, 1), GRID[1]).hits


def test_a_second_run_leaves_the_forms_alone():
    once = run_on(SMALL, lambda x: jnp.sort(jnp.sin(x)), GRID).graph
    assert SMALL(once, device="cpu").same_as(once)


def test_floats_are_sorted_by_their_bits_unless_those_mislead():
    def fn(x):
        return jnp.sort(x, 0)

    ties = jnp.round(GRID * 3) + 0.5
    assert check(SMALL, fn, ties).hits["integer_sort"] == 1
    for x in (ties, jnp.round(GRID), GRID.at[3, :9].set(SPECIAL)):
        assert_same_bits(jax.jit(fn)(x), fast(fn)(x))


@pytest.mark.parametrize("shape", [(2048, 3), (3, 2048)])
def test_random_bits_are_the_same_in_any_shape(shape):
    def draw(seed):
        return jax.random.bits(jax.random.key(seed), shape)

    hits = check(SMALL, draw, jnp.int32(5), grad=False).rewrites
    assert [hit.form for hit in hits if hit.form] == ["flat" if shape[-1] == 3 else "unrolled"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda key: jax.random.bits(key, (3, 1000)),
        lambda key: jax.vmap(lambda k: jax.random.uniform(k, (9, 50)))(jax.random.split(key, 5)),
    ],
)
def test_random_bits_are_the_same(fn):
    assert check(SMALL, fn, jax.random.key(5), grad=False, tolerance=0).hits["unrolled_threefry"]


def test_other_generators_stay():
    def draw(key):
        return jax.random.bits(key, (4096,))

    assert not run_on(SMALL, draw, jax.random.key(0, impl="rbg")).hits
    with jax.threefry_partitionable(False):
        assert not run_on(SMALL, lambda key: draw(key), jax.random.key(0)).hits


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.nn.softplus(x[0]),
        lambda x: jax.nn.softplus(x.astype(jnp.bfloat16)),
        lambda x: jnp.log1p(jnp.exp(-x)),
        lambda x: jnp.argsort(x, 1),
        lambda x: jnp.sort(x[0, :8]),
    ],
)
def test_near_misses_stay(fn):
    graph = run_on(passes.normalise, fn, GRID).graph
    assert passes.cpu_vectorize(graph, device="cpu").same_as(graph)
