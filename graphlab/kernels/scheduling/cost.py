"""What a nest costs, in seconds: its arithmetic, its strided accesses and its memory traffic."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlab.analysis.bodies import ASSUMED_TRIPS
from graphlab.kernels.functions.formulas import Body, body_of, instruction_count
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Access,
    Branch,
    Buffer,
    Index,
    Loop,
    Nest,
    Statement,
    atoms_of,
)
from graphlab.targets import Machine

_RARELY = 1e-9
# Cycles between two instructions of a kind.
_CYCLES = {"const": 0, "axis": 0, "parameter": 0, "bitcast": 0, "reduce": 0.5, "load": 0.4,
           "div": 3.5, "sqrt": 5, "max": 1.5, "min": 1.5, "round": 1.5}  # fmt: skip
_SIMPLE = 0.4
_LIBRARY_CALL = 30
_STRIDED, _GATHERED = 0.8, 1.6
"""Cycles for each lane of an access whose lanes are not adjacent."""
TRANSPOSING = 0.4
"""What is left of that cost when whole squares are transposed."""
_LONGEST_TRANSPOSING = 12
_NEST, _LOOP, _HORIZONTAL = 4, 1.5, 4
_REREAD_BYTES = 0.3
"""What a register tile loads of the operand that is not in cache, for each multiplication."""


def _is_serial(expr: Expr) -> bool:
    """Whether an operation runs one lane at a time."""
    if expr.op == "call":
        return any(map(_is_serial, body_of(expr).exprs))
    if expr.op == "library":
        return expr.args[0].op == "const"
    return expr.op in ("div", "rem") and expr.dtype.kind != "f" and expr.args[1].op != "const"


@functools.cache
def _body_cycles(body: Body) -> float:
    return sum(
        cycles_of(expr) * (1 + (expr.dtype.itemsize > body.parameters[0].dtype.itemsize))
        for expr in body.exprs
    )


def cycles_of(expr: Expr) -> float:
    if expr.op == "call":
        return _body_cycles(body_of(expr))
    if expr.op == "library" and _is_serial(expr):
        return _LIBRARY_CALL
    return _CYCLES.get(expr.op, _SIMPLE)


def lane_bytes(nest: Nest) -> int:
    """The width of most of the nest's values."""
    widths = [e.dtype.itemsize for e in nest.exprs if e.op != "const" and e.dtype.kind in "fi"]
    return 8 if 2 * widths.count(8) > len(widths) else 4


def dimension_along(at: Index, axis: Expr) -> int | None:
    """The dimension in which `axis` moves an index one element at a time, if it moves no other."""
    dims = [dim for dim, i in enumerate(at) if axis in i.axes]
    if len(dims) != 1:
        return None
    if (i := at[dims[0]]) is not axis:
        if ex.terms(i)[0].get(axis) not in (1, -1) or axis in ex.axes_of(atoms_of((i,))):
            return None
    return dims[0]


def minor_of(buffer: Buffer) -> int | None:
    if buffer.minor is not None:
        return buffer.minor
    return next((dim for dim in reversed(range(len(buffer.shape))) if buffer.shape[dim] > 1), None)


def transposed_axis(nest: Nest, vector: Expr, lanes: int) -> Expr | None:
    """The axis along which a short nest reads squares, to transpose them in registers."""
    if (
        nest.reduced
        or nest.ordered
        or vector.extent < lanes
        or instruction_count(nest.exprs) > _LONGEST_TRANSPOSING
    ):
        return None
    for buffer, at in nest.loads:
        minor = minor_of(buffer)
        if minor is not None and dimension_along(at, vector) not in (None, minor):
            for axis in nest.axes:
                if axis.extent >= lanes and ex.terms(at[minor])[0].get(axis) == 1:
                    return axis
    return None


def with_trips(statements: Sequence[Statement], trips: float = 1) -> Iterator[tuple[Nest, float]]:
    """Every nest, with how often it runs."""
    for statement in statements:
        if isinstance(statement, Nest):
            yield statement, trips
        for body in statement.bodies:
            yield from with_trips(body, trips * trips_of(statement))


def trips_of(statement: Statement) -> float:
    if isinstance(statement, Loop):
        return statement.counter.extent
    if isinstance(statement, Branch):
        return _RARELY if statement.rare else 1 / len(statement.bodies)
    return ASSUMED_TRIPS


class Stride(NamedTuple):
    """An access that moves with the vector axis. It costs `cycles` unless `dim` is minor."""

    access: Access
    dim: int | None
    cycles: float
    is_load: bool


class Profile:
    """The work of a nest, by the axes that it depends on. Invariant work is done only once."""

    def __init__(self, nest: Nest, machine: Machine) -> None:
        self.nest, self.every = nest, (*nest.axes, *nest.reduced)
        self.lanes = machine.vector_bytes // lane_bytes(nest)
        self.reductions = sum(expr.op == "reduce" for expr in nest.exprs)
        self.has_calls = any(expr.op == "call" for expr in nest.exprs)
        own = frozenset(self.every)
        work: dict[tuple[frozenset[Expr], bool], float] = collections.defaultdict(float)
        summed = {
            e.args[0] for e in nest.exprs if e.op == "reduce" and e.args[0].op in ("mul", "dot")
        }
        for expr in nest.exprs:
            if expr.op != "const" and expr not in summed:
                axes = own if expr.op == "reduce" else expr.axes
                work[axes, _is_serial(expr)] += cycles_of(expr)
        work[frozenset(nest.axes), False] += sum(
            2.5 if s.combine or s.mask is not None else 0.7 for s in nest.stores
        )
        if nest.calls_a_routine:  # It is seldom called, and until then only the mask is read.
            work = {(own, False): _SIMPLE / self.lanes}
        self.work = [
            ([a for a in self.every if a in axes], serial, cycles)
            for (axes, serial), cycles in work.items()
        ]
        inner = [e for e in nest.exprs if e.op == "load" and not e.axes.isdisjoint(nest.reduced)]
        self.factors = [
            (e.axes, e.attr.buffer.size, e.dtype.itemsize)
            for e in inner
            if not own <= e.axes and not e.axes.isdisjoint(nest.axes)
        ]
        self._strides: dict[Expr | None, list[Stride]] = {None: []}

    def points(self, axes: frozenset[Expr]) -> float:
        fill = 1 if axes.isdisjoint(self.nest.reduced) else self.nest.fill
        return fill * math.prod([axis.extent for axis in self.every if axis in axes])

    def vector_axes(self) -> list[Expr | None]:
        """The axes that may run along the lanes, the innermost first."""
        nest = self.nest
        if nest.calls_a_routine:
            return [None]
        if nest.count is not None:  # All lanes must have equally many terms.
            return [*(axis for axis in nest.axes[::-1] if axis not in nest.count.axes), None]
        axes = [*nest.axes[::-1], *nest.reduced[::-1]]
        if nest.ordered:  # Lanes are stored in order, so only the last axis may repeat a place.
            apart = [
                a for a in axes if all(dimension_along(s.at, a) is not None for s in nest.stores)
            ]
            axes = [axis for axis in axes if axis in apart or axis is nest.axes[-1]]
        return [*axes, None]

    def run_length(self, vector: Expr) -> int:
        """The extent of `vector`, with the axes before it that every access walks in step."""
        group = self.nest.axes if vector in self.nest.axes else self.nest.reduced
        if vector is not group[-1] or vector in self.nest.exprs or self.nest.ordered:
            return vector.extent
        for count in range(len(group), 1, -1):
            run, sizes = group[-count:], tuple(axis.extent for axis in group[-count:])
            for buffer, at in self.nest.accesses:
                moving = tuple([i for i in at if i.op != "const"][-count:])
                if not ex.axes_of(at).isdisjoint(run):
                    if moving != run or tuple(n for n in buffer.shape if n > 1)[-count:] != sizes:
                        break
            else:
                return math.prod(sizes)
        return vector.extent

    def strides(self, vector: Expr | None) -> list[Stride]:
        if vector not in self._strides:
            found = self._strides[vector] = []
            for number, access in enumerate(self.nest.accesses):
                if vector in (axes := ex.axes_of(access.at)):
                    is_load = number < len(self.nest.loads)
                    each = _GATHERED if vector in ex.axes_of(atoms_of(access.at)) else _STRIDED
                    squares = (
                        transposed_axis(self.nest, vector, self.lanes) is not None
                        and each == _STRIDED
                    )
                    cycles = (
                        each
                        * self.points(axes)
                        * (1.5 if not is_load else TRANSPOSING if squares else 1)
                    )
                    found.append(
                        Stride(access, dimension_along(access.at, vector), cycles, is_load)
                    )
        return self._strides[vector]

    def cycles(self, vector: Expr | None, cut: Mapping[Expr, int]) -> float:
        """The cycles of one run if all lanes were adjacent, with some axes `cut` short."""
        nest, share, total = self.nest, 1.0, float(_NEST)
        extents: dict[Expr, float] = {axis: cut.get(axis, axis.extent) for axis in self.every}
        if nest.count is not None:
            extents[nest.reduced[0]] *= nest.fill
        points, outputs = math.prod(extents.values()), math.prod([extents[a] for a in nest.axes])
        if vector is not None:
            length = int(extents[vector])
            if length % self.lanes:
                whole = self.run_length(vector) // math.prod([axis.extent for axis in cut])
                length = max(length, whole * math.prod(cut.values()))
            odd = length < self.lanes and bool(length & (length - 1))
            share = (-(-length // self.lanes) + 0.5 * odd) / length
            if vector in nest.reduced:
                total += points / length * _LOOP + outputs * _HORIZONTAL * self.reductions
            else:
                total += outputs / length * _LOOP
            if self.has_calls and length < 8 * self.lanes:  # It needs two vectors side by side.
                share = (
                    -(-length // (2 * self.lanes)) * (2 if length > self.lanes else 1.6) / length
                )
        for axes, serial, cycles in self.work:
            count = math.prod([extents[axis] for axis in axes])
            total += cycles * count * (share if vector in axes and not serial else 1)
        return total + (self._stalls(vector, extents) * points * share if nest.reduced else 0)

    def _stalls(self, vector: Expr | None, extents: Mapping[Expr, float]) -> float:
        """Cycles for each term of a reduction, for want of accumulators or of loads to share."""
        rows = max([extents[a] for a in self.nest.axes if a is not vector], default=1)
        vectors = 1 if vector is None else -(-extents[vector] // self.lanes)
        if vector is None or vector in self.nest.reduced:
            return max(0.4, 3 / (rows * vectors))
        if rows < 2:
            return max(0.0, 4 / vectors - 0.5)
        rows = rows / -(-rows // 6) if vectors > 1 else min(rows, 8)
        return max(0.0, 4.5 / (rows * min(vectors, 2)) - 0.5) + 0.2 * (vectors == 1) + 0.15 / rows

    def resident_bytes(self, cut: Mapping[Expr, int]) -> float:
        """The smaller operand of a product, which is read again for each part of the other."""
        sizes = [
            min(math.prod([cut.get(a, a.extent) for a in self.every if a in axes]), size) * width
            for axes, size, width in self.factors
        ]
        return min(sizes) if len(sizes) > 1 else 0


class CostModel:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._profiles: dict[Nest, Profile] = {}
        self._touched: dict[Nest, dict[Buffer, float]] = {}

    def profile(self, nest: Nest) -> Profile:
        if nest not in self._profiles:
            self._profiles[nest] = Profile(nest, self.machine)
        return self._profiles[nest]

    def seconds(self, nest: Nest, cut: Mapping[Expr, int]) -> float:
        """The time for one run on data that is in cache, with some axes `cut` short."""
        profile = self.profile(nest)
        cycles = profile.cycles(nest.vector, cut)
        for (buffer, at), dim, extra, _ in profile.strides(nest.vector):
            if dim is None or dim != minor_of(buffer):
                axes = ex.axes_of(at) if cut else ()
                cycles += extra * math.prod(
                    [n / axis.extent for axis, n in cut.items() if axis in axes]
                )
        seconds = cycles * self.machine.cycle_seconds
        if (
            profile.factors
            and nest.count is None
            and (resident := 1.5 * profile.resident_bytes(cut)) > self.machine.l2_bytes
        ):
            points = math.prod([cut.get(axis, axis.extent) for axis in profile.every])
            seconds += points * _REREAD_BYTES * self.machine.seconds_per_byte(resident)
        return seconds

    def touched(self, nest: Nest) -> dict[Buffer, float]:
        """How many bytes of each buffer a run reads or writes."""
        if nest not in self._touched:
            counts: dict[Buffer, float] = collections.defaultdict(float)
            for buffer, at in nest.accesses:
                counts[buffer] += self.profile(nest).points(ex.axes_of(at)) * buffer.dtype.itemsize
            self._touched[nest] = {buffer: min(n, buffer.nbytes) for buffer, n in counts.items()}
        return self._touched[nest]
