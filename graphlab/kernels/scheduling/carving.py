"""Turning a group into a loop over its tiles, with buffers that hold only one tile."""

import collections
import dataclasses
import functools

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Access,
    Branch,
    Buffer,
    Compound,
    Copy,
    Index,
    Loop,
    Nest,
    Statement,
    Store,
    count_uses,
    load,
    loop_axes,
    nests,
    reduce,
    transform,
)
from graphlab.kernels.ir.substitution import Move, substitute
from graphlab.kernels.scheduling.cost import CostModel
from graphlab.kernels.scheduling.independence import tiled_dimensions
from graphlab.kernels.scheduling.layouts import choose_vector


@dataclasses.dataclass(eq=False)
class Group(Compound):
    """Statements that can do `extent` units of work in tiles of `size`, which `counter` numbers.

    `cuts` has the axis that is cut in each nest, whose extent is a multiple of `extent`. Every
    tile runs the other nests whole.
    """

    counter: Expr
    extent: int
    size: int
    cuts: dict[Nest, Expr]


def _split_reductions(group: Group, model: CostModel) -> list[Statement]:
    """Each tile stores its part of a reduction over the cut axis, to be combined in order."""
    body, cuts, endings = [], dict(group.cuts), []
    every = ex.axis("r0", group.counter.extent)
    for nest in group.bodies[0]:
        if isinstance(nest, Nest) and cuts[nest] in nest.reduced:
            shape = (every.extent, *(axis.extent for axis in nest.axes))
            minor = 1 + nest.axes.index(nest.vector) if nest.vector in nest.axes[:-1] else None
            parts = {e: Buffer(shape, e.dtype, minor=minor) for e in nest.exprs if e.op == "reduce"}
            totals = {
                e: reduce(e.attr[0], load(part, (every, *nest.axes)), (every,))
                for e, part in parts.items()
            }
            endings.append(
                choose_vector(Nest(nest.axes, substitute(nest, totals), (every,)), model)
            )
            stores = [Store(part, (group.counter, *nest.axes), e) for e, part in parts.items()]
            axis, nest = cuts.pop(nest), nest.replace(stores=tuple(stores))
            cuts[nest] = axis
        body.append(nest)
    return [group.replace(bodies=(body,), cuts=cuts), *endings]


def _if(number: Expr, *bodies: list[Statement]) -> list[Statement]:
    flag = Buffer((), ex.I32)
    return [Nest((), (Store(flag, (), number),)), Branch(bodies, flag=flag)]


class _Carver:
    def __init__(self, group: Group, uses: collections.Counter[Buffer], model: CostModel) -> None:
        self.group, self.model = group, model
        inside = count_uses([group])
        self.dims: dict[Buffer, frozenset[int]] = {}
        for nest in nests([group]):
            for access in nest.accesses:
                own = tiled_dimensions(access, group.cuts.get(nest))
                self.dims[access.buffer] = own & self.dims.get(access.buffer, own)
        self.private = [b for b in group.writes if b.is_scratch and inside[b] == uses[b]]
        # Every tile computes these alike, from a snapshot, and the first one hands them on.
        whole = (b for nest in nests([group]) if nest not in group.cuts for b in nest.writes)
        self.snapshots = {b: b.fresh() for b in whole if b not in self.private}

    def copies(self, sources: list[Buffer], targets: list[Buffer]) -> list[Statement]:
        pairs = zip(sources, targets, strict=True)
        return [choose_vector(Copy(*pair).as_nest(), self.model) for pair in pairs]

    def shrunk(self, buffer: Buffer, start: Expr, size: int) -> Move:
        """A new buffer for the part that one tile uses."""
        if not self.dims[buffer]:
            return functools.partial(Access, buffer.fresh())
        dim = min(self.dims[buffer])
        scale = buffer.shape[dim] // self.group.extent
        part = buffer.fresh((*buffer.shape[:dim], size * scale, *buffer.shape[dim + 1 :]))
        return lambda at: Access(part, (*at[:dim], at[dim] - start * scale, *at[dim + 1 :]))

    def tile(self, start: Expr, size: int) -> list[Statement]:
        moves = {
            buffer: self.shrunk(buffer, start, size) for buffer in (*self.private, *self.snapshots)
        }

        def moved(buffer: Buffer) -> Buffer:
            return moves[buffer](()).buffer

        def change(statement: Statement) -> list[Statement]:
            if isinstance(statement, Nest):
                return [self.nest(statement, start, size, moves)]
            assert isinstance(statement, Compound)
            return [
                statement.replace(flag=moved(statement.flag))
                if statement.flag in moves
                else statement
            ]

        body = transform(self.group.bodies[0], change)
        if not self.snapshots:
            return body
        own = list(map(moved, self.snapshots))
        handing_on = _if(
            ex.minimum(self.group.counter, 1), self.copies(own, list(self.snapshots)), []
        )
        return [*self.copies(list(self.snapshots.values()), own), *body, *handing_on]

    def nest(self, nest: Nest, start: Expr, size: int, moves: dict[Buffer, Move]) -> Nest:
        if (old := self.group.cuts.get(nest)) is None:
            return nest.replace(stores=substitute(nest, {}, moves))
        scale = old.extent // self.group.extent
        new = ex.axis(old.attr[0], size * scale) if size * scale > 1 else ex.const(0)

        def axes(group: Index) -> Index:
            return loop_axes(tuple(new if axis is old else axis for axis in group))

        reduced = axes(nest.reduced)
        stores = substitute(nest, {old: new + start * scale}, moves, reduced)
        shorter = nest.replace(axes=axes(nest.axes), stores=stores, reduced=reduced)
        if nest.vector is old:
            shorter.vector = new if new.op == "axis" else None
            if size * scale < self.model.profile(nest).lanes:
                choose_vector(shorter, self.model)
        return shorter

    def loop(self, parallel: bool) -> list[Statement]:
        counter, size = self.group.counter, self.group.size
        whole, rest = divmod(self.group.extent, size)
        body = self.tile(ex.minimum(counter, whole - 1) * size, size)
        if rest:
            body = _if(counter // whole, body, self.tile(ex.const(whole * size), rest))
        return [
            *self.copies(list(self.snapshots), list(self.snapshots.values())),
            Loop((body,), counter, parallel),
        ]


def carve(statements: list[Statement], model: CostModel, *, parallel: bool) -> list[Statement]:
    statements = transform(
        statements, lambda s: _split_reductions(s, model) if isinstance(s, Group) else [s]
    )
    uses = count_uses(statements)
    return transform(
        statements,
        lambda s: _Carver(s, uses, model).loop(parallel) if isinstance(s, Group) else [s],
    )
