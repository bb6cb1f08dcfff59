"""A scheduled program as indented text."""

from collections.abc import Iterator, Sequence

from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Buffer, Loop, Nest, Statement, While


def _buffer(buffer: Buffer) -> str:
    sizes = [f"{size}{'*' * (dim == buffer.minor)}" for dim, size in enumerate(buffer.shape)]
    return f"{buffer.dtype}[{','.join(sizes)}]"


def _nest(nest: Nest) -> str:
    def axes(group: Sequence[Expr]) -> str:
        return " x ".join(f"{axis.extent}{' (lanes)' * (axis is nest.vector)}" for axis in group)

    work = sum(expr.op not in ("const", "axis") for expr in nest.exprs)
    loops = f"for {axes(nest.axes)}" if nest.axes else "once"
    reducing = f", reducing {axes(nest.reduced)}" if nest.reduced else ""
    return f"{loops}{reducing}: {work} ops -> {', '.join(map(_buffer, nest.writes))}"


def _heading(statement: Statement, body: int) -> str:
    if isinstance(statement, Loop):
        count = statement.counter.extent
        return f"{count} tiles in parallel:" if statement.parallel else f"{count} times:"
    return ("while:", "do:")[body] if isinstance(statement, While) else f"in case {body}:"


def _lines(statements: Sequence[Statement]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Nest):
            yield _nest(statement)
        for number, body in enumerate(statement.bodies):
            yield _heading(statement, number)
            yield from ("  " + line for line in _lines(body))


def format_program(statements: Sequence[Statement]) -> str:
    """One line for each nest. In a shape, `*` marks a minor dimension that is not the last."""
    return "\n".join(_lines(statements))
