"""Questions about the types of arrays."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.graph import Node, Value


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_narrow_float(dtype: Any) -> bool:
    """Whether sums in this type may not be reordered."""
    return is_float(dtype) and dtype.itemsize < 4


def is_wide_float(dtype: Any) -> bool:
    return dtype in (np.float32, np.float64)


def holds_floats(value: Value) -> bool:
    return value.is_array and is_float(value.dtype)


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that a sum is kept in: at least 32 bits for floats."""
    return np.dtype(np.float32) if is_narrow_float(dtype) else dtype


def scales_exactly(factor: float) -> bool:
    """Whether a product with `factor` is never rounded: whether it is a power of two."""
    return abs(math.frexp(factor)[0]) == 0.5


def exact_cast(number: Any, dtype: Any) -> Any:
    """`number` in `dtype`, if every device agrees that the cast leaves it unchanged; else None."""
    if number.dtype == dtype:
        return number
    if not isinstance(dtype, np.dtype) or np.iscomplexobj(number):
        return None
    with np.errstate(all="ignore"):
        cast = np.asarray(number).astype(dtype)[()]
    if cast.item() != number.item():
        return None
    tiny = max(float(jnp.finfo(t).tiny) if is_float(t) else 0 for t in (dtype, number.dtype))
    return None if 0 < abs(number.item()) < tiny else cast


def is_local(node: Node) -> bool:
    """Whether a node's arrays have known sizes, hold data, and lie on one device."""
    return not any(
        value.is_symbolic or value.placement or value.dtype == jax.dtypes.float0
        for value in (*node.inputs, *node.outputs)
    )


def is_plain(node: Node, *, symbolic: bool = False) -> bool:
    """Whether a node works on whole, non-empty arrays, in their own types.

    Their sizes must be known, unless `symbolic`.
    """
    if node.fixes_arithmetic or node.params.get("out_sharding") is not None:
        return False
    return all(
        v.is_array and not v.placement and 0 not in v.shape and (symbolic or not v.is_symbolic)
        for v in (*node.inputs, *node.outputs)
    )
