"""The built-in passes. Each is a pure function from `Graph` to `Graph`, or a pipeline of them."""

from graphlab.passes.algebra import linear_algebra
from graphlab.passes.buffers import memory
from graphlab.passes.common import cse
from graphlab.passes.control import hoist_invariants, loops, roll_long_loops, roll_loops
from graphlab.passes.cpu.attention import cpu_attention
from graphlab.passes.cpu.loops import cpu_loops
from graphlab.passes.cpu.products import cpu_products
from graphlab.passes.cpu.sharing import store_shared
from graphlab.passes.cpu.small import cpu_small
from graphlab.passes.cpu.windows import cpu_windows
from graphlab.passes.dead_code import dce
from graphlab.passes.finite import assume_finite
from graphlab.passes.folding import fold_constants, fold_small_constants
from graphlab.passes.fusions import fuse
from graphlab.passes.gpu.attention import cudnn_attention
from graphlab.passes.gpu.loops import gpu_loops
from graphlab.passes.gpu.products import gpu_products
from graphlab.passes.inlining import inline, unfuse
from graphlab.passes.kernels import compile_kernels, open_primitives, schedule_marked_kernels
from graphlab.passes.layouts import layout
from graphlab.passes.miscompiles import avoid_miscompiles
from graphlab.passes.precision import lower_precision
from graphlab.passes.tidying import normalise, simplify

__all__ = [
    "assume_finite",
    "avoid_miscompiles",
    "compile_kernels",
    "cpu_attention",
    "cpu_loops",
    "cpu_products",
    "cpu_small",
    "cpu_windows",
    "cse",
    "cudnn_attention",
    "dce",
    "fold_constants",
    "fold_small_constants",
    "fuse",
    "gpu_loops",
    "gpu_products",
    "hoist_invariants",
    "inline",
    "layout",
    "linear_algebra",
    "loops",
    "lower_precision",
    "memory",
    "normalise",
    "open_primitives",
    "roll_long_loops",
    "roll_loops",
    "schedule_marked_kernels",
    "simplify",
    "store_shared",
    "unfuse",
]
