"""A case: a random program, a pipeline, and a way of using the two."""

import dataclasses

import jax
import numpy as np

from graphlab.graph import Graph, compat
from tests.generated import (  # noqa: F401 (most of them only add steps)
    calling,
    delicate,
    indexing,
    large,
    layers,
    nesting,
    primitives,
)
from tests.generated.drawing import STEPS, Draw
from tests.generated.mutations import mutated
from tests.generated.pipelines import VARIANTS, Variant

_DTYPES = ["float32"] * 14 + ["bfloat16", "bfloat16", "float16", "float64", "float64", "complex64"]
_DTYPES += ["int32", "int32", "int8", "uint8", "uint32", "int64"]
_ON_ANY_JAXPR = {
    calling.call: 16,
    calling.grad: 6,
    calling.jvp: 3,
    calling.vmap: 3,
    calling.hessian: 1,
    calling.export: 1,
    calling.symbolic_batch: 1,
}
_AROUND_OPTIMIZE = {
    **_ON_ANY_JAXPR,
    calling.scan: 1,
    calling.shard_map: 1,
    calling.checked: 1,
    calling.linear_transpose: 3,
}
_ON_ONE_DEVICE = {**_AROUND_OPTIMIZE, calling.export: 0, calling.symbolic_batch: 0}
_PLACEMENTS = {calling.anywhere: 16, calling.sharded: 3, calling.on_another_device: 1}


def _needs_x64(dtype):
    return dtype.name in ("float64", "int64")


@dataclasses.dataclass(frozen=True)
class Program:
    jaxpr: object
    args: list
    dtype: np.dtype
    story: str

    @property
    def x64(self):
        return _needs_x64(self.dtype)


@dataclasses.dataclass(frozen=True, repr=False)
class Case:
    """The `route` is "optimize", "jaxpr" for what the pipeline returns, or "memory"."""

    program: Program
    variant: Variant
    route: str = "optimize"
    device: str | None = None
    transformation: object = calling.call
    placement: object = calling.anywhere
    trial: str | None = None  # The only arguments to try, by name.

    def __repr__(self):
        use = f"{self.transformation.__name__} of {self.route}, {self.placement.__name__}"
        return f"{self.variant.name} for {self.device or 'cpu'}; {use}; {self.program.story}"


def draw_program(rng, first=None, *, plain=False):
    """A few steps, of which the first may be given by name. A `plain` program is only that."""
    dtypes = [name for name in _DTYPES if first is None or name in STEPS[first].dtypes]
    g = Draw(rng, dtypes[rng.randrange(len(dtypes))])

    def steps():
        taken = [g.step(first), *(g.step() for _ in range(0 if plain else g.pick(0, 0, 1, 1, 2)))]
        kept = [results for results in taken[:-1] if (first and results is taken[0]) or g.maybe()]
        return [*kept, taken[-1]]

    with jax.enable_x64(_needs_x64(g.dtype)):
        closed = jax.make_jaxpr(steps)()
        # The arrays that steps asked for as inputs were traced as constants.
        inputs, body = {id(array) for array in g.inputs}, closed.jaxpr
        held = dict(zip(body.constvars, closed.consts, strict=True))
        given = {var: held.pop(var) for var in list(held) if id(held[var]) in inputs}
        jaxpr = compat.make_jaxpr(
            held, list(given), body.outvars, body.eqns, compat.DEFAULT_DEBUG_INFO, body.is_high
        )
        story = f"{g.dtype} {' '.join(g.names)}"
        if not plain and g.maybe(0.3):
            jaxpr, change = mutated(jaxpr, g)
            story += f" (mutated: {change})"
    return Program(jaxpr, [np.asarray(array) for array in given.values()], g.dtype, story)


def _has_narrow_indices(program):
    """XLA aborts when it partitions a gather or a scatter whose indices have eight bits."""
    nodes = Graph.from_jaxpr(program.jaxpr).walk()
    return any(
        n.op.startswith(("gather", "scatter")) and n.inputs[1].dtype == np.int8 for n in nodes
    )


def draw_case(rng, first=None, draw_variant=None):
    """A case, of which the first step and the kind of pipeline may be given."""
    program, g = draw_program(rng, first), Draw(rng, "float32")
    variant = (draw_variant or g.weighted(VARIANTS))(g)
    if variant.name in ("O2", "O3") and program.args and g.maybe(0.15):
        return Case(program, variant, "memory")
    if variant.machine:  # Neither another platform nor several devices would get its kernels.
        return Case(program, variant, transformation=g.weighted(_ON_ONE_DEVICE))
    device = "gpu" if g.maybe(0.1) else None
    if g.maybe(0.6 if variant.settles else 0.3):
        return Case(program, variant, "jaxpr", device, g.weighted(_ON_ANY_JAXPR))
    transformation, placement = g.weighted(_AROUND_OPTIMIZE), g.weighted(_PLACEMENTS)
    if placement is calling.sharded and _has_narrow_indices(program):
        placement = calling.anywhere
    return Case(program, variant, "optimize", device, transformation, placement)
