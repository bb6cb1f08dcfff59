"""When each compiled op ran, from JAX's profiler."""

import math
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax

Span = tuple[float, float, str]  # When an op started and ended, and its name.


def record(call: Callable[[], Any], module: str) -> list[Span]:
    """Each run of an op of that HLO module."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = [event for plane in data.planes for line in plane.lines for event in line.events]
    spans: list[Span] = []
    unfinished: dict[str, int] = {}
    for event in sorted(events, key=lambda event: event.start_ns):
        stats, start = dict(event.stats), event.start_ns / 1e9
        if stats.get("hlo_module") == module and "hlo_op" in stats:
            unfinished[stats["hlo_op"]] = len(spans)
            spans.append((start, start + event.duration_ns / 1e9, stats["hlo_op"]))
        elif event.name.startswith("end: ") and (name := event.name[5:]) in unfinished:
            # On CPU an op's own event ends once it has handed its work to other threads.
            index = unfinished.pop(name)
            spans[index] = spans[index][0], start, name
    return spans


def own_times(spans: Iterable[Span]) -> dict[str, float]:
    """Seconds per op, where each instant goes to the running op that started last.

    Spans nest for two reasons: a loop's holds its body's, and XLA's CPU runtime marks the end of
    a threaded op only after it has gone on to the ops that follow.

    >>> own_times([(0.0, 10.0, "loop"), (1.0, 4.0, "dot"), (3.0, 5.0, "add")])
    {'loop': 6.0, 'dot': 2.0, 'add': 2.0}
    """
    totals: dict[str, float] = {}
    running: list[tuple[float, str]] = []
    now = 0.0
    for start, end, name in [*sorted(spans), (math.inf, math.inf, "")]:
        while running and now < start:
            until, latest = running[-1]
            totals[latest] += max(0.0, min(until, start) - now)
            now = max(now, min(until, start))
            if until <= now:
                running.pop()
        now = start
        running.append((end, name))
        totals.setdefault(name, 0.0)
    del totals[""]
    return totals
