"""From a graph to a program of loop nests. Importing a module of rules fills the table."""

from graphlab.kernels.lowering import (  # noqa: F401
    control,
    elementwise,
    expansions,
    fourier,
    indexing,
    linear_algebra,
    products,
    random,
    reductions,
    reflections,
    sorting,
    sparse,
    views,
    windows,
)
from graphlab.kernels.lowering.graphs import Lowered, lower
from graphlab.kernels.lowering.table import can_lower

__all__ = ["Lowered", "can_lower", "lower"]
