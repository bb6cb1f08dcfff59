"""Arithmetic cost, estimated from shapes."""

import math

from graphlab.graph import calls, ops
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node

_CUBIC = frozenset({"cholesky", "lu", "qr", "geqrf", "eig", "eigh", "svd", "triangular_solve"})


def flops(item: Node | Graph) -> int:
    """Operations in one run: a scan counts every trip, a `while` one, a branch its dearest side.

    >>> a = jnp.ones((8, 8))
    >>> flops(Graph.from_jaxpr(jax.make_jaxpr(lambda x: lax.map(lambda r: r @ a, x))(a)))
    1024
    """
    if isinstance(item, Graph):
        return sum(map(flops, item.nodes))
    node, params = item, item.params
    if node.op == "custom_linear_solve":
        return flops(calls.solving_body(node))
    if node.bodies:
        inside = [flops(body) for body in node.bodies]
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
