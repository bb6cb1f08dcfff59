"""Passes that choose how arrays are laid out between the ops that compute them.

A region of the graph changes only if it then moves fewer bytes. Values are exact, except that
sums of 32 bits or more may be taken in another order.
"""

from graphlab.graph import Graph, current_target, recursive
from graphlab.passes.layouts.channels import ChannelsLast
from graphlab.passes.layouts.orders import AxisOrders
from graphlab.passes.layouts.regions import lay_out
from graphlab.passes.layouts.shapes import Shapes
from graphlab.pipeline import stages


@recursive
def transpose(graph: Graph) -> Graph:
    """Sink transposes until they cancel, shrink, or become part of a product.

    >>> jaxpr = jax.make_jaxpr(lambda x, y: (jnp.sin(x.T) + y.T).T)(*jnp.ones((2, 3, 4)))
    >>> [node.op for node in passes.layout(Graph.from_jaxpr(jaxpr)).nodes]
    ['sin', 'add']
    """
    return lay_out(AxisOrders(graph), "transpose") if "transpose" in graph.ops else graph


@recursive
def channels_last(graph: Graph) -> Graph:
    """Run convolutions, and the work between them, with channels last; convert at the edges.

    >>> def net(x, w):
    ...     return lax.conv(jnp.tanh(lax.conv(x, w, (1, 1), "SAME")), w, (1, 1), "SAME")
    >>> jaxpr = jax.make_jaxpr(net)(jnp.ones((2, 8, 5, 5)), jnp.ones((8, 8, 3, 3)))
    >>> [node.output for node in passes.layout(Graph.from_jaxpr(jaxpr)).nodes if node.op == "tanh"]
    [f32[2,5,5,8]]
    """
    if "conv_general_dilated" not in graph.ops:
        return graph
    return lay_out(ChannelsLast(graph), "channels_last")


@recursive
def reshape(graph: Graph) -> Graph:
    """Sink reshapes through elementwise work until they cancel or merge."""
    # Merging a sharded axis with another can make XLA exchange data.
    if "reshape" not in graph.ops or current_target().sharded:
        return graph
    return lay_out(Shapes(graph), "reshape")


layout = stages([channels_last, transpose, reshape], name="layout")
