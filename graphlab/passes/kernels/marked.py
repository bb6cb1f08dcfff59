"""The kernels that the user has asked for."""

from graphlab import kernels
from graphlab.graph import Graph, Node, current_target, ops, recursive


@recursive
def schedule_marked_kernels(graph: Graph) -> Graph:
    """Schedule each function that `graphlab.kernel` marks, so that the run can show it. Exact."""
    machine = ops.KERNEL in graph.ops and kernels.runs_kernels(current_target())

    def planned(node: Node) -> Node:
        if (
            machine
            and node.op == ops.KERNEL
            and not node.params
            and kernels.can_compile(node.bodies[0])
        ):
            return node.replace(params={ops.KERNEL: kernels.plan(node.bodies[0], machine)})
        return node

    return graph.replace(nodes=tuple(map(planned, graph.nodes))) if machine else graph
