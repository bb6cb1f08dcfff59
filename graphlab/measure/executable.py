"""A call traced once, and compiled in as many versions as a measurement needs."""

import copy
import functools
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from graphlab.checking.calls import Call, Staged
from graphlab.checking.differences import drift
from graphlab.checking.judging import Coverage, Judge, Verification
from graphlab.graph import Graph, Pass
from graphlab.levels import O3
from graphlab.measure.hlo_text import Hlo
from graphlab.measure.timing import Timing, clock
from graphlab.measure.trips import count_trips
from graphlab.pipeline import as_pipeline
from graphlab.run import Run

PLAIN = "jax.jit"
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """One compiled version of a call. It is handed copies of whatever it would use up.

    `xla_options` are its pipeline's. They can change the machine code and leave the HLO as it is.
    """

    name: str
    compiled: jax.stages.Compiled
    args: tuple[Any, ...]
    donated: tuple[int, ...]
    graph: Graph
    trace_seconds: float
    optimize_seconds: float
    compile_seconds: float
    xla_options: Mapping[str, Any]
    undone: tuple[str, ...] = ()

    def __call__(self, *args: Any) -> list[Any]:
        return list(self.compiled(*_with_copies(args, self.donated)))

    def seconds(self) -> float:
        """Time one call, the copying left out."""
        if any(isinstance(arg, jax.ShapeDtypeStruct) for arg in self.args):
            raise TypeError("A measurement runs the program, so it needs arrays, not their types.")
        return clock(self.compiled, *_with_copies(self.args, self.donated))()

    @functools.cached_property
    def hlo(self) -> Hlo:
        return Hlo(self.compiled.as_text() or "")

    @property
    def peak_bytes(self) -> int:
        sizes: Any = self.compiled.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return int(held + sizes.temp_size_in_bytes)

    def timing(self, samples: tuple[float, ...], expected: Sequence[Any]) -> Timing:
        """The record of this version, given its times and the baseline's results."""
        return Timing(
            self.name,
            samples,
            self.trace_seconds,
            self.optimize_seconds,
            self.compile_seconds,
            self.peak_bytes,
            self.graph.size,
            self.hlo.fingerprint + (str(dict(self.xla_options)) if self.xla_options else ""),
            drift(expected, self(*self.args)),
            self.undone,
        )


def _with_copies(args: Sequence[Any], positions: Sequence[int]) -> Sequence[Any]:
    if not positions:
        return args
    fresh = list(args)
    for index in positions:
        arg = args[index]
        fresh[index] = jax.new_ref(arg[...]) if isinstance(arg, jax.Ref) else jnp.copy(arg)
    jax.block_until_ready(fresh)
    return fresh


class Subject(Call):
    """A call whose versions are compiled to be measured."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        start = time.perf_counter()
        super().__init__(_untraced(fn), args, options)
        self.trace_seconds = time.perf_counter() - start

    @property
    def _refs(self) -> list[int]:
        return [index for index, arg in enumerate(self.args) if isinstance(arg, jax.Ref)]

    def trips(self, graph: Graph) -> dict[Graph, float]:
        """How often the loops and branches in a graph's kernels run on these arguments."""
        return count_trips(graph, _with_copies(self.args, self._refs))

    def plain(self) -> Executable:
        """What `jax.jit` compiles."""
        return self._executable(PLAIN, self.jit(), self.graph, 0.0, {})

    def optimized(self, name: str, pipeline: Pass) -> tuple[Run, Executable]:
        """What `optimize` compiles with that pipeline."""
        staged = self.stage(pipeline)
        return staged.run, self.of_staged(name, staged)

    def of_staged(self, name: str, staged: Staged) -> Executable:
        run, xla_options = staged.run, staged.pipeline.compiler_options
        return self._executable(name, staged.jitted, run.graph, run.seconds, xla_options)

    def of_graph(
        self, name: str, graph: Graph, seconds: float, xla_options: Mapping[str, Any] | None = None
    ) -> Executable:
        """Compile a graph that took `seconds` to make, with its pipeline's `xla_options`."""
        call = copy.copy(self)
        if xla_options:
            call.options = {**self.options, "compiler_options": {**xla_options, **self.xla_options}}
        return self._executable(name, call.jit(graph), graph, seconds, xla_options or {})

    def replayed(self, tool: Callable[..., Result], **settings: Any) -> Result:
        """Apply a tool that takes a function and its arguments to this very trace."""
        options = {"device": self.device, "donate_argnums": self.flat.donated, **self.options}
        replay = jaxpr_as_fun(self.flat.jaxpr)
        return tool(lambda *args: replay(*args), *self.args, **settings, **options)

    def verify(
        self,
        plain: Executable,
        ours: Executable,
        staged: Staged,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Verification:
        """Hold the executable of `staged` to `plain`, as `graphlab.verify` would."""
        before, after = self.observed(plain.compiled), self.observed(ours.compiled, staged)
        return Judge(before, self.flat.output_names, rtol, atol).hold(after, self.args, Coverage())

    def _executable(
        self, name: str, jitted: Any, graph: Graph, seconds: float, xla_options: Mapping[str, Any]
    ) -> Executable:
        jitted.trace(*self.args)  # This replays the jaxpr, which a user's own call need not.
        start = time.perf_counter()
        compiled = self.compile(jitted)
        waits = self.trace_seconds, seconds, time.perf_counter() - start
        donated = (*self.flat.donated, *self._refs)
        return Executable(name, compiled, self.args, donated, graph, *waits, xla_options)


def compile_call(
    fn: Callable[..., Any], args: Sequence[Any], *, pipeline: Pass = O3, **options: Any
) -> Executable:
    """What `optimize(fn, pipeline=pipeline, **options)` compiles for `args`."""
    return Subject(fn, args, options).optimized(as_pipeline(pipeline).name, pipeline)[1]


def _untraced(fn: Callable[..., Any]) -> Callable[..., Any]:
    """JAX remembers a function's trace, which would make tracing look free."""
    if not inspect.isfunction(fn):
        return fn
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))
