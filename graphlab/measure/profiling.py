"""Measured time per compiled op, traced back to the layer and the line that it came from."""

import itertools
import math
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax

from graphlab.graph.display import Displayed
from graphlab.graph.source import Source, is_user_file
from graphlab.measure.executable import compile_call
from graphlab.measure.hlo_text import Hlo, Instruction
from graphlab.measure.tables import Table

Grouping = Literal["primitive", "scope", "source"]
Span = tuple[float, float, str]  # When an op started and ended, and its name.

_HEAVY = ("convolution", "dot", "custom-call", "scatter", "gather", "reduce-window", "reduce")
_STRUCTURE = re.compile(
    r"while|body|cond|branch_\d+_fun|closed_call|checkpoint|rematted_computation"
    r"|custom_[jv][vj]p_call|eval_jaxpr|shard_map|.*->.*|"
)


@dataclass(frozen=True)
class OpTime:
    """One compiled op, which is often a fusion of several nodes and is named for the heaviest.

    Attributes:
        name: Its name in the HLO.
        primitive: The JAX primitive; the HLO opcode, for an op that XLA added.
        type: What it produces, such as `f32[8,128]`.
        scope: The named scopes around it, joined by `/`.
        source: The user's `file:line`.
        seconds: Its time in one call of the program.
        runs: How often it runs in one call.
    """

    name: str
    primitive: str
    type: str
    scope: str
    source: str
    seconds: float
    runs: int


@dataclass(frozen=True, repr=False)
class Profile(Displayed):
    """Where a program's time goes: its ops, slowest first.

    Each instant is charged to the running op that started last, so a loop is not charged for its
    body. Recording slows tiny ops: for a latency, use `compare`.
    """

    ops: tuple[OpTime, ...]

    @property
    def seconds(self) -> float:
        return sum(op.seconds for op in self.ops)

    def by(self, grouping: Grouping, *, depth: int | None = None) -> dict[str, float]:
        """Seconds per primitive, scope or source line, slowest first.

        `depth` keeps only that many outer scopes, which sums a model by block.
        """
        if grouping not in ("primitive", "scope", "source"):
            raise ValueError(f"Group by 'primitive', 'scope' or 'source', not {grouping!r}.")
        totals: dict[str, float] = {}
        for op in self.ops:
            key = getattr(op, grouping)
            key = "/".join(key.split("/")[:depth]) if grouping == "scope" else key
            totals[key] = totals.get(key, 0.0) + op.seconds
        return dict(sorted(totals.items(), key=lambda total: -total[1]))

    def table(
        self, by: Grouping | None = None, *, depth: int | None = None, top: int = 15
    ) -> Table:
        """The `top` ops, or groups of ops, and one row for the rest."""
        header: list[str] = [by] if by else ["primitive", "result", "scope", "source"]
        if by:
            rows = [([key or "(none)"], time) for key, time in self.by(by, depth=depth).items()]
        else:
            rows = [
                ([op.primitive, op.type[:40], op.scope, op.source], op.seconds) for op in self.ops
            ]
        if rest := rows[top:]:
            label = [f"{len(rest)} more", *[""] * (len(header) - 1)]
            rows[top:] = [(label, sum(time for _, time in rest))]
        total = self.seconds or 1.0
        cells = [[*labels, f"{1e3 * time:.3f}", f"{time / total:.0%}"] for labels, time in rows]
        return Table([*header, "ms", "share"], cells, labels=len(header))

    def __repr__(self) -> str:
        return repr(self.table())


def profile(fn: Callable[..., Any], *args: Any, calls: int = 3, **options: Any) -> Profile:
    """Measure each op of `optimize(fn, **options)` as the median of a few warm calls.

    `pipeline=graphlab.O0` profiles what plain `jax.jit` runs. A kernel counts as one op, so to
    see each layer use `pipeline=graphlab.O3.without("compile_kernels")`.

    >>> def layer(x):
    ...     with jax.named_scope("dense"):
    ...         return x @ x
    >>> list(graphlab.profile(layer, jnp.ones((64, 64))).by("scope"))
    ['dense']
    """
    if calls < 1:
        raise ValueError(f"A profile needs at least one call, not {calls}.")
    if jax.default_backend() == "gpu":  # In a CUDA graph, all kernels carry the graph's name.
        given = options.get("compiler_options") or {}
        options["compiler_options"] = {**given, "xla_gpu_enable_command_buffer": ""}
    executable = compile_call(fn, args, **options)
    executable.seconds()
    hlo = executable.hlo
    recorded = [_record(executable.seconds, hlo.module) for _ in range(calls)]
    times, runs = list(map(own_times, recorded)), Counter(name for _, _, name in recorded[0])
    seconds = {name: statistics.median(each.get(name, 0.0) for each in times) for name in runs}
    ran = (op for body in hlo.computations.values() for op in body if op.name in runs)
    ops = (_described(hlo, op, seconds[op.name], runs[op.name]) for op in ran)
    return Profile(tuple(sorted(ops, key=lambda op: -op.seconds)))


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


def _described(hlo: Hlo, op: Instruction, seconds: float, runs: int) -> OpTime:
    """What XLA added or rewrote has no label, and takes the place of its nearest neighbour."""
    part = _heaviest(hlo, op)
    nearby = itertools.chain([part, op], (_heaviest(hlo, other) for other in hlo.around(op)))
    if part.opcode == "convolution":  # Its label may survive on the transpose of its result.
        wired = (i for o in itertools.islice(hlo.around(op), 8) for i in (o, *hlo.inside(o)))
        relatives = (i for i in (part, *wired) if i.path.endswith("conv_general_dilated"))
        nearby = itertools.chain(relatives, nearby)
    placed = next((other for other in nearby if other.frame), part)
    primitive = part.path.partition(";")[0].rpartition("/")[2] if part.frame else part.opcode
    scope = "/".join(scope_names(placed.path.partition(";")[0].rpartition("/")[0]))
    lines = (str(Source(*place)) for place in hlo.stack(placed) if is_user_file(place[0]))
    return OpTime(op.name, primitive, op.type, scope, next(lines, ""), seconds, runs)


def _heaviest(hlo: Hlo, op: Instruction) -> Instruction:
    """XLA labels a fusion with any one of its parts; the heaviest explains the time better."""
    if op.opcode != "fusion":
        return op
    parts = hlo.inside(op)[::-1]
    heavy = (part for opcode in _HEAVY for part in parts if part.opcode == opcode)
    return next(heavy, None) or next((part for part in [op, *parts] if part.frame), parts[0])


def scope_names(path: str) -> list[str]:
    """The user's own scopes in a JAX name stack.

    >>> scope_names("jit(f)/transpose(jvp(mlp))/while/body/gate")
    ['mlp', 'gate']
    """
    parts = re.sub(r"jit\([^()]*\)", "", path).split("/")
    names = (re.sub(r"^(?:(?:jvp|transpose|vmap)\()+(.*?)\)+$", r"\1", part) for part in parts)
    return [name for name in names if not _STRUCTURE.fullmatch(name)]


def _record(call: Callable[[], Any], module: str) -> list[Span]:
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
