"""Calls and decided branches, replaced by their bodies."""

from graphlab.graph import Builder, Const, Graph, Hit, Node, everywhere, ops
from graphlab.graph.nesting import inline_everywhere


def inline(graph: Graph) -> Graph:
    """Replace each plain call, and each branch whose index is known, by its body. Exact.

    Fused ops, custom derivatives, checkpoints and calls with shardings or layouts stay.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(jax.jit(jnp.sin))(1.0))
    >>> [node.op for node in passes.inline(graph).walk()]
    ['sin']
    """
    return everywhere(_take_known_branches, inline_everywhere(graph))


def unfuse(graph: Graph) -> Graph:
    """Replace each fused op, other than a kernel, by its body. Exact.

    >>> fused = passes.fuse(Graph.from_jaxpr(jax.make_jaxpr(jax.nn.silu)(1.0)))
    >>> [node.op for node in passes.unfuse(fused).nodes]
    ['logistic', 'mul']
    """
    while True:
        opened = inline_everywhere(graph, lambda node: node.fused and node.op != ops.KERNEL)
        if opened.same_as(graph):
            return graph
        graph = opened


def _known_branch(node: Node, index: object) -> Graph | None:
    if isinstance(index, Const) and node.params.get("branches_platforms") is None:
        return node.bodies[min(max(int(index.numpy()), 0), len(node.bodies) - 1)]
    return None


def _take_known_branches(graph: Graph) -> Graph:
    if "cond" not in graph.ops:
        return graph
    builder = Builder(graph)
    for node in graph.nodes:
        branch = _known_branch(node, builder.read(node.inputs[0])) if node.op == "cond" else None
        if branch is None:
            builder.keep(node)
            continue
        start = len(builder.nodes)
        builder.replace(node.outputs, builder.splice(branch, node.inputs[1:], node), node)
        builder.notes.append(Hit("known_branch", node, (node,), tuple(builder.nodes[start:])))
    return builder.finish()
