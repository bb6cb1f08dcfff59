"""Running a computation over large arrays one block at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.named_axes import Axes, Axis
from graphlab.analysis.sizes import expected
from graphlab.transforms.named_arrays import NamedArray
from graphlab.transforms.storing import no_inline

_UNSIGNED = {"allow_negative_indices": False}


def block_sizes(axes: Axes, limit: int) -> dict[Axis, int]:
    """Cut the first of `axes` into even parts, until the product of their sizes is within `limit`.

    An axis of symbolic size stays whole.
    """
    block = {name: expected(name.size) for name in axes}
    known = [name for name in axes if not jax.export.is_symbolic_dim(name.size)]
    for name in known:
        room = max(1, limit // (math.prod(block.values()) // name.size))
        block[name] = math.ceil(name.size / math.ceil(name.size / min(name.size, room)))
    return {name: block[name] for name in known}


def by_blocks(
    compute: Callable[..., Sequence[NamedArray]],
    operands: Sequence[NamedArray],
    block: Mapping[Axis, int],
) -> list[NamedArray]:
    """`compute(*operands)`, as a loop over blocks. Every result must have every split axis.

    Where a block's size does not divide its axis, the last block overlaps the one before.
    """
    starts = {
        name: np.minimum(np.arange(0, name.size, size, dtype=np.int32), name.size - size)
        for name, size in block.items()
        if size < name.size
    }
    if not starts:  # Else XLA would share a broadcast mask between layers, and store it whole.
        return list(no_inline(compute)(*operands))

    def corner(at: Sequence[jax.Array], names: Sequence[Axis]) -> list[Any]:
        found = dict(zip(starts, at, strict=True))
        return [found.get(name, np.int32(0)) for name in names]

    def cut(at: Sequence[jax.Array], x: NamedArray) -> NamedArray:
        if starts.keys().isdisjoint(x.names):
            return x
        sizes = [block.get(name, name.size) for name in x.names]
        return NamedArray(
            lax.dynamic_slice(x.array, corner(at, x.names), sizes, **_UNSIGNED), x.names
        )

    @jax.jit  # Traced once, though it is asked first for its types.
    def one(at: Sequence[jax.Array]) -> Sequence[NamedArray]:
        return compute(*(cut(at, x) for x in operands))

    def paste(whole: NamedArray, part: NamedArray, at: Sequence[jax.Array]) -> NamedArray:
        corners = corner(at, part.names)
        return NamedArray(
            lax.dynamic_update_slice(whole.array, part.array, corners, **_UNSIGNED), part.names
        )

    def step(wholes: list[NamedArray], at: Any) -> tuple[list[NamedArray], None]:
        return [paste(*pair, at) for pair in zip(wholes, one(at), strict=True)], None

    empty = [
        NamedArray(
            jnp.zeros_like(operands[0].array, x.array.dtype, [n.size for n in x.names]), x.names
        )
        for x in one.eval_shape([jax.ShapeDtypeStruct((), np.int32)] * len(starts))
    ]
    grid = np.meshgrid(*starts.values(), indexing="ij")
    return lax.scan(step, empty, [axis.ravel() for axis in grid])[0]
