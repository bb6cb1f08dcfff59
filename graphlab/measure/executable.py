"""A call traced once, and compiled in as many versions as a measurement needs."""

import functools
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from graphlab.calling.flattening import FlatCall, flatten_call
from graphlab.checking.differences import drift
from graphlab.checking.judging import Coverage, Judge, Verification
from graphlab.checking.observing import Observed
from graphlab.graph import Graph, Pass
from graphlab.levels import O3
from graphlab.measure.hlo_text import Hlo
from graphlab.measure.timing import Timing, clock
from graphlab.pipeline import as_pipeline
from graphlab.run import Run

PLAIN = "jax.jit"


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """One compiled version of a call. It is handed copies of whatever it would use up."""

    name: str
    compiled: jax.stages.Compiled
    args: tuple[Any, ...]
    donated: tuple[int, ...]
    graph: Graph
    xla_options: Mapping[str, Any]
    trace_seconds: float
    optimize_seconds: float
    compile_seconds: float

    def __call__(self, *args: Any) -> list[Any]:
        return list(self.compiled(*self._expendable(args)))

    def seconds(self) -> float:
        """Time one call, the copying left out."""
        return clock(self.compiled, *self._expendable(self.args))()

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
            self.hlo.fingerprint,
            drift(expected, self(*self.args)),
        )

    def verify(
        self, plain: "Executable", rtol: float | None = None, atol: float | None = None
    ) -> Verification:
        """Hold this version to `plain` as `graphlab.verify` would, with neither compiled again."""
        original, ours = (Observed(x.graph, x.xla_options, x) for x in (plain, self))
        return Judge(original, rtol=rtol, atol=atol).hold(ours, self.args, Coverage())

    def _expendable(self, args: Sequence[Any]) -> Sequence[Any]:
        if not self.donated:
            return args
        fresh = list(args)
        for index in self.donated:
            arg = args[index]
            fresh[index] = jax.new_ref(arg[...]) if isinstance(arg, jax.Ref) else jnp.copy(arg)
        jax.block_until_ready(fresh)
        return fresh


class Subject:
    """`fn(*args)` under `optimize`'s options, all but `pipeline`; `kwargs=` gives its keywords."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        options = dict(options)
        kwargs = options.pop("kwargs", None)
        start = time.perf_counter()
        call = flatten_call(_untraced(fn), args, kwargs, **options)
        self.trace_seconds = time.perf_counter() - start
        self.call = call
        self.options = _flat_options(call)
        placements = self.options.get("in_shardings") or [None] * len(call.args)
        self.args = tuple(map(_placed, call.args, placements))

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph.from_jaxpr(self.call.jaxpr)

    def run(self, pipeline: Pass) -> Run:
        return as_pipeline(pipeline).run(self.call.jaxpr, device=self.call.target)

    def plain(self) -> Executable:
        """What `jax.jit` compiles."""
        return self._compile(PLAIN, jaxpr_as_fun(self.call.jaxpr), self.graph, None, {})

    def optimized(self, name: str, pipeline: Pass) -> tuple[Run, Executable]:
        """What `optimize` compiles with that pipeline."""
        start = time.perf_counter()
        run = self.run(pipeline)
        options = as_pipeline(pipeline).compiler_options
        return run, self.compile(name, run.graph, time.perf_counter() - start, options)

    def compile(
        self, name: str, graph: Graph, seconds: float, xla_options: Mapping[str, Any]
    ) -> Executable:
        """Compile a graph that took `seconds` to make."""
        return self._compile(name, graph, graph, seconds, xla_options)

    def _compile(
        self,
        name: str,
        fn: Callable[..., Any],
        graph: Graph,
        seconds: float | None,
        xla_options: Mapping[str, Any],
    ) -> Executable:
        def measured(*args: Any) -> Any:
            return fn(*args)

        xla_options = {**xla_options, **(self.options.get("compiler_options") or {})}
        options = {**self.options, "compiler_options": xla_options}
        start = time.perf_counter()
        traced = jax.jit(measured, donate_argnums=self.call.donated, **options).trace(*self.args)
        replayed = time.perf_counter()  # `optimize` replays its graph, but `jax.jit` need not.
        compiled = traced.lower().compile()
        refs = (index for index, arg in enumerate(self.args) if isinstance(arg, jax.Ref))
        return Executable(
            name,
            compiled,
            self.args,
            (*self.call.donated, *refs),
            graph,
            xla_options,
            self.trace_seconds,
            0.0 if seconds is None else seconds + replayed - start,
            time.perf_counter() - replayed,
        )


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


def _placed(arg: Any, sharding: Any) -> Any:
    """On its device ahead of time, so that no transfer is timed."""
    in_place = isinstance(arg, jax.Array) and sharding is None
    if in_place or isinstance(arg, jax.Ref | jax.ShapeDtypeStruct):
        return arg
    return jax.device_put(arg, sharding)


def _flat_options(call: FlatCall) -> dict[str, Any]:
    """Those of `jax.jit`'s options that outlast tracing, for flat arguments and results."""
    given = {key: option for key, option in call.jit_options.items() if option is not None}
    flat: dict[str, Any] = {
        key: given[key] for key in given if key in ("compiler_options", "keep_unused")
    }
    if isinstance(given.get("in_shardings"), list):
        given["in_shardings"] = tuple(given["in_shardings"])
    trees = {"in_shardings": call.traced.args_info[0], "out_shardings": call.traced.out_info}
    for key in trees.keys() & given.keys():
        whole = jax.tree.broadcast(given[key], trees[key], is_leaf=lambda leaf: leaf is None)
        structure: Any = jax.tree.structure(trees[key])
        flat[key] = structure.flatten_up_to(whole)
    return flat
