import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from tests.support import normal

X, W = normal(4, 4), normal(4, 4, seed=1)


def changes(*args):
    found = graphlab.diff(*args)
    return [node.op for node in found.removed], [node.op for node in found.added]


def deep(at=(), extra=jnp.cos):
    def model(x, w):
        for layer in range(30):
            x = jax.nn.relu(x @ w + jnp.ones(4)) + x
            x = extra(x) if layer in at else x
        return x

    return model


@pytest.mark.parametrize("at", [[0], [13], [29], [3, 4, 20]])
def test_an_inserted_node_is_one_change(at):
    plain, longer = (jax.make_jaxpr(deep(places))(X, W) for places in ((), at))
    assert changes(plain, longer) == ([], ["cos"] * len(at))
    assert changes(longer, plain) == (["cos"] * len(at), [])


def test_an_inserted_node_may_look_like_its_neighbours():
    longer = deep([3, 4, 20], lambda x: x + x)
    assert changes(deep(), longer, X, W) == ([], ["add"] * 3)


def test_two_traces_and_another_order_of_statements_do_not_differ():
    def f(x):
        a, b = jnp.sin(x), x.at[jnp.array([0, 2])].add(1) * np.arange(400.0).reshape(100, 1, 4)
        return a + b

    def g(x):
        b, a = x.at[jnp.array([0, 2])].add(1) * np.arange(400.0).reshape(100, 1, 4), jnp.sin(x)
        return a + b

    assert not graphlab.diff(f, g, X)
    assert not graphlab.diff(deep(), deep(), X, W)


@pytest.mark.parametrize(
    ("after", "op"),
    [
        (lambda x, y: jnp.sin((y - x) * 2).sum(0), "sub"),
        (lambda x, y: jnp.sin((x - y) * 3).sum(0), "mul"),
        (lambda x, y: jnp.sin((x - y) * 2).sum(1), "reduce_sum"),
    ],
)
def test_other_operands_constants_or_parameters_are_a_change(after, op):
    assert changes(lambda x, y: jnp.sin((x - y) * 2).sum(0), after, X, W) == ([op], [op])


def test_outputs_in_another_order_differ():
    found = graphlab.diff(lambda x: (-x, x * x), lambda x: (x * x, -x), X)
    assert found and "other inputs or outputs" in repr(found)


def test_a_change_in_a_loop_or_a_fused_op_is_that_of_the_node_inside():
    def loop(step):
        return lambda x, w: lax.scan(lambda h, _: (jnp.tanh(step(h * 2, w)), None), x, length=3)[0]

    assert changes(loop(lambda h, w: h), loop(jnp.dot), X, W) == ([], ["dot_general"])
    fused = graphlab.rewrite([graphlab.fusion("wave", ["sin", "exp"])])(
        graphlab.graph_of(lambda x: jnp.exp(jnp.sin(x)), X)
    )

    def cosines(graph):
        return graph.map(lambda node, *xs: jnp.cos(*xs) if node.op == "sin" else None)

    assert not graphlab.diff(fused, fused.to_jaxpr())
    assert changes(fused, cosines) == (["sin"], ["cos"])


def test_a_pipeline_stands_for_its_result():
    assert changes(lambda x: jnp.sin(x * 1) + jnp.sin(x), graphlab.O1, X) == (["mul", "sin"], [])
