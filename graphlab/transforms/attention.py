"""Gathering attention into one fused op, and taking that op apart for a form."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.analysis.attention import Attention, AttentionInput, find_attention
from graphlab.analysis.named_axes import size_of
from graphlab.analysis.producers import ProducerView
from graphlab.graph import Graph, Node, drop_unused
from graphlab.graph.builder import inline_calls
from graphlab.rewriting import Found, Operand, Search, fusion
from graphlab.transforms.named_arrays import NamedArray

SCORE_OPS: dict[str, Callable[..., jax.Array]] = {
    "scale": jnp.multiply,
    "divide": jnp.divide,
    "bias": jnp.add,
    "subtract": jnp.subtract,
    "mask": lambda x, shown, fill: jnp.where(shown, x, fill),
    "hide": lambda x, hidden, fill: jnp.where(hidden, fill, x),
    "soft_cap": jnp.tanh,
    "replace_nan": lambda x, fill: jnp.where(jnp.isnan(x), fill, x),
}


def _describe(found: Attention) -> dict[str, Any]:
    """The op's attributes. A step on the scores or weights shows its number, if it has one."""

    def shown(steps: Any) -> tuple[str, ...]:
        numbers = [step.sides[-1].number if step.sides else None for step in steps]
        pairs = zip(steps, numbers, strict=True)
        return tuple(s.kind if number is None else f"{s.kind} {number:g}" for s, number in pairs)

    return {
        "heads": size_of(found.heads),
        "queries": size_of(found.rows),
        "keys": found.keys.size,
        "scores": shown(found.before),
        "shifted": found.softmax.shifted,
        "weights": shown(found.after),
    }


def _find(producers: ProducerView, product: Node) -> Found | None:
    if not (found := find_attention(producers, product)):
        return None
    parts = {"query": found.query, "key": found.key, "value": found.value}
    bound = {name: Operand.of(producers.graph, part.value) for name, part in parts.items()}
    return Found(found.nodes, {**bound, "found": found}, found.views)


gather_attention = fusion(
    "attention",
    Search("dot_general", _find, binds=("query", "key", "value", "found")),
    where=_describe,
    operands=["query", "key", "value"],
    doc="softmax(q . k, with any scale, bias, mask and soft cap) . v as one op. Exact.",
)


def _opened(fused: Node) -> tuple[Graph, Attention | None]:
    body: Graph = fused.bodies[0]
    while any(node.bodies for node in body.nodes):
        body = inline_calls(body, lambda node: True)
    last = body.producer(body.outputs[0])
    return body, find_attention(ProducerView(body), last) if last else None


def can_take_apart(fused: Node) -> bool:
    """Whether an `attention` op still reads as one once the calls inside it are opened."""
    return _opened(fused)[1] is not None


def take_apart(fused: Node) -> tuple[Attention, Callable[..., dict[AttentionInput, NamedArray]]]:
    """The parts of an `attention` op, and a function from its operands to their arrays."""
    body, attention = _opened(fused)
    if not attention:
        raise ValueError("This `attention` op does not hold two products around a softmax.")
    parts = attention.parts
    sources = drop_unused(body.replace(outputs=tuple(part.value for part in parts)))

    def arrays(*operands: jax.Array) -> dict[AttentionInput, NamedArray]:
        pairs = zip(parts, sources(*operands), strict=True)
        return {part: NamedArray.of(array, part.layout) for part, array in pairs}

    return attention, arrays
