import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from graphlab.passes.fusions.convolution import RULES
from tests.support import check, normal, ops_of, run_on

FUSE = [passes.normalise, graphlab.rewrite(RULES)]
X, W = normal(2, 4, 4, 4), normal(2, 2, 4, 4)
MEAN, VAR, GAIN, OFFSET = (
    normal(4) + 2,
    normal(4, seed=1) ** 2 + 0.5,
    normal(4, seed=2),
    normal(4, seed=3),
)


def conv(x, w=W, layout=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout, **options)


def norm(y, shape=(4,)):
    mean, var, gain, offset = (v.reshape(shape) for v in (MEAN, VAR, GAIN, OFFSET))
    return gain * ((y - mean) / jnp.sqrt(var + 1e-5)) + offset


def keras_norm(y):
    scale = lax.rsqrt(VAR + 1e-3) * GAIN
    return y * scale + (OFFSET - MEAN * scale)


def flax_norm(y):
    variables = {"params": {"scale": GAIN}, "batch_stats": {"mean": MEAN, "var": VAR}}
    return nn.BatchNorm(use_running_average=True, use_bias=False).apply(variables, y)


def counts(run):
    return {name: count for name, count in run.hits.items() if name.startswith("conv_")}


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: keras_norm(conv(x) + OFFSET),
        lambda x: flax_norm(conv(x, W[:, :, :2], feature_group_count=2)),
        lambda x: norm(conv(x, layout=("NCHW", "HWOI", "NCHW")), (4, 1, 1)),
        lambda x: norm(conv(x[:1])[0]),
        lambda x: norm(x @ W[0, 0]),
        lambda x: norm(jax.vmap(lambda row: W[0, 0] @ row)(x[0, 0])),
    ],
)
def test_the_scales_of_a_norm_become_one(fn):
    run = check([*FUSE, passes.fold_constants], fn, X)
    assert counts(run) == {"conv_bn": 1}
    assert [op for op in ops_of(run.graph) if op in ("mul", "div")] == ["mul"]


def test_the_mean_is_subtracted_before_the_scale():
    def fn(x, w, mean, var, gain):
        return (conv(x, w) - mean) * lax.rsqrt(var) * gain + OFFSET

    run = check(FUSE, fn, X, W, MEAN, VAR, GAIN)
    (node,) = (node for node in run.graph.nodes if node.op == "conv_bn")
    assert ops_of(node.bodies[0]) == ["conv_general_dilated", "sub", "mul", "add"]


@pytest.mark.parametrize(
    "activation", [jax.nn.relu, jax.nn.relu6, lambda y: jnp.maximum(0, y), jax.nn.leaky_relu]
)
def test_the_activation_joins_in_and_keeps_its_slope_at_zero(activation):
    def fn(x):
        return activation(conv(x) * GAIN + jnp.asarray([0.0, 0, 1, 2])), activation(conv(x * 2))

    run = check(FUSE, fn, X.at[0].set(0))
    assert counts(run) == {"conv_bn_relu": 1, "conv_relu": 1}


def test_a_bias_is_part_of_the_layer():
    run = check(FUSE, lambda x, b: jnp.tanh(b + conv(x)), X, OFFSET)
    assert [
        node.op
        for node in run.graph.nodes
        if node.op != "broadcast_in_dim" and node.op != "reshape"
    ] == ["conv_activation"]


def test_a_moving_average_of_a_gradient_is_no_batch_norm():
    def momentum(average, errors):
        return (0.1 * (errors @ W[0, 0]) + 0.9 * average) / 0.19 - OFFSET

    assert not counts(run_on(FUSE, momentum, MEAN, GAIN))


def test_nan_in_the_data_spoils_the_same_outputs():
    fn = lambda x: conv(x) * GAIN.at[0].set(0) + OFFSET  # noqa: E731
    assert counts(check(FUSE, fn, X.at[0, 1, 1, 0].set(np.inf), grad=False))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: conv(norm(x)),  # The padding is not shifted.
        lambda x: norm(conv(x, layout=("NCHW", "HWIO", "NCHW"))),  # Along the width.
        lambda x: (conv(x) + OFFSET) * GAIN,  # A bias and a gain, but no norm.
        lambda x: OFFSET - conv(x) * GAIN,
        lambda x: jax.nn.relu(conv(x) + x),
        lambda x: jax.nn.relu(conv(x) + OFFSET[:, None]),
    ],
)
def test_near_misses_are_left_alone(fn):
    assert not counts(run_on(FUSE, fn, X))


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: ((y := conv(x)) - y.mean((0, 1, 2))) * GAIN + OFFSET, "training mode"),
        (lambda x: (norm(y := conv(x)), jnp.sin(y)), "also read by `sin`"),
        (
            lambda x: (
                conv(*(v.astype("bfloat16") for v in (x, W))) * GAIN.astype("bfloat16")
                + OFFSET.astype("bfloat16")
            ),
            "rounded to bfloat16",
        ),
    ],
)
def test_refusals_say_why(fn, reason):
    run = run_on(FUSE, fn, X)
    assert not counts(run)
    assert any(reason in note.reason for note in run.declined)
