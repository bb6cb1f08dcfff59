"""Scanned arrays whose rows are all the same. JAX saves a loop's weights so for its gradient."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_narrow_float
from graphlab.analysis.loops import Loop
from graphlab.graph import Node
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, Operand, rule


def _is_repeated(source: Operand) -> bool:
    # A gradient would add up the rows' cotangents in the row's own type.
    return source.shape[0] == 1 and source.size > 1 and not is_narrow_float(source.dtype)


def _repeated_rows(scan: Node, match: Match) -> dict[str, Any] | Decline:
    loop, operands = Loop(scan), match.root_operands
    fixed, carry, xs = loop.parts(operands)
    sources = [x.unbroadcast() for x in xs]
    repeated = tuple(map(_is_repeated, sources))
    if not any(repeated) or not loop.is_plain or loop.length < 2:
        return NO_MATCH
    xs = [source if same else x for x, source, same in zip(xs, sources, repeated, strict=True)]
    return {"loop": loop, "operands": [*fixed, *carry, *xs], "repeated": repeated}


@rule(Op("scan", ..., name="scan"), where=_repeated_rows, single_device=True, platform="cpu")
def repeated_rows(loop: Loop, operands: list[Any], repeated: tuple[bool, ...]) -> Any:
    """A scan reads a row that is broadcast over its steps from the one copy. Exact."""
    fixed, carry, xs = loop.parts(operands)

    def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        rows = [
            jnp.broadcast_to(x[0], value.shape) if row is None else row
            for x, row, value in zip(xs, rows, loop.sliced, strict=True)
        ]
        results = loop.body(*fixed, *carry, *rows)
        return results[: len(carry)], results[len(carry) :]

    scanned = [None if same else x for x, same in zip(xs, repeated, strict=True)]
    return lax.scan(step, carry, scanned, **loop.options)
