"""Proving that some statements can run tile by tile, and finding the axis to cut in each nest.

One condition is enough: a buffer that a cut nest writes has a dimension in which every access of
the group stays within its own tile.
"""

import dataclasses
import math
from collections.abc import Iterable

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Access, Buffer, Nest, Statement, While, nests, walk

_LARGEST_PARTIAL = 2**16
"""Elements. Each tile keeps its own partial result of a reduction over the cut axis."""

Dims = frozenset[int]


def tiled_dimensions(access: Access, axis: Expr | None) -> Dims:
    """The dimensions in which a share of the axis reaches only the same share of the buffer."""
    dims = []
    for dim, (i, size) in enumerate(zip(access.at, access.buffer.shape, strict=True)):
        if axis is not None and axis in i.axes:
            scale = 1 if i is axis else ex.terms(i)[0].get(axis, 0)
            rest = i - axis * scale
            if (
                scale * axis.extent == size
                and 0 <= rest.low
                and rest.high < scale
                and axis not in rest.axes
            ):
                dims.append(dim)
    return frozenset(dims)


@dataclasses.dataclass
class Cutting:
    """The axes that are cut in a group of statements. `extent` divides all of theirs."""

    fewest_units: int
    extent: int = 0
    cuts: dict[Nest, Expr] = dataclasses.field(default_factory=dict)
    dims: dict[Buffer, Dims] = dataclasses.field(default_factory=dict)
    written: set[Buffer] = dataclasses.field(default_factory=set)
    unfinished: set[Buffer] = dataclasses.field(default_factory=set)

    def _narrowed(
        self, nest: Nest, axis: Expr | None, accesses: Iterable[Access]
    ) -> dict[Buffer, Dims] | None:
        dims: dict[Buffer, Dims] = {}
        for access in accesses:
            buffer, own = access.buffer, tiled_dimensions(access, axis)
            dims[buffer] = own & dims.get(buffer, self.dims.get(buffer, own))
            must = buffer in self.written or (axis is not None and buffer in nest.writes)
            if buffer in self.unfinished or (must and not dims[buffer]):
                return None
        return dims

    def _misfit(self, axis: Expr) -> bool:
        return bool(axis.extent % self.extent)

    def cut(self, nest: Nest, axis: Expr, *, last: bool = False) -> bool:
        """Cut the nest along this axis, if that keeps the condition.

        A nest may instead be the `last` of the group to touch what it writes, which is then whole
        only after all tiles. A nest that reduces over the axis must be.
        """
        extent = math.gcd(self.extent, axis.extent)
        if extent < min(self.extent or 2, self.fewest_units) or (axis in nest.reduced and not last):
            return False
        if last and (nest.ordered or any(b in self.dims or b in nest.reads for b in nest.writes)):
            return False
        dims = self._narrowed(nest, axis, nest.loads if last else nest.accesses)
        if dims is None:
            return False
        self.extent, self.cuts[nest] = extent, axis
        self.dims.update(dims)
        (self.unfinished if last else self.written).update(nest.writes)
        return True

    def add(self, statement: Statement, seed: tuple[Nest, Expr] | None = None) -> bool:
        """Take in a statement if it can be cut like the others, or as `seed` says."""
        if isinstance(statement, Nest):
            axes = [seed[1]] if seed else sorted(cuttable_axes(statement), key=self._misfit)
            return any(self.cut(statement, a, last=last) for last in (False, True) for a in axes)
        trial = Cutting(
            self.fewest_units,
            self.extent,
            dict(self.cuts),
            dict(self.dims),
            set(self.written),
            set(self.unfinished),
        )
        if (seed and not trial.cut(*seed)) or not trial._add_compound(statement):
            return False
        vars(self).update(vars(trial))
        return True

    def _add_compound(self, statement: Statement) -> bool:
        """Nests that never meet a cut buffer run whole in every tile, as a step counter does."""
        votes = {s.flag for s in walk([statement]) if isinstance(s, While) and s.batched}
        inside = nests([statement])
        waiting = [nest for nest in inside if nest not in self.cuts]
        forwards = True
        while True:
            left = []
            for nest in waiting if forwards else waiting[::-1]:
                must = not (
                    self.written.isdisjoint(nest.reads) and self.written.isdisjoint(nest.writes)
                )
                may = not forwards and any(map(self.dims.get, nest.writes))
                axes = nest.reduced if votes.issuperset(nest.writes) else nest.axes
                if not (
                    (must or may) and any(self.cut(nest, a, last=a in nest.reduced) for a in axes)
                ):
                    if must:
                        return False
                    left.append(nest)
            if len(left) == len(waiting) and not forwards:
                break
            waiting, forwards = left if forwards else left[::-1], len(left) < len(waiting)
        self.unfinished -= votes
        for nest in waiting:
            if (dims := self._narrowed(nest, None, nest.accesses)) is None:
                return False
            self.dims.update(dims)
        flags = [s.flag for s in walk([statement]) if s.bodies and s.flag]  # type: ignore[union-attr]
        self.dims.update(dict.fromkeys(flags, frozenset()))
        return len(waiting) < len(inside) and self.unfinished.isdisjoint(flags)


def cuttable_axes(nest: Nest) -> tuple[Expr, ...]:
    few = math.prod(axis.extent for axis in nest.axes) <= _LARGEST_PARTIAL
    return (*nest.axes, *(nest.reduced if few and nest.count is None else ()))
