"""Arrays as functions from an index to an element, which cost nothing until they are stored."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.kernels.functions.pairs import Pair
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, U32, DType, Expr
from graphlab.kernels.ir.program import Buffer, Index, load

Element: TypeAlias = Any
"""An `Expr`, or a `Pair` of them for a complex number or a random key."""
Shape = tuple[int, ...]

_SCALARS = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """`read(index)` gives an element.

    `depth` counts the operations that reading repeats: 0 for a constant or a view of memory.
    `buffers` are there if the tensor is just what they hold, with one for each part of an element.
    `known` has the elements of a real constant.
    """

    shape: Shape
    read: Callable[[Index], Element]
    depth: int = 0
    buffers: tuple[Buffer, ...] = ()
    known: np.ndarray[Any, Any] | None = None

    def view(self, shape: Sequence[int], source: Callable[[Index], Sequence[Expr]]) -> "Tensor":
        """The tensor whose element at an index is this one's at `source(index)`."""
        return Tensor(
            tuple(shape), lambda at: self.read(tuple(source(at))), self.depth + (self.depth > 0)
        )

    def map(self, fn: Callable[[Element], Element]) -> "Tensor":
        return Tensor(self.shape, lambda at: fn(self.read(at)), self.depth + 1)


def held_in(buffers: Sequence[Buffer]) -> Tensor:
    return Tensor(
        buffers[0].shape, lambda at: whole([load(b, at) for b in buffers]), 0, tuple(buffers)
    )


def filled(shape: Sequence[int], element: Element) -> Tensor:
    return Tensor(tuple(shape), lambda _: element)


def parts(element: Element) -> tuple[Expr, ...]:
    return element if isinstance(element, Pair) else (element,)


def whole(scalars: Sequence[Expr]) -> Element:
    return Pair(*scalars) if len(scalars) == 2 else scalars[0]


def choose(test: Expr, yes: Element, no: Element) -> Element:
    return whole([ex.select(test, *both) for both in zip(parts(yes), parts(no), strict=True)])


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def scalar_types(dtype: Any) -> tuple[DType, ...]:
    """The types of an element's parts; none for a type that kernels do not have.

    A bfloat16 is a float32 that has been rounded.
    """
    if not isinstance(dtype, np.dtype):
        return (U32, U32) if str(dtype) == "key<fry>" else ()
    if dtype.kind == "c":
        return (np.finfo(dtype).dtype,) * 2
    return (F32,) if dtype == jnp.bfloat16 else (dtype,) if dtype in _SCALARS else ()


def constant(value: Any, dtype: Any) -> Element:
    numbers = (np.real(value), np.imag(value)) if np.dtype(dtype).kind == "c" else (value,)
    return whole([ex.const(*both) for both in zip(numbers, scalar_types(dtype), strict=True)])


def put(index: Sequence[Any], dim: int, value: Any) -> tuple[Any, ...]:
    """`index` with another value in one dimension."""
    return (*index[:dim], value, *index[dim + 1 :])


def without(index: Sequence[Any], dims: Sequence[int]) -> tuple[Any, ...]:
    return tuple([i for dim, i in enumerate(index) if dim not in dims])


def interleaved(
    others: Sequence[Any], dims: Sequence[int], values: Sequence[Any]
) -> tuple[Any, ...]:
    """The index that has `values` at `dims`, and `others` in order elsewhere."""
    given, rest = dict(zip(dims, values, strict=True)), iter(others)
    return tuple([given[d] if d in given else next(rest) for d in range(len(others) + len(dims))])


def flattened(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The position of `index` in row-major order."""
    position = ex.const(0)
    for i, size in zip(index, shape, strict=True):
        position = position * size + i
    return position
