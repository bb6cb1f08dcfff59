"""Looking through views: the nodes that only move an array's numbers, or repeat them."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

from graphlab.analysis.arrays import exact_cast
from graphlab.graph import Const, Graph, Node, Value, ops

Shape = tuple[int, ...]

RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "transpose")
_NEAREST = 12


class Producers(Protocol):
    """All that matching needs of a graph, so that it also works on one still being built."""

    def producer(self, value: Value) -> Node | None: ...
    def is_constant(self, value: Value) -> bool: ...


def path(
    graph: Producers,
    value: Value,
    through: Collection[str] = ops.VIEWS,
    also: Callable[[Node], bool] | None = None,
) -> list[Value]:
    """`value`, and back from it the first operands of the ops `through`, or that `also` picks.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: jnp.sin(x).T.ravel())(jnp.ones((2, 3))))
    >>> path(graph, graph.outputs[0])
    [f32[6], f32[3,2], f32[2,3]]
    """
    values = [value]
    while (node := graph.producer(values[-1])) and (node.op in through or (also and also(node))):
        values.append(node.inputs[0])
    return values


def origin(graph: Producers, value: Value, through: Collection[str] = ops.VIEWS) -> Node | None:
    """The node that computes `value`, but for the ops `through`."""
    return graph.producer(path(graph, value, through)[-1])


def readers(graph: Graph, value: Value, through: Collection[str] = ops.VIEWS) -> Iterator[Node]:
    """The nodes that read `value`, directly or by way of the ops `through`."""
    pending, seen = [value], set()
    while pending:
        for reader in graph.users(pending.pop()):
            if reader not in seen:
                seen.add(reader)
                yield reader
                pending += reader.outputs if reader.op in through else ()


def elementwise_producers(graph: Graph, value: Value) -> list[Node]:
    """The nearest elementwise nodes, of its own size, that `value` is computed by."""
    found: list[Node] = []
    pending = [value]
    while pending and len(found) < _NEAREST:
        node = graph.producer(pending.pop(0))
        if node and node not in found and (node.op in ops.ELEMENTWISE or node.op in ops.VIEWS):
            found.append(node)
            pending += [operand for operand in node.inputs if operand.size == value.size]
    return [node for node in found if node.op in ops.ELEMENTWISE]


def is_reshape(node: Node) -> bool:
    """Whether a node only changes the shape, keeping every element and their order."""
    if node.op not in RESHAPES or len(node.inputs) != 1 or node.output.is_partitioned:
        return False
    source = node.inputs[0]
    order = node.params.get("permutation") or node.params.get("broadcast_dimensions") or ()
    if node.op == "reshape":
        order = node.params["dimensions"] or ()
    sizes = node.output.shape if node.op == "broadcast_in_dim" else source.shape
    moved = [axis for axis in order if sizes[axis] != 1]
    same_size = node.op != "broadcast_in_dim" or source.size == node.output.size != 0
    return same_size and moved == sorted(moved) and not source.is_partitioned


def keeps_long_axes(node: Node) -> bool:
    """Whether a node is a reshape or a squeeze that only adds and drops axes of size 1."""
    if node.op != "squeeze" and (node.op != "reshape" or node.params["dimensions"] is not None):
        return False
    before, after = ([n for n in v.shape if n != 1] for v in (node.inputs[0], node.output))
    return before == after


def narrowed(view: Shape, whole: Shape, sizes: Shape) -> Shape:
    """`view` is the shape `whole` with size-1 axes added or dropped; do the same to `sizes`."""
    if view == whole:
        return sizes
    kept = (size for size, full in zip(sizes, whole, strict=True) if full != 1)
    return tuple([1 if size == 1 else next(kept) for size in view])


def step_through(node: Node, view: Shape, *, expanding: bool) -> Shape | None:
    """If `node` only adds size-1 axes, broadcasts or casts to its own dtype: its operand's view."""
    if node.op == "convert_element_type":
        same = node.inputs[0].dtype == node.output.dtype and node.params["sharding"] is None
        return view if same else None
    if node.op == "copy" or (len(node.inputs) == 1 and keeps_long_axes(node)):
        return view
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
        elif node.op not in ops.VIEWS:
            return None, ()
        between.append(node)
        value = node.inputs[0]
    number = None if value.uniform is None else exact_cast(value.uniform, dtype)
    return (None, ()) if number is None else (number.item(), tuple(between))
