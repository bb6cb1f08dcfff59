"""Gathering statements into groups that run tile by tile, in cache and on all cores.

A group grows from the costliest statement that has none yet, along each axis that could be cut.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Compound, Nest, Statement, Tiles, nests
from graphlab.kernels.scheduling.cost import CostModel, trips_of, with_trips
from graphlab.kernels.scheduling.dependences import Dependences, members
from graphlab.kernels.scheduling.independence import Cutting, cuttable_axes
from graphlab.kernels.scheduling.memory import peak_bytes

_TILE_CYCLES = 150
_MOST_TILES = 2**15
_SIZES = sorted(n << k for n in (2, 3) for k in range(22))
_SECOND_BODY = 1.06
"""A last tile of another size has code of its own, which must be worth compiling."""
_LOOSE_EFFICIENCY = 1.2
"""How much longer than the ideal a statement is expected to take if it is left to another group."""


class _Group(NamedTuple):
    bits: int
    ancestors: int
    descendants: int
    cutting: Cutting


class _Timing:
    """The time of a group, for any size of tile."""

    def __init__(self, statements: Sequence[Statement], cutting: Cutting, tiler: "_Tiler") -> None:
        self.cutting, self.model, self.machine = cutting, tiler.model, tiler.model.machine
        self.nests: list[tuple[Nest, float]] = list(with_trips(statements))  # type: ignore[arg-type]
        cut = {buffer for buffer, dims in cutting.dims.items() if dims}
        self.cut_bytes = self.whole_seconds = self.partial_bytes = 0.0
        first_touch = {}
        for nest, trips in self.nests:
            for buffer, count in tiler.touched(nest).items():
                if buffer in cut:
                    self.cut_bytes += trips * count
                    first_touch.setdefault(
                        buffer,
                        min(buffer.nbytes, trips * count)
                        * (buffer not in nest.writes or not buffer.is_scratch),
                    )
                elif buffer in cutting.unfinished:
                    self.partial_bytes += count
                else:
                    self.whole_seconds += trips * count * self.machine.seconds_per_byte(count)
        self.working_set = peak_bytes(statements, cut)
        outside = sum(first_touch.values())
        self.outside_seconds = outside * self.machine.seconds_per_byte(outside)

    def of_tile(self, size: int) -> float:
        share, cuts = size / self.cutting.extent, self.cutting.cuts
        work = sum(
            trips
            * self.model.seconds(
                nest, {cuts[nest]: round(cuts[nest].extent * share)} if nest in cuts else {}
            )
            for nest, trips in self.nests
        )
        traffic = (
            share * self.cut_bytes * self.machine.seconds_per_byte(2 * share * self.working_set)
        )
        return work + traffic + share * self.outside_seconds + self.whole_seconds

    def in_tiles(self, size: int) -> float:
        machine, extent = self.machine, self.cutting.extent
        count = -(-extent // size)
        each = self.of_tile(size) + _TILE_CYCLES * machine.cycle_seconds
        waves = -(-count // machine.cores) + 0.25 * (
            machine.cores > 1
        )  # Threads never end together.
        partials = 2 * count * self.partial_bytes
        seconds = waves * each + partials * machine.seconds_per_byte(
            max(partials, machine.l2_bytes)
        )
        return (seconds + machine.handover_seconds) * (_SECOND_BODY if extent % size else 1)

    def best(self) -> tuple[float, int]:
        extent, cores = self.cutting.extent, self.machine.cores
        shares = [-(-extent // (k * cores)) for k in (1, 2, 4)]
        divisors = [
            n for d in range(1, math.isqrt(extent) + 1) if not extent % d for n in (d, extent // d)
        ]
        aligned = [n for n in divisors if not n % 8] or divisors
        sizes = {
            1,
            *shares,
            *_SIZES,
            *(min(aligned, key=lambda d: abs(d - n)) for n in _SIZES if n < extent),
        }
        sizes = sorted(n for n in sizes if extent / _MOST_TILES <= n < extent)  # type: ignore[assignment]
        return min((self.in_tiles(size), size) for size in sizes)


class _Tiler:
    def __init__(self, model: CostModel, parallel_above: float) -> None:
        self.model, self.least_gain = model, parallel_above
        self.counters = itertools.count()
        self._touched: dict[Nest, dict] = {}  # type: ignore[type-arg]
        self._serial: dict[Statement, float] = {}
        self._within: dict[Statement, tuple[Statement, float]] = {}

    def touched(self, nest: Nest) -> dict:  # type: ignore[type-arg]
        if nest not in self._touched:
            self._touched[nest] = self.model.touched(nest)
        return self._touched[nest]

    def serial(self, statement: Statement) -> float:
        """The seconds that a statement takes on one core."""
        if statement not in self._serial:
            if isinstance(statement, Nest):
                count = sum(self.touched(statement).values())
                traffic = count * self.model.machine.seconds_per_byte(2 * count)
                self._serial[statement] = self.model.seconds(statement, {}) + traffic
            else:
                inside = sum(self.serial(each) for body in statement.bodies for each in body)
                self._serial[statement] = trips_of(statement) * inside
        return self._serial[statement]

    def within(self, statement: Statement) -> tuple[Statement, float]:
        """A statement that is in no group, with groups in its bodies if it has any."""
        if not isinstance(statement, Compound):
            return statement, self.serial(statement)
        if statement not in self._within:
            bodies, seconds = zip(*map(self.block, statement.bodies), strict=True)
            self._within[statement] = (
                statement.replace(bodies=bodies),
                trips_of(statement) * sum(seconds),
            )
        return self._within[statement]

    def seeds(self, statement: Statement) -> list[tuple[Nest, Expr]]:
        if isinstance(statement, Nest):
            return [(statement, axis) for axis in cuttable_axes(statement)]
        inside = [(self.serial(n) * trips, n) for n, trips in with_trips([statement]) if n.axes]  # type: ignore[union-attr]
        nest = max(inside, key=lambda item: item[0], default=(0, None))[1]
        return [(nest, axis) for axis in nest.axes] if isinstance(nest, Nest) else []

    def grow(
        self,
        statements: list[Statement],
        order: Dependences,
        start: int,
        seed: tuple[Nest, Expr],
        taken: int,
    ) -> _Group | None:
        cutting = Cutting(16 * self.model.machine.cores)
        if not cutting.add(statements[start], seed):
            return None
        bits, above, below = 1 << start, order.ancestors[start], order.descendants[start]
        pending = [*order.earlier[start], *order.later[start]]
        for at in pending:  # It grows as statements join.
            grown, up, down = (
                bits | 1 << at,
                above | order.ancestors[at],
                below | order.descendants[at],
            )
            if (taken | bits) >> at & 1 or up & down & ~grown:
                continue
            if cutting.add(statements[at]):
                bits, above, below = grown, up, down
                pending += (*order.earlier[at], *order.later[at])
            else:
                taken |= 1 << at
        return _Group(bits, above, below, cutting)

    def block(self, statements: list[Statement]) -> tuple[list[Statement], float]:
        machine = self.model.machine
        if sum(map(self.serial, statements)) < machine.handover_seconds:
            return statements, sum(map(self.serial, statements))
        order, taken, tried = Dependences(statements), 0, 0
        groups: list[tuple[list[int], Statement, float]] = []
        for start in sorted(range(len(statements)), key=lambda at: -self.serial(statements[at])):
            if (taken | tried) >> start & 1:
                continue
            candidates = []
            for seed in self.seeds(statements[start]):
                if group := self.grow(statements, order, start, seed, taken):
                    inside = [statements[at] for at in members(group.bits)]
                    serial = sum(map(self.serial, inside))
                    tried |= group.bits if serial < machine.handover_seconds else 0
                    if serial >= machine.handover_seconds:
                        seconds, size = _Timing(inside, group.cutting, self).best()
                        score = _LOOSE_EFFICIENCY * serial / machine.cores - seconds
                        candidates.append((score, seconds, size, group, inside))
            if not candidates:
                continue
            score, seconds, size, group, inside = max(
                candidates, key=lambda candidate: candidate[0]
            )
            if score < 0 and seconds > self.least_gain * sum(self.within(s)[1] for s in inside):
                tried |= group.bits
                continue
            taken |= group.bits
            order.merge(group.bits, group.ancestors, group.descendants)
            groups.append(
                (list(members(group.bits)), self.tiles(inside, group.cutting, size), seconds)
            )
        groups += [
            ([at], *self.within(s)) for at, s in enumerate(statements) if not taken >> at & 1
        ]
        ordered = [groups[number] for number in order.in_order([group[0] for group in groups])]
        return [statement for _, statement, _ in ordered], sum(seconds for _, _, seconds in ordered)

    def tiles(self, statements: list[Statement], cutting: Cutting, size: int) -> Tiles:
        counter = ex.axis(f"tile{next(self.counters)}", -(-cutting.extent // size))
        cuts = {nest: cutting.cuts[nest] for nest in nests(statements) if nest in cutting.cuts}
        return Tiles((statements,), counter, cutting.extent, size, cuts, [])


def tile(statements: list[Statement], model: CostModel) -> tuple[list[Statement], float]:
    """The program with its groups, and its seconds. A short one is left on the calling thread."""
    tiler, wake = _Tiler(model, 0.9), model.machine.wake_seconds
    serial = sum(map(tiler.serial, statements))
    if serial > wake:
        tiled, seconds = tiler.block(statements)
        if seconds + wake < serial or not wake:
            return tiled, seconds + wake
    return statements, serial
