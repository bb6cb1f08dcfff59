"""Sets of pipelines that answer a question, and the comparison of two records."""

import dataclasses
import math
import random
from collections.abc import Iterable, Sequence

from graphlab.graph import Pass
from graphlab.levels import O3
from graphlab.measure.tables import Table
from graphlab.pipeline import Pipeline, name_of
from graphlab.studies.results import Experiment, Result, as_text


def leave_one_out(
    pipeline: Pipeline = O3, names: Iterable[str] | None = None
) -> dict[str, Pipeline]:
    """The pipeline, and the pipeline less each named pass or rule: by default, its own passes.

    >>> list(leave_one_out(graphlab.O1, ["cse", "dce"]))
    ['O1', 'without cse', 'without dce']
    """
    if names is not None:
        listed = [names] if isinstance(names, str) else names
        return {pipeline.name: pipeline} | {f"without {n}": pipeline.without(n) for n in listed}
    versions = {pipeline.name: pipeline}
    for label, item in zip(_labels(pipeline.passes), pipeline.passes, strict=True):
        others = tuple(other for other in pipeline.passes if other is not item)
        by_place = dataclasses.replace(pipeline, passes=others)
        versions[f"without {label}"] = (
            pipeline.without(label) if label == name_of(item) else by_place
        )
    return versions


def _labels(passes: Sequence[Pass]) -> list[str]:
    """Each pass's name, with a number if other passes have that name too."""
    namesakes: dict[str, dict[int, int]] = {}
    for item in passes:
        numbers = namesakes.setdefault(name_of(item), {})
        numbers.setdefault(id(item), len(numbers) + 1)
    return [
        name + f"#{namesakes[name][id(item)]}" * (len(namesakes[name]) > 1)
        for name, item in zip(map(name_of, passes), passes, strict=True)
    ]


def pass_orders(pipeline: Pipeline, count: int = 6, *, seed: int = 0) -> dict[str, Pipeline]:
    """The pipeline's passes in their own order and in random ones: `count` orders, if they exist.

    Passes that share a name are numbered, as in `rewrite#1`.

    >>> sorted(pass_orders(graphlab.stages([passes.cse, passes.dce])))
    ['cse > dce', 'dce > cse']
    """
    names, shuffler = _labels(pipeline.passes), random.Random(seed)
    by_label = dict(zip(names, pipeline.passes, strict=True))
    alike = math.prod(math.factorial(names.count(name)) for name in by_label)
    orders: dict[str, Pipeline] = {}
    while len(orders) < min(count, math.factorial(len(names)) // alike):
        passes = tuple(by_label[name] for name in names)
        orders.setdefault(" > ".join(names), dataclasses.replace(pipeline, passes=passes))
        shuffler.shuffle(names)
    return orders


def changes(before: Experiment, after: Experiment) -> Table:
    """Each speed-up and metric in two records, and what differs in graphs, pipelines or setting.

    A speed-up counts as changed only if its two intervals do not overlap.

    >>> record = graphlab.experiment("gru", graphlab.O0, turn_seconds=0, progress=False)
    >>> [row[-1] for row in changes(record, record).rows]
    ['within noise']
    """
    settings = [
        {"size": r.plan.size, "seed": str(r.plan.seed), **r.environment} for r in (before, after)
    ]
    rows = []
    for key in {**settings[0], **settings[1]}:
        old, new = (side.get(key, "-") for side in settings)
        if old != new:
            rows.append([key, "", old, new, "differs"])
    cells = ((r.program, r.pipeline) for r in (*before.results, *after.results))
    for program, pipeline in dict.fromkeys(cells):
        results = [record.result(program, pipeline) for record in (before, after)]
        edited = before.plan.pipelines.get(pipeline) != after.plan.pipelines.get(pipeline)
        figures = (f"{result.speedup:.2f}" if result else "-" for result in results)
        rows.append([program, pipeline, *figures, _verdict(results[0], results[1], edited)])
        for name in (name for name in before.plan.metrics if name in after.plan.metrics):
            old, new = (as_text(r.metrics[name], name) if r else "-" for r in results)
            rows.append(
                [program, f"{pipeline}: {name}", old, new, "differs" if old != new else "same"]
            )
    return Table(["", "pipeline", "before", "after", "change"], rows, labels=2)


def _verdict(old: Result | None, new: Result | None, edited: bool) -> str:
    if not old or not new:
        return "new" if new else "missing"
    verdict = "faster" if new.speedup.value > old.speedup.value else "slower"
    verdict = "within noise" if new.speedup.overlaps(old.speedup) else verdict
    causes = {
        "another program": old.graph != new.graph,
        "other arguments or options": old.call and new.call and old.call != new.call,
        "another pipeline": edited,
        "another optimised graph": old.optimized != new.optimized,
    }
    return ", ".join([verdict, *[cause for cause, holds in causes.items() if holds][:1]])
