"""Repeating a scan's body: in full if the loop is short, or a few steps to a trip on a GPU."""

import functools
from typing import Any

import jax.numpy as jnp

from graphlab.analysis.extremes import fragile_operands
from graphlab.analysis.loops import Loop
from graphlab.graph import Node
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, alternatives

_SHORT = (1, 2, 3, 4)
_FEW_NODES = 48
_TINY_ELEMENTS = 1024
_LAUNCH_BOUND_ELEMENTS = 2**18
_MOST_NODES = 128


def _repeatable(scan: Node, match: Match) -> dict[str, Any] | Decline:
    """The guard of the rules that unroll."""
    loop = Loop(scan)
    if not loop.is_plain or not loop.length:
        return NO_MATCH
    # Only the loop keeps XLA from merging such a checkpoint's work with its recomputation.
    if any(node.op == "remat2" for node in loop.body.walk()):
        return Decline("its body holds a checkpoint")
    if fragile_operands(loop.body):
        return Decline("XLA might repeat a maximum's operand, and round it differently")
    return {"loop": loop, "operands": match.root_operands}


def _short(scan: Node, match: Match) -> dict[str, Any] | Decline:
    return _repeatable(scan, match) if scan.params["length"] in _SHORT else NO_MATCH


def _unrolled(loop: Loop, operands: list[Any]) -> list[Any]:
    fixed, carry, xs = loop.parts(operands)
    order = slice(None, None, -1 if loop.node.params["reverse"] else 1)
    rows = []
    for step in range(loop.length)[order]:
        results = loop.body(*fixed, *carry, *(x[step] for x in xs))
        carry, row = results[: len(carry)], results[len(carry) :]
        rows.append(row)
    return [*carry, *map(jnp.stack, zip(*rows[order], strict=True))]


@alternatives(
    Op("scan", ..., name="scan"), {"unrolled": _unrolled}, where=_short, single_device=True
)
def unroll_short_loop(loop: Loop) -> str | Decline:
    """A scan of one step, or of up to four small ones, is its body repeated. Exact."""
    if loop.length == 1:
        return "unrolled"
    if loop.length * loop.body.size > _FEW_NODES:
        return Decline("its body is too long to compile several times")
    if any(value.size > _TINY_ELEMENTS for node in loop.body.walk() for value in node.outputs):
        return Decline("its steps are large enough to hide the cost of looping")
    return "unrolled"


def _not_yet_unrolled(scan: Node, match: Match) -> dict[str, Any] | Decline:
    return _repeatable(scan, match) if scan.params["unroll"] == 1 else NO_MATCH


def _unrolled_by(steps: int, loop: Loop, operands: list[Any]) -> Any:
    return loop.node(*operands, unroll=steps)


_UNROLLED_BY = {str(steps): functools.partial(_unrolled_by, steps) for steps in (2, 4, 8)}


@alternatives(Op("scan", ..., name="scan"), _UNROLLED_BY, where=_not_yet_unrolled, platform="gpu")
def unroll_launches(loop: Loop) -> str | Decline:
    """Small steps run several to a trip, so that they share kernels and the loop's own. Exact."""
    nodes = list(loop.body.walk())
    if any(node.op in ("scan", "while", "cond") for node in nodes):
        return Decline("its body has control flow of its own")
    if any(value.size > _LAUNCH_BOUND_ELEMENTS for node in nodes for value in node.outputs):
        return Decline("its steps take longer to run than to launch")
    most = min(loop.length, _MOST_NODES // max(len(nodes), 1))
    fitting = [int(steps) for steps in _UNROLLED_BY if int(steps) <= most]
    # Left-over steps are compiled once more, after the loop.
    even = [steps for steps in fitting if loop.length % steps == 0] or fitting
    return str(max(even)) if even else Decline("its body is too long to compile several times")
