"""The record that `explain` returns, and its form as text."""

import dataclasses
import os
from collections.abc import Iterator

from graphlab.graph import Source
from graphlab.graph.display import Displayed
from graphlab.measure.limits import Limits
from graphlab.measure.profiling import Profile
from graphlab.measure.tables import Table
from graphlab.measure.timing import Comparison, Estimate
from graphlab.run import Run

_MOST_SHOWN = 8
_SMALLEST_SHOWN = 0.01

HOW_MEASURED = (
    "Each compiled op is measured, and each side is scaled to its latency. Lines that run in one "
    "kernel or fusion share its time by the cost model's estimates."
)


def duration(seconds: float) -> str:
    """Three digits, in the unit that suits them.

    >>> duration(0.01234), duration(0.0000456), duration(0)
    ('12.3 ms', '45.6 µs', '0')
    """
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return "0"


@dataclasses.dataclass(frozen=True)
class LineTime:
    """A line of Python, with its seconds in one call under `jax.jit` and when optimised."""

    source: Source
    code: str
    before: float
    after: float

    @property
    def place(self) -> str:
        """The file and line, with the folders of its package if it is a library's."""
        _, found, inside = self.source.file.rpartition("-packages" + os.sep)
        return f"{inside}:{self.source.line}" if found else str(self.source)


@dataclasses.dataclass(frozen=True)
class Finding(LineTime):
    """All that is known about one of the user's lines.

    Attributes:
        done: What graphlab did to it.
        left: What it did not do, and why.
        utilisation: Its rate as a fraction of the machine's limit, if that can be counted.
        limit: The same in words, with the limit that is nearest.
        advice: What to try next.
        frames: The lines of libraries that did its work, dearest first.
    """

    done: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    utilisation: float | None = None
    limit: str = ""
    advice: tuple[str, ...] = ()
    frames: tuple[LineTime, ...] = ()

    def remarks(self) -> list[tuple[str, str]]:
        """Each sentence about the line, after a word for its kind."""
        kinds = {"Done": self.done, "Left": self.left, "Limit": [self.limit], "Try": self.advice}
        return [(kind, text) for kind, texts in kinds.items() for text in texts if text]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayed):
    """Where the time of one call goes, before and after, and why.

    Attributes:
        name: The function's name.
        parts: The user's lines, from the one that takes longest now.
        times: The latencies under `jax.jit` and under the pipeline.
        before: The profile under `jax.jit`.
        after: The profile under the pipeline.
        run: What the pipeline did.
        limits: The machine's measured rates.
        advice: What to try for the call as a whole.
    """

    name: str
    parts: tuple[Finding, ...]
    times: Comparison
    before: Profile
    after: Profile
    run: Run
    limits: Limits
    advice: tuple[str, ...]

    @property
    def speedup(self) -> Estimate:
        return self.times.speedup(self.times.timings[1].name)

    @property
    def verdict(self) -> str:
        """The latencies and the speed-up, in a sentence."""
        plain, ours = self.times.timings
        before, speedup = f"{duration(plain.latency.value)} under {plain.name}", self.speedup
        if self.times.same_as(ours.name):
            return f"{before}, and the same under {ours.name}: XLA compiles both to the same HLO."
        both = f"{before} and {duration(ours.latency.value)} under {ours.name}"
        noise = ", which is within the noise" * (speedup.low <= 1 <= speedup.high)
        return f"{both}: {speedup:.2f} times the speed{noise}."

    def notable(self) -> tuple[list[Finding], list[Finding]]:
        """The parts that take, or took, enough of the time to be worth reading; and the rest."""
        before = sum(part.before for part in self.parts) or 1.0
        after = sum(part.after for part in self.parts) or 1.0
        share = {part: max(part.before / before, part.after / after) for part in self.parts}
        dearest = sorted(share, key=lambda part: -share[part])[:_MOST_SHOWN]
        shown = {part for part in dearest if share[part] >= _SMALLEST_SHOWN}
        return [p for p in self.parts if p in shown], [p for p in self.parts if p not in shown]

    def table(self) -> Table:
        """One row for every line."""
        rows = [
            [
                part.place,
                part.code[:80],
                duration(part.before),
                duration(part.after),
                "" if part.utilisation is None else f"{part.utilisation:.0%}",
            ]
            for part in self.parts
        ]
        return Table(["line", "code", "before", "after", "of the limit"], rows, labels=2)

    def __repr__(self) -> str:
        shown, rest = self.notable()
        head = [f"{self.name} takes {self.verdict}", *(f"Try: {text}" for text in self.advice)]
        blocks = [head, *(list(_lines(part)) for part in shown)]
        if rest:
            before, after = sum(p.before for p in rest), sum(p.after for p in rest)
            blocks.append([f"Other lines ({len(rest)}): {duration(before)} -> {duration(after)}"])
        return "\n\n".join("\n".join(block) for block in [*blocks, [HOW_MEASURED]])


def _lines(part: Finding) -> Iterator[str]:
    yield f"{part.place}: {duration(part.before)} -> {duration(part.after)}"
    yield from [f"  {part.code}"] * bool(part.code)
    yield from (f"  {kind}: {text}" for kind, text in part.remarks())
    for frame in part.frames:
        times = f"{duration(frame.before)} -> {duration(frame.after)}"
        yield f"    {frame.place} in {frame.source.function}: {times}"
        yield f"      {frame.code}"
