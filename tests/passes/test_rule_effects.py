"""A custom rule may have effects that its function lacks, and they happen as often as before."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from tests.support import ops_of, run_on

LOG = []


def report(x):
    jax.debug.callback(LOG.append, x)
    return x


forward = jax.custom_jvp(lambda x: jnp.sin(x))
forward.defjvp(lambda primals, tangents: (jnp.sin(report(*primals)), *tangents))
backward = jax.custom_vjp(lambda x: jnp.sin(x))
backward.defvjp(lambda x: (jnp.sin(report(x)), None), lambda _, cotangent: (report(cotangent),))
batched = jax.custom_batching.custom_vmap(lambda x: jnp.sin(x))
batched.def_vmap(lambda size, mapped, x: (jnp.sin(report(x)), True))


def over_a_batch(fn):
    return lambda x: jax.vmap(fn)(x[None])


@pytest.mark.parametrize(
    ("tap", "transform"), [(forward, jax.grad), (backward, jax.grad), (batched, over_a_batch)]
)
@pytest.mark.parametrize(
    "program",
    [
        lambda tap, x: tap(x) + tap(x),
        lambda tap, x: [tap(x), x * 2][1],
        lambda tap, x: lax.scan(lambda c, _: (c * tap(x), None), x, length=10)[0],
        lambda tap, x: lax.map(tap, x * jnp.arange(10.0)).sum(),
    ],
    ids=["repeated", "unused", "invariant", "mapped"],
)
def test_a_rules_effects_all_happen(program, tap, transform):
    def fn(x):
        return program(tap, x)

    x = jnp.float32(1)
    graph = run_on(graphlab.O3, fn, x).graph
    counts = []
    for version in (fn, lambda x: graph(x)[0]):
        LOG.clear()
        jax.jit(transform(version))(x).block_until_ready()
        jax.effects_barrier()
        counts.append(len(LOG))
    assert counts[1] == counts[0] > 0


def test_calls_whose_rule_has_no_effects_are_still_merged():
    quiet = jax.custom_jvp(lambda x: jnp.sin(x))
    quiet.defjvp(lambda primals, tangents: (quiet(*primals), *tangents))
    graph = run_on(graphlab.O1, lambda x: quiet(x) + quiet(x), 1.0).graph
    assert ops_of(graph).count("sin") == 1
