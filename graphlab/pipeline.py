"""Composing passes, and running them to a fixed point."""

import contextlib
import dataclasses
import difflib
import functools
import gc
import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, overload

import jax
from jax.extend.core import check_jaxpr

from graphlab.graph import Graph, Hit, Node, Pass, Value, compat
from graphlab.graph.checking import check_interface, check_structure
from graphlab.graph.display import Displayed
from graphlab.graph.importing import as_graph
from graphlab.graph.target import as_target, is_sharded, targeting
from graphlab.graph.transparency import FlatView
from graphlab.run import Run, Step

log = logging.getLogger("graphlab")


class PassError(Exception):
    """A pass failed or returned a broken graph. The cause is in `__cause__`."""


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make many objects and few cycles; scanning the heap for those can cost as much."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def _own_settings(graph: Graph) -> Iterator[None]:
    """Passes trace and run JAX code, which the caller's settings must not check or optimise.

    A program may have turned 64-bit types on for a few lines, and replacements need them too.
    """
    x64 = jax.enable_x64.value or any(compat.is_64_bit(v.aval) for v in _values(graph))
    with compat.neutral_settings(), compat.plain_jit(), jax.enable_x64(x64):
        yield


def _values(graph: Graph) -> Iterator[Value]:
    yield from graph.inputs
    for node in graph.walk():
        yield from node.inputs
        yield from node.outputs


def name_of(item: Any) -> str:
    while isinstance(item, functools.partial):
        item = item.func
    return str(getattr(item, "name", None) or getattr(item, "__name__", type(item).__name__))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pipeline(Displayed):
    """Passes in order; itself a pass. Made by `pipeline` or `stages`.

    `dropped` and `choices` record what `without` and `choosing` changed. `compiler_options` are
    XLA's, and apply where the optimised function is the outermost `jit`. With
    `through_fusions`, the passes work on the nodes inside fused ops as on any others.
    """

    passes: tuple[Pass, ...]
    max_iterations: int = 10
    name: str = "pipeline"
    repeats: bool = True
    dropped: tuple[str, ...] = ()
    choices: Mapping[str, str] = dataclasses.field(default_factory=dict)
    compiler_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    through_fusions: bool = False

    @overload
    def __call__(self, program: Graph, *, device: Any = None) -> Graph: ...
    @overload
    def __call__(self, program: compat.Jaxpr, *, device: Any = None) -> compat.Jaxpr: ...
    def __call__(self, program: Any, *, device: Any = None) -> Any:
        run = self.run(program, device=device)
        if isinstance(program, Graph):
            notes = (note for step in run.steps for note in step.notes)
            return run.graph.with_notes((*program.notes, *notes))
        return compat.close(program) if run.graph.same_as(run.original) else run.jaxpr

    @_collector_paused()
    def run(self, program: compat.Jaxpr | Graph, *, device: Any = None) -> Run:
        """Optimise for `device` (a device or a platform's name) and return the whole record."""
        original = as_graph(program, "A pipeline").with_notes(())
        target = as_target(device)
        if not target.sharded and is_sharded(original):
            target = dataclasses.replace(target, sharded=True)
        runner = _Runner()
        with targeting(target), _own_settings(original):
            graph = runner.run(self, original)
        firing = tuple(dict.fromkeys(runner.still_firing))
        run = Run(self.name, original, graph, tuple(runner.steps), firing, target.platform)
        if runner.unchecked:
            _check_types(run)
        if firing:
            fix = "A pass that must run only once belongs in graphlab.stages([...])."
            log.warning("%s stopped at its %s. %s", self.name, run.stopped, fix)
        return run

    def walk(self) -> Iterator[Pass]:
        """Every pass and nested pipeline, in order."""
        for item in self.passes:
            yield item
            if isinstance(item, Pipeline):
                yield from item.walk()

    @property
    def rules(self) -> tuple[Any, ...]:
        """Every rule of every pass, once each."""
        leaves = (item for item in self.walk() if not isinstance(item, Pipeline))
        return tuple(dict.fromkeys(rule for item in leaves for rule in getattr(item, "rules", ())))

    @property
    def names(self) -> tuple[str, ...]:
        """All that `without` can drop: passes, nested pipelines and rules."""
        return tuple(dict.fromkeys(map(name_of, (*self.walk(), *self.rules))))

    def without(self, *names: str) -> "Pipeline":
        """This pipeline less the passes and rules with these names, wherever they stand."""
        self._require(names, (*self.names, *self.dropped), "pass or rule")
        dropped = tuple(dict.fromkeys((*self.dropped, *names)))
        return dataclasses.replace(self._without(names), dropped=dropped)

    def choosing(self, choices: Mapping[str, str]) -> "Pipeline":
        """This pipeline with fixed forms: `{rule or site: form}`, where "keep" means no rewrite.

        A run's hits and declined matches give the `site` and the `forms` on offer.
        """
        choosers = [rule.name for rule in self.rules if rule.pick]
        named = [site.partition("(")[0] for site in choices]
        self._require(named, (*choosers, *self.dropped), "rule with several forms")
        passes = tuple(_edited(item, "_choosing", choices) for item in self.passes)
        return dataclasses.replace(self, passes=passes, choices={**self.choices, **choices})

    def _without(self, names: Collection[str]) -> "Pipeline":
        kept = (item for item in self.passes if name_of(item) not in names)
        return dataclasses.replace(self, passes=tuple(_edited(p, "_without", names) for p in kept))

    def _choosing(self, choices: Mapping[str, str]) -> "Pipeline":
        passes = tuple(_edited(item, "_choosing", choices) for item in self.passes)
        return dataclasses.replace(self, passes=passes)

    def _require(self, names: Iterable[str], known: Collection[str], what: str) -> None:
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"Give the name of the {what}, as in {name_of(name)!r}.")
            if name not in known:
                near = difflib.get_close_matches(name, known, n=1)
                fix = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(known)}."
                raise ValueError(f"{self.name} has no {what} called {name!r}. {fix}")

    def __repr__(self) -> str:
        less = f" without {', '.join(self.dropped)}" if self.dropped else ""
        xla = "".join(f"; {name}={value!r}" for name, value in self.compiler_options.items())
        return f"<{self.name}{less}: {', '.join(map(name_of, self.passes)) or 'no passes'}{xla}>"


def _edited(item: Any, method: str, argument: Any) -> Any:
    """Pipelines and passes made of rules can be edited; a plain function cannot."""
    edit = getattr(item, method if isinstance(item, Pipeline) else method.lstrip("_"), None)
    return edit(argument) if edit else item


def pipeline(
    passes: Iterable[Pass], *, max_iterations: int = 10, name: str = "pipeline"
) -> Pipeline:
    """Run `passes` in order, again and again until nothing changes.

    The result takes a jaxpr and gives a jaxpr, or takes a `Graph` and gives a `Graph`.

    >>> tidy = graphlab.pipeline([passes.inline, passes.cse, passes.dce])
    >>> tidy(jax.make_jaxpr(lambda x: jnp.sin(x) + jnp.sin(x))(jnp.ones(3)))
    { lambda ; a:f32[3]. let b:f32[3] = sin a; c:f32[3] = add b b in (c,) }
    """
    if isinstance(passes, str) or not isinstance(passes, Iterable):
        raise TypeError(f"pipeline takes a list of passes: write pipeline([{name_of(passes)}]).")
    if not isinstance(max_iterations, int) or max_iterations < 1:
        raise ValueError(f"max_iterations must be a whole number from 1, not {max_iterations!r}.")
    passes = tuple(passes)
    for item in passes:
        if isinstance(item, str):
            raise TypeError(f"{item!r} is a name, not a pass: write graphlab.passes.{item}.")
        if hasattr(item, "pattern"):
            rule = name_of(item)
            raise TypeError(f"`{rule}` is a rule, not a pass: write graphlab.rewrite([{rule}]).")
        if not callable(item):
            raise TypeError(f"{item!r} is not a pass. A pass is a function from Graph to Graph.")
    return Pipeline(passes, max_iterations, name)


def as_pipeline(given: Any) -> Pipeline:
    """A pipeline for a pipeline, or for a single pass, which then runs once."""
    if isinstance(given, Pipeline):
        return given
    if isinstance(given, str | list | tuple):
        fix = f"graphlab.{given}" if isinstance(given, str) else "graphlab.pipeline([...])"
        raise TypeError(f"pipeline takes a Pipeline, not a {type(given).__name__}: write {fix}.")
    return stages([given], name="pipeline")


def stages(passes: Iterable[Pass], *, name: str = "stages") -> Pipeline:
    """Run `passes` once each, for passes that would undo each other in a loop.

    Inside a pipeline that repeats, they are skipped for as long as their result stays as it is.

    >>> graphlab.stages([graphlab.O1, passes.fuse])
    <stages: O1, fuse>
    """
    return dataclasses.replace(pipeline(passes, name=name), max_iterations=1, repeats=False)


def through_fusions(passes: Iterable[Pass], *, name: str) -> Pipeline:
    """`stages` whose passes see through fused ops, which keep their kinds and attributes."""
    return dataclasses.replace(stages(passes, name=name), through_fusions=True)


class _Runner:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.still_firing: list[str] = []
        self.iteration = 1
        self.unchecked = False  # Whether a pass from elsewhere has changed the graph.
        self.sound: set[Graph] = set()
        self.idle: dict[int, Graph] = {}  # For each pass, the last graph that it left alone.
        self.results: dict[Pipeline, Graph] = {}  # The last result of each nested pipeline.
        self.view: FlatView | None = None
        self.sees_through = False

    def run(self, pipeline: Pipeline, graph: Graph) -> Graph:
        """Stages lower once: on their own result, early ones would undo the work of late ones."""
        if pipeline in self.results and self.results[pipeline].same_as(self.seen(graph)):
            return graph
        firing, outer = len(self.still_firing), self.sees_through
        self.sees_through |= pipeline.through_fusions
        result = self.iterate(pipeline, graph)
        self.sees_through = outer
        if len(self.still_firing) == firing:
            self.results[pipeline] = self.seen(result)
        return result

    def seen(self, graph: Graph) -> Graph:
        """The graph as the next pass is to see it."""
        if not self.sees_through:
            return graph
        if self.view is None or not self.view.fused.same_as(graph):
            self.view = FlatView(graph)
        return self.view.flat

    def iterate(self, pipeline: Pipeline, graph: Graph) -> Graph:
        for _ in range(pipeline.max_iterations):
            if self.steps and self.steps[-1].iteration == self.iteration:
                self.iteration += 1
            start, first = graph, len(self.steps)
            for item in pipeline.passes:
                nested = isinstance(item, Pipeline)
                graph = self.run(item, graph) if nested else self.step(item, pipeline.name, graph)  # type: ignore[arg-type]
            if graph.same_as(start):
                return graph
            if not pipeline.repeats:
                # Stages may take apart what they put together again, which is no change.
                fired = any(isinstance(n, Hit) for step in self.steps[first:] for n in step.notes)
                same = not fired and graph.size == start.size and graph.key == start.key
                return start if same else graph
        for step in self.steps[first:]:
            if step.modified:
                self.still_firing += step.hits or [step.name]
        return graph

    def step(self, item: Pass, stage: str, graph: Graph) -> Graph:
        name, start = name_of(item), time.perf_counter()
        try:
            given = self.seen(graph)
            idle = id(item) in self.idle and self.idle[id(item)].same_as(given)
            result = given if idle else item(given)
            if not isinstance(result, Graph):
                raise TypeError(f"it returned a {type(result).__name__}, not a Graph")
            if result.same_as(given):
                after, self.idle[id(item)] = graph, given
            else:
                after = result.with_notes(())
                check_structure(after, self.sound)
                check_interface(graph, after)
                after = self.view.update(after) if self.view and self.sees_through else after
                self.unchecked |= not str(getattr(item, "__module__", "")).startswith("graphlab.")
        except Exception as error:
            raise PassError(
                f"Pass `{name}` failed in iteration {self.iteration}{_where(error)}: {error}"
            ) from error
        step = Step(
            self.iteration, name, stage, graph, after, result.notes, time.perf_counter() - start
        )
        self.steps.append(step)
        log.log(
            logging.INFO if after is not graph else logging.DEBUG,
            "iteration %d, %s: %d -> %d nodes in %.1f ms",
            *(step.iteration, name, graph.size, after.size, 1e3 * step.seconds),
        )
        return after


def _where(error: BaseException) -> str:
    """The user's line behind the node that the failing pass had in hand."""
    node, traceback = None, error.__traceback__
    while traceback:
        variables = traceback.tb_frame.f_locals
        held = [value for value in variables.values() if isinstance(value, Node)]
        node = variables["node"] if isinstance(variables.get("node"), Node) else [*held, node][0]
        traceback = traceback.tb_next
    return (
        f", on `{node.op}` at {node.source}" if node and str(node.source) not in str(error) else ""
    )


def _check_types(run: Run) -> None:
    """JAX's own check, once. Only if it fails are the steps searched for the one at fault."""
    try:
        check_jaxpr(run.jaxpr.jaxpr)
    except Exception as error:
        if _is_ill_typed(run.original):
            return
        step = next(s for s in run.steps if s.modified and _is_ill_typed(s.graph))
        raise PassError(
            f"Pass `{step.name}` made an ill-typed graph in iteration {step.iteration}: {error}"
        ) from error


def _is_ill_typed(graph: Graph) -> bool:
    try:
        check_jaxpr(graph.to_jaxpr().jaxpr)
    except Exception:
        return True
    return False
