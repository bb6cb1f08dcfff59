"""Passes over loops that help on any device."""

from graphlab.passes.control.batching import defer_products, lift_input_work, vectorize_loop
from graphlab.passes.control.counting import counted_while
from graphlab.passes.control.hoisting import hoist_invariants
from graphlab.passes.control.rolling import roll_long_loops, roll_loops
from graphlab.passes.control.rows import repeated_rows
from graphlab.passes.control.unrolling import unroll_short_loop
from graphlab.passes.tidying import normalise
from graphlab.pipeline import pipeline
from graphlab.rewriting import rewrite
from graphlab.rewriting.derivatives import is_programs_own

__all__ = ["hoist_invariants", "loops", "roll_long_loops", "roll_loops"]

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
