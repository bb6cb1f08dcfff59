"""Fusions that start at a convolution: with its batch norm, its bias and its activation."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax

from graphlab.graph import Graph, Node, free_values, subgraph
from graphlab.passes.fusions.activations import activation_name, relu, smooth_activation
from graphlab.passes.fusions.batch_norm import BATCH_NORM, Norm, analyse, channel_of, folded
from graphlab.rewriting import (
    NO_MATCH,
    Decline,
    Match,
    Maybe,
    Named,
    Op,
    Operand,
    Pattern,
    Rule,
    fused,
    fusion,
    rule,
)


@dataclasses.dataclass(frozen=True)
class _Activation:
    """An activation's own nodes. Equal ones compare equal, so their layers are traced once."""

    name: str
    key: Hashable
    graph: Graph = dataclasses.field(compare=False)


@rule(BATCH_NORM, where=analyse)
def conv_bn(arrays: Sequence[jax.Array], norm: Norm, product: Node, turn: Node | None) -> Any:
    """A convolution or product, then inference batch norm -> one op with a single scale, which
    still follows the subtraction of the mean. Floats move by rounding."""
    normed, arguments = folded(arrays, norm, product, turn)
    return fused("conv_bn", normed, *arguments)


def _analyse_activated(
    match: Match, activated: Operand, activation: Node, leak: float | None = None
) -> Decline | dict[str, Any]:
    found = analyse(match)
    if isinstance(found, Decline):
        return found
    nodes = match.graph.ancestors(match.outputs, stop=[activated.value])
    if free_values(nodes) != [activated.value]:
        return NO_MATCH
    graph = subgraph(nodes, [activated.value], match.outputs)
    return {**found, "after": _Activation(activation_name(activation, leak), graph.key, graph)}


def _conv_bn_with(name: str, pattern: Pattern, what: str) -> Rule:
    def replacement(
        arrays: Sequence[jax.Array],
        norm: Norm,
        product: Node,
        turn: Node | None,
        after: _Activation,
    ) -> Any:
        normed, arguments = folded(arrays, norm, product, turn)

        def layer(*xs: jax.Array) -> Any:
            return after.graph(normed(*xs).reshape(after.graph.inputs[0].shape))

        return fused(name, layer, *arguments, activation=after.name)

    replacement.__doc__ = f"`conv_bn` and {what}, which keeps its own derivative, as one op."
    return rule(pattern, where=_analyse_activated, name=name)(replacement)


def _has_plain_bias(
    match: Match,
    product: Node,
    raw: Operand,
    bias: Operand | None,
    activation: Node,
    leak: float | None = None,
) -> Decline | dict[str, str]:
    channel = product.params["dimension_numbers"].out_spec[1]
    if product.output.size != match.root.output.size:
        return NO_MATCH
    if bias and bias.size != 1 and channel_of(product.output, raw, [bias.unbroadcast()]) != channel:
        return NO_MATCH  # A residual connection, or an addend along another axis.
    return {"activation": activation_name(activation, leak)}


def _conv_with(name: str, pattern: Pattern, what: str) -> Rule:
    doc = f"A convolution, any bias and {what} are one op. Exact."
    return fusion(name, pattern, where=_has_plain_bias, operands=("x", "w", "bias"), doc=doc)


_LAYER = Maybe("add", Named("raw", Op("conv_general_dilated", "x", "w", name="product")), "bias")
_RELU, _SMOOTH = "a plain, capped or leaky ReLU", "a GELU, SiLU, tanh or sigmoid"

RULES: tuple[Rule, ...] = (
    _conv_bn_with("conv_bn_relu", relu(BATCH_NORM), _RELU),
    _conv_bn_with("conv_bn_activation", smooth_activation(BATCH_NORM), _SMOOTH),
    conv_bn,
    _conv_with("conv_relu", relu(_LAYER), _RELU),
    _conv_with("conv_activation", smooth_activation(_LAYER), _SMOOTH),
)
