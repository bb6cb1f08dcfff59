"""Each function is within a few roundings over its whole range, and has XLA's special values."""

import math

import jax
import numpy as np
import pytest
import scipy.special
from jax import lax

from tests.kernels.support import as_kernel, needs_kernels

pytestmark = needs_kernels


def digamma(x):
    """SciPy's own reflection loses the digits of an operand just below zero."""
    fraction = (x - x.round()).astype(np.longdouble)
    reflected = scipy.special.digamma(1 - x) - np.pi / np.tan(np.pi * fraction)
    return np.where(x < 0, np.where(fraction == 0, np.nan, reflected), scipy.special.digamma(x))


# A reference, computed in extended precision, and the error allowed in units in the last place.
FUNCTIONS = {
    lax.exp: (np.exp, 2), lax.exp2: (np.exp2, 2), lax.expm1: (np.expm1, 3), lax.log: (np.log, 2),
    lax.log1p: (np.log1p, 2), lax.logistic: (lambda x: 1 / (1 + np.exp(-x)), 3),
    lax.tanh: (np.tanh, 6), lax.sinh: (np.sinh, 4), lax.cosh: (np.cosh, 3), lax.cbrt: (np.cbrt, 2),
    lax.asinh: (np.arcsinh, 3), lax.acosh: (np.arccosh, 3), lax.atanh: (np.arctanh, 3),
    lax.sin: (np.sin, 2), lax.cos: (np.cos, 2), lax.tan: (np.tan, 4), lax.asin: (np.arcsin, 4),
    lax.acos: (np.arccos, 4), lax.atan: (np.arctan, 3), lax.rsqrt: (lambda x: 1 / np.sqrt(x), 2),
    lax.erf: (scipy.special.erf, 7), lax.erfc: (np.vectorize(math.erfc), 8),
    lax.erf_inv: (scipy.special.erfinv, 8), lax.lgamma: (scipy.special.gammaln, 8),
    lax.digamma: (digamma, 8),
}  # fmt: skip
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0]


def operands(dtype):
    """Every binade, with more points where the functions turn, saturate and overflow."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    everywhere = np.exp2(rng.uniform(info.minexp + 2, info.maxexp - 0.01, 4000))
    near_one = 1 + np.exp2(rng.uniform(-info.nmant, 0, 2000)) * rng.choice([-1, 1], 2000)
    ordinary = [rng.uniform(0, top, 2000) for top in (1, 4, 12, 30, 1.1 * np.log(info.max), 1e5)]
    sizes = np.concatenate([everywhere, near_one, *ordinary])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def errors(actual, exact, dtype, least=0):
    """In units in the last place, of `least` for smaller results. Subnormals may be flushed."""
    rounded = exact.astype(dtype)
    normal = np.isfinite(rounded) & (abs(rounded) > 4 * np.finfo(dtype).tiny)
    return abs(np.asarray(actual)[normal] - exact[normal]) / np.spacing(
        np.maximum(abs(rounded[normal]), least)
    )


def assert_same_kind(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    edge = ~np.isfinite(expected) | ~np.isfinite(actual) | ((expected == 0) & (actual == 0))
    np.testing.assert_array_equal(actual[edge], expected[edge])
    zeros = edge & (expected == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("on", ["host", "baseline"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fn", FUNCTIONS, ids=lambda fn: fn.__name__)
def test_a_function_is_accurate(fn, dtype, on):
    reference, allowed = FUNCTIONS[fn]
    x = np.concatenate([operands(dtype), np.array(SPECIAL, dtype)])
    wide = np.float64 if fn in list(FUNCTIONS)[-5:] else np.longdouble
    with jax.enable_x64(True), np.errstate(all="ignore"):
        exact, ours, theirs = reference(x.astype(wide)), as_kernel(fn, x, on=on), jax.jit(fn)(x)
        # Near the zeros of these, SciPy's float64 has only absolute accuracy itself.
        cancels = dtype == np.float64 and fn in (lax.lgamma, lax.digamma)
        assert errors(ours, exact, dtype, least=4 * cancels).max() <= allowed
        np.testing.assert_array_equal(
            np.isfinite(ours)[: -len(SPECIAL)], np.isfinite(exact.astype(dtype))[: -len(SPECIAL)]
        )
    assert_same_kind(ours[-len(SPECIAL) :], theirs[-len(SPECIAL) :])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("fn", "reference", "allowed"),
    [(lax.pow, np.power, 1), (lax.atan2, np.arctan2, 3), (lax.rem, np.fmod, 0)],
)
def test_a_function_of_two_operands_is_accurate(fn, reference, allowed, dtype):
    x = operands(dtype)
    y = np.random.default_rng(1).permutation(np.where(abs(x) < 12, x, x.round()))
    special = np.array(SPECIAL, dtype)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        exact = reference(x.astype(np.longdouble), y.astype(np.longdouble))
        assert errors(as_kernel(fn, x, y), exact, dtype).max() <= allowed
        pairs = special[:, None], special[None]
        ours, theirs = as_kernel(fn, *pairs), jax.jit(fn)(*pairs)
    assert_same_kind(ours, theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_no_function_leaves_its_range():
    x = np.linspace(-12, 12, 2**20, dtype=np.float32)
    bounded = as_kernel(
        lambda x: [f(x) for f in (lax.sin, lax.cos, lax.tanh, lax.erf, lax.logistic)], x
    )
    assert max(float(abs(y).max()) for y in bounded) == 1
    assert as_kernel(lax.cosh, x / 1000).min() == 1


@pytest.mark.skipif(not hasattr(lax, "sinpi"), reason="this JAX has no such primitives")
def test_waves_of_half_turns():
    x = np.concatenate([operands(np.float32), np.float32(SPECIAL)])
    for fn in lax.sinpi, lax.cospi:
        ours, theirs = as_kernel(fn, x), jax.jit(fn)(x)
        assert_same_kind(ours, theirs)
        np.testing.assert_allclose(ours, theirs, rtol=4e-7)


def test_digamma_keeps_its_digits_beside_its_root():
    x = 1.4616321449683622 + np.array([-0.1, -1e-3, 1e-3, 0.03])
    with jax.enable_x64(True):
        np.testing.assert_allclose(as_kernel(lax.digamma, x), scipy.special.digamma(x), rtol=2e-15)
