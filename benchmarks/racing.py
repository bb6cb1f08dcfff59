"""One program under `jax.jit` and under `graphlab.optimize`, in turns."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import graphlab
from graphlab.measure.hlo_text import Hlo
from graphlab.measure.timing import Estimate, clock, interleave, median, ratio


class Race(NamedTuple):
    """`first_call` is a multiple of `jax.jit`'s, and `drift` a share of the largest value.

    The speed-up is exactly 1 if both sides were compiled to the same instructions.
    """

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
    before, after = (Hlo(side.lower(*args).compile().as_text()) for side in sides)
    speedup = Estimate(1.0, 1.0, 1.0) if before.same_as(after) else ratio(theirs, ours)
    return Race(median(theirs).value, speedup, our_first / their_first, drift)
