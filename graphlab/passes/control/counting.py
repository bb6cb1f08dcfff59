"""A `while` whose number of steps is known, as a `scan`."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_local
from graphlab.analysis.views import uniform
from graphlab.graph import Node
from graphlab.passes.control.carries import stride, uncast
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, rule

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}
_MOST_STEPS = 2**31 - 1


def _steps(relation: str, start: int, amount: int, bound: int) -> int | None:
    """How often `counter <relation> bound` holds, among the unbounded integers."""
    if relation == "ne":
        count, rest = divmod(bound - start, amount)
        return count if count >= 0 and not rest else None
    if (amount > 0) != (relation in ("lt", "le")):
        return None
    return len(range(start, bound + {"le": 1, "ge": -1}.get(relation, 0), amount))


def _counted(loop: Node, match: Match) -> dict[str, Any] | Decline:
    test, body = loop.bodies
    comparison = test.producer(test.outputs[0])
    if comparison is None or comparison.op not in _MIRRORED or not is_local(loop):
        return NO_MATCH
    counter, limit = comparison.inputs
    relation = comparison.op
    if test.is_constant(counter):
        counter, limit, relation = limit, counter, _MIRRORED[relation]
    carried, counter = test.inputs[loop.params["cond_nconsts"] :], uncast(test, counter)
    if counter not in carried or not test.is_pure:
        return NO_MATCH
    index = carried.index(counter) - len(carried)
    amount = stride(body, body.inputs[index], body.outputs[index])
    if not amount:
        return NO_MATCH
    start, bound = uniform(match.graph, loop.inputs[index])[0], uniform(test, limit)[0]
    if start is None or bound is None:
        return Decline("its counter's start or bound is not a constant")
    held = jnp.iinfo(counter.dtype)
    length = None if abs(bound - start) > _MOST_STEPS else _steps(relation, start, amount, bound)
    if length is None or not held.min <= start + length * amount <= held.max:
        return Decline("its counter would wrap around, or take too many steps, to meet its bound")
    return {"length": length, "operands": match.root_operands}


@rule(Op("while", ..., name="loop"), where=_counted)
def counted_while(loop: Node, length: int, operands: list[Any]) -> Any:
    """A `while` that counts from one constant to another is a `scan`. Exact."""
    start = loop.params["cond_nconsts"]
    end = start + loop.params["body_nconsts"]

    def step(carry: list[Any], _: None) -> tuple[list[Any], None]:
        return loop.bodies[1](*operands[start:end], *carry), None

    return lax.scan(step, operands[end:], length=length)[0]
