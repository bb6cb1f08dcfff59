import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab import passes
from tests.support import check, normal, run_on

LOOPS = graphlab.stages([passes.normalise, passes.cpu_loops, passes.normalise])


def body_of(run):
    (loop,) = [node for node in run.graph.nodes if node.op in ("scan", "while")]
    return loop.bodies[-1]


def decaying(rates, xs, keep=False):
    def step(h, x):
        h = jnp.exp(-(rates**2) * x[:, None] ** 2) * h + x[:4]
        return h, h if keep else (h @ x[4:8], h.sum(1))

    return lax.scan(step, rates, xs)


def test_a_short_last_axis_of_the_state_moves_inward():
    body = body_of(check(LOOPS, decaying, normal(64, 4), normal(8, 64)))
    assert body.outputs[0].shape == (4, 64)
    assert (64, 4) not in [value.shape for node in body.nodes for value in node.outputs]


def test_a_state_that_is_stacked_keeps_its_layout():
    run = run_on(LOOPS, lambda *a: decaying(*a, keep=True), normal(64, 4), normal(8, 64))
    assert "long_axis_last" not in run.hits


def test_a_carry_that_is_transposed_there_and_back_stays_transposed():
    def step(h, _):
        h = jnp.cumsum(h.transpose(1, 2, 0), 1).transpose(2, 0, 1)
        return h, h

    body = body_of(check(LOOPS, lambda h: lax.scan(step, h, length=5), normal(2, 3, 4)))
    assert "transpose" not in body.ops


def test_weights_on_the_left_are_transposed_once():
    def fn(u, w, h):
        layers = jax.vmap(lambda row: w @ jnp.tanh(u @ row))
        return lax.fori_loop(0, 16, lambda _, h: h + layers(h) / 9, h)

    body = body_of(check(LOOPS, fn, normal(5, 3) / 2, normal(3, 5) / 2, normal(4, 3)))
    assert "transpose" not in body.ops
    products = [node for node in body.nodes if node.op == "dot_general"]
    assert [node.params["dimension_numbers"][0] for node in products] == [((1,), (0,))] * 2


def test_columns_that_would_need_transposing_in_every_step_stay_columns():
    def fn(w, h):
        return lax.fori_loop(0, 16, lambda _, h: jnp.tanh(w @ h), h)

    assert "rows_times_weights" not in run_on(LOOPS, fn, normal(5, 5), normal(5, 3)).hits


def gated(u, w, h, steps=16):
    return lax.fori_loop(0, steps, lambda _, h: jnp.tanh(h @ u) + jax.nn.sigmoid(h @ w), h)


@pytest.mark.parametrize(("steps", "products"), [(16, 1), (5, 2)])
def test_a_long_loop_joins_its_weights_beforehand(steps, products):
    args = normal(4, 4) / 3, normal(4, 4, seed=1) / 3, normal(2, 4)
    body = body_of(check(LOOPS, lambda *a: gated(*a, steps), *args))
    assert [node.op for node in body.nodes].count("dot_general") == products
    assert "concatenate" not in body.ops


@pytest.mark.parametrize(("size", "unroll"), [(2**17, 4), (2**8, 1)])
def test_only_steps_beyond_the_cache_are_fused(size, unroll):
    run = check(LOOPS, lambda x: lax.fori_loop(0, 9, lambda _, y: y / 2 + x, x), normal(size))
    assert run.graph.nodes[-1].params["unroll"] == unroll


@pytest.mark.parametrize(("summed", "hits"), [(True, 1), (False, 0)])
def test_gates_are_stored_if_they_are_computed_from_a_row(summed, hits):
    def cell(h, x):
        keep, new = jnp.split(x + jnp.tile(h, 2) if summed else x, 2, -1)
        return (lax.logistic(keep) * h + jnp.tanh(new),) * 2

    run = check(LOOPS, lambda h, xs: lax.scan(cell, h, xs), normal(2, 16), normal(5, 2, 32))
    assert run.hits["store_gates"] == hits


def test_no_cpu_form_is_chosen_for_a_gpu():
    both = graphlab.stages([passes.cpu_loops, passes.schedule_marked_kernels])
    assert not run_on(both, decaying, normal(64, 4), normal(16, 64), device="gpu").hits.keys() - {
        "hoist_invariants"
    }
