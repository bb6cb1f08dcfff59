"""Choosing the parts of a program that graphlab compiles itself."""

from graphlab.passes.kernels.choice import compile_kernels
from graphlab.passes.kernels.marked import schedule_marked_kernels
from graphlab.passes.kernels.opening import open_primitives

__all__ = ["compile_kernels", "open_primitives", "schedule_marked_kernels"]
