"""`extract` and `layer_drift`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from tests.support import assert_close, normal, ops_of

X, W, B = normal(8, 16), normal(16, 16) / 4, normal(16)
KERNELS = graphlab.O3.choosing({"region_as_kernel": "kernel", "loop_as_kernel": "kernel"})


def dense(x, w):
    return jnp.tanh(x @ w + B)


@jax.jit
def recurrent(x, w):
    cell = jax.named_scope("cell")(dense)
    return lax.scan(lambda h, _: (jnp.sin(cell(h, w)), None), x, length=5)[0]


def model(x, w):
    for name in ("block1", "block10"):
        x = jax.named_scope(name)(dense)(x * 2, w)
    return jax.named_scope("rnn")(recurrent)(x, w)


@pytest.mark.parametrize("level", [graphlab.O0, graphlab.O2, KERNELS], ids=["O0", "O2", "kernels"])
def test_a_part_computes_its_layer_on_real_inputs(level):
    part, inputs = graphlab.extract(model, X, W, scope="block1", pipeline=level)
    assert ops_of(part).count("dot_general") == 1
    assert_close([dense(X * 2, W)], part(*inputs))


def test_a_part_of_a_loop_is_one_step_and_can_be_optimised():
    part, inputs = graphlab.extract(recurrent, X, W, scope="cell", step=1)
    assert_close([jnp.sin(dense(X, W)), W], inputs)
    assert_close([dense(*inputs)], graphlab.optimize(part)(*inputs))
    assert part.scopes == ("cell",)
    whole = graphlab.graph_of(model, X, W)
    assert whole.extract("rnn/cell").scopes == ("rnn", "rnn/cell")
    assert_close([recurrent(X, W)], whole.extract("rnn")(X, W))
    with pytest.raises(ValueError, match="did not run in this call from step 5"):
        graphlab.extract(recurrent, X, W, scope="cell", step=5)


def test_a_layer_that_runs_in_two_loops_has_both_steps():
    part, inputs = graphlab.extract(lambda x: recurrent(recurrent(x, W), W), X, scope="cell")
    assert_close([dense(X, W), dense(recurrent(X, W), W)], part(*inputs))


def test_a_part_inside_an_iterative_solver():
    product = jax.named_scope("product")(lambda y: y * (B * B + 1))
    part, inputs = graphlab.extract(
        lambda b: jax.scipy.sparse.linalg.cg(product, b)[0], B, scope="product"
    )
    direction = inputs[-1]  # The first one is the right-hand side, which JAX 0.12 scales.
    assert_close(B / B[0], direction / direction[0])
    assert_close(product(direction), part(*inputs)[-1])


def test_a_wrong_path_gets_a_hint():
    with pytest.raises(ValueError, match="Did you mean 'rnn/cell'"):
        graphlab.graph_of(model, X, W).extract("rnn/cel")


def rounding(scope):
    def in_bfloat16(graph):
        def lower(node, *operands):
            if node.op == "dot_general" and node.scope == scope:
                return node(*(x.astype(jnp.bfloat16).astype(x.dtype) for x in operands))

        return graph.map(lower)

    return in_bfloat16


@pytest.mark.parametrize("scope", ["block10", "rnn/cell"])
def test_drift_starts_in_the_layer_that_was_changed(scope):
    found = graphlab.layer_drift(model, rounding(scope), X, W)
    assert found.first().layer == scope and found["block1"].drift == 0
    assert len(found["rnn/cell"].by_step) == 5
    assert 1e-4 < found.outputs < 0.1


def test_an_exact_pipeline_shows_no_drift_though_it_moves_work():
    def net(x, w):
        y = jax.named_scope("dense")(jnp.dot)(x, w)
        return jax.named_scope("head")(jnp.tanh)(jax.named_scope("scale")(jnp.multiply)(y, 3))

    scale_first = graphlab.rule(lambda a, b: a @ b * 3, shapes=[(2, 3), (3, 4)])(
        lambda a, b: (b.T @ (3 * a).T).T
    )
    found = graphlab.layer_drift(net, graphlab.rewrite([scale_first]), X, W)
    assert found.first() is None and found["dense"].drift is None
    assert found["scale"].drift < 1e-5
    assert graphlab.layer_drift(model, KERNELS, X, W).first() is None


def test_a_large_drift_is_not_taken_for_a_merged_layer():
    def halved(graph):
        is_chosen = lambda node: node.op == "tanh" and node.scope == "block10"  # noqa: E731
        return graph.map(lambda node, *xs: node(*xs) / 2 if is_chosen(node) else None)

    found = graphlab.layer_drift(model, graphlab.stages([halved, graphlab.O2]), X, W)
    assert found.first().layer == "block10"


def test_a_loop_that_stops_at_another_step_is_compared_in_the_steps_of_both():
    def growth(rate):
        step = jax.named_scope("step")(lambda y: y * rate)
        return lambda x: lax.while_loop(lambda y: y < 9, step, x)

    found = graphlab.layer_drift(growth(2.0), growth(2.1), 1.0)
    assert found["step"].by_step == pytest.approx([0.1 / 8, 0.41 / 8, 1.261 / 8], rel=1e-4)


def test_two_modules_and_two_plain_functions():
    mlp = eqx.nn.MLP(16, 4, 16, 2, key=jax.random.key(0))
    other = eqx.tree_at(lambda m: m.layers[1].bias, mlp, mlp.layers[1].bias + 0.01)
    assert graphlab.layer_drift(mlp, other, X[0]).first().layer == "layers/1"

    def exact(x):
        y = jnp.sin(x)
        z = jnp.exp(y)
        return z * 2

    found = graphlab.layer_drift(exact, lambda x: jnp.exp(jnp.sin(x) + 0.01) * 2, X)
    assert found.first().node.op == "exp"


def _many_layers(x):
    for index in range(40):
        with jax.named_scope(f"layer{index}"):
            x = jnp.sin(jnp.tanh(x * 2 + 1) - 3)
    return x


def test_many_small_layers_keep_their_paths():
    graph = graphlab.graph_of(_many_layers, jnp.ones(8))
    unrolled = graphlab.O3(graph)
    assert unrolled.scopes == graph.scopes
    assert unrolled.extract("layer20").size == 5


def test_a_missing_path_is_told_with_the_paths_that_there_are():
    with pytest.raises(ValueError, match=r"layer11 and more\.$"):
        graphlab.graph_of(_many_layers, 1.0).extract("?")
    with pytest.raises(ValueError, match="It has no scopes"):
        graphlab.graph_of(jnp.sin, 1.0).extract("?")
