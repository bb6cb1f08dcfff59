"""The optimisation levels. All of them keep the contract in the docs."""

from graphlab import passes
from graphlab.graph import Pass
from graphlab.passes import cse, dce, fold_constants, inline, normalise, simplify
from graphlab.pipeline import pipeline, stages, through_fusions
from graphlab.rewriting.traced import exact_passes

_EXACT: list[Pass] = [inline, simplify, fold_constants, cse, dce]

_prepare = stages([inline, passes.open_primitives, dce, passes.roll_long_loops], name="prepare")
"""Open what the CPU would lower as JAX code, and roll long loops before any pass reads them."""

_restructure = through_fusions(
    [normalise, passes.layout, passes.linear_algebra, normalise], name="restructure"
)
"""Move fewer bytes and do less work, on any device."""

_lower = through_fusions(
    [
        passes.compile_kernels,
        passes.schedule_marked_kernels,
        passes.cpu_attention,
        passes.cpu_windows,
        passes.cpu_vectorize,
        passes.cpu_products,
        passes.gpu_products,
        normalise,
        passes.cpu_loops,
        passes.gpu_loops,
        passes.store_shared,
    ],
    name="lower",
)
"""Compile kernels, and give what is left the forms that XLA runs fastest on the target."""

_finish = through_fusions(
    [passes.memory, normalise, pipeline(_EXACT, name="fold"), passes.avoid_miscompiles],
    name="finish",
)
"""Update in place, fold the rearranged weights, and respell what XLA compiles wrongly."""

_STAGES = [_prepare, normalise, passes.loops, passes.fuse, _restructure, _lower, _finish]

O0 = pipeline([], name="O0")
"""No passes."""

O1 = pipeline(_EXACT, name="O1")
"""Clean-ups that change no arithmetic."""

O2 = stages([stage for stage in _STAGES if stage not in (_prepare, _lower)], name="O2")
"""`O1`, then what helps on any device: loops, fusions, layouts, linear algebra and memory."""

O3 = stages(_STAGES, name="O3")
"""`O2`, with the kernels and forms that are fastest on the target device. It measures nothing."""

_narrow = through_fusions([fold_constants, passes.lower_precision], name="narrow")

QUANTIZED = stages([*_STAGES[:-2], _narrow, *_STAGES[-2:]], name="quantized")
"""`O3`, with fewer bits in the products that `choosing` names. It is not a level."""

LEVELS = {level.name: level for level in (O0, O1, O2, O3)}

exact_passes.set(O1)
