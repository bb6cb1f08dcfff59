"""A float32 product or convolution with its operands in bfloat16 or int8."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Node

MOST_INT8_TERMS = 2**31 // (128 * 127)
"""A longer sum could wrap around in 32 bits."""
_BISECTIONS = 6
_FINEST_STEP = float(np.finfo(np.float32).tiny)


def in_float32(node: Node, *operands: Any, **changes: Any) -> Any:
    """The product that `node` is, with some of its parameters changed."""
    return node.primitive.bind(*operands, **{**node.params, **changes})


def in_bfloat16(node: Node, constant: Sequence[bool], *operands: Any) -> Any:
    """The operands are rounded, and their products are summed in float32."""
    narrow = (x.astype(jnp.bfloat16) for x in operands)
    return in_float32(node, *narrow, preferred_element_type=np.dtype(np.float32))


def _rounded_evenly(x: Any, axes: Sequence[int]) -> Any:
    """`x` rounded so that the errors along `axes` about cancel, by bisecting for the threshold.

    They would otherwise add up wherever a layer's inputs are alike, as neighbouring pixels are.
    """
    total = x.sum(axes, keepdims=True)
    shift = jnp.zeros_like(total)
    for halving in range(2, 2 + _BISECTIONS):
        lacking = total - jnp.rint(x + shift).sum(axes, keepdims=True)
        shift += jnp.sign(jnp.rint(lacking)) * 0.5**halving
    return jnp.rint(x + shift)


def _weights_as_bytes(w: Any, axes: Sequence[int], alike: Sequence[int]) -> tuple[Any, Any]:
    """`w` as bytes times a step, which is common to the elements along `axes`."""
    step = jnp.maximum(jnp.abs(w).max(axes, keepdims=True) / 127, _FINEST_STEP)
    steps = w * (1 / step)
    return (_rounded_evenly(steps, alike) if alike else jnp.rint(steps)).astype(np.int8), step


def _activations_as_bytes(x: Any, axes: Sequence[int]) -> tuple[Any, Any, Any]:
    """`x` as bytes times a step, plus a middle. The range is that of this call's own values."""
    low, high = x.min(axes, keepdims=True), x.max(axes, keepdims=True)
    step = jnp.maximum((high / 2 - low / 2) / 127.5, _FINEST_STEP)
    middle = low + 128 * step
    return jnp.rint((x - middle) * (1 / step)).astype(np.int8), step, middle


def _in_result(x: Any, side: int, product: Node) -> Any:
    """What is one number along an operand's summed axes, lined up with the product's result."""
    if product.op == "conv_general_dilated":
        own, result = (product.params["dimension_numbers"][at] for at in (side, 2))
        order = (own[1], own[0], *own[2:]) if side else own
        return x.transpose([order[result.index(axis)] for axis in range(x.ndim)])
    summed, batch = (axes[side] for axes in product.params["dimension_numbers"])
    free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
    own = [x.shape[axis] for axis in free]
    others = [1] * (product.output.ndim - len(batch) - len(free))
    shape = [x.shape[axis] for axis in batch] + (others + own if side else own + others)
    return x.transpose(*batch, *free, *summed).reshape(shape)


def in_int8(node: Node, constant: Sequence[bool], *operands: Any) -> Any:
    """Each row of the activations and each column of the weights is scaled into bytes.

    The weights are the `constant` operand, else the second. A convolution's row is a pixel if it
    has one tap, and otherwise an image.
    """
    weight = int(node.op != "dot_general" or not constant[0])
    x, w, changes = operands[1 - weight], operands[weight], {}
    if node.op == "dot_general":
        summed = node.params["dimension_numbers"][0]
        x_axes, w_axes = summed[1 - weight], summed[weight]
        alike = w_axes
    else:
        x_dims, w_dims, out_dims = node.params["dimension_numbers"]
        widths = dict(zip(x_dims[2:], node.params["padding"], strict=True))
        sides = (widths.get(axis, (0, 0)) for axis in range(x.ndim))
        x = lax.pad(x, np.float32(0), [(low, high, 0) for low, high in sides])
        changes["padding"] = ((0, 0),) * len(widths)
        spatial = zip(x_dims[2:], out_dims[2:], strict=True)
        mixed = [own for own, result in spatial if x.shape[own] != node.output.shape[result]]
        x_axes, w_axes = (x_dims[1], *mixed), w_dims[1:]
        alike = w_dims[2:] if any(w.shape[axis] > 1 for axis in w_dims[2:]) else w_axes
    x, x_step, middle = _activations_as_bytes(x, x_axes)
    w, w_step = _weights_as_bytes(w, w_axes, alike if constant[weight] else ())
    pair = (x, w) if weight else (w, x)
    sums = in_float32(node, *pair, **changes, preferred_element_type=np.dtype(np.int32))
    totals = w.sum(w_axes, np.int32, keepdims=True).astype(np.float32)
    x_step, middle = (_in_result(part, 1 - weight, node) for part in (x_step, middle))
    w_step, totals = (_in_result(part, weight, node) for part in (w_step, totals))
    return sums.astype(np.float32) * w_step * x_step + middle * (totals * w_step)


FORMS = {"bfloat16": in_bfloat16, "int8": in_int8}
