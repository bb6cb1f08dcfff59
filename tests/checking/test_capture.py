import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from tests.support import assert_close, normal

X = normal(4)


def op(name):
    return lambda node: node.op == name


def only(values):
    ((array,),) = values.values()
    return array


@pytest.mark.parametrize("form", ["function", "jaxpr", "graph"])
def test_any_form_of_program_gives_its_values(form):
    def f(x):
        return jax.nn.relu(jnp.sin(x)).sum()

    program = {"function": f, "jaxpr": jax.make_jaxpr(f)(X), "graph": graphlab.graph_of(f, X)}[form]
    values = graphlab.capture(program, X, where=lambda node: node.op in ("sin", "max"))
    assert_close([jnp.sin(X), jnp.maximum(jnp.sin(X), 0)], list(values.values()))
    assert form != "graph" or program.nodes[0] in values


def test_each_call_of_a_jitted_function_has_its_own_values():
    inner = jax.jit(lambda x: jnp.sin(x))

    def f(x):
        for _ in range(3):
            x = inner(x)
        return x

    values = graphlab.capture(f, X, where=op("sin"))
    assert_close([inner(X), inner(inner(X)), f(X)], list(values.values()))


def test_nested_loops_have_an_axis_each_and_rows_keep_their_order():
    xs = normal(3, 5, 2)

    def f(xs):
        def outer(total, row):
            return lax.scan(lambda t, x: (t + jnp.sin(x), None), total, row, reverse=True)

        return lax.scan(outer, jnp.zeros(2), xs)[0]

    assert_close(jnp.sin(xs), only(graphlab.capture(f, xs, where=op("sin"))))
    assert_close(xs, only(graphlab.capture(f, xs, where=op("sin"), operands=True)))
    peaks = graphlab.capture(f, xs, where=op("sin"), summary=jnp.max)
    assert_close(jnp.sin(xs).max(-1), only(peaks))


def test_a_branch_in_a_while_loop_gives_the_steps_at_which_it_ran():
    def collatz(n):
        step = lambda n: lax.cond(n % 2 == 1, lambda: 3 * n + 1, lambda: n >> 1)  # noqa: E731
        return lax.while_loop(lambda n: n > 1, step, n)

    values = graphlab.capture(collatz, 6, where=op("mul"))
    assert only(values).tolist() == [9, 15]
    assert [steps.tolist() for steps in values.steps.values()] == [[[1], [3]]]
    assert not graphlab.capture(collatz, 1, where=op("mul"))


def test_lanes_of_a_batched_while_loop_stop_by_themselves():
    f = jax.vmap(lambda x: jnp.sqrt(lax.while_loop(lambda y: y < 8, lambda y: y * 2, x)))
    x = jnp.array([1.0, 5.0])
    values = graphlab.capture(f, x, where=lambda node: node.op in ("mul", "sqrt"))
    assert_close(f(x), list(values.values())[-1])


def test_keys_in_a_loop_stay_keys():
    def f(key):
        return lax.scan(lambda k, i: (jax.random.fold_in(k, i), None), key, jnp.arange(3))[0]

    keys = only(graphlab.capture(f, jax.random.key(0), where=op("random_fold_in")))
    assert keys.shape == (3,) and keys[-1] == f(jax.random.key(0))


def test_values_inside_a_kernel_and_a_linear_solve():
    a = normal(3, 3) + 4 * jnp.eye(3)

    def f(a, b):
        return graphlab.kernel(lambda x: jnp.exp(x).sum())(jnp.linalg.solve(a, b))

    values = graphlab.capture(f, a, X[:3], pipeline=graphlab.O1)
    by_op = {node.op: results for node, results in values.items()}
    assert_close(jnp.exp(np.linalg.solve(a, X[:3])), by_op["exp"])
    assert_close(f(a, X[:3]), by_op["kernel"])
    assert "triangular_solve" in by_op


def test_mistakes_are_named():
    jaxpr = jax.make_jaxpr(jnp.sin)(X)
    with pytest.raises(TypeError, match="where takes a function"):
        graphlab.capture(jaxpr, X, where="sin")
    with pytest.raises(TypeError, match=r"takes \[f32\[4\]\]"):
        graphlab.capture(jaxpr, X[:2])
    with pytest.raises(KeyError, match="another trace"):
        graphlab.capture(jaxpr, X)[graphlab.graph_of(jaxpr).nodes[0]]
