"""Kernels give XLA's results, however they are scheduled."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from tests.kernels.programs import PROGRAMS
from tests.kernels.support import agrees, as_kernel, machine, needs_kernels
from tests.support import normal

pytestmark = needs_kernels


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_kernel_agrees_with_xla(name):
    agrees(*PROGRAMS[name], on=("host", "tiled", "baseline"))


@pytest.mark.parametrize("columns", [48, 58, 112, 250])
def test_no_width_of_a_product_is_taken_apart_lane_by_lane(columns):
    graph = graphlab.graph_of(
        lambda x, w: jnp.tanh(x @ w + w[0]), normal(500, 300), normal(300, columns)
    )
    planned = graphlab.kernels.plan(graph, machine("host"))
    widths = {int(n) for n in re.findall(r"phi <(\d+) x", planned.source)}
    assert widths and all(
        n * 4 <= planned.machine.vector_bytes or n.bit_count() == 1 for n in widths
    )


def test_the_halves_of_a_small_array_may_be_stored_in_either_order():
    def fn(x, y):
        z = jnp.pad(x * y, ((0, 1), (0, 0))) + jnp.pad(x - y, ((1, 0), (0, 0)))
        return z - z.mean(1, keepdims=True)

    agrees(fn, normal(1, 2), normal(1, 2) + 1)


@pytest.mark.parametrize(
    "shape, axis", [((4,), 0), ((2000,), 0), ((8, 400), 1), ((4, 3, 50), (0, 2))]
)
def test_factors_that_cancel_their_neighbours_do_not_overflow(shape, axis):
    x = jnp.resize(jnp.array([2.0**70, 2.0**-70]), shape)
    for on in "host", "tiled":
        assert (as_kernel(lambda x: x.prod(axis), x, on=on) == 1).all()


@pytest.mark.parametrize("length", [3, 5, 7, 15])
def test_an_offset_leaks_into_no_other_frequency(length):
    spectrum = as_kernel(jnp.fft.fft, jnp.full((2, length), 1234.567 + 890.123j))
    assert not spectrum[:, 1:].any()


def test_special_values_spoil_what_they_do_in_xla():
    agrees(jnp.linalg.qr, normal(2, 3, 3).at[1, 2, 1].set(jnp.nan))
    agrees(jnp.exp, jax.lax.complex(jnp.full(3, -jnp.inf), jnp.array([jnp.inf, jnp.nan, 1])))


@pytest.mark.parametrize(
    "rank, spread, groups, dtype",
    [
        (1, 2, 1, "float32"),
        (2, 3, 1, "float32"),
        (2, 2, 1, "bfloat16"),
        (2, 2, 2, "float32"),
        (3, 2, 1, "float32"),
        (2, 1, 2, "float32"),
        (2, 1, 1, "float64"),
        (1, 2, 2, "complex64"),
    ],
)
def test_a_weight_that_is_not_finite_spoils_the_outputs_that_it_does_in_xla(
    rank, spread, groups, dtype
):
    def convolve(x, w):
        geometry = (1,) * rank, [(3, 2)] * rank, (spread,) * rank
        return jax.lax.conv_general_dilated(x, w, *geometry, feature_group_count=groups)

    with jax.enable_x64(dtype == "float64"):
        x, w = np.ones((2, 4, *[5] * rank), dtype), np.ones((4, 4 // groups, *[3] * rank), dtype)
        w[1].flat[0], w[2].flat[-1] = np.nan, np.inf
        for on in "host", "tiled":
            both = (
                np.asarray(y, complex)
                for y in (as_kernel(convolve, x, w, on=on), jax.jit(convolve)(x, w))
            )
            np.testing.assert_array_equal(*(np.where(np.isfinite(y), y, -1) for y in both))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_stencil_takes_two_steps_at_a_time(reverse):
    def step(state, by):
        u, v, count = state
        return (jnp.roll(u, 1, 0) * by + jnp.roll(v, -1, 1), u, count + 1), u[0] * count

    def fn(u, rates):
        return jax.lax.scan(step, (u, -u, 0), rates, reverse=reverse)

    args = normal(12, 20), normal(6)
    assert (
        "3 times:" in graphlab.kernels.plan(graphlab.graph_of(fn, *args), machine("tiled")).schedule
    )
    agrees(fn, *args)
