"""The one mechanism by which passes reach into bodies."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec

from graphlab.graph import compat, ops
from graphlab.graph.builder import inline_calls
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.target import current_target, splits_work, targeting

P = ParamSpec("P")
Pass = Callable[[Graph], Graph]


def is_open(node: Node) -> bool:
    """Passes enter every body but a fused op's."""
    return not node.fused


def is_programs_own(node: Node) -> bool:
    """For rules that choose a form: they must not enter a form that a rule has made."""
    return not (node.fused or node.is_replacement)


def is_users_own(node: Node) -> bool:
    """For rules that take one of JAX's own functions, such as `relu`, as a whole."""
    return is_programs_own(node) and node.jax_function is None


@contextlib.contextmanager
def inside(node: Node) -> Iterator[None]:
    """The setting in which code for a node's bodies must be traced."""
    if node.op != "shard_map":
        yield
        return
    sharded = any(splits_work(inner.mesh) for inner in node.bodies[0].nodes)
    target = dataclasses.replace(current_target(), sharded=sharded)
    with compat.inside_shard_map(node.params), targeting(target):
        yield


def require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise TypeError(
            f"A pass takes a Graph, not a {type(graph).__name__}. For a jaxpr, use "
            "graphlab.pipeline([the_pass])(jaxpr), or Graph.from_jaxpr(jaxpr) first."
        )


def _in_bodies(
    graph: Graph, visit: Pass, enter: Callable[[Node], bool], done: dict[Graph, Graph]
) -> Graph:
    """`graph` with `visit` applied to its nodes' bodies, once to a body that several share."""
    notes, changed = list(graph.notes), {}
    for node in filter(enter, graph.nested):
        bodies = []
        for body in node.bodies:
            if body not in done:
                with inside(node):
                    done[body] = visit(body)
            notes += done[body].notes
            bodies.append(body if done[body].same_as(body) else done[body].with_notes(()))
        if tuple(bodies) != node.bodies:
            changed[node] = node.replace(bodies=tuple(bodies))
    if changed:
        graph = graph.replace(nodes=tuple([changed.get(node, node) for node in graph.nodes]))
    return graph.with_notes(notes)


def everywhere(flat: Pass, graph: Graph, enter: Callable[[Node], bool] = is_open) -> Graph:
    """Apply `flat` to every body, innermost first, and then to `graph`. Notes are passed up."""
    require_graph(graph)
    done: dict[Graph, Graph] = {}

    def visit(graph: Graph) -> Graph:
        return flat(_in_bodies(graph, visit, enter, done))

    return visit(graph)


def recursive(
    flat: Callable[Concatenate[Graph, P], Graph],
) -> Callable[Concatenate[Graph, P], Graph]:
    """Make a pass over one graph's own nodes also work inside every body."""

    @functools.wraps(flat)
    def nested(graph: Graph, /, *args: P.args, **options: P.kwargs) -> Graph:
        return everywhere(lambda body: flat(body, *args, **options), graph)

    return nested


def inline_everywhere(graph: Graph, also: Callable[[Node], bool] | None = None) -> Graph:
    """Inline plain calls, and the nodes that `also` picks, at every depth.

    This works from the outside in, so that a node under many calls is copied once.
    """
    require_graph(graph)
    if also or not graph.ops.isdisjoint(ops.PLAIN_CALLS):
        graph = inline_calls(graph, also)
    return _in_bodies(graph, lambda body: inline_everywhere(body, also), is_open, {})
