"""The shifted slices that a sliding window reads."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import lax

from graphlab.analysis.windows import Window, taps
from graphlab.transforms.slicing import pad_and_crop
from graphlab.transforms.storing import stored


def pad(x: jax.Array, window: Window, fill: float = 0) -> jax.Array:
    """`x` with the window's padding and holes written out."""
    config = [(s.low, s.high, s.input_dilation - 1) for s in window]
    if any(map(any, config)):
        x = pad_and_crop(x, np.asarray(fill, x.dtype), config)
    elif any(slide.size > slide.stride for slide in window):
        x = stored(x)  # Padding makes XLA store an array; without it, this does.
    # Without the barrier XLA pushes slices through the padding, and recomputes `x` for each.
    return lax.optimization_barrier(x) if taps(window) > 1 else x


def shift(padded: jax.Array, window: Window, tap: int) -> jax.Array:
    """What one tap, counted in row-major order, reads of `padded` at every place."""
    index = np.unravel_index(tap, [slide.size for slide in window])
    start = [int(k) * slide.dilation for k, slide in zip(index, window, strict=True)]
    stop = [first + slide.span for first, slide in zip(start, window, strict=True)]
    return lax.slice(padded, start, stop, [slide.stride for slide in window])


def shifts(padded: jax.Array, window: Window) -> Iterator[jax.Array]:
    """The `shift` of each tap."""
    return (shift(padded, window, tap) for tap in range(taps(window)))


def combine(
    op: Callable[[jax.Array, jax.Array], jax.Array], terms: Sequence[jax.Array], chain: int = 7
) -> jax.Array:
    """Reduce `terms` in short chains, which a core runs side by side; one long chain stalls it."""
    if len(terms) > chain:
        half = len(terms) // 2
        return op(combine(op, terms[:half], chain), combine(op, terms[half:], chain))
    total = terms[0]
    for term in terms[1:]:
        total = op(total, term)
    return total
