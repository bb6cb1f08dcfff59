"""Gathering statements into groups that run tile by tile, on all cores and in cache.

A group grows from the costliest statement that has none yet, along each axis that could be cut.
The body of a parallel tile that is still too large for the cache is tiled again, on its own core.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Buffer,
    Compound,
    Loop,
    Nest,
    Statement,
    count_uses,
    nests,
    transform,
)
from graphlab.kernels.scheduling.carving import Group, carve
from graphlab.kernels.scheduling.cost import CostModel, trips_of, with_trips
from graphlab.kernels.scheduling.dependences import Dependences, members
from graphlab.kernels.scheduling.independence import Cutting, cuttable_axes
from graphlab.kernels.scheduling.tile_sizes import TileTimes

_LEAST_GAIN = 0.95
_LOOSE_EFFICIENCY = 1.15
"""How much longer than the ideal a statement is expected to take if it is left to another group."""
_NEARBY = 6
"""Statements this close may join a group without sharing a buffer with it."""


class _Grown(NamedTuple):
    """A set of statements, and the sets that must run before and after it."""

    bits: int
    ancestors: int
    descendants: int
    cutting: Cutting


class _Candidate(NamedTuple):
    score: float
    seconds: float
    size: int
    grown: _Grown
    times: TileTimes


class _Tiler:
    def __init__(
        self, model: CostModel, uses: collections.Counter[Buffer], counters: Iterator[int]
    ) -> None:
        self.model, self.machine, self.uses, self.counters = model, model.machine, uses, counters
        self._serial: dict[Statement, float] = {}
        self._within: dict[Statement, tuple[Statement, float]] = {}

    def serial(self, statement: Statement) -> float:
        """The seconds that a statement takes on one core."""
        if statement not in self._serial:
            if isinstance(statement, Nest):
                count = sum(self.model.touched(statement).values())
                traffic = count * self.machine.seconds_per_byte(2 * count)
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
        inside = [
            (self.serial(nest) * trips, nest)
            for nest, trips in with_trips([statement])
            if nest.axes
        ]
        costliest = max(inside, key=lambda item: item[0], default=(0, None))[1]
        return [(costliest, axis) for axis in costliest.axes] if costliest else []

    def grow(
        self,
        statements: list[Statement],
        order: Dependences,
        start: int,
        seed: tuple[Nest, Expr],
        taken: int,
    ) -> _Grown | None:
        """Statements that share a buffer with the group join first, and then short ones nearby."""
        cutting = Cutting(16 * self.machine.cores)
        if not cutting.add(statements[start], seed):
            return None
        bits, above, below = 1 << start, order.ancestors[start], order.descendants[start]
        linked, nearby = collections.deque(order.neighbours(start)), collections.deque([start])
        while linked or nearby:
            if not linked:
                at = nearby.popleft()
                around = range(max(0, at - _NEARBY), min(len(statements), at + _NEARBY + 1))
                linked.extend(
                    n for n in around if self.could_ride_along(statements[n], cutting, seed[1])
                )
                continue
            at = linked.popleft()
            grown = bits | 1 << at
            up = above | order.ancestors[at]
            down = below | order.descendants[at]
            if (taken | bits) >> at & 1 or up & down & ~grown:
                continue
            if cutting.add(statements[at]):
                bits, above, below = grown, up, down
                linked.extend(order.neighbours(at))
                nearby.append(at)
            else:
                taken |= 1 << at
        return _Grown(bits, above, below, cutting)

    def could_ride_along(self, statement: Statement, cutting: Cutting, axis: Expr) -> bool:
        """Whether a nest shares the group's operands, or is too short for a group of its own."""
        if not isinstance(statement, Nest) or self.machine.cores == 1:
            return False
        if sum(own.extent == axis.extent for own in (*statement.axes, *statement.reduced)) != 1:
            return False
        return self.serial(statement) < 10 * self.machine.handover_seconds or any(
            map(cutting.dims.get, statement.reads)
        )

    def candidate(self, statements: list[Statement], grown: _Grown) -> _Candidate:
        inside = [statements[at] for at in members(grown.bits)]
        times = TileTimes(inside, grown.cutting, self.uses, self.model)
        seconds, size = times.best()
        loose = _LOOSE_EFFICIENCY * sum(map(self.serial, inside)) / self.machine.cores
        return _Candidate(loose - seconds, seconds, size, grown, times)

    def pays(self, best: _Candidate, inside: list[Statement]) -> bool:
        if self.machine.cores == 1:
            return best.seconds < _LEAST_GAIN * best.times.of_tile(best.grown.cutting.extent)
        return best.score > 0 or best.seconds < _LEAST_GAIN * sum(self.within(s)[1] for s in inside)

    def block(self, statements: list[Statement]) -> tuple[list[Statement], float]:
        least, total = self.machine.handover_seconds, sum(map(self.serial, statements))
        if total < least:
            return statements, total
        order, taken, tried = Dependences(statements), 0, 0
        groups: list[tuple[list[int], Statement, float]] = []
        # Of equals the later goes first, and so takes the copies that are made for it.
        backwards = reversed(range(len(statements)))
        for start in sorted(backwards, key=lambda at: -self.serial(statements[at])):
            if (taken | tried) >> start & 1:
                continue
            candidates, covered = [], 0
            for seed in self.seeds(statements[start]):
                if grown := self.grow(statements, order, start, seed, taken):
                    covered |= grown.bits
                    if sum(self.serial(statements[at]) for at in members(grown.bits)) >= least:
                        candidates.append(self.candidate(statements, grown))
            best = max(candidates, key=lambda candidate: candidate.score, default=None)
            positions = list(members(best.grown.bits)) if best else []
            if not best or not self.pays(best, inside := [statements[at] for at in positions]):
                tried |= best.grown.bits if best else covered
                continue
            taken |= best.grown.bits
            order.merge(*best.grown[:3])
            groups.append(
                (positions, self.group(inside, best.grown.cutting, best.size), best.seconds)
            )
        groups += [
            ([at], *self.within(s)) for at, s in enumerate(statements) if not taken >> at & 1
        ]
        ordered = [groups[number] for number in order.in_order([group[0] for group in groups])]
        return [statement for _, statement, _ in ordered], sum(seconds for _, _, seconds in ordered)

    def group(self, statements: list[Statement], cutting: Cutting, size: int) -> Group:
        counter = ex.axis(f"tile{next(self.counters)}", -(-cutting.extent // size))
        cuts = {nest: cutting.cuts[nest] for nest in nests(statements) if nest in cutting.cuts}
        return Group((statements,), counter, cutting.extent, size, cuts)


def _for_the_cache(
    statements: list[Statement], model: CostModel, counters: Iterator[int]
) -> list[Statement]:
    alone = CostModel(dataclasses.replace(model.machine, cores=1, handover_seconds=0))
    tiler = _Tiler(alone, count_uses(statements), counters)

    def tiled(body: list[Statement]) -> list[Statement]:
        large = any(
            sum(alone.touched(nest).values()) > alone.machine.l2_bytes / 2 for nest in nests(body)
        )
        return tiler.block(body)[0] if large else body

    def change(statement: Statement) -> list[Statement]:
        parallel = isinstance(statement, Loop) and statement.parallel
        return [statement.replace(bodies=(tiled(statement.bodies[0]),)) if parallel else statement]  # type: ignore[union-attr]

    return carve(transform(statements, change), model, parallel=False)


def tile(statements: list[Statement], model: CostModel) -> tuple[list[Statement], float]:
    """The program with its tiles, and its seconds. A short one is left on the calling thread."""
    counters, wake = itertools.count(), model.machine.wake_seconds * (model.machine.cores > 1)
    tiler = _Tiler(model, count_uses(statements), counters)
    serial = sum(map(tiler.serial, statements))
    if serial > model.machine.wake_seconds:
        grouped, seconds = tiler.block(statements)
        if seconds + wake < serial or not wake:
            return _for_the_cache(
                carve(grouped, model, parallel=True), model, counters
            ), seconds + wake
    return statements, serial
