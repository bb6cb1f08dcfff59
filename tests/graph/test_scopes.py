import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab.graph import ops
from tests.support import graph_of, normal

X, W = normal(8, 16), normal(16, 16)
KERNELS = graphlab.O3.choosing({"region_as_kernel": "kernel", "loop_as_kernel": "kernel"})
LEVELS = [graphlab.O0, graphlab.O3.without("compile_kernels"), KERNELS]


def layers_of(graph):
    return [node.scope for node in graph.walk() if node.op in ops.PRODUCTS]


@jax.jit
def recurrent(x, w):
    def step(h, _):
        with jax.named_scope("cell"):
            return jnp.tanh(jnp.einsum("bi,ij->bj", h, w)), None

    return lax.scan(step, x, length=6)[0]


def model(x, w):
    for name in ("first", "second"):
        with jax.named_scope(name):
            with jax.named_scope("dense"):
                x = x @ w
            x = recurrent(jax.nn.relu(x * 2 + 1), w)
    return x


@pytest.mark.parametrize("level", LEVELS, ids=["plain", "forms", "kernels"])
def test_paths_are_whole_in_calls_loops_fused_ops_and_kernels(level):
    run = graphlab.run_of(graphlab.optimize(model, pipeline=level), X, W)
    for graph in (run.graph, graphlab.Graph.from_jaxpr(run.jaxpr)):
        paths = list(dict.fromkeys(layers_of(graph)))
        assert paths == ["first/dense", "first/cell", "second/dense", "second/cell"]


def test_a_gradient_has_the_same_paths():
    graph = graph_of(
        jax.grad(lambda x: jax.vmap(jax.checkpoint(model), (0, None))(x, W).sum()), X[None]
    )
    backward = {n.scope for n in graph.walk() if n.op == "dot_general" and n.is_backward}
    assert backward == set(layers_of(graph)) == set(layers_of(graph_of(model, X, W)))


def test_a_fused_op_and_a_replacement_belong_to_the_layer_of_their_product():
    def f(x):
        return jax.named_scope("act")(jnp.tanh)(jax.named_scope("dense")(jnp.dot)(x, W))

    fusion = graphlab.fusion("dense_tanh", ["dot_general", "tanh"])
    rule = graphlab.rule(lambda a, b: jnp.tanh(a @ b), shapes=[(2, 3), (3, 4)])(
        lambda a, b: jnp.sin(a @ b)
    )
    fused, replaced = (graphlab.rewrite([r])(graph_of(f, X)) for r in (fusion, rule))
    assert [node.scope for node in fused.walk()] == ["dense", "dense", "act"]
    assert [node.scope for node in replaced.walk()] == ["dense", "act"]


def test_the_ops_of_a_replacement_stay_in_their_own_layers():
    def f(x):
        with jax.named_scope("conv"):
            x = lax.conv(x, normal(4, 4, 3, 3), (1, 1), "SAME")
        with jax.named_scope("norm"):
            x = (x - normal(4, 1, 1)) * normal(4, 1, 1, seed=1)
        return jax.named_scope("act")(jax.nn.relu)(x)

    run = graphlab.O2.run(graph_of(f, normal(1, 4, 6, 6)))
    assert run.hits["conv_bn_relu"]
    paths = {node.op: node.scope for node in run.graph.walk()}
    assert [paths[op] for op in ("conv_general_dilated", "mul", "max")] == ["conv", "norm", "act"]


def test_a_rolled_loop_keeps_what_the_paths_of_its_steps_share():
    def steps(x, name):
        for index in range(8):
            with jax.named_scope("rnn"), jax.named_scope(name(index)):
                x = x @ W
            x = jnp.sin(x)
        return x

    for name, path in ((lambda i: "cell", "rnn/cell"), (lambda i: f"step{i}", "rnn")):
        rolled = graphlab.passes.roll_loops(graph_of(lambda x, name=name: steps(x, name), X))
        assert next(layers_of(node.bodies[0]) for node in rolled.nested) == [path]


def test_o3_neither_loses_nor_invents_a_layer():
    program = graphlab.zoo.load("mobilenet_v2")
    run = graphlab.O3.without("compile_kernels").run(graph_of(program.fn, *program.args))
    before, after = ({node.scope for node in g.walk()} for g in (run.original, run.graph))
    assert before == after


def test_a_scope_of_the_users_may_look_like_subscripts():
    assert graph_of(jax.named_scope("a->b")(jnp.sin), X).nodes[0].scope == "a->b"


MLP = eqx.nn.MLP(16, 4, 16, 2, key=jax.random.key(0))
MLP_LAYERS = ["layers/0", "layers/1", "layers/2"]


def test_equinox_layers_go_by_their_attributes():
    def loss(mlp, x):
        return jax.vmap(mlp)(x).sum()

    call = eqx.nn.Linear.__call__
    assert layers_of(graphlab.graph_of(MLP, X[0])) == MLP_LAYERS
    assert layers_of(graphlab.graph_of(lambda x: loss(MLP, x), X)) == MLP_LAYERS
    fast = graphlab.filter_jit(eqx.filter_grad(loss), pipeline=graphlab.O1)
    assert sorted(set(layers_of(graphlab.run_of(fast, MLP, X).graph))) == MLP_LAYERS
    assert eqx.nn.Linear.__call__ is call


def test_layers_that_a_function_calls_itself_and_models_side_by_side():
    def by_hand(mlp, x):
        for layer in mlp.layers:
            x = eqx.filter_vmap(layer)(x)
        return x

    assert layers_of(graphlab.graph_of(by_hand, MLP, X)) == MLP_LAYERS
    pair = graphlab.graph_of(lambda enc, dec, x: dec(enc(x)), *MLP.layers[:2], X[0])
    assert layers_of(pair) == ["enc", "dec"]


def test_equinox_layers_in_a_jaxpr_from_elsewhere_are_numbered():
    graph = graph_of(jax.grad(lambda x: MLP(x).sum()), X[0])
    assert layers_of(graph) == [f"MLP_0/Linear_{i}" for i in (0, 1, 2, 2, 1, 0)]


def test_nnx_layers_go_by_their_attributes():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.blocks = nnx.List(
                [nnx.Sequential(nnx.Linear(16, 16, rngs=rngs), nnx.relu) for _ in range(2)]
            )
            self.head = nnx.Linear(16, 4, rngs=rngs)

        def encode(self, x):
            for block in self.blocks:
                x = block(x)
            return x

        def __call__(self, x):
            return self.head(self.encode(x))

    net, paths = Net(nnx.Rngs(0)), ["blocks/0/layers/0", "blocks/1/layers/0", "head"]
    assert layers_of(graphlab.graph_of(net, X)) == paths
    assert layers_of(graphlab.graph_of(net.encode, X)) == paths[:2]
    step = graphlab.nnx_jit(nnx.grad(lambda net, x: net(x).sum()), pipeline=KERNELS)
    assert sorted(set(layers_of(graphlab.run_of(step, net, X).graph))) == paths
