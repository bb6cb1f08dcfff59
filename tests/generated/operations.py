"""JAX's primitives on NumPy arrays, with every float in 64 bits.

The common ones are NumPy's, which takes no compiling and shares no fault with XLA. The rest are
compiled one at a time, so that XLA has nothing to fuse or simplify.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params
from scipy import special

from graphlab.graph import compat


@functools.cache
def wide(dtype):
    """The type in which the reference holds values of this one."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.dtype(complex if jnp.issubdtype(dtype, jnp.complexfloating) else float)
    return dtype


def is_key(x):
    return not isinstance(x.dtype, np.dtype)


def widened(x, dtype):
    return x if not isinstance(dtype, np.dtype) else np.asarray(x).astype(wide(dtype), copy=False)


_ELEMENTWISE = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp")},
    **{name: getattr(np, name) for name in ("expm1", "log", "log1p", "sqrt", "square", "abs")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "real", "imag", "conj", "add")},
    **{"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "eq": np.equal, "ne": np.not_equal, "lt": np.less},
    **{"le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "is_finite": np.isfinite},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"atan2": np.arctan2, "erf": special.erf, "erfc": special.erfc},
    **{"atanh": np.arctanh, "erf_inv": special.erfinv, "digamma": special.digamma},
    **dict.fromkeys(("copy", "stop_gradient", "stage"), np.asarray),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}


def _convert(x, new_dtype, **_):
    if new_dtype == np.bool_:
        return x != 0
    x = x if wide(new_dtype).kind == "c" else x.real
    if x.dtype.kind == "f" and wide(new_dtype).kind in "iu":
        info = np.iinfo(new_dtype)
        return np.where(x >= info.max, info.max, np.nan_to_num(x.clip(info.min)).astype(new_dtype))
    return x


def _broadcast(x, shape, broadcast_dimensions, **_):
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _reshape(x, new_sizes, dimensions, **_):
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x, start_indices, limit_indices, strides):
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x, value, padding_config):
    sizes, places, kept = [], [], []
    for n, (low, high, holes) in zip(x.shape, padding_config, strict=True):
        start, length = max(low, 0), n + max(n - 1, 0) * holes
        sizes.append(start + length + max(high, 0))
        places.append(slice(start, start + length, holes + 1))
        kept.append(slice(max(-low, 0), sizes[-1] + min(high, 0)))
    padded = np.full(sizes, value, x.dtype)
    padded[tuple(places)] = x
    return padded[tuple(kept)]


def _window(x, starts, sizes):
    starts = [min(max(int(i), 0), n - m) for i, n, m in zip(starts, x.shape, sizes, strict=True)]
    return tuple(slice(i, i + m) for i, m in zip(starts, sizes, strict=True))


def _update(x, new, *starts):
    x = x.copy()
    x[_window(x, starts, new.shape)] = new
    return x


def _dot(a, b, dimension_numbers, preferred_element_type, **_):
    def matrices(x, summed, batch):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sizes = [[x.shape[axis] for axis in axes] for axes in (batch, free, summed)]
        x = x.transpose(*batch, *free, *summed).reshape([math.prod(each) for each in sizes])
        return x.astype(wide(preferred_element_type or x.dtype), copy=False), *sizes[:2]

    (a, batch, rows), (b, _, columns) = map(matrices, (a, b), *dimension_numbers)
    return (a @ b.mT).reshape((*batch, *rows, *columns))


def convolve(x, w, *, skipping=False, **params):
    """A convolution. If it is `skipping`, a NaN or an infinity in `w` never meets the padding."""
    image, kernel, result = params["dimension_numbers"]
    x, w = x.transpose(image), w.transpose(kernel)
    holes = zip(params["padding"], params["lhs_dilation"], strict=True)
    margins = [(0, 0, 0)] * 2 + [(*sides, n - 1) for sides, n in holes]
    x, inside = _pad(x, 0, margins), _pad(np.ones((1, 1, *x.shape[2:]), bool), False, margins)
    steps = list(zip(params["window_strides"], params["rhs_dilation"], strict=True))
    space = [
        max((n - (k - 1) * gap - 1) // stride + 1, 0)
        for n, k, (stride, gap) in zip(x.shape[2:], w.shape[2:], steps, strict=True)
    ]
    by_batch = params["batch_group_count"]
    groups = by_batch * params["feature_group_count"]
    x = np.stack(np.split(x, groups, 0 if by_batch > 1 else 1), 1)  # [N, group, C, ...]
    w = np.stack(np.split(w, groups))  # [group, O, C, ...]
    y = np.zeros((len(x), *w.shape[:2], math.prod(space)), x.dtype)
    for tap in np.ndindex(w.shape[3:]):
        places = zip(tap, space, steps, strict=True)
        at = ..., *(slice(i * gap, i * gap + n * stride, stride) for i, n, (stride, gap) in places)
        term = w[(..., *tap)] @ x[at].reshape(*x.shape[:3], y.shape[-1])
        y += np.where(inside[at].ravel(), term, 0) if skipping else term
    return y.reshape(len(x), groups * w.shape[1], *space).transpose(np.argsort(result))


def _cumulative(ufunc):
    def run(x, axis, reverse):
        turned = functools.partial(np.flip, axis=axis if reverse else ())
        return turned(ufunc.accumulate(turned(x), axis))

    return run


def _reduction(ufunc):
    return lambda x, axes, **_: ufunc.reduce(x, tuple(axes))


_WITH_PARAMS = {
    "convert_element_type": _convert,
    "integer_pow": lambda x, y: x**y,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, tuple(dimensions)),
    "slice": _slice,
    "pad": _pad,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _update,
    "optimization_barrier": lambda *xs: xs,
    "dot_general": _dot,
    "conv_general_dilated": convolve,
    "argmax": lambda x, axes, **_: x.argmax(axes[0]),
    "argmin": lambda x, axes, **_: x.argmin(axes[0]),
    **{f"reduce_{n}": _reduction(_ELEMENTWISE[n]) for n in ("max", "min", "and", "or", "xor")},
    **{"reduce_sum": _reduction(np.add), "reduce_prod": _reduction(np.multiply)},
    **{"cumsum": _cumulative(np.add), "cumprod": _cumulative(np.multiply)},
    **{"cummax": _cumulative(np.maximum), "cummin": _cumulative(np.minimum)},
}
_SCATTERS = {f"scatter-{n}": getattr(lax, f"scatter_{n}") for n in ("add", "mul", "min", "max")}
_IN_THEIR_OWN_TYPE = "bitcast_convert_type", "nextafter", "select_and_gather_add"


@functools.lru_cache(1024)
def _compiled(primitive, params):
    params = dict(params)

    def run(*xs):
        if scatter := _SCATTERS.get(primitive.name):  # Its own body is for the narrow type.
            return scatter(*xs, params["dimension_numbers"], mode=params["mode"])
        return primitive.bind(*xs, **primitive.get_bind_params(params))

    return jax.jit(run, compiler_options=compat.QUICK_CPU_COMPILATION | compat.KEEPING_NANS)


def _frozen(value):
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def apply(eqn, xs):
    """The results of an equation that is not control flow."""
    name = eqn.primitive.name
    if name == "div" and xs[0].dtype.kind in "fc":
        ys = xs[0] / xs[1]
    elif name in _ELEMENTWISE and not any(map(is_key, xs)):
        ys = _ELEMENTWISE[name](*xs)
    elif name in _WITH_PARAMS and not any(map(is_key, xs)):
        ys = _WITH_PARAMS[name](*xs, **eqn.params)
    else:
        if name in _IN_THEIR_OWN_TYPE or (
            name not in _SCATTERS and [*jaxprs_in_params(eqn.params)]
        ):
            xs = [x.astype(var.aval.dtype) for x, var in zip(xs, eqn.invars, strict=True)]
        with jax.enable_x64(True):
            ys = _compiled(eqn.primitive, _frozen([*eqn.params.items()]))(*xs)
    ys = ys if eqn.primitive.multiple_results else [ys]
    return [widened(y, var.aval.dtype) for y, var in zip(ys, eqn.outvars, strict=True)]
