"""Choosing the parts of a program that graphlab compiles itself."""

from graphlab.passes.kernels.choice import cpu_kernels
from graphlab.passes.kernels.opening import open_primitives

__all__ = ["cpu_kernels", "open_primitives"]
