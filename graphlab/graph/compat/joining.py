"""Joining the two halves into which reverse-mode differentiation splits a marked `jit`."""

from collections.abc import Sequence
from typing import Any

from jax.extend import core as jex

from graphlab.graph.compat.jaxprs import is_plain_jit, make_jaxpr, plain_jit_params


def join_halves(eqns: Sequence[Any], outvars: Sequence[Any], marks: Sequence[Any]) -> list[Any]:
    """`eqns`, with each backward pass and the forward pass before it as one `jit`.

    A rewrite then sees what it would see had the gradient been taken inside the function.
    `marks` has each equation's mark, or None. The halves stay apart if other code between them
    reads the forward pass, as a loss outside the function does.
    """
    joined: list[Any] = []
    first: int | None = None  # The position in `joined` of a forward pass.
    first_mark = None
    for index, (eqn, mark) in enumerate(zip(eqns, marks, strict=True)):
        can_join = mark is not None and is_plain_jit(eqn.params) and not eqn.effects
        forward = None if first is None else joined[first]
        reads = forward is not None and not _variables(eqn.invars).isdisjoint(forward.outvars)
        if can_join and reads and mark == first_mark and _is_backward(eqn, forward):
            del joined[first]  # type: ignore[arg-type]
            later = [atom for other in eqns[index + 1 :] for atom in other.invars]
            eqn = _as_one(forward, eqn, _variables([*later, *outvars]))
        if can_join:
            first, first_mark = len(joined), mark
        elif reads:
            first = None
        joined.append(eqn)
    return joined


def _is_backward(eqn: Any, forward: Any) -> bool:
    return "transpose(" in str(eqn.source_info.name_stack) and eqn.ctx is forward.ctx


def _variables(atoms: Sequence[Any]) -> set[Any]:
    return {atom for atom in atoms if not isinstance(atom, jex.Literal)}


def _as_one(forward: Any, backward: Any, needed: set[Any]) -> Any:
    operands = [a for a in (*forward.invars, *backward.invars) if not isinstance(a, jex.Literal)]
    inside = set(forward.outvars)
    invars = [var for var in dict.fromkeys(operands) if var not in inside]
    outvars = [var for var in (*forward.outvars, *backward.outvars) if var in needed]
    info = forward.params["jaxpr"].jaxpr.debug_info.with_unknown_names()
    # Marked halves that a rewrite left as calls would be joined again, without end.
    halves = [
        eqn.replace(params={**eqn.params, "name": str(eqn.params["name"])})
        for eqn in (forward, backward)
    ]
    body = make_jaxpr({}, invars, outvars, halves, info, False)
    params = plain_jit_params(forward.params["name"], len(invars), len(outvars))
    params.update(jaxpr=body, ctx_mesh=forward.params["ctx_mesh"])
    return forward.replace(invars=invars, outvars=outvars, params=params)
