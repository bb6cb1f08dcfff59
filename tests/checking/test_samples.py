"""Programs that agree on the given arguments, and differ elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import VerificationError, verify
from tests.support import normal

ONES, INTS, X = jnp.ones(8), jnp.ones(8, int), normal(8)
UNSIGNED = INTS.astype(np.uint32)

WRONG = {
    "zeros": (lambda a, b: a * b, lambda a, b: 7 * a * b, 0 * ONES, 0 * ONES),
    "ones": (lambda a: a**2, lambda a: a**4, ONES),
    "equal arguments": (lambda a, b: a - b, lambda a, b: b - a, X, X),
    "an identity matrix": (lambda a: a @ a, lambda a: a.T @ a, jnp.eye(3)),
    "positive data": (jnp.abs, lambda a: a, 1 + X**2),
    "a scalar beside an array": (lambda a, s: a * abs(s), lambda a, s: a * s, normal(99), 2.0),
    "booleans": (jnp.logical_and, jnp.logical_or, ONES > 0, ONES > 0),
    "keys": (
        lambda a, b: jax.random.bits(a),
        lambda a, b: jax.random.bits(b),
        *[jax.random.key(0)] * 2,
    ),
    "real complex numbers": (jnp.conj, lambda z: z, X.astype(np.complex64)),
    "tiny arguments": (jnp.sin, lambda a: a, 1e-6 * X),
    "tiny inputs": (jnp.log1p, lambda a: jnp.log(1 + a), 1 + X**2),
    "a lost epsilon": (lambda a: a * lax.rsqrt(a @ a + 1e-10), lambda a: a * lax.rsqrt(a @ a), X),
    "large inputs": (lambda a: a, lambda a: jnp.where(a > 30, a - 1, a), X),
    "halves": (jnp.round, lambda a: jnp.floor(a + 0.5), X),
    "ties": (jnp.greater, jnp.greater_equal, normal(99), normal(99, seed=1)),
    "integer ones": (lambda a, b: a // b, lambda a, b: a * b, INTS, INTS),
    "negative integers": (lambda a: lax.div(a, 2), lambda a: a >> 1, INTS),
    "large integers": (lambda a: a, lambda a: a.astype(float).astype(int), INTS),
    "wrap-around": (lambda a: a + 1 > a, lambda a: a == a, INTS),
    "the top bit": (lambda a: a >> 1, lambda a: (a.astype(int) >> 1).astype(a.dtype), UNSIGNED),
    "an index out of range": (lambda i: X[i], lambda i: X[i % 8], INTS),
    "the last of many": (
        lambda *xs: sum(xs) + 0 * xs[7],
        lambda *xs: sum(xs[:7]) + sum(xs[8:]) + jnp.nan_to_num(xs[7]),
        *[X] * 12,
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_program_is_caught_on_other_values(name):
    before, after, *args = WRONG[name]
    verify(before, after, *args, fresh=False, special=False)
    with pytest.raises(VerificationError) as caught:
        verify(before, after, *args)
    results = [jax.jit(fn)(*caught.value.inputs) for fn in (before, after)]
    assert not np.array_equal(*results, equal_nan=True)
    verify(before, graphlab.O3, *args)


def test_a_jaxpr_without_arguments_meets_negative_integers():
    with pytest.raises(VerificationError, match="small integers"):
        verify(jax.make_jaxpr(jnp.abs)(INTS), lambda a: a)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64", "float16", "float64"])
def test_every_width_is_drawn_in_its_own_range(dtype):
    with jax.enable_x64():
        x = np.ones(8, dtype)
        verify(lambda a: a + a, lambda a: 2 * a, x)
        with pytest.raises(VerificationError):
            verify(lambda a: a, lambda a: jnp.minimum(a, 10), x)


def test_indices_that_must_be_unique_stay_as_they_are():
    place = lambda i, x: jnp.zeros(8).at[i].set(x, unique_indices=True)  # noqa: E731
    report = verify(place, lambda i, x: x[jnp.argsort(i)], jnp.arange(8)[::-1], X)
    assert "other integers" in report.unchecked[0]
