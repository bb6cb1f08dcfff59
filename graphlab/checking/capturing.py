"""`capture`: the values of any nodes in a real call."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from graphlab.checking.programs import applied
from graphlab.checking.stepping import (
    Steps,
    arrays_among,
    gathered,
    running_nodes,
    to_host,
    unshared,
    watch,
)
from graphlab.graph import Graph, Node
from graphlab.graph.display import Displayed

Where = Callable[[Node], Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Values(Displayed, Mapping[Node, tuple[Any, ...]]):
    """What `capture` gives: for each node of `graph` that was picked and ran, a tuple of arrays.

    `steps[node]` has a row for each time that the node ran, with the step of each loop around it.
    `results` are the program's own, flattened.
    """

    graph: Graph
    arrays: Mapping[Node, tuple[Any, ...]]
    steps: Mapping[Node, np.ndarray[Any, Any]]
    results: Sequence[Any]

    def __getitem__(self, node: Node) -> tuple[Any, ...]:
        if node not in self.arrays:
            raise KeyError(
                f"{node!r} was not captured: it was not picked, never ran, or belongs to another "
                "trace. The keys are nodes of this record's .graph."
            )
        return self.arrays[node]

    def __iter__(self) -> Iterator[Node]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __repr__(self) -> str:
        return f"<Values of {len(self)} nodes>"


def capture(
    fn: Any,
    /,
    *args: Any,
    where: Where | None = None,
    operands: bool = False,
    summary: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Values:
    """Run `fn(*args)` once, and map each node that `where(node)` picks to a tuple of its results.

    `fn` is a function, a module, a jaxpr or a graph. Inside loops, the results are stacked by
    step, with an axis for each loop; if they fill no such grid, one axis has each run.
    `operands=True` gives what the nodes read instead. `summary` is JAX code that makes a smaller
    array of each before it is kept. `options` are those of `optimize`; with `pipeline=`, the
    nodes are those of the optimised program.

    >>> def powers(x):
    ...     return lax.scan(lambda y, _: (y * x, None), x, length=3)[0]
    >>> values = graphlab.capture(powers, 2.0, where=lambda node: node.op == "mul")
    >>> [result.tolist() for (result,) in values.values()]
    [[4.0, 8.0, 16.0]]
    """
    graph, flat = applied(fn, args, options)
    graph = unshared(graph)
    return values_of(graph, flat, picked(graph, where), operands=operands, summary=summary)


def picked(graph: Graph, where: Where | None) -> list[Node]:
    """The nodes that can be watched and that `where` picks; all of them for None."""
    if where is not None and not callable(where):
        raise TypeError(
            f'where takes a function, such as lambda node: node.op == "exp", not {where!r}.'
        )
    return [node for node in running_nodes(graph) if where is None or where(node)]


def values_of(
    graph: Graph,
    args: Sequence[Any],
    nodes: Collection[Node],
    *,
    operands: bool = False,
    summary: Callable[[Any], Any] | None = None,
) -> Values:
    """`capture` for nodes of a graph in which no body is shared."""
    runs: dict[Node, dict[tuple[int, ...], Sequence[Any]]] = {node: {} for node in nodes}

    def keep(node: Node, read: Sequence[Any], made: Sequence[Any], steps: Steps, _: Any) -> bool:
        arrays = arrays_among(node.inputs, read) if operands else arrays_among(node.outputs, made)
        if summary:
            arrays = jax.tree.map(summary, arrays)
        to_host(runs[node].__setitem__, steps, arrays)
        return False

    results = watch(graph, args, runs, keep)
    arrays, steps = {}, {}
    for node in [node for node in nodes if runs[node]]:
        rows = runs.pop(node)
        order = sorted(rows)
        steps[node] = np.array(order, int).reshape(len(order), -1 if order[0] else 0)
        grid = tuple(steps[node].max(0) + 1)
        shape = grid if math.prod(grid) == len(order) else (len(order),)
        columns = zip(*(rows[step] for step in order), strict=True)
        arrays[node] = tuple(gathered(column, shape) for column in columns)
    return Values(graph, arrays, steps, results)
