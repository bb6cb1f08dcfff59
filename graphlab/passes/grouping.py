"""Opening fused ops so that other passes can work on their parts, and naming them again."""

import itertools

from graphlab.graph import Builder, Graph, Node, current_target, flops, fuse_nodes, ops, recursive
from graphlab.graph.nesting import inline_everywhere
from graphlab.graph.node import Group
from graphlab.kernels import runs_kernels


def unfuse(graph: Graph) -> Graph:
    """Replace each fused op by its body. The nodes, and what replaces them, remember the op.

    A kernel stays closed, if the target can run one.
    """
    stays = ops.KERNEL if runs_kernels(current_target()) else None
    while True:
        opened = inline_everywhere(graph, lambda node: node.fused and node.op != stays)
        if opened.same_as(graph):
            return graph
        graph = opened


@recursive
def regroup(graph: Graph) -> Graph:
    """Gather the nodes that came from each fused op into one op of that kind again."""
    runs = [(group, list(run)) for group, run in itertools.groupby(graph.nodes, lambda n: n.group)]
    if all(group is None for group, _ in runs):
        return graph
    # Later passes may have moved some nodes away; the name goes to the run with the most work.
    main: dict[Group, list[Node]] = {}
    for group, run in runs:
        if group and (group not in main or _work(run) > _work(main[group])):
            main[group] = run
    builder = Builder(graph)
    for group, run in runs:
        inside = set(run)
        outputs = [
            value
            for node in run
            for value in node.outputs
            if graph.returns(value) or not inside.issuperset(graph.users(value))
        ]
        plain = [node.replace(group=None) if node.group else node for node in run]
        if group and main[group] is run and outputs and not any(n.has_effects for n in run):
            node = builder.keep(fuse_nodes(group.kind, plain, outputs))
            builder.replace(outputs, node.outputs, node)
        else:
            for node in plain:
                builder.keep(node)
    return builder.finish()


def _work(nodes: list[Node]) -> int:
    if any(value.is_symbolic for node in nodes for value in (*node.inputs, *node.outputs)):
        return len(nodes)
    return sum(map(flops, nodes))
