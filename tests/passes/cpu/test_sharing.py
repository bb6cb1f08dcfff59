import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import passes
from graphlab.passes.cpu.sharing import store_shared
from tests.support import assert_close, check, normal, run_on

FOR_XLA = graphlab.O3.without("compile_kernels")
TAPS = 12
X, W = normal(128 + TAPS, 64), normal(TAPS, 64)


def filtered(x, w, taps=TAPS):
    return sum(x[i : i + len(x) - TAPS] * w[i] for i in range(taps)) + w[0]


def centred(y):
    return y - y.mean(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_long_result_with_two_readers_is_stored(dtype):
    args = X.astype(dtype), W.astype(dtype)
    tolerance = 8 * float(jnp.finfo(dtype).eps)
    run = check(store_shared, lambda x, w: centred(filtered(x, w)), *args, tolerance=tolerance)
    assert run.hits == {"store_shared": 1}


def test_xla_then_computes_it_once():
    def fn(x, w):
        y = filtered(x, w)
        return jnp.sin(y), jnp.cos(y), y * 2

    graph = run_on(store_shared, fn, X, W).graph
    with jax.default_device(jax.devices("cpu")[0]):
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (X, W)]
        flops = jax.jit(lambda *xs: graph(*xs)).lower(*specs).compile().cost_analysis()["flops"]
    assert flops < 1.5 * 2 * TAPS * 128 * 64


def test_a_depthwise_convolution_is_stored_for_its_norm():
    def fn(x, w):
        layout = ("NWC", "WIO", "NWC")
        y = jax.lax.conv_general_dilated(x, w, (1,), "SAME", None, None, layout, 64)
        return jax.nn.standardize(y)

    run = check(FOR_XLA, fn, X[None], W[:, None], grad=False)
    assert run.hits["store_shared"] == 1


def test_a_stage_of_a_stencil_is_stored_for_its_shifts():
    def smoothed(u):
        return u + sum(jnp.roll(u, step, axis) for step in (1, -1) for axis in (0, 1)) * 0.1

    assert check(FOR_XLA, lambda u: smoothed(smoothed(u)), X).hits["store_shared"] == 1


def test_what_a_gradient_compares_with_its_maximum_is_stored():
    slope, args = jax.grad(lambda h, x: (h * x + x).max(1).sum()), (normal(64, 3), normal(3))
    run = run_on(FOR_XLA, slope, *args)
    assert run.hits["avoid_miscompiles"] == 1
    assert_close(slope(*args), jax.jit(run.graph)(*args)[0])  # Op by op: `jax.jit` can be wrong.


def test_special_values_are_stored_as_they_are():
    x = X.at[3, 4].set(jnp.nan).at[40, 9].set(jnp.inf)
    run = check(store_shared, lambda x, w: ((y := filtered(x, w)), -y), x, W, grad=False)
    assert run.hits == {"store_shared": 1}


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: centred(filtered(x, w, taps=2)),
        lambda x, w: centred(filtered(x[:20], w)),
        lambda x, w: centred(jnp.tanh(filtered(x, w))),
        lambda x, w: jax.nn.silu(filtered(x, w)),
        lambda x, w: centred(jax.nn.silu(filtered(x, w))),
        lambda x, w: centred(sum(x[:, i, None] * w[i] for i in range(TAPS))),
    ],
    ids=["short", "small", "stored anyway", "one kernel", "in memory", "spread out"],
)
def test_other_results_are_left_to_xla(fn):
    assert not run_on([passes.inline, store_shared], fn, X, W).hits


def test_it_is_for_a_cpu_alone():
    assert not run_on(store_shared, lambda x, w: centred(filtered(x, w)), X, W, device="gpu").hits
