"""Measured time per compiled op, traced back to the layers and the lines that it came from."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax

from graphlab.graph import Graph, Node, Pass, compat, ops
from graphlab.graph.display import Displayed
from graphlab.levels import O3
from graphlab.measure.executable import Executable, Subject
from graphlab.measure.labels import Labelled
from graphlab.measure.recording import own_times, record
from graphlab.measure.sharing import Charge, share_out
from graphlab.measure.tables import Table

Grouping = Literal["primitive", "scope", "source"]

CALLS = 3


@dataclass(frozen=True)
class Share:
    """The part of a compiled op's time that falls to one node. `code` is the text of its line."""

    primitive: str
    type: str
    scope: str
    source: str
    seconds: float
    code: str = ""


@dataclass(frozen=True)
class OpTime:
    """One compiled op. A fusion or a kernel computes many nodes, and is placed at the dearest.

    Attributes:
        name: Its name in the HLO.
        primitive: The JAX primitive; `kernel` for a kernel; `copy` for a copy that XLA added.
        type: What it produces, such as `f32[8,128]`.
        scope: The named scopes around it, joined by `/`.
        source: The user's `file:line`.
        seconds: Its measured time in one call of the program.
        runs: How often it runs in one call.
        shares: That time shared among its nodes by the cost model, dearest first.
    """

    name: str
    primitive: str
    type: str
    scope: str
    source: str
    seconds: float
    runs: int
    shares: tuple[Share, ...] = ()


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

    @property
    def shares(self) -> list[Share]:
        """The time of every op, node by node."""
        return [
            share
            for op in self.ops
            for share in op.shares
            or [Share(op.primitive, op.type, op.scope, op.source, op.seconds)]
        ]

    def by(self, grouping: Grouping, *, depth: int | None = None) -> dict[str, float]:
        """Seconds per primitive, scope or source line, slowest first.

        `depth` keeps only that many outer scopes, which sums a model by block.
        """
        if grouping not in ("primitive", "scope", "source"):
            raise ValueError(f"Group by 'primitive', 'scope' or 'source', not {grouping!r}.")
        totals: dict[str, float] = {}
        for share in self.shares:
            key = getattr(share, grouping)
            key = "/".join(key.split("/")[:depth]) if grouping == "scope" else key
            totals[key] = totals.get(key, 0.0) + share.seconds
        return dict(sorted(totals.items(), key=lambda total: -total[1]))

    def table(
        self, by: Grouping | None = None, *, depth: int | None = None, top: int = 15
    ) -> Table:
        """The `top` ops, or groups of nodes, and one row for the rest."""
        header: list[str] = [by] if by else ["primitive", "result", "scope", "source"]
        if by:
            rows = [([key or "(none)"], time) for key, time in self.by(by, depth=depth).items()]
        else:
            rows = [
                ([op.primitive, op.type[:40], *_whereabouts(op)], op.seconds) for op in self.ops
            ]
        if by == "source":
            code = {share.source: share.code[:80] for share in self.shares}
            header.append("code")
            rows = [([line, code.get(line, "")], time) for (line,), time in rows]
        if rest := rows[top:]:
            label = [f"{len(rest)} more", *[""] * (len(header) - 1)]
            rows[top:] = [(label, sum(time for _, time in rest))]
        total = self.seconds or 1.0
        cells = [[*labels, f"{1e3 * time:.3f}", f"{time / total:.0%}"] for labels, time in rows]
        return Table([*header, "ms", "share"], cells, labels=len(header))

    def __repr__(self) -> str:
        return f"{self.table('source')!r}\n\n{self.table()!r}"


def _whereabouts(op: OpTime) -> list[str]:
    """The scope and the line of an op's dearest node, and how many others it spans."""
    spans = [len({getattr(share, field) for share in op.shares}) for field in ("scope", "source")]
    return [
        f"{place or '(none)'} and {count - 1} more" if count > 1 else place
        for place, count in zip((op.scope, op.source), spans, strict=True)
    ]


def profile(
    fn: Callable[..., Any], *args: Any, pipeline: Pass = O3, calls: int = CALLS, **options: Any
) -> Profile:
    """Measure each op of `optimize(fn, **options)` as the median of a few warm calls.

    The time of a kernel, or of one of XLA's fusions, is shared among its nodes by the cost model.
    `pipeline=graphlab.O0` profiles what plain `jax.jit` runs.

    >>> def layer(x):
    ...     with jax.named_scope("dense"):
    ...         return x @ x
    >>> list(graphlab.profile(layer, jnp.ones((64, 64))).by("scope"))
    ['dense']
    """
    if calls < 1:
        raise ValueError(f"A profile needs at least one call, not {calls}.")
    subject = Subject(fn, args, options)
    staged = subject.stage(pipeline)
    profiler = Profiler(subject, subject.comparable(staged).graph, staged.pipeline.compiler_options)
    return profile_of(profiler.charges(calls))


class Profiler:
    """One graph of a call, compiled so that its ops can be traced back to its nodes."""

    def __init__(self, subject: Subject, graph: Graph, xla_options: Mapping[str, Any]) -> None:
        self._subject, self._xla_options = subject, xla_options
        self.labelled = Labelled(graph, subject.trips(graph))

    @functools.cached_property
    def executable(self) -> Executable:
        return self._compiled({})

    def charges(self, calls: int = CALLS) -> list[Charge]:
        """Record some calls, and share the median time of each op among its nodes."""
        if jax.default_backend() == "gpu":  # In a CUDA graph, all kernels carry the graph's name.
            executable = self._compiled({"xla_gpu_enable_command_buffer": ""})
        else:
            executable = self.executable
        executable.seconds()
        recorded = [record(executable.seconds, executable.hlo.module) for _ in range(calls)]
        times = list(map(own_times, recorded))
        runs = collections.Counter(name for _, _, name in recorded[0])
        seconds = {name: statistics.median(each.get(name, 0.0) for each in times) for name in runs}
        return share_out(executable.hlo, self.labelled, seconds, runs)

    def _compiled(self, xla_options: Mapping[str, Any]) -> Executable:
        with compat.keeping_names():
            options = {**self._xla_options, **xla_options}
            return self._subject.of_graph("", self.labelled.graph, 0.0, options)


def result_types(node: Node) -> str:
    return ", ".join(map(repr, node.outputs))


def profile_of(charges: Sequence[Charge]) -> Profile:
    """The plain record of these charges, which holds on to no graph."""
    timed = [_op_time(list(group)) for _, group in itertools.groupby(charges, lambda c: c.op.name)]
    return Profile(tuple(sorted(timed, key=lambda op: -op.seconds)))


def _op_time(charges: list[Charge]) -> OpTime:
    op, runs = charges[0].op, charges[0].runs
    shares = sorted(map(_share, charges), key=lambda share: -share.seconds)
    first, seconds = shares[0], sum(share.seconds for share in shares)
    kernel = next((c.place.kernel for c in charges if c.place and c.place.kernel), None)
    primitive, result = (ops.KERNEL, result_types(kernel)) if kernel else (first.primitive, op.type)
    return OpTime(op.name, primitive, result, first.scope, first.source, seconds, runs, (*shares,))


def _share(charge: Charge) -> Share:
    if charge.place is None:
        return Share(charge.op.opcode, charge.op.type, "", "", charge.seconds)
    node = charge.place.node
    line, primitive = node.source, "copy" if charge.is_copy else node.op
    return Share(primitive, result_types(node), node.scope, str(line), charge.seconds, line.code)
