"""Copying an operand that is read many times into the order in which a nest reads it.

A product's wide operand goes into panels, each as wide as the register tile. A copy is made
outside every loop that leaves the operand unchanged.
"""

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Access,
    Buffer,
    Compound,
    Index,
    Nest,
    Statement,
    Store,
    load,
    loop_axes,
    point,
)
from graphlab.kernels.ir.substitution import substitute
from graphlab.kernels.scheduling.cost import CostModel, Stride, minor_of, trips_of
from graphlab.kernels.scheduling.layouts import REPACKING, choose_vector
from graphlab.kernels.scheduling.loops import panel_vectors

_NEST_CYCLES = 200
_PANEL_REUSE = 16
"""How often each element must be read for panels to pay, if its lanes are adjacent already."""


class _Layout(NamedTuple):
    """The `ranges` of `source` in a new order, with panels of `dim` before the `inner` ones."""

    source: Buffer
    ranges: tuple[range, ...]
    outer: tuple[int, ...]
    dim: int
    inner: tuple[int, ...]
    width: int

    @property
    def panels(self) -> int:
        return len(self.ranges[self.dim]) // self.width

    def place(self, at: Index) -> Index:
        at = tuple(i - part.start for i, part in zip(at, self.ranges, strict=True))
        i = at[self.dim]
        panel, lane = (i // self.width, i % self.width) if self.panels > 1 else (ex.const(0), i)
        return *(at[d] for d in self.outer), panel, *(at[d] for d in self.inner), lane

    def packed(self) -> tuple[Buffer, list[Nest]]:
        """The new buffer, and the nest that fills it unless it is a constant."""
        source, sizes = self.source, list(map(len, self.ranges))
        outer, inner = ([sizes[d] for d in dims] for dims in (self.outer, self.inner))
        target = Buffer((*outer, self.panels, *inner, self.width), source.dtype)
        if source.data is not None:
            data = source.data[tuple(slice(part.start, part.stop) for part in self.ranges)]
            data = data.reshape(*sizes[: self.dim], -1, self.width, *sizes[self.dim + 1 :])
            order = [d + (d > self.dim) for d in (*self.outer, self.dim, *self.inner)]
            origin = source.origin if data.size == source.size else None
            return dataclasses.replace(
                target, data=data.transpose(*order, self.dim + 1), origin=origin
            ), []
        at, split = point(target.shape), len(outer)
        others = (*at[:split], *at[split + 1 : -1])
        places = dict(zip((*self.outer, *self.inner), others, strict=True))
        places[self.dim] = at[split] * self.width + at[-1]
        element = load(source, [places[dim] + part.start for dim, part in enumerate(self.ranges)])
        return target, [Nest(loop_axes(at), (Store(target, at, element),))]


def _spanned(indices: Sequence[Index]) -> tuple[range, ...]:
    """The smallest box that holds every element that the indices reach."""
    columns = zip(*indices, strict=True)
    return tuple(range(min(i.low for i in c), max(i.high for i in c) + 1) for c in columns)


def _elements(ranges: Iterable[range]) -> int:
    return math.prod(map(len, ranges))


def _neighbours(strides: Iterable[Stride], nest: Nest) -> Iterator[list[Stride]]:
    """Strided loads share one copy if that is no larger than a copy for each."""
    groups: dict[tuple[Buffer, int | None], list[Stride]] = collections.defaultdict(list)
    for stride in strides:
        if stride.dim is not None and stride.is_load and stride.access.buffer not in nest.writes:
            groups[stride.access.buffer, stride.dim].append(stride)
    for (buffer, dim), group in groups.items():
        indices = [stride.access.at for stride in group]
        apart = sum(_elements(_spanned([at])) for at in indices)
        together = dim != minor_of(buffer) and _elements(_spanned(indices)) <= apart
        yield from [group] if together and not nest.reduced else ([stride] for stride in group)


@dataclasses.dataclass
class _Level:
    """A block that is being rewritten, and the statement of it that is at hand."""

    trips: float
    statements: list[Statement] = dataclasses.field(default_factory=list)
    packed: dict[_Layout, Buffer] = dataclasses.field(default_factory=dict)
    current: Statement | None = None


class _Packer:
    def __init__(self, model: CostModel) -> None:
        self.model = model
        self.levels: list[_Level] = []

    def block(self, statements: list[Statement], trips: float) -> list[Statement]:
        self.levels.append(level := _Level(trips))
        for statement in statements:
            level.current = statement
            if isinstance(statement, Compound):
                bodies = tuple(
                    self.block(body, trips * trips_of(statement)) for body in statement.bodies
                )
                statement = statement.replace(bodies=bodies)
            elif isinstance(statement, Nest) and statement.vector is not None:
                statement = self.nest(statement, statement.vector)
            level.statements.append(statement)
            for stale in [layout for layout in level.packed if layout.source in statement.writes]:
                del level.packed[stale]
        return self.levels.pop().statements

    def home(self, buffer: Buffer) -> _Level:
        return next(
            level for level in self.levels if level.current and buffer not in level.current.writes
        )

    def reuse(self, nest: Nest, access: Access) -> float:
        """How often the nest reads an element of a copy, on average."""
        if access.buffer.data is not None:
            return math.inf
        points = nest.fill * math.prod(axis.extent for axis in (*nest.axes, *nest.reduced))
        return (
            points
            * self.levels[-1].trips
            / self.home(access.buffer).trips
            / _elements(_spanned([access.at]))
        )

    def wants_panels(self, nest: Nest, access: Access, dim: int, width: int) -> bool:
        (buffer, at), vector = access, nest.vector
        if (
            vector not in nest.axes
            or ex.axes_of(at).isdisjoint(nest.reduced)
            or vector.extent % width
        ):
            return False
        if ((at[dim] - at[dim].low - vector) % width).high or buffer.shape[dim] == width:
            return False
        row_bytes = buffer.shape[dim] * buffer.dtype.itemsize
        terms = math.prod(axis.extent for axis in nest.reduced)
        large = terms * row_bytes > self.model.machine.l1_bytes / 2
        if buffer.data is not None or not large:
            return large
        # Rows that are close stream well. So do those along a batch, since tiles will cut that.
        far_apart = dim != minor_of(buffer) or (buffer.minor is None and row_bytes >= 512)
        shared = not ex.axes_of(at).issuperset(nest.axes)
        return far_apart and shared and self.reuse(nest, access) >= _PANEL_REUSE

    def nest(self, nest: Nest, vector: Expr) -> Nest:
        profile = self.model.profile(nest)
        width = profile.lanes * panel_vectors(self.model.machine)
        layouts: dict[Access, _Layout] = {}
        for strides in _neighbours(profile.strides(vector), nest):
            buffer, at = access = strides[0].access
            dim = strides[0].dim
            assert dim is not None
            ranges = _spanned([stride.access.at for stride in strides])
            panels = len(strides) == 1 and self.wants_panels(nest, access, dim, width)
            strided = (
                sum(s.cycles for s in strides) * self.levels[-1].trips / self.home(buffer).trips
            )
            saves = strided > 1.2 * REPACKING * _elements(ranges) + _NEST_CYCLES
            if panels or (dim != minor_of(buffer) and (saves or self.reuse(nest, access) >= 3)):
                others = [d for d in buffer.order if d != dim]
                inner = tuple(d for d in others if not at[d].axes.isdisjoint(nest.reduced))
                outer = tuple(d for d in others if d not in inner)
                across = width if panels else len(ranges[dim])
                for stride in strides:
                    layouts[stride.access] = _Layout(buffer, ranges, outer, dim, inner, across)
        if not layouts:
            return nest
        split = any(layout.panels > 1 for layout in layouts.values())
        panel, lane = (
            point((vector.extent // width, width), "p") if split else (ex.const(0), vector)
        )
        moved = {vector: panel * width + lane} if split else {}
        for expr in nest.exprs:
            if expr.op == "load" and (layout := layouts.get(expr.attr)):
                (store,) = substitute(Nest((), (Store(expr.attr[0], expr.attr[1], expr),)), moved)
                moved[expr] = load(self.copy(layout), layout.place(store.at))
        axes = tuple(
            a
            for axis in nest.axes
            for a in (loop_axes((panel, lane)) if axis is vector else (axis,))
        )
        return nest.replace(axes=axes, stores=substitute(nest, moved), vector=lane)

    def copy(self, layout: _Layout) -> Buffer:
        home = self.home(layout.source)
        if layout not in home.packed:
            home.packed[layout], filling = layout.packed()
            home.statements += [choose_vector(nest, self.model) for nest in filling]
        return home.packed[layout]


def pack_operands(statements: list[Statement], model: CostModel) -> list[Statement]:
    return _Packer(model).block(statements, 1)
