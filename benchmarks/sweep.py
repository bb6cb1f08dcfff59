"""Small programs over types, sizes and outer transformations, to find any that graphlab slows down.

The arguments are words that a case's name must have, such as `softmax` or `bfloat16`. A case
whose short turns do not show a gain is timed again, for ten times as long, and that result stands.
"""

import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats
from racing import race

from graphlab.measure.tables import Table


def _places(x: jax.Array) -> jax.Array:
    return (jnp.arange(len(x)) * 7919) % len(x)


def _decay(x: jax.Array) -> jax.Array:
    return lax.scan(lambda h, row: (0.9 * h + row * row,) * 2, x[0], x)[1]


def _diffuse(x: jax.Array) -> jax.Array:
    return lax.fori_loop(
        0, 8, lambda _, u: 0.25 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1)) + 0.5 * u, x
    )


def _blur(x: jax.Array) -> jax.Array:
    return lax.conv(x[None, None], x[None, None, :3, :3], (1, 1), "SAME")


def _pool(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID")


def _solve(x: jax.Array) -> jax.Array:
    a = x.reshape(-1, 4, 4)
    return jnp.linalg.solve(a @ a.mT + jnp.eye(4, dtype=x.dtype), a)


PROGRAMS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "affine": lambda x: 2 * x + 1,
    "tanh": jnp.tanh,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "softplus": jax.nn.softplus,
    "waves": lambda x: jnp.sin(3 * x) * jnp.cos(x),
    "power": lambda x: (1 + x * x) ** 0.3,
    "angle": lambda x: jnp.arctan2(x, x[::-1]),
    "poisson": lambda x: stats.poisson.logpmf(jnp.floor(4 * abs(x[0])), 1 + x * x).sum(),
    "normal_cdf": special.log_ndtr,
    "sum": jnp.sum,
    "column_sums": lambda x: x.sum(0),
    "row_maxima": lambda x: x.max(1),
    "argmin": lambda x: x.argmin(1) * x[:, 0],
    "softmax": jax.nn.softmax,
    "standardise": jax.nn.standardize,
    "transpose": lambda x: x.T + 1,
    "cumsum": lambda x: x.cumsum(1),
    "sort": lambda x: x.sort(1),
    "gather": lambda x: x[_places(x)] * 2,
    "scatter": lambda x: jnp.zeros_like(x).at[_places(x) // 2].add(x),
    "concatenate": lambda x: jnp.concatenate([x, -x], 1),
    "matrix_vector": lambda x: x @ x[0],
    "gram": lambda x: x[:256].T @ x[:256],
    "distances": lambda x: ((x[:128, None, :3] - x[None, :, :3]) ** 2).sum(-1),
    "noise": lambda x: x + jax.random.normal(jax.random.key(x[0, 0].astype(int)), x.shape, x.dtype),
    "scan": _decay,
    "stencil": _diffuse,
    "blur": _blur,
    "pool": _pool,
    "solve": _solve,
    "spectrum": lambda x: abs(jnp.fft.rfft(x)),
}
SHAPES = (8, 8), (100, 36), (512, 256), (4000, 1024)
VARIANTS = ("float64", ""), ("bfloat16", ""), ("float32", "grad"), ("float32", "vmap")
_ONLY_WIDE = ("solve", "spectrum", "normal_cdf")


def cases() -> Iterator[tuple[str, Callable[..., Any], tuple[int, ...], str]]:
    """Each program in float32 at every size, and in each other variant at one size, in turn."""
    for turn, (name, fn) in enumerate(PROGRAMS.items()):
        plain = [(shape, ("float32", "")) for shape in SHAPES]
        varied = zip(itertools.islice(itertools.cycle(SHAPES), turn, None), VARIANTS, strict=False)
        for shape, (dtype, outer) in (*plain, *varied):
            if dtype == "bfloat16" and name in _ONLY_WIDE:
                continue
            transformed = {
                "grad": jax.grad(lambda x, fn=fn: (fn(x) ** 2).sum()),
                "vmap": jax.vmap(fn),
            }
            shape = (4, shape[0] // 2, shape[1]) if outer == "vmap" else shape
            yield (
                f"{name} {dtype} {'x'.join(map(str, shape))} {outer}",
                transformed.get(outer, fn),
                shape,
                dtype,
            )


def main() -> None:
    races = {}
    for name, fn, shape, dtype in cases():
        if set(sys.argv[1:]) <= set(name.split()):
            with jax.enable_x64(dtype == "float64"):
                x = jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)
                races[name] = race(fn, (x,), turn_seconds=0.01)
                if races[name].speedup.low < 1:  # Page faults and waking threads need longer turns.
                    races[name] = race(fn, (x,), turns=21, turn_seconds=0.05)
    ranked = sorted(races.items(), key=lambda item: item[1].speedup.value)
    rows = [
        [name, f"{r.jit_seconds * 1e6:.0f}", f"{r.speedup:.2f}", f"{r.drift:.0e}"]
        for name, r in ranked
    ]
    print(Table(["case", "jax.jit µs", "speed-up", "drift"], rows))
    speedups = [r.speedup.value for r in races.values()]
    print(
        f"JAX {jax.__version__}: {len(races)} cases, "
        f"geometric mean {statistics.geometric_mean(speedups):.2f}, "
        f"{sum(s < 0.9 for s in speedups)} under 0.9"
    )


if __name__ == "__main__":
    main()
