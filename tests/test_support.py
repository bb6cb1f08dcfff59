"""The helpers that judge every pass must not be easy to fool."""

import jax
import jax.numpy as jnp
import pytest

import graphlab
from tests.support import assert_close, check, normal


def test_a_mask_widens_no_tolerance():
    masked = jnp.where(jnp.tri(8, dtype=bool), normal(8, 8), -1e9)
    assert_close(masked, masked * (1 + 1e-6))
    with pytest.raises(AssertionError):
        assert_close(masked, masked + 1e-3)
    with pytest.raises(AssertionError):
        assert_close(jnp.array(jnp.inf), jnp.array(-jnp.inf))


def replacing(op, wrong):
    def replace(graph):
        return graph.map(lambda node, *xs: wrong(*xs) if node.op == op else None)

    return graphlab.stages([replace])


def hush(graph):
    return graph.replace(nodes=tuple(node for node in graph.nodes if not node.has_effects))


@pytest.mark.parametrize(
    ("passes", "fn", "x"),
    [
        (replacing("square", lambda x: x), jnp.square, jnp.ones(8)),
        (replacing("abs", lambda x: x), jnp.abs, jnp.arange(8)),
        (replacing("expm1", lambda x: jnp.exp(x) - 1), jnp.expm1, jnp.ones(8)),
        (graphlab.stages([hush]), lambda x: jax.debug.callback(lambda: None) or x, normal(8)),
    ],
    ids=["ones", "negative integers", "tiny inputs", "a lost effect"],
)
def test_a_pass_that_is_right_only_on_the_given_arguments_fails(passes, fn, x):
    with pytest.raises(graphlab.VerificationError):
        check(passes, fn, x, grad=False)
