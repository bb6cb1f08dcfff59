"""Writing a program statement by statement, and fusing each nest into an earlier one if it can."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from graphlab.kernels.functions.formulas import instruction_count
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import DType, Expr
from graphlab.kernels.ir.program import (
    Access,
    Buffer,
    Copy,
    Index,
    Loop,
    Nest,
    Statement,
    Store,
    loop_axes,
    point,
)
from graphlab.kernels.ir.substitution import substitute
from graphlab.kernels.lowering.tensors import Element, Shape, Tensor, held_in, parts

_LARGEST_NEST = 600
"""Expressions. A longer loop body spills its registers."""
_LARGEST_EPILOGUE = 64
"""Expressions after a reduction, which are repeated for each row of its register tile."""
_SIBLINGS_TRIED, _LONGEST_DELAY = 6, 12
_SMALL = 2**14
"""Points. Unrelated nests share loops only below this, where the loops cost more than memory."""


@dataclasses.dataclass(eq=False)
class _Open:
    """A nest that can take more stores. `stored` has what it writes at each of its points."""

    axes: Index
    reduced: Index
    stores: list[Store] = dataclasses.field(default_factory=list)
    stored: dict[Access, Expr] = dataclasses.field(default_factory=dict)
    reads: set[Buffer] = dataclasses.field(default_factory=set)
    writes: set[Buffer] = dataclasses.field(default_factory=set)
    size: int = 0

    def accepts(self, nest: Nest) -> bool:
        shared = [access for access in nest.loads if access.buffer in self.writes]
        if nest.axes != self.axes or not all(access in self.stored for access in shared):
            return False
        if nest.reduced:
            alike = nest.reduced == self.reduced and not self.reads.isdisjoint(nest.reads)
            return alike and not shared and len(self.stores) < 4 and not _reuses_operands(nest)
        size = self.size + instruction_count(nest.exprs)
        if self.reduced:
            return bool(shared) and size <= _LARGEST_EPILOGUE
        related = (
            shared or self.reads.intersection(nest.reads) or self.writes.intersection(nest.writes)
        )
        small = math.prod(axis.extent for axis in self.axes) < _SMALL
        return not self.axes or (size <= _LARGEST_NEST and (bool(related) or small))

    def take(self, nest: Nest) -> None:
        known = {
            e: self.stored[e.attr] for e in nest.exprs if e.op == "load" and e.attr in self.stored
        }
        stores = substitute(nest, known) if known else nest.stores
        self.stores += stores
        self.stored.update((Access(store.buffer, store.at), store.value) for store in stores)
        self.reads.update(nest.reads)
        self.writes.update(nest.writes)
        self.size += instruction_count(nest.exprs)


def _reuses_operands(nest: Nest) -> bool:
    """Whether the nest is like a matrix product, whose register tile has no room for another."""
    every = len(nest.axes) + len(nest.reduced)
    return all(len(expr.axes) < every for expr in nest.exprs if expr.op == "load")


class _Block:
    def __init__(self) -> None:
        self.items: list[Statement | _Open] = []
        self.last_write: dict[Buffer, int] = {}
        self.fence = 0  # Nothing moves above a statement that overwrites what others have read.

    def append(self, statement: Statement | _Open) -> None:
        self.last_write.update(dict.fromkeys(statement.writes, len(self.items)))
        self.items.append(statement)

    def fuse(self, nest: Nest) -> None:
        """Put `nest` in the last one that it depends on, or in one after that, or at the end."""
        touched = (*nest.reads, *nest.writes)
        first = max([self.fence, *(self.last_write.get(buffer, 0) for buffer in touched)])
        later = range(max(first + 1, len(self.items) - _SIBLINGS_TRIED), len(self.items))
        for at in (first, *later) if first < len(self.items) else ():
            if isinstance(host := self.items[at], _Open) and host.accepts(nest):
                host.take(nest)
                self.last_write.update(dict.fromkeys(nest.writes, at))
                return
        host = self.delayed(nest) or _Open(nest.axes, nest.reduced)
        host.take(nest)
        self.append(host)

    def delayed(self, nest: Nest) -> _Open | None:
        """Take out a reduction that could end in `nest` if it came after the other operands."""
        for at in sorted({self.last_write.get(buffer, -1) for buffer in nest.reads}):
            host = (
                self.items[at] if at >= max(self.fence, len(self.items) - _LONGEST_DELAY) else None
            )
            if isinstance(host, _Open) and host.reduced and host.accepts(nest):
                touched = (
                    b for later in self.items[at + 1 :] for b in (*later.reads, *later.writes)
                )
                if host.writes.isdisjoint(touched):
                    self.items[at] = _Open((), ())
                    return host
        return None

    def close(self) -> list[Statement]:
        return [
            Nest(item.axes, tuple(item.stores), item.reduced) if isinstance(item, _Open) else item
            for item in self.items
            if not isinstance(item, _Open) or item.stores
        ]


class Writer:
    """Collects the statements of one kernel."""

    def __init__(self) -> None:
        self._blocks = [_Block()]
        self._counters = itertools.count()

    def new(self, shape: Sequence[int], types: Sequence[DType]) -> Tensor:
        """Memory that holds nothing yet."""
        return held_in([Buffer(tuple(shape), dtype) for dtype in types])

    def append(self, statement: Statement) -> None:
        """Add a statement that may overwrite anything."""
        block = self._blocks[-1]
        block.append(statement)
        block.fence = len(block.items)

    def define(
        self, at: Index, target: Tensor, to: Index, element: Element, reduced: Index = ()
    ) -> None:
        """At each point `at`, write the element `to` of `target`, which nothing has written."""
        self.define_all(at, stores(target, to, element), reduced)

    def define_all(self, at: Index, changes: Sequence[Store], reduced: Index = ()) -> None:
        if all(i.high >= 0 for i in at) and all(store.buffer.size for store in changes):
            self._blocks[-1].fuse(Nest(loop_axes(at), tuple(changes), loop_axes(reduced)))

    def update(self, at: Index, changes: Sequence[Store], **options: object) -> None:
        """At each point `at`, overwrite elements. `options` are further fields of the nest."""
        if all(i.high >= 0 for i in at) and all(store.buffer.size for store in changes):
            self.append(Nest(loop_axes(at), tuple(changes)).replace(**options))

    def compute(
        self, shape: Shape, read: Callable[[Index], Element], reduced: Index = ()
    ) -> Tensor:
        """A new array in memory. `reduced` are the axes of the reductions in its elements."""
        at = point(shape)
        element = read(at)
        target = self.new(shape, [part.dtype for part in parts(element)])
        self.define(at, target, at, element, reduced)
        return target

    def stored(self, tensor: Tensor) -> Tensor:
        """`tensor` as a whole array in memory."""
        return tensor if tensor.buffers else self.compute(tensor.shape, tensor.read)

    def shared(self, tensor: Tensor) -> Tensor:
        """`tensor` in a form that can be read many times without repeating any work."""
        return self.stored(tensor) if tensor.depth else tensor

    def copy(self, tensor: Tensor) -> Tensor:
        """`tensor` in memory that may be overwritten."""
        if not tensor.buffers or tensor.buffers[0].data is not None:
            return self.compute(tensor.shape, tensor.read)
        target = self.new(tensor.shape, [buffer.dtype for buffer in tensor.buffers])
        for source, copy in zip(tensor.buffers, target.buffers, strict=True):
            if source.size:
                self._blocks[-1].append(Copy(source, copy))
        return target

    def assign(self, target: Tensor, source: Tensor) -> None:
        """Overwrite `target` with another array in memory."""
        for old, new in zip(target.buffers, source.buffers, strict=True):
            if old.size and old is not new:
                self.append(Copy(new, old))

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """The list that this gives holds, afterwards, what has been written inside."""
        statements: list[Statement] = []
        self._blocks.append(_Block())
        yield statements
        statements += self._blocks.pop().close()

    @contextlib.contextmanager
    def outside_loops(self) -> Iterator[None]:
        """What is written inside runs once, before any loop that is open. It may read nothing."""
        self._blocks.append(self._blocks[0])
        yield
        self._blocks.pop()

    @contextlib.contextmanager
    def after_readers_of(self, operand: int | None) -> Iterator[None]:
        """What is written inside is fused into no nest ahead of one that reads this operand."""
        block = self._blocks[-1]
        fence = block.fence
        later = range(len(block.items) - 1, fence, -1) if operand is not None else ()
        readers = (at for at in later if any(b.operand == operand for b in block.items[at].reads))
        block.fence = raised = next(readers, fence)
        yield
        block.fence = fence if block.fence == raised else block.fence

    @contextlib.contextmanager
    def loop(self, count: int) -> Iterator[Expr]:
        """Repeat what is written inside, which can read the counter that this gives."""
        counter = ex.axis(f"t{next(self._counters)}", max(count, 1))
        with self.block() as body:
            yield counter
        if count > 0:
            self.append(Loop((body,), counter))

    def finish(self) -> list[Statement]:
        return self._blocks.pop().close()


def stores(
    target: Tensor,
    at: Sequence[Expr],
    element: Element,
    combine: str | None = None,
    mask: Expr | None = None,
) -> tuple[Store, ...]:
    """The stores that write one element of an array in memory."""
    pairs = zip(target.buffers, parts(element), strict=True)
    return tuple([Store(b, b.inside(at), value, combine, mask) for b, value in pairs])
