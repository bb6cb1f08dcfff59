"""Passes see through fused ops, which keep their kinds and attributes."""

import jax
import jax.numpy as jnp

import graphlab
from graphlab import passes
from graphlab.pipeline import through_fusions
from tests.support import check, graph_of, normal, ops_of


def block(x, w):
    return jax.nn.gelu(jax.nn.standardize(x, epsilon=0.25) @ w)


def test_a_level_keeps_the_attributes_of_fused_ops_at_every_step():
    run = check(graphlab.O2, lambda x, w: jnp.sin(block(x, w).T).T, normal(5, 4), normal(4, 3))
    assert run.hits["transpose"]
    assert [(node.op, node.params) for node in run.graph.nodes if node.fused] == [
        ("layer_norm", {"axes": (1,), "eps": 0.25, "variance": "one_pass"}),
        ("linear_activation", {"activation": "approx_gelu"}),
    ]
    after = [step.graph for step in run.steps if step.stage in ("layout", "finish")]
    assert after and all("layer_norm" in graph.ops for graph in after)


def test_a_fused_op_that_no_pass_touches_stays_the_very_same_node():
    def widen(graph):
        return graph.map(lambda node, *xs: 2 * node(*xs) if node.op == "dot_general" else None)

    before = passes.fuse(graph_of(block, normal(5, 4), normal(4, 3)))
    after = through_fusions([widen], name="widen")(before)
    assert after.nodes[0] is before.nodes[0]
    assert [node.op for node in after.nodes] == ["layer_norm", "linear_activation"]
    assert ops_of(after).count("mul") == ops_of(before).count("mul") + 1


def test_an_attribute_goes_once_its_axis_has_moved():
    run = check(graphlab.O2, lambda x: jnp.sin(x.T).mean(0), normal(4, 4))
    (mean,) = (node for node in run.graph.nodes if node.op == "mean")
    assert mean.bodies[0].nodes[0].params["axes"] == (1,)
    assert "axes" not in mean.params


def test_a_function_is_not_taken_for_a_form_by_its_name():
    @jax.custom_jvp
    def replacement(x):
        return x

    replacement.defjvps(lambda tangent, y, x: tangent)
    form = graphlab.rewriting.with_derivative_of(jnp.sin, jnp.sin)
    nodes = graph_of(lambda x: form(replacement(x)), 1.0).nodes
    assert [node.is_replacement for node in nodes] == [False, True]
