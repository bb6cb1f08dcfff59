"""The loops of one nest: their order, the width of its vectors, and its register tile."""

import math
from typing import NamedTuple

from graphlab.kernels.functions.formulas import instruction_count
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Access, Nest
from graphlab.kernels.scheduling.cost import lane_bytes, transposed_axis
from graphlab.targets import Machine

_HOT = 2**15
"""Instructions over a whole call. Below this, short code is worth more than fast code."""
_VERY_HOT, _WASTE = 2**20, 0.03
"""From so many on, a short last step gets code of its own rather than repeat this much work."""
_STRAIGHT, _STRAIGHT_IF_HOT = 24, 96
"""Instructions. A nest this short has no loops."""
_LONGEST_PLAIN, _LONGEST_QUADRUPLED, _LONGEST_DOUBLED = 16, 48, 400
_FEW_TERMS = 4


class Span(NamedTuple):
    """A loop over `extent` values of an axis, `step` at a time: in lanes, or else unrolled."""

    axis: Expr
    extent: int
    step: int = 1


class Loops(NamedTuple):
    """Outermost first. Along the `repeatable` axes, a short last step overlaps the one before it.

    `lanes` of the nest's values fill one register.
    """

    parallel: list[Span]
    reduced: list[Span]
    vector: Expr | None
    lanes: int
    repeatable: list[Expr]
    hot: bool

    @property
    def is_straight(self) -> bool:
        return all(span.step >= span.extent for span in (*self.parallel, *self.reduced))

    def last_steps(self, span: Span, count: int) -> list[int]:
        """The steps, outside any loop, that take `count` more values of an axis.

        LLVM takes apart, lane by lane, a vector of several registers that is no power of two wide.
        """
        splits = span.axis is self.vector and span in self.parallel and not self.is_straight
        steps = []
        while count:
            step = min(count, span.step)
            if splits and step > self.lanes:
                step = 1 << (step.bit_length() - 1)
            steps.append(step)
            count -= step
        return steps


def address(access: Access) -> tuple[dict[Expr, int], int]:
    """An element's position in its buffer: the multiple of each atom, and a constant."""
    multiples: dict[Expr, int] = {}
    offset = 0
    for i, stride in zip(access.at, access.buffer.strides(), strict=True):
        terms, constant = ex.terms(i)
        offset += constant * stride
        for atom, factor in terms.items():
            multiples[atom] = multiples.get(atom, 0) + factor * stride
    return multiples, offset


def panel_vectors(machine: Machine) -> int:
    """How many vectors wide the register tile of a matrix product is."""
    return machine.registers // 8


def _collapse(nest: Nest, extents: dict[Expr, int], addresses: list[dict[Expr, int]]) -> None:
    """Let the vector axis take over each axis that only continues it in memory."""
    vector = nest.vector
    if vector is None or nest.ordered:
        return
    counted = ex.axes_of(atom for terms in addresses for atom in terms if atom.op != "axis")
    counted |= nest.count.axes if nest.count is not None else set()
    counted |= {expr for expr in nest.exprs if expr.op == "axis"}
    others = [a for a in (nest.axes if vector in nest.axes else nest.reduced) if a is not vector]
    while vector not in counted:
        for axis in others:
            if extents[axis] > 1 and axis not in counted:
                if all(t.get(axis, 0) == t.get(vector, 0) * extents[vector] for t in addresses):
                    extents[vector], extents[axis] = extents[vector] * extents[axis], 1
                    break
        else:
            return


def _even_step(extent: int, most: int) -> int:
    """The step of at most `most` that covers `extent` with the least waste, if it is not short."""
    return (
        min(
            range(min(most, extent), min(most, extent) * 2 // 3 - 1, -1),
            key=lambda step: -(-extent // max(step, 1)) * (step + 1.0),
        )
        or 1
    )


def _register_tile(
    nest: Nest, extents: dict[Expr, int], lanes: int, machine: Machine
) -> dict[Expr, int]:
    """Several accumulators hide the latency of an addition, and rows of them share their loads."""
    vector = nest.vector
    terms = ex.in_order(expr.args[0] for expr in nest.exprs if expr.op == "reduce")
    reductions = sum(expr.op == "reduce" for expr in nest.exprs)
    wide = [expr for expr in terms if expr.op == "load" and (vector is None or vector in expr.axes)]
    spare = machine.registers // 4 + (len(wide) - 1) * panel_vectors(machine)
    length = instruction_count(terms) or 1
    room = max(
        1,
        min(
            (machine.registers - spare) // reductions,
            max(160 // length, 2 * (length <= _LONGEST_DOUBLED)),
        ),
    )
    others = [axis for axis in nest.axes if axis is not vector and extents[axis] > 1]
    sharing = [axis for axis in others if any(axis not in load.axes for load in wide)]
    available = 1 if vector is None else max(1, extents[vector] // lanes)
    if vector is None or vector in nest.reduced or not sharing:
        room = min(room, 8 if vector is not None else 4)
    vectors = min(available, room, panel_vectors(machine) if sharing else room)
    rows = max((sharing or others)[::-1], key=lambda a: min(extents[a], 12), default=None)
    steps = {}
    if rows is not None and room >= 2 * vectors:
        steps[rows] = _even_step(extents[rows], min(room // vectors, 8))
    if vector is not None:
        vectors = min(available, room // steps.get(rows, 1))  # type: ignore[arg-type]
        steps[vector] = lanes * 2 ** int(math.log2(vectors))
    return steps


def _order(
    nest: Nest, extents: dict[Expr, int], addresses: list[dict[Expr, int]], machine: Machine
) -> list[Expr]:
    """The parallel axes, from the one that strides furthest through memory."""
    vector = nest.vector
    if nest.ordered:
        return sorted(nest.axes, key=lambda axis: axis is vector)
    order = sorted(
        nest.axes, key=lambda a: (a is vector, -sum(abs(t.get(a, 0)) for t in addresses))
    )
    if (
        vector is not None
        and (across := transposed_axis(nest, vector, machine.vector_bytes // lane_bytes(nest)))
        is not None
    ):
        return sorted(order, key=lambda axis: (axis is vector, axis is across))
    inner = [e for e in nest.exprs if e.op == "load" and not e.axes.isdisjoint(nest.reduced)]
    columns = ex.axes_of(load for load in inner if vector in load.axes)
    rows = ex.axes_of(load for load in inner if vector not in load.axes)
    if vector not in nest.axes or not rows:
        return order
    # A product: one operand's panel stays in the nearest cache while the other streams past it.
    wide, tall = (
        4 * math.prod(extents.get(a, 1) for a in x - (y - {*nest.reduced}))
        for x, y in ((columns, rows), (rows, columns))
    )
    by_columns = wide > machine.l1_bytes / 2 and tall <= max(wide, machine.l2_bytes / 2)
    outer = columns if by_columns else rows
    return sorted(order, key=lambda a: (a not in rows or a not in columns, a not in outer))


def _slides_along(
    tap: Expr, nest: Nest, steps: dict[Expr, int], addresses: list[dict[Expr, int]]
) -> bool:
    """Whether the rows of a register tile read the same vectors at different taps of a window."""
    rows = [axis for axis in nest.axes if axis is not nest.vector and steps.get(axis, 1) > 1]
    moving = [t for t in addresses if t.get(tap) and t.get(nest.vector) == 1]  # type: ignore[arg-type]
    short = tap.extent <= _FEW_TERMS and tap is not nest.vector and nest.count is None
    return short and any(t.get(row) in (t[tap], 2 * t[tap]) for t in moving for row in rows)


def plan_loops(nest: Nest, trips: float, machine: Machine) -> Loops:
    """The loops for a nest that runs `trips` times."""
    extents = {axis: axis.extent for axis in (*nest.axes, *nest.reduced)}
    addresses = [address(access)[0] for access in nest.accesses]
    _collapse(nest, extents, addresses)
    vector = nest.vector
    lanes = machine.vector_bytes // lane_bytes(nest)
    length = instruction_count(nest.exprs) + len(nest.stores)
    steps = {} if vector is None else {vector: lanes}
    instructions = length * math.prod(-(-n // steps.get(axis, 1)) for axis, n in extents.items())
    hot = instructions * trips >= _HOT
    across = None if vector is None else transposed_axis(nest, vector, lanes)
    if instructions <= (_STRAIGHT_IF_HOT if hot else _STRAIGHT):
        steps = dict(extents)
    elif hot and nest.reduced:
        steps = _register_tile(nest, extents, lanes, machine)
    elif across is not None and instructions * lanes * trips >= _HOT:  # Each lane would be a load.
        steps[across] = lanes if extents[across] >= lanes else 1
    elif hot and vector is not None and length <= _LONGEST_DOUBLED:
        # Vectors side by side hide each other's latency.
        most = 4 if _LONGEST_PLAIN < length <= _LONGEST_QUADRUPLED else 2
        fitting = [
            n * lanes
            for n in (1, 2, 4)
            if n <= most and -extents[vector] % (n * lanes) <= extents[vector] / 4
        ]
        steps[vector] = max(fitting, default=lanes)
    terms = math.prod(extents[axis] for axis in nest.reduced if axis is not vector)
    if nest.count is not None:
        steps.update(dict.fromkeys([*nest.reduced, *nest.count.axes.intersection(nest.axes)], 1))
    elif terms <= _FEW_TERMS and (hot or length <= 8):
        steps.update((axis, extents[axis]) for axis in nest.reduced if axis is not vector)

    def spans(axes: list[Expr]) -> list[Span]:
        return [Span(axis, extents[axis], min(steps.get(axis, 1), extents[axis])) for axis in axes]

    reduced = sorted(
        nest.reduced, key=lambda a: (a is vector, -sum(abs(t.get(a, 0)) for t in addresses))
    )
    if hot and reduced and _slides_along(reduced[-1], nest, steps, addresses):
        steps[reduced[-1]] = extents[reduced[-1]]

    def may_overlap(axis: Expr) -> bool:
        extent, unit = extents[axis], lanes if axis is vector else 1
        waste = -extent % steps.get(axis, 1) // unit * unit
        return not nest.reduced or instructions * trips < _VERY_HOT or waste <= _WASTE * extent

    pure = not nest.ordered and nest.reads.keys().isdisjoint(nest.writes)
    repeatable = list(filter(may_overlap, nest.axes)) if pure else []
    parallel = spans(_order(nest, extents, addresses, machine))
    return Loops(parallel, spans(reduced), vector, lanes, repeatable, hot)
