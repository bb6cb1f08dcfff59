import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from tests.support import assert_close, normal, ops_of

X = normal(2, 3)


def layer(params, x):
    return (x @ params["w"]) * jax.lax.rsqrt(params["variance"])


def weights():
    return {"w": np.array(normal(3, 3)), "variance": np.full(3, 4, np.float32)}


def counting(traces):
    def counted(params, x):
        traces.append(None)
        return layer(params, x)

    return counted


def test_frozen_weights_fold_and_compile_once():
    traces, params = [], jax.tree.map(jnp.asarray, weights())
    fast = graphlab.optimize(counting(traces), freeze="params")
    for _ in range(3):
        assert_close(layer(params, X), fast(dict(params), X))
    assert len(traces) == 1
    run = graphlab.run_of(fast, params, X)
    assert len(run.graph.inputs) == 1 and "rsqrt" not in ops_of(run.graph)
    assert_close(layer(params, X), fast(x=X, params=params))
    assert_close(layer(params, X), fast.lower(params, X).compile()(None, X))


def test_equal_numpy_weights_do_not_compile_again():
    traces = []
    fast = graphlab.optimize(counting(traces), freeze=0)
    fast(weights(), X), fast(weights(), X)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda params: params["w"].__setitem__((2, 1), -1.0),
        lambda params: params["w"].base.__setitem__(4, 7.0),
        lambda params: params.update(w=params["w"].T),
        lambda params: params.update(w=jnp.asarray(params["w"]) + 1),
        lambda params: params.update(variance=9.0),
    ],
    ids=["in place", "through its base", "another view", "a new array", "a scalar"],
)
def test_no_change_goes_unnoticed(change):
    params = {**weights(), "w": np.arange(9, dtype=np.float32).reshape(3, 3)}
    fast = graphlab.optimize(layer, freeze=0)
    stale = fast(params, X)
    change(params)
    assert_close(layer(params, X), fast(params, X))
    assert not np.allclose(stale, fast(params, X))


def test_a_new_shape_uses_the_weights_as_they_are_now():
    params, first = weights(), weights()
    fast = graphlab.optimize(layer, freeze=0)
    fast(params, X)
    params["w"] += 1
    assert_close(layer(first, X[:1]), fast(first, X[:1]))


def test_the_sign_of_a_zero_is_a_change():
    fast = graphlab.optimize(lambda w, x: x / w, freeze=0)
    assert (fast(0.0, 1.0), fast(-0.0, 1.0)) == (np.inf, -np.inf)


@pytest.mark.parametrize(
    ("fn", "value"),
    [
        (lambda flip, x: jnp.where(~flip, x, -x), True),
        (lambda n, x: n * n * n + x, 2**20),
        (lambda n, x: 7 // n + x, 0),
        (lambda w, x: w**0.5 + x, -1.0),
        (lambda w, x: w * x.astype(np.float16), np.float64(2)),
    ],
)
def test_a_frozen_scalar_gets_the_arithmetic_of_jax(fn, value):
    expected = jax.jit(fn)(value, X)
    assert_close(expected, graphlab.optimize(fn, freeze=0)(value, X))
    assert_close(expected, graphlab.export(fn, value, X, freeze=0)(X))


def test_a_frozen_scalar_may_be_a_size_or_a_condition():
    def fn(config, x):
        return x.reshape(config["rows"] + 1, -1) if config["on"] else x

    fast = graphlab.optimize(fn, freeze=0)
    assert [fast({"rows": 5, "on": on}, X).shape for on in (True, False)] == [(6, 1), (2, 3)]


def test_turning_64_bit_types_on_is_a_change():
    fast, w = graphlab.optimize(lambda w, x: w - x, freeze=0), np.array([1 + 2**-40])
    assert fast(w, 1.0) == 0
    with jax.enable_x64(True):
        assert fast(w, 1.0) == 2**-40


def test_eval_shape_takes_types_for_frozen_arguments():
    types = jax.eval_shape(lambda params: params, weights())
    assert graphlab.optimize(layer, freeze=0).eval_shape(types, X).shape == X.shape


def test_a_ref_is_read_at_each_call():
    ref, fast = jax.new_ref(jnp.ones(3)), graphlab.optimize(lambda w, x: w[...] * x, freeze=0)
    assert_close(X, fast(ref, X))
    ref[...] = jnp.full(3, 2.0)
    assert_close(2 * X, fast(ref, X))


def test_traced_weights_get_their_gradient():
    params, fast = weights(), graphlab.optimize(layer, freeze=0)
    fast(params, X)
    expected, actual = (jax.grad(lambda p, f=f: f(p, X).sum())(params) for f in (layer, fast))
    assert_close(expected, actual)


def test_other_options_keep_their_positions():
    fast = graphlab.optimize(
        lambda w, n, x: w * n + x, freeze=0, static_argnums=1, donate_argnums=2
    )
    x = jnp.ones(3)
    assert_close(jnp.full(3, 3.0), fast(jnp.ones(3), 2, x))
    assert x.is_deleted()


def test_weights_that_keep_changing_get_a_warning():
    fast = graphlab.optimize(lambda w, x: w * x, freeze=0, pipeline=graphlab.O0)
    with pytest.warns(UserWarning, match="keep changing"):
        assert [fast(w, 2.0) for w in range(4)] == [0, 2, 4, 6]


def test_what_cannot_be_watched_is_refused():
    class Opaque:
        w = 1.0

    with pytest.raises(TypeError, match=r"argument 0\['model'\].*Opaque changed"):
        graphlab.optimize(layer, freeze=0)({"model": Opaque()}, X)


@pytest.mark.parametrize(
    ("freeze", "message"), [("weights", r"\(params, x\)"), (2, "none of"), (True, "positions")]
)
def test_a_wrong_choice_is_named(freeze, message):
    with pytest.raises((TypeError, ValueError), match=message):
        graphlab.optimize(layer, freeze=freeze)


def test_the_report_names_what_freezing_unlocks():
    def block(params, x):
        y = jax.lax.conv(x, params["kernel"], (1, 1), "SAME")
        return (y - params["mean"]) * jax.lax.rsqrt(params["mean"] ** 2 + 1) + params["mean"]

    params = {"kernel": normal(64, 8, 3, 3), "mean": normal(64, 1, 1)}
    report = graphlab.freezing_report(block, params, normal(1, 8, 6, 6))
    assert report.unlocks["fold_constants in conv_bn"].fewer == 0
    assert "conv_bn" in repr(report)
    assert "no rule" in repr(graphlab.freezing_report(lambda w, x: w + x, X, X))
