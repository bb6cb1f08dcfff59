"""From a jaxpr to a graph."""

from collections.abc import Mapping
from typing import Any

from jax.extend import core as jex

from graphlab.graph import calls, compat, ops, scopes
from graphlab.graph.editing import sink_constants
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.source import called_from, frames, locate
from graphlab.graph.values import Value, capture

MAX_DEPTH = 100
MAX_NODES = 2_000_000

Fusions = Mapping[str, tuple[str, Mapping[str, Any]]]
"""The kind and attributes of the `jit` names that stand for fused ops."""


class TooLarge(ValueError):
    """A program has more equations, or nests them deeper, than graphlab takes."""


def as_graph(program: object, caller: str) -> Graph:
    """A graph for a jaxpr or a graph, and an error that shows the fix for anything else."""
    if isinstance(program, Graph):
        return program
    if compat.is_jaxpr(program):
        return from_jaxpr(program)
    fix = ""
    if callable(program):
        fix = " Trace it first, with jax.make_jaxpr(fn)(*args), or use graphlab.optimize(fn)."
    raise TypeError(f"{caller} takes a jaxpr or a Graph, not a {type(program).__name__}.{fix}")


def from_jaxpr(jaxpr: compat.Jaxpr, fusions: Fusions | None = None, caller: Any = None) -> Graph:
    if not compat.is_jaxpr(jaxpr):
        return as_graph(jaxpr, "Graph.from_jaxpr")
    if len(jaxpr.constvars) != len(getattr(jaxpr, "consts", ())):
        raise TypeError(
            "This jaxpr lacks the values of its constants. Pass what jax.make_jaxpr returned, "
            "not its .jaxpr."
        )
    graph = _Importer(fusions or {}).graph(jaxpr, caller, depth=0)
    if graph.size > MAX_NODES:
        raise TooLarge(
            f"The program has {graph.size:,} equations once its calls are expanded; graphlab "
            f"takes up to {MAX_NODES:,}. Write repeated work as a lax.scan, or optimise a part."
        )
    return _with_whole_paths(graph, scopes.TOP, {})


def _with_whole_paths(graph: Graph, outer: scopes.NameStack, done: dict[Any, Graph]) -> Graph:
    """`graph` at the name stack `outer`. A body stays shared among calls in the same scope."""
    if (graph, outer) not in done:
        changed = {}
        for node in graph.nodes if outer else graph.nested:
            own = node.source_info.name_stack
            bodies = tuple([_with_whole_paths(body, outer + own, done) for body in node.bodies])
            if outer or bodies != node.bodies:
                changed[node] = node.replace(outer=outer, bodies=bodies)
        nodes = tuple([changed.get(node, node) for node in graph.nodes]) if changed else ()
        done[graph, outer] = graph.replace(nodes=nodes) if changed else graph
    return done[graph, outer]


class _Importer:
    def __init__(self, fusions: Fusions) -> None:
        self.fusions = fusions
        self.bodies: dict[Any, Graph] = {}
        self.constants: dict[Any, Value] = {}
        self.library_scopes = scopes.LibraryScopes()

    def graph(self, jaxpr: Any, caller: Any, depth: int) -> Graph:
        """JAX caches a body with no record of who called it, so `caller` lends it a traceback."""
        if depth > MAX_DEPTH:
            raise TooLarge(
                f"The program nests calls, loops and branches more than {MAX_DEPTH} deep, which "
                "is graphlab's limit. Remove inner jax.jit wrappers, or optimise a part."
            )
        closed = compat.close(jaxpr)
        jaxpr = closed.jaxpr
        values: dict[Any, Value] = {var: Value(var.aval) for var in jaxpr.invars}
        inputs = tuple(values.values())
        for var, data in zip(jaxpr.constvars, closed.consts, strict=True):
            values[var] = self.constants.setdefault((id(data), var.aval), capture(var.aval, data))

        def read(atoms: Any) -> tuple[Value, ...]:
            literal = jex.Literal
            return tuple(
                [capture(a.aval, a.val) if isinstance(a, literal) else values[a] for a in atoms]
            )

        nodes = []
        for eqn in jaxpr.eqns:
            info = eqn.source_info
            if info.name_stack:
                info = self.library_scopes.mended(info)
            if caller is not None:
                info = info.replace(traceback=called_from(info.traceback, caller))
            outputs = tuple([Value(var.aval) for var in eqn.outvars])
            nodes.append(self.node(eqn, read(eqn.invars), outputs, info, depth))
            values.update(zip(eqn.outvars, outputs, strict=True))
        return Graph(inputs, tuple(nodes), read(jaxpr.outvars), jaxpr.debug_info, jaxpr.is_high)

    def node(
        self, eqn: Any, inputs: tuple[Value, ...], outputs: tuple[Value, ...], info: Any, depth: int
    ) -> Node:
        primitive, op = eqn.primitive, eqn.primitive.name
        if ops.KNOWN.get(op, primitive) is not primitive:
            op = f"user.{op}"
        effects = compat.positional_effects(eqn) if eqn.effects else frozenset()
        if op not in calls.BODY_PARAMS:
            return Node(op, primitive, eqn.params, inputs, outputs, info, eqn.ctx, (), effects)
        params, jaxprs = calls.split_bodies(op, eqn.params)
        bodies, line = [], (*frames(info.traceback)[:1], locate(info.traceback))
        for jaxpr in jaxprs:
            if (jaxpr, line) not in self.bodies:
                self.bodies[jaxpr, line] = self.graph(jaxpr, info.traceback, depth + 1)
            bodies.append(self.bodies[jaxpr, line])
        if op == "scan":
            params = compat.read_scan_params(params)
        node = Node(op, primitive, params, inputs, outputs, info, eqn.ctx, tuple(bodies), effects)
        if op == "jit" and params["name"] in self.fusions:
            kind, attributes = self.fusions[params["name"]]
            return node.replace(op=kind, params=attributes, fused=True)
        if op == "jit" and params["name"] == ops.FUSED_PREFIX + ops.KERNEL:
            # This name claims nothing about the body. It only asks for it to be compiled as one.
            return node.replace(op=ops.KERNEL, params={}, fused=True)
        return sink_constants(node)
