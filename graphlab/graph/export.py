"""From a graph back to a jaxpr."""

import weakref
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core as jex

from graphlab.graph import calls, compat, ops, scopes
from graphlab.graph.checking import check_structure
from graphlab.graph.editing import in_scope
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.values import Captured, Const, Value

# A body that several nodes share stays one jaxpr, which JAX then lowers once.
_jaxprs: weakref.WeakKeyDictionary[Graph, compat.Jaxpr] = weakref.WeakKeyDictionary()


def to_jaxpr(graph: Graph) -> compat.Jaxpr:
    if graph not in _jaxprs:
        try:
            _jaxprs[graph] = _jaxpr(graph)
        except KeyError:
            check_structure(graph, set())  # It names the value that is out of reach.
            raise
    return _jaxprs[graph]


def bind(node: Node, operands: Sequence[Any]) -> Any:
    """Apply a node's operation: one array back, or a list if the node has several results."""
    params, given = _equation(node)
    if node.bodies:
        supplied = iter(operands)
        own = set(node.inputs)
        hoisted = {v: v.data for v in given if isinstance(v, Captured) and v not in own}
        operands = [hoisted[v] if v in hoisted else next(supplied) for v in given]
    with scopes.entered(_stack_for(node), node.source_info.traceback), node.ctx.manager:
        result = node.primitive.bind(*operands, **node.primitive.get_bind_params(params))
    results = list(result) if node.primitive.multiple_results else [result]
    return results[0] if len(results) == 1 else results


def evaluate(graph: Graph, args: Sequence[Any]) -> list[Any]:
    """Apply a graph. In a replacement, nodes from beside the replaced one take its scope."""
    at = scopes.replaced.get()
    if at and graph.nodes and graph.nodes[0].outer == at.outer:
        if at.op not in calls.CONTROL and graph not in at.bodies:
            graph = graph.replace(
                nodes=tuple([in_scope(n, n.outer, scopes.TOP) for n in graph.nodes])
            )
    jaxpr = to_jaxpr(graph)
    return list(jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *args))


def _stack_for(node: Node) -> scopes.NameStack:
    """A node from a body keeps its layer in the code that replaces the loop around it."""
    at = scopes.replaced.get()
    if at and at.op in calls.CONTROL and node.name_stack[: len(at.name_stack)] == at.name_stack:
        return node.name_stack[len(at.name_stack) :]
    return scopes.TOP


def _is_literal(value: Value) -> bool:
    return isinstance(value, Const) and not value.shape and not isinstance(value.data, jax.Array)


def _jaxpr(graph: Graph) -> compat.Jaxpr:
    variables: dict[Value, Any] = {value: jex.Var(value.aval) for value in graph.inputs}
    invars = list(variables.values())
    passed: dict[int, Any] = {}
    consts: dict[Any, Any] = {}

    def read(value: Value) -> Any:
        if not isinstance(value, Captured):
            return variables[value]
        if _is_literal(value):
            return jex.Literal(value.data, value.aval)
        if id(value.data) not in passed:
            var = passed[id(value.data)] = jex.Var(value.aval)
            consts[var] = value.data
        return passed[id(value.data)]

    eqns = []
    for node in graph.nodes:
        params, operands = _equation(node)
        atoms = [read(value) for value in operands]
        results = [jex.Var(value.aval) for value in node.outputs]
        variables.update(zip(node.outputs, results, strict=True))
        effects: Any = node.effects
        if node.bodies:
            avals = [atom.aval for atom in atoms]
            effects = compat.call_effects(node.primitive, avals, params) if node.has_effects else ()
        eqns.append(
            jex.new_jaxpr_eqn(
                atoms, results, node.primitive, params, set(effects), node.source_info, node.ctx
            )
        )
    outvars = [read(value) for value in graph.outputs]
    return compat.make_jaxpr(consts, invars, outvars, eqns, graph.debug_info, graph.is_high)


def _equation(node: Node) -> tuple[dict[str, Any], Sequence[Value]]:
    """The parameters and operands that JAX expects for a node."""
    if not node.bodies:
        return dict(node.params), node.inputs
    op, params, operands = node.primitive.name, dict(node.params), list(node.inputs)
    bodies = [to_jaxpr(body) for body in node.bodies]
    if node.fused:
        params = compat.plain_jit_params(
            ops.FUSED_PREFIX + node.op, len(operands), len(node.outputs)
        )
    elif op in calls.CONTROL and any(body.consts for body in bodies):
        # These bodies may hold no constants of their own, so they get them as operands.
        held = {
            id(data): Captured(var.aval, data)
            for body in bodies
            for var, data in zip(body.jaxpr.constvars, body.consts, strict=True)
        }
        inside = list(held.values())
        bodies = [_take_constants(body, inside) for body in bodies]
        outside = [Captured(jax.typeof(value.data), value.data) for value in inside]
        params, operands = calls.add_leading_operands(node, outside)
    if op == "scan":
        params = compat.write_scan_params(params, len(operands), len(node.outputs))
    return calls.join_bodies(op, params, [compat.body_param(op, b) for b in bodies]), operands


def _take_constants(body: compat.Jaxpr, constants: Sequence[Captured]) -> compat.Jaxpr:
    """`body` taking `constants`, which include all of its own, as its first inputs."""
    jaxpr = body.jaxpr
    own = dict(zip(map(id, body.consts), jaxpr.constvars, strict=True))
    leading = [own.get(id(value.data)) or jex.Var(value.aval) for value in constants]
    return compat.make_jaxpr(
        {}, [*leading, *jaxpr.invars], jaxpr.outvars, jaxpr.eqns, jaxpr.debug_info, jaxpr.is_high
    )
