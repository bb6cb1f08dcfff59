"""Elementwise nodes, which mean the same on operands of any shape."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.graph import Node, ops

# A custom derivative rule is tied to the shapes it was traced with, so these are called afresh.
_JAX_FUNCTIONS: dict[str | None, Callable[..., Any]] = {
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "logaddexp": jnp.logaddexp,
}
_KEEP_AXES = ops.ELEMENTWISE | ops.PLAIN_CALLS | {"broadcast_in_dim"}


def is_elementwise(node: Node) -> bool:
    """Whether `reapply` can run the node on operands that are all laid out alike."""
    if node.jax_function not in _JAX_FUNCTIONS:
        return node.op in ops.ELEMENTWISE or node.op == "one_minus_square"
    # Under `vmap` such a function keeps its name, but may move axes to line its operands up.
    ranks = {0, node.outputs[0].ndim}
    return all(value.ndim in ranks for value in node.inputs) and all(
        inner.op in _KEEP_AXES and all(value.ndim in ranks for value in inner.inputs)
        for inner in node.bodies[0].walk()
    )


def reapply(node: Node, *operands: Any) -> Any:
    """An elementwise node's result on `operands`."""
    return _JAX_FUNCTIONS.get(node.jax_function, node)(*operands)
