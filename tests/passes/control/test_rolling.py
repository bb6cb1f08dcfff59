import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab import passes
from graphlab.passes.control.rolling.repeats import Repeat, find_repeats
from tests.support import assert_close, check, normal, ops_of, run_on

STEPS = 12


def rolled(fn, *args, scans=1, **options):
    run = check(passes.roll_loops, fn, *args, **options)
    assert [node.op for node in run.graph.nodes].count("scan") == scans
    return run


def recurrence(w, xs):
    h, states = jnp.zeros(3), []
    for step, x in enumerate(xs):
        h = jax.nn.relu(h @ w + x) * (1 + step / len(xs))
        states.append(h)
    return jnp.stack(states, 1)


def gradient(w, xs):
    return jax.grad(lambda *a: jnp.sum(recurrence(*a) ** 2), (0, 1))(w, xs)


def test_blocks_are_found_although_they_repeat_inside():
    block = [1, 1, 2, 2, 1, 1, 1, 2, 2, 2]
    assert find_repeats([7, *block * 20, 8], 10)[0] == Repeat(1, 10, 20)


def test_time_steps_with_their_own_inputs_and_literals():
    rolled(recurrence, normal(3, 3) / 2, normal(STEPS, 3))


def test_a_backward_pass_reads_the_forward_pass_in_reverse():
    run = rolled(gradient, normal(3, 3) / 2, normal(STEPS, 3), scans=2)
    scans = [node for node in run.graph.nodes if node.op == "scan"]
    assert [scan.params["reverse"] for scan in scans] == [False, True]


def test_the_rolled_graph_does_not_grow_with_the_steps():
    sizes = [run_on(graphlab.O3, gradient, normal(3, 3), normal(n, 3)).graph.size for n in (70, 99)]
    assert sizes[0] == sizes[1] < 250


def layers(h, weights):
    for w in weights:
        h = h + jnp.tanh(h @ w)
    return h


def test_layers_with_their_own_weights():
    rolled(layers, normal(2, 3), [normal(3, 3, seed=i) for i in range(6)])


def test_o3_does_not_copy_large_weights_on_every_call():
    weights = [jax.ShapeDtypeStruct((64, 64), jnp.float32)] * 70
    run = run_on(passes.roll_long_loops, layers, normal(2, 64), weights)
    assert "scan" not in run.graph.ops
    assert "would copy" in run.declined[0].reason


def test_a_step_may_read_several_steps_back():
    def fn(a, b, c):
        for _ in range(STEPS):
            a, b, c = b, c, jnp.sin(a) + c
        return a, b

    rolled(fn, *normal(3, 2))


def test_two_updates_that_look_alike_are_one_step():
    def fn(x, v, p, q):
        for _ in range(STEPS):
            x = x + v * x
            v = v + x * q
        return x * p, v

    rolled(fn, *normal(4, 2) / 20)


def test_some_steps_are_read_afterwards():
    def fn(x):
        states = [x]
        for _ in range(STEPS):
            states.append(jnp.cos(states[-1]) * 2)
        return states[4], jnp.concatenate(states[::-3]), states[-1]

    rolled(fn, normal(2))


def test_rows_that_are_all_returned_are_not_rolled():
    assert not run_on(passes.roll_loops, list, normal(STEPS, 2)).hits


def test_an_odd_step_splits_the_loop():
    def fn(x):
        for step in range(2 * STEPS):
            y = jnp.sin(x)
            x = y * (y if step == 9 else x) + 1
        return x

    rolled(fn, normal(2), scans=2)


def test_keys_give_the_same_bits():
    def fn(key, total):
        for _ in range(5):
            key, use = jax.random.split(key)
            total = total * 3 + jax.random.bits(use, (2,))
        return key, total

    rolled(fn, jax.random.key(1), jnp.zeros(2, jnp.uint32), grad=False)


def test_a_start_without_a_derivative_makes_no_nan():
    def fn(drag):
        speed = jnp.zeros(2)
        for _ in range(STEPS):
            speed = speed + 1 - drag * jnp.sqrt(speed)
        return speed

    graph = rolled(fn, 0.5).graph
    assert_close(jax.jit(jax.jacfwd(fn))(0.5), jax.jit(jax.jacfwd(graph))(0.5))


def test_steps_with_different_derivative_rules_stay_apart():
    def fn(x):
        for slope in np.arange(STEPS, dtype=np.float32):
            step = jax.custom_jvp(jnp.sin)
            step.defjvps(lambda tangent, *_, slope=slope: slope * tangent)
            x = step(x)
        return x

    assert "scan" not in ops_of(run_on(passes.roll_loops, fn, 1.0).graph)


@pytest.mark.parametrize("effect", [True, False])
def test_effects_are_not_rolled(effect):
    def fn(x):
        for _ in range(STEPS):
            x = jnp.sin(x) + 1
            if effect:
                jax.debug.print("{}", x)
        return x

    assert ("scan" in run_on(passes.roll_loops, fn, 1.0).graph.ops) != effect
