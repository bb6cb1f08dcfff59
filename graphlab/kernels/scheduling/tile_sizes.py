"""The time of a group of statements for any size of tile, and the best such size."""

import collections
import math
from collections.abc import Collection, Sequence

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.program import Buffer, Nest, Statement, count_uses
from graphlab.kernels.scheduling.cost import CostModel, with_trips
from graphlab.kernels.scheduling.independence import Cutting
from graphlab.kernels.scheduling.memory import ALIGNMENT, peak_bytes

_TILE_CYCLES = 300
_RUN_CYCLES = 30
"""To start on another run of adjacent bytes, which the processor has not seen coming."""
_SHARED_LINE_CYCLES = 150
"""To write a cache line that the next tile writes too."""
_MOST_TILES = 2**15
_SIZES = sorted(n << k for n in (2, 3) for k in range(22))
_SECOND_BODY = 1.06
"""A last tile of another size has code of its own, which must be worth compiling."""


def _dimensions_moved(nest: Nest, buffer: Buffer, axis: ex.Expr | None) -> set[int]:
    own = (at for b, at in nest.accesses if b is buffer)
    return {dim for at in own for dim, i in enumerate(at) if axis in i.axes}


class TileTimes:
    def __init__(
        self,
        statements: Sequence[Statement],
        cutting: Cutting,
        uses: collections.Counter[Buffer],
        model: CostModel,
    ) -> None:
        self.cutting, self.model, self.machine = cutting, model, model.machine
        self.nests = list(with_trips(statements))
        inside, rate = count_uses(statements), self.machine.seconds_per_byte
        moved: dict[Buffer, float] = collections.defaultdict(float)
        self.whole_seconds = self.shared_seconds = self.partial_bytes = 0.0
        writes: dict[Buffer, float] = collections.defaultdict(float)
        scattered: dict[Buffer, set[int]] = {}
        for nest, trips in self.nests:
            for buffer, count in model.touched(nest).items():
                if cutting.dims.get(buffer):
                    moved[buffer] += trips * count
                    writes[buffer] += trips * (buffer in nest.writes)
                elif buffer in cutting.unfinished and cutting.cuts[nest] in nest.reduced:
                    self.partial_bytes += count
                elif dims := _dimensions_moved(nest, buffer, cutting.cuts.get(nest)):
                    scattered |= {buffer: dims} if buffer in nest.writes else {}
                    self.shared_seconds += trips * count * rate(2 * count)  # As for a stencil.
                else:
                    self.whole_seconds += trips * count * rate(count)
        shared = {
            b: min(n, b.nbytes) for b, n in moved.items() if not b.is_scratch or inside[b] < uses[b]
        }
        whole = {b for nest, _ in self.nests if nest not in cutting.cuts for b in nest.writes}
        snapshots = sum(b.nbytes for b in whole if not b.is_scratch or inside[b] < uses[b])
        self.whole_seconds += 4 * snapshots * rate(4 * snapshots + self.machine.l1_bytes)
        self.working_set = peak_bytes(statements, moved)
        self.cached_bytes = sum(moved.values()) - sum(shared.values())
        self.shared_seconds += sum(shared.values()) * rate(2 * sum(shared.values()))
        self.runs = [(*self._runs(b, cutting.dims[b]), writes[b]) for b in shared]
        self.runs += [(*self._runs(b, dims), 1) for b, dims in scattered.items()]

    def _runs(self, buffer: Buffer, dims: Collection[int]) -> tuple[int, float]:
        """How many runs of adjacent bytes a tile has in a buffer, and the bytes of one per unit."""
        order = buffer.order
        major = order[: min(map(order.index, dims))]
        count = math.prod(buffer.shape[dim] for dim in major)
        return count, buffer.nbytes / count / self.cutting.extent

    def of_tile(self, size: int) -> float:
        share = size / self.cutting.extent
        cuts = self.cutting.cuts
        rate = self.machine.seconds_per_byte
        seconds = self.whole_seconds + share * self.shared_seconds
        seconds += share * self.cached_bytes * rate(1.5 * share * self.working_set)
        for nest, trips in self.nests:
            cut = {cuts[nest]: round(cuts[nest].extent * share)} if nest in cuts else {}
            seconds += trips * self.model.seconds(nest, cut)
        return seconds

    def in_tiles(self, size: int) -> float:
        machine, extent = self.machine, self.cutting.extent
        cycles: float = _TILE_CYCLES
        for runs, unit_bytes, writes in self.runs:
            splits_lines = machine.cores > 1 and bool(size * unit_bytes % ALIGNMENT)
            cycles += runs * (_RUN_CYCLES + _SHARED_LINE_CYCLES * min(writes, 1) * splits_lines)
        count = -(-extent // size)
        waves = -(-count // machine.cores) + 0.25 * (
            machine.cores > 1
        )  # Threads never end together.
        partials = 2 * count * self.partial_bytes
        seconds = waves * (self.of_tile(size) + cycles * machine.cycle_seconds)
        seconds += partials * machine.seconds_per_byte(max(partials, 2 * machine.l2_bytes))
        return (seconds + machine.handover_seconds) * (_SECOND_BODY if extent % size else 1)

    def best(self) -> tuple[float, int]:
        """The least time, and the size that gives it."""
        extent, cores = self.cutting.extent, self.machine.cores
        divisors = [
            n for d in range(1, math.isqrt(extent) + 1) if not extent % d for n in (d, extent // d)
        ]
        aligned = [n for n in divisors if not n % 8] or divisors
        round_sizes = [n for n in _SIZES if n < extent]
        even_sizes = [
            min(among, key=lambda d: abs(d - n))
            for n in round_sizes
            for among in (aligned, divisors)
        ]
        sizes = {1, *(-(-extent // (k * cores)) for k in (1, 2, 4)), *round_sizes, *even_sizes}
        return min((self.in_tiles(n), n) for n in sizes if extent / _MOST_TILES <= n < extent)
