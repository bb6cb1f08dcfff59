"""The passes that are made of several families. No family imports another; they meet here."""

from collections.abc import Iterable

from graphlab.graph.nesting import is_programs_own, is_users_own
from graphlab.passes import finite
from graphlab.passes.control.batching import defer_products, lift_input_work, vectorize_loop
from graphlab.passes.control.counting import counted_while
from graphlab.passes.control.hoisting import hoist_invariants
from graphlab.passes.control.rolling import roll_long_repeats, roll_repeats
from graphlab.passes.control.rows import repeated_rows
from graphlab.passes.control.unrolling import unroll_launches, unroll_short_loop
from graphlab.passes.cpu import solves
from graphlab.passes.cpu.attention import attention_in_blocks
from graphlab.passes.cpu.attention_gradient import attention_gradient
from graphlab.passes.cpu.random import unrolled_threefry
from graphlab.passes.cpu.softplus import cheap_softplus, softplus_slope
from graphlab.passes.cpu.sorting import integer_sort
from graphlab.passes.cpu.sums import folded_sum, short_sum, thin_product
from graphlab.passes.exact import normalise
from graphlab.passes.exact.dead_code import dce
from graphlab.passes.exact.inlining import inline
from graphlab.passes.fusions import activations, attention, convolution, linear, norms, powers
from graphlab.passes.fusions.quantised import matmul_integer_to_float
from graphlab.passes.fusions.scales import matmul_scale
from graphlab.passes.gpu.attention import through_cudnn
from graphlab.passes.gpu.products import merge_loop_products
from graphlab.passes.layouts import transpose
from graphlab.passes.layouts.carries import long_axis_last
from graphlab.passes.layouts.loop_products import turn_loop_products
from graphlab.passes.layouts.short_axes import short_axes
from graphlab.pipeline import Pipeline, pipeline, stages, through_fusions
from graphlab.rewriting import Rule, rewrite
from graphlab.transforms.attention import gather_attention

loops = pipeline(
    [
        rewrite(
            [counted_while, unroll_short_loop, repeated_rows],
            name="shorten_loops",
            enter=is_programs_own,
        ),
        hoist_invariants,
        rewrite(
            [vectorize_loop, lift_input_work, defer_products],
            name="batch_loops",
            enter=is_programs_own,
        ),
        normalise,
    ],
    name="loops",
)
"""Move work out of loops, and remove the loops that need not be."""

roll_loops = pipeline([inline, dce, roll_repeats], name="roll_loops")
"""Turn repeated blocks (time steps, identical layers, their backward pass) into scans. Exact.

Operands that differ from block to block, such as each layer's weights, are stacked on every call.

>>> def steps(x):
...     for _ in range(100):
...         x = jnp.sin(x)
...     return x
>>> [eqn.primitive.name for eqn in passes.roll_loops(jax.make_jaxpr(steps)(1.0)).eqns]
['sin', 'scan']
"""


roll_long_loops = pipeline([roll_long_repeats], name="roll_long_loops")
"""`roll_loops` for long loops only, and only where the program will run no slower."""


def _fusing(name: str, rules: Iterable[Rule]) -> Pipeline:
    """`rules` to a fixed point."""
    return pipeline([rewrite(rules, name=name, enter=is_users_own)], name=name)


# Small ops come first, since the larger ones are made of them.
fuse = stages(
    [
        normalise,
        _fusing("fuse_powers", powers.RULES),
        _fusing("fuse_formulas", (*activations.RULES, *norms.RULES)),
        _fusing("fuse_integers", [matmul_integer_to_float]),
        *attention.PREPARE,
        _fusing("fuse_attention", attention.RULES),
        _fusing("fuse_convolutions", convolution.RULES),
        _fusing("fuse_scales", [matmul_scale]),
        normalise,
        _fusing("fuse_linear", [linear.matmul_add, linear.linear_relu, linear.linear_activation]),
        transpose,
    ],
    name="fuse",
)
"""Recognise activations, norms, attention and layers, and make each one op."""

cpu_attention = through_fusions(
    [
        rewrite([attention_gradient], name="attention_gradient", enter=is_programs_own),
        dce,
        attention_in_blocks,
    ],
    name="cpu_attention",
)
"""Attention and its gradient in blocks, without ever holding all the scores."""

cpu_vectorize = stages(
    [
        rewrite(
            [*solves.RULES, integer_sort, unrolled_threefry, softplus_slope],
            name="cpu_library_calls",
            enter=is_programs_own,
        ),
        dce,
        # Regions are made of plain ops, so this precedes the forms that hide theirs.
        short_axes,
        rewrite(
            [thin_product, short_sum, folded_sum, cheap_softplus],
            name="cpu_arithmetic",
            enter=is_programs_own,
        ),
    ],
    name="cpu_vectorize",
)
"""Vectorise along the long axes, and replace the ops that XLA runs an element at a time."""

cpu_loops = stages(
    [rewrite([long_axis_last], name="carry_layout"), hoist_invariants, turn_loop_products],
    name="cpu_loops",
)
"""Lay out a loop's state and weights for a CPU."""

gpu_loops = stages(
    [merge_loop_products, rewrite([unroll_launches], name="unroll_steps")], name="gpu_loops"
)
"""Launch fewer kernels in each step of a loop."""

assume_finite = pipeline(
    [normalise, rewrite(finite.RULES, name="finite_algebra")], name="assume_finite"
)
"""Drop work whose only effect is to spread NaN and inf. It is in no level; run it before one."""

cudnn_attention = stages(
    [
        normalise,
        *attention.PREPARE,
        rewrite([gather_attention], name="fuse_attention"),
        rewrite([through_cudnn], name="call_cudnn"),
    ],
    name="cudnn_attention",
)
"""Run half-precision attention as cuDNN's fused kernel. In no level; put it before `O3`.

The kernel has no forward-mode or second derivative, and `jax.export` needs its safety check turned
off. A row with every key masked, and a NaN or inf under a mask, may give other results.
"""
