"""Attention through cuDNN's fused kernel, which gives up part of the contract."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.attention import Attention, AttentionInput, ScoreOp
from graphlab.analysis.named_axes import Axes, size_of
from graphlab.graph import Graph, Node, Value, current_target
from graphlab.rewriting import Decline, Match, Op, fused, rule
from graphlab.transforms.attention import can_take_apart, take_apart
from graphlab.transforms.evaluation import evaluate, evaluate_with_xla
from graphlab.transforms.named_arrays import NamedArray

_HIDING_FILL = -1e4


def _split_scale(found: Attention) -> tuple[float, list[ScoreOp]]:
    """The product of the leading known scales, and the steps on the scores after them."""
    scale, steps = 1.0, list(found.before)
    while steps and steps[0].kind in ("scale", "divide") and (number := steps[0].sides[0].number):
        scale *= number if steps.pop(0).kind == "scale" else 1 / number
    return scale, steps


def _is_causal(found: Attention, steps: list[ScoreOp], node: Node, graph: Graph) -> bool:
    """Whether the only step is a constant mask that shows each query the keys up to its own."""
    if [step.kind for step in steps] != ["mask"] or found.rows[-1].size != found.keys.size:
        return False
    mask = steps[0].sides[0]
    value: Value = dict(zip(node.bodies[0].inputs, node.inputs, strict=True)).get(
        mask.value, mask.value
    )
    if mask.names != (found.rows[-1], found.keys) or not graph.is_constant(value):
        return False
    (shown,) = evaluate(graph.ancestors([value]), [value], evaluate_with_xla, current_target())
    return bool(np.array_equal(shown.numpy().ravel(), np.tri(found.keys.size, dtype=bool).ravel()))


def _fits_cudnn(node: Node, match: Match) -> Any:
    if any(value.is_symbolic for value in node.inputs):
        return Decline("cuDNN needs sizes that are known")
    if not can_take_apart(node):
        return Decline("the steps between its products are of no known kind")
    found, _ = take_apart(node)
    dtypes = {part.value.dtype for part in (found.query, found.key, found.value)}
    if len(dtypes) > 1 or dtypes.pop() not in (jnp.float16, jnp.bfloat16):
        return Decline("cuDNN needs queries, keys and values all in bfloat16 or all in float16")
    depth = size_of(found.depth)
    if depth % 8 or depth > 128 or depth != size_of(found.width):
        return Decline("cuDNN needs heads of one size, a multiple of 8 up to 128")
    if not found.rows or not found.softmax.shifted:
        return Decline("cuDNN needs several queries, and a softmax that subtracts its maximum")
    _, steps = _split_scale(found)
    masks = [step for step in steps if step.kind in ("mask", "hide")]
    if odd := next((s for s in steps if s.kind not in ("bias", "mask", "hide")), None):
        return Decline(f"cuDNN has no `{odd.kind}` step on the scores here")
    if any((step.sides[1].number or 0) > _HIDING_FILL for step in masks):
        return Decline("a mask's fill is not a large negative constant")
    hiding = {(step.kind, step.sides[0]) for step in masks}
    if not all((s.kind, s.sides[0]) in hiding and s.sides[1].number == 0 for s in found.after):
        return Decline("cuDNN cannot change the weights after the softmax")
    return {
        "operands": match.root_operands,
        "causal": _is_causal(found, steps, node, match.graph),
    }


def _call_cudnn(
    found: Attention, arrays: dict[AttentionInput, NamedArray], causal: bool
) -> jax.Array:
    batch, heads = found.heads[:-1], found.heads[-1:]
    groups, queries, keys = found.rows[:-1], found.rows[-1:], (found.keys,)

    def packed(part: AttentionInput, *axes: Axes) -> jax.Array:
        return arrays[part].spread(sum(axes, ())).laid_out(axes)

    def like_scores(part: AttentionInput) -> jax.Array:
        outer = [() if set(xs).isdisjoint(part.names) else xs for xs in (batch, heads + groups)]
        return packed(part, *outer, queries, keys)

    scale, steps = _split_scale(found)
    q = packed(found.query, batch, queries, heads + groups, found.depth)
    k = packed(found.key, batch, keys, heads, found.depth)
    v = packed(found.value, batch, keys, heads, found.width)
    bias = mask = None
    for step in () if causal else steps:
        side = like_scores(step.sides[0])
        if step.kind == "bias":
            bias = side if bias is None else bias + side
        else:
            side = side if step.kind == "mask" else ~side
            mask = side if mask is None else mask & side
    bias = None if bias is None else bias.astype(q.dtype)
    mixed = jax.nn.dot_product_attention(
        q, k, v, bias, mask, scale=scale, is_causal=causal, implementation="cudnn"
    )
    output = found.nodes[-1].output
    result = NamedArray.of(mixed, (batch, queries, heads + groups, found.width))
    return result.laid_out(found.layouts[output]).astype(output.dtype)


@rule(
    Op("attention", ..., name="node"),
    where=_fits_cudnn,
    name="cudnn_attention",
    single_device=True,
    platform="gpu",
)
def through_cudnn(node: Node, operands: list[Any], causal: bool) -> Any:
    """Half-precision attention as cuDNN's fused kernel on CUDA, and as it was elsewhere."""
    found, arrays = take_apart(node)

    def either(*operands: jax.Array) -> Any:
        return lax.platform_dependent(
            *operands, cuda=lambda *xs: _call_cudnn(found, arrays(*xs), causal), default=node
        )

    try:
        return fused("cudnn_attention", either, *operands, **node.params)
    except (RuntimeError, NotImplementedError) as refusal:
        return Decline(f"JAX cannot call cuDNN for it: {refusal}")
