"""The further quantities that an experiment records: the user's own, and some by name."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphlab.graph import Graph, flops
from graphlab.measure.timing import Timing
from graphlab.pipeline import Pipeline, name_of
from graphlab.studies.recipes import source_hash
from graphlab.zoo import Program


@dataclasses.dataclass(frozen=True, eq=False)
class Version:
    """What a metric is given: one program through one pipeline, which is `O0` for `jax.jit`.

    Attributes:
        graph: The graph that the pipeline made.
        outputs: Its results on the program's arguments, as the function returns them.
        expected: Those of `jax.jit`.
    """

    program: Program
    pipeline: Pipeline
    graph: Graph
    timing: Timing
    outputs: Any = dataclasses.field(repr=False)
    expected: Any = dataclasses.field(repr=False)


Metric = Callable[[Version], Any]
Metrics = Mapping[str, str | Metric] | Iterable[str | Metric]
"""Functions of a `Version` and names of built-in metrics, in a list or under their own names."""

BUILT_IN: Mapping[str, Metric] = {
    "flops": lambda version: flops(version.graph),
    "memory": lambda version: version.timing.peak_bytes,
}


def named_metrics(metrics: Metrics, taken: Iterable[str]) -> dict[str, str | Metric]:
    """The metrics by their columns, none of which may be among `taken`."""
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        items = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        pairs = [(item if isinstance(item, str) else name_of(item), item) for item in items]
    columns = set(taken)
    for name, metric in pairs:
        if not callable(metric) and metric not in tuple(BUILT_IN):
            raise ValueError(f"A metric is a function, or one of {list(BUILT_IN)}; not {metric!r}.")
        if not isinstance(name, str) or not columns.isdisjoint([name, f"jit_{name}"]):
            raise ValueError(
                f"A metric cannot be called {name!r}: it needs a name that no other column has, "
                'as in metrics={"accuracy": fn}.'
            )
        columns.update([name, f"jit_{name}"])
    return dict(pairs)


def metric_hash(metric: str | Metric) -> str:
    """What a file keeps of a metric: the name of a built-in one, or a hash of the user's."""
    return metric if isinstance(metric, str) else source_hash(metric)


def evaluate(metrics: Mapping[str, str | Metric], version: Version) -> dict[str, float]:
    figures = {}
    for name, metric in metrics.items():
        try:
            figures[name] = float(
                (BUILT_IN[metric] if isinstance(metric, str) else metric)(version)
            )
            if not math.isfinite(figures[name]):
                raise ValueError(f"it gave {figures[name]}")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"the metric {name!r} gave no finite number ({cause})") from error
    return figures
