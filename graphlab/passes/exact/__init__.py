"""The exact clean-ups, together."""

from graphlab.passes.exact import identities, shapes
from graphlab.passes.exact.cse import cse
from graphlab.passes.exact.dead_code import dce
from graphlab.passes.exact.inlining import inline
from graphlab.pipeline import pipeline
from graphlab.rewriting import rewrite
from graphlab.transforms.folding import fold_small_constants

simplify = rewrite([*identities.RULES, *shapes.RULES], name="simplify", peephole=True)
"""Remove identities and no-op casts, and shorten chains of shape changes. Exact."""

normalise = pipeline([inline, simplify, fold_small_constants, cse, dce], name="normalise")
"""`O1`, except that arithmetic on weights stays unfolded. Other passes match on its result."""
