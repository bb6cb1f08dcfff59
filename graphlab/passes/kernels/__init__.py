"""Choosing the parts of a program that graphlab compiles itself."""

from graphlab.passes.kernels.choice import compile_kernels
from graphlab.passes.kernels.marked import cpu_last
from graphlab.passes.kernels.opening import open_primitives

__all__ = ["compile_kernels", "cpu_last", "open_primitives"]
