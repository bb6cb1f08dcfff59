"""Copying an operand that is read many times into the order in which a nest reads it.

A product's wide operand goes into panels, each as wide as the register tile. A copy is made
outside every loop that leaves the operand unchanged.
"""

import dataclasses
import math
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

_PANEL_REUSE = 16
"""How often each element must be read for panels to pay, if its lanes are adjacent already."""


class _Layout(NamedTuple):
    """The dimensions of `source` in a new order. Panels of `dim` come before the last `inner`."""

    source: Buffer
    outer: tuple[int, ...]
    dim: int
    inner: tuple[int, ...]
    width: int

    def index(self, at: Index) -> Index:
        i, whole = at[self.dim], self.width == self.source.shape[self.dim]
        panel, lane = (ex.const(0), i) if whole else (i // self.width, i % self.width)
        return *(at[d] for d in self.outer), panel, *(at[d] for d in self.inner), lane

    def packed(self) -> tuple[Buffer, list[Nest]]:
        """The new buffer, and the nest that fills it unless it is a constant."""
        source, sizes = self.source, self.source.shape
        outer, inner = ([sizes[d] for d in dims] for dims in (self.outer, self.inner))
        target = Buffer((*outer, sizes[self.dim] // self.width, *inner, self.width), source.dtype)
        if source.data is not None:
            split = source.data.reshape(*sizes[: self.dim], -1, self.width, *sizes[self.dim + 1 :])
            order = [d + (d > self.dim) for d in (*self.outer, self.dim, *self.inner)]
            data = split.transpose(*order, self.dim + 1)  # Still a view of the constant.
            return dataclasses.replace(target, data=data, origin=source.origin), []
        at, split = point(target.shape), len(outer)
        places = dict(
            zip((*self.outer, *self.inner), (*at[:split], *at[split + 1 : -1]), strict=True)
        )
        places[self.dim] = at[split] * self.width + at[-1]
        element = load(source, [places[dim] for dim in range(len(sizes))])
        return target, [Nest(loop_axes(at), (Store(target, at, element),))]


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

    def reuse(self, nest: Nest, buffer: Buffer) -> float:
        """How often the nest reads an element of a copy, on average."""
        if buffer.data is not None:
            return math.inf
        points = math.prod(axis.extent for axis in (*nest.axes, *nest.reduced))
        return points * self.levels[-1].trips / self.home(buffer).trips / buffer.size

    def wants_panels(self, nest: Nest, stride: Stride, width: int) -> bool:
        (buffer, at), machine = stride.access, self.model.machine
        if nest.vector not in nest.axes or ex.axes_of(at).isdisjoint(nest.reduced):
            return False
        assert stride.dim is not None
        rest = at[stride.dim] - nest.vector
        aligned = (rest % width).high == 0 and not buffer.shape[stride.dim] % width
        if (
            not aligned
            or nest.vector.extent % width
            or nest.vector.extent == width == buffer.shape[stride.dim]
        ):
            return False
        if ex.axes_of(at).issuperset(nest.axes) and buffer.data is None:
            return False  # No two rows of the register tile would share it.
        row_bytes = buffer.shape[stride.dim] * buffer.dtype.itemsize
        large = math.prod(axis.extent for axis in nest.reduced) * row_bytes > machine.l1_bytes / 2
        if buffer.data is not None:
            return large
        # Rows that are close stream well. So do those along a batch, since tiles will cut that.
        far_apart = stride.dim != minor_of(buffer) or (buffer.minor is None and row_bytes >= 512)
        return large and far_apart and self.reuse(nest, buffer) >= _PANEL_REUSE

    def nest(self, nest: Nest, vector: Expr) -> Nest:
        profile = self.model.profile(nest)
        width = profile.lanes * panel_vectors(self.model.machine)
        layouts: dict[Access, _Layout] = {}
        for stride in profile.strides(vector):
            (buffer, at), dim = stride.access, stride.dim
            if dim is None or not stride.is_load or buffer in nest.writes:
                continue
            panels = self.wants_panels(nest, stride, width)
            if panels or (dim != minor_of(buffer) and self.reuse(nest, buffer) >= 3 * REPACKING):
                others = [d for d in buffer.order if d != dim]
                inner = tuple(d for d in others if not at[d].axes.isdisjoint(nest.reduced))
                outer = tuple(d for d in others if d not in inner)
                layouts[stride.access] = _Layout(
                    buffer, outer, dim, inner, width if panels else buffer.shape[dim]
                )
        if not layouts:
            return nest
        split = any(layout.width < layout.source.shape[layout.dim] for layout in layouts.values())
        panel, lane = (
            point((vector.extent // width, width), "p") if split else (ex.const(0), vector)
        )
        moved = {vector: panel * width + lane} if split else {}
        for expr in nest.exprs:
            if expr.op == "load" and (layout := layouts.get(expr.attr)):
                (store,) = substitute(Nest((), (Store(*expr.attr, expr),)), moved)
                moved[expr] = load(self.copy(layout), layout.index(store.at))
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
