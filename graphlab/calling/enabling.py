"""`enable` and `disable`: optimising every `jax.jit` in the process."""

import os
import weakref
from typing import Any

from graphlab.calling.optimizer import Optimizer
from graphlab.graph import Pass, compat
from graphlab.levels import O3
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_TOOLS = tuple(os.path.join(_PACKAGE, part, "") for part in ("checking", "measure", "studies"))


class Enabled:
    """What `enable` returns. `runs` lists the `Run` of each program that has been optimised.

    As a context manager, it brings back the mode before it when the block ends.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.runs: list[Run] = []
        alive = weakref.ref(self)  # Runs are large, and are listed only for someone who can look.

        def observe(run: Run) -> None:
            if (active := alive()) and run not in active.runs:
                active.runs.append(run)

        optimizer = Optimizer(pipeline, observe=observe)
        self._previous = compat.swap_default_mode(
            lambda jaxpr: None if _stays_plain(jaxpr) else optimizer
        )

    def __enter__(self) -> "Enabled":
        return self

    def __exit__(self, *_: Any) -> None:
        compat.swap_default_mode(self._previous)

    def __repr__(self) -> str:
        return f"<{self.pipeline.name} for every jit: {len(self.runs)} runs>"


def enable(pipeline: Pipeline | Pass = O3) -> Enabled:
    """Optimise every `jax.jit` in the process with `pipeline`, those inside libraries too.

    It lasts until `disable()`, or to the end of a `with` block. Eager ops stay as they are, and
    a function made by `optimize` keeps its own pipeline.

    >>> double = jax.jit(lambda x: x * 1 + x)
    >>> with graphlab.enable() as active:
    ...     double(jnp.ones(2))
    Array([2., 2.], dtype=float32)
    >>> [run.hits["identity"] for run in active.runs]
    [1]
    """
    return Enabled(as_pipeline(pipeline))


def disable() -> None:
    """End `enable`: every `jax.jit` runs the program that JAX alone compiles.

    >>> active = graphlab.enable()
    >>> graphlab.disable()
    >>> jax.jit(lambda x: x * 1)(1.0), active.runs
    (Array(1., dtype=float32, weak_type=True), [])
    """
    compat.swap_default_mode(None)


def _stays_plain(closed: compat.Jaxpr) -> bool:
    """What graphlab's own tools compile with `jax.jit` is the baseline of a check or a timing."""
    place = closed.jaxpr.debug_info.func_src_info.partition(" at ")[2]
    return compat.is_eager_op(closed) or place.startswith(_TOOLS)
