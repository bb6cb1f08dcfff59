"""Why a program is as fast as it is: its profiles before and after, joined with its run."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from graphlab.graph import Pass, Source
from graphlab.graph.source import frames
from graphlab.measure import advice
from graphlab.measure.comparing import by_name, race
from graphlab.measure.executable import PLAIN, Executable, Subject
from graphlab.measure.explanation import Explanation, Finding, LineTime
from graphlab.measure.limits import limits_of
from graphlab.measure.profiling import Profiler, profile_of
from graphlab.measure.reasons import Reasons, line_of
from graphlab.measure.sharing import Charge, total_seconds
from graphlab.measure.timing import TURN_SECONDS, TURNS, Progress
from graphlab.measure.unwrapping import unwrapped
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run

_MOST_FRAMES = 6
_WORTH_ADVICE = 0.05
"""The share of the optimised call's time below which a line gets no advice."""

ByLine = Mapping[Source, Sequence[Charge]]


def explain(
    fn: Callable[..., Any],
    *args: Any,
    pipeline: Pass | None = None,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
    **options: Any,
) -> Explanation:
    """Where the time of `fn(*args)` goes under `jax.jit` and under `optimize`, line by line.

    For each line it says what graphlab did or why it did not, how near the machine's limit the
    line runs, and what to try next. `options` are `optimize`'s, and `kwargs=` gives the keywords.

    >>> def spread(x):
    ...     gram = x @ x.T
    ...     return gram
    >>> graphlab.explain(spread, jnp.ones((64, 64)), turn_seconds=0).parts[0].code
    'gram = x @ x.T'
    """
    fn, args, pipeline, options = unwrapped(fn, args, pipeline, options)
    subject, whole = Subject(fn, args, options), as_pipeline(pipeline)
    run = subject.comparable(subject.stage(whole))
    return explain_run(fn, subject, whole, run, turns, turn_seconds, progress)


def explain_run(
    fn: Callable[..., Any],
    subject: Subject,
    pipeline: Pipeline,
    run: Run,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
) -> Explanation:
    """`explain` for a call that is already traced, and a run of `pipeline` on it."""
    plain = Profiler(subject, subject.graph, {})
    ours = Profiler(subject, run.graph, pipeline.compiler_options)
    (name,) = by_name(pipeline)

    def optimized() -> Executable:
        return dataclasses.replace(ours.executable, name=name, optimize_seconds=run.seconds)

    versions = [lambda: dataclasses.replace(plain.executable, name=PLAIN), optimized]
    times = race(versions, turns, turn_seconds, progress)
    device = subject.flat.target.device or jax.devices(run.platform)[0]
    limits = limits_of(device, ours.executable.peak_bytes)
    old = plain.charges()
    is_same = times.same_as(name) is not None
    new, measured = (old, plain) if is_same else (ours.charges(), ours)
    before, after = (
        _by_line(old, times.baseline.latency.value),
        _by_line(new, times.latency(name).value),
    )

    reasons, total = Reasons(run), times.latency(name).value
    weights = advice.Weights(fn, subject.flat, measured.labelled.graph, measured.labelled.places)

    def finding(line: Source) -> Finding:
        was, now = before.get(line, ()), after.get(line, ())
        utilisation, limit = limits.utilisation(now)
        matters = total_seconds(now) >= _WORTH_ADVICE * total
        tips = advice.for_line(now, weights, reasons.choices(line), utilisation) if matters else []
        return Finding(
            *(line, line.code, total_seconds(was), total_seconds(now)),
            done=tuple(reasons.done(line, now)),
            left=tuple(reasons.left(line, now)),
            utilisation=utilisation,
            limit=limit,
            advice=tuple(tips),
            frames=_library_lines(was, now),
        )

    parts = sorted(map(finding, {**before, **after}), key=lambda part: (-part.after, -part.before))
    profiles, tips = (profile_of(old), profile_of(new)), tuple(advice.for_call(times))
    return Explanation(subject.flat.name, tuple(parts), times, *profiles, run, limits, tips)


def _by_line(charges: Sequence[Charge], latency: float) -> ByLine:
    """Recording slows a program, so the charges are scaled to add up to its `latency`."""
    scale = latency / (total_seconds(charges) or 1.0)
    lines = collections.defaultdict(list)
    for charge in sorted(charges, key=lambda charge: -charge.seconds):
        line = line_of(charge.place.node) if charge.place else Source()
        lines[line].append(dataclasses.replace(charge, seconds=scale * charge.seconds))
    return lines


def _library_lines(before: Sequence[Charge], after: Sequence[Charge]) -> tuple[LineTime, ...]:
    """The innermost lines of libraries under one of the user's, with the most time on each side."""
    totals: dict[Source, list[float]] = {}
    for side, charges in enumerate((before, after)):
        whole = total_seconds(charges) or 1.0
        for charge in charges:
            stack = frames(charge.place.node.source_info.traceback) if charge.place else []
            if len(stack) > 1:
                times = totals.setdefault(stack[0], [0.0, 0.0, 0.0])
                times[side] += charge.seconds
                times[2] += charge.seconds / whole
    dearest = sorted(totals, key=lambda line: -totals[line][2])[:_MOST_FRAMES]
    lines = (LineTime(line, line.code, *totals[line][:2]) for line in dearest)
    return tuple(sorted(lines, key=lambda line: (-line.after, -line.before)))
