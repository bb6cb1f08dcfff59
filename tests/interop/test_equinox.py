import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphlab
from tests.support import assert_close, normal

TOKENS = jnp.asarray(np.random.default_rng(0).integers(0, 16, (4, 9)))
OPTIMIZER = optax.adam(3e-3)
X = normal(3)


class Transformer(eqx.Module):
    embed: eqx.nn.Embedding
    attention: eqx.nn.MultiheadAttention
    norm: eqx.nn.LayerNorm
    dropout: eqx.nn.Dropout
    mlp: eqx.nn.MLP

    def __init__(self, key):
        keys = jax.random.split(key, 3)
        self.embed = eqx.nn.Embedding(16, 16, key=keys[0])
        self.attention = eqx.nn.MultiheadAttention(2, 16, key=keys[1])
        self.norm = eqx.nn.LayerNorm(16)
        self.dropout = eqx.nn.Dropout(0.1)
        self.mlp = eqx.nn.MLP(16, 16, 16, 1, activation=jax.nn.gelu, key=keys[2])

    def __call__(self, tokens, key):
        x = jax.vmap(self.embed)(tokens)
        x = x + self.dropout(self.attention(x, x, x, mask=jnp.tri(len(x), dtype=bool)), key=key)
        return jax.vmap(self.mlp)(jax.vmap(self.norm)(x))


def train_step(tokens, model, state, key):
    key, *keys = jax.random.split(key, 1 + len(tokens))

    def loss(model):
        logits = jax.vmap(model)(tokens[:, :-1], jnp.stack(keys))
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    value, gradients = eqx.filter_value_and_grad(loss)(model)
    updates, state = OPTIMIZER.update(gradients, state)
    return value, eqx.apply_updates(model, updates), state, key


def predict(model, x):
    return model(x)


@pytest.fixture(scope="module")
def mlp():
    return eqx.nn.MLP(3, 2, 3, 1, key=jax.random.key(0))


def test_fifty_steps_give_the_losses_and_weights_of_filter_jit():
    results = []
    for jit in (eqx.filter_jit, graphlab.filter_jit):
        model, key = Transformer(jax.random.key(0)), jax.random.key(1)
        state, first = OPTIMIZER.init(eqx.filter(model, eqx.is_array)), model.embed.weight
        step, losses = jit(train_step, donate="all-except-first"), []
        for _ in range(50):
            loss, model, state, key = step(TOKENS, model, state, key)
            losses.append(loss)
        assert first.is_deleted() and not TOKENS.is_deleted()
        assert losses[-1] < 0.75 * losses[0]
        results.append((np.array(losses), eqx.filter(model, eqx.is_array), key))
    assert_close(*results, tolerance=1e-4)
    assert graphlab.run_of(step, TOKENS, model, state, key).hits


def test_all_but_arrays_is_static_and_compiled_code_is_reused():
    traces = []

    def fn(x, mode, scale):
        traces.append(mode)
        return (x * scale if mode == "scale" else x), mode.upper()

    for _ in range(2):
        y, label = graphlab.filter_jit(fn)(X, "scale", scale=2)
    assert_close(X * 2, y)
    assert (label, traces) == ("SCALE", ["scale"])
    graphlab.filter_jit(fn, pipeline=graphlab.O1)(X, "scale", scale=2)
    assert len(traces) == 2


def test_a_module_as_the_function_keeps_its_weights_as_arguments(mlp):
    fast = graphlab.filter_jit(mlp)
    assert_close(mlp(X), fast(X))
    names = graphlab.run_of(fast, X).graph.debug_info.arg_names
    assert (len(names), *names[:2]) == (5, "x", "self.layers[0].weight")


def test_inputs_are_named_after_the_arguments(mlp):
    fast = graphlab.filter_jit(lambda model, mode, *, x, bias: model(x) + bias)
    graph = graphlab.run_of(fast, mlp, "static", x=X, bias=X[:2]).graph
    shapes = dict(zip(graph.debug_info.arg_names, (v.shape for v in graph.inputs), strict=True))
    assert (shapes["model.layers[1].weight"], shapes["x"], shapes["bias"]) == ((2, 3), (3,), (2,))


def test_a_method_can_be_decorated():
    class Scale(eqx.Module):
        by: jax.Array

        @graphlab.filter_jit
        def times(self, x):
            return self.by * x * 1

    assert_close(X * X, Scale(X).times(X))
    assert graphlab.run_of(Scale(X).times, X).hits["identity"] == 1


def test_it_can_be_copied_and_keeps_python_scalars_static():
    fast = graphlab.filter_jit(lambda n, x: x * isinstance(n, int), freeze="n")
    assert_close(X, copy.deepcopy(fast)(2, X))
    assert_close(2 * X, copy.deepcopy(graphlab.filter_jit(lambda x: 2 * x))(X))


def test_it_keeps_its_pipeline_when_optimize_takes_the_place_of_jit(monkeypatch):
    monkeypatch.setattr(jax, "jit", graphlab.optimize)
    fast = graphlab.filter_jit(lambda x: x * 0, pipeline=graphlab.passes.assume_finite)
    assert fast(jnp.asarray(np.nan)) == 0


def test_runtime_checks_still_raise():
    checked = graphlab.filter_jit(lambda x: eqx.error_if(x, x.sum() > 0, "too large"))
    assert_close(-jnp.ones(2), checked(-jnp.ones(2)))
    with pytest.raises(eqx.EquinoxRuntimeError, match="too large"):
        checked(jnp.ones(2))


def test_plain_optimize_names_the_right_call(mlp):
    with pytest.raises(TypeError, match=r"graphlab\.filter_jit"):
        graphlab.optimize(predict)(mlp, X)


@pytest.mark.parametrize("jit", [graphlab.optimize, graphlab.filter_jit])
def test_a_frozen_module_is_never_stale(mlp, jit):
    fast = jit(predict, freeze=0)
    assert_close(mlp(X), fast(mlp, X))
    assert len(graphlab.run_of(fast, mlp, X).graph.inputs) == 1
    other = eqx.tree_at(lambda model: model.activation, mlp, jnp.sin)
    assert_close(other(X), fast(other, X))


def test_the_measuring_tools_take_modules(mlp):
    assert graphlab.verify(predict, graphlab.O3, mlp, X).max_error < 1e-5
    assert graphlab.verify(predict, graphlab.filter_jit(predict), mlp, X).max_error < 1e-5
    assert graphlab.verify(mlp, graphlab.O3, X).max_error < 1e-5
    assert graphlab.profile(predict, mlp, X).ops
    assert isinstance(graphlab.tune(predict, mlp, X, budget=0.1), graphlab.Pipeline)


@pytest.mark.parametrize("as_the_function", [False, True])
def test_a_module_is_explored_and_measured(mlp, as_the_function):
    call = (mlp, X) if as_the_function else (predict, mlp, X)
    explorer = graphlab.explore(*call, pipeline=graphlab.O1)
    inputs = [X] if as_the_function else jax.tree.leaves(eqx.filter((mlp, X), eqx.is_array))
    assert_close(mlp(X), explorer.run.graph(*inputs))
    explorer.measure()
    explorer.jobs.wait()
    assert explorer.guard.message.value == ""
    assert explorer.findings.times.timings[-1].drift < 1e-5
