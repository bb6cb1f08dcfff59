import jax
import jax.numpy as jnp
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


def test_no_cpu_form_is_chosen_for_a_gpu():
    both = graphlab.stages([passes.cpu_loops, passes.schedule_marked_kernels])
    assert not run_on(both, decaying, normal(64, 4), normal(16, 64), device="gpu").hits.keys() - {
        "hoist_invariants"
    }
