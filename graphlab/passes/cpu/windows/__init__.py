"""CPU forms of convolutions and pooling, forward and as they appear in gradients."""

from graphlab.graph.nesting import is_programs_own
from graphlab.passes.cpu.windows import convolutions, pooling
from graphlab.rewriting import rewrite

cpu_windows = rewrite(
    [*convolutions.RULES, *pooling.RULES], name="cpu_windows", enter=is_programs_own
)
