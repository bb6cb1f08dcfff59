"""A call traced once, from which `jax.jit`'s program and `optimize`'s are both made."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from graphlab.calling.flattening import FlatCall, flatten_call
from graphlab.checking.observing import Observed, captured_refs, is_ref
from graphlab.graph import Graph, Pass, compat
from graphlab.graph.target import spans_devices
from graphlab.optimize import optimize, run_of
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run


@dataclasses.dataclass(frozen=True)
class Staged:
    """An optimised function of flat arguments, and the run that is behind it."""

    jitted: Any
    pipeline: Pipeline
    run: Run


class Call:
    """`fn(*args)` under `optimize`'s options, all but `pipeline`; `kwargs=` gives its keywords.

    `args` and `options` are for the function of flat arrays that `graph` describes.
    """

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        options = dict(options)
        self.flat = flatten_call(fn, args, options.pop("kwargs", None), **options)
        self.device = options.get("device")
        self.options = _flat_options(self.flat)
        placements = self.options.get("in_shardings") or [None] * len(self.flat.args)
        self.args = tuple(map(_placed, self.flat.args, placements))

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph.from_jaxpr(self.flat.jaxpr)

    @property
    def xla_options(self) -> Mapping[str, Any]:
        return self.options.get("compiler_options") or {}

    def jit(self, graph: Graph | None = None) -> Any:
        """A plain `jit` of the call, or of another graph with its interface."""
        fn = jaxpr_as_fun(self.flat.jaxpr) if graph is None else graph
        return compat.jit(_named(fn), donate_argnums=self.flat.donated, **self.options)

    def stage(self, pipeline: Pass) -> Staged:
        """The very program that `optimize` runs for this call. Nothing is compiled yet."""
        fn, whole = _named(jaxpr_as_fun(self.flat.jaxpr)), as_pipeline(pipeline)
        options = {"device": self.device, "donate_argnums": self.flat.donated, **self.options}
        jitted = optimize(fn, pipeline=whole, **options)
        return Staged(jitted, whole, run_of(jitted, *self.args))

    def compile(self, jitted: Any) -> jax.stages.Compiled:
        with compat.plain_jit():  # `enable` must not optimise the baseline.
            compiled: jax.stages.Compiled = jitted.lower(*self.args).compile()
        return compiled

    def run(self, pipeline: Pass) -> Run:
        """A run for `optimize`'s target on `graph` itself, with its names, Refs and dead code."""
        spread = any(spans_devices(getattr(arg, "sharding", None)) for arg in self.args)
        target = self.flat.target
        target = dataclasses.replace(target, sharded=target.sharded or spread, final=True)
        return as_pipeline(pipeline).run(self.graph, device=target)

    def comparable(self, staged: Staged) -> Run:
        """The run of `staged`, unless JAX has turned the call's Refs into arguments and results."""
        has_refs = any(map(is_ref, self.graph.inputs)) or captured_refs(self.graph)
        return self.run(staged.pipeline) if has_refs else staged.run

    def observed(self, compiled: jax.stages.Compiled, staged: Staged | None = None) -> Observed:
        """An executable of the plain call, or of `staged`, ready to be checked."""
        if staged is None:
            return Observed(self.graph, self.xla_options, compiled, self.flat.donated)
        options = {**staged.pipeline.compiler_options, **self.xla_options}
        return Observed(self.comparable(staged).graph, options, compiled, self.flat.donated)


def _named(fn: Callable[..., Any]) -> Callable[..., Any]:
    def measured(*args: Any) -> Any:
        return fn(*args)

    return measured


def _placed(arg: Any, sharding: Any) -> Any:
    """On its device ahead of time, so that no transfer is timed."""
    in_place = isinstance(arg, jax.Array) and sharding is None
    if in_place or isinstance(arg, jax.Ref | jax.ShapeDtypeStruct | jax.core.ShapedArray):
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
