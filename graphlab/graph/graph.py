"""The immutable graph.

Conversion, rewriting and printing live in modules that import this one, so the methods that
offer them import on use.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from graphlab.graph import compat
from graphlab.graph.cached import cached
from graphlab.graph.display import Displayed
from graphlab.graph.keys import value_key
from graphlab.graph.node import Node
from graphlab.graph.notes import Note
from graphlab.graph.values import Captured, Const, Value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph(Displayed):
    """A jaxpr as nodes in running order.

    `scratch_limit` is the memory that rewrites may use, set by the first that needs to know.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: jnp.sin(x) * 2)(jnp.ones(3)))
    >>> [node.op for node in graph.walk()]
    ['sin', 'mul']
    >>> graph.users(graph.nodes[0].output)
    (<mul(f32[3], 2.0:f32[]) -> f32[3]>,)
    """

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    debug_info: Any = compat.DEFAULT_DEBUG_INFO
    is_high: bool = False
    notes: tuple[Note, ...] = ()
    scratch_limit: int | None = None

    @staticmethod
    def from_jaxpr(jaxpr: compat.Jaxpr) -> Graph:
        from graphlab.graph.importing import from_jaxpr

        return from_jaxpr(jaxpr)

    def to_jaxpr(self) -> compat.Jaxpr:
        from graphlab.graph.export import to_jaxpr

        return to_jaxpr(self)

    def __call__(self, *args: Any) -> list[Any]:
        """Run the graph on flat arrays or tracers."""
        from graphlab.graph.export import evaluate

        return evaluate(self, args)

    def walk(self) -> Iterator[Node]:
        """Every node in order, each followed by the nodes of its bodies."""
        pending = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                yield node
                if node.bodies:
                    pending.extend(iter(body.nodes) for body in reversed(node.bodies))
                    break
            else:
                pending.pop()

    def map(self, fn: Callable[..., Any]) -> Graph:
        """Replace nodes, at any depth, by the JAX code `fn(node, *operands)`; None keeps a node.

        >>> graph = Graph.from_jaxpr(jax.make_jaxpr(jnp.sin)(0.0))
        >>> cosine = graph.map(lambda node, *xs: jnp.cos(*xs) if node.op == "sin" else None)
        >>> [node.op for node in cosine.nodes]
        ['cos']
        """
        from graphlab.graph.mapping import map_nodes

        return map_nodes(self, fn)

    def extract(self, scope: str) -> Graph:
        """The nodes under a path, as a graph: what they read from the rest, to what it reads.

        A part of a loop's body is one step of it. `graphlab.extract` also gives real inputs.

        >>> model = lambda x: jax.named_scope("wave")(jnp.sin)(x + 1) * 2
        >>> Graph.from_jaxpr(jax.make_jaxpr(model)(0.0)).extract("wave").nodes
        (<sin(f32[]) -> f32[]>,)
        """
        from graphlab.graph.extracting import Cut

        return Cut(self, scope).part

    def replace(self, **changes: Any) -> Graph:
        """A graph like this one, with other `nodes`, `inputs` or `outputs`."""
        return dataclasses.replace(self, **changes)

    def with_notes(self, notes: Iterable[Note]) -> Graph:
        """The very same nodes, carrying these notes instead."""
        notes = tuple(notes)
        if not (notes or self.notes):
            return self
        noted = copy.copy(self)  # It keeps what has been worked out about the nodes.
        vars(noted)["notes"] = notes
        return noted

    def same_as(self, other: Graph) -> bool:
        """Whether both hold the very same nodes and outputs: how to tell that nothing changed."""
        return (self.nodes, self.outputs, self.inputs) == (other.nodes, other.outputs, other.inputs)

    def producer(self, value: Value) -> Node | None:
        """The node that computes `value`; None for an input or a constant."""
        return self._producers.get(value)

    def users(self, value: Value) -> tuple[Node, ...]:
        """The nodes that read `value`, in order and once each. See also `returns`."""
        return self._users.get(value, ())

    def returns(self, value: Value) -> bool:
        return value in self._returned

    def body_of(self, node: Node) -> Graph:
        """This graph, or the body in it, of which `node` is one of the own nodes."""
        for graph in (self, *(body for outer in self.walk() for body in outer.bodies)):
            if node in graph.position:
                return graph
        raise ValueError(f"{node!r} at {node.source} is a node of another graph.")

    def is_constant(self, value: Value) -> bool:
        """Whether `value` is a constant, or computed from constants alone."""
        return isinstance(value, Const) or value in self._computed_constants

    def ancestors(self, values: Iterable[Value], *, stop: Iterable[Value] = ()) -> tuple[Node, ...]:
        """The nodes that `values` are computed from, in order, looking no further than `stop`."""
        found: set[Node] = set()
        pending, ends = list(values), set(stop)
        while pending:
            value = pending.pop()
            node = None if value in ends else self.producer(value)
            if node is not None and node not in found:
                found.add(node)
                pending.extend(node.inputs)
        return tuple(sorted(found, key=self.position.__getitem__))

    @cached
    def position(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached
    def nested(self) -> tuple[Node, ...]:
        """The nodes that have bodies."""
        return tuple([node for node in self.nodes if node.bodies])

    @cached
    def size(self) -> int:
        """The number of nodes, nested ones included. A fused op counts as one."""
        bodies = [body for node in self.nested if not node.fused for body in node.bodies]
        return len(self.nodes) + sum([body.size for body in bodies])

    @cached
    def ops(self) -> frozenset[str]:
        """The ops of this graph's own nodes."""
        return frozenset({node.op for node in self.nodes})

    @cached
    def scopes(self) -> tuple[str, ...]:
        """Every path that `extract` takes, in running order."""
        paths = (node.scope.split("/") for node in self.walk() if node.scope)
        outer = ("/".join(path[: n + 1]) for path in paths for n in range(len(path)))
        return tuple(dict.fromkeys(outer))

    @cached
    def opaque(self) -> tuple[Node, ...]:
        """The nodes, at any depth, that graphlab cannot see into. Passes leave them as they are."""
        return tuple([node for node in self.walk() if node.is_opaque])

    @cached
    def has_effects(self) -> bool:
        return any(node.has_effects for node in self.nodes)

    @cached
    def is_pure(self) -> bool:
        return all(node.is_pure for node in self.nodes)

    @cached
    def key(self) -> Hashable:
        """Equal, within one process, for graphs that hold the same operations and constants."""
        numbers: dict[Value, int] = {value: i for i, value in enumerate(self.inputs)}

        def name(values: tuple[Value, ...]) -> Hashable:
            try:
                return tuple(
                    [value_key(v) if isinstance(v, Captured) else numbers[v] for v in values]
                )
            except KeyError:
                from graphlab.graph.checking import check_structure

                check_structure(self, set())  # It names the value that is out of reach.
                raise

        parts: list[Hashable] = [tuple(value.aval for value in self.inputs)]
        for node in self.nodes:
            parts.append((node.key, name(node.inputs)))
            for value in node.outputs:
                numbers[value] = len(numbers)
        return (*parts, name(self.outputs))

    @cached
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached
    def _users(self) -> dict[Value, tuple[Node, ...]]:
        users: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                readers = users.setdefault(value, [])
                if not readers or readers[-1] is not node:
                    readers.append(node)
        return {value: tuple(readers) for value, readers in users.items()}

    @cached
    def _returned(self) -> frozenset[Value]:
        return frozenset(self.outputs)

    @cached
    def _computed_constants(self) -> set[Value]:
        known: set[Value] = set()
        for node in self.nodes:
            for value in node.inputs:
                if value not in known and not isinstance(value, Const):
                    break
            else:
                if node.is_foldable:
                    known.update(node.outputs)
        return known

    def __str__(self) -> str:
        from graphlab.graph.printing import format_graph

        return format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph: {len(self.inputs)} inputs, {self.size} nodes, {len(self.outputs)} outputs>"
