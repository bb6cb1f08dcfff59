"""Rebuilding nests with other expressions or buffers in them."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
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


def substitute(
    nest: Nest, values: Mapping[Expr, Expr], buffers: Mapping[Buffer, Buffer] | None = None
) -> tuple[Store, ...]:
    """The stores of `nest`, with these expressions and buffers in place of the old ones."""
    new, buffers = dict(values), buffers or {}

    def index(i: Expr) -> Expr:
        if i.op != "affine" or new.keys().isdisjoint(i.args):
            return new.get(i, i)
        multiples, offset = ex.terms(i)
        return sum((new.get(a, a) * factor for a, factor in multiples.items()), ex.const(offset))

    def indices(at: Index) -> Index:
        return tuple(map(index, at))

    for expr in nest.exprs:
        if expr in new:
            continue
        if expr.op == "load":
            buffer, at = expr.attr
            if buffer in buffers or not (new.keys().isdisjoint(expr.args + tuple(expr.axes))):
                new[expr] = load(buffers.get(buffer, buffer), indices(at))
        elif not new.keys().isdisjoint(expr.args):
            args = tuple([new.get(arg, arg) for arg in expr.args])
            if expr.op == "affine":
                new[expr] = index(expr)
            elif expr.op == "reduce":
                new[expr] = reduce(expr.attr[0], args[0], expr.attr[1])
            else:
                new[expr] = ex.make(expr.op, expr.dtype, args, expr.attr, (expr.low, expr.high))
    return tuple(
        [
            Store(
                buffers.get(b, b), indices(at), new.get(value, value), combine, new.get(mask, mask)
            )  # type: ignore[arg-type]
            for b, at, value, combine, mask in nest.stores
        ]
    )


def rename(statements: Sequence[Statement], buffers: Mapping[Buffer, Buffer]) -> list[Statement]:
    """`statements` on other buffers. A copy of a buffer to itself is dropped."""

    def change(statement: Any) -> list[Statement]:
        if isinstance(statement, Copy):
            source, target = (buffers.get(b, b) for b in (statement.source, statement.target))
            return [] if source is target else [Copy(source, target)]
        if not isinstance(statement, Nest):
            flag = buffers.get(statement.flag)
            return [statement.replace(flag=flag) if flag else statement]
        if buffers.keys().isdisjoint([*statement.reads, *statement.writes]):
            return [statement]
        return [statement.replace(stores=substitute(statement, {}, buffers))]

    return transform(statements, change)
