"""Hoisting, counted loops and unrolling."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from graphlab import passes
from graphlab.passes import hoist_invariants
from tests.support import check, normal, ops_of, run_on


def test_invariants_leave_nested_loops():
    def fn(a, xs):
        def outer(h, x):
            return lax.scan(lambda g, _: (jnp.exp(a) * g + x, None), h, length=3)[0], None

        return lax.scan(outer, xs[0], xs)[0]

    assert "exp" in check([hoist_invariants], fn, normal(3), normal(5, 3)).graph.ops


@pytest.mark.parametrize("limit", [-9.0, 3.0])
def test_invariants_leave_both_bodies_of_a_while(limit):
    def fn(a, limit):
        return lax.while_loop(lambda x: x < jnp.sinh(limit), lambda x: x + jnp.exp(a), a)

    run = check([hoist_invariants], fn, jnp.float32(0.5), jnp.float32(limit), grad=False)
    assert {"sinh", "exp"} <= run.graph.ops


def test_an_effect_stays_while_pure_work_moves():
    log = []

    def fn(a):
        def step(_, x):
            jax.debug.callback(log.append, jnp.exp(a), ordered=True)
            return x

        return lax.fori_loop(0, 3, step, a)

    graph = run_on([hoist_invariants], fn, 0.0).graph
    jax.jit(graph)(0.0)
    jax.effects_barrier()
    assert "exp" in graph.ops
    assert log == [1, 1, 1]


def test_a_cheap_outer_sum_is_not_stored():
    def fn(a, h):
        return lax.fori_loop(0, 5, lambda _, h: h * (a[:, None] + a), h)

    assert not run_on([hoist_invariants], fn, normal(4), normal(4, 4)).hits


def test_hoisting_keeps_to_a_memory_budget():
    def fn(w, h):
        return lax.fori_loop(0, 5, lambda _, h: h @ w.astype(h.dtype), h)

    w, h = jax.ShapeDtypeStruct((4096, 4096), jnp.int8), jax.ShapeDtypeStruct((4096,), jnp.float32)
    run = run_on([hoist_invariants], fn, w, h)
    assert not run.hits
    assert "too much memory" in run.declined[0].reason


def counting(start, amount, relation, bound):
    def fn(n):
        def step(carry):
            return carry[0] + amount, 2 * carry[1] + n

        return lax.while_loop(lambda carry: relation(carry[0], bound), step, (start, n))

    return fn


@pytest.mark.parametrize(
    ("start", "amount", "relation", "bound", "length"),
    [
        (0, 3, operator.lt, 20, 7),
        (0, 2, operator.le, 10, 6),
        (9, -1, operator.ge, 0, 10),
        (1, 4, operator.ne, 21, 5),
        (0, 1, lambda i, bound: lax.gt(bound, i), 6, 6),
        (5, 1, operator.lt, 2, 0),
    ],
)
def test_a_counted_while_becomes_a_scan(start, amount, relation, bound, length):
    run = check(passes.loops, counting(start, amount, relation, bound), jnp.int32(1), grad=False)
    assert [node.params["length"] for node in run.graph.nodes if node.bodies] == [length]


@pytest.mark.parametrize(
    ("start", "relation", "bound"),
    [(np.uint8(250), operator.ne, 6), (np.int8(0), operator.lt, 127)],
)
def test_a_counter_that_wraps_stays_a_while(start, relation, bound):
    run = run_on(passes.loops, counting(start, 3, relation, bound), jnp.int32(1))
    assert "while" in run.graph.ops
    assert "wrap around" in run.declined[0].reason


@pytest.mark.parametrize("reverse", [False, True])
def test_a_short_loop_is_unrolled(reverse):
    def fn(xs):
        return lax.scan(lambda c, x: (c / 2 + x, c * x), xs[0], xs, reverse=reverse)

    assert "scan" not in ops_of(check(passes.loops, fn, normal(3, 2)).graph)
    assert "scan" in ops_of(run_on(passes.loops, fn, normal(3, 2048)).graph)


@pytest.mark.parametrize(("dtype", "hits"), [(jnp.float32, 1), (jnp.bfloat16, 0)])
def test_a_row_that_repeats_is_read_from_one_copy(dtype, hits):
    def fn(w, xs):
        rows = jnp.broadcast_to(w, (len(xs), 3, 4)), xs
        return lax.scan(lambda h, x: (jnp.sin(h * x[0]) + x[1], h), xs[0], rows, reverse=True)

    run = check(passes.loops, fn, normal(4, dtype=dtype), normal(6, 3, 4, dtype=dtype))
    assert run.hits["repeated_rows"] == hits
    assert run.graph.nodes[-1].params["num_consts"] == hits
