"""How long arrays live, and rewrites that need fewer of them."""

from graphlab.analysis.liveness import lifetimes, peak_bytes, scratch_bytes
from graphlab.passes.buffers.updates import add_in_place, select_in_place, splice_in_place
from graphlab.rewriting import rewrite

__all__ = ["lifetimes", "memory", "peak_bytes", "scratch_bytes"]

memory = rewrite([add_in_place, select_in_place, splice_in_place], name="memory")
"""Update a small part of an array in place, where nothing needs the old value."""
