import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab

X = jnp.array([2.5, 4.0])


def countdown(x):
    return lax.scan(lambda y, _: (y - 1, jnp.sqrt(y) * 2), x, length=6)[1]


@pytest.mark.parametrize("form", ["function", "jaxpr", "optimised"])
def test_the_op_line_step_and_operands_are_named(form):
    program = jax.make_jaxpr(countdown)(X) if form == "jaxpr" else countdown
    options = {"pipeline": graphlab.O1} if form == "optimised" else {}
    found = graphlab.first_nan(program, X, **options)
    assert (found.node.op, found.step, found.index) == ("sqrt", 3, (0,))
    assert found.source.line == countdown.__code__.co_firstlineno + 1
    assert found.operands[0].tolist() == [-0.5, 1.0]
    assert "at loop step 3\n  sqrt(-0.5) = nan at index [0]" in repr(found)


def test_a_nan_that_was_given_or_never_let_in_is_not_reported():
    assert graphlab.first_nan(countdown, X + 9) is None
    assert graphlab.first_nan(countdown, jnp.array([np.nan, 9])) is None
    assert graphlab.first_nan(jnp.var, X) is None
    assert graphlab.first_nan(lambda x: jnp.where(x > 3, jnp.nan, x), X).node.op == "select_n"


def test_a_nan_in_a_gradient_has_the_line_of_its_forward_op():
    def loss(x):
        root = jnp.sqrt(x)
        return (root * 0).sum()

    assert graphlab.first_nan(loss, X * 0) is None
    found = graphlab.first_nan(jax.grad(loss), X * 0)
    assert found.node.is_backward and found.step is None
    assert found.source.line == loss.__code__.co_firstlineno + 1


def test_nested_loops_branches_and_kernels():
    def f(x):
        def inner(y):
            return lax.cond(y[0] < 1, graphlab.kernel(lambda y: jnp.log(y) + 1), lambda y: y - 1, y)

        twice = lambda y: lax.fori_loop(0, 2, lambda _, y: inner(y) - 1, y)  # noqa: E731
        return lax.while_loop(lambda y: y[1] > -9, twice, x)

    found = graphlab.first_nan(f, X + 1)
    assert (found.node.op, found.steps, float(found.operands[0][0])) == ("log", (1, 0), -0.5)


def test_a_shard_map_is_one_node():
    mesh = jax.sharding.Mesh(jax.devices()[:1], "d")
    logarithm = jax.shard_map(jnp.log, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
    assert graphlab.first_nan(lambda x: logarithm(3 - x) + 1, X).node.op == "shard_map"


def test_a_masked_nan_can_be_passed_over():
    def f(x):
        return jnp.sqrt(jnp.where(x > 3, jnp.log(x - 3), -1))

    assert graphlab.first_nan(f, X).node.op == "log"
    assert graphlab.first_nan(f, X, where=lambda node: node.op != "log").node.op == "sqrt"
