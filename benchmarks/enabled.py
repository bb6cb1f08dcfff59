"""Libraries that call `jax.jit` themselves, and eager ops, with and without `graphlab.enable()`.

A first call includes tracing, optimising and compiling. NumPyro compiles at every `MCMC.run`.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import graphlab
from graphlab.measure.tables import Table
from graphlab.measure.timing import Clock, clock, interleave, median, ratio

os.environ["KERAS_BACKEND"] = "jax"
random = np.random.default_rng(0)
IMAGES, LABELS = random.standard_normal((256, 32, 32, 3), "float32"), np.arange(256) % 10
FEATURES = random.standard_normal((2000, 8), "float32")
Job = Callable[[], Any]


def separable_network() -> Any:
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input(IMAGES.shape[1:]), keras.layers.Conv2D(32, 3, activation="gelu")]
    for width in (64, 128):
        layers += [keras.layers.SeparableConv2D(width, 3), keras.layers.BatchNormalization()]
        layers += [keras.layers.Activation("gelu"), keras.layers.AveragePooling2D(2)]
    model = keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-3), loss)
    return model


def keras_fit() -> Job:
    model = separable_network()
    return lambda: model.fit(IMAGES, LABELS, shuffle=False, verbose=0).history["loss"]


def keras_predict() -> Job:
    model = separable_network()
    return lambda: model.predict(IMAGES, verbose=0)


def numpyro_mcmc() -> Job:
    import numpyro
    from numpyro import distributions, infer

    def model() -> None:
        w = numpyro.sample("w", distributions.Normal(jnp.zeros(8)))
        outcomes = FEATURES[:, :4].sum(1) + FEATURES[::-1, 0] > 0
        numpyro.sample("y", distributions.Bernoulli(logits=FEATURES @ w), obs=outcomes)

    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=5000, progress_bar=False)

    def posterior_mean() -> Any:
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()["w"].mean(0)

    return posterior_mean


def eager_ops() -> Job:
    def thousand_ops() -> Any:
        x = jnp.ones(8)
        for _ in range(250):
            x = jnp.where(x > 0, jnp.sin(x) + 1, x)
        return x

    return thousand_ops


# Chains that differ by rounding soon part, so their means agree only as two samples do.
JOBS = {keras_fit: 1e-3, keras_predict: 1e-4, numpyro_mcmc: 2e-2, eager_ops: 0.0}


def timed(job: Job, enabled: bool, results: list[Any]) -> Clock:
    """A clock for `job` in one mode, which keeps the first result."""

    def seconds() -> float:
        with graphlab.enable() if enabled else contextlib.nullcontext():
            return clock(lambda: results.append(job()) if not results else job())()

    return seconds


def main() -> None:
    rows = []
    for make, tolerance in JOBS.items():
        make()()  # Neither side pays for imports, or for compiling the eager ops.
        expected, actual = [], []
        clocks = [timed(make(), False, expected), timed(make(), True, actual)]
        firsts = [f"{first():.2f}" for first in clocks]
        np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())
        plain, ours = interleave(clocks)
        later = [f"{median(side) * 1e3:.1f}" for side in (plain, ours)]
        rows.append([make.__name__, *firsts, *later, f"{ratio(plain, ours):.2f}"])
    print(f"JAX {jax.__version__} on {jax.default_backend()}")
    header = ["plain first s", "enabled first s", "plain later ms", "enabled later ms", "speed-up"]
    print(Table(["", *header], rows))


if __name__ == "__main__":
    main()
