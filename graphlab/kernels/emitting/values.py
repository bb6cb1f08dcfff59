"""The values of a nest's expressions. Each is computed once, outside the loops it ignores."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from graphlab.kernels.emitting import accesses
from graphlab.kernels.emitting.accesses import Place, memory_type
from graphlab.kernels.emitting.dots import add_dot
from graphlab.kernels.emitting.instructions import Instructions
from graphlab.kernels.emitting.llvm import Function, integers, literal, type_of
from graphlab.kernels.ir.expressions import BOOL, I32, I64, Expr
from graphlab.kernels.ir.program import Access, Buffer
from graphlab.kernels.scheduling.loops import address

Point = Mapping[Expr, int]
"""Which of the unrolled copies of a loop body is meant: an offset for each unrolled axis."""


class Position(NamedTuple):
    """Where a loop stands: at `base + offset`, as known at `level`, for `width` values."""

    base: str | None
    offset: int = 0
    level: int = 0
    width: int = 1


class Known(NamedTuple):
    name: str
    level: int
    wide: bool = False


class Surroundings(NamedTuple):
    """How a nest gets at a buffer, and at an enclosing loop's counter."""

    pointer: Callable[[Buffer], str]
    counter: Callable[[Expr], str]


class Values:
    def __init__(
        self, function: Function, around: Surroundings, vector: Expr | None, hot: bool
    ) -> None:
        self.function, self.around, self.vector, self.hot = function, around, vector, hot
        self.outermost = len(function.levels) - 1
        self.positions: dict[Expr, Position] = {}
        self._known: dict[Hashable, tuple[Known, list[str]]] = {}
        self._addresses: dict[Access, tuple[dict[Expr, int], int]] = {}

    @property
    def lanes(self) -> int:
        return self.positions[self.vector].width if self.vector in self.positions else 1  # type: ignore[index]

    def _recall(self, key: Hashable) -> Known | None:
        known, lines = self._known.get(key, (None, None))
        levels = self.function.levels
        return (
            known if known and known.level < len(levels) and levels[known.level] is lines else None
        )

    def _remember(self, key: Hashable, known: Known) -> Known:
        self._known[key] = known, self.function.levels[known.level]
        return known

    def _once(self, instruction: str, level: int) -> str:
        found = self._recall(instruction)
        return (
            found
            or self._remember(instruction, Known(self.function.value(instruction, level), level))
        ).name

    @staticmethod
    def _key(expr: Expr, point: Point) -> Hashable:
        return (expr, *[n for axis, n in point.items() if axis in expr.axes]) if point else (expr,)

    def define(self, expr: Expr, point: Point, name: str) -> None:
        """Give a reduction its result."""
        self._remember(
            self._key(expr, point), Known(name, len(self.function.levels) - 1, self.lanes > 1)
        )

    def compute(self, exprs: Iterable[Expr], point: Point) -> None:
        """Emit those of the expressions, which are in order, that are not known yet."""
        for expr in exprs:
            if expr.op != "const" and not self._recall(key := self._key(expr, point)):
                self._remember(key, self._emit(expr, point))

    def known(self, expr: Expr, point: Point) -> Known:
        if expr.op == "const":
            return Known(literal(expr.attr, expr.dtype), self.outermost)
        return self._known[self._key(expr, point)][0]

    def read(self, expr: Expr, point: Point, lanes: int) -> str:
        """A value that has been computed, in this many lanes."""
        if expr.op == "const":
            return literal(expr.attr, expr.dtype, lanes)
        name, level, wide = self._known[self._key(expr, point)][0]
        if wide or lanes == 1:
            return name
        if (
            expr.op == "neg"
        ):  # The machine can then load the operand spread out, and negate it free.
            code = Instructions(self.function, lanes)
            return code.operation("neg", expr.dtype, self.read(expr.args[0], point, lanes))
        spread = self._recall((name, lanes))
        return (
            spread
            or self._remember(
                (name, lanes),
                Known(Instructions(self.function, lanes, level).splat(name, expr.dtype), level),
            )
        ).name

    def _emit(self, expr: Expr, point: Point) -> Known:
        if expr.op == "axis":
            return self._axis(expr, point)
        if expr.op == "load":
            place, level = self.place(expr.attr, point)
            lanes = self.lanes if place.stride or place.offsets else 1
            if (across := self._square_axis(expr, place, point)) is not None:
                rows = accesses.load_transposed(Instructions(self.function, lanes, level), place)
                for offset, name in enumerate(rows):
                    self._remember(
                        self._key(expr, {**point, across: offset}), Known(name, level, True)
                    )
                return self.known(expr, point)
            return Known(
                accesses.load(Instructions(self.function, lanes, level), place), level, lanes > 1
            )
        operands = [self.known(arg, point) for arg in expr.args]
        level = max([operand.level for operand in operands])
        lanes = self.lanes if any(operand.wide for operand in operands) else 1
        names = [self.read(arg, point, lanes) for arg in expr.args]
        code = Instructions(self.function, lanes, level)
        if expr.op == "dot":
            return Known(
                add_dot(code, expr, literal(0, expr.dtype, lanes), *names), level, lanes > 1
            )
        return Known(code.expression(expr, names, self.hot), level, lanes > 1)

    def _square_axis(self, load: Expr, place: Place, point: Point) -> Expr | None:
        """An unrolled axis whose copies read the elements next to those of the lanes."""
        lanes, multiples = self.lanes, self._addresses[load.attr][0]
        if load.args or abs(place.stride) <= 1 or lanes & (lanes - 1) or place.dtype == BOOL:
            return None
        square = (
            a
            for a, n in point.items()
            if not n and multiples.get(a) == 1 and self.positions[a].width == lanes
        )
        return next(square, None)

    def _position(self, axis: Expr) -> Position:
        return self.positions.get(axis) or Position(self.around.counter(axis), 0, self.outermost)

    def _axis(self, axis: Expr, point: Point) -> Known:
        base, offset, level, count = self._position(axis)
        code, total = Instructions(self.function, 1, level), str(offset + point.get(axis, 0))
        if base:
            total = code.operation("add", I32, code.convert(base, I64, I32), total)
        if axis is not self.vector or count == 1:
            return Known(total, level)
        code = Instructions(self.function, count, level)
        return Known(
            code.operation("add", I32, code.splat(total, I32), integers(range(count))), level, True
        )

    def place(self, access: Access, point: Point) -> tuple[Place, int]:
        """Where the lanes of an element lie, and the outermost level at which that is known."""
        if access not in self._addresses:
            self._addresses[access] = address(access)
        return self.locate(access.buffer, *self._addresses[access], point)

    def locate(
        self, buffer: Buffer, multiples: Mapping[Expr, int], offset: int, point: Point
    ) -> tuple[Place, int]:
        """The `place` of the element at a sum of multiples of atoms, and an offset."""
        steps: list[tuple[int, str, int]] = []  # A level, an i64 and its multiple.
        level, wide = self.outermost, []
        for atom, factor in multiples.items():
            if atom.op == "axis":
                base, start, known_at, _ = self._position(atom)
                offset += factor * (start + point.get(atom, 0))
                steps += [(known_at, base, factor)] if base else []
            else:
                name, known_at, is_wide = self.known(atom, point)
                if is_wide:
                    wide.append((name, factor))
                else:
                    steps.append(
                        (known_at, self._once(f"sext i32 {name} to i64", known_at), factor)
                    )
            level = max(level, known_at)
        pointer, unit = self.around.pointer(buffer), type_of(memory_type(buffer.dtype))
        for known_at, name, factor in sorted(steps, key=lambda step: step[0]):
            if factor:
                distance = (
                    name if factor == 1 else self._once(f"mul nsw i64 {name}, {factor}", known_at)
                )
                pointer = self._once(
                    f"getelementptr {unit}, ptr {pointer}, i64 {distance}", known_at
                )
        pointer = self.function.offset(pointer, offset, unit, level)
        stride = multiples.get(self.vector, 0) if self.lanes > 1 else 0  # type: ignore[arg-type]
        if not wide:
            return Place(pointer, buffer.dtype, stride), level
        code = Instructions(self.function, self.lanes, level)
        offsets = integers([stride * k for k in range(self.lanes)])
        for name, factor in wide:
            offsets = code.operation(
                "add",
                I32,
                code.operation("mul", I32, name, literal(factor, I32, self.lanes)),
                offsets,
            )
        return Place(pointer, buffer.dtype, offsets=offsets), level
