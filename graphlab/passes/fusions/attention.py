"""The rules for attention and its parts."""

import math
from typing import Any

import jax.numpy as jnp

from graphlab.graph import Node
from graphlab.passes.fusions.repeats import grouped_query_matmul, repeat_interleave
from graphlab.passes.fusions.softmax import add_softmax, safe_softmax, softmax
from graphlab.rewriting import NO_MATCH, Op, Operand, Rule, rewrite, rule
from graphlab.transforms.attention import gather_attention


def _both_are_broadcast(a: Operand, b: Operand, logic: Node) -> Any:
    a, b = a.unbroadcast(), b.unbroadcast()
    if logic.output.dtype != bool or logic.output.is_symbolic or logic.output.placement:
        return NO_MATCH
    smaller = math.prod(jnp.broadcast_shapes(a.shape, b.shape)) < logic.output.size
    return {"a": a, "b": b} if smaller else NO_MATCH


@rule(Op(("and", "or"), "a", "b", name="logic"), where=_both_are_broadcast)
def narrow_mask(a: Any, b: Any, logic: Node) -> Any:
    """Masks are combined before they are broadcast, so that all heads share one. Exact."""
    return jnp.broadcast_to(logic(a, b), logic.output.shape)


PREPARE = (
    rewrite([narrow_mask], name="narrow_masks", peephole=True),
    rewrite([grouped_query_matmul], name="group_queries"),
)
"""Passes to run before `RULES`, since `attention` would take these rules' nodes as they are."""

RULES: tuple[Rule, ...] = (gather_attention, safe_softmax, add_softmax, softmax, repeat_interleave)
