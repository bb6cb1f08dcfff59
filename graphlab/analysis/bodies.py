"""Which of a node's bodies run, and how often."""

from collections.abc import Sequence

from graphlab.graph import Graph, Node, calls

ASSUMED_TRIPS = 16
"""How often a `while` loop is taken to run."""


def running_bodies(node: Node) -> Sequence[Graph]:
    """The bodies that can run on a CPU. The others serve derivatives, or other platforms."""
    if node.op == "custom_linear_solve":
        return [calls.solving_body(node)]
    if platforms := node.op == "cond" and node.params.get("branches_platforms"):
        return [
            next(b for b, on in zip(node.bodies, platforms, strict=True) if not on or "cpu" in on)
        ]
    return node.bodies


def trips_of(node: Node) -> int:
    """How often a node's body runs, or is taken to."""
    return int(
        node.params["length"] if node.op == "scan" else ASSUMED_TRIPS if node.op == "while" else 1
    )
