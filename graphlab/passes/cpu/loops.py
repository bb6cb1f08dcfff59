"""The forms of loops that are fastest on a CPU."""

from graphlab.graph import Graph, current_target, ops, recursive
from graphlab.passes.control import hoist_invariants
from graphlab.passes.control.loop import DEAR, SCAN, Loop
from graphlab.passes.control.unrolling import UNROLLED_BY, not_yet_unrolled
from graphlab.passes.control.weights import merging, rearrange_weights
from graphlab.passes.cpu.carry_layout import carry_transposed, long_axis_last
from graphlab.passes.cpu.gates import store_gates
from graphlab.passes.cpu.loop_products import rows_times_weights
from graphlab.passes.tidying import normalise
from graphlab.pipeline import stages
from graphlab.rewriting import NO_MATCH, Decline, alternatives, rewrite

_CACHED_BYTES = 2**19
_FEW_NODES = 32


@recursive
def turn_loop_products(graph: Graph) -> Graph:
    """In a long loop, a product with weights is `rows @ weights`. Floats may move by rounding."""
    on_cpu = current_target().platform == "cpu"
    return rearrange_weights(graph, rows_times_weights) if on_cpu else graph


@recursive
def join_loop_weights(graph: Graph) -> Graph:
    """Before a long loop, join the weights of products that share an operand. Floats may move."""
    on_cpu = current_target().platform == "cpu"
    return rearrange_weights(graph, merging(lambda rows: 1 < rows <= 128)) if on_cpu else graph


@alternatives(SCAN, UNROLLED_BY, where=not_yet_unrolled, platform="cpu")
def fuse_steps(loop: Loop) -> str | Decline:
    """Elementwise steps over arrays too large for the cache run four to a pass. Exact."""
    pointwise = (ops.ELEMENTWISE - DEAR) | {"broadcast_in_dim"}
    if loop.stacked or not loop.body.ops <= pointwise or loop.body.size > _FEW_NODES:
        return NO_MATCH
    if sum(value.nbytes for value in loop.carried) < _CACHED_BYTES:
        return Decline("its state stays in the cache, where one step at a time is faster")
    return "4"


cpu_loops = stages(
    [
        rewrite([carry_transposed, long_axis_last], name="carry_layout"),
        normalise,
        hoist_invariants,
        turn_loop_products,
        join_loop_weights,
        store_gates,
        rewrite([fuse_steps], name="unroll_steps"),
    ],
    name="cpu_loops",
)
"""Lay out a loop's state and weights for a CPU, and unroll it where that saves memory traffic."""
