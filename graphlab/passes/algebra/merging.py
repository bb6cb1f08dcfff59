"""Products that share an operand, merged where that pays on any device."""

from graphlab.graph import Graph, recursive
from graphlab.transforms.merging import merged

_FEW_ROWS = range(2, 65)
"""With more rows, cutting the result up costs what the merge saves. One row streams its weights
either way."""


@recursive
def merge_products(graph: Graph) -> Graph:
    """x a, x b = split(x [a b]), for constant a and b and an x of few rows. Floats may move.

    >>> a, b = np.ones((2, 8, 8), np.float32)
    >>> jaxpr = jax.make_jaxpr(lambda x: (x @ a, x @ b))(jnp.ones((4, 8)))
    >>> [node.op for node in merge_products(Graph.from_jaxpr(jaxpr)).nodes]
    ['concatenate', 'dot_general', 'split']
    """
    return merged(graph, lambda rows: rows in _FEW_ROWS)
