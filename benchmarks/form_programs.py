"""For each CPU form, a small program of the kind that it is for."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Shape = tuple[int, ...]


def _conv(x: Any, w: Any) -> Any:
    numbers, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // w.shape[2]
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, numbers, groups)
    return jax.nn.relu(y)


def _pool(x: Any) -> Any:
    return lax.reduce_window(jax.nn.relu(x), -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def _attend(q: Any, k: Any, v: Any) -> Any:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def _gradient(fn: Callable[..., Any], *of: int) -> Callable[..., Any]:
    return jax.grad(lambda *xs: (fn(*xs) ** 2).sum(), of)


def _positive(a: Any) -> Any:
    return a @ a.mT + jnp.eye(a.shape[-1])


def _forces(x: Any) -> Any:
    gaps = x[:, None] - x
    return (gaps * lax.rsqrt((gaps * gaps).sum(-1, keepdims=True) + 1)).sum(1)


def _state_space(rates: Any, xs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = jnp.exp(-(rates**2) * x[:, None] ** 2) * h + x[:16]
        return h, h @ x[16:32]

    return lax.scan(step, rates, xs)[1]


def _flow(u: Any, w: Any, h: Any) -> Any:
    field = jax.vmap(lambda row: w @ jnp.tanh(u @ row))
    return lax.fori_loop(0, 64, lambda _, h: h + field(h) / 64, h)


def _laplacian_loss(w: Any, points: Any) -> Any:
    curvature = jax.hessian(lambda p: jnp.tanh(jnp.tanh(p @ w[:3]) @ w).sum())
    return (jax.vmap(lambda p: jnp.trace(curvature(p)))(points) ** 2).mean()


def _pooled_block(x: Any, w: Any) -> Any:
    return jax.nn.gelu(x + _conv(x, w)).mean((1, 2))


def _decode(x: Any, *weights: Any) -> Any:
    for w in weights:
        x = jnp.tanh(x @ w)
    return x


def _noise(x: Any) -> Any:
    return x + jax.random.uniform(jax.random.key(x[0, 0].astype(int)), x.shape)


_HEADS = [(1, 1024, 8, 32)] * 3
PROGRAMS: dict[str, tuple[Callable[..., Any], list[Shape]]] = {
    "depthwise_conv": (_conv, [(1, 56, 56, 96), (3, 3, 1, 96)]),
    "narrow_conv": (_conv, [(4, 128, 128, 3), (3, 3, 3, 8)]),
    "pointwise_conv": (_conv, [(1, 7, 7, 1024), (1, 1, 1024, 512)]),
    "grouped_conv": (_conv, [(1, 14, 14, 512), (3, 3, 16, 512)]),
    "dense_conv": (_conv, [(1, 7, 7, 512), (3, 3, 512, 512)]),
    "kernel_gradient": (_gradient(_conv, 1), [(8, 16, 16, 64), (3, 3, 1, 64)]),
    "pool": (_pool, [(1, 112, 112, 64)]),
    "pool_gradient": (_gradient(_pool, 0), [(1, 56, 56, 64)]),
    "blocked_attention": (_attend, _HEADS),
    "attention_gradient": (_gradient(_attend, 0, 1, 2), _HEADS),
    "matrix_vector_product": (_decode, [(1, 768), *[(768, 3072), (3072, 768)] * 4]),
    "interleaved_product": (
        lambda q, cache: jnp.einsum("hd,shd->hs", q, cache),
        [(8, 64), (2048, 8, 64)],
    ),
    "leading_contraction": (jax.grad(_laplacian_loss), [(64, 64), (2048, 3)]),
    "thin_product": (lambda c, k: jnp.einsum("bs,bsi->bi", c, k), [(4096, 7), (4096, 7, 3)]),
    "short_sum": (jax.grad(_laplacian_loss), [(64, 64), (1024, 3)]),
    "folded_sum": (_pooled_block, [(8, 32, 32, 64), (5, 5, 1, 64)]),
    "short_axes": (_forces, [(1024, 3)]),
    "tiny_lu": (lambda a: jnp.linalg.det(_positive(a)), [(4096, 4, 4)]),
    "tiny_cholesky": (lambda a: jnp.linalg.cholesky(_positive(a)), [(4096, 3, 3)]),
    "tiny_triangular_solve": (
        lambda a, b: jax.scipy.linalg.solve_triangular(_positive(a), b),
        [(4096, 3, 3), (4096, 3, 2)],
    ),
    "integer_sort": (lambda x: jnp.median(x, 1), [(16, 4096)]),
    "unrolled_threefry": (_noise, [(512, 512)]),
    "cheap_softplus": (jax.nn.softplus, [(512, 512)]),
    "long_axis_last": (_state_space, [(512, 16), (256, 512)]),
    "turn_loop_products": (_flow, [(128, 32), (32, 128), (32, 32)]),
    "store_shared": (
        lambda x, w: jax.nn.standardize(_conv(x, w)),
        [(1, 28, 28, 192), (7, 7, 1, 192)],
    ),
}
"""By the name of a rule or pass: a function, and the shapes of its float32 arguments."""
