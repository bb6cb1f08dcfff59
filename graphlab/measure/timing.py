"""Interleaved timing, and the records that hold its results.

A machine's speed drifts by far more than most rewrites gain. So the sides of a comparison take
turns, and a speed-up is the median of the turn-by-turn ratios.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from graphlab.graph.display import Displayed
from graphlab.measure.tables import Table

Clock = Callable[[], float]
"""Does the work once, and says how many seconds that took."""

Progress = Callable[[int, int], object]
"""Is told how many steps are done, and of how many. It may raise to stop the measurement."""

TURNS = 9
TURN_SECONDS = 0.05
FEWEST_TURNS = 6  # Even the whole range of five samples holds their median only 94% of the time.


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval.

    >>> median([2.0, 2.1, 1.9, 2.2, 9.0, 2.0, 1.8, 2.1, 2.0])
    Estimate(value=2.0, low=1.9, high=2.2)
    >>> f"{Estimate(0.0020, 0.0019, 0.0022) * 1e3:.1f}"
    '2.0 [1.9, 2.2]'
    """

    value: float
    low: float
    high: float

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def overlaps(self, other: "Estimate") -> bool:
        """Whether the two intervals share a point."""
        return self.low <= other.high and other.low <= self.high


def median(samples: Sequence[float]) -> Estimate:
    """The median, with the interval of the sign test: it assumes nothing about the noise."""
    require_turns(len(samples))
    ordered, count = sorted(samples), len(samples)
    tails = itertools.accumulate(math.comb(count, below) for below in range(count))
    rank = sum(40 * tail <= 2**count for tail in tails)  # Each tail holds at most 2.5%.
    return Estimate(statistics.median(ordered), ordered[rank - 1], ordered[-rank])


def ratio(baseline: Sequence[float], samples: Sequence[float]) -> Estimate:
    """How many times faster `samples` are than the `baseline` samples of the same turns."""
    return median([theirs / ours for theirs, ours in zip(baseline, samples, strict=True)])


def require_turns(turns: int) -> None:
    if turns < FEWEST_TURNS:
        raise ValueError(f"A 95% interval needs at least {FEWEST_TURNS} turns, not {turns}.")


def clock(fn: Callable[..., Any], *args: Any) -> Clock:
    """A clock for any callable. It waits for JAX's asynchronous results."""

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(fn(*args))
        return time.perf_counter() - start

    return seconds


def interleave(
    clocks: Sequence[Clock],
    *,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: Progress | None = None,
) -> list[tuple[float, ...]]:
    """Warm every clock up, then give each one's seconds per call in each turn.

    A turn calls a clock as often as fits in `turn_seconds`, and at least once.

    >>> slow, fast = interleave([lambda: 0.5, lambda: 0.25], turns=6)
    >>> ratio(slow, fast).value
    2.0
    """
    require_turns(turns)
    for tick in clocks:
        tick()
    samples: list[list[float]] = [[] for _ in clocks]
    for turn in range(turns):
        for offset in range(len(clocks)):
            side = (turn + offset) % len(clocks)  # No side always goes first.
            calls, spent = 1, clocks[side]()
            while spent < turn_seconds:
                calls, spent = calls + 1, spent + clocks[side]()
            samples[side].append(spent / calls)
        if progress:
            progress(turn + 1, turns)
    return [tuple(side) for side in samples]


@dataclass(frozen=True)
class Timing(Displayed):
    """What one version of a program costs.

    Attributes:
        name: Which version, such as `"jax.jit"` or `"O3"`.
        samples: Seconds per call, one figure a turn.
        trace_seconds: Tracing the Python function.
        optimize_seconds: Running the pipeline.
        compile_seconds: Lowering, and XLA's compilation.
        peak_bytes: The arguments, results and temporaries of the compiled program.
        nodes: The size of the graph, nested bodies included.
        hlo: The fingerprint of the compiled program. Equal ones differ in time only by noise.
        drift: The largest difference from the baseline's outputs, relative to their magnitude.
        undone: The user's passes that changed the graph, but not what XLA compiled.
    """

    name: str
    samples: tuple[float, ...]
    trace_seconds: float
    optimize_seconds: float
    compile_seconds: float
    peak_bytes: int
    nodes: int
    hlo: str
    drift: float
    undone: tuple[str, ...] = ()

    @property
    def remarks(self) -> list[str]:
        """A sentence for each pass that XLA has undone."""
        return [
            f"XLA has undone `{name}` in {self.name}: it compiles the same work without that pass."
            for name in self.undone
        ]

    @property
    def latency(self) -> Estimate:
        """Seconds per call."""
        return median(self.samples)

    @property
    def setup_seconds(self) -> float:
        """All that the first call waits for before the program starts."""
        return self.trace_seconds + self.optimize_seconds + self.compile_seconds

    def speedup_over(self, other: "Timing") -> Estimate:
        """How many times faster this is than a version timed in the same turns.

        It is exactly 1 if XLA compiled both to one program, since any difference is then noise.
        """
        if self.hlo == other.hlo:
            return Estimate(1.0, 1.0, 1.0)
        return ratio(other.samples, self.samples)


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Versions of one program, timed in the same turns. The first is the baseline."""

    timings: tuple[Timing, ...]

    @property
    def baseline(self) -> Timing:
        return self.timings[0]

    def __getitem__(self, name: str) -> Timing:
        for timing in self.timings:
            if timing.name == name:
                return timing
        raise KeyError(f"{name!r} was not timed; these were: {[t.name for t in self.timings]}")

    def speedup(self, name: str) -> Estimate:
        """How many times faster than the baseline that version is."""
        return self._first_like(name).speedup_over(self.baseline)

    def latency(self, name: str) -> Estimate:
        """Seconds per call. Versions that are one program get one figure, that of the first."""
        return self._first_like(name).latency

    def same_as(self, name: str) -> str | None:
        """The first earlier version that XLA compiled to the same instructions, if any."""
        first = self._first_like(name)
        return None if first.name == name else first.name

    def _first_like(self, name: str) -> Timing:
        hlo = self[name].hlo
        return next(timing for timing in self.timings if timing.hlo == hlo)

    def table(self) -> Table:
        """One row a version."""
        header = ["", "nodes", "latency ms", "speed-up", "trace s", "optimise s", "compile s"]
        rows = [
            (
                timing.name,
                str(timing.nodes),
                f"{self.latency(timing.name) * 1e3:.3f}",
                self._verdict(timing),
                f"{timing.trace_seconds:.2f}",
                f"{timing.optimize_seconds:.2f}",
                f"{timing.compile_seconds:.2f}",
                f"{timing.peak_bytes / 2**20:.1f}",
                f"{timing.drift:.0e}" if timing.drift else "0",
            )
            for timing in self.timings
        ]
        return Table([*header, "peak MiB", "drift"], rows)

    def _verdict(self, timing: Timing) -> str:
        if twin := self.same_as(timing.name):
            return f"same HLO as {twin}" + ", other constants" * (timing.drift != self[twin].drift)
        return "" if timing is self.baseline else f"{self.speedup(timing.name):.2f}"

    def __repr__(self) -> str:
        return "\n".join([repr(self.table()), *(r for each in self.timings for r in each.remarks)])
