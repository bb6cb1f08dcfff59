"""Dropping the stores that nothing loads: most of them, once nests have been fused."""

from typing import Any

from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Buffer, Copy, Loop, Nest, Statement, transform, walk


def _needed(statements: list[Statement]) -> set[Buffer]:
    sources: dict[Buffer, list[Buffer | Expr]] = {}
    pending: list[Buffer | Expr] = []
    for statement in walk(statements):
        if isinstance(statement, Nest):
            for store in statement.stores:
                sources.setdefault(store.buffer, []).extend(store.operands)
        elif isinstance(statement, Copy):
            sources.setdefault(statement.target, []).append(statement.source)
        elif statement.flag:
            pending.append(statement.flag)
    pending += [buffer for buffer in sources if buffer.result is not None]
    seen: set[Any] = set()
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            if isinstance(item, Buffer):
                pending += sources.get(item, ())
            else:
                pending += (*item.args, item.attr.buffer) if item.op == "load" else item.args
    return seen


def drop_dead_stores(statements: list[Statement]) -> list[Statement]:
    needed = _needed(statements)

    def prune(statement: Statement) -> list[Statement]:
        if isinstance(statement, Copy):
            return [statement] if statement.target in needed else []
        if not isinstance(statement, Nest):
            return [] if isinstance(statement, Loop) and not statement.bodies[0] else [statement]
        nest = statement.replace(stores=tuple(s for s in statement.stores if s.buffer in needed))
        if nest.reduced and not any(expr.op == "reduce" for expr in nest.exprs):
            nest = nest.replace(reduced=(), fill=1.0)
        return [nest] if nest.stores else []

    return transform(statements, prune)
