import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import check_jaxpr, jaxpr_as_fun

import graphlab
from graphlab import Graph, passes
from graphlab.graph import flops, importing
from tests.programs import PROGRAMS, W, X
from tests.support import assert_close, graph_of, ops_of


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_round_trip_loses_nothing(name):
    fn, args = PROGRAMS[name]
    before = jax.make_jaxpr(fn)(*args)
    after = Graph.from_jaxpr(before).to_jaxpr()
    check_jaxpr(after.jaxpr)
    assert [e.primitive for e in after.eqns] == [e.primitive for e in before.eqns]
    assert [e.source_info for e in after.eqns] == [e.source_info for e in before.eqns]
    assert (after.out_avals, after.effects) == (before.out_avals, before.effects)
    assert_close(*(jax.jit(jaxpr_as_fun(j))(*args) for j in (before, after)), tolerance=1e-6)


def test_a_graph_is_immutable_and_knows_its_edges():
    graph = graph_of(lambda x: (y := jnp.sin(x)) * y + y, X)
    sine, product, total = graph.nodes
    assert graph.users(sine.output) == (product, total)
    assert graph.producer(product.output) is product
    with pytest.raises(dataclasses.FrozenInstanceError):
        sine.op = "cos"


def test_it_prints_readably():
    text = str(graph_of(lambda x: lax.map(lambda row: row.sum() * 2, x), X))
    assert "v4: f32[] = mul(v3, 2.0:f32[])  # test_graph.py:" in text
    assert "reduce_sum[axes=(0)](v2)" in text


def test_sources_are_the_users_lines_past_libraries_and_caches():
    import flax.linen as nn

    def model(x):
        with jax.named_scope("first"):
            x = jnp.where(x > 0, x, 0.5)
        x = jnp.where(x > 1, x, 0.5)
        return nn.LayerNorm(use_bias=False, use_scale=False).apply({}, jax.nn.relu(x))

    graph = passes.inline(graph_of(model, X))
    start = model.__code__.co_firstlineno
    selects = [(n.source.line - start, n.scope) for n in graph.nodes if n.op == "select_n"]
    assert selects == [(2, "first"), (3, "")]
    assert {node.source.file for node in graph.walk()} == {__file__}


def test_map_makes_mixed_precision_a_few_lines():
    def in_bfloat16(node, *operands):
        if node.op == "dot_general":
            return node(*(x.astype(jnp.bfloat16) for x in operands))

    def model(x):
        return lax.scan(lambda h, _: (jnp.tanh(h @ W), None), x, length=3)[0]

    graph = graph_of(model, X)
    mixed = graph.map(in_bfloat16)
    (old,), (new,) = ([n for n in g.walk() if n.op == "dot_general"] for g in (graph, mixed))
    assert (new.inputs[0].dtype, new.source) == (jnp.bfloat16, old.source)
    assert 0 < np.abs(mixed(X)[0] - model(X)).max() < 0.1
    assert flops(graph) == 3 * (2 * 4**3 + 4**2)
    assert graph.map(lambda node, *operands: None).nodes is graph.nodes


def test_a_node_with_bodies_can_be_replayed():
    graph = graph_of(lambda x: lax.map(lambda row: row @ W, x), X)
    assert_close(graph.nodes[0](X), X @ W)


def test_a_primitive_is_not_taken_for_its_namesake():
    impostor = jax.extend.core.Primitive("copy")
    impostor.def_abstract_eval(lambda x: x)
    assert ops_of(graphlab.O1(graph_of(impostor.bind, X))) == ["user.copy"]


def test_limits_of_depth_and_size_are_refused_quickly(monkeypatch):
    fn = jnp.sin
    for _ in range(30):  # Each level doubles the work: a billion equations in all.
        fn = jax.jit(lambda x, inner=fn: inner(inner(x)))
        jaxpr = jax.make_jaxpr(fn)(X)
    with pytest.raises(ValueError, match="once its calls are expanded"):
        graphlab.O1(jaxpr)
    monkeypatch.setattr(importing, "MAX_DEPTH", 20)
    with pytest.raises(ValueError, match="more than 20 deep"):
        graphlab.O1(jaxpr)


def test_an_effect_inside_a_custom_derivative_survives_the_round_trip():
    seen = []

    @jax.custom_vjp
    def tap(x):
        jax.debug.callback(seen.append, x)
        return x

    tap.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    jax.jit(graph_of(tap, 1.0))(3.0)
    jax.effects_barrier()
    assert seen == [3.0]
