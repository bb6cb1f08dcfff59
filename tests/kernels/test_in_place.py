"""Donated arguments and the carries of XLA's loops are overwritten, not copied."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphlab
from graphlab import targets
from tests.kernels.support import as_kernel, machine, needs_kernels
from tests.support import assert_close, normal

pytestmark = needs_kernels
FORCED = graphlab.O3.choosing({"region_as_kernel": "kernel", "loop_as_kernel": "kernel"})
ADAM = optax.adam(1e-2, eps=1e-4)


def train(unused, weights, state, x):
    def loss(weights):
        y = x
        for w in weights:
            y = jnp.tanh(y @ w)
        return (y**2).mean()

    updates, state = ADAM.update(jax.grad(loss)(weights), state)
    return optax.apply_updates(weights, updates), state


def test_a_training_step_needs_no_second_copy_of_its_state():
    weights = list(normal(4, 256, 256) / 16)
    args = 0.0, weights, ADAM.init(weights), normal(8, 256)
    expected = jax.jit(train)(*args)
    fast = graphlab.optimize(train, pipeline=FORCED, donate_argnums=(1, 2))
    (kernel,) = graphlab.run_of(fast, *args).kernels
    assert len(kernel.aliases) >= 12
    assert fast.lower(*args).compile().memory_analysis().temp_size_in_bytes < 8 * weights[0].nbytes
    assert_close(expected, fast(*args), 1e-3)


@pytest.mark.parametrize("on", ["host", "tiled"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: (x.T + y, y * 2),
        lambda x, y: (jnp.roll(x, 1, 0) + x, y[::-1] + 1),
        lambda x, y: (y + 1, x - 1),
        lambda x, y: (x + y, x * y),
        lambda x, y: (x @ y, y - x.sum(0)),
        lambda x, y: (jnp.sin(x), x.reshape(-1)[::-1].reshape(x.shape) + y.cumsum(1)),
        lambda x, y: (jax.lax.scan(lambda c, row: (c + row, c * x[0]), x[1], x)[1], y / y.max()),
    ],
)
def test_nothing_is_overwritten_before_it_is_read(fn, on):
    x, y = map(np.asarray, normal(2, 37, 37))
    with targets.assuming(machine(on)):
        fast = graphlab.optimize(lambda x, y: fn(x, y), pipeline=FORCED, donate_argnums=(0, 1))
        assert_close(fn(x, y), fast(jnp.array(x), jnp.array(y)), 1e-5)


def test_a_kernel_in_xlas_loop_updates_its_carry():
    def decay(x):
        return jax.lax.fori_loop(0, 5, lambda i, x: jnp.tanh(x) * x.mean() + i, x)

    x = normal(64, 64)
    fast = graphlab.optimize(decay, pipeline=FORCED.without("loop_as_kernel"))
    assert [len(kernel.aliases) > 0 for kernel in graphlab.run_of(fast, x).kernels] == [True]
    assert_close(decay(x), fast(x), 1e-5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.lax.scan(lambda c, _: (jnp.tanh(c), c.sum()), x, length=0)[0],
        lambda x: jax.lax.dynamic_update_slice(x, x[:0], (1, 0)),
    ],
)
def test_an_update_that_changes_nothing_still_returns_its_operand(fn):
    x = normal(64, 64)
    np.testing.assert_array_equal(as_kernel(lambda x, y: (fn(x), y + 1), x, x)[0], x)
