"""How XLA's CPU backend runs a reduction. What differs between JAX versions is in `graph.compat`.

It hands a float reduction, and the elementwise work before it, to a library that is slow on short
axes and that forces shared operands into memory.
"""

SMALLEST_LIBRARY_CALL = 4096
"""Elements. XLA keeps smaller reductions and products for its own loops."""

FLOAT_LANES = 8
"""The float32 elements in one of its vectors, which run along an array's last axis."""
