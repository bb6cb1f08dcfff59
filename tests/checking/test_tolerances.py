"""Each element is held to its own scale, and rounding is told from a fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from graphlab import VerificationError, verify
from tests.support import normal

X = normal(16, 16)
SCALES = {
    "a causal mask": lambda y: jnp.where(np.tri(16, dtype=bool), y, -1e9),
    "an added mask": lambda y: y + np.where(np.tri(16), 0, -1e9).astype("f"),
    "a mask over nearly all": lambda y: jnp.full_like(y, jnp.finfo(y.dtype).min).at[0].set(y[0]),
    "one outlier": lambda y: y.at[3, 3].set(1e7),
    "graded rows": lambda y: y * np.logspace(0, -30, 16, dtype="f")[:, None],
    "masked log-probabilities": lambda y: jax.nn.log_softmax(y - 1e9 * np.tri(16, k=-1, dtype="f")),
}


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("options", [{}, {"rtol": 1e-3}], ids=["default", "rtol"])
def test_a_slip_beside_large_values_is_caught(name, options):
    def model(x, slip=0.0):
        return SCALES[name](jnp.tanh(x).at[(15, 0) if "graded" in name else (0, 0)].add(slip))

    with pytest.raises(VerificationError, match="on the given arguments"):
        verify(model, lambda x: model(x, 0.01), X, **options)


@pytest.mark.parametrize("name", SCALES)
def test_rounding_beside_large_values_is_no_fault(name):
    chain = lambda x: SCALES[name](x @ X @ X.T)  # noqa: E731
    verify(chain, lambda x: SCALES[name](x @ (X @ X.T)), X.T, special=False)


def test_small_probabilities_count():
    flushed = lambda x: jnp.where((p := jax.nn.softmax(x)) < 1e-7, 0, p)  # noqa: E731
    with pytest.raises(VerificationError, match="on the given arguments"):
        verify(jax.nn.softmax, flushed, 6 * X)


SAME = {
    "a saturated tail": (
        lambda x: 1 + jnp.tanh(4 * x),
        lambda x: 2 * jax.nn.sigmoid(8 * x),
        X,
    ),
    "a more accurate form": (lambda x: jnp.exp(x) - 1, jnp.expm1, X),
    "constants behind integers": (
        lambda i: X[i] @ X @ X.T,
        lambda i: X[i] @ (X @ X.T),
        jnp.arange(16),
    ),
    "sixteen bits": (
        lambda x: (x * 3 + x.T) / 7,
        lambda x: x * (3 / 7) + x.T * (1 / 7),
        X.astype(jnp.bfloat16),
    ),
    "a tipped argmax": (
        lambda x: jnp.argmax(x / 3 + x.T / 3, 1),
        lambda x: jnp.argmax((x + x.T) / 3, 1),
        X,
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_an_equivalent_formula_raises_no_alarm(name):
    before, after, x = SAME[name]
    verify(before, after, x, **({"atol": 0.02} if name == "sixteen bits" else {}))


def test_a_recurrence_that_large_weights_make_chaotic_is_passed_over():
    def recurrence(w, xs, nudge=1.0):
        def step(state, x):
            cell, h = state
            cell = jax.nn.sigmoid(x[0]) * cell + jax.nn.sigmoid(x[1]) * jnp.tanh(x[2])
            h = jax.nn.sigmoid(w @ h * nudge) * jnp.tanh(cell)
            return (cell, h), h

        return jax.lax.scan(step, (xs[0, 0], xs[0, 1]), xs)[1]

    nudged = lambda w, xs: recurrence(w, xs, 1 + 2**-22)  # noqa: E731
    assert "erratic" in repr(verify(recurrence, nudged, normal(128, 128) / 11, normal(128, 3, 128)))


def test_a_variance_that_cancels_is_caught():
    with pytest.raises(VerificationError):
        verify(jnp.var, lambda x: (x * x).mean() - x.mean() ** 2, 100 + X)


def test_a_negative_tolerance_is_refused():
    with pytest.raises(ValueError, match="rtol is a number from 0"):
        verify(jnp.sin, jnp.sin, X, rtol=float("nan"))


def test_adams_step_for_a_gradient_that_is_zero_on_paper_raises_no_alarm_and_hides_no_fault():
    def step(terms, order=slice(None), rate=1e-3):
        gradient = terms[order].sum(0)
        return 0.01 - rate * gradient / (jnp.abs(gradient) + 1e-8)

    terms = normal(256, 32) / 256
    terms = terms.at[:, 1:].add(-terms[:, 1:].mean(0))
    only_these = {"fresh": False, "special": False}
    shuffled = np.random.default_rng(0).permutation(256)
    assert verify(step, lambda x: step(x, shuffled), terms, **only_these).max_error > 1e-4
    with pytest.raises(VerificationError, match=r"at \[0\].*\(1 of 32"):
        verify(step, lambda x: step(x, shuffled, 1.01e-3), terms, **only_these)
