"""Values as rules see them: through broadcasts and casts that change no number."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from graphlab.analysis.arrays import is_float
from graphlab.analysis.views import Shape, narrowed, peel, uniform
from graphlab.graph import Const, Node, Value


def trimmed(shape: Shape) -> Shape:
    """`shape` less its leading size-1 axes, which broadcasting ignores."""
    for index, size in enumerate(shape):
        if size != 1:
            return shape[index:]
    return ()


def operand_view(node: Node, operand: Value, view: Shape) -> Shape:
    """How an operand of an elementwise node lines up, given how its result does."""
    return narrowed(view, node.outputs[0].shape, operand.shape) if operand.shape else ()


def equals(found: Any, wanted: Any, dtype: Any) -> bool:
    """Whether `found` is `wanted` to the rounding of `dtype`. Short numbers must be exact."""
    if found == wanted:
        return bool(found != 0) or math.copysign(1, found.real) == math.copysign(1, wanted.real)
    if found != found or wanted != wanted:
        return bool(found != found and wanted != wanted)
    if not is_float(dtype) or isinstance(wanted, complex) or not math.isfinite(wanted):
        return False
    mantissa, exponent = math.frexp(wanted)
    if (mantissa * 256).is_integer() or float(wanted).is_integer():
        return False
    return bool(abs(found - wanted) <= math.ldexp(float(jnp.finfo(dtype).eps), exponent - 1))


@dataclasses.dataclass(frozen=True)
class Operand:
    """An array that a pattern matched, as a guard sees it.

    `shape` is how `value` lines up in the pattern: its own shape but for size-1 axes. The
    replacement gets the array in that shape.
    """

    graph: Any = dataclasses.field(repr=False)
    value: Value
    shape: Shape

    @staticmethod
    def of(graph: Any, value: Value) -> "Operand":
        """`value` in its own shape."""
        return Operand(graph, value, value.shape)

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def producer(self) -> Node | None:
        return self.graph.producer(self.value)  # type: ignore[no-any-return]

    @property
    def is_constant(self) -> bool:
        """Whether the array is a constant, or computed from constants alone."""
        return bool(self.graph.is_constant(self.value))

    @property
    def scalar(self) -> Any:
        """The one number in every element, else None."""
        return uniform(self.graph, self.value)[0]

    @property
    def constant(self) -> np.ndarray[Any, Any] | None:
        """The elements, if the array is a stored constant or a broadcast of one."""
        source = self.unbroadcast()
        if not isinstance(source.value, Const) or not source.value.is_numeric:
            return None
        return np.broadcast_to(source.value.numpy().reshape(source.shape), self.shape)

    def unbroadcast(self) -> "Operand":
        """The array before any broadcast: its shape has size 1 wherever it does not vary."""
        value, view, _ = peel(self.graph, self.value, self.shape, expanding=True)
        return Operand(self.graph, value, view)

    def same_as(self, other: "Operand") -> bool:
        """Whether both hold the same elements and line up alike."""
        if trimmed(self.shape) != trimmed(other.shape):
            return False
        if self.value is other.value:
            return True
        mine, theirs = self.unbroadcast(), other.unbroadcast()
        return mine.value is theirs.value and trimmed(mine.shape) == trimmed(theirs.shape)


def extents(operand: Operand, rank: int) -> tuple[int, ...]:
    """An operand's size along each of `rank` axes: 1 wherever it does not vary."""
    shape = operand.unbroadcast().shape
    return (1,) * (rank - len(shape)) + shape[max(len(shape) - rank, 0) :]


def counts_along(x: Operand, rank: int) -> int | None:
    """The axis along which `x` is 0, 1, 2 and so on, if it is."""
    source = x.unbroadcast()
    own, node = source.value.shape, source.producer
    long = [axis for axis, size in enumerate(extents(x, rank)) if size != 1]
    if not long or not jnp.issubdtype(x.dtype, jnp.integer) or max(own) > jnp.iinfo(x.dtype).max:
        return None
    if node and node.op == "iota" and own[node.params["dimension"]] != 1:
        return long[sum(size != 1 for size in own[: node.params["dimension"]])]
    data = source.constant
    counts = data is not None and np.array_equal(data.ravel(), np.arange(data.size))
    return long[0] if counts and len(long) == 1 else None
