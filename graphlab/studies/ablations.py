"""Sets of pipelines that answer a question, and the comparison of two records."""

import dataclasses
import math
import random
from collections.abc import Iterable

from graphlab.levels import O3
from graphlab.measure.tables import Table
from graphlab.pipeline import Pipeline, name_of
from graphlab.studies.results import Experiment, Result


def leave_one_out(
    pipeline: Pipeline = O3, names: Iterable[str] | None = None
) -> dict[str, Pipeline]:
    """The pipeline, and the pipeline less each named pass or rule: by default, its own passes.

    >>> list(leave_one_out(graphlab.O1, ["cse", "dce"]))
    ['O1', 'without cse', 'without dce']
    """
    names = [names] if isinstance(names, str) else names
    names = map(name_of, pipeline.passes) if names is None else names
    return {pipeline.name: pipeline} | {f"without {name}": pipeline.without(name) for name in names}


def pass_orders(pipeline: Pipeline, count: int = 6, *, seed: int = 0) -> dict[str, Pipeline]:
    """The pipeline's passes in their own order and in random ones: `count` orders, if they exist.

    >>> sorted(pass_orders(graphlab.stages([passes.cse, passes.dce])))
    ['cse > dce', 'dce > cse']
    """
    passes, shuffler = list(pipeline.passes), random.Random(seed)
    names = [name_of(item) for item in passes]
    alike = math.prod(math.factorial(names.count(name)) for name in set(names))
    orders: dict[str, Pipeline] = {}
    while len(orders) < min(count, math.factorial(len(names)) // alike):
        label = " > ".join(map(name_of, passes))
        orders.setdefault(label, dataclasses.replace(pipeline, passes=tuple(passes)))
        shuffler.shuffle(passes)
    return orders


def changes(before: Experiment, after: Experiment) -> Table:
    """Each speed-up in two records, and whatever differs in graphs, pipelines or environment.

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
