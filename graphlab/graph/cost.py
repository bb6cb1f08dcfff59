"""Arithmetic cost, estimated from shapes."""

import math
import warnings
from collections.abc import Callable

from graphlab.graph import calls, ops
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.opaque import OpaqueWarning, describe_opaque, flops_by_xla, least_flops

_CUBIC = frozenset({"cholesky", "lu", "qr", "geqrf", "eig", "eigh", "svd", "triangular_solve"})


def flops(item: Node | Graph) -> int:
    """Operations in one run: a scan counts every trip, a `while` one, a branch its costliest side.

    For a graph with nodes that graphlab cannot see into, the count is a lower bound, with XLA's
    figure for those where it has one, and comes with an `OpaqueWarning`.

    >>> a = jnp.ones((8, 8))
    >>> flops(Graph.from_jaxpr(jax.make_jaxpr(lambda x: lax.map(lambda r: r @ a, x))(a)))
    1024
    """
    if isinstance(item, Node):
        return _count(item, least_flops)
    if item.opaque:
        message = f"{describe_opaque(item.opaque)} The count of FLOPs is a lower bound."
        warnings.warn(message, OpaqueWarning, stacklevel=2)
    return sum(_count(node, lambda n: flops_by_xla(n) or least_flops(n)) for node in item.nodes)


def _count(node: Node, opaque: Callable[[Node], int]) -> int:
    params = node.params
    if node.is_opaque:
        return opaque(node)
    if node.bodies:
        bodies = [calls.solving_body(node)] if node.op == "custom_linear_solve" else node.bodies
        inside = [sum(_count(inner, opaque) for inner in body.nodes) for body in bodies]
        trips: int = params["length"] if node.op == "scan" else 1
        return max(inside) if node.op == "cond" else trips * sum(inside)
    results = sum(value.size for value in node.outputs)
    if node.op == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        return 2 * results * math.prod(node.inputs[0].shape[axis] for axis in contracted)
    if node.op == "wide_einsum":  # At least: the order of its products is chosen at lowering.
        return 2 * sum(value.size for value in node.inputs)
    if node.op == "conv_general_dilated":
        kernel, spec = node.inputs[1].shape, params["dimension_numbers"].rhs_spec
        return 2 * results * math.prod(kernel[axis] for axis in spec[1:])
    if "window_dimensions" in params:
        windows = node.inputs[0].size if node.op == "select_and_scatter_add" else results
        return int(windows * math.prod(params["window_dimensions"]))
    if node.op in _CUBIC:
        return results * node.inputs[0].shape[-1]
    if node.op.startswith(("reduce", "arg", "cum", "sort", "top_k", "fft")):
        return node.inputs[0].size
    return results if node.op in ops.ELEMENTWISE else 0
