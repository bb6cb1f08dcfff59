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


@dataclass(frozen=True)
class Plan:
    """Which programs meet which pipelines. `size` and `seed` are those of the zoo's programs."""

    programs: tuple[str, ...]
    pipelines: dict[str, Recipe]
    size: Literal["small", "large"]
    seed: int
    turns: int = TURNS
    turn_seconds: float = TURN_SECONDS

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

    def table(self) -> Table:
        """Speed-ups over `jax.jit` with their intervals: a row a program, a column a pipeline."""
        failed = {(failure.program, failure.pipeline) for failure in self.failures}

        def cell(program: str, pipeline: str) -> str:
            if result := self.result(program, pipeline):
                return "same HLO" if result.same_as_jit else f"{result.speedup:.2f}"
            return "failed" if (program, pipeline) in failed else "-"

        def plain(program: str) -> str:
            samples = [s for r in self.results if r.program == program for s in r.baseline.samples]
            return f"{1e3 * statistics.median(samples):.2f}" if samples else "-"

        def mean(pipeline: str) -> str:  # Over some of the programs, it would mislead.
            whole = all(self.result(program, pipeline) for program in programs)
            return f"{self.geomean(pipeline):.2f}" if whole else "-"

        programs, pipelines = self.plan.programs, self.plan.pipelines
        rows = [[name, plain(name), *(cell(name, p) for p in pipelines)] for name in programs]
        rows.append(["geometric mean", "", *map(mean, pipelines)])
        return Table(["program", "jax.jit ms", *pipelines], rows)

    def __repr__(self) -> str:
        return "\n".join(map(str, [self.table(), *self.failures]))
