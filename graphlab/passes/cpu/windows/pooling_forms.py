"""Pooling and its derivatives from shifted slices, which XLA vectorises."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.windows import Slide, Window, taps
from graphlab.passes.cpu.windows.slices import combine, pad, shifts
from graphlab.transforms.slicing import pad_and_crop
from graphlab.transforms.storing import stored

Binary = Callable[[jax.Array, jax.Array], jax.Array]


def window_of(x: Any, params: Mapping[str, Any]) -> list[Slide]:
    """The window of a pooling equation over its operand `x`."""
    ones = (1,) * len(x.shape)
    return [
        Slide(length, size, stride, low, high, holes, dilation)
        for length, size, stride, (low, high), holes, dilation in zip(
            x.shape, params["window_dimensions"], params["window_strides"], params["padding"],
            params.get("base_dilation", ones), params.get("window_dilation", ones), strict=True,
        )
    ]  # fmt: skip


def pool(x: jax.Array, window: Window, op: Binary) -> jax.Array:
    """`op` (`lax.add`, `lax.max` or `lax.min`) over every tap of the window."""
    return combine(op, list(shifts(pad(x, window, _neutral(op, x.dtype)), window)))


def pool_by_axes(x: jax.Array, window: Window, op: Binary) -> jax.Array:
    """`pool` along one axis after another: a k x k window takes 2k steps instead of k * k."""
    for axis, slide in enumerate(window):
        x = pool(x, [slide if a == axis else Slide(n) for a, n in enumerate(x.shape)], op)
    return x


def scatter_to_winners(source: jax.Array, x: jax.Array, window: Window, op: Binary) -> jax.Array:
    """Add each element of `source` where `x` has the extreme of that element's window.

    Nothing is scattered. The result is cut into cells of one stride, and each element of a cell
    asks the few windows that cover the cell whether it has won.
    """
    counts = [-(-slide.size // slide.stride) for slide in window]
    covering = [
        Slide(s.steps, n, low=n - 1, high=n - 1) for s, n in zip(window, counts, strict=True)
    ]
    numbers = np.full([n * s.stride for s, n in zip(window, counts, strict=True)], -1, np.int32)
    sizes = [slide.size for slide in window]
    numbers[tuple(map(slice, sizes))] = np.arange(taps(window)).reshape(sizes)
    # A strided axis is followed by a new one that runs within the cell.
    strided = [axis for axis, slide in enumerate(window) if slide.stride > 1]
    within = [axis + count for count, axis in enumerate(strided, 1)]
    terms = []
    for cell, values, winners in zip(
        itertools.product(*(reversed(range(count)) for count in counts)),
        shifts(pad(source, covering), covering),
        shifts(pad(stored(_winners(x, window, op)), covering), covering),
        strict=True,
    ):
        part = (slice(k * s.stride, (k + 1) * s.stride) for k, s in zip(cell, window, strict=True))
        own = np.expand_dims(numbers[tuple(part)], [axis - 1 for axis in within])
        won = jnp.expand_dims(winners, within) == own
        terms.append(jnp.where(won, jnp.expand_dims(values, within), np.zeros((), source.dtype)))
    lengths = [cells.steps * s.stride for s, cells in zip(window, covering, strict=True)]
    total = combine(lax.add, terms).reshape(lengths)
    edges = [(-s.low, s.length + s.low - n, 0) for s, n in zip(window, lengths, strict=True)]
    return pad_and_crop(total, np.zeros((), total.dtype), edges) if np.any(edges) else total


def _winners(x: jax.Array, window: Window, op: Binary) -> jax.Array:
    """Each window's extreme, by tap number. As in XLA, the first of equals wins, and a NaN on
    either side of a comparison passes the lead to the later tap."""
    holds = lax.ge if op is lax.max else lax.le
    best, *others = shifts(pad(x, window, _neutral(op, x.dtype)), window)
    winner = lax.full_like(best, 0, np.int32)
    for tap, other in enumerate(others, 1):
        kept = holds(best, other)
        best, winner = lax.select(kept, best, other), jnp.where(kept, winner, np.int32(tap))
    return winner


def _neutral(op: Binary, dtype: Any) -> float:
    if op is lax.add:
        return 0
    if jnp.issubdtype(dtype, jnp.integer):
        return int(jnp.iinfo(dtype).min if op is lax.max else jnp.iinfo(dtype).max)
    return -np.inf if op is lax.max else np.inf
