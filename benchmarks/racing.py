"""One program under `jax.jit` and under `graphlab.optimize`, in turns."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import graphlab
from graphlab.measure.timing import Estimate, clock, interleave, median, ratio


class Race(NamedTuple):
    """`first_call` is a multiple of `jax.jit`'s, and `drift` a share of the largest value."""

    jit_seconds: float
    speedup: Estimate
    first_call: float
    drift: float


def _first_call(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    results = jax.block_until_ready(fn(*args))
    return time.perf_counter() - start, [
        np.asarray(x).astype(complex) for x in jax.tree.leaves(results)
    ]


def race(fn: Callable[..., Any], args: tuple[Any, ...], **timing: Any) -> Race:
    jax.make_jaxpr(lambda *xs: fn(*xs))(*args)  # Neither side pays for a library's warm-up.
    sides = [jit(lambda *xs: fn(*xs)) for jit in (jax.jit, graphlab.optimize)]
    (their_first, expected), (our_first, actual) = (_first_call(side, args) for side in sides)
    drift = max(
        abs(a - b).max() / (abs(a).max() or 1) for a, b in zip(expected, actual, strict=True)
    )
    theirs, ours = interleave([clock(side, *args) for side in sides], **timing)
    return Race(median(theirs).value, ratio(theirs, ours), our_first / their_first, drift)
