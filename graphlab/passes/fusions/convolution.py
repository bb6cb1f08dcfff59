"""Fusions that start at a convolution: with its batch norm, its bias and its activation."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax

from graphlab.graph import Graph, Node, free_values, subgraph
from graphlab.passes.fusions.activations import activation
from graphlab.passes.fusions.batch_norm import BATCH_NORM, Norm, analyse, channel_of, folded
from graphlab.rewriting import (
    NO_MATCH,
    Decline,
    Match,
    Maybe,
    Named,
    Op,
    Operand,
    Rule,
    fused,
    fusion,
    rule,
)


@dataclasses.dataclass(frozen=True)
class _Activation:
    """An activation's own nodes. Equal ones compare equal, so their layers are traced once."""

    key: Hashable
    graph: Graph = dataclasses.field(compare=False)


@rule(BATCH_NORM, where=analyse)
def conv_bn(arrays: Sequence[jax.Array], norm: Norm, product: Node, turn: Node | None) -> Any:
    """A convolution or product, then inference batch norm -> one op with a single scale, which
    still follows the subtraction of the mean. Floats move by rounding."""
    normed, arguments = folded(arrays, norm, product, turn)
    return fused("conv_bn", normed, *arguments)


def _analyse_activated(match: Match, activated: Operand) -> Decline | dict[str, Any]:
    found = analyse(match)
    if isinstance(found, Decline):
        return found
    nodes = match.graph.ancestors(match.outputs, stop=[activated.value])
    if free_values(nodes) != [activated.value]:
        return NO_MATCH
    graph = subgraph(nodes, [activated.value], match.outputs)
    return {**found, "after": _Activation(graph.key, graph)}


@rule(activation(BATCH_NORM), where=_analyse_activated)
def conv_bn_relu(
    arrays: Sequence[jax.Array], norm: Norm, product: Node, turn: Node | None, after: _Activation
) -> Any:
    """`conv_bn` with the activation that follows it, which keeps its own derivative."""
    normed, arguments = folded(arrays, norm, product, turn)
    shape = after.graph.inputs[0].shape
    return fused("conv_bn_relu", lambda *xs: after.graph(normed(*xs).reshape(shape)), *arguments)


def _has_plain_bias(
    match: Match, product: Node, raw: Operand, bias: Operand | None
) -> Decline | None:
    channel = product.params["dimension_numbers"].out_spec[1]
    if product.output.size != match.root.output.size:
        return NO_MATCH
    if bias and bias.size != 1 and channel_of(product.output, raw, [bias.unbroadcast()]) != channel:
        return NO_MATCH  # A residual connection, or an addend along another axis.
    return None


_CONVOLUTION = Named("raw", Op("conv_general_dilated", "x", "w", name="product"))

conv_relu = fusion(
    "conv_relu",
    activation(Maybe("add", _CONVOLUTION, "bias")),
    where=_has_plain_bias,
    operands=("x", "w", "bias"),
    doc="A convolution, an optional bias, then ReLU or another activation, as one op. Exact.",
)

RULES: tuple[Rule, ...] = (conv_bn_relu, conv_bn, conv_relu)
