"""`quantize`, with clocks that say what we want: fewer bits are faster."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab.checking.differences import drift
from graphlab.studies import calibrate, quantizing
from tests.passes.test_precision import pytestmark  # noqa: F401
from tests.support import normal

LOUD, QUIET = normal(48, 32), normal(48, 33)


def model(x):
    """The second product matters a thousand times less, and runs in a loop."""
    quiet = jax.lax.map(lambda rows: jnp.tanh(rows @ QUIET), x.reshape(2, -1, 48))
    return x @ LOUD + 1e-3 * quiet.reshape(-1, 33)[:, 1:]


@pytest.fixture
def clocks(monkeypatch):
    """Of the versions that take turns, each is twice as fast as the one before."""

    def interleave(clocks, **options):
        return [(0.5**number,) * 6 for number in range(len(clocks))]

    monkeypatch.setattr(quantizing, "interleave", interleave)


@pytest.mark.parametrize(("tolerance", "first"), [(1e-3, "float32"), (5e-2, "int8")])
def test_the_tolerance_goes_to_the_layers_that_need_least(clocks, tolerance, first, tmp_path):
    x, unseen = normal(2, 32, 48)
    record = calibrate(model, x, tolerance=tolerance, progress=False)
    chosen = {"33" in layer.site: layer.chosen for layer in record.layers}
    assert chosen == {False: first, True: "int8"}
    assert 0 < record.error <= tolerance / 2
    graphlab.save(record.pipeline, tmp_path / "narrow.json")
    fast = graphlab.optimize(model, pipeline=graphlab.load(tmp_path / "narrow.json"))
    assert drift([jax.jit(model)(x)], [fast(x)]) == record.error
    assert drift([model(unseen)], [fast(unseen)]) <= tolerance
    assert "int8 error" in repr(record) and "<img" in record._repr_mimebundle_()["text/html"]


def test_every_sample_counts(clocks):
    def fn(x):
        return x @ LOUD

    x = normal(32, 48)
    # Its rows are nearly orthogonal to the weights' columns, so the result cancels.
    basis = np.linalg.svd(LOUD)[0][:, 32:].T
    hard = (normal(32, 16) @ basis + 1e-2 * x).astype(np.float32)
    assert graphlab.quantize(fn, x, tolerance=5e-2, progress=False) is not graphlab.O3
    assert (
        graphlab.quantize(fn, x, tolerance=5e-2, samples=[(hard,)], progress=False) is graphlab.O3
    )


def test_weights_may_be_arguments_frozen_or_not(clocks):
    def fn(weights, x):
        return x @ weights["w"]

    args = {"w": LOUD}, normal(32, 48)
    for options in {}, {"freeze": 0}:
        narrow = graphlab.quantize(fn, *args, tolerance=5e-2, progress=False, **options)
        assert (
            1e-4
            < drift([fn(*args)], [graphlab.optimize(fn, pipeline=narrow, **options)(*args)])
            < 5e-2
        )


def test_a_mix_that_loses_the_race_is_not_returned(clocks, monkeypatch):
    layers = quantizing.interleave

    def interleave(clocks, **options):
        return layers(clocks) if options else [(1.0,) * 6] * 2

    monkeypatch.setattr(quantizing, "interleave", interleave)
    record = calibrate(model, normal(32, 48), tolerance=5e-2, progress=False)
    assert record.pipeline is graphlab.O3
    assert {layer.chosen for layer in record.layers} == {"float32"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 0}, "above 0"),
        ({"samples": [np.ones((4, 48))]}, "a tuple of all the arguments"),
        ({"samples": [(np.ones((5, 48)),)]}, r"float32\[5,48\]"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        graphlab.quantize(lambda x: x @ LOUD, normal(4, 48), progress=False, **options)
