"""What a newcomer's first pass runs into."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab.rewriting import with_derivative_of
from tests.support import graph_of


def test_a_single_pass_runs_once():
    def plus_one(graph):
        return graph.map(lambda node, *xs: node(*xs) + 1 if node.op == "sin" else None)

    assert graphlab.optimize(jnp.sin, pipeline=plus_one)(0.0) == 1


def test_a_kernel_stays_in_value_and_grad():
    kernel = with_derivative_of(lambda x: 2 * x, jnp.round)
    assert jax.value_and_grad(kernel)(1.4) == (1, 2)


def test_a_value_from_inside_a_loop_is_explained():
    graph = graph_of(lambda x: lax.map(jnp.sin, x), jnp.ones(3))
    sine = next(node for node in graph.walk() if node.op == "sin")
    assert graph.body_of(sine) is graph.nodes[0].bodies[0]
    leaky, x = graph.replace(outputs=sine.outputs), jnp.ones(3)
    for use in (lambda: leaky(x), lambda: leaky.key, lambda: graphlab.capture(leaky, x)):
        with pytest.raises(ValueError, match=r"only inside the `scan` at test_pass.*\.capture"):
            use()
