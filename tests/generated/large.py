"""Steps for the rules whose guards, and not only their cost models, ask for large arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.generated.drawing import REAL, WIDE, step


@step(("float32", "bfloat16"), weight=0.5)
def large_product(g):
    spec, *shapes = g.pick(
        ("k,kj->j", (256,), (256, 256)),
        ("jk,k->j", (256, 256), (256,)),
        ("ik,kj->ij", (4, 256), (256, 256)),
        ("ik,jk->ji", (4, 256), (256, 256)),
        ("hqd,khd->hqk", (2, 3, 16), (2048, 2, 16)),
        ("hqk,khd->qhd", (2, 3, 2048), (2048, 2, 16)),
        ("bik,bkj->bij", (256, 3, 2), (256, 2, 3)),
    )
    return jnp.einsum(spec, *(g.input(*shape) for shape in shapes))


@step(WIDE, weight=0.7)
def large_sum(g):
    def distances(n):
        x = g.input(n, 3)
        return jnp.square(x[:, None] - g.pick(x, g.input(n, 3))[None] * g.like(x))

    return g.pick(
        lambda: g.input(512, 4, 3).sum(g.pick(2, (1, 2), 1, (0, 2))),
        lambda: jnp.tanh(g.input(*g.pick((256, 256), (64, 64, 16)))).sum(g.pick(0, 1)),
        lambda: g.pick(jnp.sum, jnp.max)(distances(48), g.pick(2, 1, (1, 2))),
        lambda: (d := distances(48)) / (1 + d.sum(2, keepdims=True)),
        lambda: g.pick(jax.nn.softmax, jax.nn.logsumexp)(-jax.nn.relu(distances(48) - 1), 2),
    )()


@step(WIDE)
def mapped_function(g):
    """JAX's own functions keep their names under `vmap`, whatever it does to their axes."""
    x, axis = g.input(3, 3, g.pick(3, 700)).T, g.pick(0, 1, 2)
    x = x * x[:, :1] * x[..., :1]
    soft = functools.partial(jax.nn.logsumexp, axis=g.pick(0, 1), keepdims=g.maybe())
    y = g.pick(
        lambda: jax.vmap(g.pick(jax.nn.relu, jax.nn.softmax, jax.nn.softplus, soft), axis)(x),
        lambda: jax.vmap(jnp.logaddexp, (1, g.pick(1, 2)))(x, x[:, ::-1]),
        lambda: jax.vmap(jnp.logaddexp, (axis, None))(x, jnp.take(x, 0, axis)),
    )()
    return (y * y.sum(-1, keepdims=True)).T


@step(WIDE, weight=0.2)
def large_solve(g):
    a = g.input(17, 17) / 17 + np.eye(17, dtype=g.dtype)
    flags = {name: g.maybe() for name in ("lower", "transpose_a", "unit_diagonal")}
    return lax.linalg.triangular_solve(a, g.input(17, 64), left_side=True, **flags)


@step(WIDE, weight=0.5)
def large_search(g):
    x = g.input(8, 1024) if g.maybe() else abs(g.input(g.pick(8, 33), 1) - g.input(1024))
    return g.pick(jnp.argmin, jnp.argmax)(x, g.pick(1, 0))


@step(WIDE, weight=0.5, nests=True)
def attention_backward(g):
    rows, depth = g.pick((32, 256), (64, 128))
    q, k, v, cotangent = (g.input(2, rows, depth) for _ in range(4))
    mask = g.pick(True, np.tri(rows, dtype=bool))

    def attend(q, k, v):
        return jax.nn.softmax(jnp.where(mask, q @ k.mT / depth, -1e9)) @ v

    y, pull = jax.vjp(attend, q, k, v)
    return y, pull(cotangent)


@step(REAL, weight=0.5)
def dense_convolution(g):
    rank = g.pick(2, 2, 3)
    x, w = g.input(g.pick(1, 2), 12, *[4] * rank), g.weights(16, 12, *[g.pick(2, 3)] * rank)
    return lax.conv(x, w, [g.pick(1, 1, 2) for _ in range(rank)], g.pick("SAME", "VALID"))


@step(REAL)
def stencil(g):
    def periodic(u):
        axis = g.pick(0, 1)
        return u - jnp.roll(u, g.pick(1, 2), axis) + jnp.roll(u, g.pick(-1, -3), axis)

    def bounded(u):
        inside = u.at[1:-1, 1:]
        return g.pick(inside.set, inside.add)(u[2:, 1:] - u[:-2, :-1])

    return g.pick(periodic, bounded)(g.pick(periodic, bounded)(g.array(*g.pick((9, 8), (32, 32)))))


@step(("float32", "bfloat16"), weight=0.5)
def causal_attention(g):
    queries, keys = g.pick((8, 8), (7, 7), (6, 9), (9, 5))
    q, k, v = g.input(2, queries, 4), g.input(2, keys, 4), g.input(2, keys, 3)
    mask = np.tri(queries, keys, g.pick(0, max(keys - queries, 0), -1, 3), dtype=bool)
    weights = jax.nn.softmax(jnp.where(mask, q @ k.mT / 2, g.pick(-1e9, -jnp.inf, -4)))
    return (jnp.where(mask, weights, 0) if g.maybe(0.3) else weights) @ v


@step(WIDE, weight=0.5, nests=True)
def wide_state(g):
    """A loop whose state is long in one axis and short in the other."""
    start, xs, w = g.input(64, 3), g.input(g.pick(5, 8), 3), g.weights(3)
    row = g.input(dtype="int32")
    summary = g.pick(lambda h: h @ w, lambda h: h.sum(0), lambda h: h.max(1), lambda h: h[0])

    def decay(h, x):
        h = h * lax.logistic(x) + x
        return h, summary(h)

    def turning(h, x):
        return lax.dynamic_update_index_in_dim(h.T / 2, x, row, 1).T, None

    return lax.scan(g.pick(decay, turning), start, xs, reverse=g.maybe(0.3))
