"""Finding the `jit` equations whose bodies are to be rewritten, and rewriting them.

A `jit` is marked by its name, since every transformation of JAX keeps that.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from graphlab.graph.compat.internals import effects
from graphlab.graph.compat.jaxprs import (
    Jaxpr,
    body_param,
    close,
    inside_shard_map,
    remembered,
    replace,
)
from graphlab.graph.compat.joining import join_halves


@dataclasses.dataclass(frozen=True)
class Site:
    """Where some code is being lowered.

    `platforms` are JAX's names ("cpu", "cuda"); only an export can have several. `partitioned`
    says that XLA will split the code over several devices, which it does not inside a fully
    manual `shard_map`. `exported` says that the code is for `jax.export`. `donations` pair the
    position of each donated argument with that of the result that takes over its memory.
    """

    platforms: tuple[str, ...]
    partitioned: bool = False
    exported: bool = False
    donations: tuple[tuple[int, int], ...] = ()


Rewrite = Callable[[Jaxpr, Site], Jaxpr]

BY_NAME: dict[str, Rewrite] = {}


class Marked(str):
    """A function's name that carries a rewrite.

    JAX's caches tell it from the plain name, and from one with another rewrite or `token`.
    """

    rewrite: Rewrite
    token: object

    def __new__(cls, name: str, rewrite: Rewrite, token: object = None) -> "Marked":
        marked = super().__new__(cls, name)
        marked.rewrite, marked.token = rewrite, token
        return marked

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Marked) and super().__eq__(other) and vars(self) == vars(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Marked, (str(self), self.rewrite)


# The bodies that XLA compiles as ordinary code. Those of a Pallas kernel or a reduction are not.
_BODIES = {
    **dict.fromkeys(("jit", "scan", "remat2", "shard_map"), ("jaxpr",)),
    **dict.fromkeys(("closed_call", "call", "eval_jaxpr"), ("call_jaxpr",)),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), ("call_jaxpr",)),
    "custom_vmap_call": ("call",),
    "custom_linear_solve": ("jaxprs",),
    "while": ("cond_jaxpr", "body_jaxpr"),
    "cond": ("branches",),
}


def rewrite_of(name: str) -> Rewrite | None:
    return name.rewrite if isinstance(name, Marked) else BY_NAME.get(name)


def before(rewrite: Rewrite, jaxpr: Jaxpr, site: Site) -> Jaxpr:
    """`jaxpr` as `rewrite` should get it: with the `Marked` parts that differ from it done."""
    return _Walk(site, rewrite).jaxpr(jaxpr)


def after(jaxpr: Jaxpr, site: Site) -> Jaxpr:
    """`jaxpr` with every marked part rewritten, and those that the rewrites make."""
    return _Walk(site, None).jaxpr(jaxpr)


@dataclasses.dataclass(frozen=True)
class _Walk:
    site: Site
    pending: Rewrite | None  # The rewrite of an enclosing function, which is yet to run.

    def jaxpr(self, jaxpr: Any) -> Any:
        def rebuilt() -> Any:
            closed = close(jaxpr)
            old = closed.jaxpr.eqns
            names = [eqn.params["name"] if eqn.primitive.name == "jit" else None for eqn in old]
            due = [name if isinstance(name, Marked) and self.due(name) else None for name in names]
            eqns = join_halves(old, closed.jaxpr.outvars, due) if any(due) else old
            new = [self.eqn(eqn) if eqn.primitive.name in _BODIES else eqn for eqn in eqns]
            same = len(new) == len(old) and all(map(operator.is_, old, new))
            return jaxpr if same else replace(closed, eqns=new)

        return remembered(jaxpr, (self, *BY_NAME.items()), rebuilt)

    def eqn(self, eqn: Any) -> Any:
        op, params = eqn.primitive.name, eqn.params
        if op == "jit" and (rewrite := self.due(params["name"])):
            with eqn.ctx.manager:
                body = self.rewritten(rewrite, params["jaxpr"])
            return eqn.replace(params={**params, "jaxpr": body, "name": str(params["name"])})
        walk, context = self, contextlib.nullcontext()
        if op == "shard_map":
            mesh = params["mesh"]
            manual = {*mesh.manual_axes, *params["newly_manual_axes"]}
            split = any(size > 1 for name, size in mesh.shape.items() if name not in manual)
            walk = _Walk(dataclasses.replace(self.site, partitioned=split), self.pending)
            context = inside_shard_map(params)  # type: ignore[assignment]
        with context:
            bodies = {name: walk.param(op, params[name]) for name in _BODIES[op]}
        same = all(body is params[name] for name, body in bodies.items())
        return eqn if same else eqn.replace(params={**params, **bodies})

    def param(self, op: str, held: Any) -> Any:
        if op == "custom_linear_solve":  # Its other bodies serve only its derivatives.
            solve = self.jaxpr(held.solve)
            return held if solve is held.solve else held._replace(solve=solve)
        if op == "cond":
            branches = tuple(map(self.jaxpr, held))
            return held if branches == held else branches
        body = self.jaxpr(held)
        return held if body is held else body_param(op, body)

    def due(self, name: str) -> Rewrite | None:
        if self.pending is None:
            return rewrite_of(name)
        return name.rewrite if isinstance(name, Marked) and name.rewrite != self.pending else None

    def rewritten(self, rewrite: Rewrite, body: Jaxpr) -> Jaxpr:
        def make() -> Jaxpr:
            new = self.jaxpr(rewrite(before(rewrite, body, self.site), self.site))
            # The caller threads a token for each, even if it was in a branch that is now gone.
            lost = set(effects.ordered_effects.filter_in(body.effects)) - set(new.effects)
            return replace(new, effects={*new.effects, *lost}) if lost else new

        return remembered(body, (self, rewrite), make)
