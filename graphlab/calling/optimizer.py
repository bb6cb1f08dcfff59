"""Running a pipeline on a program that JAX is lowering."""

import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax

from graphlab.calling.selection import Arguments, leaf_names
from graphlab.graph import Target, compat
from graphlab.graph.importing import TooLarge
from graphlab.graph.target import target_at
from graphlab.levels import LEVELS, QUANTIZED
from graphlab.pipeline import PassError, Pipeline
from graphlab.run import Run

_BUILT_IN = {**LEVELS, QUANTIZED.name: QUANTIZED}
_names: contextvars.ContextVar[Mapping[Any, str]] = contextvars.ContextVar("names")


class NotOptimizedWarning(UserWarning):
    """A program runs as `jax.jit` would run it, because graphlab could not optimise it."""


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The rewrite that a pipeline is to JAX's lowering. `observe` is shown each run."""

    pipeline: Pipeline
    device: Target | None = None
    observe: Callable[[Run], None] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        compat.install()

    def __call__(self, jaxpr: compat.Jaxpr, site: compat.Site) -> compat.Jaxpr:
        try:
            run = self.run(jaxpr, site)
        except (TooLarge, PassError) as error:
            if isinstance(error, PassError) and not self._is_built_in():
                raise
            name = jaxpr.jaxpr.debug_info.func_name
            warnings.warn(f"{name} is not optimised. {error}", NotOptimizedWarning, stacklevel=2)
            return jaxpr
        if self.observe:
            self.observe(run)
        return jaxpr if run.graph.same_as(run.original) else compat.lojax(run.jaxpr)

    def run(self, jaxpr: compat.Jaxpr, site: compat.Site) -> Run:
        target = target_at(site, self.device)
        key = self.pipeline, dataclasses.replace(target, device=None)
        return compat.remembered(
            jaxpr, key, lambda: self.pipeline.run(_with_input_names(jaxpr), device=target)
        )

    def mark(self, fn: Callable[..., Any]) -> compat.Marked:
        """The name under which a `jit` of `fn` is optimised."""
        return compat.Marked(str(compat.function_name(fn)), self)

    @property
    def compiler_options(self) -> Mapping[str, Any]:
        return self.pipeline.compiler_options

    def _is_built_in(self) -> bool:
        """The failure of a user's own pass or rule is for the user to see and mend."""
        known = {name for level in _BUILT_IN.values() for name in (level.name, *level.names)}
        return known >= {self.pipeline.name, *self.pipeline.names}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimizer":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A level travels by name, with its edits. A device is known only to its own process."""
        pipeline, device = self.pipeline, self.device and Target(self.device.platform)
        level = _BUILT_IN.get(pipeline.name)
        if (
            level
            and level.without(*set(pipeline.dropped) & set(level.names)).names == pipeline.names
        ):
            edits = pipeline.dropped, dict(pipeline.choices), dict(pipeline.compiler_options)
            return _of_level, (level.name, *edits, device)
        return Optimizer, (pipeline, device)


def _of_level(
    name: str, dropped: tuple[str, ...], choices: Any, options: Any, device: Target | None
) -> Optimizer:
    level = _BUILT_IN[name]
    if dropped or choices or options:
        edited = level.without(*dropped).choosing(choices)
        level = dataclasses.replace(edited, compiler_options=options)
    return Optimizer(level, device)


def name_inputs(fn: Callable[..., Any], given: Arguments) -> None:
    """Name the inputs of the trace in progress after these arguments of `fn`.

    A library's `jit` flattens modules in its own way, and JAX names the inputs after that.
    """
    leaves = [leaf for arg in given.values() for leaf in jax.tree.leaves(arg)]
    named = zip(leaves, leaf_names(fn, given), strict=True)
    _names.set({var: name for leaf, name in named if (var := compat.variable_of(leaf))})


def _with_input_names(closed: compat.Jaxpr) -> compat.Jaxpr:
    names, jaxpr = _names.get({}), closed.jaxpr
    if names.keys().isdisjoint(jaxpr.invars):
        return closed
    own = jaxpr.debug_info.safe_arg_names(len(jaxpr.invars))
    better = tuple(map(names.get, jaxpr.invars, own))
    return compat.replace(closed, debug_info=jaxpr.debug_info._replace(arg_names=better))
