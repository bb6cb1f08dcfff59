"""Programs that XLA runs correctly, and would not once a rule had changed them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from tests.support import assert_close, graph_of, normal, run_on

FORMS = graphlab.O3.without("region_as_kernel", "loop_as_kernel")
ROWS = np.arange(64)[:, None]


def shift_by_joining(x, i):
    queue = x + 1
    return jnp.concatenate([queue[:1], queue[:7], queue[8:]])[None]


def shift_by_adding(x, i):
    queue = x + 1
    return (queue + jnp.pad(queue[:7], ((1, 56), (0, 0))))[None]


def mirror_a_row(x, i):
    table = x + 1
    return jnp.where(ROWS == -i, table[1, ::-1], table)[None]


def select_out_of_range(x, i):
    return jnp.where(ROWS == i, x[0], jnp.roll(x, 4 * i, 0))


def select_in_a_clamped_window(x, i):
    window = lax.dynamic_slice_in_dim(jnp.tile(x, (2, 1)) * ROWS[1], -99 * i, 64)
    return jnp.where(ROWS == -i, x[0], window)


def add_out_of_range(x, i):
    patch = lax.dynamic_update_slice(jnp.zeros_like(x), x[:2], (-99 * i, 0))
    return jnp.roll(x, -4 * i, 0) + patch


def shift_in_one_step(x, i):
    def step(_, row):
        queue = row + x
        return None, queue.at[1:].set(queue[:-1])

    return lax.scan(step, None, x[None])[1]


def crop_before_a_convolution(x, i):
    cropped = lax.pad(x[None, None], 0.0, [(0, 0, 0), (0, 0, 0), (-1, 0, 0), (0, 0, 0)])
    turned = jnp.transpose(cropped, (0, 2, 3, 1))
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        turned, normal(3, 3, 1, 64), (1, 1), "SAME", None, None, numbers
    )


@pytest.mark.parametrize("level", [graphlab.O2, FORMS, graphlab.O3], ids=["O2", "forms", "O3"])
@pytest.mark.parametrize(
    ("fn", "rule"),
    [
        (shift_by_joining, "splice_in_place"),
        (shift_by_adding, "add_in_place"),
        (mirror_a_row, "select_in_place"),
        (select_out_of_range, "select_in_place"),
        (select_in_a_clamped_window, "select_in_place"),
        (add_out_of_range, "add_in_place"),
        (shift_in_one_step, "unroll_short_loop"),
        (crop_before_a_convolution, "avoid_miscompiles"),
    ],
)
def test_the_result_is_that_of_running_op_by_op(fn, rule, level):
    args = normal(64, 16), jnp.int32(-1)
    run = run_on(level, fn, *args)
    assert rule in run.hits or "region_as_kernel" in run.hits
    with jax.disable_jit():
        expected = fn(*args)
    assert_close(expected, jax.jit(run.graph)(*args)[0])


def test_a_poolings_gradient_may_feed_a_padded_convolution():
    def loss(x):
        y = lax.conv(x, normal(40, 40, 3, 3), (1, 1), "SAME")
        return (
            lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 1, 1), "SAME") ** 2
        ).sum()

    x = normal(1, 40, 8, 8)
    run = run_on(FORMS, jax.grad(loss), x)
    assert "pool_gradient" in run.hits
    assert_close(jax.grad(loss)(x), jax.jit(run.graph)(x)[0])


def test_a_batched_loop_may_reduce_a_thin_product():
    matrix, rows = normal(3, 3), normal(40000, 3)
    run = run_on(graphlab.O2, lambda x: lax.map(lambda r: jnp.sum((matrix @ r) ** 2), x), rows)
    assert "vectorize_loop" in run.hits
    expected = np.sum((np.asarray(rows) @ np.asarray(matrix).T) ** 2, 1)
    assert_close(jnp.asarray(expected), jax.jit(run.graph)(rows)[0])


@pytest.mark.parametrize("fn", [shift_in_one_step, select_in_a_clamped_window, add_out_of_range])
def test_a_repair_is_made_once(fn):
    graph = graphlab.O2(graph_of(fn, normal(64, 16), jnp.int32(-1)))
    assert passes.avoid_miscompiles(graph).same_as(graph)


def test_an_update_and_a_slice_on_their_own_are_left_alone():
    def fn(x, i):
        return lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i, 0), (2, 16)) * 2, (i, 0))

    graph = graph_of(fn, normal(64, 16), 0)
    assert passes.avoid_miscompiles(graph).same_as(graph)


def test_a_shifted_array_is_stored_if_a_gradient_seeks_its_maximum():
    def loss(a, b):
        scores = a * b + a
        return jnp.exp(scores - scores.max(-1, keepdims=True)).sum()

    run = run_on(passes.avoid_miscompiles, jax.grad(loss), *normal(2, 8, 8))
    assert run.hits["avoid_miscompiles"] == 1


def test_an_unrolled_sum_is_stored_if_a_gradient_seeks_its_maximum():
    loss = jax.grad(lambda a, b: (a * b).sum(-1).max(0).sum())
    run = run_on(FORMS.choosing({"short_sum": "loop"}), loss, *normal(2, 8, 8, 3))
    assert run.hits["short_sum"] and run.hits["avoid_miscompiles"] == 1
