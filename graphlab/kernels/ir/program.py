"""A kernel's program: loop nests over buffers, under loops and branches."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlab.graph.cached import cached
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import DType, Expr

Index = tuple[Expr, ...]


@dataclasses.dataclass(eq=False, repr=False)
class Buffer:
    """An array in memory.

    It is scratch memory, unless it is the kernel's `operand` or `result` at some position or holds
    the constant `data`. `minor` is the dimension whose elements are adjacent; the others keep
    their order. `origin` is the array that `data` is a view of, if there is one.
    """

    shape: tuple[int, ...]
    dtype: DType
    operand: int | None = None
    result: int | None = None
    data: np.ndarray[Any, Any] | None = None
    minor: int | None = None
    origin: Any = None

    @property
    def is_scratch(self) -> bool:
        return self.operand is None and self.result is None and self.data is None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> list[int]:
        """The dimensions from major to minor."""
        return sorted(range(len(self.shape)), key=lambda dim: dim == self.minor)

    def strides(self) -> list[int]:
        strides, step = [0] * len(self.shape), 1
        for dim in reversed(self.order):
            strides[dim] = step
            step *= self.shape[dim]
        return strides

    @cached
    def bounds(self) -> tuple[int, int] | None:
        if self.data is None or self.dtype.kind == "f":
            return None
        return int(self.data.min()), int(self.data.max())

    def fresh(self, shape: tuple[int, ...] | None = None) -> Buffer:
        """Scratch memory of this type and layout."""
        shape = self.shape if shape is None else shape
        moved = self.minor is not None and shape[self.minor] > 1
        return Buffer(shape, self.dtype, minor=self.minor if moved else None)

    def inside(self, index: Sequence[Expr]) -> Index:
        """`index`, clamped wherever its bounds do not prove that it lies in the buffer.

        Every access goes through this, so no kernel can touch memory that is not its own.
        """
        return tuple([ex.clamp(i, 0, n - 1) for i, n in zip(index, self.shape, strict=True)])

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def atoms_of(index: Index) -> tuple[Expr, ...]:
    """What must be computed, besides the loop variables, to find an element."""
    parts = (atom for i in index for atom in (i.args if i.op == "affine" else (i,)))
    return tuple([atom for atom in parts if atom.op not in ("axis", "const")])


def load(buffer: Buffer, index: Sequence[Expr]) -> Expr:
    if not buffer.size:
        return ex.const(0, buffer.dtype)
    index = buffer.inside(index)
    if buffer.data is not None and all(i.op == "const" for i in index):
        return ex.const(buffer.data[tuple(i.attr for i in index)], buffer.dtype)
    access = Access(buffer, index)
    return ex.make("load", buffer.dtype, atoms_of(index), access, buffer.bounds, ex.axes_of(index))


def reduce(kind: str, term: Expr, axes: Index, *count: Expr) -> Expr:
    """The "add", "mul", "max", "min", "and", "or" or "xor" of `term` over `axes`.

    With a `count`, there is one axis, and only that many of its terms are taken.
    """
    if not axes:
        return term
    bounds = (term.low, term.high) if kind in ("max", "min") else None
    args = (term, *count)
    return ex.make("reduce", term.dtype, args, (kind, axes), bounds, ex.axes_of(args) - set(axes))


def identity(kind: str, dtype: DType) -> Expr:
    """The value that a reduction starts from."""
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else ex.limits(dtype)
    return ex.const({"mul": 1, "max": low, "min": high, "and": -1}.get(kind, 0), dtype)


class Access(NamedTuple):
    buffer: Buffer
    at: Index


class Store(NamedTuple):
    """Write `value`, or `combine` it with what is there, wherever `mask` holds."""

    buffer: Buffer
    at: Index
    value: Expr
    combine: str | None = None
    mask: Expr | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.value, *atoms_of(self.at), *(() if self.mask is None else (self.mask,))


@dataclasses.dataclass(eq=False)
class Nest:
    """Loops over `axes` around some stores. At each point, all loads come before the stores.

    The points are independent, unless the nest is `ordered`: then several may store to the same
    element, and they do so in order. `reduced` are the axes of the reductions in its values. If
    those have a count, it is about `fill` of the extent. `vector` is the axis along the lanes.
    """

    axes: Index
    stores: tuple[Store, ...]
    reduced: Index = ()
    fill: float = 1.0
    ordered: bool = False
    vector: Expr | None = None

    bodies = ()

    @cached
    def exprs(self) -> list[Expr]:
        return ex.in_order(operand for store in self.stores for operand in store.operands)

    @cached
    def count(self) -> Expr | None:
        """How many terms the reductions take, if that is known only as the kernel runs."""
        return next((e.args[1] for e in self.exprs if e.op == "reduce" and e.args[1:]), None)

    @cached
    def calls_a_routine(self) -> bool:
        return any(expr.op == "routine" for expr in self.exprs)

    @cached
    def loads(self) -> list[Access]:
        return [expr.attr for expr in self.exprs if expr.op == "load"]

    @cached
    def accesses(self) -> list[Access]:
        return [*self.loads, *(Access(store.buffer, store.at) for store in self.stores)]

    @cached
    def reads(self) -> dict[Buffer, None]:
        updated = (s.buffer for s in self.stores if s.combine or s.mask is not None)
        return dict.fromkeys([*(access.buffer for access in self.loads), *updated])

    @cached
    def writes(self) -> dict[Buffer, None]:
        return dict.fromkeys(store.buffer for store in self.stores)

    def replace(self, **changes: Any) -> Nest:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(eq=False)
class Copy:
    """Make `target` equal to `source`. It costs nothing if the two can be one buffer."""

    source: Buffer
    target: Buffer

    bodies = ()

    @property
    def reads(self) -> dict[Buffer, None]:
        return {self.source: None}

    @property
    def writes(self) -> dict[Buffer, None]:
        return {self.target: None}

    def as_nest(self) -> Nest:
        at = point(self.source.shape)
        return Nest(loop_axes(at), (Store(self.target, at, load(self.source, at)),))


@dataclasses.dataclass(eq=False)
class Compound:
    """A statement that holds others. A `While` and a `Branch` read their scalar `flag`."""

    bodies: tuple[list[Statement], ...]
    flag: Buffer | None = dataclasses.field(default=None, kw_only=True)

    @cached
    def reads(self) -> dict[Buffer, None]:
        inside = (buffer for body in self.bodies for each in body for buffer in each.reads)
        return dict.fromkeys([*filter(None, [self.flag]), *inside])

    @cached
    def writes(self) -> dict[Buffer, None]:
        return dict.fromkeys(b for body in self.bodies for each in body for b in each.writes)

    def replace(self, **changes: Any) -> Any:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(eq=False)
class Loop(Compound):
    """Run the body for each value of `counter`: in order, or in `parallel` on threads."""

    counter: Expr
    parallel: bool = False


@dataclasses.dataclass(eq=False)
class While(Compound):
    """Run the first body, and then the second, for as long as the first sets the flag.

    In a `batched` loop the flag says whether any element of the batch is still running, and a step
    leaves the others as they are. A tile of such a loop may stop as soon as its own elements have.
    """

    batched: bool = False


@dataclasses.dataclass(eq=False)
class Branch(Compound):
    """Run the body that the flag picks. A `rare` branch does nothing for ordinary data."""

    rare: bool = False


Statement = Nest | Copy | Compound


def point(shape: Sequence[int], name: str = "") -> Index:
    """An index that runs over `shape`. Nests over equal shapes get the very same axes."""
    positions = iter(range(len(shape)))
    return tuple([ex.const(0) if n == 1 else ex.axis(f"{name}{next(positions)}", n) for n in shape])


def loop_axes(index: Index) -> Index:
    return tuple([i for i in index if i.op == "axis"])


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement in order, each followed by those in its bodies."""
    for statement in statements:
        yield statement
        for body in statement.bodies:
            yield from walk(body)


def nests(statements: Sequence[Statement]) -> list[Nest]:
    return [statement for statement in walk(statements) if isinstance(statement, Nest)]


def count_uses(statements: Sequence[Statement]) -> collections.Counter[Buffer]:
    """For each buffer, how many of the nests, loops and branches refer to it themselves."""
    uses = collections.Counter(
        b for nest in nests(statements) for b in {**nest.reads, **nest.writes}
    )
    uses.update(s.flag for s in walk(statements) if isinstance(s, Compound) and s.flag)
    return uses


def transform(
    statements: Sequence[Statement], change: Callable[[Any], Sequence[Statement]]
) -> list[Statement]:
    """Replace each statement, innermost first, by those that `change` gives."""
    changed: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Compound):
            bodies = tuple([transform(body, change) for body in statement.bodies])
            if bodies != statement.bodies:
                statement = statement.replace(bodies=bodies)
        changed += change(statement)
    return changed
