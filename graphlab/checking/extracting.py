"""`extract`: one layer of a program, with the inputs that it gets in a real call."""

from collections.abc import Sequence
from typing import Any

from graphlab.checking.programs import applied
from graphlab.checking.stepping import Steps, arrays_among, gathered, to_host, unshared, watch
from graphlab.graph import Graph, Node
from graphlab.graph.extracting import Cut


def extract(
    fn: Any, /, *args: Any, scope: str, step: int = 0, **options: Any
) -> tuple[Graph, list[Any]]:
    """`Graph.extract(scope)` for the call `fn(*args)`, and the arrays that the part reads in it.

    `fn` and `options` are as for `capture`. A part inside a loop gets the inputs of its first run
    from that `step` of the outermost loop on.

    >>> def model(x):
    ...     return jax.named_scope("wave")(jnp.sin)(x + 1) * 2
    >>> part, inputs = graphlab.extract(model, 2.0, scope="wave")
    >>> part.nodes, float(inputs[0])
    ((<sin(f32[]) -> f32[]>,), 3.0)
    """
    graph, flat = applied(fn, args, options)
    cut = Cut(unshared(graph), scope)
    first: dict[Node, tuple[tuple[int, ...], Sequence[Any]]] = {}

    def keep(node: Node, read: Sequence[Any], made: Sequence[Any], steps: Steps, _: Any) -> bool:
        def record(at: tuple[int, ...], arrays: Sequence[Any]) -> None:
            if (not at or at[0] >= step) and (node not in first or at < first[node][0]):
                first[node] = at, arrays

        to_host(record, steps, arrays_among(node.inputs, read) if steps else read)
        return False

    watch(cut.whole, flat, {node for node, _ in cut.readers}, keep)
    for node, _ in cut.readers:
        if node not in first:
            when = f" from step {step} on" if step else ""
            raise ValueError(
                f"`{node.op}` at {node.source}, in {scope!r}, did not run in this call{when}."
            )
    return cut.part, [gathered([first[node][1][index]], ()) for node, index in cut.readers]
