import itertools

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import rewrite, rule, why_not
from tests.support import assert_close, graph_of, normal, run_on

X, A, B = normal(2, 3), normal(3, 3), normal(3, 3, seed=1)


@rule(lambda x, a, b: (x @ a, x @ b), shapes=[(2, 3), (3, 4), (3, 5)])
def merge(x, a, b):
    return jnp.split(x @ jnp.concatenate([a, b], 1), [a.shape[1]], 1)


@rule(lambda a, b: (jnp.sin(a), jnp.sin(b)))
def stack_sines(a, b):
    return tuple(jnp.sin(jnp.stack([a, b])))


def hits(rules, fn, *args):
    run = run_on(graphlab.stages([rewrite(rules)]), fn, *args)
    assert_close(fn(*args), run.graph(*args))
    assert why_not(rules[0], run).fired == why_not(rules[0], fn, *args).fired == bool(run.hits)
    return sum(run.hits.values())


STATEMENTS = {
    "p": lambda v: v["x"] @ v["a"],
    "u": lambda v: jnp.tanh(v["p"]),
    "c": lambda v: jnp.exp(v["b"]),
    "q": lambda v: v["x"] @ v["c"],
    "w": lambda v: jnp.cos(v["q"]),
}
ORDERS = [
    "".join(order)
    for order in itertools.permutations(STATEMENTS)
    if order.index("p") < order.index("u")
    and order.index("c") < order.index("q") < order.index("w")
]


@pytest.mark.parametrize("order", ORDERS)
def test_it_fires_in_any_order_of_the_statements(order):
    def f(x, a, b):
        values = {"x": x, "a": a, "b": b}
        for name in order:
            values[name] = STATEMENTS[name](values)
        return values["u"] + values["w"]

    assert hits([merge], f, X, A, B) == 1


def test_every_pair_is_taken_in_one_sweep_even_with_no_shared_operand():
    assert hits([merge], lambda x, a: [jnp.tanh(x @ (a + i)) for i in range(4)], X, A) == 2
    assert hits([stack_sines], lambda a, b: jnp.exp(jnp.sin(a)) + jnp.sin(-b), A, B) == 1


def test_a_result_that_depends_on_another_is_declined_or_paired_otherwise():
    def chained(a, b):
        return a @ jnp.tanh(a @ b)

    assert hits([merge], chained, A, B) == 0
    assert "one of its results depends on another" in why_not(merge, chained, A, B).reason
    assert hits([merge], lambda a, b: chained(a, b) + a @ -b, A, B) == 1


def test_a_partner_is_found_beyond_a_long_chain():
    def f(a, b):
        for _ in range(12):
            a = jnp.sin(a)
        return a + jnp.sin(b)

    assert hits([stack_sines], f, A, B) == 1


def test_two_matches_that_would_wait_for_each_other_do_not_both_fire():
    @rule(lambda a, b: (jnp.cos(a), jnp.cos(b)))
    def stack_cosines(a, b):
        return tuple(jnp.cos(jnp.stack([a, b])))

    def crossed(a, b):
        return jnp.cos(jnp.sin(a)) + jnp.sin(jnp.cos(b))

    assert hits([stack_sines, stack_cosines], crossed, A, B) == 1


def test_effects_keep_their_order():
    def f(x, a, b):
        jax.debug.print("first {}", b)
        p = x @ a
        jax.debug.print("second {}", b)
        return p + x @ jax.experimental.io_callback(lambda b: b, b, b)

    graph = rewrite([merge])(graph_of(f, X, A, B))
    effects = [node.params.get("fmt") for node in graph.nodes if node.has_effects]
    assert graph.notes and effects == ["first {}", "second {}", None]


def test_three_roots_are_three_nodes():
    thrice = rule(lambda a, b, c: (jnp.sin(a), jnp.sin(b), jnp.sin(c)))(
        lambda a, b, c: tuple(jnp.sin(jnp.stack([a, b, c])))
    )
    assert hits([thrice], lambda a, b: jnp.sin(a) + jnp.sin(b), A, B) == 0


def test_why_not_tells_what_a_run_did_instead():
    use_log1p = rule(lambda x: jnp.log(1 + x), name="use_log1p")(jnp.log1p)
    longer = rule(lambda x: jnp.log(1 + jnp.exp(x)), name="longer")(lambda x: jax.nn.softplus(x))
    jaxpr = jax.make_jaxpr(lambda x: jnp.log(1 + jnp.exp(x)))(X)
    miss = why_not(use_log1p, graphlab.pipeline([rewrite([use_log1p, longer])]).run(jaxpr))
    assert not miss.fired and "`longer` changed these nodes first" in miss.reason
    assert "the pipeline lacks it" in why_not(use_log1p, graphlab.O1.run(jaxpr)).reason
    elsewhere = rule(lambda x: jnp.log(1 + x), platform="tpu")(jnp.log1p)
    assert "it is for a tpu" in why_not(elsewhere, jaxpr).reason
