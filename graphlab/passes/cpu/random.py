"""Threefry random bits in one pass over memory. XLA's CPU form is a loop that makes five."""

from typing import Any

import jax
import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.axes import has_short_minor_axis
from graphlab.analysis.payoff import is_worth_a_form
from graphlab.graph import Node
from graphlab.rewriting import NO_MATCH, Decline, Op, alternatives
from graphlab.transforms.storing import no_inline, stored

# From Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def _is_threefry(node: Node) -> Decline | None:
    with node.ctx.manager:
        by_position = jax.threefry_partitionable.value
    fits = node.params["bit_width"] == 32 and is_plain(node) and node.output.size < 2**32
    return None if by_position and fits and str(node.inputs[0].dtype) == "key<fry>" else NO_MATCH


def _unrolled(node: Node, key: Any) -> Any:
    """Each element is the hash of its position in the array."""
    data = stored(jax.random.key_data(key)).reshape(-1, 2)
    words = [data[:, :1], data[:, 1:], data[:, :1] ^ data[:, 1:] ^ _PARITY]
    positions = lax.broadcasted_iota(np.uint32, (len(data), node.output.size // len(data)), 1)
    a, b = words[0], lax.add(positions, words[1])
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            a = lax.add(a, b)
            high, low = np.uint32(bits), np.uint32(32 - bits)
            turned = lax.bitwise_or(lax.shift_left(b, high), lax.shift_right_logical(b, low))
            b = lax.bitwise_xor(turned, a)
        a = lax.add(a, words[group % 3])
        b = lax.add(b, lax.add(words[(group + 1) % 3], np.uint32(group)))
    # Every step is cheap, so XLA would otherwise repeat them all for each reader.
    return stored(lax.bitwise_xor(a, b)).reshape(node.output.shape)


def _flat(node: Node, key: Any) -> Any:
    """Fused into a reader, the hash would run along that reader's last axis."""
    return no_inline(lambda key: _unrolled(node, key).ravel())(key).reshape(node.output.shape)


@alternatives(
    Op("random_bits", "key", name="node"),
    {"unrolled": _unrolled, "flat": _flat},
    where=_is_threefry,
    platform="cpu",
    single_device=True,
)
def unrolled_threefry(node: Node) -> str | Decline:
    """Random bits with the generator's rounds written out. Exact."""
    if not is_worth_a_form(node):
        return NO_MATCH
    return "flat" if has_short_minor_axis(node.output) else "unrolled"
