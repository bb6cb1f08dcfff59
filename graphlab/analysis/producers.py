"""A graph's producers as the recognisers of softmax and attention see them."""

from collections.abc import Iterable, Sequence

from jax import lax

from graphlab.analysis.arrays import holds_floats
from graphlab.analysis.named_axes import AxisMismatch, NamedLayout, operand_layout
from graphlab.analysis.views import path
from graphlab.graph import Builder, Const, Graph, Node, Value, ops

_OPENED = frozenset({"softmax", "safe_softmax", "add_softmax", "repeat"})


def is_float_cast(node: Node) -> bool:
    return (
        node.op == "convert_element_type"
        and holds_floats(node.inputs[0])
        and holds_floats(node.output)
    )


def is_where(node: Node) -> bool:
    return node.op == "select_n" and node.inputs[0].dtype == bool and len(node.inputs) == 3


class ProducerView:
    """A graph's producers, with JAX's own softmax and some fused ops opened into their nodes.

    One analysis then serves a softmax that is flat, under a custom rule, or fused already.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._inner: dict[Value, Node] = {}
        self._owner: dict[Node, Node] = {}

    def producer(self, value: Value, *wanted: str) -> Node | None:
        """The node that computes `value`, provided that its op is `wanted`, if any is named."""
        node = self._inner.get(value) or self.graph.producer(value)
        while node and (node.jax_function == "_softmax" or (node.fused and node.op in _OPENED)):
            self._open(node)
            node = self._inner[value]
        return node if node and (not wanted or node.op in wanted) else None

    def is_constant(self, value: Value) -> bool:
        return self.graph.is_constant(value)

    def owners(self, nodes: Iterable[Node]) -> list[Node]:
        """The graph's own nodes that hold `nodes`, in order."""
        return sorted({self._owner.get(n, n) for n in nodes}, key=self.graph.position.__getitem__)

    def is_inner(self, value: Value) -> bool:
        """Whether `value` exists only inside an opened node."""
        return value in self._inner and self.graph.producer(value) is None

    def path(self, value: Value, *also: str) -> list[Value]:
        """`value`, and what it is made from by views, casts between floats and the ops `also`."""
        return path(self, value, ops.VIEWS.union(also), is_float_cast)

    def copies(self, value: Value) -> list[Value]:
        """`value`, and what it is a copy of: the result of an opened node is one."""
        return path(self, value, ("copy",))

    def number(self, value: Value) -> float | None:
        """The one number that `value` holds throughout, if it is known."""
        path = self.path(value)
        if (
            not isinstance(source := path[-1], Const)
            or source.size != 1
            or not holds_floats(source)
        ):
            return None
        number = source.numpy()
        for step in reversed(path):
            number = number.astype(step.dtype)
        return float(number.item())

    def origin(self, value: Value, layout: NamedLayout) -> tuple[Value, NamedLayout]:
        """The array of which `value` is a view, and its layout."""
        found = value, layout
        while node := self.producer(value, *ops.VIEWS):
            try:
                value, layout = node.inputs[0], operand_layout(node, node.inputs[0], layout)
            except AxisMismatch:
                break
            if not self.is_inner(value) or self.is_inner(found[0]):
                found = value, layout
        return found

    def views(self, value: Value, source: Value) -> list[Node]:
        """The nodes that make `value` of `source`, which is on its `path`."""
        path = self.path(value)
        return self.between(source, value, path[: path.index(source)])

    def feeds(self, nodes: Sequence[Node]) -> list[Node]:
        """The views and casts through which `nodes` read known numbers and masks."""
        made = {node.output for node in nodes}
        read = [x for node in nodes for x in node.inputs if x not in made]
        known = [x for x in read if x.dtype == bool or self.number(x) is not None]
        return [view for x in known for view in self.views(x, self.path(x)[-1])]

    def between(self, start: Value, end: Value, among: Iterable[Value]) -> list[Node]:
        """The producers of the values `among`, in an order that leads from `start` to `end`."""
        unvisited, nodes = set(among) - {start}, []

        def visit(value: Value) -> None:
            if value in unvisited and (node := self.producer(value)):
                unvisited.remove(value)
                for operand in node.inputs:
                    visit(operand)
                nodes.append(node)

        visit(end)
        return nodes

    def _open(self, node: Node) -> None:
        builder = Builder(self.graph)
        results = builder.splice(node.bodies[0], node.inputs, node)
        for new, old in zip(results, node.outputs, strict=True):
            copy = Node("copy", lax.copy_p, {}, (new,), (old,), node.source_info, node.ctx)
            builder.nodes.append(copy)
        for inner in builder.nodes:
            self._owner[inner] = self._owner.get(node, node)
            self._inner.update(dict.fromkeys(inner.outputs, inner))
