"""What XLA's CPU backend would make of a graph, in seconds, from the same facts as a kernel's cost.

XLA fuses elementwise work into its reader, vectorises along the last axis, and stores the rest.
It shares a large fusion or product among threads, and runs the other ops on one.
"""

import math

from graphlab.analysis.bodies import ASSUMED_TRIPS, running_bodies, trips_of
from graphlab.analysis.liveness import lifetimes
from graphlab.graph import Graph, Node, compat, flops, ops
from graphlab.targets import Machine

_DISPATCH = 1e-7
"""Seconds to start one of the kernels in a program."""
_LIBRARY_CALL = 1e-6
_LAPACK = "cholesky", "lu", "triangular_solve", "qr", "geqrf", "ormqr", "householder_product"
_WORTH_THREADS = 1e-4
_RUN_BY_THE_CALLER = 1000
_TRANSCENDENTAL = frozenset("exp expm1 log log1p logistic tanh sin cos erf sqrt rsqrt pow".split())
_SMALL_LOOP = 2**10


# Cycles for a vector, and then for each element of the ops that XLA does not vectorise well.
_VECTOR = {
    **dict.fromkeys(("div", "sqrt", "rsqrt"), 4),
    **dict.fromkeys(("exp", "exp2", "tanh", "erf", "logistic", "log", "expm1"), 12),
    **dict.fromkeys(("log1p", "erfc", "erf_inv", "sinh", "cosh"), 40),
    **dict.fromkeys(("lgamma", "digamma", "asinh", "acosh", "atanh"), 120),
    **dict.fromkeys(("sin", "cos"), 20 if compat.XLA_VECTORISES_SINES else 160),
}
_ELEMENT = {
    **dict.fromkeys(("pow", "tan", "atan", "atan2", "asin", "acos", "cbrt", "rem"), 20),
    **dict.fromkeys(("random_bits", "random_split", "random_fold_in", "threefry2x32"), 15),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "argmax", "argmin", "top_k"), 10),
    **dict.fromkeys(("concatenate", "stack", "pad", "dynamic_update_slice"), 0.7),
    "transpose": 3,
    **dict.fromkeys(("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta"), 3000),
    **dict.fromkeys(("cumlogsumexp", "bessel_i0e", "bessel_i1e", "sinpi", "cospi"), 20),
    "random_gamma": 2000 * ASSUMED_TRIPS,  # The kernel's nested loops are overestimated as much.
    "gather": 1.5,
}


def _lanes(node: Node, machine: Machine) -> float:
    """A short last axis leaves lanes empty, unless no operand is broadcast along the others."""
    result = node.outputs[0]
    lanes = machine.vector_bytes / max(4, *(v.dtype.itemsize for v in (*node.inputs, result)))
    flat = all(value.shape in ((), result.shape) for value in node.inputs)
    return (
        min(lanes, result.size or 1) if flat or not result.shape or result.shape[-1] >= lanes else 1
    )


def _product_cycles(node: Node, machine: Machine) -> float:
    """The library is near the machine's peak only on large, plain, real matrices."""
    operands = sum(value.size for value in node.inputs)
    width = node.output.dtype.itemsize if node.output.dtype.kind in "fc" else 8
    at_peak = (
        flops(node) * width / machine.vector_bytes / 4 * (4 if node.output.dtype.kind == "c" else 1)
    )
    if node.op == "dot_general":
        matrices = math.prod(
            node.inputs[0].shape[dim] for dim in node.params["dimension_numbers"][1][0]
        )
        return 1.35 * at_peak + 0.3 * (operands + node.output.size) + 100 * (matrices - 1)
    grouped = node.params["feature_group_count"] * node.params["batch_group_count"] > 1
    return (30 if grouped else 2) * at_peak + operands + node.output.size


def _cycles(node: Node, machine: Machine) -> float:
    op, size = node.op, max((value.size for value in node.outputs), default=0)
    if op in ("dot_general", "conv_general_dilated"):
        return _product_cycles(node, machine)
    if op in ("sort", "fft"):
        length = (
            node.inputs[0].shape[node.params["dimension"]]
            if op == "sort"
            else math.prod(node.params["fft_lengths"])
        )
        return size * math.log2(length + 1) * (40 if op == "sort" else 2.5)
    if op in _LAPACK:
        return size * node.inputs[0].shape[-1] / 2 + 800 * math.prod(node.inputs[0].shape[:-2])
    if op == "bcsr_dot_general":
        return 20 * node.inputs[0].size * math.sqrt(math.prod(node.output.shape[1:]))
    if op.startswith("scatter"):
        return 10 * node.inputs[1].size + node.inputs[2].size + size / 4
    if "window_dimensions" in node.params:
        return 3 * flops(node) + size
    if op in ops.REDUCTIONS:
        along_rows = node.inputs[0].ndim - 1 in node.params["axes"]
        return flops(node) * (0.5 if along_rows else 2) + 4 * size
    if op in _ELEMENT:
        changed = (
            node.inputs[1]
            if op == "dynamic_update_slice"
            else node.inputs[0]
            if op.startswith("arg")
            else None
        )
        return _ELEMENT[op] * (changed.size if changed else size)
    return size * _VECTOR.get(op, 0.5) / _lanes(node, machine) if op in ops.ELEMENTWISE else 0


def is_fusible(node: Node) -> bool:
    """Whether a node has operands and a result of one size, as those that XLA fuses do."""
    sizes = {
        value.size
        for value in (*node.inputs, *node.outputs)
        if value.is_array and not value.is_symbolic
    }
    return (
        node.is_pure
        and not node.bodies
        and len(sizes - {1}) == 1
        and node.op not in (*_LAPACK, "sort", "fft", "dot_general")
    )


def _is_one_kernel(node: Node) -> bool:
    small = all(
        v.nbytes <= _SMALL_LOOP for body in node.bodies for n in body.walk() for v in n.outputs
    )
    return compat.XLA_COMPILES_SMALL_LOOPS and node.op in ("scan", "while") and small


def work_seconds(node: Node, machine: Machine) -> float:
    """The time of a node's own arithmetic on one core, with its bodies but no memory traffic."""
    if not node.bodies:
        return _cycles(node, machine) * machine.cycle_seconds
    inside = [sum(work_seconds(n, machine) for n in body.nodes) for body in running_bodies(node)]
    return max(inside) if node.op == "cond" else trips_of(node) * sum(inside)


def launch_seconds(graph: Graph, machine: Machine) -> float:
    """XLA hands a whole program to another thread, unless it sees next to no arithmetic in it."""
    counted = (node for node in graph.nodes if node.op not in _TRANSCENDENTAL)
    return machine.wake_seconds * (sum(map(flops, counted)) >= _RUN_BY_THE_CALLER)


def xla_seconds(graph: Graph, machine: Machine, dispatch: float = _DISPATCH) -> float:
    """The time of one run. `dispatch` is what it costs to start each of XLA's kernels."""
    stored, total = lifetimes(graph), 0.0
    fused = 0.0  # Work that will be done in the next kernel that stores a result.
    for node in graph.nodes:
        if node.bodies:
            each = dispatch / 20 if dispatch == _DISPATCH and _is_one_kernel(node) else dispatch
            inside = [xla_seconds(body, machine, each) for body in running_bodies(node)]
            trips = trips_of(node)
            total += (
                max(inside) if node.op == "cond" else trips * (sum(inside) + each * (trips > 1))
            )
            continue
        fused += work_seconds(node, machine)
        if any(value in stored for value in node.outputs) and node.op not in ("reshape", "squeeze"):
            written = node.inputs[1:2] if node.op == "dynamic_update_slice" else node.outputs
            moved = 2 * sum(value.nbytes for value in written)
            fused += moved * machine.seconds_per_byte(2 * moved)
            serial = node.op in ("sort", "fft", *_LAPACK) or node.op.startswith(("scatter", "bcsr"))
            threads = (
                1
                if serial or fused < _WORTH_THREADS
                else min(machine.cores, 2 * fused / _WORTH_THREADS)
            )
            library = node.op in ("conv_general_dilated", "fft", *_LAPACK)
            total, fused = total + fused / threads + (_LIBRARY_CALL if library else dispatch), 0.0
    return total + fused
