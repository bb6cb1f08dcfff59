"""Questions about one call: how long it takes, what it computes, what XLA makes of it.

Each takes `optimize`'s options, with `kwargs=` for the call's keywords, and leaves the caller's
arguments as they were.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax

from graphlab import graph as graphs
from graphlab.graph import Graph, Pass
from graphlab.levels import O3
from graphlab.measure.executable import PLAIN, Executable, Subject, compile_call
from graphlab.measure.hlo_text import Hlo
from graphlab.measure.timing import (
    TURN_SECONDS,
    TURNS,
    Comparison,
    Progress,
    interleave,
    require_turns,
)
from graphlab.measure.undoing import checked_version
from graphlab.measure.unwrapping import unwrapped
from graphlab.pipeline import Pipeline, as_pipeline, name_of
from graphlab.run import Run

Pipelines = Pass | Iterable[Pass] | Mapping[str, Pass]
"""One pipeline, several, or several by name."""


def compare(
    fn: Callable[..., Any],
    *args: Any,
    pipeline: Pass | None = None,
    pipelines: Pipelines | None = None,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Time `fn(*args)` under `jax.jit` and under one pipeline, or several, in turns.

    >>> levels = [graphlab.O0, graphlab.O3]
    >>> times = graphlab.compare(jnp.sin, jnp.ones(3), pipelines=levels, turn_seconds=0)
    >>> [timing.name for timing in times.timings], times.same_as("O0")
    (['jax.jit', 'O0', 'O3'], 'jax.jit')
    """
    fn, args, pipeline, options = unwrapped(fn, args, pipeline, options)
    subject = Subject(fn, args, options)
    chosen = by_name(pipeline if pipelines is None else pipelines)
    versions = [lambda item=item: checked_version(subject, *item)[1] for item in chosen.items()]
    return race([subject.plain, *versions], turns, turn_seconds, progress)


def by_iteration(
    program: Run | Callable[..., Any],
    *args: Any,
    pipeline: Pass | None = None,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Time the graph as it stood after each iteration of a run, beside `jax.jit`.

    `program` is a `Run` or a function. The timings are called "jax.jit", "1", "2" and so on. An
    iteration that changed nothing shares the measurement of the one before.

    >>> times = by_iteration(lambda x: x * 1, jnp.ones(3), pipeline=graphlab.O1, turn_seconds=0)
    >>> [(timing.name, timing.nodes) for timing in times.timings]
    [('jax.jit', 1), ('1', 0), ('2', 0)]
    """
    if isinstance(program, Run):
        subject = Subject(program.original, _inputs(program.original, args), options)
        return time_iterations(subject, program, {}, turns, turn_seconds, progress)
    program, args, pipeline, options = unwrapped(program, args, pipeline, options)
    subject, xla_options = Subject(program, args, options), as_pipeline(pipeline).compiler_options
    run = subject.run(pipeline)
    return time_iterations(subject, run, xla_options, turns, turn_seconds, progress)


def time_iterations(
    subject: Subject,
    run: Run,
    xla_options: Mapping[str, Any],
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
) -> Comparison:
    """`by_iteration` for a call that is already traced, and a run on its graph."""
    ends = {step.iteration: step.graph for step in run.steps}
    versions: list[Callable[..., Executable]] = [subject.plain]
    shown, latest = [0], run.original
    for iteration, graph in ends.items():
        if not graph.same_as(latest) or (xla_options and len(versions) == 1):
            spent = sum(step.seconds for step in run.steps if step.iteration <= iteration)
            versions.append(partial(subject.of_graph, "", graph, spent, xla_options))
        shown.append(len(versions) - 1)
        latest = graph
    timings = race(versions, turns, turn_seconds, progress).timings
    names = zip([PLAIN, *map(str, ends)], shown, strict=True)
    return Comparison(tuple(dataclasses.replace(timings[at], name=name) for name, at in names))


def hlo(fn: Callable[..., Any], *args: Any, **options: Any) -> Hlo:
    """XLA's optimised HLO for `optimize(fn, **options)`; with `pipeline=O0`, for `jax.jit(fn)`.

    >>> plain = graphlab.hlo(lambda x: jnp.sin(x * 1), jnp.ones(3), pipeline=graphlab.O0)
    >>> "sine" in plain.text, plain.same_as(graphlab.hlo(jnp.sin, jnp.ones(3)))
    (True, True)
    """
    return compile_call(fn, args, **options).hlo


def flops(fn: Callable[..., Any], *args: Any, pipeline: Pass = O3, **options: Any) -> int:
    """The arithmetic in one call, from shapes. A scan counts every trip, and a `while` one.

    >>> def power(a):
    ...     return lax.fori_loop(0, 100, lambda _, b: a @ b, a)
    >>> flops(power, jnp.ones((10, 10)), pipeline=graphlab.O0)
    200000
    """
    return graphs.flops(Subject(fn, args, options).stage(pipeline).run.graph)


def by_name(pipelines: Pipelines) -> dict[str, Pipeline]:
    """Pipelines under names that tell them apart."""
    if isinstance(pipelines, Mapping):
        pairs = [(name, as_pipeline(item)) for name, item in pipelines.items()]
    else:
        several = isinstance(pipelines, Iterable) and not isinstance(pipelines, str)
        items: list[Any] = list(pipelines) if several else [pipelines]  # type: ignore[arg-type]
        pairs = [(_label(item), as_pipeline(item)) for item in items]
    names = [PLAIN, *(name for name, _ in pairs)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"Two versions are called {repeated[0]!r}. Name them with a dict, as in "
            "{'default': graphlab.O3, 'tuned': tuned}."
        )
    if not pairs:
        raise ValueError("There is no pipeline to measure.")
    return dict(pairs)


def _label(item: Pass) -> str:
    whole = as_pipeline(item)
    if whole.choices or whole.compiler_options:
        return f"{whole.name} tuned"
    return name_of(item) + f" without {', '.join(whole.dropped)}" * bool(whole.dropped)


def _inputs(graph: Graph, args: Sequence[Any]) -> list[Any]:
    leaves = jax.tree.leaves(args)
    if [jax.numpy.shape(leaf) for leaf in leaves] != [value.shape for value in graph.inputs]:
        raise TypeError(f"Give the arguments that the run was traced with: {list(graph.inputs)}.")
    return leaves


def race(
    versions: Sequence[Callable[..., Executable]],
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
) -> Comparison:
    """Compile each version, then time them all. Each compilation and turn is a step."""
    require_turns(turns)

    def report(done: int) -> None:
        if progress:
            progress(done, len(versions) + turns)

    sides: list[Executable] = []
    for version in versions:
        report(len(sides))
        sides.append(version())
    samples = interleave(
        [side.seconds for side in sides],
        turns=turns,
        turn_seconds=turn_seconds,
        progress=lambda turn, _: report(len(sides) + turn),
    )
    expected = sides[0](*sides[0].args)
    pairs = zip(sides, samples, strict=True)
    return Comparison(tuple(side.timing(times, expected) for side, times in pairs))
