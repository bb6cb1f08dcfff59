"""Rebuilding nests with other expressions or buffers in them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Access,
    Buffer,
    Copy,
    Index,
    Nest,
    Statement,
    Store,
    load,
    reduce,
    transform,
)

Move = Callable[[Index], Access]
"""Where the element at an index of some buffer is to be found instead."""


def substitute(
    nest: Nest,
    values: Mapping[Expr, Expr],
    moves: Mapping[Buffer, Move] | None = None,
    reduced: Index | None = None,
) -> tuple[Store, ...]:
    """The stores of `nest` with other expressions, other buffers, and other axes to reduce over."""
    new, moves = dict(values), moves or {}
    reduced = nest.reduced if reduced is None else reduced

    def index(i: Expr) -> Expr:
        if i.op != "affine" or new.keys().isdisjoint(i.args):
            return new.get(i, i)
        multiples, offset = ex.terms(i)
        return sum((new.get(a, a) * factor for a, factor in multiples.items()), ex.const(offset))

    def place(buffer: Buffer, at: Index) -> Access:
        at = tuple(map(index, at))
        return moves[buffer](at) if buffer in moves else Access(buffer, at)

    for expr in nest.exprs:
        if expr in new:
            continue
        if expr.op == "load":
            if expr.attr.buffer in moves or not new.keys().isdisjoint((*expr.args, *expr.axes)):
                new[expr] = load(*place(*expr.attr))
        elif expr.op == "reduce":
            term, *count = (new.get(arg, arg) for arg in expr.args)
            new[expr] = reduce(expr.attr[0], term, reduced, *count)
        elif expr.op == "routine":
            routine, number = expr.attr
            new[expr] = routine(*(new.get(arg, arg) for arg in expr.args))[number]
        elif expr.op == "affine":
            if (changed := index(expr)) is not expr:
                new[expr] = changed
        elif not new.keys().isdisjoint(expr.args):
            args = tuple([new.get(arg, arg) for arg in expr.args])
            new[expr] = ex.make(expr.op, expr.dtype, args, expr.attr, (expr.low, expr.high))
    stores = []
    for buffer, at, value, combine, mask in nest.stores:
        buffer, at = place(buffer, at)
        mask = None if mask is None else new.get(mask, mask)
        stores.append(Store(buffer, buffer.inside(at), new.get(value, value), combine, mask))
    return tuple(stores)


def rename(statements: Sequence[Statement], buffers: Mapping[Buffer, Buffer]) -> list[Statement]:
    """`statements` on other buffers. A copy of a buffer to itself is dropped."""
    moves = {old: functools.partial(Access, new) for old, new in buffers.items()}

    def change(statement: Any) -> list[Statement]:
        if isinstance(statement, Copy):
            source, target = (buffers.get(b, b) for b in (statement.source, statement.target))
            return [] if source is target else [Copy(source, target)]
        if not isinstance(statement, Nest):
            flag = buffers.get(statement.flag)
            return [statement.replace(flag=flag) if flag else statement]
        if buffers.keys().isdisjoint([*statement.reads, *statement.writes]):
            return [statement]
        return [statement.replace(stores=substitute(statement, {}, moves))]

    return transform(statements, change)
