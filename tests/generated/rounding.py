"""Arithmetics for the reference: float64, and the program's own types with rounding errors.

What random errors do to a result is what rounding may do to it, however the program is
conditioned. They depend on the original program alone. Arguments and constants get none, and an
elementwise result gets one in proportion to itself, so a form that cancels has no excuse.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.generated import operations

_ERROR = 4
"""The largest error of a plain operation, as a multiple of that of one correct rounding."""
_LONGEST_RUN = 1024
"""So many terms may be summed one after another. A longer sum must be no less accurate."""

_PLAIN = {"add", "add_any", "sub", "mul", "div", "square", "sqrt", "convert_element_type"}
_PRODUCTS = {"dot_general", "conv_general_dilated"}
_SUMS = _PRODUCTS | {"reduce_sum", "cumsum", "reduce_window_sum", "scatter-add"}
_SUMS |= {"select_and_scatter_add"}
_FACTORISATIONS = {"lu", "cholesky", "qr", "geqrf", "householder_product"}
_UNROUNDED = {
    *("select_n", "max", "min", "clamp", "neg", "abs", "sign", "floor", "ceil", "round", "rem"),
    *("real", "imag", "conj", "complex", "copy", "stop_gradient", "stage", "optimization_barrier"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "pad", "iota", "tile"),
    *("concatenate", "stack", "unstack", "split", "dynamic_slice", "dynamic_update_slice", "sort"),
    *("gather", "scatter-min", "scatter-max", "top_k", "reduce_max", "reduce_min", "cummax"),
    *("cummin", "reduce_window_max", "reduce_window_min", "select_and_gather_add", "nextafter"),
    *("bitcast_convert_type", "reduce_precision"),
}


@functools.cache
def unit_roundoff(dtype):
    return float(jnp.finfo(dtype).eps) / 2


def _is_inexact(dtype):
    return operations.wide(dtype) in (np.float64, np.complex128)


def _rounded(y, dtype):
    """`y` as that type holds it. XLA flushes what is subnormal in 32 bits."""
    if y.dtype.kind not in "fc":
        return y
    if unit_roundoff(dtype) > unit_roundoff(float):
        y = np.where(abs(y) < 2.0**-126, y * 0, y)
    return y.astype(dtype).astype(y.dtype)


class Float64:
    """The arithmetic that rounds only where a program in `dtype` asks for another type."""

    def __init__(self, dtype):
        self.dtype = dtype

    def __call__(self, eqn, xs):
        if eqn.params.get("new_dtype", self.dtype) != self.dtype:
            return [_rounded(y, eqn.params["new_dtype"]) for y in operations.apply(eqn, xs)]
        return self.results(eqn, xs)

    def results(self, eqn, xs):
        return operations.apply(eqn, xs)


class Rounding(Float64):
    """Each result in its own type. Sample 0 is correctly rounded, and the others are not.

    Odd samples also take the liberties that XLA and the contract leave: a zero sum has either
    sign, an infinite sum or quotient is NaN, and a convolution skips its padding.
    """

    def __init__(self, dtype, sample):
        super().__init__(dtype)
        self.sample, self.rng = sample, np.random.default_rng(sample)

    def results(self, eqn, xs):
        name = eqn.primitive.name
        exact = name in _UNROUNDED or not eqn.outvars
        if exact or not _is_inexact(dtype := eqn.outvars[0].aval.dtype):
            return operations.apply(eqn, xs)
        if isinstance(preset := eqn.params.get("precision"), lax.DotAlgorithmPreset):
            narrow, dtype = preset.supported_lhs_types[0], np.dtype(preset.accumulation_type)
            xs = [_rounded(self.shaken(x, abs(x) * bool(self.sample), narrow), narrow) for x in xs]
        if self.sample and name == "triangular_solve":
            xs = [self.shaken(x, abs(x) * math.sqrt(x.shape[-1]), dtype) for x in xs]
        elif self.sample and name in _FACTORISATIONS:
            xs = [self.shaken(x, _largest(x), dtype) for x in xs]
        if self.sample % 2 and name == "conv_general_dilated":
            y, rest = operations.convolve(*xs, skipping=True, **eqn.params), []
        else:
            y, *rest = operations.apply(eqn, xs)
        if self.sample:
            y = self.with_errors(eqn, xs, y, dtype)
        return [_rounded(y, dtype), *rest]

    def shaken(self, x, scale, dtype):
        errors = self.rng.uniform(-1, 1, x.shape)
        if x.dtype.kind == "c":
            errors = errors + 1j * self.rng.uniform(-1, 1, x.shape)
        moved = x + _ERROR * unit_roundoff(dtype) * scale * errors
        return np.where(np.isfinite(scale) & (scale != 0), moved, x)

    def with_errors(self, eqn, xs, y, dtype):
        name = eqn.primitive.name
        if name in _SUMS:
            moved = self.shaken(y, _scale_of_sum(eqn, xs, y, dtype), dtype)
        else:
            factor = math.sqrt(_terms(eqn, xs, y)) if "prod" in name else 1 + (name not in _PLAIN)
            moved = self.shaken(y, factor * abs(y), dtype)
            if y.dtype.kind == "f":  # No rounding carries a cosine, or its square, past 1.
                moved = np.where(abs(y) <= 1, moved.clip(-1, 1), moved)
        if self.sample % 2 and (name in _SUMS or name in ("add", "add_any", "sub")):
            moved = np.where(y == 0, moved * self.rng.choice([-1, 1]), moved)
        if self.sample % 4 == 1 and (name in _SUMS or name == "div"):
            moved = np.where(np.isinf(y) & (name != "div" or xs[1] == 0), np.nan, moved)
        return moved


def _largest(x):
    return abs(np.nan_to_num(x, posinf=0, neginf=0)).max((-2, -1)[-x.ndim :], None, True, 0)


def _terms(eqn, xs, y):
    """How many terms go into each element of `y`, at most."""
    name, params = eqn.primitive.name, eqn.params
    if name == "dot_general":
        return math.prod(xs[0].shape[axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return xs[1].size // xs[1].shape[params["dimension_numbers"].rhs_spec[0]]
    if "window_dimensions" in params:
        return math.prod(params["window_dimensions"])
    if name == "scatter-add":
        return math.prod(xs[1].shape[:-1])
    return math.prod(xs[0].shape[axis] for axis in params.get("axes", [params.get("axis")]))


def _scale_of_sum(eqn, xs, y, dtype):
    """The size of the values that are rounded on the way to the sum `y`, in any order of terms.

    Sums of 16-bit terms accumulate in 32 bits, so only the terms' own errors add up.
    """
    power = 2 if dtype.itemsize == 2 else 1
    sizes = [abs(x) ** power if x.dtype.kind in "fc" else x for x in xs]
    if eqn.primitive.name == "select_and_scatter_add":
        sizes[1] = xs[1]
    terms = abs(operations.apply(eqn, sizes)[0]) ** (1 / power)
    run = 0 if power == 2 else math.sqrt(min(_terms(eqn, xs, y), _LONGEST_RUN)) / 4
    return np.maximum(terms, abs(y)) + run * abs(y)
