"""Attention on a CPU: by heads and blocks that fit the cache, forward and backward."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.analysis.attention import Attention
from graphlab.analysis.named_axes import size_of
from graphlab.analysis.sizes import expected
from graphlab.graph import Graph, Node, current_target
from graphlab.graph.nesting import is_programs_own
from graphlab.graph.transparency import FlatView
from graphlab.passes.cpu.attention_forms import attend, can_skip_keys, is_one_kernel
from graphlab.rewriting import (
    Decline,
    Match,
    Op,
    Rewrite,
    alternatives,
    fused,
    rewrite,
    with_derivative_of,
)
from graphlab.transforms.attention import can_take_apart, gather_attention, take_apart

_BLOCK_BYTES = 4 * 2**20
_FEWEST_QUERIES = 40
_FEWEST_SCORES = 2**14
_FEWEST_TO_SKIP = 256


def _can_reorder(node: Node, match: Match) -> Any:
    if not can_take_apart(node):
        return Decline("the steps between its products are of no known kind")
    found, _ = take_apart(node)
    if any(jax.export.is_symbolic_dim(name.size) for name in (found.keys, *found.rows[-1:])):
        return Decline("its length is symbolic, so no block size can be chosen")
    if not found.softmax.shifted:
        return Decline("the softmax does not subtract its maximum, and must overflow as it does")
    if not all(dtype in (jnp.bfloat16, jnp.float32, jnp.float64) for dtype in found.dtypes):
        return Decline("its scores could overflow their type; use bfloat16 or float32")
    return {"operands": match.root_operands}


def _has_heads_first(found: Attention) -> bool:
    factors = (found.query, found.key, found.value)
    leading = all(part.names[: len(found.heads)] == found.heads for part in factors)
    straight = all(node.op != "transpose" for node in found.nodes)
    return leading and straight and found.dtypes == {jnp.dtype(jnp.float32)}


def _form(block_bytes: int | None, *, skip: bool = False) -> Callable[..., Any]:
    def replacement(node: Node, operands: list[Any]) -> Any:
        found, arrays = take_apart(node)
        if skip and not can_skip_keys(found):
            return Decline("no mask hides the last keys from some queries")

        def fast(*operands: Any) -> Any:
            return attend(found, arrays(*operands), block_bytes=block_bytes, skip=skip)

        return fused(
            "attention", with_derivative_of(node, fast, own_value=False), *operands, **node.params
        )

    return replacement


@alternatives(
    Op("attention", ..., name="node"),
    {
        "whole": _form(None),
        "blocks": _form(_BLOCK_BYTES),
        "small_blocks": _form(_BLOCK_BYTES // 4),
        "skipping": _form(2 * _BLOCK_BYTES, skip=True),
    },
    where=_can_reorder,
    single_device=True,
    platform="cpu",
)
def blocked_attention(node: Node) -> str | Decline:
    """Attention with the heads first, in blocks that fit the cache, dividing last.

    Where a mask leaves later keys no weight and all numbers are finite, which is checked as the
    program runs, those keys are skipped. Results move by rounding.
    """
    found, _ = take_apart(node)
    scores = expected(size_of(found.order))
    if expected(size_of(found.rows)) < _FEWEST_QUERIES or scores < _FEWEST_SCORES:
        return Decline("it has too few queries to gain from blocks")
    varying = {name for step in found.before for side in step.sides for name in side.names}
    one_kernel = is_one_kernel(found)
    if one_kernel and not varying and _has_heads_first(found):
        return Decline("XLA runs it as one kernel already")
    square = (
        _FEWEST_TO_SKIP * (2 if one_kernel else 1) <= found.keys.size <= 2 * found.rows[-1].size
    )
    if square and can_skip_keys(found) and 4 * expected(size_of(varying)) <= scores:
        return "skipping"
    return "whole" if one_kernel or 4 * scores <= 2 * _BLOCK_BYTES else "blocks"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _OnAttention(Rewrite):
    """Applies its rules to each attention in a flat graph, gathered for them as one op."""

    def __call__(self, graph: Graph) -> Graph:
        if not self.rules or current_target().platform != "cpu":
            return graph
        gathered = _gather(graph).with_notes(graph.notes)
        result = super().__call__(gathered)
        if result.same_as(gathered):
            return graph.with_notes(result.notes)
        return FlatView(result, lambda node: node.op == "attention").flat


_gather = rewrite([gather_attention], enter=is_programs_own)

attention_in_blocks = _OnAttention((blocked_attention,), "blocked_attention", enter=is_programs_own)
