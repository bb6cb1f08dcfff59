"""A scheduled program as indented text."""

from collections.abc import Iterator, Mapping, Sequence

from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Buffer, Loop, Nest, Statement, Tiles, While


def _buffer(buffer: Buffer) -> str:
    sizes = [
        f"{buffer.tile[1]}/{n}" if buffer.tile and buffer.tile[0] == d else str(n)
        for d, n in enumerate(buffer.shape)
    ]
    marked = [size + "*" * (dim == buffer.minor) for dim, size in enumerate(sizes)]
    return f"{buffer.dtype}[{','.join(marked)}]"


def _nest(nest: Nest, cut: Expr | None) -> str:
    def axes(group: Sequence[Expr]) -> str:
        return " x ".join(
            f"{a.extent}{' (tiled)' * (a is cut)}{' (lanes)' * (a is nest.vector)}" for a in group
        )

    work = sum(expr.op not in ("const", "axis") for expr in nest.exprs)
    loops = f"for {axes(nest.axes)}" if nest.axes else "once"
    reducing = f", reducing {axes(nest.reduced)}" if nest.reduced else ""
    return f"{loops}{reducing}: {work} ops -> {', '.join(map(_buffer, nest.writes))}"


def _lines(statements: Sequence[Statement], cuts: Mapping[Nest, Expr]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Nest):
            yield _nest(statement, cuts.get(statement))
        for number, body in enumerate(statement.bodies):
            if isinstance(statement, Tiles):
                yield f"in parallel, {statement.counter.extent} tiles of {statement.size} out of {statement.extent}:"
            elif isinstance(statement, Loop):
                yield f"repeat {statement.counter.extent} times:"
            else:
                yield (
                    ("while:", "do:")[number]
                    if isinstance(statement, While)
                    else f"in case {number}:"
                )
            yield from (
                "  " + line
                for line in _lines(body, statement.cuts if isinstance(statement, Tiles) else cuts)
            )


def format_program(statements: Sequence[Statement]) -> str:
    """One line for each nest. In a shape, `8/64` is a tile's part, and `*` marks a moved minor axis."""
    return "\n".join(_lines(statements, {}))
