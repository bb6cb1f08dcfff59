"""Sorting floats, which XLA compares by a call for each pair."""

from typing import Any

import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.payoff import is_worth_a_form
from graphlab.graph import Node
from graphlab.rewriting import NO_MATCH, Decline, Op, alternatives, with_derivative_of
from graphlab.transforms.branching import if_all


def _bits(x: Any) -> Any:
    return lax.bitcast_convert_type(x, np.int32)


def _orders_as_bits(x: Any) -> Any:
    """JAX sorts NaN last, and -0 and subnormal numbers as equal to 0; their bits do not."""
    return (lax.abs(x) >= np.finfo(np.float32).tiny) | (_bits(x) == 0)


def _by_float32(sort: Node) -> bool:
    return is_plain(sort) and sort.params["num_keys"] == 1 and sort.inputs[0].dtype == np.float32


def _as_integers(node: Node, x: Any) -> Any:
    def mirrored(bits: Any) -> Any:
        return bits ^ ((bits >> 31) & np.int32(2**31 - 1))

    def by_bits(x: Any) -> Any:
        return lax.bitcast_convert_type(mirrored(node(mirrored(_bits(x)))), np.float32)

    return with_derivative_of(
        node, lambda x: if_all(_orders_as_bits(x), by_bits, node, x), own_value=False
    )(x)


@alternatives(
    Op("sort", "x", name="node", test=_by_float32),
    {"integers": _as_integers},
    platform="cpu",
    single_device=True,
)
def integer_sort(node: Node) -> str | Decline:
    """Floats are sorted by their bits, which XLA compares without a call. Exact."""
    return "integers" if is_worth_a_form(node, steps=5) else NO_MATCH
