"""Values as rules see them: through broadcasts and casts that change no number."""

import dataclasses
import math
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from graphlab.graph import Const, Node, Value

Shape = tuple[int, ...]


class Producers(Protocol):
    """All that matching needs of a graph, so that it also works on one still being built."""

    def producer(self, value: Value) -> Node | None: ...
    def is_constant(self, value: Value) -> bool: ...


def trimmed(shape: Shape) -> Shape:
    """`shape` less its leading size-1 axes, which broadcasting ignores."""
    for index, size in enumerate(shape):
        if size != 1:
            return shape[index:]
    return ()


def narrowed(view: Shape, whole: Shape, sizes: Shape) -> Shape:
    """`view` is the shape `whole` with size-1 axes added or dropped; do the same to `sizes`."""
    if view == whole:
        return sizes
    kept = (size for size, full in zip(sizes, whole, strict=True) if full != 1)
    return tuple([1 if size == 1 else next(kept) for size in view])


def operand_view(node: Node, operand: Value, view: Shape) -> Shape:
    """How an operand of an elementwise node lines up, given how its result does."""
    return narrowed(view, node.outputs[0].shape, operand.shape) if operand.shape else ()


def step_through(node: Node, view: Shape, *, expanding: bool) -> Shape | None:
    """If `node` only adds size-1 axes, broadcasts or casts to its own dtype: its operand's view."""
    if node.op == "convert_element_type":
        same = node.inputs[0].dtype == node.output.dtype and node.params["sharding"] is None
        return view if same else None
    if node.op in ("copy", "squeeze"):
        return view
    if node.op == "reshape" and len(node.inputs) == 1 and node.params["dimensions"] is None:
        before, after = ([n for n in v.shape if n != 1] for v in (node.inputs[0], node.output))
        return view if before == after else None
    if node.op == "broadcast_in_dim" and len(node.inputs) == 1:
        whole, axes = node.output.shape, node.params["broadcast_dimensions"]
        placed = dict(zip(axes, node.inputs[0].shape, strict=True))
        sizes = tuple([placed.get(axis, 1) for axis in range(len(whole))])
        if list(axes) == sorted(axes) and (expanding or sizes == whole):
            return narrowed(view, whole, sizes)
    return None


def peel(
    graph: Producers, value: Value, view: Shape, *, expanding: bool
) -> tuple[Value, Shape, tuple[Node, ...]]:
    """The value behind any such steps, how it lines up, and the nodes in between."""
    between: tuple[Node, ...] = ()
    while (node := graph.producer(value)) is not None:
        inner = step_through(node, view, expanding=expanding)
        if inner is None:
            break
        value, view, between = node.inputs[0], inner, (*between, node)
    return value, view, between


def uniform(graph: Producers, value: Value) -> tuple[Any, tuple[Node, ...]]:
    """The one number in every element of `value` (else None), and the nodes that spread it."""
    dtype, between = value.dtype, []
    while not isinstance(value, Const):
        node = graph.producer(value)
        if node is None or len(node.inputs) != 1:
            return None, ()
        if node.op == "convert_element_type":
            if not (node.inputs[0].dtype == dtype or isinstance(node.inputs[0], Const)):
                return None, ()
        elif node.op not in ("broadcast_in_dim", "reshape", "squeeze", "transpose", "copy"):
            return None, ()
        between.append(node)
        value = node.inputs[0]
    number = None if value.uniform is None else exact_cast(value.uniform, dtype)
    return (None, ()) if number is None else (number.item(), tuple(between))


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


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_narrow_float(dtype: Any) -> bool:
    """Whether sums in this type may not be reordered."""
    return is_float(dtype) and dtype.itemsize < 4


def scales_exactly(factor: float) -> bool:
    """Whether a product with `factor` is never rounded: whether it is a power of two."""
    return abs(math.frexp(factor)[0]) == 0.5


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
