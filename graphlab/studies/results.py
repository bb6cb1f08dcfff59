"""The record of an experiment: what was asked for, where it ran, and what came out."""

import statistics
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from graphlab.graph.display import Displayed
from graphlab.measure.tables import Table
from graphlab.measure.timing import TURN_SECONDS, TURNS, Estimate, Timing, require_turns
from graphlab.studies.recipes import Recipe
from graphlab.zoo import SIZES

if TYPE_CHECKING:
    import pandas


COLUMNS = frozenset(
    """
    program family pipeline speedup speedup_low speedup_high ms ms_low ms_high jit_ms jit_ms_low
    jit_ms_high nodes jit_nodes peak_bytes jit_peak_bytes trace_seconds jit_trace_seconds
    compile_seconds jit_compile_seconds optimize_seconds first_call hits drift same_as_jit graph
    optimized
""".split()
)
"""What `Result.row` has besides the metrics."""


@dataclass(frozen=True)
class Plan:
    """Which programs meet which pipelines. `size` and `seed` are those of the zoo's programs.

    `metrics` has the name of each built-in metric, and a hash of the source of any other.
    """

    programs: tuple[str, ...]
    pipelines: dict[str, Recipe]
    size: Literal["small", "large"]
    seed: int
    turns: int = TURNS
    turn_seconds: float = TURN_SECONDS
    metrics: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_turns(self.turns)
        if self.size not in SIZES:
            raise ValueError(f"The size is one of {SIZES}, not {self.size!r}.")


@dataclass(frozen=True)
class Result:
    """One program through one pipeline, timed in turns with plain `jax.jit`.

    Attributes:
        graph: The fingerprint of the program's graph, the same in any process.
        optimized: That of the graph that the pipeline made.
        call: That of the arguments and options. It is empty in a file of version 1.
        metrics: The figure of each of the plan's metrics; `baseline_metrics` has `jax.jit`'s.
    """

    program: str
    family: str
    pipeline: str
    graph: str
    optimized: str
    hits: dict[str, int]
    baseline: Timing
    timing: Timing
    call: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    baseline_metrics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        theirs, ours = self.baseline.samples, self.timing.samples
        if len(theirs) != len(ours) or not all(seconds > 0 for seconds in (*theirs, *ours)):
            raise ValueError(
                f"{self.program} under {self.pipeline} needs one positive time a turn on each side."
            )
        require_turns(len(ours))

    @property
    def speedup(self) -> Estimate:
        """How many times faster than `jax.jit`: exactly 1 if `same_as_jit`."""
        return self.timing.speedup_over(self.baseline)

    @property
    def same_as_jit(self) -> bool:
        """Whether XLA compiled both sides to one program."""
        return self.timing.hlo == self.baseline.hlo

    def figures(self, name: str) -> tuple[float, float]:
        """`jax.jit`'s figure and the pipeline's, for "drift" or a metric."""
        if name == "drift":
            return self.baseline.drift, self.timing.drift
        return self.baseline_metrics[name], self.metrics[name]

    def row(self) -> dict[str, Any]:
        """The result as flat columns."""
        timing, baseline = self.timing, self.baseline
        estimates = {
            "speedup": self.speedup,
            "ms": timing.latency * 1e3,
            "jit_ms": baseline.latency * 1e3,
        }
        row: dict[str, Any] = {k: getattr(self, k) for k in ("program", "family", "pipeline")}
        for name, estimate in estimates.items():
            row |= {
                name: estimate.value,
                f"{name}_low": estimate.low,
                f"{name}_high": estimate.high,
            }
        for name in ("nodes", "peak_bytes", "trace_seconds", "compile_seconds"):
            row |= {name: getattr(timing, name), f"jit_{name}": getattr(baseline, name)}
        for name in self.metrics:
            row[f"jit_{name}"], row[name] = self.figures(name)
        return row | {
            "optimize_seconds": timing.optimize_seconds,
            "first_call": timing.setup_seconds / baseline.setup_seconds,
            "hits": sum(self.hits.values()),
            "drift": timing.drift,
            "same_as_jit": self.same_as_jit,
            "graph": self.graph,
            "optimized": self.optimized,
        }


@dataclass(frozen=True)
class Failure:
    """A program and a pipeline that gave no result, and why."""

    program: str
    pipeline: str
    reason: str

    def __str__(self) -> str:
        return f"{self.program} under {self.pipeline} failed: {self.reason}"


@dataclass(frozen=True, repr=False)
class Experiment(Displayed):
    """Programs x pipelines. One with a plan and no results is a definition, ready for `rerun`."""

    plan: Plan
    environment: dict[str, str] = field(default_factory=dict)
    results: tuple[Result, ...] = ()
    failures: tuple[Failure, ...] = ()

    def __post_init__(self) -> None:
        for result in self.results:
            if (
                not result.metrics.keys()
                == result.baseline_metrics.keys()
                == self.plan.metrics.keys()
            ):
                raise ValueError(
                    f"{result.program} under {result.pipeline} has other metrics than the plan."
                )

    @property
    def quantities(self) -> tuple[str, ...]:
        """What `table` can show."""
        return "speedup", "drift", *self.plan.metrics

    def require(self, quantity: str) -> None:
        if quantity not in self.quantities:
            raise ValueError(f"This experiment has no {quantity!r}, only {list(self.quantities)}.")

    @property
    def remarks(self) -> list[str]:
        """A sentence for each pass that XLA has undone."""
        return [f"{r.program}: {remark}" for r in self.results for remark in r.timing.remarks]

    def to_pandas(self) -> "pandas.DataFrame":
        """One row a result, with the environment in the frame's `attrs`."""
        import pandas

        frame = pandas.DataFrame([result.row() for result in self.results])
        frame.attrs.update(self.environment)
        return frame

    def result(self, program: str, pipeline: str) -> Result | None:
        """That cell, unless it failed or has not run yet."""
        cell = (program, pipeline)
        return next((r for r in self.results if (r.program, r.pipeline) == cell), None)

    def geomean(self, pipeline: str, family: str | None = None) -> float:
        """The geometric mean of a pipeline's speed-ups, over all programs or one family."""
        chosen = [r for r in self.results if r.pipeline == pipeline and family in (None, r.family)]
        if not chosen:
            raise ValueError(f"There is no result for {pipeline!r} on {family or 'any program'}.")
        return statistics.geometric_mean(result.speedup.value for result in chosen)

    def table(self, *quantities: str) -> Table:
        """A row a program, and for each quantity a column a pipeline.

        By default it has them all: speed-ups over `jax.jit` with their intervals, drift, metrics.
        """
        programs, pipelines = self.plan.programs, self.plan.pipelines
        quantities = quantities or self.quantities
        labelled = [("program", [*programs, "geometric mean"])]
        for quantity in quantities:
            self.require(quantity)
            suffix = f" {quantity}" * (quantity != "speedup" and len(quantities) > 1)
            if quantity != "drift":
                label = "jax.jit ms" if quantity == "speedup" else f"jax.jit{suffix}"
                labelled.append((label, [*(self._plain(name, quantity) for name in programs), ""]))
            for pipeline in pipelines:
                cells = [self._cell(program, pipeline, quantity) for program in programs]
                # Over some of the programs, a mean would mislead.
                whole = all(self.result(program, pipeline) for program in programs)
                mean = f"{self.geomean(pipeline):.2f}" if whole else "-"
                labelled.append((pipeline + suffix, [*cells, mean * (quantity == "speedup")]))
        header, cells_by_column = zip(*labelled, strict=True)
        rows = [list(row) for row in zip(*cells_by_column, strict=True)]
        return Table(list(header), rows if "speedup" in quantities else rows[:-1])

    def _cell(self, program: str, pipeline: str, quantity: str) -> str:
        if not (result := self.result(program, pipeline)):
            failed = ((failure.program, failure.pipeline) for failure in self.failures)
            return "failed" if (program, pipeline) in failed else "-"
        if quantity == "speedup":
            return "same HLO" if result.same_as_jit else f"{result.speedup:.2f}"
        return as_text(result.figures(quantity)[1], quantity)

    def _plain(self, program: str, quantity: str) -> str:
        results = [result for result in self.results if result.program == program]
        if not results:
            return "-"
        if quantity != "speedup":
            return as_text(results[0].figures(quantity)[0], quantity)
        return f"{1e3 * statistics.median(s for r in results for s in r.baseline.samples):.2f}"

    def __repr__(self) -> str:
        others = (f"\n{name}\n{self.table(name)}" for name in self.quantities[1:])
        return "\n".join(map(str, [self.table("speedup"), *others, *self.remarks, *self.failures]))


def as_text(figure: float, quantity: str) -> str:
    """A count in full, a drift to two digits, and any other figure to four."""
    if figure == int(figure) and abs(figure) < 1e15:
        return f"{int(figure):,}"
    return f"{figure:.1e}" if quantity == "drift" else f"{figure:.4g}"
