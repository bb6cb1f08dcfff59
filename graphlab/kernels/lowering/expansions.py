"""Primitives that JAX defines in terms of others, and that a kernel holds in the same way."""

import functools
import weakref

from graphlab.graph import Graph, Node, compat, trace
from graphlab.kernels.lowering.table import Lowering, can_lower, lowers
from graphlab.kernels.lowering.tensors import Tensor

_graphs: weakref.WeakKeyDictionary[Node, Graph | None] = weakref.WeakKeyDictionary()


def _expansion(node: Node) -> Graph | None:
    if node not in _graphs:
        code = compat.lowered_as(node.primitive, node.params, "cpu")
        if node.op == "random_gamma":
            code = functools.partial(compat.gamma_sampler, log_space=node.params["log_space"])
        _graphs[node] = trace(code, [value.aval for value in node.inputs], node) if code else None
    return _graphs[node]


def _expands(node: Node) -> bool:
    graph = _expansion(node)
    return graph is not None and all(map(can_lower, graph.nodes))


@lowers(
    "random_gamma igamma igammac igamma_grad_a regularized_incomplete_beta bessel_i0e bessel_i1e "
    "lu_pivots_to_permutation qr",
    when=_expands,
)
def _expanded(writer: Lowering, node: Node, *operands: Tensor) -> list[Tensor]:
    graph = _expansion(node)
    assert graph
    return writer.graph(graph, operands)
