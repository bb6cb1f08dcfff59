"""Products on a GPU, where every kernel costs a launch."""

from collections.abc import Collection

from graphlab.graph import Graph, Value, current_target, everywhere, recursive
from graphlab.transforms.hoisting import rearrange_weights
from graphlab.transforms.merging import merged


def gpu_products(graph: Graph) -> Graph:
    """x a, x b = split(x [a b]), for constant a and b and an x of any size. Floats may move.

    >>> a, b = np.ones((2, 8, 8), np.float32)
    >>> jaxpr = jax.make_jaxpr(lambda x: (x @ a, x @ b))(jnp.ones((512, 8)))
    >>> dict(graphlab.pipeline([passes.gpu_products]).run(jaxpr, device="gpu").hits)
    {'merge_products': 1}
    """
    if current_target().platform != "gpu":
        return graph
    return everywhere(lambda body: merged(body, lambda rows: True), graph)


@recursive
def merge_loop_products(graph: Graph) -> Graph:
    """Before a long loop, join the weights of products that share an operand. Floats may move."""
    if current_target().platform != "gpu":
        return graph

    def merging(body: Graph, fixed: Collection[Value]) -> Graph:
        return merged(body, lambda rows: True, lambda v: v in fixed or body.is_constant(v))

    return rearrange_weights(graph, merging)
