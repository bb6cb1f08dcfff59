"""Slices, paddings and updates in the spellings that XLA compiles correctly."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.views import path
from graphlab.graph import Graph, Value
from graphlab.transforms.storing import is_stored

_STORED = frozenset({"cond", "conv_general_dilated", "dot_general", "jit", "scan", "sort", "while"})
_MOST_VISITS = 256


def clamped(start: Any, limit: int) -> Any:
    """A dynamic slice's start within 0 and `limit`, as the slice itself ought to make it."""
    limit = min(limit, int(jnp.iinfo(start.dtype).max))
    return lax.clamp(np.zeros((), start.dtype), start, np.asarray(limit, start.dtype))


def pad_and_crop(x: Any, fill: Any, config: Sequence[Sequence[int]]) -> Any:
    """`lax.pad`, with a slice in place of any negative padding."""
    x = lax.pad(x, fill, [(max(low, 0), max(high, 0), holes) for low, high, holes in config])
    if all(min(low, high) >= 0 for low, high, _ in config):
        return x
    starts = [max(-low, 0) for low, _, _ in config]
    limits = [n + min(high, 0) for n, (_, high, _) in zip(x.shape, config, strict=True)]
    return lax.slice(x, starts, limits)


def reads_elsewhere(graph: Graph, update: Value, old: Value) -> bool:
    """Whether one kernel might compute `update` from the memory of `old`."""
    old = path(graph, old)[-1]
    pending, seen = [update], {update}
    while pending and len(seen) < _MOST_VISITS:
        if (value := pending.pop()) is old:
            return True
        node = graph.producer(value)
        if node and node.op not in _STORED and not is_stored(node):
            pending += [operand for operand in node.inputs if operand not in seen]
            seen.update(node.inputs)
    return bool(pending)
