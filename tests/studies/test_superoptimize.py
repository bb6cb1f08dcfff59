import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab import rewrite, rule
from graphlab.graph import flops
from tests.support import assert_close, graph_of, normal, ops_of

A, B, V = normal(16, 16), normal(16, 16, seed=1), normal(16, 1)
SHAPES = [(2, 3), (3, 4), (4, 5)]
use_log1p = rule(lambda x: jnp.log(1 + x), name="use_log1p")(jnp.log1p)


@rule(lambda a, b, c: a @ b @ c, shapes=SHAPES)
def right_first(a, b, c):
    return a @ (b @ c)


@rule(lambda a, b, c: a @ (b @ c), shapes=SHAPES)
def left_first(a, b, c):
    return a @ b @ c


@rule(lambda a, b, c: (a + b) @ c, shapes=[(2, 3), (2, 3), (3, 4)])
def distribute(a, b, c):
    return a @ c + b @ c


RULES = [right_first, left_first, distribute]


def searching(rules=RULES, cost="flops", **options):
    return graphlab.superoptimize(rules, cost=cost, progress=False, **options)


def hill(a, b, v):
    return (a @ b + b) @ v


def test_matches_are_listed_at_any_depth_and_applied_one_at_a_time():
    def f(x):
        y = lax.map(lambda row: jnp.log(1 + row), x)
        return graphlab.kernel(lambda y: jnp.log(y + 1))(y) + jnp.log(1 + x)

    found, x = graphlab.matches(use_log1p, f, A * A), A * A
    assert len(found) == 3
    for match in found:
        graph = match.apply()
        assert ops_of(graph).count("log1p") == 1 and [n.rule for n in graph.notes] == ["use_log1p"]
        assert_close(f(x), graph(x))


def test_a_match_may_take_some_terms_of_a_longer_product():
    double = rule(lambda x: jnp.sin(x) * jnp.cos(x))(lambda x: jnp.sin(2 * x) / 2)

    def f(x, y):
        return jnp.sin(x) * y * jnp.cos(x)

    (match,) = graphlab.matches(double, f, A, B)
    assert "cos" not in ops_of(match.apply())
    assert_close(f(A, B), match.apply()(A, B))


def test_the_search_goes_uphill_where_it_must():
    found = searching().search(hill, A, B, V)
    (_, up), (_, down) = found.steps
    assert up > found.costs[0] > down == flops(found.graph) == 2 * 2 * 16 * 16 + 16
    assert_close(hill(A, B, V), found.graph(A, B, V))


def test_it_climbs_many_hills_within_its_budget():
    def hills(a, b, v):
        for _ in range(8):
            v, a = jnp.tanh(hill(a, b, v)), -a
        return v

    found = searching(budget=300).search(hills, A, B, V)
    assert found.cost < 8 * 2 * 16**3 / 4
    assert (len(found.costs), found.stopped) == (300, "the budget ran out")


def test_it_is_a_pass_that_works_in_loops_and_tidies():
    def f(a, b, v):
        return lax.scan(lambda v, _: (jnp.tanh(hill(a, b, v)), None), v, length=3)[0]

    run = graphlab.pipeline([searching()]).run(jax.make_jaxpr(f)(A, B, V))
    assert run.hits == {"distribute": 1, "right_first": 1} and run.converged
    assert ops_of(run.graph).count("dot_general") == 2  # `cse` has merged the two `b @ v`.
    assert not graphlab.pipeline([searching()]).without("distribute").run(run.original).hits


@pytest.mark.parametrize("cost", ["model", "time", lambda graph: flops(graph) + graph.size])
def test_each_kind_of_cost_works_under_optimize(cost):
    a, v = normal(96, 96) / 10, normal(96, 1)
    fast = graphlab.optimize(lambda a, v: a @ a @ v, pipeline=searching(cost=cost))
    assert_close(a @ a @ v, jax.jit(lambda a, v: fast(a, v))(a, v))
    assert cost == "time" or graphlab.run_of(fast, a, v).hits == {"right_first": 1}


def test_with_nothing_cheaper_the_very_same_nodes_stay():
    graph = graph_of(lambda a, v: a @ (a @ v), A, V)
    assert searching()(graph).same_as(graph) and not rewrite([left_first])(graph).same_as(graph)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"one of .*'flops'"):
        searching(cost="speed")
    with pytest.raises(TypeError, match="must be a number, not None"):
        searching(cost=lambda graph: None).search(hill, A, B, V)
