"""One nest as loops: with vectors, unrolled rows, short last steps and accumulators."""

import itertools
import math
from collections.abc import Callable, Sequence

from graphlab.kernels.emitting import accesses
from graphlab.kernels.emitting.dots import add_dot
from graphlab.kernels.emitting.instructions import Instructions
from graphlab.kernels.emitting.llvm import Function, literal, type_of
from graphlab.kernels.emitting.values import Point, Position, Surroundings, Values
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F64, I32, I64, Expr
from graphlab.kernels.ir.program import Access, Nest, Store, identity
from graphlab.kernels.scheduling.loops import Loops, Span
from graphlab.kernels.scheduling.prefetching import Prefetch

_LONGEST_SUM, _LONGEST_PRODUCT_SUM = 64, 512
"""Terms that one accumulator takes before it is added to a total, for accuracy."""

Carried = list[tuple[str, str]]
"""The types and names of the values that a loop passes from step to step."""
Step = Callable[[Carried], Carried]


class NestEmitter:
    def __init__(
        self,
        function: Function,
        nest: Nest,
        loops: Loops,
        around: Surroundings,
        prefetches: Sequence[Prefetch] = (),
    ) -> None:
        self.function, self.nest, self.loops = function, nest, loops
        self.values = Values(function, around, loops.vector, loops.hot)
        self.prefetches = prefetches
        self.reductions = [expr for expr in nest.exprs if expr.op == "reduce"]

    def emit(self) -> None:
        self.nested(self.loops.parallel, self.body, [])

    def nested(self, spans: Sequence[Span], inner: Step, carried: Carried) -> Carried:
        if not spans:
            return inner(carried)
        return self.span(spans[0], lambda now: self.nested(spans[1:], inner, now), carried)

    def span(self, span: Span, inner: Step, carried: Carried) -> Carried:
        """Loop over an axis, or over the part of it at which an enclosing loop stands."""
        function, positions, (axis, extent, step) = self.function, self.values.positions, span
        outer, overlaps = positions.get(axis), any(a is axis for a in self.loops.repeatable)
        base, offset, extent = (
            (outer.base, outer.offset, outer.width) if outer else (None, 0, extent)
        )
        types = [type for type, _ in carried]

        def at(base: str | None, offset: int, count: int, carried: Carried) -> Carried:
            positions[axis] = Position(base, offset, len(function.levels) - 1, count)
            return inner(carried)

        def trip(counter: str, names: list[str]) -> list[str]:
            if overlaps and extent % step:
                counter = Instructions(function).operation("min", I64, counter, str(extent - step))
            return [
                name for _, name in at(counter, offset, step, list(zip(types, names, strict=True)))
            ]

        stop: str | int
        done = 0
        if self.nest.count is not None and axis in self.nest.reduced:
            self.values.compute(ex.in_order([self.nest.count]), {})
            stop = Instructions(function).convert(
                self.values.read(self.nest.count, {}, 1), I32, I64
            )
            carried = list(
                zip(
                    types,
                    function.loop(0, stop, 1, trip, carried, may_be_empty=True),
                    strict=True,
                )
            )
            done = extent
        elif extent >= 2 * step or (overlaps and extent > step):
            done = extent if overlaps else extent - extent % step
            stop = function.value(f"add nsw i64 {base}, {done}") if base else done
            carried = list(
                zip(types, function.loop(base or 0, stop, step, trip, carried), strict=True)
            )
        for count in self.loops.last_steps(span, extent - done):
            with function.level():
                carried = at(base, offset + done, count, carried)
            done += count
        positions.pop(axis) if outer is None else positions.update({axis: outer})
        return carried

    def points(self, axes: Sequence[Expr]) -> list[Point]:
        counts = {
            axis: self.values.positions[axis].width
            for axis in axes
            if axis is not self.loops.vector
        }
        unrolled = [axis for axis, count in counts.items() if count > 1]
        return [
            dict(zip(unrolled, offsets, strict=True))
            for offsets in itertools.product(*(range(counts[a]) for a in unrolled))
        ]

    def body(self, carried: Carried) -> Carried:
        values, points = self.values, self.points([span.axis for span in self.loops.parallel])
        if self.reductions:
            self.reduce(points)
        needed = ex.in_order(
            (x for store in self.nest.stores for x in store.operands), leaves=("reduce",)
        )
        ends = {expr: at + 1 for at, expr in enumerate(needed)}
        in_place = not self.nest.reads.keys().isdisjoint(self.nest.writes)
        for point in points:
            done = 0
            for store in self.nest.stores:
                end = len(needed) if in_place else max(done, *(ends[x] for x in store.operands))
                values.compute(needed[done:end], point)
                self.store(store, point)
                done = end
        return carried

    def store(self, store: Store, point: Point) -> None:
        values, lanes = self.values, self.values.lanes
        place, _ = values.place(Access(store.buffer, store.at), point)
        mask = None if store.mask is None else values.read(store.mask, point, lanes)
        accesses.store(
            Instructions(self.function, lanes),
            place,
            values.read(store.value, point, lanes),
            store.combine,
            mask,
        )

    def reduce(self, points: list[Point]) -> None:
        """Run the reductions of all these points together."""
        spans = self.loops.reduced
        across = [span.step for span in spans if span.axis is self.loops.vector]
        lanes = 2 ** math.ceil(math.log2(across[0])) if across else self.values.lanes
        slots = [(expr, point) for point in points for expr in self.reductions]
        terms = ex.in_order(x for expr in self.reductions for p in _products(expr) for x in p)

        def step(totals: Carried) -> Carried:
            for ahead in self.prefetches:
                self.values.compute(ex.in_order(a for a in ahead.multiples if a.op != "axis"), {})
                accesses.prefetch(self.function, self.values.locate(*ahead, {})[0])
            for within in self.points([span.axis for span in spans]):
                after = []
                for (expr, point), (type, total) in zip(slots, totals, strict=True):
                    self.values.compute(terms, point := {**point, **within})
                    for factors in _products(expr):
                        total = self.add_term(expr, factors, point, total, lanes)
                    after.append((type, total))
                totals = after
            return totals

        for (expr, point), (_, total) in zip(
            slots, self.in_blocks(spans, step, slots, lanes), strict=True
        ):
            self.values.define(
                expr, point, self.across_lanes(expr, total, lanes) if across else total
            )

    def add_term(
        self, reduction: Expr, term: tuple[Expr, ...], point: Point, total: str, lanes: int
    ) -> str:
        kind, dtype, present = reduction.attr[0], reduction.dtype, self.values.lanes
        code = Instructions(self.function, lanes)
        factors = [self.values.read(x, point, present) for x in term]
        if present < lanes:  # A short last step is filled up with terms that change nothing.
            short = Instructions(self.function, present)
            picks = [min(k, present) for k in range(lanes)]
            dtype = term[0].dtype
            neutral = identity(kind, dtype).attr
            fill = literal(neutral, dtype, max(present, 1))
            factors = [
                short.shuffle(x, dtype, picks, fill)
                if present > 1
                else code.value(
                    f"insertelement {type_of(dtype, lanes)} {literal(neutral, dtype, lanes)}, "
                    f"{type_of(dtype)} {x}, i32 0"
                )
                for x in factors
            ]
        if (dot := reduction.args[0]).op == "dot":
            return add_dot(code, dot, total, *factors)
        return (
            code.operation("fma", dtype, *factors, total)
            if factors[1:]
            else code.accumulate(kind, dtype, total, *factors)
        )

    def in_blocks(
        self, spans: list[Span], step: Step, slots: list[tuple[Expr, Point]], lanes: int
    ) -> Carried:
        """The reductions' totals. A long sum of floats is a sum of short ones, in a wider type."""
        code = Instructions(self.function, lanes)

        def neutral(types: Sequence[ex.DType]) -> Carried:
            pairs = zip(slots, types, strict=True)
            return [
                (type_of(t, lanes), literal(identity(expr.attr[0], t).attr, t, lanes))
                for (expr, _), t in pairs
            ]

        narrow = [expr.dtype for expr, _ in slots]
        sums = [e for e in self.reductions if e.attr[0] == "add" and e.dtype.kind == "f"]
        longest = (
            _LONGEST_PRODUCT_SUM
            if all(_products(e)[0][1:] for e in sums) and len(slots) > 4
            else _LONGEST_SUM
        )
        counts = [-(-n // size) if axis is self.loops.vector else n for axis, n, size in spans]
        if not sums or math.prod(counts) <= 2 * longest or self.nest.count is not None:
            return self.nested(spans, step, neutral(narrow))
        split = max(at for at in range(len(spans)) if math.prod(counts[at:]) > longest)
        axis, extent, size = spans[split]
        block = longest // math.prod(counts[split + 1 :]) * size
        many = math.prod(counts) > _LONGEST_SUM * longest
        wide = [F64 if expr in sums and many else expr.dtype for expr, _ in slots]

        def add_block(totals: Carried) -> Carried:
            parts = self.nested(spans[split:], step, neutral(narrow))
            return [
                (
                    type,
                    code.accumulate(
                        expr.attr[0], dtype, total, code.convert(part, expr.dtype, dtype)
                    ),
                )
                for (expr, _), dtype, (type, total), (_, part) in zip(
                    slots, wide, totals, parts, strict=True
                )
            ]

        totals = self.nested([*spans[:split], Span(axis, extent, block)], add_block, neutral(wide))
        return [
            (type, code.convert(total, old, new))
            for (type, total), old, new in zip(totals, wide, narrow, strict=True)
        ]

    def across_lanes(self, reduction: Expr, total: str, lanes: int) -> str:
        dtype = reduction.dtype
        while lanes > 1:
            code, lanes = Instructions(self.function, lanes), lanes // 2
            halves = [
                code.shuffle(total, dtype, range(k, k + lanes))
                if lanes > 1
                else code.lane(total, dtype, k)
                for k in (0, lanes)
            ]
            total = Instructions(self.function, lanes).accumulate(reduction.attr[0], dtype, *halves)
        return total


def _products(reduction: Expr) -> list[tuple[Expr, ...]]:
    """The term of a reduction. In a sum of floats or words: each product, as two factors."""
    term, products = reduction.args[0], []
    if term.op == "dot":
        return [term.args]
    if reduction.attr[0] != "add" or term.dtype.kind != "f":
        return [(term,)]
    while term.op == "fma":
        products.append(term.args[:2])
        term = term.args[2]
    return [*products, term.args if term.op == "mul" else (term,)]
