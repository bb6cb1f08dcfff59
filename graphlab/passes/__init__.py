"""The built-in passes. Each is a pure function from `Graph` to `Graph`, or a pipeline of them."""

from graphlab.passes.algebra import linear_algebra
from graphlab.passes.buffers import memory
from graphlab.passes.control.hoisting import hoist_invariants
from graphlab.passes.cpu.products import cpu_products
from graphlab.passes.cpu.sharing import store_shared
from graphlab.passes.cpu.windows import cpu_windows
from graphlab.passes.exact import normalise, simplify
from graphlab.passes.exact.cse import cse
from graphlab.passes.exact.dead_code import dce
from graphlab.passes.exact.inlining import inline, unfuse
from graphlab.passes.gpu.products import gpu_products
from graphlab.passes.kernels import compile_kernels, open_primitives, schedule_marked_kernels
from graphlab.passes.layouts import layout
from graphlab.passes.miscompiles import avoid_miscompiles
from graphlab.passes.pipelines import (
    assume_finite,
    cpu_attention,
    cpu_loops,
    cpu_vectorize,
    cudnn_attention,
    fuse,
    gpu_loops,
    loops,
    roll_long_loops,
    roll_loops,
)
from graphlab.passes.precision import lower_precision
from graphlab.transforms.folding import fold_constants, fold_small_constants

__all__ = [
    "assume_finite",
    "avoid_miscompiles",
    "compile_kernels",
    "cpu_attention",
    "cpu_loops",
    "cpu_products",
    "cpu_vectorize",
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
