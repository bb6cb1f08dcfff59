"""Steps that spell the patterns of the built-in rules, each in many ways."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.generated.drawing import FLOATS, NUMBERS, REAL, WIDE, step


def _activate(g, x):
    beta = g.pick(1.702, 1.0, -2.0)
    return g.pick(
        jax.nn.relu,
        jax.nn.silu,
        jax.nn.gelu,
        functools.partial(jax.nn.gelu, approximate=False),
        lambda x: x * lax.logistic(beta * x),
        lambda x: x / (1 + jnp.exp(-x)),
        lambda x: x * 0.5 * (1 + lax.erf(x / math.sqrt(2))),
        lambda x: 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        jnp.tanh,
    )(x)


@step(weight=2)
def activation(g):
    return _activate(g, g.any())


@step(weight=0.5)
def slope(g):
    """The derivative of softplus, by hand and by JAX."""
    x = g.any()
    finite = [jnp.where(y == np.inf, 0, y) for y in (x, jax.nn.softplus(x))]
    return g.pick(jnp.exp(finite[0] - finite[1]), jax.jvp(jax.nn.softplus, [x], [x]))


@step()
def power(g):
    x, exponent = g.any(), g.pick(0.5, -0.5, 2.0, 1.5, -1.0, 3.0, -2.5, 0.0, 0.3)
    x = g.pick(x, jnp.abs(x), x * x + 1e-3)
    return g.pick(lambda: x**exponent, lambda: 1 / x, lambda: 1 / jnp.sqrt(x), lambda: x**-2)()


@step(weight=3)
def norm(g):
    x = g.any(2, 3)
    axes = g.pick((x.ndim - 1,), (g.axis(x),), tuple(range(1, x.ndim)))
    mean = functools.partial(jnp.mean, axis=axes, keepdims=True)
    wide = x.astype("float32") if x.dtype.itemsize < 4 and g.maybe() else x
    centred = wide - mean(wide) if g.maybe() else wide
    variance = g.pick(
        lambda: mean(jnp.square(centred)),
        lambda: mean(centred * centred),
        lambda: jnp.var(wide, axes, keepdims=True),
        lambda: jnp.maximum(0, mean(wide**2) - mean(wide) ** 2),
    )() + g.pick(1e-2, 1e-5)
    y = g.pick(
        lambda: centred * lax.rsqrt(variance),
        lambda: centred / jnp.sqrt(variance),
        lambda: centred * variance**-0.5,
    )().astype(x.dtype)
    y = y * g.weights(x.shape[-1]) if g.maybe() else y
    return y + g.weights(x.shape[-1]) if g.maybe() else y


def _softmax(g, x, axis=-1):
    def by_hand(shift):
        e = jnp.exp(x - shift(jnp.max(x, axis, keepdims=True)))
        total = e.sum(axis, keepdims=True)
        return e * (1 / total) if g.maybe(0.3) else e / total

    return g.pick(
        lambda: jax.nn.softmax(x, axis),
        lambda: jax.nn.softmax(x, axis),
        lambda: by_hand(g.pick(lax.stop_gradient, lambda m: m, lambda m: 0)),
        lambda: jax.nn.softmax(x, axis, where=g.weights(*x.shape[-2:], dtype=bool)),
        lambda: jnp.where(jnp.isnan(y := jax.nn.softmax(x, axis)), 0, y),
    )()


@step(weight=2)
def softmax(g):
    x = g.any(2, 3)
    return _softmax(g, x + g.weights(*x.shape[1:]) if g.maybe(0.4) else x, g.axis(x))


@step(weight=3)
def attention(g):
    heads, groups, depth = g.pick(2, 1), g.pick(1, 2), g.pick(4, 2)
    rows, keys = g.pick((4, 4), (3, 4), (1, 3), (8, 8))
    q, (k, v) = g.array(rows, heads * groups, depth), (g.array(keys, heads, depth) for _ in "kv")
    if g.maybe(0.25) and g.dtype != np.float16:  # Which JAX cannot compile for a CPU.
        bias = g.weights(heads * groups, rows, keys) if g.maybe(0.3) else None
        return jax.nn.dot_product_attention(q, k, v, bias, is_causal=g.maybe())
    k, v = (g.pick(jnp.repeat(x, groups, 1), jnp.tile(x, (1, groups, 1))) for x in (k, v))
    scores = jnp.einsum("qhd,khd->hqk", q * 0.5 if g.maybe(0.2) else q, k)
    mask = g.pick(jnp.tri(rows, keys, dtype=bool), g.weights(rows, keys, dtype=bool))
    changes = (
        lambda s: s / math.sqrt(depth),
        lambda s: jnp.where(mask, s, g.pick(-1e4, -jnp.inf, jnp.finfo(s.dtype).min, 0)),
        lambda s: s + g.weights(*s.shape[g.pick(0, 1, 2) :]),
        lambda s: 3 * jnp.tanh(s / 3),
    )
    for _ in range(g.pick(1, 2, 0)):
        scores = g.pick(*changes)(scores)
    weights = _softmax(g, scores)
    if g.maybe(0.15):
        weights = jnp.where(g.input(*weights.shape, dtype=bool), weights / 0.7, 0)
    return jnp.einsum("hqk,khd->qhd", weights, v)


def _scaled(g, x):
    factor = g.pick(2.0, 0.3, -0.125, 1e4)
    return g.pick(x, x, x, x * factor, x / factor)


@step(weight=3)
def dense(g):
    x, width = g.any(2, 3, 1), g.size()
    if g.maybe(0.25):
        y = jnp.moveaxis(jnp.tensordot(g.weights(width, x.shape[-1]), x, (1, x.ndim - 1)), 0, -1)
    else:
        y = _scaled(g, x) @ _scaled(g, g.weights(x.shape[-1], width))
    y = _scaled(g, y)
    y = y + g.weights(*y.shape[-g.pick(1, 1, 2) :]) if g.maybe(0.7) else y
    y = _batch_norm(g, y, g.axis(y)) if g.maybe(0.2) else y
    return _activate(g, y) if g.maybe() else y


def _batch_norm(g, x, axis):
    shape = [n if i == axis else 1 for i, n in enumerate(x.shape)]
    mean, variance, scale, shift = (g.weights(*shape) for _ in range(4))
    y = (x - mean) * (lax.rsqrt(variance**2 + 0.1) * scale) if g.maybe() else (x - mean) / scale
    return y + shift if g.maybe(0.8) else y


@step(WIDE)
def quantised(g):
    def widened(*shape, along):
        x = g.weights(*shape, dtype=g.pick("int8", "uint8")).astype(wide)
        x = x - g.pick(3, 128, g.input(*along, dtype="int8").astype(wide)) if g.maybe() else x
        return x * g.weights(*g.pick(along, (), shape)) if wide == g.dtype and g.maybe() else x

    wide, (m, k, n) = g.pick(g.dtype, "int32"), g.shape(3)
    y = (widened(m, k, along=(m, 1)) @ widened(k, n, along=(1, n))).astype(g.dtype)
    return y * g.weights(n) if g.maybe() else y


@step(NUMBERS, weight=2)
def contraction(g):
    sizes = dict(zip("bikjl", g.shape(5), strict=True))
    sides = g.pick(("ik", "kj"), ("bik", "bkj"), ("kli", "klj"), ("bk", "bk"), ("i", "j"))
    left, right = ("".join(g.rng.sample(s, len(s))) if g.maybe(0.4) else s for s in sides)
    result = [name for name in "bij" if name in left + right]
    a, b = g.array(*map(sizes.get, left)), g.weights(*map(sizes.get, right))
    return jnp.einsum(f"{left},{right}->{''.join(g.rng.sample(result, len(result)))}", a, b)


@step(NUMBERS, weight=2)
def matrix_algebra(g):
    n = g.pick(4, 8)
    a, b, c = g.array(n, n), g.weights(n, n), g.weights(n, n)
    return g.pick(
        lambda: a @ b @ g.array(*g.pick((n,), (n, 1), (n, 2))),
        lambda: g.array(n) @ (a @ b.T @ c),
        lambda: g.pick(jnp.diagonal, jnp.trace)(a @ b + g.pick(0, c)),
        lambda: (jnp.square(a @ b) + g.like(a))[g.pick(0, slice(1, 3), slice(None, None, 2))],
        lambda: (a @ b).sum(g.pick(0, 1))[1:],
        lambda: (a @ b, a @ c, a @ g.constant(n, 2)),
        lambda: (b @ a) * (c @ a),
    )()


@step(REAL, weight=4)
def convolution(g):
    rank = g.pick(2, 1, 2, 3)
    groups, ins, outs = g.pick(
        (3, 1, 1), (1, 2, 3), (2, 2, 2), (2, 1, 2), (1, 1, 1), (1, 9, 60), (2, 8, 3)
    )
    space = [g.pick(4, 5, 3) for _ in range(rank)]
    taps = [1] * rank if g.maybe(0.15) else [g.pick(2, 3, 1) if rank < 3 else 2 for _ in space]
    axes, first = "XYZ"[:rank], g.maybe(0.35)
    image, kernel = (f"NC{axes}", f"OI{axes}") if first else (f"N{axes}C", f"{axes}IO")
    sizes = {"N": g.pick(1, 2), "C": groups * ins, "I": ins, "O": groups * outs}
    x = g.array(*map({**sizes, **dict(zip(axes, space, strict=True))}.get, image))
    w = g.weights(*map({**sizes, **dict(zip(axes, taps, strict=True))}.get, kernel))
    strides, holes, gaps = ([1 + g.maybe(p) for _ in space] for p in (0.25, 0.1, 0.15))
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=[g.pick((1, 1), (0, 0), (2, 1), (-1, 2)) for _ in space],
        lhs_dilation=holes,
        rhs_dilation=gaps,
        dimension_numbers=(image, kernel, image),
        feature_group_count=groups,
    )
    y, channel = convolve(x, w), image.index("C")
    if g.dtype.name not in FLOATS:
        return y
    if g.maybe(0.25):
        return jax.vjp(convolve, x, w)[1](g.array(*y.shape))[g.pick(1, 0, 1)]
    if g.maybe(0.3):
        y = y + g.weights(*(n if i == channel else 1 for i, n in enumerate(y.shape)))
    y = _batch_norm(g, y, channel) if g.maybe(0.3) else y
    return g.pick(jax.nn.relu, functools.partial(_activate, g))(y) if g.maybe(0.6) else y


@step(REAL, weight=0.5)
def upsampling(g):
    strides = [g.pick(2, 3) for _ in range(g.pick(2, 1))]
    x = g.array(g.size(), *g.shape(len(strides)), 2)
    w = g.weights(*(n + g.maybe(0.15) for n in strides), 2, g.size())
    return lax.conv_transpose(x, w, strides, g.pick("VALID", "SAME"))


@step(REAL, weight=2)
def pooling(g):
    x = g.input(*g.pick((5, 4), (1, 4, 5, 2), (2, 6)))
    window, strides = ([g.pick(2, 1, 3) if n > 2 else 1 for n in x.shape] for _ in range(2))
    floats = g.dtype.name in FLOATS
    low, high = (-np.inf, np.inf) if floats else (np.iinfo(g.dtype).min, np.iinfo(g.dtype).max)
    start, op = g.pick((low, lax.max), (0, lax.add), (high, lax.min))
    padding = g.pick("VALID", "SAME")

    def pool(x):
        return lax.reduce_window(x, np.asarray(start, g.dtype), op, window, strides, padding)

    if floats and g.maybe(0.35) and not g.transformed:
        y, pull = jax.vjp(pool, x)
        return pull(g.array(*y.shape))
    return pool(x)


@step(WIDE)
def solve(g):
    batch, n = g.pick((2,), (), (2, 2), (19,)), g.pick(2, 3, 5)
    a, b = g.array(*batch, n, n), g.array(*batch, n, n)
    steady = jnp.tanh(a) + (n + 1) * np.eye(n, dtype=g.dtype)
    flags = {name: g.maybe() for name in ("left_side", "lower", "transpose_a", "unit_diagonal")}
    return g.pick(
        lambda: lax.linalg.triangular_solve(steady, b, **flags),
        lambda: lax.linalg.lu(g.input(*batch, n, n)),
        lambda: jnp.linalg.solve(steady, b),
        lambda: g.pick(jnp.linalg.inv, jnp.linalg.det, jnp.linalg.slogdet, jnp.linalg.qr)(steady),
    )()


@step(WIDE, weight=0.5)
def cholesky(g):
    batch, n = g.pick((2,), (), (2, 2), (19,)), g.pick(2, 3, 5)
    shift = g.pick(n + 1, n + 1, 0)  # Without it, the matrix is seldom positive definite.
    return jnp.linalg.cholesky(jnp.tanh(g.array(*batch, n, n)) + shift * np.eye(n, dtype=g.dtype))
