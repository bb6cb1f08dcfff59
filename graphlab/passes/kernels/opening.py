"""Opening what only differentiation and batching needed to be closed."""

from collections.abc import Sequence

from graphlab.graph import (
    Builder,
    Graph,
    Hit,
    Node,
    Value,
    compat,
    current_target,
    everywhere,
    ops,
    trace,
)
from graphlab.graph.nesting import inline_everywhere
from graphlab.graph.source import JAX_FOLDER
from graphlab.kernels.lowering.control import solver_of


def _is_jaxs_own(call: Node) -> bool:
    return JAX_FOLDER in call.params["jvp_jaxpr_fun"].debug_info.func_src_info


def _without_accuracy(node: Node) -> Node:
    """JAX's special functions ask for an accuracy that changes nothing on a CPU.

    It would keep them out of kernels.
    """
    ignored = node.op in ("exp", "expm1", "log", "log1p") and node.params.get("accuracy")
    return node.replace(params={**node.params, "accuracy": None}) if ignored else node


def _contents(node: Node) -> tuple[Graph, Sequence[Value]] | None:
    """The graph that runs in place of a node, and its operands."""
    if node.op == "custom_linear_solve":
        return solver_of(node, node.inputs)
    if node.op == "custom_jvp_call" and _is_jaxs_own(node):
        body = node.bodies[0]
        nodes = tuple(map(_without_accuracy, body.nodes))
        return None if nodes == body.nodes else (body.replace(nodes=nodes), node.inputs)
    if node.op in ("custom_vjp_call", "custom_vmap_call"):
        return node.bodies[0], node.inputs
    if (
        node.op in ops.PURE
        or node.bodies
        or node.has_effects
        or not all(v.is_array and not v.placement for v in (*node.inputs, *node.outputs))
    ):
        return None
    if code := compat.lowered_as(node.primitive, node.params, "cpu"):
        return trace(code, [value.aval for value in node.inputs], node), node.inputs
    return None


def _open_once(graph: Graph) -> Graph:
    builder = Builder(graph)
    for node in graph.nodes:
        contents = None if node.fused else _contents(node)
        types = contents and [(v.shape, v.dtype) for v in contents[0].outputs]
        if not contents or types != [(v.shape, v.dtype) for v in node.outputs]:
            builder.keep(node)
            continue
        start = len(builder.nodes)
        body = open_primitives(contents[0])
        builder.replace(node.outputs, builder.splice(body, contents[1], node), node)
        builder.notes.append(Hit("open_primitives", node, (node,), tuple(builder.nodes[start:])))
    return builder.finish()


def open_primitives(graph: Graph) -> Graph:
    """When a program is lowered for a CPU, replace a primitive by the JAX code of its lowering.

    That opens linear solves, sparse products and the primitives of Equinox and Lineax. Exact.
    """
    target = current_target()
    if not target.final or target.platform != "cpu" or target.sharded:
        return graph
    return everywhere(_open_once, inline_everywhere(graph))
