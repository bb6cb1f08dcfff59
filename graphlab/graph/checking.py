"""The cheap check that follows every pass."""

from graphlab.graph.graph import Graph
from graphlab.graph.values import Captured, Value


def check_structure(graph: Graph, sound: set[Graph]) -> None:
    """Raise unless each value is computed once, before its uses. `sound` spares known bodies."""
    defined = set(graph.inputs)
    for node in graph.nodes:
        for value in node.inputs:
            if value not in defined and not isinstance(value, Captured):
                raise ValueError(
                    f"`{node.op}` at {node.source} reads a {value} that nothing before it computes"
                    + _whereabouts(graph, value)
                )
        if not defined.isdisjoint(node.outputs):
            raise ValueError(f"the result of `{node.op}` at {node.source} is computed twice")
        defined.update(node.outputs)
        for body in node.bodies:
            if body not in sound:
                check_structure(body, sound)
                sound.add(body)
    for index, value in enumerate(graph.outputs):
        if value not in defined and not isinstance(value, Captured):
            raise ValueError(f"nothing computes output {index}{_whereabouts(graph, value)}")


def _whereabouts(graph: Graph, value: Value) -> str:
    """Where a value that is out of reach lives, and what to do about it."""
    for owner in graph.walk():
        if any(body.producer(value) or value in body.inputs for body in owner.bodies):
            return (
                f". That value exists only inside the `{owner.op}` at {owner.source}: read it "
                "with graphlab.capture, or edit that body with graph.map or @recursive"
            )
    return ". If it is from inside a loop or a call, graphlab.capture can read it"


def check_interface(before: Graph, after: Graph) -> None:
    for side in ("inputs", "outputs"):
        old, new = getattr(before, side), getattr(after, side)
        if len(old) != len(new):
            raise ValueError(f"the graph had {len(old)} {side} and now has {len(new)}")
        for index, pair in enumerate(zip(old, new, strict=True)):
            types = {(v.shape, v.dtype, getattr(v.aval, "weak_type", 0), v.placement) for v in pair}
            if len(types) > 1:
                node = after.producer(pair[1])
                where = f" (`{node.op}` at {node.source})" if node else ""
                raise ValueError(f"{side[:-1]} {index} was {pair[0]} and is now {pair[1]}{where}")
