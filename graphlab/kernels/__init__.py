"""The kernel compiler: a graph becomes loop nests, which are scheduled and then emitted for LLVM.

`lowering` turns primitives into the nests of `ir`, with the formulas of `functions`. `scheduling`
chooses layouts, vectors and tiles, and `emitting` writes the code and hands it to XLA.
"""

from graphlab.kernels.lowering import can_lower
from graphlab.kernels.marking import can_compile, kernel, plan, runs_kernels

__all__ = ["can_compile", "can_lower", "kernel", "plan", "runs_kernels"]
