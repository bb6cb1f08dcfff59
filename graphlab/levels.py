"""The optimisation levels. All of them keep the contract in the docs."""

from graphlab import passes
from graphlab.graph import Pass
from graphlab.passes import cse, dce, fold_constants, inline, normalise, simplify
from graphlab.pipeline import pipeline, stages

_EXACT: list[Pass] = [inline, simplify, fold_constants, cse, dce]

# Weights fold once, after every pass that rearranges them.
_finish = stages(
    [normalise, pipeline(_EXACT, name="fold"), passes.avoid_miscompiles, passes.regroup],
    name="finish",
)

O0 = pipeline([], name="O0")
"""No passes."""

O1 = pipeline(_EXACT, name="O1")
"""Clean-ups that change no arithmetic."""

O2 = stages(
    [
        normalise,
        passes.loops,
        passes.fuse,
        passes.unfuse,
        normalise,
        passes.layout,
        passes.linear_algebra,
        passes.memory,
        _finish,
    ],
    name="O2",
)
"""`O1`, then what helps on any device: loops, fusions, layouts, linear algebra and memory."""

O3 = stages(
    [
        inline,
        passes.open_primitives,
        dce,
        passes.roll_if_harmless,
        normalise,
        passes.loops,
        passes.fuse,
        passes.unfuse,
        normalise,
        passes.layout,
        passes.linear_algebra,
        normalise,
        passes.compile_kernels,
        passes.cpu_attention,
        passes.unfuse,
        normalise,
        passes.cpu_windows,
        passes.cpu_small,
        passes.cpu_products,
        passes.gpu_products,
        normalise,
        passes.cpu_loops,
        passes.gpu_loops,
        passes.memory,
        passes.store_shared,
        _finish,
        passes.cpu_last,
    ],
    name="O3",
)
"""`O2`, with the forms that are fastest on the target device. It measures nothing."""

LEVELS = {level.name: level for level in (O0, O1, O2, O3)}
