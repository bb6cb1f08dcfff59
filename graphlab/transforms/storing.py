"""Keeping an array in memory where XLA would compute it again in each of its readers."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from graphlab.graph import Builder, Graph, Hit, Node, Value
from graphlab.rewriting import with_derivative_of


def no_inline(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` as a call that XLA keeps, so that it fuses no producer of an operand into `fn`."""

    def call(*operands: Any) -> Any:
        with set_xla_metadata(inlineable="false"):
            return jax.jit(fn)(*operands)

    return call


def stored(x: Any) -> Any:
    """`x`, computed once and in full. A barrier would not do: XLA may drop it before fusing.

    >>> stored(jnp.arange(3))
    Array([0, 1, 2], dtype=int32)
    """
    keep = no_inline(lambda x: x)
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return keep(x)
    # Differentiating the call would remove it, since it only passes its operand on.
    return with_derivative_of(lambda x: x, keep)(x)


def is_stored(node: Node) -> bool:
    """Whether a node is a replacement that XLA runs as a call of its own, as `stored` makes."""
    return node.is_replacement and [inner.op for inner in node.bodies[0].nodes] == ["jit"]


def fence(x: Any) -> Any:
    """`x`, rounded to its own type. That changes nothing, but ends a kernel of XLA's library."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, exponent_bits=info.nexp, mantissa_bits=info.nmant)


def store(graph: Graph, chosen: Collection[Value], rule: str) -> Graph:
    """`graph` with each of the `chosen` results kept in memory, as a hit of `rule`."""
    builder = Builder(graph)
    for node in graph.nodes:
        builder.keep(node)
        for value in filter(chosen.__contains__, node.outputs):
            start = len(builder.nodes)
            builder.replace([value], builder.emit(stored, [value], node), node)
            builder.notes.append(Hit(rule, node, (), tuple(builder.nodes[start:])))
    return builder.finish()
