import concurrent.futures
import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from tests.support import assert_close, normal, ops_of

# Under it NaN * 0 is 0, which shows whose program ran.
FINITE = graphlab.pipeline([graphlab.passes.inline, graphlab.passes.assume_finite])
NAN = np.full(2, np.nan, np.float32)


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    yield
    graphlab.disable()


@pytest.fixture
def compilations():
    seen = []

    def listen(event, duration, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def is_optimised(fn):
    return not np.isnan(fn(NAN)).any()


def times_zero(x):
    return x * 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: jax.jit(times_zero),
        lambda: jax.vmap(jax.jit(times_zero)),
        lambda: lambda x: jax.jit(times_zero).lower(x).compile()(x),
        lambda: lambda x: lax.map(times_zero, x),
        lambda: jax.jit(functools.partial(lax.map, times_zero)),
        lambda: lambda x: jax.pmap(times_zero)(x[None]),
    ],
    ids=["jit", "vmap", "ahead of time", "eager loop", "partial", "pmap"],
)
def test_no_cache_serves_one_modes_program_to_the_other(make):
    fn = make()
    for _ in range(2):
        assert not is_optimised(fn)
        with graphlab.enable(FINITE):
            assert is_optimised(fn) and is_optimised(fn)
            with graphlab.enable(graphlab.O1):
                assert not is_optimised(fn)
            assert is_optimised(fn)


def test_it_lasts_until_disable_in_every_thread():
    fn = jax.jit(times_zero)
    graphlab.enable(FINITE)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_optimised, fn).result()
        graphlab.disable()
        assert not pool.submit(is_optimised, fn).result()


def test_a_block_ends_on_an_error():
    with pytest.raises(ZeroDivisionError), graphlab.enable(FINITE):
        raise ZeroDivisionError
    assert not is_optimised(jax.jit(times_zero))


def test_each_block_lists_its_runs_and_nothing_is_traced_or_compiled_twice(compilations):
    traces = []
    fn = jax.jit(lambda x: traces.append(None) or x * 1 + 2)
    fn(NAN)
    blocks = []
    for _ in range(2):
        with graphlab.enable() as active:
            fn(NAN), fn(NAN)
        blocks.append(active.runs)
    assert blocks[0] == blocks[1] and [run.hits["identity"] for run in blocks[0]] == [1]
    assert (len(traces), len(compilations)) == (1, 2)


def test_eager_ops_are_neither_optimised_nor_compiled_again(compilations):
    def ops(x):
        key = jax.random.key(0)
        jnp.where(x > 0, x, 1) @ x.T, x[1:].sum(), x.at[0].set(1), jnp.linalg.inv(x @ x.T)
        jax.nn.relu(x), jax.nn.softmax(x), jax.random.normal(key, (3,)), jnp.sort(x), lax.sin(x)
        jax.scipy.special.logsumexp(x), jnp.einsum("ij,kj", x, x), x[jnp.array([0])], x.std()
        jax.shard_map(lambda x: jnp.sin(x) * 2, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(x)

    x, mesh = normal(3, 5), jax.sharding.Mesh(np.array(jax.devices()[:1]), ("d",))
    ops(x)
    compilations.clear()
    ops(x)
    alone = len(compilations)  # JAX 0.10 compiles an eager shard_map at every call.
    with graphlab.enable() as active:
        ops(x)
    assert (active.runs, len(compilations)) == ([], 2 * alone)


def test_an_optimised_function_keeps_its_own_pipeline():
    with graphlab.enable(FINITE):
        assert not is_optimised(graphlab.optimize(times_zero))


def test_the_checks_compare_with_the_plain_program():
    with graphlab.enable(FINITE), pytest.raises(graphlab.VerificationError):
        graphlab.verify(times_zero, FINITE, jnp.ones(2))


def test_optimize_can_take_the_place_of_jit(monkeypatch):
    def fn(x, n):
        return jax.nn.gelu(jax.jit(lambda x: x * jnp.sqrt(n * 2.0))(x)).sum(-1)

    x = normal(2048, 3)
    expected = fn(x, 3)
    monkeypatch.setattr(jax, "jit", graphlab.optimize)
    fast = jax.jit(fn, static_argnums=1)
    assert_close(expected, fast(x, 3))
    assert graphlab.run_of(fast, x, 3).hits["fold_constants"]
    with pytest.warns(DeprecationWarning, match="device"):
        elsewhere = jax.jit(jnp.negative, device=jax.devices("cpu")[1])
    assert elsewhere(1.0).device.id == 1
    with pytest.raises(graphlab.VerificationError):
        graphlab.verify(times_zero, FINITE, jnp.ones(2))


PERSISTENT = """
import jax, graphlab
graphlab.optimize(abs), graphlab.enable(), graphlab.disable()
jax.config.update("jax_num_cpu_devices", 2)  # It raises once a backend has started.
for mode in graphlab.O0, graphlab.passes.assume_finite, None, graphlab.passes.assume_finite:
    graphlab.enable(mode) if mode else graphlab.disable()
    print(jax.jit(lambda x: x * 0)(float("nan")))
    jax.clear_caches()
"""


def test_the_persistent_cache_keeps_the_modes_apart(tmp_path):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    printed = subprocess.check_output([sys.executable, "-c", PERSISTENT], env=os.environ | settings)
    assert printed.split() == [b"nan", b"0.0", b"nan", b"0.0"]
    assert len(list(tmp_path.glob("jit__lambda*-cache"))) == 2


def test_keras_fits_and_predicts_as_it_does_alone():
    import keras

    x, labels = np.asarray(normal(32, 8, 8, 4)), np.arange(32) % 3

    def fit_and_predict():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        stack = [layers.DepthwiseConv2D(3, activation="gelu"), layers.Flatten(), layers.Dense(3)]
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        history = model.fit(x, labels, batch_size=16, epochs=3, shuffle=False, verbose=0)
        return np.array(history.history["loss"], np.float32), model.predict(x, verbose=0)

    expected = fit_and_predict()
    with graphlab.enable() as active:
        assert_close(expected, fit_and_predict())
    changed = {run.original.debug_info.func_name for run in active.runs if run.hits}
    assert {"train_step", "predict_step"} <= changed


def test_numpyro_draws_the_samples_that_it_draws_alone():
    import numpyro
    from numpyro import distributions, infer

    x = normal(64, 3)

    def model():
        w = numpyro.sample("w", distributions.Normal(jnp.zeros(3)))
        numpyro.sample("y", distributions.Normal(x @ w), obs=x.sum(1))

    def samples():
        kernel = infer.NUTS(model, step_size=0.05, adapt_step_size=False)
        mcmc = infer.MCMC(kernel, num_warmup=0, num_samples=10, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()["w"]

    expected = samples()
    with graphlab.enable() as active:
        assert_close(expected, samples())
    assert any(run.hits and "while" in ops_of(run.original) for run in active.runs)
