from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from graphlab.transforms import folding
from graphlab.transforms.evaluation import evaluate_with_xla
from tests.programs import W, X
from tests.support import assert_close, check, graph_of, needs_gpu, normal, ops_of, run_on


def watched(calls, **options):
    def evaluator(jaxpr, device):
        results = evaluate_with_xla(jaxpr, device)
        calls.append(results[0].devices())
        return results

    return partial(passes.fold_constants, evaluator=evaluator, **options)


def test_many_nodes_fold_in_one_compilation():
    calls = []
    run = check(watched(calls), lambda x: [x * jnp.sin(jnp.cos(W) + k) for k in range(9)], X)
    assert (len(calls), set(ops_of(run.graph))) == (1, {"mul"})


def test_the_device_is_the_chosen_one_else_the_target():
    first, second = jax.devices("cpu")[:2]
    held, calls = jax.device_put(W, first), []
    model = lambda x: x * jnp.exp(held)  # noqa: E731
    run_on(watched(calls, device=second), model, X, device=first)
    with jax.default_device(second):
        run_on(watched(calls), model, X, device=None)
    fast = graphlab.optimize(model, pipeline=watched(calls), device=second)
    assert fast(jax.device_put(X, first)).devices() == {first}
    assert calls == [{second}] * 3


@needs_gpu
def test_it_folds_on_a_gpu_or_beside_one():
    gpu, cpu, calls = jax.devices("gpu")[0], jax.devices("cpu")[0], []
    model = lambda x: x * jnp.exp(W)  # noqa: E731
    for device in (None, "cpu"):
        result = graphlab.optimize(model, pipeline=watched(calls, device=device))(X)
        assert result.devices() == {gpu}
        assert_close(model(X), result)
    assert calls == [{gpu}, {cpu}]


@pytest.mark.parametrize("result", [[np.zeros(3, "float32")], [np.zeros((4, 4), "int32")], []])
def test_an_evaluator_is_checked(result):
    faulty = partial(passes.fold_constants, evaluator=lambda jaxpr, device: result)
    with pytest.raises(graphlab.PassError, match="The evaluator gave"):
        run_on(faulty, lambda x: x * jnp.exp(W), X)


def test_weights_fold_but_broadcasts_and_growth_do_not():
    weights, column = normal(1024, 1024), normal(1024)

    def model(x):
        scaled = weights.T * jnp.broadcast_to(jnp.exp(column), (1024, 1024))
        return x @ scaled, x + jnp.full((1024, 1024), jnp.sqrt(2.0)), x * jnp.outer(column, column)

    run = check(graphlab.O1, model, column, grad=False)
    assert sorted(const.size for const in run.jaxpr.consts) == [1024, 1024, 1024**2]
    assert "exp" not in ops_of(run.graph)
    assert "over max_growth" in run.declined[0].reason
    roomy = run_on(partial(passes.fold_constants, max_growth=2**23), model, column)
    assert sum(const.size == 1024**2 for const in roomy.jaxpr.consts) == 2


def test_a_large_model_is_not_copied_whole(monkeypatch):
    monkeypatch.setattr(folding, "_FREE_COPIES", 0)
    layers = [normal(32, 32, seed=seed) for seed in range(10)]
    run = check(graphlab.O1, lambda x: [x @ jnp.exp(w) for w in layers], normal(32))
    assert ops_of(run.graph).count("exp") == 2
    assert run.declined[0].reason == "too many copies to store"


def test_reshapes_fold_without_a_compilation():
    calls = []
    run = check(watched(calls), lambda x: x * lax.reshape(W, (1, 4, 4)), X)
    assert (calls, ops_of(run.graph)[-1:], run.hits["fold_constants"]) == ([], ["mul"], 1)


def test_work_is_bounded():
    def model(x):
        endless = lax.while_loop(lambda n: n != 1, lambda n: n + 2, 0)
        long = lax.fori_loop(0, 2**30, lambda _, y: y @ W, W)
        return x + endless + long + jnp.ones((2**24, 2**24)).sum()

    assert {"while", "scan", "reduce_sum"} <= set(ops_of(graphlab.O1(graph_of(model, X))))


def test_results_are_those_of_running():
    def model(x):
        wild = lax.mul(np.float32([1e30, 0, 1e-30]), np.float32([1e30, np.inf, 1e-10]))
        return x * wild, lax.convert_element_type(wild, "int32"), lax.div(np.int32([-7, 1]), 2)

    with jax.debug_nans():
        graph = graphlab.O1(graph_of(model, X[0, :3]))
    assert ops_of(graph) == ["mul"]
    assert_close(jax.jit(model)(X[0, :3]), graph(X[0, :3]), tolerance=0)


@pytest.mark.parametrize("mask", [jnp.tri, jnp.eye])
@pytest.mark.parametrize("level", [graphlab.O1, graphlab.O3], ids=["O1", "O3"])
def test_a_mask_of_ones_hides_a_nan_as_under_jit(level, mask):
    x = normal(2, 4, 4).at[0, 0, 3].set(np.nan)
    run = check(level, lambda x: (x * mask(4), x[0] * mask(4), jnp.exp(W)), x, grad=False)
    check(level, lambda x: x.ravel() * mask(4).ravel(), x[0], grad=False)
    assert "exp" not in ops_of(run.graph)


def test_closed_over_tracers_and_refs_are_not_constants():
    def outer(w):
        return graphlab.optimize(lambda x: (x * jnp.exp(w) * jnp.sqrt(4.0)).sum())(X)

    assert_close(2 * X * jnp.exp(X), jax.jit(jax.grad(outer))(X))
    counter = jax.new_ref(jnp.zeros(()))
    read = graphlab.optimize(lambda: counter[...] + 1)
    assert read() == 1
    counter[...] = 5.0
    assert read() == 6


def test_a_quotient_is_folded_as_written():
    weights = np.asarray(normal(9, 40))
    run = run_on(graphlab.O1, lambda x: jnp.maximum(jnp.divide(weights, 0.3), x), normal(9, 40))
    np.testing.assert_array_equal(run.graph.nodes[0].inputs[0].numpy(), weights / np.float32(0.3))
